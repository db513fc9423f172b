"""Logs of any size and content are read, and secrets are masked."""

import io

from hypothesis import given
from hypothesis import strategies as st

from cudabuild._diagnose.explain import reader

from support import tools
from support.shell import CUDABUILD
from support.tools import write

NVCC, PYTHON = tools.NVCC, tools.TORCH_PYTHON


def cause(shell, log):
    return shell.json("explain", "-", input=log)["findings"][0]


def test_noise_does_not_explain_a_compilers_error(shell):
    log = (
        "WARNING: Retrying after 'Failed to establish a new "
        "connection'\nerror: subprocess-exited-with-error\n"
    )
    log += (
        'a.cu(3): error: expected a ";"\nb.cu(9): error: '
        "later\nRuntimeError: Error compiling objects\n"
    )
    found = cause(shell, log)
    assert "a.cu does not compile" in found["message"] and found["message"].endswith(
        'expected a ";"'
    )


def test_a_sites_signature_comes_first(shell):
    entry = (
        '[[signature]]\ncode = "ours"\npattern = "quota '
        '(?P<n>\\\\d+)"\nmessage = "full: {n}"\nfix = "ask"\n'
    )
    write(shell.folder / "home/.config/cudabuild/signatures/site.toml", entry)
    found = cause(shell, "x\nquota 12: No space left on device")
    assert found["message"].startswith("full: 12") and found["fix"] == "ask"


def test_a_huge_broken_log_is_read_in_bounded_memory(shell):
    script = (
        "head -c 100000000 /dev/zero | tr '\\0' '\\377'; "
        "printf '\\n\\033[31mcc: No space \\033[0mleft on device'"
    )
    done = shell.run("sh", "-c", f"({script}) | (ulimit -v 200000; {CUDABUILD} explain -)")
    assert "[no-space]" in done.stdout
    assert "cannot read" in shell.refusal("explain", "no-such.log")


def test_repeats_in_a_long_log_are_passed_over_but_a_kill_is_not():
    texts = [""] * 16 + ["make: Error 1\nmake: Error 2", "make: Error 137\nmake: Error 3"]
    assert list(reader.without_repeats(texts))[16:] == ["make: Error 1", "make: Error 137"]


@given(st.binary(max_size=200))
def test_any_bytes_can_be_read(data):
    assert "\r" not in "".join(reader.blocks(io.BytesIO(data)))


def test_a_library_that_is_named_for_a_toolkit_is_not_blamed_on_a_module(shell):
    log = (
        "Could not find the quant CUDA binary at PosixPath('/p/libquant_cuda128.so')\n"
        "/p/libquant_cpu.so: cannot open shared object file: No such file or directory\n"
    )
    found = cause(shell, log)
    assert found["code"] == "library-for-other-cuda" and "CUDA 12.8" in found["fix"]
