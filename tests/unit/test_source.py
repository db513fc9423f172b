"""A source tree is read without running any of it."""

import pytest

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
