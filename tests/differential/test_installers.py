"""The quick form of the installers suite."""

import sys

import pytest

from differential import installers, sdists

from support import releases
from support.shell import CUDABUILD


def compare(name, installer, cudabuild):
    (case,) = (case for case in sdists.CASES if case.name == name)
    (chosen,) = (known for known in installers.all_installers() if known.name == installer)
    found = installers.compare_case(case, chosen, cudabuild)
    assert not found.fault_of_case, found.log
    return found


@pytest.mark.parametrize(
    ("name", "installer"),
    [
        ("six", "oldest-pip"),
        ("idna:constraint", "pip"),
        ("lru-dict:cached", "uv"),
        ("meson-python", "uv"),
        ("anyjson:fails", "uv"),
    ],
)
def test_an_install_leaves_what_the_plain_one_does(name, installer):
    found = compare(name, installer, [CUDABUILD])
    assert not found.differences, found.log


def test_it_finds_a_refused_build_constraint_in_the_first_release():
    released = [sys.executable, releases.source_of("dc43513") / "cudabuild"]
    (line,) = compare("idna:constraint", "pip", released).differences
    assert line.startswith("install 1 status: plain 0, ours")
