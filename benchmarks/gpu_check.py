"""On a machine with a GPU: do extensions that were built without one give the right numbers?

Usage: python gpu_check.py [causal-conv1d] [deepspeed] [transformer-engine]
"""

import copy
import importlib.util
import sys
from pathlib import Path

import torch
import torch.nn.functional as F


def same(name, got, expected, tolerance=1e-4):
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)
    print(f"{name}: largest difference {(got - expected).abs().max().item():.1e}")


def causal_conv1d():
    from causal_conv1d import causal_conv1d_fn

    shapes = ((2, 64, 128), (64, 4), (64,))
    x, weight, bias = inputs = [torch.randn(s, device="cuda", requires_grad=True) for s in shapes]
    got = causal_conv1d_fn(x, weight, bias, activation="silu")
    expected = F.silu(F.conv1d(x, weight.unsqueeze(1), bias, padding=3, groups=64)[..., :128])
    same("causal-conv1d forward", got, expected)
    gradients = [torch.autograd.grad(y.sum(), inputs) for y in (got, expected)]
    for name, ours, theirs in zip(("x", "weight", "bias"), *gradients):
        same(f"causal-conv1d gradient of {name}", ours, theirs)


def deepspeed():
    # The op by itself: importing DeepSpeed would take its other dependencies.
    folder = Path(importlib.util.find_spec("deepspeed").origin).parent
    spec = importlib.util.spec_from_file_location(
        "fused_adam_op", next(folder.rglob("fused_adam_op*.so"))
    )
    op = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(op)
    ours, gradient = torch.randn(2, 10_000, device="cuda")
    theirs = ours.clone().requires_grad_()
    moments = torch.zeros(2, 10_000, device="cuda")
    reference = torch.optim.AdamW([theirs], lr=0.01, weight_decay=0.1)
    overflow = torch.zeros(1, dtype=torch.int32, device="cuda")
    for step in range(1, 11):
        tensors = [[gradient], [ours], [moments[0]], [moments[1]]]
        op.multi_tensor_adam(65536, overflow, tensors, 0.01, 0.9, 0.999, 1e-8, step, 1, 1, 0.1)
        theirs.grad = gradient.clone()
        reference.step()
    same("DeepSpeed's fused Adam, 10 steps", ours, theirs.detach())


def transformer_engine():
    import transformer_engine.pytorch as te

    pairs = (
        ("LayerNorm", te.LayerNorm(256), torch.nn.LayerNorm(256), 1e-4),
        ("Linear", te.Linear(256, 256), torch.nn.Linear(256, 256), 1e-2),  # it uses TF32
    )
    for name, ours, theirs, tolerance in pairs:
        theirs.cuda().load_state_dict({k: copy.copy(v) for k, v in ours.named_parameters()})
        x = torch.randn(64, 256, device="cuda", requires_grad=True)
        outputs = [layer(x) for layer in (ours, theirs)]
        same(f"TransformerEngine {name}", *outputs, tolerance)
        gradients = [torch.autograd.grad(y.sin().sum(), x)[0] for y in outputs]
        same(f"TransformerEngine {name} gradient", *gradients, tolerance)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for package in sys.argv[1:]:
        globals()[package.replace("-", "_")]()
