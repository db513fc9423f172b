"""A package's optional parts: each one that is left out is named before the build."""

import json

import pytest

from support import tools
from support.shell import printed_fix

PARTS = [
    {"name": "core", "variable": "QUICK_CORE", "file": "quick*.so", "gpu": True},
    {"name": "rare", "variable": "QUICK_RARE", "file": "rare*.so", "gpu": True, "reason": "no X"},
]


@pytest.fixture
def install(shell):
    shell.with_toolkit().venv()
    package, folder = tools.copy("packages/quick", shell.folder), shell.folder / "data/recipes"
    tools.write(folder / "quick.toml", 'name = "quick"\nparts_script = "parts.py"\n')

    def run(parts, *more, **options):
        asked = f"[p for p in json.loads({json.dumps(parts)!r}) if os.getenv(p['variable']) != '0']"
        tools.write(folder / "parts.py", f"import json, os\nprint(json.dumps({asked}))")
        words = ["--data-dir=data", "--arch=90", "pip", "install", *more, package]
        return shell.cudabuild(*words, **options).stderr

    return run


def test_a_part_that_was_named_stops_the_build_and_another_only_warns(shell, install):
    shell.env["QUICK_RARE"] = "1"
    said = install(PARTS, status=1)
    assert "error [part-left-out]: quick's rare cannot be built here: no X" in said
    assert shell.record()["compiled"] == 0
    shell.paste(printed_fix(said, "part-left-out"))
    assert "part-left-out" not in install(PARTS)
    del shell.env["QUICK_RARE"]
    said = install(PARTS)
    assert "warning [part-left-out]" in said and "quick will be built with core\n" in said


@pytest.mark.parametrize("place", [[], ["--target=elsewhere"]])
def test_a_part_that_should_have_been_built_is_missed(install, place):
    assert "quick has no rare*.so" in install([{**PARTS[1], "reason": ""}], *place, status=1)
