"""Each front end reads a command line as the tool itself does."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pip._internal.commands import create_command

from cudabuild._frontends import grammars
from cudabuild._frontends.dispatch import parse_command
from cudabuild._frontends.options import OPERAND
from cudabuild._frontends.request import Activity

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
        ("torchrun a.py", Activity.PROGRAM, []),
    ],
)
def test_kinds_of_command(line, activity, wanted):
    frontend = parsed(line)
    assert frontend.argv == tuple(line.split()) and frontend.request.activity is activity
    assert [item.name for item in frontend.request.wanted] == wanted


def options_of_pip(verb):
    return create_command(verb).parser.option_list_all


@pytest.mark.parametrize("verb", ["install", "wheel", "download"])
def test_every_option_of_pip_takes_a_value_where_pip_says(verb):
    for option in options_of_pip(verb):
        spellings = [*option._long_opts, *option._short_opts]
        readings = [grammars.PIP.parse([spelling, "next"]) for spelling in spellings]
        assert {reading.has(OPERAND) for reading in readings} == {not option.takes_value()}, option
        assert len({reading[0].name for reading in readings}) == 1, option


VALUES = st.sampled_from(["a", "b==1", "x y", "-q", "--user", "install", "a=b"])
SWITCHES = st.sampled_from(["-U", "-qU", "-vvI", "--upgrade", "--no-deps", "--no-ind", "--force"])
FORMS = st.sampled_from(
    ["-r|{}", "-Ur|{}", "-r{}", "-qc{}", "--requirement={}", "--constr|{}", "-e|{}", "--edit={}"]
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


@pytest.mark.parametrize(
    ("command", "grammar"),
    [
        ("pip install", grammars.UV_PIP),
        ("pip sync", grammars.UV_PIP),
        ("sync", grammars.UV_PROJECT),
        ("add", grammars.UV_PROJECT),
        ("lock", grammars.UV_PROJECT),
        ("build", grammars.UV_PROJECT),
        ("run", grammars.UV_RUN),
    ],
)
def test_every_option_of_uv_takes_a_value_where_uv_says(command, grammar):
    listing = subprocess.check_output([UV, *command.split(), "--help"], text=True)
    options = re.findall(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?", listing)
    assert len(options) > 30
    misread = [
        spelling
        for short, long, value in options
        for spelling in filter(None, (short, long))
        if grammar.parse([spelling, "next"]).has(OPERAND) == bool(value)
    ]
    assert misread == []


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
