"""What the repairs do to a source's text, and to a package's list of architectures."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._cli.parser import parse
from cudabuild._core.archs import parse_archs
from cudabuild._core.data import load_table
from cudabuild._package.build_scripts import repair_script
from cudabuild._package.makefile_toolkit import toolkit_variables
from cudabuild._runtime.repair.missing_headers import missed_names
from cudabuild._runtime.repair.rules import Rule, applies, edit, for_missing_header, only_code
from cudabuild._runtime.rewrite.arguments import Argument
from cudabuild._runtime.rewrite.inputs import RewriteSettings
from cudabuild._runtime.rewrite.retarget import listed_pairs, retarget

ROWS = load_table("repairs")["repair"]
CERTAIN = [Rule.from_dict(row) for row in ROWS if {"torch", "cuda"} & row.keys()]
PIECES = [
    "AT_CHECK(x)",
    "// AT_CHECK(\n",
    "/* \n",
    "*/",
    '"AT_CHECK("',
    "'\"'",
    "\r\n",
    "\n",
    "// \xe9\n",
]
PIECES += ["#include <THC/THC.h>\n", "#ifdef A\n", "#endif\n", "cub::Max()", "uint8_t a;"]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join)


def repaired(text, rules=CERTAIN):
    fitting = [rule for rule in rules if applies(rule, [only_code(text)])]
    return edit(text, fitting, keep_line_numbers=False)[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            'AT_DISPATCH_ALL_TYPES(\n f(a).type (), "a.type(),", g);',
            'f(a).scalar_type (), "a.type(),"',
        ),
        (
            'AT_DISPATCH_ALL_TYPES_AND_HALF(p->type(), "n"',
            "(at::ScalarType::Half, p->scalar_type(),",
        ),
        ('AT_CHECK(a, "AT_CHECK(a)"); // AT_CHECK(', 'TORCH_CHECK(a, "AT_CHECK(a)"); // AT_CHECK('),
        (
            "#define AT_CHECK TORCH_CHECK\nAT_CHECK(a);",
            "#define AT_CHECK TORCH_CHECK\nAT_CHECK(a);",
        ),
        ("extern THCState *state;", "static THCState *state = nullptr;"),
        (
            "THCState* s = at::globalContext().lazyInitCUDA();",
            "s = static_cast<THCState*>(nullptr);",
        ),
        ("f(at::globalContext().getTHCState());", "f(static_cast<THCState*>(nullptr));"),
        ("at::globalContext().lazyInitCUDA();", "at::globalContext().lazyInitCUDA();"),
        ('#include "THC/THCAtomics.cuh"\n', '#include "THC/THCAtomics.cuh"\n'),
        ('#include "c10d/Store.hpp"\n', '#include "torch/csrc/distributed/c10d/Store.hpp"\n'),
        ("a.type().is_cuda() && a.is_variable()", "a.type().is_cuda() && a.defined()"),
    ],
)
def test_old_code_becomes_new(old, new):
    assert new in repaired(old)


@pytest.mark.parametrize(
    "own",
    [
        "inline cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }",
        "static auto cudaThreadExit(void) noexcept -> int\n{ return cudaDeviceReset(); }",
        "int cudaThreadSetLimit(cudaLimit l, size_t n) { return cudaDeviceSetLimit(l, n); }",
        "const auto cudaThreadSynchronize = cudaDeviceSynchronize;",
        "cudaError_t (*cudaThreadSynchronize)() = cudaDeviceSynchronize;",
    ],
)
def test_a_packages_own_stand_in_for_a_removed_function_stays(own):
    use = "void f() { if (cudaThreadSynchronize()) { cudaThreadExit(); } }"
    assert repaired(f"{own}\n{use}") == f"{own}\n{use}" and "cudaThread" not in repaired(use)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("#ifndef G\n#define G\n", "#include <a>\nuint8_t a;\n#endif\n"),
        ("\xef\xbb\xbf", "#ifdef A\n#include <a>\n#endif\nuint8_t a;\n"),
        ("", 'extern "C" {\n#include <a>\n}\nuint8_t a;\n'),
        ("// Mine.\n#define _USE_MATH_DEFINES\n", "#include <a>\nuint8_t a;\n"),
    ],
)
def test_a_header_goes_where_it_is_sure_to_be_read(before, after):
    rule = for_missing_header("uint8_t", "cstdint")
    assert repaired(before + after, [rule]) == f"{before}#include <cstdint>\n{after}"


@given(TEXTS)
def test_a_repair_keeps_the_line_numbers_and_is_needed_once(text):
    assert len(only_code(text)) == len(text)
    once, _ = edit(text, CERTAIN, keep_line_numbers=True)
    counted = 0
    for line in once.split("\n"):
        counted = int(line[6:]) - 1 if line.startswith("#line ") else counted + 1
    assert counted == text.count("\n") + 1
    assert "AT_CHECK(" not in only_code(once)


def test_every_rule_can_be_read():
    assert len({row["name"] for row in ROWS}) == len(ROWS)
    for row in ROWS:
        assert row.keys() <= {*Rule.FIELDS, "torch", "cuda", "likely"}
        assert re.compile(row["error"])
        assert "words" in row or not {"torch", "cuda"} & row.keys()
        groups = re.compile(row["find"]).groups
        assert all(int(n) <= groups for n in re.findall(r"\\(\d)", row.get("becomes", "")))


def test_the_names_that_compilers_miss():
    said = """a.cu(1): error: namespace "thrust::THRUST_300001_SM_900_NS" has no member "device"
    a.cu(2): error: identifier "FLT_MAX" is undefined
    a.cpp:3:1: error: 'uintptr_t' is not a member of 'std'
    a.cpp:4:1: error: aggregate 'std::array<int, 2> a' has incomplete type and cannot be defined"""
    assert missed_names(said) == ["thrust::device", "FLT_MAX", "std::uintptr_t", "std::array"]


@pytest.mark.parametrize(
    ("listed", "target", "built"),
    [
        ("sm_52 compute_70", "sm_90", "sm_90"),
        ("sm_60 sm_80 sm_90", "sm_90", "sm_80 sm_90"),
        ("sm_80", "sm_90", "sm_80 sm_90"),
        ("sm_80", "sm_86", "sm_80"),
        ("compute_80", "sm_90", "compute_80"),
        ("sm_80 sm_90", "sm_75", "sm_80 sm_90"),
        ("sm_90a", "sm_100", "sm_90a"),
        ("sm_130", "sm_90", "sm_130"),
    ],
)
def test_a_list_gets_the_target_unless_it_leaves_it_out_on_purpose(listed, target, built):
    written = [f"arch=compute_{code.partition('_')[2]},code={code}" for code in listed.split()]
    line = [Argument("generate-code", value, [f"-gencode={value}"]) for value in written]
    settings, changes = RewriteSettings(targets=[target], buildable=[75, 80, 86, 90, 100]), []
    assert [code for _, code in listed_pairs(retarget(line, settings, changes))] == built.split()
    assert bool(changes) == (listed != built)


@pytest.mark.parametrize("words", [[], ["-p1"], ["-d", "."], ["file.c", "mend.diff"]])
def test_the_program_patch_is_still_wrapped(words):
    assert parse(["patch", *words]).name == "run"
    assert parse(["patch", "--arch=90", "."]).name == "patch"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(a.b[i + 1]->clockRate)", "f(cudabuild_device::clockRate(a.b[i + 1]))"),
        (
            "(int)at::get(0)->computeMode == 1",
            "(int)cudabuild_device::computeMode(at::get(0)) == 1",
        ),
        ("this->prop.clockRate", "cudabuild_device::clockRate(this->prop)"),
        ("cuCtxCreate(&c, f(1, 2), d)", "cuCtxCreate(&c, NULL, f(1, 2), d)"),
        *[(same, same) for same in ("this->clockRate", "p.clockRate = 1", "p.computeMode()")],
        *[(same, same) for same in ("cuCtxCreate(&c, 0, 0, d)", "int clockRate; p.clockRate")],
    ],
)
def test_only_the_old_form_of_a_call_is_changed(old, new):
    assert repaired(old).splitlines()[-1] == new


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Makefile", "A = -arch=sm_35 # sm_30 too\n", "A = -arch=sm_90 # sm_30 too\n"),
        ("make.sh", "nvcc -gencode arch=compute_80,code=sm_80\n", "arch=compute_80,code=sm_80\n"),
        ("CMakeLists.txt", "set(CMAKE_CUDA_ARCHITECTURES 35 75-real)", 'URES "75-real;90")'),
        ("CMakeLists.txt", 'CUDA_ARCHITECTURES "52;61")', 'CUDA_ARCHITECTURES "90")'),
        ("setup.py", "import cpp_extension\nCUDAExtension('-arch=sm_80')", "code=sm_90"),
        ("setup.py", "cpp_extension(include_dirs=[a + 'b', 'c'])", "'b', os.path.abspath('c')]"),
    ],
)
def test_a_diff_repairs_a_build_script(name, old, new):
    toolchain = SimpleNamespace(
        architectures=SimpleNamespace(archs=parse_archs("90")),
        nvcc=SimpleNamespace(architectures=[75, 80, 90]),
        torch=None,
    )
    once = repair_script(Path(name), old, toolchain, [], 0)
    assert new in once and repair_script(Path(name), once, toolchain, [], 0) == once


@pytest.mark.parametrize(
    ("makefile", "given"),
    [
        ("NVCC := /usr/local/cuda-7.5/bin/nvcc # old\n-include *.d", {"NVCC": "/view/bin/nvcc"}),
        ("A ?= /usr/local/cuda-7.5\nMINE ?= /usr/local/cuda-7.5", {"A": "/view"}),
        ("A = /usr/local/cuda-7.5\nA += more", {}),
        ("A = /usr/local/cuda-7.5\ninclude own.mk", {}),
        ("A = /usr/local/cuda-7.5\ninclude $(TOP)/own.mk", {}),
    ],
)
def test_only_a_makefiles_own_guess_at_cuda_is_replaced(tmp_path, makefile, given):
    (tmp_path / "Makefile").write_text(makefile)
    (tmp_path / "own.mk").write_text("A = /sw/cuda\n")
    paths = Path("/toolkit"), Path("/view")
    assert toolkit_variables(tmp_path, ["make"], *paths, {"MINE"}) == given
    assert not toolkit_variables(tmp_path, ["make", "-f", "other"], *paths, {})
