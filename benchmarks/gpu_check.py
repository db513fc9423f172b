"""On a machine with a GPU: do extensions that were built without one give the right numbers?

Run it with the Python that holds the packages. The exit status is 1 if any number is wrong.
"""

import argparse
import collections
import contextlib
import io
import itertools
import random
import runpy
import sys
import traceback
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.optim import AdamW

ADAM = {"lr": 0.01, "weight_decay": 0.1}
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
FLASH_ATTN_TESTS = "output causal varlen_output varlen_causal kvcache splitkv qkvpacked".split()
CHOOSES_THE_KERNEL = ("d", "dtype", "causal")  # flash-attn compiles one file for each


def compare(name, got, expected, tolerance=1e-4):
    """Print the error relative to the norm of `expected`, and return whether it is tolerable."""
    assert got.shape == expected.shape, (name, got.shape, expected.shape)
    got, expected = (tensor.detach().to(torch.complex128) for tensor in (got, expected))
    error = (torch.linalg.vector_norm(got - expected) / torch.linalg.vector_norm(expected)).item()
    is_right = error <= tolerance  # never for a NaN
    print(f"{'ok' if is_right else 'WRONG'}: {name}: {error:.1e}, of {tolerance:.0e} allowed")
    return is_right


def compare_with_gradients(name, got, expected, inputs, tolerance=1e-4):
    yield compare(name, got, expected, tolerance)
    direction = torch.randn_like(got)
    gradients = [torch.autograd.grad(y, list(inputs.values()), direction) for y in (got, expected)]
    for input_name, ours, theirs in zip(inputs, *gradients):
        yield compare(f"{name}, gradient of {input_name}", ours, theirs, tolerance)


def compare_optimisers(name, make_ours, make_reference):
    ours = torch.randn(10_000, device="cuda", requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimisers = make_ours([ours]), make_reference([theirs])
    for _ in range(10):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    return compare(f"{name}, 10 steps", ours, theirs, 1e-5)


def compare_layers(name, ours, reference, tolerance=1e-4, context=contextlib.nullcontext):
    """Compare a layer of 256 features with torch's own, on the same random parameters."""
    parameters = dict(ours.cuda().named_parameters())
    for parameter in parameters.values():
        torch.nn.init.normal_(parameter)
    x = torch.randn(64, 256, device="cuda", requires_grad=True)
    with context():
        got = ours(x)
    expected = torch.func.functional_call(reference.cuda(), parameters, (x,))
    yield from compare_with_gradients(name, got, expected, {"x": x, **parameters}, tolerance)


def check_causal_conv1d():
    from causal_conv1d import causal_conv1d_fn

    shapes = {"x": (2, 64, 128), "weight": (64, 4), "bias": (64,)}
    inputs = {name: torch.randn(s, device="cuda", requires_grad=True) for name, s in shapes.items()}
    x, weight, bias = inputs.values()
    got = causal_conv1d_fn(x, weight, bias, activation="silu")
    expected = F.silu(F.conv1d(x, weight.unsqueeze(1), bias, padding=3, groups=64)[..., :128])
    yield from compare_with_gradients("causal-conv1d", got, expected, inputs)


def check_deepspeed():
    from deepspeed.git_version_info import installed_ops
    from deepspeed.ops import op_builder
    from deepspeed.ops.adam import FusedAdam

    print("DeepSpeed's built ops:", *(name for name, is_built in installed_ops.items() if is_built))
    for name in ("fused_adam", "transformer_inference", "quantizer"):
        assert installed_ops[name], f"DeepSpeed would compile {name} now"
    optimisers = partial(FusedAdam, **ADAM), partial(AdamW, **ADAM)
    yield compare_optimisers("DeepSpeed's fused Adam", *optimisers)
    x, weight, bias = (torch.randn(s, device="cuda") for s in ((2, 8, 256), 256, 256))
    inference = op_builder.InferenceBuilder().load()
    got = inference.layer_norm(x, weight, bias, 1e-5)
    yield compare("DeepSpeed's inference layer norm", got, F.layer_norm(x, (256,), weight, bias))
    got = inference.rms_norm(x, weight, 1e-5)
    yield compare("DeepSpeed's inference RMS norm", got, F.rms_norm(x, (256,), weight, 1e-5))
    quantizer, half = op_builder.QuantizerBuilder().load(), x.half()
    packed = quantizer.quantize(half, 16, 8, quantizer.Symmetric)
    got = quantizer.dequantize(*packed, 16, 8, quantizer.Symmetric)
    yield compare("DeepSpeed's 8-bit quantizer, there and back", got, half, 2e-2)


def check_apex():
    from apex.normalization import FusedLayerNorm, FusedRMSNorm
    from apex.optimizers import FusedAdam

    optimisers = partial(FusedAdam, **ADAM), partial(AdamW, **ADAM)
    yield compare_optimisers("apex's fused Adam", *optimisers)
    yield from compare_layers("apex's layer norm", FusedLayerNorm(256), torch.nn.LayerNorm(256))
    yield from compare_layers("apex's RMS norm", FusedRMSNorm(256), torch.nn.RMSNorm(256, eps=1e-5))


def check_mamba_ssm():
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref

    # mamba-ssm compiles one backward file for each of these pairs.
    for dtype, state_dtype in itertools.product(TOLERANCES, (torch.float32, torch.complex64)):
        make = partial(torch.randn, device="cuda", dtype=dtype)
        length = 512 if state_dtype.is_complex else 256  # B and C hold pairs of real numbers
        inputs = {
            "u": make(2, 8, 256),
            "delta": make(2, 8, 256).sigmoid() / 2,
            "A": -torch.rand(8, 16, device="cuda", dtype=state_dtype) / 2,
            "B": make(2, 16, length),
            "C": make(2, 16, length),
            "D": make(8, dtype=torch.float32),
            "z": make(2, 8, 256),
        }
        for tensor in inputs.values():
            tensor.requires_grad_()
        outputs = [scan(**inputs) for scan in (selective_scan_fn, selective_scan_ref)]
        name = f"mamba's selective scan of {dtype} with {state_dtype}"
        yield from compare_with_gradients(name, *outputs, inputs, TOLERANCES[dtype])


def check_transformer_engine():
    import transformer_engine.pytorch as te
    from transformer_engine.common.recipe import Float8CurrentScaling

    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    print("cuBLAS:", *sorted(path for path in mapped if "libcublas" in path))
    a, b = torch.randn(2, 256, 256, device="cuda")
    yield compare("torch's own product, on the same cuBLAS", (a @ b).cpu(), a.cpu() @ b.cpu())
    norms = te.LayerNorm(256), torch.nn.LayerNorm(256)
    yield from compare_layers("TransformerEngine's LayerNorm", *norms)
    linears = te.Linear(256, 256), torch.nn.Linear(256, 256)
    yield from compare_layers("TransformerEngine's Linear in TF32", *linears, 2e-3)
    if torch.cuda.get_device_capability() >= (8, 9):
        in_fp8 = partial(te.autocast, recipe=Float8CurrentScaling())
        yield from compare_layers("TransformerEngine's Linear in FP8", *linears, 1e-1, in_fp8)


def draw_cases(test, count):
    """Draw `count` of a pytest test's cases for each kernel: all of them would take hours."""
    axes = {}
    for mark in test.pytestmark:
        names, values = mark.args
        rows = values if "," in names else [[value] for value in values]
        axes[names] = [dict(zip(names.split(","), row)) for row in rows]
    kernel_axes = [axes.pop(name) for name in CHOOSES_THE_KERNEL if name in axes]
    generator = random.Random(0)
    for kernel in list(itertools.product(*kernel_axes)) * count:
        parts = [*kernel, *(generator.choice(axis) for axis in axes.values())]
        yield {name: value for part in parts for name, value in part.items()}


def run_case(test, case):
    import pytest

    try:
        with contextlib.redirect_stdout(io.StringIO()):
            test(**case)
    except pytest.skip.Exception:
        return "skipped"
    except (AssertionError, RuntimeError) as error:
        line = traceback.extract_tb(error.__traceback__)[-1]
        print(f"WRONG: {test.__name__}({case}): {error!r} from {line.line}")
        return "failed"
    return "passed"


def check_flash_attn(test_file, count):
    tests = runpy.run_path(test_file)
    for name in FLASH_ATTN_TESTS:
        test = tests[f"test_flash_attn_{name}"]
        outcomes = collections.Counter(run_case(test, case) for case in draw_cases(test, count))
        print(f"{test.__name__}: {dict(outcomes)}")
        yield outcomes["passed"] > 0 and not outcomes["failed"]


def check_torch_cluster():
    import torch_cluster

    x, y = torch.randn(500, 3), torch.randn(100, 3)
    calls = {
        "knn": lambda x, y: torch_cluster.knn(x, y, 5),
        "radius": lambda x, y: torch_cluster.radius(x, y, 0.5, max_num_neighbors=500),
        "fps": lambda x, _: torch_cluster.fps(x, ratio=0.2, random_start=False),
        "grid": lambda x, _: torch_cluster.grid_cluster(x, x.new_ones(3)),
    }
    for name, call in calls.items():
        got, expected = call(x.cuda(), y.cuda()).cpu(), call(x, y)
        if got.dim() == 2:  # pairs, in any order
            got, expected = got.unique(dim=1), expected.unique(dim=1)
        yield compare(f"torch-cluster {name}, against its CPU code", got, expected, 0)


CHECKS = {
    "apex": check_apex,
    "causal-conv1d": check_causal_conv1d,
    "deepspeed": check_deepspeed,
    "flash-attn": check_flash_attn,
    "mamba-ssm": check_mamba_ssm,
    "torch-cluster": check_torch_cluster,
    "transformer-engine": check_transformer_engine,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="+", choices=list(CHECKS))
    parser.add_argument("--flash-attn-tests", help="tests/test_flash_attn.py of its sdist")
    parser.add_argument("--cases", type=int, default=5, help="of those, for each test and kernel")
    options = parser.parse_args()
    if "flash-attn" in options.packages and not options.flash_attn_tests:
        parser.error("flash-attn is checked by its own tests: give --flash-attn-tests")
    flash_attn = partial(check_flash_attn, options.flash_attn_tests, options.cases)
    checks = {**CHECKS, "flash-attn": flash_attn}

    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    results = [is_right for package in options.packages for is_right in checks[package]()]
    print(f"{sum(results)} of {len(results)} checks passed")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
