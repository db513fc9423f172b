"""Scripts written against a release keep working. Needs no root, torch, nvcc or module system."""

import functools
import json
import re
import subprocess
import sys

import pytest

import cudabuild

from support.releases import (
    REPOSITORY,
    current,
    each_release,
    released,
    shape_differences,
    source_of,
)
from support.tools import nccl, write

# What to put after a command's options so that it does something, quickly.
OPERANDS = {"": ["true"], "run": ["true"], "submit": ["true"], "explain": ["build.log"]}
# No setting's default. `module` needs a module system: test_released_storage.py has it.
VALUES = {
    "arch": "80,9.0a",
    "python": sys.executable,
    "root": "nccl=relative/root",
    "variables": "nccl=SITE_COLLECTIVES",
    "host_compiler": "g++",
    "host_flags": "strip",
    "ignore": "low-memory",
    "cache_size": "1.5G",
    "memory": "64G",
    "ccache": "/bin/true",
    "gpu_names": "big=90",
    "time": "1:30:00",
    "sbatch_option": "--qos=short",
    "login_builds": "refuse",
}
VALUES_BY_METAVAR = {"N": "3", "DIR": "some/folder", "NAME": "some-name"}
OUT_OF_MEMORY_LOG = "g++: fatal error: Killed signal terminated program cc1plus\n"


def parse_help(text):
    """Map each flag in a --help to the name of its value, or to "" if it takes none."""
    flags = {}
    for spellings in re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE):
        names = re.findall(r"(?:^|, )(-[\w-]+)", spellings)
        flags |= dict.fromkeys(names, spellings.split(", ")[-1].partition(" ")[2])
    return flags


def arity(metavar):
    """`N` gives `X`, `[N]` gives `[X]`, and `N [N ...]` gives `X [X X]`."""
    return re.sub(r"[^\s\[\]]+", "X", metavar)


@functools.cache
def released_help(release, *command):
    argv = [sys.executable, source_of(release) / "cudabuild", *command, "--help"]
    return subprocess.check_output(argv, text=True, env={})


def released_commands(release):
    listing = released_help(release).partition("commands of its own")[2].partition("\n\n")[0]
    commands = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    assert "doctor" in commands
    return commands


def setting_flags(release):
    """The release's flags that are settings too, with their values' names."""
    others = {"-h", "--help", "-v", "--verbose", "-q", "--quiet", "--version"}
    others |= {"--format", "--dry-run", "--module"}
    flags = parse_help(released_help(release))
    return {flag: metavar for flag, metavar in flags.items() if flag not in others}


def sample_settings(release, switches):
    """A value for every setting, with each switch set to `switches`."""
    settings = {}
    for flag, metavar in setting_flags(release).items():
        name = flag[2:].replace("-", "_")
        if metavar:
            settings[name] = VALUES.get(name) or VALUES_BY_METAVAR[metavar]
        elif not flag.startswith("--no-"):
            settings[name] = switches
    return settings


def as_flags(settings):
    words = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value.startswith("-"):
            words.append(f"--{flag}={value}")
        else:
            words += [f"--{flag}", value]
    return words


def as_variables(settings):
    return {f"CUDABUILD_{name.upper()}": str(value).lower() for name, value in settings.items()}


def as_toml(settings):
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())


def assert_same_settings(shell, release, *words, **options):
    """Compare the values that `config` shows in both versions, and return them."""
    old = released(shell, release).json("config", *words, status=0, **options)["settings"]
    new = current(shell).json("config", *words, status=0, **options)["settings"]
    assert shape_differences(old, new) == []
    values = {name: row["value"] for name, row in old.items()}
    assert {name: new[name]["value"] for name in old} == values
    return values


@each_release
def test_the_release_under_test_is_not_the_current_code(shell, release):
    imports = released(shell, release).run("--version", PYTHONVERBOSE=1).stderr
    assert str(source_of(release) / "cudabuild") in imports
    assert f"{REPOSITORY}/cudabuild/" not in imports


def test_shape_differences_finds_lost_keys_and_changed_types():
    old = {"a": [{"b": 1, "c": "x"}], "d": {"e": True}, "f": [{"g": 1}]}
    assert shape_differences(old, {**old, "a": [{"b": 2.5, "c": "y", "new": 0}], "new": 0}) == []
    assert shape_differences(old, {"a": [{"b": "1"}], "d": {"e": 1}, "f": []}) == [
        ".a[].b was number and is string",
        ".a[].c is gone",
        ".d.e was boolean and is number",
        ".f is empty",
    ]


@each_release
def test_every_flag_takes_a_value_only_if_it_did(shell, release):
    for command in [[], *([name] for name in released_commands(release))]:
        old = parse_help(released_help(release, *command))
        new = parse_help(current(shell).run(*command, "-h").stdout)
        assert "--verbose" in old and "--help" in new
        # A flag may leave the help. The next test shows that it is still accepted.
        for flag in old.keys() & new.keys():
            assert arity(new[flag]) == arity(old[flag]), (command, flag)


@each_release
def test_every_command_accepts_its_flags_and_choices(shell, release):
    write(shell.folder / "build.log", OUT_OF_MEMORY_LOG)
    nccl(shell.folder / "relative/root")
    settings = as_flags(sample_settings(release, switches=False))
    for command in ["", *released_commands(release)]:
        head = [command] if command else []
        text = released_help(release, *head)
        flags = parse_help(text)
        own = flags.keys() - setting_flags(release).keys() - {"-h", "--help", "--version"}
        assert {flag for flag in own if flags[flag]} <= {"--format", "--module"}
        switches = sorted(flag for flag in own if not flags[flag])
        formats = re.findall(r"\w+", flags.get("--format", "").replace("FORMAT", "json"))
        choices = re.findall(r"\w+", "".join(re.findall(r"^  \{.*\}", text, re.MULTILINE)))
        variants = [["--format", name] for name in formats] + [[choice] for choice in choices]
        # Only `modulefile` writes to the installation: test_released_config.py gives it its own.
        for variant in [] if command == "modulefile" else variants or [[]]:
            words = [*head, *settings, *switches, *variant, *OPERANDS.get(command, [])]
            done = current(shell).run(*words, status=None)
            # doctor finds that there is no toolkit.
            assert done.returncode == (1 if command == "doctor" else 0), (words, done.stderr)
            assert done.stdout, words


@each_release
def test_defaults_are_the_same(shell, release):
    del shell.env["CUDABUILD_SYSTEM_PREFIX"]
    defaults = assert_same_settings(shell, release)
    assert defaults.keys() == {"module", *sample_settings(release, switches=True)}
    assert_same_settings(shell, release, XDG_CACHE_HOME="xdg/cache", XDG_DATA_HOME="xdg/data")


@each_release
@pytest.mark.parametrize("switches", [True, False])
@pytest.mark.parametrize("source", ["flags", "variables", "file"])
def test_every_setting_reads_to_the_same_value(shell, release, source, switches):
    del shell.env["CUDABUILD_SYSTEM_PREFIX"]
    settings = sample_settings(release, switches)
    if source == "file":
        write(shell.folder / "home/.config/cudabuild/config.toml", as_toml(settings))
    elif source == "variables":
        shell.env |= as_variables(settings)
    words = as_flags(settings) if source == "flags" else []
    values = assert_same_settings(shell, release, *words)
    assert (values["jobs"], values["pch"], values["spread"]) == (3, switches, switches)


@each_release
def test_repeated_flags_and_lists_in_variables_read_the_same(shell, release):
    words = ["--ignore=a", "--ignore=b,c", "--root=A=x", "--root=b=y", "--jobs=1", "--jobs=2"]
    words += ["--shared-cache=x:y", "--shared-cache=z", "--gpu-names=a=80", "--gpu-names=b=90"]
    words += ["--variables=nccl=A", "--variables=cudnn=B", "--data-dir=x", "--data-dir=y"]
    words += ["--system-prefix=x", "--system-prefix=y", "--sbatch-option=-x", "--sbatch-option=-y"]
    assert assert_same_settings(shell, release, *words)["ignore"] == ["a", "b", "c"]
    variables = {"ignore": "a, b", "root": "a=x,b=y", "data_dir": "x:y", "arch": "8.0;9.0 100"}
    variables |= {"sbatch_option": "--a=b c --d", "pch": "off", "merge": "no", "verify": "0"}
    variables |= {"spread": "yes", "auto_modules": "1", "jobs": ""}
    assert assert_same_settings(shell, release, **as_variables(variables))["ignore"] == ["a", "b"]


def documented_codes(release):
    """The finding codes in the tables of the release's manual."""
    codes, column = set(), None
    for line in (source_of(release) / "docs/findings.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if not cells:
            column = None
        elif column is not None:
            codes |= set(re.findall(r"`([a-z][a-z0-9-]*)`", cells[column]))
        else:
            column = next((at for at, cell in enumerate(cells) if cell in ("code", "codes")), None)
    assert {"no-toolkit", "out-of-memory", "bad-run-path"} <= codes  # one from each table
    return sorted(codes)


@each_release
def test_every_finding_code_is_still_documented(release):
    manual = "".join(page.read_text() for page in REPOSITORY.glob("docs/**/*.md"))
    assert [code for code in documented_codes(release) if f"`{code}`" not in manual] == []


@each_release
def test_every_finding_code_is_still_in_the_source(release):
    files = [*REPOSITORY.glob("cudabuild/**/*.py"), *REPOSITORY.glob("cudabuild/**/*.toml")]
    source = "".join(path.read_text() for path in files)
    assert [code for code in documented_codes(release) if f'"{code}"' not in source] == []


@each_release
@pytest.mark.parametrize(
    "words",
    [
        ["env"],
        ["doctor"],
        ["run", "--dry-run", "make"],
        ["explain", "build.log"],
        ["verify", "/bin/true"],
        ["cache"],
    ],
    ids=lambda words: words[0],
)
def test_json_keeps_its_keys_and_types(shell, release, words):
    write(shell.folder / "build.log", OUT_OF_MEMORY_LOG)
    old, new = released(shell, release).json(*words), current(shell).json(*words)
    assert shape_differences(old, new) == []
    codes = [{found["code"] for found in report.get("findings", [])} for report in (old, new)]
    assert codes[0] <= codes[1]


@each_release
def test_the_record_of_a_failed_build_keeps_its_keys_and_types(shell, release):
    write(shell.folder / "Makefile", "all:\n\t@cat build.log; false\n")
    write(shell.folder / "build.log", OUT_OF_MEMORY_LOG)
    released(shell, release).run("make", status=2)
    old = shell.record()
    current(shell).run("make", status=2)
    new = shell.record()
    assert len(list(shell.folder.glob("home/.local/share/cudabuild/builds/*/log"))) == 2
    assert shape_differences(old, new) == []
    assert (new["command"], new["status"]) == (["make"], 2)
    assert new["findings"][0]["code"] == "out-of-memory"


@each_release
@pytest.mark.parametrize(
    ("status", "words"),
    [
        (0, ["true"]),
        (0, ["run", "--", "env"]),
        (0, ["env", "A=1", "sh", "-c", 'test "$A" = 1']),
        (0, ["A=1", "sh", "-c", 'test "$A" = 1']),
        (0, ["--ignore=all", "doctor"]),
        (0, ["explain", "-"]),
        (7, ["sh", "-c", "exit 7"]),
        (-15, ["sh", "-c", "kill $$"]),
        (1, ["doctor"]),
        (1, ["nvcc", "-c", "a.cu"]),
        (1, ["--dry-run", "nvcc", "-c", "a.cu"]),
        (2, []),
        (2, ["--no-such-flag", "true"]),
        (2, ["--jobs=0", "true"]),
        (2, ["explain"]),
        (2, ["verify", "no-such.whl"]),
        (126, ["./not-executable"]),
        (127, ["no-such-program"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else None,
)
def test_exit_statuses_are_the_same(shell, release, status, words):
    write(shell.folder / "not-executable")
    for version in (released(shell, release), current(shell)):
        assert version.run(*words, status=None, input=OUT_OF_MEMORY_LOG).returncode == status


@pytest.mark.parametrize(
    "start",
    [
        ["-m", "cudabuild"],
        ["-I", REPOSITORY / "cudabuild"],
        ["-c", "import sys, cudabuild; sys.exit(cudabuild.main())"],
        ["-c", "import sys, cudabuild; sys.exit(cudabuild.main(tuple(sys.argv[1:])))"],
    ],
    ids=["module", "folder", "main", "main-with-arguments"],
)
def test_it_starts_from_python(shell, start):
    version = shell.run(sys.executable, *start, "--version").stdout
    assert version == f"cudabuild {cudabuild.__version__}\n"
    assert "fix: " in shell.run(sys.executable, *start, "--no-such-flag", status=2).stderr
