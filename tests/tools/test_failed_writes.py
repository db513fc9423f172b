"""A wrapped command gets the streams, signals and status that it has without us."""

import os
import pty
import signal
import subprocess
import termios

import pytest

from support import tools
from support.shell import CUDABUILD
from support.tools import write

BUILD = f"{CUDABUILD} --arch=90 -q"


def script(shell, text):
    """A build: cudabuild stays its parent, and keeps a log."""
    return write(shell.folder / "configure", f"#!/bin/bash\n{text}\n", executable=True)


def last_log(shell):
    return max(shell.folder.glob("home/.local/share/cudabuild/builds/*/log")).read_text()


def with_closed_pipe(shell, line):
    """Run a line in which descriptor 9 is a pipe with no reader."""
    reader, writer = os.pipe()
    os.close(reader)
    options = {"env": shell.env, "cwd": shell.folder, "capture_output": True, "text": True}
    argv = ["bash", "-c", f"exec 9>&{writer}; {line}; echo status $?"]
    with os.fdopen(writer):
        return subprocess.run(argv, pass_fds=[writer], **options)


@pytest.mark.parametrize(
    "line",
    [
        "@ >/dev/full",
        "@ 2>/dev/full",
        "@ >&-",
        "@ <&- 2>&-",
        "@ >&9",
        "trap '' XFSZ; head -c 999k /dev/zero >out; ulimit -f 1000; @ >>out",
    ],
)
def test_a_failed_write_gives_the_plain_status(shell, line):
    script(shell, "head -c 2000 /dev/zero || exit 3; echo b >&2 || exit 4")
    plain = with_closed_pipe(shell, line.replace("@", "./configure")).stdout[-9:]
    ours = with_closed_pipe(shell, line.replace("@", f"{BUILD} ./configure")).stdout[-9:]
    assert ours == plain != "status 0\n"


def test_a_reader_that_leaves_stops_the_command(shell):
    script(shell, "exec yes")
    done = shell.run("bash", "-c", f"{BUILD} ./configure | head -1; echo ${{PIPESTATUS[0]}}")
    assert done.stdout == "y\n141\n"


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("--version >/dev/full", 1),
        ("doctor --format json >/dev/full", 1),
        ("config >&-", 1),
        ("env 2>/dev/full >/dev/null", 1),
        ("completion >&9", 141),
        ("explain - <&-", 1),
    ],
)
def test_our_own_commands_fail_with_their_streams(shell, line, status):
    done = with_closed_pipe(shell, f"{CUDABUILD} {line}")
    assert done.stdout == f"status {status}\n" and "Traceback" not in done.stderr
    assert "fix: " in done.stderr or status == 141 or "2>" in line


@pytest.mark.parametrize("output", [">out 2>&1", "2>&1 | cat >out"])
def test_the_command_finds_what_it_finds_without_us(shell, output):
    lines = [
        "for n in $(seq 200); do echo out $n; echo err $n >&2; done",
        r"printf 'a\r\n\377\n'; cat; cat <&7; cat $1; umask; ulimit -n; echo ${LC_CTYPE-unset}",
        "test -f /dev/stdout; echo $?; ls /proc/self/fd",
    ]
    write(shell.folder / "configure", "\n".join(lines), executable=True)  # with no #! line
    seen = []
    for prefix in ("", BUILD):
        line = f"umask 027; ulimit -n 200; {prefix} ./configure <(echo pipe) 7<<<seven {output}"
        shell.run("bash", "-c", line, input="typed\n")
        seen.append((shell.folder / "out").read_bytes())
    assert seen[0] == seen[1] and b"typed\nseven\npipe\n0027\n200\nunset\n" in seen[1]
    (log,) = shell.folder.glob("home/.local/share/cudabuild/builds/*/log")
    assert log.read_bytes() == seen[0]


def test_the_status_comes_back_whatever_sigchld_does(shell):
    script(shell, '[ "$1" ] && kill -$1 $$; exit 3')
    shell.run("bash", "-c", f"trap '' CHLD; exec {BUILD} ./configure", status=3)
    shell.run("bash", "-c", f"ulimit -c 0; exec {BUILD} ./configure SEGV", status=-signal.SIGSEGV)


def test_a_command_may_take_its_time_over_sigterm(shell):
    script(shell, "trap 'sleep 3.5; echo saved; exit 7' TERM; sleep 100 & echo ready; wait")
    build = shell.start(*BUILD.split(), "./configure")
    assert build.stdout.readline() == "ready\n"
    build.terminate()
    assert build.communicate()[0] == "saved\n" and build.returncode == 7


def start_on_terminal(shell):
    """Start the build in a terminal's foreground, and wait until it prints `ready`."""
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    argv = ["setsid", "--ctty", "env", "--default-signal", *BUILD.split(), "./configure"]
    build, seen = subprocess.Popen(argv, env=shell.env, cwd=shell.folder, **streams), b""
    while b"ready\r\n" not in seen:
        seen += os.read(ours, 1024)
    return build, ours


def test_a_menu_can_set_the_terminals_modes(shell):
    script(shell, "stty -icanon <&1; echo ready; head -c 1")
    build, terminal = start_on_terminal(shell)
    os.write(terminal, b"x")
    assert build.wait(60) == 0 and termios.tcgetattr(terminal)[3] & termios.ICANON


@pytest.mark.parametrize("is_typed", [True, False])
def test_an_interrupt_arrives_once_from_the_keyboard_or_from_kill(shell, is_typed):
    script(
        shell,
        "trap 'n=$((n+1))' INT; echo ready; until [ $n ]; do sleep 0.1; done; sleep 0.3; exit 1$n",
    )
    build, terminal = start_on_terminal(shell)
    if is_typed:
        os.write(terminal, b"\x03")
    else:
        build.send_signal(signal.SIGINT)
    assert build.wait(60) == 11


@pytest.mark.namespaces
def test_a_full_home_costs_the_log_and_says_so(shell):
    script(shell, "head -c 3000000 /dev/zero | tr '\\0' '\\n'; echo built")
    build = f"{CUDABUILD} --arch=90 ./configure | tail -1"
    lines = f"set -eo pipefail; mount -t tmpfs -o size=2m none home; {build}; {build}"
    done = shell.run("unshare", "-rm", "bash", "-c", lines)
    assert done.stdout == "built\nbuilt\n"
    assert "ends early: No space left" in done.stderr and "cannot write in" in done.stderr


def test_nothing_that_we_store_holds_a_secret(site):
    site.modulefile("licence/1", "setenv LICENCE_TOKEN Q7Z-of-the-module")
    script(site, 'echo $LICENCE_TOKEN "${1#*=}"; printf %s ${KEY::4}; sleep 0.2; echo ${KEY:4}')
    words = ["--module=licence", "./configure", "MY_PASSWORD=Q7Z-typed"]
    assert site.cudabuild(*words, KEY="/Q7Z/abc+def").stdout.count("Q7Z") == 3
    assert last_log(site) == "**** ****\n****\n"
    site.run("grep", "-rl", "Q7Z", "home", status=1)


def test_with_a_rocm_torch_we_stand_aside(shell):
    shell.with_toolkit().venv(torch=False)
    version = "__version__ = '2.9.0+rocm6.4'\ncuda = None\nhip: Optional[str] = '6.4.43484'\n"
    tools.write(shell.site / "torch/version.py", version)
    said = "torch 2.9.0+rocm6.4 is built for ROCm, which cudabuild does not serve"
    show = '#!/bin/sh\nenv | sort; echo "$@"; exit 3\n'
    write(shell.folder / "venv/bin/pip", show, executable=True)
    command = ["env", "A=1", "pip", "install", "flash-attn"]
    done = shell.cudabuild(*command, status=3)
    assert done.stdout == shell.run(*command, status=3).stdout
    assert done.stderr == f"cudabuild: {said}: running the command unchanged\n"
    log = write(shell.folder / "build.log", "error")
    for words in (["doctor"], ["env"], ["verify"], ["explain", log], ["run", "--dry-run", "make"]):
        (finding,) = shell.json(*words)["findings"]
        assert finding["message"] == said and "install" not in finding["fix"]
    assert not list(shell.folder.glob("home/**/views"))
