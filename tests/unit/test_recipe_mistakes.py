"""Mistakes in a user's recipe are told, and ours have none."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from cudabuild._core.data import DATA
from cudabuild._package.recipes import Recipes
from cudabuild._package.releases import is_empty_range
from cudabuild._toolchain import layouts

from support import tools


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ('variables = { A = "{cudnn.prefx}" }', "did you mean cudnn.prefix?"),
        ('runtime = { A = "{cudnn}/lib" }', "no placeholder {cudnn}"),
        ('least_cuda = "twelve"', "'twelve', which is no version"),
        ('tools = { cmake = "new" }', "cmake is 'new'"),
        ('needs = ["cudn"]', "did you mean cudnn?"),
        ('needs_when = { A = ["ncl"] }', "did you mean nccl?"),
        ('severity = { no-toolkit = "fatal" }', "'fatal' of no-toolkit has no effect"),
        ('prebuilt = { force = "A", torch = [2.10] }', "no torch matches 2.1;"),
        ('prebuilt = { force = "A", cuda = ["12"] }', "no CUDA matches '12'"),
    ],
)
@pytest.mark.parametrize("release", ["", '[[release]]\nversions = "<2"\n'])
def test_a_mistake_is_told_with_its_line(tmp_path, caplog, release, line, told):
    path = tools.write(tmp_path / "recipes/a.toml", f'name = "a"\n{release}{line}\n')
    assert Recipes([tmp_path]).named("a")
    (message,) = caplog.messages
    assert told in message and message.startswith(f"{path}:{4 if release else 2}: ")


def test_ours_and_a_sites_own_components_and_shell_syntax_are_no_mistakes(tmp_path, caplog):
    tools.write(tmp_path / "components/a.toml", 'magma = { title = "M", header = "m.h" }')
    text = 'name = "a"\nneeds = ["magma"]\nvariables = { A = "{magma.root} ${cuda} {x}" }'
    tools.write(tmp_path / "recipes/a.toml", text)
    Recipes([tmp_path, DATA])
    assert caplog.messages == []


def test_the_user_sees_it_and_the_recipe_still_opens(shell):
    text = 'name = "a"\nneeds = ["cudn"]\n'
    tools.write(shell.folder / "home/.config/cudabuild/recipes/a.toml", text)
    assert "a.toml:2: there is no component cudn" in shell.cudabuild("true").stderr


VERSIONS = st.lists(st.integers(0, 2).map(str), min_size=2, max_size=3).map(".".join)
FORMS = st.sampled_from(["<{}", "<={}", ">{}", ">={}", "=={}", "!={}", "=={}.*", "!={}.*", "~={}"])
EVERY = [f"{a}.{b}.{c}.{d}" for a in range(4) for b in range(4) for c in range(4) for d in range(2)]


@given(st.lists(st.builds(str.format, FORMS, VERSIONS), min_size=1, max_size=3).map(",".join))
def test_a_range_is_empty_only_if_it_admits_nothing(versions):
    assert is_empty_range(versions) == (not list(SpecifierSet(versions).filter(EVERY)))


def test_odd_version_macros():
    assert layouts._definition("", "#define A 1\n") == ""
    assert layouts._split(130001, [10000, 100, 1]) == (13, 0, 1)
    assert layouts._split(26, [10000, 100, 1]) == (26,)
