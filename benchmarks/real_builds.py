"""Build the named packages whole, behind real Lmod modules and with no GPU, and write a table.

See README.md in this folder. A build that is stopped goes on from the object cache.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from harness import argument_parser, cudabuild, overlay_venv, save_result, site_packages, timed

EXAMPLE = Path(__file__).parent.parent / "examples/saxpy"
LMOD = os.environ.get("LMOD_CMD", "/usr/share/lmod/lmod/libexec/lmod")
OPTIONS = ("--module=cuda", "--module=cudnn", "--module=nccl", "--arch=90")
RECORDS = "state/builds/*/record.json"
NOTHING_RAN = {"compiled": 0, "cached": 0, "wheels_reused": [], "findings": []}
CUDA_12_PARTS = (
    "cuda-version=12.6 cuda-nvcc-impl cuda-nvcc-tools cuda-cudart-dev cuda-driver-dev cuda-cccl"
)
# Through their builders: async_io and gds use symbols of pin_memory, which those load first.
IMPORT_EVERY_OP = """
import os
os.environ["DS_ACCELERATOR"] = "cuda"
from deepspeed.git_version_info import installed_ops
from deepspeed.ops.op_builder.all_ops import ALL_OPS
for name in filter(installed_ops.get, installed_ops):
    try:
        ALL_OPS[name].load()
        print("loaded", name)
    except ImportError as error:
        if "libcuda.so.1: cannot open" not in str(error):
            raise
        print("needs the driver:", name)
"""


class Build(NamedTuple):
    arguments: list[str]  # of pip install
    imports: str
    variables: tuple[tuple[str, str], ...] = ()
    then_install: str = ""  # after which it must still import
    package: str = ""  # where the build's own name is not the package's


BUILDS = {
    "transformer-engine": Build(
        ["transformer-engine==2.21.0"],
        "import transformer_engine.pytorch",
        then_install="torchmetrics",
    ),
    "deepspeed": Build(
        ["deepspeed==0.20.3", "--global-option=build_ext", "--global-option=-j2"],
        IMPORT_EVERY_OP,
        (("DS_BUILD_OPS", "1"),),
    ),
    "mamba-ssm": Build(["mamba-ssm==2.3.2.post1"], "import torch, selective_scan_cuda, mamba_ssm"),
    "apex": Build([], "import torch, amp_C, fused_layer_norm_cuda, apex.optimizers"),
    "flash-attn": Build(["flash-attn==2.8.3.post2"], "import flash_attn"),
    "cuda-12": Build([str(EXAMPLE)], "import torch, saxpy", package="saxpy"),
}


def module_site(folder: Path, cuda: Path, python: Path) -> dict[str, str]:
    """Write modules as sites do, with a cuBLAS as old as torch's on LD_LIBRARY_PATH."""
    wheels = site_packages(python) / "nvidia"
    cublas = next(wheels.glob("*/lib/libcublas.so.*")).parent
    lines = {
        "cuda": f'prepend_path("PATH", "{cuda}/bin")\nprepend_path("LD_LIBRARY_PATH", "{cublas}")',
        "cudnn": f'setenv("CUDNN_ROOT", "{wheels}/cudnn")',
        "nccl": f'setenv("NCCL_ROOT", "{wheels}/nccl")',
    }
    for name, line in lines.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "1.lua").write_text(line + "\n")
    return {**os.environ, "LMOD_CMD": LMOD, "MODULEPATH": str(folder)}


def cuda_12_and_its_python(work: Path, base_python: Path) -> tuple[Path, Path]:
    toolkit, python = work / "cuda-12.6", work / "torch-cu126/bin/python"
    if not toolkit.exists():
        create = ["micromamba", "create", "-qy", "-p", toolkit, "-c", "conda-forge"]
        subprocess.run([*create, *CUDA_12_PARTS.split()], check=True)
    if not python.exists():
        subprocess.run([base_python, "-m", "venv", python.parent.parent], check=True)
        install = [sys.executable, "-m", "uv", "pip", "install", "-qp", python]
        subprocess.run([*install, "torch==2.7.1"], check=True)
    return toolkit, python


def run_build(name: str, build: Build, cuda: Path, base_python: Path, work: Path) -> dict:
    python = overlay_venv(base_python, work / name)
    env = module_site(work / f"{name}-modules", cuda, base_python) | dict(build.variables)
    env["CUDABUILD_STATE_DIR"] = str(work / "state")
    install = cudabuild(*OPTIONS, python, "-m", "pip", "install")
    earlier = set(work.glob(RECORDS))
    result = timed([*install, *build.arguments], env, work / f"{name}.log")
    records = set(work.glob(RECORDS)) - earlier
    record = json.loads(max(records).read_text()) if records else NOTHING_RAN
    checks = {
        "import behind the modules": cudabuild(*OPTIONS, python, "-c", build.imports),
        "import with none loaded": cudabuild(python, "-c", build.imports),
        "verify": cudabuild(*OPTIONS, "verify", "--python", python, build.package or name),
    }
    if build.then_install:
        checks[f"install of {build.then_install}"] = [*install, build.then_install]
        checks["import after that"] = checks["import behind the modules"]
    failed = ["install"] if result["status"] else []
    for number, (check, command) in enumerate(checks.items()):
        if timed(command, env, work / f"{name}-{number}.log")["status"]:
            failed.append(check)
    warnings = [finding["code"] for finding in record["findings"]]
    counts = {key: record[key] for key in ("compiled", "cached", "wheels_reused")}
    return {**result, **counts, "checks": list(checks), "failed": failed, "warnings": warnings}


def table(results: dict[str, dict]) -> str:
    rows = ["| build | compiled | from the cache | CPU minutes | result |", "|---|---|---|---|---|"]
    for name, result in results.items():
        outcome = f"FAILED: {', '.join(result['failed'])}" if result["failed"] else "passed"
        cached = "the wheel" if result["wheels_reused"] else result["cached"]
        cells = [name, result["compiled"], cached, round(result["cpu"] / 60), outcome]
        rows.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(rows) + "\n"


def parse_arguments() -> argparse.Namespace:
    parser = argument_parser(__doc__, "real")
    parser.add_argument("--only", nargs="*", choices=list(BUILDS), default=list(BUILDS))
    parser.add_argument("--apex", help="apex's source, as pip takes it: the index does not have it")
    options = parser.parse_args()
    if "apex" in options.only and not options.apex:
        parser.error("give --apex, or leave apex out with --only")
    return options


def main() -> int:
    options = parse_arguments()
    results_file, has_failed = options.work / "results.json", False
    for name in options.only:
        build, cuda, python = BUILDS[name], options.cuda, options.python
        if name == "apex":
            build = build._replace(arguments=[options.apex])
        if name == "cuda-12":
            cuda, python = cuda_12_and_its_python(options.work, python)
        result = run_build(name, build, cuda, python, options.work)
        save_result(results_file, name, result)
        has_failed |= bool(result["failed"])
    text = table(json.loads(results_file.read_text()))
    (options.work / "results.md").write_text(text)
    print(text, end="")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
