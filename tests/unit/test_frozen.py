"""The frozen file: what is written reads back, and nothing in it can run a program."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._core.errors import UserError
from cudabuild._core.masking import Masker
from cudabuild._package.frozen import Extension, Setup, read_frozen, write_frozen
from cudabuild._package.plain_values import is_plain_config_setting, is_plain_variable
from cudabuild._package.provenance import public_index_words, public_url

from support.tools import write

ENVIRON = {"PATH": "/usr/bin:/bin"}
COMMIT = "0123456789abcdef0123456789abcdef01234567"
SHARED = Setup(("gcc/12", "GCCcore/.12.3.0"), ("8.0", "9.0a+PTX"), True, {"cuda": "13.0"})
texts = st.text("a \"'\\#=[{,é😀", max_size=20).map(str.strip)


def read(tmp_path, top="", **keys):
    keys = {"name": '"a"', "version": '"1"', "source": '"index"', **keys}
    lines = ["format = 1", top, "[[extension]]", *(f"{k} = {v}" for k, v in keys.items() if v)]
    return read_frozen(write(tmp_path / "frozen.toml", "\n".join(lines)))


@given(value=texts, setup=st.sampled_from([SHARED, Setup(toolchain={}), SHARED._replace(archs=())]))
def test_what_is_written_reads_back(tmp_path_factory, value, setup):
    choices = {"variables": {"A_B": value}, "config_settings": {"a.b": [value]}}
    extensions = [
        Extension("a", "1.0", "git+https://example.org/a", setup, COMMIT, "x/y", **choices),
        Extension("b", "2", "index", SHARED, repairs=(value,), settings={"repair": False}),
    ]
    path = tmp_path_factory.getbasetemp() / "frozen.toml"
    path.write_text(write_frozen(SHARED, extensions, ["a remark"]), encoding="utf-8")
    assert read_frozen(path) == extensions


def test_a_file_as_people_type_it(tmp_path):
    top = 'modules = "cuda/13.0"\narchs = [80, 9.0]'
    (one,) = read(tmp_path, top, name='" My_Op "', source='"./op"', variables="{A_B=1, A_C=true}")
    assert (one.name, one.source) == ("my-op", (tmp_path / "op").as_uri())
    assert one.setup[:2] == (("cuda/13.0",), ("8.0", "9.0"))
    assert one.variables == {"A_B": "1", "A_C": "1"}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("name", '"--target=/x"'),
        ("name", '"a b"'),
        ("name", ""),
        ("version", "1.10"),
        ("version", '"1 --pre"'),
        ("source", '"git+ext::sh -c x"'),
        ("source", '"git+ssh://-oProxyCommand=x/a"'),
        ("source", '"https://user:hunter2@example.org/a.zip"'),
        ("source", '"https://example.org/${TOKEN}.zip"'),
        ("source", '"https://example.org/a.zip#subdirectory=../.."'),
        ("source", '"git+https://example.org/a"'),
        ("source", '"file:///a%00b"'),
        ("commit", '"--upload-pack=x"'),
        ("commit", f'"{COMMIT}"'),
        ("subdirectory", '"a/../.."'),
        ("found_with", '["--trusted-host=example.org"]'),
        ("found_with", '["--python=/x"]'),
        ("found_with", '["another-package"]'),
        ("modules", '["/tmp/modulefile"]'),
        ("modules", '["./modulefile"]'),
        ("modules", '["a/../../modulefile"]'),
        ("modules", '["--force"]'),
        ("archs", '["9.0; reboot"]'),
        ("settings", '{ host_compiler = "x" }'),
        ("settings", '{ debug = "yes" }'),
        ("variables", '{ "A=B" = "1" }'),
        ("variables", "{ A_B = [1] }"),
        ("repairs", '["\\u001b[2K"]'),
        ("repairs", f"[{'1,' * 201}]"),
        ("varables", "{}"),
    ],
)
def test_a_bad_value_is_refused(tmp_path, key, value):
    with pytest.raises(UserError, match="toml, extension 1") as error:
        read(tmp_path, **{key: value})
    assert error.value.cause.isprintable() and "hunter2" not in error.value.cause


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no frozen environment"),
        ("format = 2", "format 1 only"),
        ("format = 1\n[extension]", "extension cannot be"),
        ("format = 1\n" + '[[extension]]\nname="a"\nversion="1"\nsource="index"\n' * 2, "a twice"),
        ("format = 1\n" + "[[extension]]\n" * 201, "more than 200"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, said):
    with pytest.raises(UserError, match=said):
        read_frozen(write(tmp_path / "frozen.toml", text))


PLAIN = """DS_BUILD_OPS=1 NVTE_FRAMEWORK=pytorch MAMBA_FORCE_BUILD=TRUE APEX_CUDA_EXT=true A_B=
FLASH_ATTN_CUDA_ARCHS='80;90' CXXFLAGS='-O3 -march=x86-64-v3 -Wno-error -DLEVEL=2' A_LIBS='m cudnn'
NVCC_APPEND_FLAGS='--threads 4 -gencode arch=compute_90,code=sm_90' CMAKE_ARGS=-DGGML_CUDA=on"""
NOT_PLAIN = """LD_PRELOAD=1 PYTHONPATH=1 BASH_ENV=1 PATH=1 HOME=1 ENV=1 CC=x LDSHARED=x MAKEFLAGS=x
PIP_REQUIREMENT=x UV_PYTHON=x GIT_SSH=x CUDABUILD_MODULE=x PYTORCH_NVCC=x NVCC_CCBIN=x https_proxy=x
DIST_EXTRA_CONFIG=x CUTLASS_PATH=x A_B=/x A_B=x.py A_B=touch A_B='1;touch' A_B='$(x)' A_B='`x`'
CFLAGS=-fplugin=x CFLAGS='-wrapper x' CFLAGS=-Bx CFLAGS=@x CFLAGS=-specs=x LDFLAGS=-Wl,-plugin,x
NVCC_APPEND_FLAGS='-ccbin x' NVCC_APPEND_FLAGS=-run NVCC_APPEND_FLAGS=-Xcompiler=-g CFLAGS=-DA=`x`
CMAKE_ARGS=-DCMAKE_CXX_COMPILER_LAUNCHER=x CMAKE_ARGS=-DCMAKE_PROJECT_INCLUDE=x CMAKE_ARGS=-Px
CMAKE_TOOLCHAIN_FILE=x PERL5OPT=x NODE_OPTIONS=x CUDA_INJECTION64_PATH=x"""


def test_only_variables_that_name_no_program_are_plain():
    def plain_ones(listed):
        return [
            one for one in shlex.split(listed) if is_plain_variable(*one.split("=", 1), ENVIRON)
        ]

    assert plain_ones(PLAIN) == shlex.split(PLAIN)
    assert plain_ones(NOT_PLAIN) == []


@given(st.text("-DOWg=,;1a./$ (", max_size=8))
def test_a_plain_value_has_no_path_and_nothing_for_a_shell(value):
    if is_plain_variable("A_B", value, ENVIRON):
        assert not set(value) & set("/$(") and ";a" not in value


@pytest.mark.parametrize(
    ("key", "value", "is_plain"),
    [
        ("--build-option", "--cpp_ext --cuda_ext", True),
        ("--build-option", "--command-packages=x", False),
        ("--build-option", "install", False),
        ("cmake.define.WITH_CUDA", "ON", True),
        ("cmake.define.CMAKE_MAKE_PROGRAM", "x", False),
        ("build-dir", "x", False),
    ],
)
def test_config_settings(key, value, is_plain):
    assert is_plain_config_setting(key, value, ENVIRON) == is_plain


def test_addresses_lose_their_secrets():
    assert public_url("https://u:p@example.org/a.zip?sig=x") == "https://example.org/a.zip"
    assert public_url("git@example.org:lab/a.git") == "ssh://git@example.org/lab/a.git"
    masker = Masker({"INDEX_TOKEN": "hunter2"})
    words = ["--index", "own=https://u:hunter2@example.org/s", "--trusted-host", "x", "--no-index"]
    expected = ["--extra-index-url=https://example.org/s", "--no-index"]
    assert public_index_words(words, masker) == expected
    assert public_index_words(["--index-url=https://example.org/hunter2/s"], masker) is None
