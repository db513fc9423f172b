"""No secret reaches a log or a record, and what is no secret stays readable."""

import json
import shlex
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cudabuild._core import masking
from cudabuild._core.masking import Masker

MARK = "Q7Z"
NAMES = st.sampled_from(
    "AWS_SECRET_ACCESS_KEY HF_TOKEN PGPASSWORD MYSQL_PWD SLURM_JWT API_KEY_2 npm_config__auth "
    "UV_INDEX_MINE_PASSWORD SSHPASS WANDB_API_KEY".split()
)
WORDS = st.text("abcXYZ019_-", min_size=8, max_size=30).map(MARK.__add__)
VALUES = st.builds(
    lambda start, rest: f"{start}{MARK}{rest}end",
    st.sampled_from(["", "/", "//", "~/", "-", "./", "'", "$"]),
    st.text("abXY09/+=@:%&'\"\\ é", max_size=30),
)


@given(NAMES, VALUES)
@example("AWS_SECRET_ACCESS_KEY", f"/{MARK}Value0123/abc+def")
def test_a_value_is_masked_however_it_is_spelt(name, value):
    spellings = [value, json.dumps(value), repr(value), shlex.quote(value), quote(value, safe="")]
    from_command = Masker({})
    from_command.add_command(["make", f"{name}={value}"])
    for masker in (Masker({name: value}), from_command):
        assert MARK not in masker.text(" ".join(spellings))
        assert MARK not in json.dumps(masker.data({value: [{"a": value}]}))


@given(WORDS)
def test_a_secret_is_known_by_the_words_around_it(secret):
    for text in (
        f"https://me:{secret}@host/a",
        f"https://me:a/{secret}@host/a",
        f"git+https://{secret}@host/a",
        f"?token={secret}&x=1",
        f"--password {secret}",
        f'MY_KEY="a {secret}"',
        f'{{"api_key": "{secret}"}}',
        f"Authorization: Bearer {secret}",
    ):
        assert MARK not in Masker({}).text(text)
    masked = Masker({}).data(["--api-key", secret, "git@host:a", {"HF_TOKEN": secret}])
    assert masked == ["--api-key", "****", "git@host:a", {"HF_TOKEN": "****"}]


def test_each_line_of_a_key_and_a_urls_password_alone_are_masked():
    environ = {"DEPLOY_KEY": "first-line\nsecond-line", "INDEX": "https://me:p%40ssword@host"}
    assert Masker(environ).text("second-line p@ssword") == "**** ****"
    assert Masker({"A_TOKEN": "abcdefgh", "B_TOKEN": "efghijkl"}).text("abcdefghijkl") == "****"


def test_paths_and_plain_values_stay(tmp_path):
    environ = {
        "SSH_AUTH_SOCK": "/gone/agent.1",
        "TLS_KEY_FILE": "/gone/a.pem",
        "HF_TOKEN_PATH": "tokens/mine",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
        "PWD": "/gone/work",
        "OLDPWD": "/gone/other",
        "TOKENIZERS_PARALLELISM": "disabled",
        "MAX_TOKEN_LENGTH": "131072",
    }
    words = ["ssh://git@host/a", "https://host:8443/me/a.git@v1", "key=len", "tiktoken==0.10.0"]
    masker, text = Masker(environ), " ".join([*environ.values(), *words])
    masker.add_command(words)
    assert masker.text(text) == text
    assert masker.data({**environ, "wheel_key": "a1"}) == {**environ, "wheel_key": "a1"}


@settings(max_examples=60)
@given(WORDS, st.sampled_from(["\n", "\r", " "]), st.integers(1, 90))
def test_a_stream_is_masked_the_same_in_any_chunks(secret, between, size):
    masker = Masker({"MY_TOKEN": f"/{secret}"})
    text = between.join([f"é /{secret}", f"password={secret}", f"http://a:{secret}@b"] * 8)
    data, pending, masked = text.encode(), b"", b""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masking, "_LONGEST_LINE", 200)
        patch.setattr(masking, "_LONGEST_PATTERN", 60)
        for start in range(0, len(data), size):
            pending += data[start : start + size]
            end = masker.safe_length(pending)
            masked, pending = masked + masker.text(pending[:end].decode()).encode(), pending[end:]
            assert len(pending) < 300
    assert masked.decode() + masker.text(pending.decode()) == masker.text(text)
