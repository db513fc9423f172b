"""Every probe is in the debug log, with its command, time and failure."""

import re

from support.tools import write


def with_broken_driver(shell):
    """No real nvidia-smi can be made to fail where there is no driver."""
    script = "#!/bin/sh\necho 'Driver/library version mismatch' >&2; exit 18\n"
    write(shell.folder / "bin/nvidia-smi", script, executable=True)
    shell.env["PATH"] = f"{shell.folder}/bin:{shell.env['PATH']}"


FAILED_PROBE = r"ran \S+/nvidia-smi .* in [\d.]+ s, status 18: Driver/library version mismatch"


def test_a_failed_probe_is_in_the_builds_folder_and_not_on_the_screen(shell):
    with_broken_driver(shell)
    said = shell.cudabuild("--ignore=all", "sh", "-c", "true # make").stderr
    (log,) = shell.folder.glob("home/.local/share/cudabuild/builds/*/debug.log")
    assert re.search(FAILED_PROBE, log.read_text()) and not re.search(FAILED_PROBE, said)
    assert re.search(r"ran sh -c 'true # make' in [\d.]+ s, status 0", log.read_text())
    assert log.stat().st_mode & 0o077 == 0


def test_only_the_second_v_shows_it(shell):
    with_broken_driver(shell)
    assert not re.search(FAILED_PROBE, shell.cudabuild("-v", "env").stderr)
    assert re.search(FAILED_PROBE, shell.cudabuild("-vv", "env").stderr)


def test_it_holds_no_secret(shell):
    script = '#!/bin/sh\necho "refused $MY_TOKEN at https://me:hunter22@host/a" >&2; exit 1\n'
    write(shell.folder / "bin/nvidia-smi", script, executable=True)
    variables = {"PATH": f"{shell.folder}/bin:{shell.env['PATH']}", "MY_TOKEN": "s3cr3t-value"}
    said = shell.cudabuild("-vv", "--ignore=all", "sh", "-c", "true # make", **variables).stderr
    (log,) = shell.folder.glob("home/.local/share/cudabuild/builds/*/debug.log")
    for text in (said, log.read_text()):
        assert "refused ****" in text and "s3cr3t" not in text and "hunter22" not in text
