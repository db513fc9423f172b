"""The manual keeps up with the code."""

import re

from support import tools


def test_every_code_is_documented():
    root = tools.TESTS.parent
    sources = "".join(
        path.read_text()
        for path in (root / "cudabuild").rglob("*")
        if path.suffix in (".py", ".toml")
    )
    codes = set(re.findall(r'(?:Finding\(\s*|^code = )"([\w-]+)"', sources, re.MULTILINE))
    documented = set(re.findall(r"`([\w-]+)`", (root / "docs/findings.md").read_text()))
    assert len(codes) > 50 and codes <= documented
