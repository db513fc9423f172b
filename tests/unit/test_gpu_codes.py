"""Which code and which index of torch's suit a GPU."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._core.archs import Arch, nearest_code, uncovered
from cudabuild._toolchain.cuda.compatibility import torch_index


@given(st.integers(50, 129), st.sets(st.integers(50, 129)))
def test_the_nearest_code_runs_on_the_gpu(gpu, numbers):
    candidates = [Arch(number, ptx=True) for number in numbers]
    nearest = nearest_code(gpu, candidates)
    offered = nearest.codes if nearest else [code for arch in candidates for code in arch.codes]
    assert bool(uncovered([Arch(gpu)], offered)) == (nearest is None)


@pytest.mark.parametrize(
    ("cuda", "gpu", "index"),
    [
        ((11, 8), 80, "cu118"),
        ((12, 4), 80, "cu124"),
        ((12, 8), 90, "cu126"),
        ((12, 8), 100, "cu128"),
        ((13, 1), 90, "cu130"),
        ((13, 2), 90, "cu132"),
        ((13, 5), 120, "cu134"),
    ],
)
def test_the_index_is_that_of_the_newest_torch_that_fits(cuda, gpu, index):
    assert torch_index(cuda, [Arch(gpu)]).endswith(index)
