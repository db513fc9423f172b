"""What the repairs do to a source's text, and to a package's list of architectures."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._cli.parser import parse
from cudabuild._core.data import load_table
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
        assert row.keys() <= {*Rule.FIELDS, "torch", "cuda"} and re.compile(row["error"])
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
