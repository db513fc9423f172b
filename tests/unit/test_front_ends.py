"""Each front end reads a command line as the tool itself does."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pip._internal.commands import create_command
from pip._internal.req import req_file

from cudabuild._frontends import grammars
from cudabuild._frontends.dispatch import parse_command
from cudabuild._frontends.launchers import split_launchers
from cudabuild._frontends.named_files import named_files
from cudabuild._frontends.options import OPERAND
from cudabuild._frontends.protocol import CommandFacts
from cudabuild._frontends.request import Activity
from cudabuild._frontends.requirement_files import logical_lines
from cudabuild._package.install_lock import describe_request
from cudabuild._runtime.hook.python_command import parse_python_command

from support.shell import UV
from support.tools import write


def parsed(line, cwd=Path("/"), **environ):
    return parse_command(line.split() if isinstance(line, str) else line, environ, cwd)


@pytest.mark.parametrize(
    ("line", "activity", "wanted"),
    [
        ("pip3.11 -q install x", Activity.PACKAGES, ["x"]),
        ("python -I -m pip --log install wheel x", Activity.PACKAGES, ["x"]),
        ("python -Impip install -Ut folder x --no-bin y", Activity.PACKAGES, ["x"]),
        ("uv --directory pip pip install -p 3.12 x", Activity.PACKAGES, ["x"]),
        ("pip install A_b[x]>=2.0.* torch>=2.1+cu118", Activity.PACKAGES, ["a-b", "torch"]),
        ("python -m build", Activity.PACKAGES, []),
        ("python setup.py build_ext", Activity.SETUP_SCRIPT, []),
        ("./configure", Activity.NATIVE, []),
        ("pip list", Activity.PROGRAM, []),
        ("python train.py -m pip install", Activity.PROGRAM, []),
        ("pip --default-timeout 100 install --extra-index u x", Activity.PACKAGES, ["x"]),
        ("python -Ximporttime -W ignore -m uv pip install -- x", Activity.PACKAGES, ["x"]),
        ("pip install --new-option=a --new-switch -U x", Activity.PACKAGES, ["x"]),
        ("pip install --new-option a x", Activity.PROGRAM, []),
        ("uv --new-option sync", Activity.PROGRAM, []),
        ("pip install x --he", Activity.PROGRAM, []),
        ("python -cimport_pip install", Activity.PROGRAM, []),
        ("./build install", Activity.PROGRAM, []),
        ("torchrun a.py", Activity.PROGRAM, []),
    ],
)
def test_kinds_of_command(line, activity, wanted):
    frontend = parsed(line)
    assert frontend.argv == tuple(line.split()) and frontend.request.activity is activity
    assert [item.name for item in frontend.request.wanted] == wanted


OPTIONS_OF_PIP = """
import json, sys
from pip._internal.commands import create_command

parsers = [create_command(verb).parser for verb in ("install", "wheel", "download")]
options = [option for parser in parsers for option in parser.option_list_all]
json.dump([[o._long_opts + o._short_opts, o.takes_value()] for o in options], sys.stdout)
"""


def installed(requirement, folder):
    """Give the variables with which this Python imports another release of a tool."""
    install = [UV, "pip", "install", "-q", "--python", sys.executable, "--target", folder]
    subprocess.run([*install, requirement], check=True)
    return {**os.environ, "PYTHONPATH": str(folder)}


# No pip before 23.1.2 runs on Python 3.12.
@pytest.mark.parametrize("release", ["", "21.2.4" if sys.version_info < (3, 12) else "23.2.1"])
def test_every_option_of_pip_is_read_as_pip_reads_it(release, tmp_path):
    env = installed(f"pip=={release}", tmp_path) if release else None
    options = json.loads(subprocess.check_output([sys.executable, "-c", OPTIONS_OF_PIP], env=env))
    assert len(options) > 100
    for spellings, takes_value in options:
        # An old pip's --build is the start of a new one's --build-constraint.
        readings = [grammars.PIP.parse([s, "next"]) for s in spellings if s != "--build"]
        assert {reading.has(OPERAND) for reading in readings} == {not takes_value}, spellings
        assert len({reading[0].name for reading in readings}) == 1, spellings
        assert grammars.PIP.knows(readings[0][0]), spellings


@pytest.mark.parametrize("verb", ["install", "wheel", "download"])
def test_an_abbreviation_is_read_as_pip_reads_it_or_is_doubted(verb):
    parser = create_command(verb).parser
    starts = {name[:end] for name in parser._long_opt for end in range(3, len(name))}
    doubted = []
    for start in starts:
        fitting = [name for name in parser._long_opt if name.startswith(start)]
        if len(fitting) == 1:
            reading = grammars.read_command("pip", [verb, start, "next"])
            if reading.doubt:
                doubted.append(start)
            else:
                assert reading.arguments[0].name == grammars.PIP.parse(fitting)[0].name, start
    assert len(doubted) < len(starts) / 10


def test_option_variables_mean_what_they_mean_to_pip(no_pip_config, monkeypatch):
    environ = {
        "PIP_REQUIREMENT": "a b",
        "PIP_NO_DEPS": "Yes",
        "PIP_UPGRADE": "0",
        "PIP_ROOT": "c d",
    }
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    for words in ([], ["--isolated"]):
        theirs, _ = create_command("install", isolated=bool(words)).parser.parse_args(list(words))
        ours = grammars.PIP.from_variables(environ, grammars.PIP.parse(words))
        assert (ours.values("--requirement"), ours.last("--root")) == (
            theirs.requirements,
            theirs.root_path,
        )
        assert ours.has("--no-deps") == bool(theirs.ignore_dependencies)
        assert ours.has("--upgrade") == bool(theirs.upgrade)


VALUES = st.sampled_from(["a", "b==1", "x y", "-q", "--user", "install", "a=b"])
SWITCHES = st.sampled_from(["-U", "-qU", "-vvI", "--upgrade", "--no-deps", "--no-ind", "--force"])
FORMS = st.sampled_from(
    "-r|{} -Ur|{} -r{} -r={} -qc{} --requirement={} --constr|{} -e|{} --edit={}".split()
)
ARGUMENTS = st.one_of(
    SWITCHES.map(lambda switch: [switch]),
    st.sampled_from([["a"], ["b[c]>1"], ["-"], ["--"]]),
    st.builds(lambda form, value: form.format(value).split("|"), FORMS, VALUES),
)


@pytest.fixture(scope="module")
def no_pip_config():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        yield


@given(st.lists(ARGUMENTS))
def test_a_line_means_what_it_means_to_pip(no_pip_config, arguments):
    words = [word for argument in arguments for word in argument]

    def read_by_pip(words):
        theirs, operands = create_command("install", isolated=True).parser.parse_args(list(words))
        lists = [operands, theirs.requirements, theirs.constraints, theirs.editables]
        switches = [theirs.upgrade, theirs.ignore_dependencies, theirs.force_reinstall]
        return lists, list(map(bool, switches))

    ours = grammars.PIP.parse(words)
    lists = [ours.values(name) for name in (OPERAND, "--requirement", "--constraint", "--editable")]
    switches = [ours.has(name) for name in ("--upgrade", "--no-deps", "--force-reinstall")]
    assert (lists, switches) == read_by_pip(words) == read_by_pip(ours.words)


@pytest.fixture(scope="module")
def parser_of_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    installed("build", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        from build.__main__ import main_parser

        return main_parser()


def test_every_option_of_build_is_read_as_build_reads_it(parser_of_build):
    for action in parser_of_build._actions:
        for spelling in action.option_strings:
            reading = grammars.read_command("build", [spelling, "next"])
            assert not reading.doubt and reading.arguments.has(OPERAND) == (action.nargs == 0)


BUILD_ARGUMENTS = "-w -nx -wo|d -od -o=d --out|d --outdir=d --no-iso -C|a=b -C--a=b --config-s=a"


@given(st.lists(st.sampled_from(BUILD_ARGUMENTS.split())), st.sampled_from(["", "src", "--|src"]))
def test_a_line_means_what_it_means_to_build(parser_of_build, arguments, last):
    words = [word for argument in [*arguments, last] for word in argument.split("|") if word]
    theirs, ours = parser_of_build.parse_args(words), grammars.BUILD.parse(words)
    assert (ours.last("--outdir"), ours.last(OPERAND) or os.getcwd()) == (
        theirs.outdir,
        theirs.srcdir,
    )
    assert ours.has("--no-isolation") == theirs.no_isolation
    assert ours.values("--config-setting") == (theirs.config_settings or [])


@pytest.mark.parametrize("verb", ["pip install", "pip sync", "sync", "add", "lock", "build", "run"])
def test_every_option_of_uv_is_read_as_uv_reads_it(verb):
    """uv's completion script also has the options that --help leaves out."""
    listing = subprocess.check_output([UV, *verb.split(), "--help"], text=True)
    options = re.findall(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?", listing)
    script = subprocess.check_output([UV, "generate-shell-completion", "fish"], text=True)
    condition = verb.replace(" ", "; and __fish_seen_subcommand_from ")
    lines = re.findall(rf'(?m)_subcommand {condition}"(?: -s (\w))? -l (\S+)(.*)', script)
    assert len(lines) >= len(options) > 30
    for short, long, rest in lines:
        takes_value = " -r" in re.sub(r"-d '(\\.|[^'])*'", "", rest)
        options.append((short and f"-{short}", f"--{long}", takes_value))
    for short, long, takes_value in options:
        readings = [
            grammars.read_command("uv", [*verb.split(), spelling, "next"])
            for spelling in filter(None, (short, long))
        ]
        assert not any(reading.doubt for reading in readings), long
        firsts = {reading.arguments[0][:2] for reading in readings}
        assert [value for _, value in firsts] == ["next" if takes_value else ""], long
    variables = set(
        re.findall(r"UV_\w+", subprocess.check_output([UV, "help", *verb.split()], text=True))
    )
    assert readings[0].grammar.variables_of("--no-cache-dir", "--project") <= variables


@pytest.mark.parametrize(
    "options", ["", "-B", "-Bu -W ignore", "-Xutf8 -E", "-sWignore::ImportWarning -S", "-I --"]
)
@pytest.mark.parametrize(
    "runs", ["show.py", "-m show", "-umshow", "-c exec(open('show.py').read())"]
)
def test_a_python_command_means_what_it_means_to_python(tmp_path, options, runs):
    if "-I" in options and runs != "show.py":
        options = "-s"  # -I finds no module here, and after -- all is a script
    write(
        tmp_path / "show.py",
        "import sys\nprint(sys.flags.ignore_environment or sys.flags.no_site, *sys.argv[1:])",
    )
    words = [sys.executable, *options.split(), *runs.split(), "-m", "pip", "-I"]
    ignores, *arguments = subprocess.check_output(words, text=True, cwd=tmp_path).split()
    command = parse_python_command(words)
    assert (words[command.length :], command.reads_pythonpath) == (arguments, ignores == "0")
    assert not command.tool


@pytest.mark.parametrize(
    "launchers",
    [
        "timeout 60",
        "timeout --kill 1 -sINT -- 60 nice -n 1 nohup",
        "env -u echo -C / A=echo stdbuf -oL -e 0",
        "env -i PATH=/usr/bin:/bin setsid -w ionice -t -c 3",
    ],
)
def test_launchers_run_what_we_take_for_their_command(launchers):
    words = [*launchers.split(), "echo", "-u", "x"]
    assert subprocess.check_output(words, text=True) == "-u x\n"
    assert split_launchers(words) == (launchers.split(), ["echo", "-u", "x"])


@pytest.mark.parametrize(
    "line", ["env -S pip", "env -i pip", "nice -5 pip", "ssh node pip", "nice"]
)
def test_other_launchers_are_left_alone(line):
    assert split_launchers(line.split()) == ([], line.split())


PIECES = [
    "a",
    "b==1",
    " ",
    "\t",
    "#",
    " # c",
    "\\",
    "\n",
    "\r\n",
    "\r",
    "\f",
    "é",
    "${SET}",
    "${NO}",
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@given(st.lists(st.sampled_from(PIECES)), st.sampled_from(ENCODINGS))
def test_the_lines_of_a_file_are_those_that_pip_reads(tmp_path_factory, pieces, encoding):
    path = tmp_path_factory.getbasetemp() / "lines.txt"
    path.write_bytes("".join(pieces).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SET", "value")
        _, text = req_file.get_file_content(str(path), None)
        assert logical_lines(path, os.environ) == [line for _, line in req_file.preprocess(text)]


def test_requirement_files_nest_to_any_depth(tmp_path):
    for number in range(1200):
        write(tmp_path / f"{number}.txt", f"-r {number + 1}.txt\n-r 0.txt\n-r {tmp_path}\n")
    write(tmp_path / "1200.txt", "six\n-c limits.txt\n-r absent.txt\n")
    write(tmp_path / "limits.txt", "torch<3\n--extra-index-url https://example.org\n")
    frontend = parsed(["pip", "install", "-r", (tmp_path / "0.txt").as_uri()])
    assert [item.name for item in frontend.request.wanted] == ["six"]
    assert frontend.index_options.values("--extra-index-url") == ["https://example.org"]


def test_an_install_is_the_same_only_with_the_same_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "top.txt", "-r more/r.txt\n-f links\n")
    write(tmp_path / "more/r.txt", "-c c.txt\n-e ./tree\n")
    read = ["more/c.txt", "tree/csrc/a.cu", "tree/.flags", "links/a.whl", "x.whl", "variable.txt"]
    left = ["tree/build/a.o", "tree/a.egg-info/PKG-INFO", "unrelated.txt"]
    for name in read:
        write(tmp_path / name)
    argv, environ = "pip install -r top.txt x.whl".split(), {"PIP_CONSTRAINT": "variable.txt"}
    seen = [describe_request(argv, environ, named_files(argv, environ))]
    for name in [*left, *read]:
        write(tmp_path / name, "changed")
        seen.append(describe_request(argv, environ, named_files(argv, environ)))
    assert len(set(seen[: len(left) + 1])) == 1 and len(set(seen)) == len(read) + 1
    assert named_files("pip install -r https://example.org/r.txt".split(), {}) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirement_files_as_people_save_them(tmp_path, encoding):
    text = "Flash_Attn >=2 # é\r\n\r\n-r more.txt\r\n-r r.txt\r\n-i https://${HOST}/simple\r\n"
    (tmp_path / "r.txt").write_bytes(text.encode(encoding))
    write(
        tmp_path / "more.txt",
        "-e git+https://example.org/a.git#egg=apex\nte[pytorch] @ https://example.org/t.zip\n",
    )
    frontend = parsed(["pip", "install", "-r", str(tmp_path / "r.txt")], HOST="example.org")
    assert [item.name for item in frontend.request.wanted] == ["flash-attn", "apex", "te"]
    assert frontend.index_options.values("--index-url") == ["https://example.org/simple"]


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ("--disable-gpu-tests", ["--with-cuda=/c", "--with-nccl=/n"]),
        ("--disable-nccl", ["--with-cuda=/c"]),
        ("--enable-nccl=no", ["--with-cuda=/c"]),
        ("--disable-gpu", []),
        ("--with-cuda=no", []),
    ],
)
def test_configure_gets_nothing_that_the_user_has_turned_off(tmp_path, given, added):
    write(tmp_path / "configure", "  --with-cuda=DIR\n  --with-nccl=DIR\n")
    facts = CommandFacts({}, None, None, component_roots={"cuda": Path("/c"), "nccl": Path("/n")})
    (step,) = parse_command(["./configure", given], {}, tmp_path).steps(facts, [])
    assert list(step.argv[2:]) == added
