"""A source tree is read without running any of it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._frontends.dispatch import parse_command
from cudabuild._package.source import read_source

SETUP_CFG = "[metadata]\nname = My_Kernels\ndescription = 100% caf\u00e9\nversion = {}\n"
PKG_INFO = (
    "Metadata-Version: 2.1\nName: My.Kernels\nVersion: 2.7\nRequires-Dist: torch\n\nName: x\n"
)
SAVED = pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-8")]
)


@SAVED
@pytest.mark.parametrize(("written", "version"), [("2.7", "2.7"), ("attr: a.__version__", "")])
def test_setup_cfg(tmp_path, newline, encoding, written, version):
    text = SETUP_CFG.format(written).replace("\n", newline)
    (tmp_path / "setup.cfg").write_bytes(text.encode(encoding))
    source = read_source(tmp_path)
    assert (source.name, source.version) == ("my-kernels", version)


@SAVED
def test_pkg_info(tmp_path, newline, encoding):
    (tmp_path / "PKG-INFO").write_bytes(PKG_INFO.replace("\n", newline).encode(encoding))
    source = read_source(tmp_path)
    assert (source.name, source.version, source.requires) == ("my-kernels", "2.7", ("torch",))


def test_a_broken_setup_cfg_is_left_for_setuptools_to_judge(tmp_path):
    (tmp_path / "setup.cfg").write_text("name = no section\n")
    assert read_source(tmp_path).name == ""


@pytest.mark.parametrize(
    ("handler", "uses_torch"),
    [("torch = None", False), ("raise SystemExit('no torch')", True), ("pass\nExtension()", True)],
)
def test_an_import_of_torch_that_is_only_tried(tmp_path, handler, uses_torch):
    (tmp_path / "setup.py").write_text(f"try:\n  import torch\nexcept ImportError:\n  {handler}\n")
    assert read_source(tmp_path).uses_torch == uses_torch


@pytest.mark.parametrize(
    "text",
    [
        "[tool.uvicorn]\n[broken",
        "tool = {uv = 1}",
        "[tool.uv]\nno-build-isolation-package = 1\nextra-build-dependencies = {a = [{}], b = 2}",
        "[tool.uv]\npip = []\nworkspace = 1\nbuild-constraint-dependencies = 'a'",
        "project = 1\nbuild-system = []",
    ],
)
@pytest.mark.parametrize("command", ["uv sync", "uv pip install .", "uv build"])
def test_odd_settings_are_left_for_uv_to_judge(tmp_path, text, command):
    (tmp_path / "pyproject.toml").write_text(text)
    request = parse_command(command.split(), {"HOME": str(tmp_path)}, tmp_path).request
    assert not (request.unisolated or request.build_constraints or read_source(tmp_path).uses_torch)


def test_the_first_of_two_names_counts(tmp_path):
    (tmp_path / "PKG-INFO").write_text("Metadata-Version: 2.1\nName: a\nName: b\n")
    assert read_source(tmp_path).name == "a"


VALUES = st.recursive(
    st.integers() | st.booleans() | st.sampled_from(["torch", "", "a\nb"]),
    lambda inner: st.lists(inner, max_size=2),
)


@given(VALUES, VALUES)
def test_a_value_of_the_wrong_type_is_passed_over(tmp_path_factory, value, other):
    folder, written = tmp_path_factory.mktemp("tree"), json.dumps(value)
    keywords = f"install_requires={value!r}, extras_require={{'x': {other!r}}}"
    (folder / "setup.py").write_text(f"setup(name='a', setup_requires=None, {keywords})")
    keys = "".join(f"{key} = {written}\n" for key in ("requires", "backend-path", "build-backend"))
    project = f"dependencies = {written}\noptional-dependencies = {json.dumps(other)}"
    (folder / "pyproject.toml").write_text(f"[build-system]\n{keys}[project]\n{project}")
    source = read_source(folder)
    assert source.name == "a" and {*source.build_requires} <= {"torch", "a", "b"}
    assert source.uses_torch == (value == "torch" or (type(value) is list and "torch" in value))


@pytest.mark.parametrize(
    ("imported", "requires", "uses_torch", "is_optional"),
    [
        ("BuildExtension", [], False, True),
        ("CppExtension", [], True, True),
        ("CppExtension", ["torch"], True, False),
        ("CUDAExtension", [], True, False),
    ],
)
def test_a_tried_import_of_torchs_builder(tmp_path, imported, requires, uses_torch, is_optional):
    tried = f"try:\n  from torch.utils.cpp_extension import {imported}\nexcept ImportError:\n  pass"
    (tmp_path / "setup.py").write_text(f"{tried}\nsetup(install_requires={requires})\n")
    source = read_source(tmp_path)
    assert (source.uses_torch, source.torch_is_optional) == (uses_torch, is_optional)


@pytest.mark.parametrize(
    ("sources", "file", "has_kernels"),
    [("['a.cpp']", "a.cpp", False), ("['made.cu']", "a.cpp", True), ("glob('*')", "a.cu", True)],
)
def test_a_cuda_extension_may_have_no_kernels(tmp_path, sources, file, has_kernels):
    (tmp_path / "setup.py").write_text(f"setup(ext_modules=[CUDAExtension('a', {sources})])")
    (tmp_path / file).touch()
    source = read_source(tmp_path)
    assert (source.has_cuda, source.has_kernels) == (True, has_kernels)
