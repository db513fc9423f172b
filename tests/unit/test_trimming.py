"""Trimming keeps each declaration that could be chosen or acts by itself, and drops the others."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._runtime.trim.regions import CannotTrim
from cudabuild._runtime.trim.shake import trim

FOLDER = "/site/torch/include"


def preprocessed(header, code):
    return f'# 1 "a.cpp"\n# 1 "{FOLDER}/torch/all.h" 1\n{header}\n# 2 "a.cpp" 2\n{code}\n'


def stays(header, code):
    """Is the declaration that holds MARK kept?"""
    assert header.count("MARK") == 1
    return "MARK" in trim(preprocessed(header, code), FOLDER)


@pytest.mark.parametrize(
    ("header", "reaching", "other"),
    [
        ("namespace at { inline int f() { return MARK; } }", "at::f();", "f();"),
        ("namespace at { inline int f() { return MARK; } }", "using namespace at; g(f);", "x.f();"),
        ("namespace at { inline int f() { return MARK; } }", "return ::at::f();", "std::f();"),
        (
            "namespace at { inline int f() { return MARK; } }",
            "namespace t = at; t::f();",
            "t::f();",
        ),
        ("namespace at { inline namespace v1 { int f(int MARK); } }", "at::f(1);", "at::g(1);"),
        ("namespace c10 { int f(int MARK); } namespace at { using namespace c10; }", "at::f", "f"),
        ("namespace c10 { int f(int MARK); } namespace at { using c10::f; }", "at::f", "at::g"),
        ("namespace at { struct T {}; int f(T MARK); }", "at::T t; f(t);", "at::T t; t.f(1);"),
        ("namespace at { struct T {}; int* begin(T MARK); }", "for (int i : at::T());", ""),
        ("struct T { int f() { return MARK; } };", "T t; t.f();", "T t; t.g();"),
        ("struct T { int f(); }; inline int T::f() { return MARK; }", "T* t; t->f();", "T t;"),
        ("struct T { T(); }; inline T::T() : a{1}, b{MARK} {}", "T t;", "U u;"),
        ("struct T { virtual int f() { return MARK; } };", "T t;", ""),
        ("struct B { virtual int f(); }; struct T : B { int f() { return MARK; } };", "T t;", "B"),
        ("struct T { operator int() { return MARK; } };", "T t;", ""),
        ("struct T { int (*f)(int MARK); };", "T t;", ""),
        ("struct T {}; inline int operator+(T, T) { return MARK; }", "T t;", "int i;"),
        ("namespace a { struct T { T(int); }; struct U; int operator+(U, T MARK); }", "a::U", ""),
        (
            "struct G {}; namespace std { template <> struct hash<G> { int MARK; }; }",
            "G; hash",
            "hash",
        ),
        (
            "template <class> struct C; struct G; template <> struct C<G> { int MARK; };",
            "C<G>",
            "C",
        ),
        ("struct G; template <class T> struct C<T, if_not<G>> { int MARK; };", "C<int>", "G"),
        ("using I = int; template <> struct C<I> { int MARK; };", "C<int>", "I"),
        ("template <class T> struct C; template <class T> C(T MARK) -> C<T>;", "C c(1);", ""),
        ("inline namespace v1 {} namespace v1 { int f(int MARK); }", "f;", "g;"),
        (
            "namespace a { struct T; int f(T* MARK); }"
            "struct U { int f(); int g() { using b::f; f(p); } };",
            "a::T* p; U().g();",
            "a::T* p; U u;",
        ),
        ("namespace at { enum E { MARK }; }", "at::x", "x"),
        ("constexpr Symbol name(MARK);", "name", "other"),
        ('inline const char* f() { return R"x(}" )x" "MARK;}" + \'}\' + 1\'0; }', "f()", ""),
    ],
)
def test_a_declaration_stays_only_for_code_that_can_reach_it(header, reaching, other):
    assert stays(header, reaching)
    assert not stays(header, other)


@pytest.mark.parametrize(
    "header",
    [
        "namespace at { static Registrar entry(MARK); }",
        "namespace at { static Registrar entry(first * MARK, &second); }",
        "namespace at { static auto entry = Registry().add(MARK); }",
        "namespace at { const int entry = add(MARK); }",
        "namespace at { inline Registrar entry{MARK}; }",
        "namespace at { struct R { R(int); }; static const R entry = MARK; }",
        "namespace at { struct R { R(); } MARK; }",
        "namespace at { struct R { static inline int entry = add(MARK); }; }",
        "namespace at { int exported() { return MARK; } }",
        "namespace at { int exported = MARK; }",
        "namespace at { constexpr int first{1}, second = MARK; }",
        "namespace at { __attribute__((constructor)) static void start() { MARK; } }",
        "namespace at { [[gnu::used]] inline void start() { MARK; } }",
        "namespace at { template struct C<MARK>; }",
        "namespace at { template int f<MARK>(int); }",
        "namespace at { inline int (max)(int a) { return MARK; } }",
        "namespace at {\n#pragma nv_exec_check_disable\ninline int f() { return MARK; } }",
    ],
)
def test_what_acts_unnamed_or_is_not_understood_stays(header):
    assert stays(header, "")


@pytest.mark.parametrize(
    "header",
    [
        "template <class T> struct R { static inline int entry = add<T>(); };",
        "template <class T> inline int entry = add<T>();",
        "template <class T> int R<T>::entry = add<T>();",
        "inline void f() { kernel<int><<<1, 1>>>(); }",
        "inline int f() { return 1;",
        "}",
    ],
)
def test_a_text_with_a_registration_by_use_a_launch_or_odd_braces_is_refused(header):
    with pytest.raises(CannotTrim):
        trim(preprocessed(header, ""), FOLDER)


PIECES = [
    "inline int f{n}() {{\n#pragma unroll\nfor (;;) {{}}\nreturn f{m}(); }}",
    'struct S{n} {{\npublic:\n# 9 "{folder}/a.h"\nint g{n}() {{ return f{m}(); }} int x; }};',
    "#pragma GCC diagnostic push\nusing A{n} = S{m};",
    "namespace n{n} {{ constexpr int c{n} = 1'000; }}",
]


@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(0, 5))), st.integers(0, 5))
def test_lines_and_markers_keep_their_places_and_a_second_trim_drops_nothing(pieces, used):
    header = "\n".join(p.format(n=n, m=m, folder=FOLDER) for n, (p, m) in enumerate(pieces))
    text = preprocessed(header, f"int main() {{ return f{used}() + A{used}().g{used}(); }}")
    trimmed = trim(text, FOLDER)
    before, after = text.split("\n"), trimmed.split("\n")
    assert len(before) == len(after) and after[-2] == before[-2]
    assert all(old == new for old, new in zip(before, after) if re.match("# |#pragma GCC", old))
    assert trim(trimmed, FOLDER) == trimmed
