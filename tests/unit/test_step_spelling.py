"""Stable names for the module id, and for the folders of a build."""

from hypothesis import given
from hypothesis import strategies as st

from cudabuild._runtime.execute.roots import Roots
from cudabuild._runtime.steps.spelling import Spelling, holds, with_new_number

IDS = st.from_regex(rb"_[0-9a-f]{8}_4_a_cu_[0-9a-zA-Z]{1,70}", fullmatch=True)
WIDTHS = st.sampled_from([1, 40])


def ptx(module_id, width):
    name = b"_ZN"
    for prefix in (b"_INTERNAL", b"_GLOBAL__N_"):
        name += b"%d%s" % (len(prefix + module_id), prefix + module_id)
    name += b"3c10E"
    numbers = [str(number) for number in name + b"\0"]
    lines = [f".b8 {','.join(numbers[n : n + width])}\n" for n in range(0, len(numbers), width)]
    return b".entry " + name + b"()\n$L__info_string0:\n" + "".join(lines).encode() + b"}\n"


@given(IDS, IDS, WIDTHS)
def test_ptx_with_one_id_becomes_that_with_another(first, second, width):
    stable = Spelling({}).with_module_id(first).stable(ptx(first, width))
    assert not holds(stable, first)
    assert Spelling({}).with_module_id(second).actual(stable) == ptx(second, width)


@given(IDS, WIDTHS)
def test_an_id_in_numbers_of_another_section_is_noticed(module_id, width):
    text = ptx(module_id, width).replace(b"info_string", b"other")
    assert holds(Spelling({}).with_module_id(module_id).stable(text), module_id)


def test_only_a_process_number_is_replaced():
    for kept in (b"_85a57851_4_k_cu__Z3runPf", b"_85a57851_4_k_cu_12345678"):
        assert with_new_number(kept) == kept
    renewed = with_new_number(b"_b27b8863_4_n_cu_d60c368a_223")
    assert renewed[:-7] == b"_b27b8863_4_n_cu_d60c368a_" and renewed[-7:].isdigit()


def test_setuptools_build_folder_has_one_name_under_every_python(tmp_path, monkeypatch):
    for version in (311, 312):
        folder = tmp_path / f"build/temp.linux-x86_64-cpython-{version}"
        folder.mkdir(parents=True)
        monkeypatch.chdir(folder)
        roots = Roots.of_this_compile({"src": str(tmp_path)}, "/view")
        assert roots.stable(f"{folder}/csrc/a.o") == "@temp/csrc/a.o"
