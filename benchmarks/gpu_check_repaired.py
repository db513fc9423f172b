"""On a machine with a GPU: do repaired repositories give the numbers of their own reference code?

Run it with the Python that old_repositories.py built for, on that script's --work folder.
"""

import argparse
import importlib
import importlib.util
import runpy
import subprocess
import sys
import types
from pathlib import Path

import torch
import torch.nn.functional as F
from gpu_check import compare, compare_with_gradients

ATTENTION = "functions/ms_deform_attn_func.py"


def load_library(folder, name, package=None):
    """Import the built library alone: the packages around them need much else."""
    spec = importlib.util.spec_from_file_location(name, next(folder.rglob(f"{name}*.so")))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if package:
        sys.modules[package] = types.SimpleNamespace(**{name: module})
    return module


def variable(tensor):
    return tensor.cuda().requires_grad_()


def compare_attention(ours, reference):
    shapes = torch.tensor([(12, 9), (6, 5)]).cuda()
    starts = torch.tensor([0, 12 * 9]).cuda()
    value = variable(torch.randn(2, 12 * 9 + 6 * 5, 4, 32))
    places = variable(torch.rand(2, 50, 4, 2, 3, 2))
    weights = variable(torch.rand(2, 50, 4, 2, 3))
    expected = reference(value, shapes, places, weights)
    got = ours.apply(value, shapes, starts, places, weights, 2)
    inputs = {"value": value, "places": places, "weights": weights}
    yield from compare_with_gradients("deformable attention", got, expected, inputs)


def check_deformable_attention(folder):
    load_library(folder, "MultiScaleDeformableAttention")
    own = runpy.run_path(next((folder / "tree").glob(f"**/ops/{ATTENTION}")))
    yield from compare_attention(own["MSDeformAttnFunction"], own["ms_deform_attn_core_pytorch"])


def check_groundingdino(folder):
    load_library(folder, "_C", "groundingdino")
    own = runpy.run_path(folder / "tree/groundingdino/models/GroundingDINO/ms_deform_attn.py")
    ours = own["MultiScaleDeformableAttnFunction"]
    yield from compare_attention(ours, own["multi_scale_deformable_attn_pytorch"])


def check_dcnv2(folder):
    load_library(folder, "_ext")
    convolve = runpy.run_path(folder / "tree/dcn_v2.py")["dcn_v2_conv"]
    shapes = {"x": (2, 4, 9, 9), "offset": (2, 18, 9, 9), "mask": (2, 9, 9, 9)}
    shapes |= {"weight": (6, 4, 3, 3), "bias": (6,)}
    inputs = {name: variable(torch.rand(shape)) for name, shape in shapes.items()}
    x, offset, mask, weight, bias = inputs.values()
    on_cpu = convolve(*(tensor.cpu() for tensor in inputs.values()), 1, 1, 1, 1).cuda()
    yield compare("against its CPU code", convolve(*inputs.values(), 1, 1, 1, 1), on_cpu)
    got = convolve(x, torch.zeros_like(offset), torch.ones_like(mask), weight, bias, 1, 1, 1, 1)
    plain = {"x": x, "weight": weight, "bias": bias}
    yield from compare_with_gradients("no offsets", got, F.conv2d(x, weight, bias, 1, 1), plain)


def check_maskrcnn_benchmark(folder):
    library = load_library(folder, "_C", "maskrcnn_benchmark")
    corners = torch.rand(300, 2) * 40
    boxes, scores = torch.cat([corners, corners + 5 + torch.rand(300, 2) * 20], 1), torch.rand(300)
    expected = library.nms(boxes, scores, 0.5)
    yield compare("nms", library.nms(boxes.cuda(), scores.cuda(), 0.5).cpu(), expected, 0)
    image, regions = torch.randn(1, 8, 64, 64), F.pad(boxes, (1, 0))
    expected = library.roi_align_forward(image, regions, 1.0, 7, 7, 2)
    got = library.roi_align_forward(image.cuda(), regions.cuda(), 1.0, 7, 7, 2)
    yield compare("ROIAlign", got.cpu(), expected)
    own = runpy.run_path(folder / "tree/maskrcnn_benchmark/layers/sigmoid_focal_loss.py")
    logits, targets = variable(torch.randn(100, 20)), torch.randint(21, (100,)).int().cuda()
    got, expected = (
        own[f"sigmoid_focal_loss_{where}"](logits, targets, 2.0, 0.25) for where in ("cuda", "cpu")
    )
    yield from compare_with_gradients("focal loss", got, expected, {"logits": logits})


def check_stylegan(folder):
    sys.path.insert(0, str(folder / "tree"))
    importlib.import_module("setuptools")  # for its distutils
    ops = {}
    for name in ("bias_act", "upfirdn2d"):
        ops[name] = importlib.import_module(f"torch_utils.ops.{name}")
        ops[name]._inited, ops[name]._plugin = True, load_library(folder, f"{name}_plugin")
    x, bias = variable(torch.randn(2, 8, 16, 16)), variable(torch.randn(8))
    blur = ops["upfirdn2d"].setup_filter([1, 3, 3, 1]).cuda()
    ways = ("cuda", "ref")
    got, expected = (ops["bias_act"].bias_act(x, bias, act="lrelu", impl=way) for way in ways)
    yield from compare_with_gradients("bias_act", got, expected, {"x": x, "bias": bias})
    got, expected = (ops["upfirdn2d"].upsample2d(x, blur, impl=way) for way in ways)
    yield from compare_with_gradients("upfirdn2d", got, expected, {"x": x})


CHECKS = {
    "deformable-detr": check_deformable_attention,
    "mask2former": check_deformable_attention,
    "groundingdino": check_groundingdino,
    "dcnv2": check_dcnv2,
    "maskrcnn-benchmark": check_maskrcnn_benchmark,
    "stylegan2-ada": check_stylegan,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", choices=CHECKS)
    options = parser.parse_args()
    if not options.only:  # a process for each, since their libraries have the same names
        commands = [[sys.executable, __file__, options.work, "--only", name] for name in CHECKS]
        return int(sum(subprocess.call(command) != 0 for command in commands) > 0)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    print(options.only, "on", torch.cuda.get_device_name(), "with torch", torch.__version__)
    return int(not all(list(CHECKS[options.only](options.work / options.only))))


if __name__ == "__main__":
    sys.exit(main())
