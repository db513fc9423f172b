"""The levers of the first release that are gone."""

import pytest

from support.tools import write


@pytest.mark.parametrize("lever", ["merge", "pch"])
def test_a_lever_of_the_first_release_is_accepted_and_does_nothing(shell, lever):
    recipe = 'name = "many"\nneeds = []\n[merge]\nfiles = "src/*.cpp"\ndigests = []\n'
    write(shell.folder / "home/.config/cudabuild/recipes/many.toml", recipe)
    for switch in (f"--{lever}", f"--no-{lever}"):
        done = shell.cudabuild(switch, "--dry-run", "make")
        assert f"{lever} off" in done.stdout + done.stderr
