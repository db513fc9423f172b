"""Install this checkout into PREFIX, with modulefiles for Lmod and for Environment Modules.

PYTHON names the Python to install with. The checkout is only read. If anything fails, PREFIX is
left as it was. The site's settings are kept, or else taken from the newest installation beside it.
"""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
PINS = CHECKOUT / "modulefiles/requirements.txt"
WORK = ".installing"  # in PREFIX, so that a rename puts each part in place
SETTINGS = "etc/cudabuild"
LAUNCHER = "share/cudabuild/bin/cudabuild"
MARK = "modulefiles/lua/cudabuild"  # of an installation, also of an earlier release's
OF_A_VENV = ("lib", "lib64", "include", "pyvenv.cfg", "bin")
STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# These two run in the new installation. The command would make the admin's caches, in the site's
# folders for them.
WRITE_MODULEFILES = f"""
import pathlib, sys
from cudabuild import __version__
from cudabuild._cli.modulefile import launcher, modulefile_text

new = pathlib.Path(sys.prefix)
texts = {{"{LAUNCHER}": launcher(new / "bin/python")}}
for form, name in (("lua", __version__ + ".lua"), ("tcl", __version__)):
    text = modulefile_text(form, str((new / "{LAUNCHER}").parent))
    texts[f"modulefiles/{{form}}/cudabuild/{{name}}"] = text
for place, text in texts.items():
    (new / place).parent.mkdir(parents=True)
    (new / place).write_text(text)
    print(place)
"""
CHECK_SETTINGS = """
import pathlib, sys
from cudabuild._core.config import load_config
from cudabuild._core.errors import UserError
from cudabuild._diagnose.explain import signatures
from cudabuild._package.recipes import Recipes
from cudabuild._toolchain.kinds import load_kinds

folder, mistakes = pathlib.Path(sys.argv[1]), []
if (folder / "config.toml").exists():
    environ = {"CUDABUILD_SITE_CONFIG": str(folder / "config.toml"), "XDG_CONFIG_HOME": "/dev/null"}
    load_config(environ, {}, pathlib.Path("/"), mistakes)
for read in (Recipes, signatures.load, load_kinds):
    try:
        read([folder])
    except UserError as error:
        mistakes.append(error)
sys.exit("\\n".join(f"{one.cause} ({one.fix})" for one in mistakes) or 0)
"""


class Refusal(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}\n  fix: {fix}")


def run(doing: str, fix: str, *argv: str | Path, is_sealed: bool = True) -> str:
    """`is_sealed`: nothing of the admin's own pip or Python set-up may get into the result."""
    env = dict(os.environ)
    if is_sealed:
        env = {k: v for k, v in env.items() if not k.startswith(("PIP_", "PYTHON", "CUDABUILD_"))}
        env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1", "PIP_NO_INDEX": "1"}
    env["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    done = subprocess.run(argv, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Refusal(f"{doing} failed:\n{(done.stdout + done.stderr).strip()}", fix)
    return done.stdout


def download(folder: Path) -> Path:
    fix = "on a machine with no network, name a folder of the pinned wheels with --wheels"
    python: str | Path = sys.executable
    if subprocess.run([python, "-I", "-m", "pip", "--version"], capture_output=True).returncode:
        run("making a venv with pip", fix, python, "-I", "-m", "venv", folder / "pip")
        python = folder / "pip/bin/python"
    options = ["--quiet", "--only-binary=:all:", "-r", str(PINS), "-d", str(folder)]
    run("the download", fix, python, "-I", "-m", "pip", "download", *options, is_sealed=False)
    return folder


def copy_pinned_wheels(source: Path, into: Path) -> None:
    """pip gets to see only wheels with a pinned hash, so the build's setuptools is pinned too."""
    into.mkdir()
    for name, version, hashes in re.findall(
        r"^([\w-]+)==(\S+).*((?:\n +--hash.*)+)", PINS.read_text(), re.MULTILINE
    ):
        wheels = list(source.glob(f"{name.replace('-', '_')}-{version}-*.whl"))
        whole = [one for one in wheels if hashlib.sha256(one.read_bytes()).hexdigest() in hashes]
        if not whole:
            cause = f"{wheels[0]} has not the pinned hash" if wheels else None
            raise Refusal(
                cause or f"{source} has no wheel of {name} {version}",
                f"fill it, where there is a network: pip download --only-binary=:all: -r {PINS} "
                f"-d {source}",
            )
        for wheel in whole:
            shutil.copyfile(wheel, into / wheel.name)


def copy_source(into: Path) -> None:
    """setuptools writes into the tree that it builds, and takes in what an earlier build left."""
    files = [CHECKOUT / "pyproject.toml", CHECKOUT / "README.md", *CHECKOUT.glob("cudabuild/**/*")]
    for file in files:
        if file.is_file() and "__pycache__" not in file.parts:
            copy = into / file.relative_to(CHECKOUT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def make_installation(new: Path, wheels: Path | None, scratch: Path) -> None:
    copy_pinned_wheels(wheels or download(scratch / "downloads"), scratch / "wheels")
    copy_source(scratch / "source")
    # Without ensurepip, which Debian leaves out: pip runs from its wheel.
    venv = ["-I", "-m", "venv", "--without-pip", "--prompt=cudabuild"]
    run("making a venv", "name another Python in PYTHON", sys.executable, *venv, new)
    pip = next(scratch.glob("wheels/pip-*.whl")) / "pip"
    options = ["--quiet", "--no-warn-script-location", f"-f{(scratch / 'wheels').as_uri()}"]
    fix = "check the space left, and that the wheels are for this Python and CPU"
    run("pip", fix, new / "bin/python", "-I", pip, "install", *options, scratch / "source")


def is_installation(folder: Path) -> bool:
    return os.path.isdir(folder / MARK)


def refuse_foreign_prefix(prefix: Path) -> None:
    """lib and bin are replaced whole, which in /usr/local or a user's venv would be a disaster."""
    taken = [name for name in OF_A_VENV if os.path.lexists(prefix / name)]
    if taken and not (is_installation(prefix) or os.path.isdir(prefix / WORK)):
        raise Refusal(
            f"{prefix} has {', '.join(taken)}, and this script did not make them",
            f"name a folder of its own, such as {prefix / 'cudabuild'}",
        )


def earlier_settings(prefix: Path) -> Path | None:
    """Give those of the installation beside this one that was made last."""
    # The EasyBuild and Spack recipes install into VERSION/private.
    parent, pattern = (
        (prefix.parent.parent, "*/private") if prefix.name == "private" else (prefix.parent, "*")
    )
    is_open_to_all = parent.stat().st_mode & 0o002  # as /tmp is
    beside = [
        folder
        for folder in parent.glob(pattern)
        if folder != prefix
        and is_installation(folder)
        and os.path.isdir(folder / SETTINGS)
        and not (is_open_to_all and folder.lstat().st_uid != os.geteuid())
    ]
    newest = max(beside, key=lambda one: os.path.getmtime(one / MARK), default=None)
    return newest / SETTINGS if newest else None


def prepare_settings(prefix: Path, new: Path, named: Path | None) -> tuple[Path, str]:
    """Put in `new` the settings that `prefix` is to get, if any. Give their folder, and a word."""
    present, coming = prefix / SETTINGS, new / SETTINGS
    has_own = present.is_dir() and not present.is_symlink() and any(present.iterdir())
    if named and has_own and named.resolve() != present.resolve():
        raise Refusal(f"{present} holds settings", f"move them to {named}, or leave --settings out")
    if has_own or (not named and (present.is_symlink() or is_installation(prefix))):
        return present, "kept"
    coming.parent.mkdir(parents=True)
    source = named or earlier_settings(prefix)
    if source is None:
        coming.mkdir()
        return present, "none yet"
    if named or source.is_symlink():
        coming.symlink_to(named or source.resolve())
        return source, f"a link to {os.readlink(coming)}"
    shutil.copytree(source, coming, symlinks=True)
    return source, f"copied from {source}"


def aim_at_prefix(new: Path, written: list[str]) -> None:
    """Cut the work folder out of paths. However a file quotes them, this part stays as it is."""
    for file in [*new.glob("bin/*"), new / "pyvenv.cfg", *(new / place for place in written)]:
        if file.is_file() and not file.is_symlink() and b"\0" not in (data := file.read_bytes()):
            file.write_bytes(data.replace(f"/{WORK}/new".encode(), b""))


def put_in_place(places: list[str], new: Path, prefix: Path) -> None:
    """Only renames, which are undone if one fails. No signal gets in between."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING_SIGNALS)
    with contextlib.ExitStack() as undo:
        for number, place in enumerate(places):
            target, aside = prefix / place, new.with_name(f"old-{number}")
            make_folders(target.parent, undo)
            for source, destination in ((target, aside), (new / place, target)):
                if os.path.lexists(source):
                    source.rename(destination)
                    undo.callback(destination.rename, source)
        undo.pop_all()


def make_folders(folder: Path, undo: contextlib.ExitStack) -> None:
    for missing in reversed([one for one in (folder, *folder.parents) if not one.exists()]):
        missing.mkdir()
        undo.callback(missing.rmdir)


@contextlib.contextmanager
def work_folder(prefix: Path) -> Iterator[Path]:
    """One installer at a time has it. On a failure, the folders that were made for it go too."""
    work = prefix / WORK
    with contextlib.ExitStack() as undo:
        make_folders(prefix, undo)
        try:
            fcntl.flock(os.open(prefix, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            undo.pop_all()
            raise Refusal(f"another install into {prefix} is running", "wait for it") from None
        except OSError:
            pass  # NFS, and Lustre without its flock option, cannot lock a folder
        shutil.rmtree(work, ignore_errors=True)  # left by one that was killed
        work.mkdir()
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)
        undo.pop_all()


def closed_to_users(prefix: Path) -> list[Path]:
    """Give what keeps from the settings a user who can reach the prefix."""
    folder, own = (prefix / SETTINGS).resolve(), prefix.resolve()
    needs = {above: 0o001 for above in folder.parents if not own.is_relative_to(above)}
    for path in (folder, *folder.rglob("*.toml"), *folder.glob("[!.]*/")):
        if path.is_dir() or path.suffix == ".toml":
            needs[path] = 0o005 if path.is_dir() else 0o004
    present = (path for path in needs if path.exists())
    return sorted(path for path in present if path.stat().st_mode & needs[path] != needs[path])


def install(prefix: Path, wheels: Path | None, settings: Path | None) -> None:
    refuse_foreign_prefix(prefix)
    with work_folder(prefix) as work, tempfile.TemporaryDirectory() as scratch:
        new = work / "new"
        folder, how = prepare_settings(prefix, new, settings)
        make_installation(new, wheels, Path(scratch))
        python = (new / "bin/python", "-I", "-c")
        if folder.is_dir():
            fix = "mend the site's settings for this version"
            run("checking the settings", fix, *python, CHECK_SETTINGS, folder)
        fix = "check the space left"
        written = run("writing the modulefiles", fix, *python, WRITE_MODULEFILES).splitlines()
        (new / LAUNCHER).chmod(0o755)
        aim_at_prefix(new, written)
        # The modulefiles come last: with them, users get to see it.
        places = [place for place in (*OF_A_VENV, SETTINGS) if os.path.lexists(new / place)]
        put_in_place([*places, *written], new, prefix)
    print(f"Now: module use {prefix}/modulefiles/lua  (or .../tcl)")
    print(f"Site settings: {prefix / SETTINGS}/config.toml  ({how})")
    if closed := closed_to_users(prefix):
        fix = shlex.join(["chmod", "a+rX", *map(str, closed)])
        print(f"warning: not all users can read the settings\n  fix: {fix}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="modulefiles/install", description=__doc__)
    parser.add_argument("prefix", type=full_path, metavar="PREFIX")
    about = "use no network: DIR has the wheels of modulefiles/requirements.txt"
    parser.add_argument("--wheels", type=existing_folder, metavar="DIR", help=about)
    about = "link to this folder for the site's settings, which then serves every version"
    parser.add_argument("--settings", type=existing_folder, metavar="DIR", help=about)
    options = parser.parse_args()
    os.umask(0o022)
    for number in STOPPING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        install(options.prefix, options.wheels, options.settings)
    except Refusal as error:
        sys.exit(f"error: {error}\nNothing was changed.")
    except OSError as error:
        fix = "check that path, its permissions and the space left"
        sys.exit(f"error: {error}\n  fix: {fix}\nNothing was changed.")


def full_path(text: str) -> Path:
    if not text or re.search(r"[:\n]", os.path.abspath(text)):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be on PATH")
    return Path(os.path.abspath(text))


def existing_folder(text: str) -> Path:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text} is no folder")
    return Path(os.path.abspath(text))


if __name__ == "__main__":
    main()
