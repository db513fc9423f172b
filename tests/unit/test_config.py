"""Settings in layers."""

import os
import re

import pytest

from cudabuild._core.config import load_config
from cudabuild._core.errors import UserError
from cudabuild._core.settings import FIELDS

from support import tools
from support.tools import write

USER = "home/.config/cudabuild/config.toml"


def setting(shell, name, *words, **variables):
    entry = shell.json("config", *words, **variables)["settings"][name]
    return entry["value"], entry["origin"].split()[0]


def test_each_layer_beats_the_one_before(shell):
    shell.env["CUDABUILD_SITE_CONFIG"] = str(write(shell.folder / "site.toml", "jobs = 1"))
    assert setting(shell, "jobs") == (1, "site")
    write(shell.folder / USER, "jobs = 2")
    assert setting(shell, "jobs") == (2, "user")
    write(shell.folder / "pyproject.toml", "[tool.cudabuild]\njobs = 3")
    assert setting(shell, "jobs") == (3, "project")
    assert setting(shell, "jobs", CUDABUILD_JOBS=4) == (4, "CUDABUILD_JOBS")
    assert setting(shell, "jobs", "--jobs=5", CUDABUILD_JOBS=4) == (5, "--jobs")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows(shell, encoding):
    (shell.folder / "cudabuild.toml").write_bytes(
        '# café\r\narch\xa0=\xa0[80, "9.0"]\r\n'.encode(encoding)
    )
    assert shell.json("env")["archs"] == ["8.0", "9.0"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n\nachr = 80", r"config.toml:3: unknown setting achr\n.*did you mean arch"),
        ("jobs = 'many'", r"config.toml:1: bad value for jobs"),
        ("jobs = ", r"config.toml is not valid TOML"),
        ("format = 2", r"reads format 1 only"),
        pytest.param(f"\njobs = {'9' * 5000}", r"config.toml:2: a number is beyond", id="huge"),
    ],
)
def test_a_mistake_gets_the_file_and_line(shell, text, said):
    write(shell.folder / USER, text)
    assert re.search(said, shell.refusal("config"))


PAST_A_LIMIT = {
    "hexadecimal": (f"jobs = 0x{'f' * 5000}", "beyond TOML's 64 bits"),
    "size": (f"memory = '{'9' * 5000}G'", "is not a size"),
    "lists": (f"arch = {'[' * 5000}{']' * 5000}", "nested more than 64"),
    "a few lists": (f"arch = {'[' * 100}{']' * 100}", "nested more than 64"),
    "tables": (f"root = {'{a=' * 5000}1{'}' * 5000}", "nested more than 64"),
    "dotted key": (f"root{'.a' * 200_000} = 1", "nested more than 64"),
    "file": ("#\n" * 600_000, "larger than 1 MiB"),
    "list of tables": ("[[tool.cudabuild]]", "should be one table"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused(tmp_path, case):
    text, said = PAST_A_LIMIT[case]
    write(tmp_path / "pyproject.toml", text if "tool." in text else f"[tool.cudabuild]\n{text}")
    with pytest.raises(UserError, match=said):
        load_config({"HOME": str(tmp_path)}, {}, tmp_path)


def test_a_mistake_in_a_recipe(shell):
    write(shell.folder / "data/recipes/a.toml", 'name = "a"\nvaraibles = {}\n')
    assert "a.toml:2" in shell.refusal("--data-dir=data", "env")


def test_a_project_file_that_others_can_write_is_not_used(shell):
    write(shell.folder / "cudabuild.toml", "jobs = 3").chmod(0o666)
    assert setting(shell, "jobs") == (0, "default")
    assert "is not used" in shell.cudabuild("config").stderr


def test_our_state_is_private(shell):
    shell.cudabuild("env")
    for name in (".cache", ".local/share"):
        assert os.stat(shell.folder / "home" / name / "cudabuild").st_mode & 0o077 == 0


def test_a_site_adds_a_variable_name_and_a_component(shell):
    write(shell.folder / USER, '[variables]\ncudnn = ["DNN_LIBS"]\n[root]\nfoo = "foo"\n')
    folder = (shell.folder / USER).parent
    write(
        folder / "components/foo.toml",
        '[foo]\ntitle = "Foo"\nheader = "foo.h"\nexport_root = ["FOO_HOME"]\n',
    )
    write(folder / "foo/include/foo.h")
    result = shell.json("env", DNN_LIBS=tools.cudnn(shell.folder / "x"))
    assert result["components"]["cudnn"]["origin"] == "variable DNN_LIBS"
    assert result["env"]["FOO_HOME"] == str(folder / "foo")


def test_every_setting_is_in_the_help_and_the_docs(shell):
    text, docs = (
        shell.cudabuild("--help").stdout,
        (tools.TESTS.parent / "docs/settings.md").read_text(),
    )
    assert [
        name
        for name in FIELDS
        if f"--{name.replace('_', '-')}" not in text or f"`{name}`" not in docs
    ] == []
