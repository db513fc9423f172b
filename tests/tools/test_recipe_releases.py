"""A recipe's keys follow the release."""

import pytest

from support import tools
from support.recipes import RECIPE


@pytest.fixture
def which(shell):
    shell.with_toolkit().venv()
    tools.write(shell.folder / "home/.config/cudabuild/recipes/mine.toml", RECIPE)
    return lambda what: shell.json("run", "--dry-run", "pip", "install", what)["env"]["WHICH"]


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("mine", "general"),
        ("mine==2.7.4.post1", "2.7"),
        ("mine>2,<2.7", "old"),
        ("mine @ git+file:///mine.git@v2.7.1", "2.7"),
        ("mine-2.6.3.tar.gz", "old"),
    ],
)
def test_the_requirement_chooses_the_release(which, requirement, expected):
    assert which(requirement) == expected


def test_the_source_chooses_the_release(which, shell):
    tools.write(shell.folder / "tree/setup.py", "setup(name='mine', version=read_version())")
    tools.write(shell.folder / "tree/mine/__init__.py", '__version__ = "2.7.0.dev3"\n')
    assert which("./tree") == "2.7"
    tools.write(shell.folder / "tree/mine/kernels.py", "# optional\n")
    assert which("./tree") == "checkout"
