"""The shims' JSON is `json`'s, byte for byte, since digests are taken of it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._runtime.rewrite import light_json

TEXTS = st.text(st.characters(exclude_categories=()))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=8,
)


@given(VALUES, st.booleans())
def test_it_writes_and_reads_what_json_does(value, sort_keys):
    text = json.dumps(value, sort_keys=sort_keys)
    assert light_json.dumps(value, sort_keys=sort_keys) == text
    for form in (text, f"{text}\n".encode(), f" {text} "):
        assert light_json.loads(form) == json.loads(text)


@pytest.mark.parametrize("text", ["", "{", "[1] 2", '"\n"', b"\xff"])
def test_bad_text_is_a_value_error(text):
    with pytest.raises(ValueError):
        light_json.loads(text)


def test_a_value_that_json_lacks_is_a_type_error():
    with pytest.raises(TypeError):
        light_json.dumps({1})
