"""Install real source packages with and without cudabuild, and compare what is left."""

import fcntl
import hashlib
import importlib.metadata
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from differential import installed_files

from support import tools
from support.shell import UV, Shell

OLDEST_PIP = "21.2.4"  # what `python3.9 -m venv` gave, and so what many clusters have
STORE = tools.TOOLS / "differential"
RUST = STORE / "rust"
_FIRST_PIP_WITH = {"--config-settings": "22.1", "--build-constraint": "25.3", "PEP 660": "21.3"}


class Installer(NamedTuple):
    name: str
    version: str

    @property
    def is_uv(self):
        return self.name == "uv"

    def has(self, feature):
        return self.is_uv or Version(self.version) >= Version(_FIRST_PIP_WITH[feature])

    def can_run(self, case):
        if case.only and self.name not in case.only:
            return False
        for install in case.installs:
            if install.config_settings and not self.has("--config-settings"):
                return False
            if install.tree == "editable" and not self.has("PEP 660"):
                return False
        return True


def all_installers():
    """The newest pip and uv are those of the tests' own venv."""
    return [
        Installer("oldest-pip", OLDEST_PIP),
        Installer("pip", importlib.metadata.version("pip")),
        Installer("uv", importlib.metadata.version("uv")),
    ]


class Observation(NamedTuple):
    facts: dict  # what is compared
    log: str


class Comparison(NamedTuple):
    differences: list  # a line each
    log: str
    fault_of_case: str = ""  # the plain command did not do what the case says


def compare_case(case, installer, cudabuild, keep_plain=True):
    """A kept plain result can only confirm: a build tool may have had a release since."""
    kept = _kept_result(case, installer)
    ours = observe(case, installer, cudabuild)
    if keep_plain and kept.exists() and json.loads(kept.read_text()) == ours.facts:
        return Comparison([], ours.log)
    plain = observe(case, installer, None)
    if fault := _unexpected(case, plain.facts):
        return Comparison([], plain.log, fault)
    if keep_plain:
        partial = tools.write(kept.with_suffix(".partial"), json.dumps(plain.facts))
        partial.replace(kept)
    return Comparison(list_differences(plain.facts, ours.facts), ours.log)


def list_differences(plain, ours):
    """Where a status differs, the files that follow from it are left out."""
    names = [name for name in {**plain, **ours} if plain.get(name) != ours.get(name)]
    lines = []
    for name in [name for name in names if name.endswith(" status")] or names:
        expected, got = plain.get(name, "absent"), ours.get(name, "absent")
        if isinstance(expected, list) and isinstance(got, list) and set(expected) != set(got):
            expected, got = (
                [item for item in expected if item not in got],
                [item for item in got if item not in expected],
            )
        lines.append(f"{name}: plain {str(expected)[:300]}, ours {str(got)[:300]}")
    return lines


def _unexpected(case, facts):
    """Two installs that fail alike, for want of a network say, would prove nothing."""
    for number, install in enumerate(case.installs, 1):
        status = facts[f"install {number} status"]
        if bool(status) != install.fails:
            return f"plain install {number} gave status {status}"
        if facts.get(f"install {number} import"):
            return f"{case.module} does not import after plain install {number}"
    return ""


def _kept_result(case, installer):
    code = [Path(module).read_text() for module in (__file__, installed_files.__file__)]
    key = hashlib.sha256(repr([case, installer, sys.version, code]).encode()).hexdigest()
    return STORE / "plain" / f"{case.name}-{installer.name}-{key[:16]}.json"


def observe(case, installer, cudabuild):
    """Run the case's commands as a new user. `cudabuild` is a command's words, or None."""
    prefix = [*cudabuild, "--arch", "90"] if cudabuild else []
    facts, log = {}, ""
    with tempfile.TemporaryDirectory(prefix="differential-") as folder:
        home = Path(folder).resolve()
        shell = _new_shell(home, case)
        for number, install in enumerate(case.installs, 1):
            python = _make_venv(shell, f"venv-{number}", installer, case.torch)
            words, variables = _command(case, install, installer, python, home)
            watched = [python.parent.parent, home / "tree"]
            before = _list_files(watched)
            done = shell.run(*prefix, *words, status=None, **variables)
            log += done.stdout + done.stderr
            seen = {"status": done.returncode, "wheels in the installer's cache": _wheels(home)}
            seen |= installed_files.describe_changes(before, _list_files(watched), home)
            if case.module and not done.returncode:
                code = f"import {case.module} as m; assert m.__file__.startswith({str(home)!r})"
                seen["import"] = shell.run(python, "-B", "-c", code, status=None).returncode
            facts |= {f"install {number} {name}": value for name, value in seen.items()}
    return Observation(facts, log)


def _list_files(folders):
    return {k: v for folder in folders for k, v in installed_files.list_files(folder).items()}


def _wheels(home):
    built = [*home.glob("pip-cache/wheels/**/*.whl"), *home.glob("uv-cache/sdists-v*/**/*.whl")]
    return sorted(path.name for path in built if "src" not in path.relative_to(home).parts)


def _new_shell(home, case):
    shell = Shell(home)
    shell.env |= {
        "PIP_CACHE_DIR": str(home / "pip-cache"),
        "UV_CACHE_DIR": str(home / "uv-cache"),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    if case.torch:
        shell.with_toolkit()
    if case.back_end == "maturin":
        shell.env["PATH"] += f":{_rust()}/bin"
        shell.env["CARGO_NET_OFFLINE"] = "true"
    return shell


def _make_venv(shell, name, installer, torch):
    python = shell.venv(name, torch=torch)
    if not installer.is_uv:
        for path in _pip(installer.version).glob("pip*"):
            shutil.copytree(path, shell.site / path.name)
    return python


def _command(case, install, installer, python, home):
    words = [UV, "pip", "install"] if installer.is_uv else [python, "-m", "pip", "install"]
    words.append("--no-deps")
    variables = dict(word.split("=", 1) for word in install.variables)
    words += [f"--config-settings={setting}" for setting in install.config_settings]
    if install.no_cache:
        words.append("--no-cache-dir")
    if install.no_isolation:
        words.append("--no-build-isolation")
    if install.build_constraint:
        constraints = tools.write(home / "constraints.txt", install.build_constraint)
        if installer.has("--build-constraint"):
            words += ["--build-constraint", constraints]
        else:
            variables["PIP_CONSTRAINT"] = constraints
    if install.tree:
        words += ["-e"] if install.tree == "editable" else []
        return [*words, _unpack(case, home)], variables
    return [*words, "--no-binary", case.package, case.requirement], variables


def _unpack(case, home):
    def download(shell, folder):
        words = ["download", "--no-deps", "--no-binary", case.package, "-d", folder]
        shell.run(sys.executable, "-m", "pip", *words, case.requirement)

    (archive,) = _fetched(f"sdists/{case.requirement}", download).glob("*.tar.gz")
    with tarfile.open(archive) as file:
        file.extraction_filter = getattr(tarfile, "data_filter", None)
        file.extractall(home / "tree")
    (tree,) = (home / "tree").iterdir()
    return tree


def _pip(version):
    def install(shell, folder):
        shell.run(sys.executable, "-m", "pip", "install", "--target", folder, f"pip=={version}")

    return _fetched(f"pip-{version}", install)


def _rust():
    def install(shell, folder):
        micromamba = shutil.which("micromamba")
        assert micromamba, f"install micromamba, or put a Rust toolchain's bin/ in {RUST}"
        shell.run(micromamba, "create", "-qy", "-p", folder, "-c", "conda-forge", "rust")

    return RUST if (RUST / "bin/cargo").exists() else _fetched(RUST.name, install)


def _fetched(name, fetch):
    """Give a folder of the store, which `fetch(shell, folder)` fills when it is first needed."""
    folder = STORE / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix="differential-") as home:
                fetch(Shell(Path(home)), folder)
            tools.write(folder / "ready")
    return folder
