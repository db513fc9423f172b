"""The messages between the parent, the shim and the hook."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._core.storage import digest
from cudabuild._runtime import protocol
from cudabuild._runtime.rewrite.changes import Change, summarise
from cudabuild._runtime.rewrite.inputs import ViewFacts
from cudabuild._runtime.rewrite.record import Record


@given(st.dictionaries(st.text().filter(lambda name: "=" not in name), st.text()), st.text())
def test_a_message_comes_back_as_it_was_sent(environ, text):
    sent = protocol.CallStarts(
        call=protocol.Call(argv=[text + "\udcff"], folder=text, environ=environ)
    )
    line = protocol.encode(sent)
    assert protocol.is_versioned(line) and line.count(b"\n") == 1
    assert protocol.decode(line) == sent


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"[1]",
        b'{"protocol": 0, "message": {"=type": "Ping"}}',
        b'{"protocol": 1, "message": {"=type": "Unheard"}}',
        b'{"protocol": 1, "message": {"=type": "Grant", "node": ""}}',
    ],
)
def test_what_is_no_message_is_refused(line):
    with pytest.raises(protocol.ProtocolError):
        protocol.decode(line)


def test_the_version_changes_with_the_messages():
    """Once a version is released, a change to these fields needs a new VERSION."""
    records = [v for v in vars(protocol).values() if isinstance(v, type) and issubclass(v, Record)]
    fields = {record.__name__: sorted(record.FIELDS) for record in [*records, ViewFacts]}
    assert (protocol.VERSION, digest(fields)[:12]) == (1, "1ef9f1d6b06e")


def test_flags_that_met_the_same_fate_share_a_line():
    changes = [
        Change(kind="to-compiler", subject="-Wall"),
        Change(kind="raised-standard", subject="c++14", result="c++17"),
        Change(kind="to-linker", subject="-Wl,-z,now"),
        Change(kind="to-compiler", subject="-D{x} to the linker"),
        Change(kind="to-compiler", subject="-Wall"),
    ]
    assert summarise(changes) == [
        "forwarded -Wall, -D{x} to the linker to the host compiler",
        "raised -std=c++14 to c++17, which torch needs",
        "forwarded -Wl,-z,now to the linker",
    ]
