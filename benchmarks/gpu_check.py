"""On a machine with a GPU: do extensions that were built without one give the right numbers?

Usage: python gpu_check.py [causal-conv1d] [deepspeed] [transformer-engine] [apex] [mamba-ssm]

flash-attn has tests of its own: see README.md in this folder.
"""

import copy
import sys
from functools import partial

import torch
import torch.nn.functional as F
from torch.optim import AdamW

ADAM = {"lr": 0.01, "weight_decay": 0.1}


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


def same_steps(name, make_ours, make_reference):
    ours = torch.randn(10_000, device="cuda", requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimisers = make_ours([ours]), make_reference([theirs])
    for _ in range(10):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    same(f"{name}, 10 steps", ours.detach(), theirs.detach())


def same_layer(name, ours, theirs, tolerance=1e-4):
    theirs.cuda().load_state_dict({k: copy.copy(v) for k, v in ours.cuda().named_parameters()})
    x = torch.randn(64, 256, device="cuda", requires_grad=True)
    outputs = [layer(x) for layer in (ours, theirs)]
    same(name, *outputs, tolerance)
    gradients = [torch.autograd.grad(y.sin().sum(), x)[0] for y in outputs]
    same(f"{name} gradient", *gradients, tolerance)


def deepspeed():
    from deepspeed.git_version_info import installed_ops
    from deepspeed.ops import op_builder
    from deepspeed.ops.adam import FusedAdam

    print("DeepSpeed's built ops:", *(name for name, is_built in installed_ops.items() if is_built))
    assert installed_ops["fused_adam"] and installed_ops["transformer_inference"]
    same_steps("DeepSpeed's fused Adam", partial(FusedAdam, **ADAM), partial(AdamW, **ADAM))
    x, weight, bias = (torch.randn(s, device="cuda") for s in ((2, 8, 256), 256, 256))
    got = op_builder.InferenceBuilder().load().layer_norm(x, weight, bias, 1e-5)
    same("DeepSpeed's inference layer norm", got, F.layer_norm(x, (256,), weight, bias))
    quantizer, half = op_builder.QuantizerBuilder().load(), x.half()
    packed = quantizer.quantize(half, 16, 8, quantizer.Symmetric)
    got = quantizer.dequantize(*packed, 16, 8, quantizer.Symmetric)
    same("DeepSpeed's 8-bit quantizer, there and back", got.reshape(x.shape), half, 4e-2)


def apex():
    from apex.normalization import FusedLayerNorm, FusedRMSNorm
    from apex.optimizers import FusedAdam

    same_steps("apex's fused Adam", partial(FusedAdam, **ADAM), partial(AdamW, **ADAM))
    same_layer("apex's layer norm", FusedLayerNorm(256), torch.nn.LayerNorm(256))
    same_layer("apex's RMS norm", FusedRMSNorm(256), torch.nn.RMSNorm(256, eps=1e-5))


def mamba_ssm():
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref

    shapes = {"u": (2, 8, 512), "delta": (2, 8, 512), "A": (8, 16), "B": (2, 16, 512)}
    shapes |= {"C": (2, 16, 512), "D": (8,), "z": (2, 8, 512)}
    inputs = {name: torch.rand(shape, device="cuda") for name, shape in shapes.items()}
    inputs["A"] *= -1
    leaves = [tensor.requires_grad_() for tensor in inputs.values()]
    outputs = [scan(**inputs) for scan in (selective_scan_fn, selective_scan_ref)]
    same("mamba's selective scan", *outputs, 1e-3)
    gradients = [torch.autograd.grad(y.mean(), leaves) for y in outputs]
    for name, ours, theirs in zip(inputs, *gradients):
        same(f"mamba's gradient of {name}", ours, theirs, 1e-3)


def transformer_engine():
    import transformer_engine.pytorch as te

    same_layer("TransformerEngine's LayerNorm", te.LayerNorm(256), torch.nn.LayerNorm(256))
    linears = te.Linear(256, 256), torch.nn.Linear(256, 256)
    same_layer("TransformerEngine's Linear (TF32)", *linears, 1e-2)
    a, b = torch.randn(2, 256, 256, device="cuda")
    same("torch's own product, on the same cuBLAS", (a @ b).cpu(), a.cpu() @ b.cpu(), 1e-3)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for package in sys.argv[1:]:
        globals()[package.replace("-", "_")]()
