"""GPUs' names in Slurm's GRES and features."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._batch.gpus import gpus_of


@pytest.mark.parametrize(
    ("gres", "features", "archs", "unknown"),
    [
        ("gpu:a100_1g.5gb:7(S:1,5),gpu:v100-32:8", "", "7.0 8.0", set()),
        ("gpu:gh200:1,gpu:1g.12gb:7", "", "9.0", set()),
        ("gpu:4", "skylake,L40S", "8.9", set()),
        ("gpu:ampere:2", "cc8.6", "8.6", set()),
        ("gpu:rtx6000:4", "", "", {"rtx6000"}),
        ("gpu:t4:1,gpu:nickname:1", "t4", "7.5", {"nickname"}),
        ("gpu:mi300x:8", "", "", set()),
        ("gpu:fast:1", "", "10.0", set()),
    ],
)
def test_gpu_names(gres, features, archs, unknown):
    found, unnamed = gpus_of(gres, features, {"fast": ("100",)})
    assert (set(map(str, found)), unnamed) == (set(archs.split()), unknown)


@given(st.text("gpu:,()S-0189a.h_", max_size=30), st.text("gpu,c89._", max_size=12))
def test_a_gpu_is_never_both_missed_and_unreported(gres, features):
    found, unnamed = gpus_of(f"gpu:{gres}", features, {})
    assert found or unnamed
