"""A fix is written around the user's own call."""

import pytest

from cudabuild._cli.invocation import describe_invocation
from cudabuild._cli.parser import parse
from cudabuild._core.fix import Fix
from cudabuild._core.fix_text import render

from support.shell import CUDABUILD


@pytest.mark.parametrize(
    ("typed", "fix", "expected"),
    [
        (
            "--arch=70 --no-pch -v A=1 pip install x",
            Fix.again(settings={"arch": "80"}),
            "cudabuild --arch 80 --no-pch --verbose A=1 pip install x",
        ),
        (
            "--root cuda=/a --root nccl=/b doctor --probe apex",
            Fix.again(settings={"root": ("cuda=/c",)}, launcher=["srun"]),
            "srun cudabuild --root nccl=/b --root cuda=/c doctor --probe apex",
        ),
        (
            "--root cuda=/a --root nccl=/b --jobs 2 make",
            Fix.again(without=["root.cuda", "jobs"]),
            "cudabuild --root nccl=/b make",
        ),
        ("--jobs 2 run doctor", Fix.again(submit=True), "cudabuild --jobs 2 submit doctor"),
        (
            "submit --wait make",
            Fix.again(submit=True, settings={"sbatch_option": ("--mem=8G",)}),
            "cudabuild --sbatch-option=--mem=8G submit --wait make",
        ),
        ("--arch 80 doctor", Fix.cudabuild("make"), "cudabuild --arch 80 make"),
        ("CC=none make", Fix.unset("CC"), "unset CC && cudabuild make"),
        ("CC=none make", Fix.set_variable("CC", "gcc"), "cudabuild CC=gcc make"),
        (
            "--module gcc,cuda make",
            Fix.module("swap", "cuda/13", "cuda/12"),
            "cudabuild --module gcc --module cuda/12 make",
        ),
        ("--arch 80 explain log", Fix.again(), "cudabuild --arch 80 ..."),
        ("--arch 80 make", Fix.again(settings={"arch": "80"}), ""),
        ("pip install x", Fix.cudabuild("pip", "install", "x"), ""),
    ],
)
def test_a_fix_keeps_the_users_call_and_never_only_repeats_it(typed, fix, expected):
    environ = {"PATH": CUDABUILD.rpartition("/")[0]}
    assert render(fix, describe_invocation(parse(typed.split()), environ)).command == expected
