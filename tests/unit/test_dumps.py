"""Keeping an installer's dump off the screen loses nothing, however its output arrives."""

from hypothesis import given
from hypothesis import strategies as st

from cudabuild._frontends.dumps import Dumps

LINES = [
    b"  error: subprocess-exited-with-error\n",
    b"      \x1b[31m[stderr]\x1b[0m\n",
    b"Traceback (most recent call last):\n",
    b"  note: This error originates from a subprocess\n",
    b"      output\n" * 12,
    b"\n",
    b"Go on? ",
    b"\r 50%",
    b"ERROR: failed\n",
]


@given(st.lists(st.sampled_from(LINES)), st.integers(1, 200))
def test_each_byte_is_shown_once_and_a_program_gets_it_at_once(lines, size):
    output, shown = b"".join(lines), {1: b"", 2: b""}

    def show(stream, data):
        shown[stream] += data

    dumps = Dumps(show, streams=[2])
    for start in range(0, len(output), size):
        for stream in shown:
            dumps.write(stream, output[start : start + size])
    assert shown[1] == output
    if output.endswith(b"\nGo on? "):
        assert shown[2].endswith(b"Go on? ")
    dumps.finish()
    dumps.release()
    assert sorted(shown[2]) == sorted(output)
