"""Version ranges in recipes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudabuild._core.data import DATA
from cudabuild._core.files import read_toml
from cudabuild._host.installed import list_distributions
from cudabuild._package.recipes import Recipe, Recipes
from cudabuild._package.releases import is_in_range, is_valid_range, newest_allowed
from cudabuild._package.subjects import recipe_for_installed

from support import tools
from support.recipes import RECIPE


def test_the_installed_package_chooses_the_release(tmp_path):
    tools.write(tmp_path / "recipes/mine.toml", RECIPE)
    tools.write(tmp_path / "site/mine-2.7.1+cu130.dist-info/METADATA")
    installed, recipes = list_distributions([tmp_path / "site"])["mine"], Recipes([tmp_path])
    assert recipe_for_installed(installed, recipes).variables == {"WHICH": "2.7"}
    tools.write(tmp_path / "site/mine/kernels.py", "# optional\n")
    assert recipe_for_installed(installed, recipes).variables == {"WHICH": "checkout"}


@pytest.mark.parametrize("key", Recipe._field_defaults)
def test_a_release_replaces_any_key(tmp_path, key):
    default = Recipe._field_defaults[key]
    by_type = {str: '"1"', int: "1", bool: str(not default).lower(), tuple: '["a"]'}
    value = {
        "needs_when": '{ A = ["a"] }',
        "archs": '{ least = "80" }',
        "prebuilt": '{ force = "A" }',
        "merge": '{ files = "a", digests = [] }',
        "expect": '[{ file = "a" }]',
        "downloads": '[{ git = "a" }]',
    }.get(key) or by_type.get(type(default), '{ a = "1" }')
    line = f"{key} = {value}"
    tools.write(tmp_path / "recipes/a.toml", f'name = "x"\n[[release]]\nversions = "<2"\n{line}')
    tools.write(tmp_path / "recipes/b.toml", f'name = "y"\n{line}')
    recipes = Recipes([tmp_path])
    assert getattr(recipes.named("x", "1.9"), key) == getattr(recipes.named("y"), key) != default
    assert recipes.named("x", "2.0") == Recipe("x")


@pytest.mark.parametrize(
    ("release", "cause"),
    [
        ('versions = "2.7"', "no range of versions"),
        ('versions = ">=3,<2"', "no version satisfies"),
        ('least_cuda = "12"', "does not say which releases"),
        ('versions = "<2"\nleast_cuda = 12', "least_cuda is 12"),
        ('versions = "<2"\nprebuilt = { glibc = "2.31" }', "force is missing"),
        ('versions = "<2"\narchs.instead = { 9.0 = "90a" }', "written as 90"),
        ('versions = "<2"\narchs.leave_out = { Ampere = "A" }', "not one GPU architecture"),
        ('version = "<2"', "did you mean versions?"),
    ],
)
def test_a_bad_release_is_refused(shell, release, cause):
    recipe = f'name = "mine"\n[[release]]\n{release}\n'
    tools.write(shell.folder / "home/.config/cudabuild/recipes/mine.toml", recipe)
    assert cause in shell.refusal("doctor")


def test_the_shipped_ranges_are_valid():
    files = [read_toml(path) for path in DATA.glob("recipes/*.toml")]
    ranges = [release.get("versions", "") for file in files for release in file.get("release", [])]
    assert [versions for versions in ranges if not is_valid_range(versions)] == []


VERSIONS = st.lists(st.integers(0, 3).map(str), min_size=2, max_size=3).map(".".join)


@given(st.sampled_from(["<{}", "<={}", "=={}", "=={}.*", "~={}", "<{}.post1"]), VERSIONS, VERSIONS)
def test_nothing_admitted_is_newer_than_the_newest_allowed(template, limit, version):
    specifier = template.format(limit)
    if version in SpecifierSet(specifier):
        newest = Version(newest_allowed(specifier))
        assert Version(version) <= newest and newest in SpecifierSet(specifier)


@given(VERSIONS, VERSIONS, st.sampled_from(["", ".dev0", "rc1", ".post1", "+cu130"]))
def test_two_ranges_that_meet_leave_no_gap(limit, version, suffix):
    assert is_in_range(version + suffix, f"<{limit}") != is_in_range(version + suffix, f">={limit}")
