"""The quick form of the builds suite."""

import sys

import pytest

from differential import build_project, build_steps, builds

from support import releases
from support.shell import CUDABUILD

# Each step is one that a cache or a rewritten command line has got wrong.
_IN_C = [
    "data/blob.txt=0 incbin=in-outside-header data/generated.txt=0 vendored=yes nccl=linked",
    "data/blob.txt=1 include/lib/tuning.h=1 LD_RUN_PATH=b",
    "data/blob.txt= src/optional.h=0 include/marker.h=0 paths=absolute",
    "checkout=2 rpath=stubs",
    "data/generated.txt=1",
    "src/pch.h=0 module=2",
    "src/pch.h=1 include/config.h=1 then=keep-times-and-clean",
    "side=listing",
    "then=clean",
]
_IN_CUDA = ["", "arch=80", "NVCC_APPEND_FLAGS=-DAPPENDED=1", "src/device.h=1", "arch=90 module=2"]


@pytest.mark.parametrize(
    ("project", "steps"),
    [
        ("make", _IN_C),
        ("make+cuda", ["depfiles=none", "arch=80", "then=clean"]),
        ("ninja+cuda", [*_IN_CUDA, "then=clean"]),
        ("cmake-ninja", ["nccl=linked rpath=b", "module=2", "module=1"]),
    ],
    ids=["make", "make+cuda", "ninja+cuda", "cmake-ninja"],
)
def test_steps_that_have_gone_wrong(project, steps):
    outcome = builds.run_walk(build_steps.parse_walk(project, steps), [CUDABUILD])
    assert outcome.difference is None
    assert outcome.hits, "the cache was not tested"


@pytest.mark.parametrize("seed", [1, 2], ids=["ninja", "cmake-make"])
def test_seeded_steps(seed):
    assert builds.run_walk(build_steps.walk_of(seed, length=5), [CUDABUILD]).difference is None


def test_it_finds_stale_gpu_code_in_the_first_release():
    released = [sys.executable, releases.source_of("dc43513") / "cudabuild"]
    found = builds.run_walk(build_steps.parse_walk("ninja+cuda", _IN_CUDA), released).difference
    assert (found.step, found.kind) == (2, "gpu-code")


def test_the_long_run_tries_every_choice_and_its_steps_can_be_typed():
    steps = [step for seed in range(50) for step in build_steps.walk_of(seed).steps]
    assert len(steps) >= 2000
    assert [build_steps.parse_step(build_steps.format_step(step)) for step in steps] == steps
    tried = {change for step in steps for change in step.items()}
    choices = {(name, v) for name, values in build_project.CHOICES.items() for v in values[1:]}
    assert choices <= tried
