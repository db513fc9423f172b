"""Fixtures, and the tiers: a folder of tests runs only where the machine has what it needs."""

import os
from collections import Counter

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support import tiers, tools  # noqa: E402
from support.shell import Shell  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    tier = item.path.relative_to(tools.TESTS).parts[0]
    marks = [mark.name for mark in item.iter_markers()]
    if lack := tiers.what_is_lacking(tier, marks):
        if os.environ.get("CI"):
            pytest.fail(f"{lack}, and in CI nothing is left out", pytrace=False)
        pytest.skip(lack)


def pytest_terminal_summary(terminalreporter):
    left_out = Counter(
        (report.nodeid.partition("::")[0].rpartition("/")[0], report.longrepr[2])
        for report in terminalreporter.stats.get("skipped", [])
    )
    for (folder, reason), count in sorted(left_out.items()):
        reason = reason.removeprefix("Skipped: ")
        terminalreporter.write_line(f"left out: {count} in {folder}: {reason}", yellow=True)


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture(params=["lmod", "modules"])
def site(request, shell):
    shell.use_modules(request.param)
    return shell
