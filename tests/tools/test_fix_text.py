"""How a fix is written: for the user's shell, and around the user's own call."""

import json
import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cudabuild._core.fix import Fix
from cudabuild._core.fix_text import Invocation, render
from cudabuild._core.shells import shell_named

from support.shell import CUDABUILD

SHELLS = {"bash": [], "dash": [], "zsh": ["-f"], "tcsh": ["-f"], "fish": ["--no-config"]}
ODD = st.text("ab =%~!$`'\"\\*?{}[]()<>|&;#^\n\té-", min_size=1, max_size=12)


@pytest.mark.parametrize("name", SHELLS)
@settings(max_examples=25)
@given(word=ODD, value=ODD)
@example(word="=ls", value="it's $HOME!")
def test_text_stays_text(name, word, value):
    fix = (
        Fix.unset("GONE", "NEVER_SET")
        .then(Fix.set_variable("A", value))
        .then(Fix.prepend_path("CPATH", value, {"CPATH": "set"}))
        .then(Fix.run("/usr/bin/printf", "%s\\0", word))
        .then(Fix.run("/usr/bin/env", "-0"))
        .with_note("it's a note")
    )
    line = str(render(fix, Invocation(shell_named(name))))
    printed = subprocess.run(
        [shutil.which(name), *SHELLS[name]],
        input=line + "\n",
        env={"GONE": "1", "CPATH": "/a b:/c", "LC_ALL": "C.UTF-8", "HOME": "/nonexistent"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout.split("\0")
    assert printed[0] == word and {f"A={value}", f"CPATH={value}:/a b:/c"} <= set(printed)
    assert "GONE=1" not in printed


@pytest.mark.parametrize(
    ("name", "start"), [("bash", "unset "), ("tcsh", "unsetenv "), ("fish", "set -e ")]
)
def test_the_shell_that_started_cudabuild_outranks_the_login_shell(shell, name, start):
    line = f"{CUDABUILD} doctor --format json; true"
    done = shell.run(name, *SHELLS[name], "-c", line, CC="none", SHELL="/bin/csh")
    assert f"{start}CC" in [finding["fix"] for finding in json.loads(done.stdout)["findings"]]
