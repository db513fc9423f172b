"""The long real builds, behind real Lmod modules and with no GPU. See docs/packages.md."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from harness import (
    argument_parser,
    cudabuild,
    overlay_venv,
    run_until,
    save_result,
    site_packages,
    timed,
)

EXAMPLE = Path(__file__).parent.parent / "examples/saxpy"
LMOD = os.environ.get("LMOD_CMD", "/usr/share/lmod/lmod/libexec/lmod")
MODULES = ("--module=cuda", "--module=cudnn", "--module=nccl", "--arch=90")


def module_site(work: Path, cuda: Path, python: Path) -> dict[str, str]:
    """Modules as sites write them: cuDNN and NCCL are named by one variable and nothing else."""
    wheels = site_packages(python) / "nvidia"
    lines = {
        "cuda": f'prepend_path("PATH", "{cuda}/bin")',
        "cudnn": f'setenv("CUDNN_ROOT", "{wheels}/cudnn")',
        "nccl": f'setenv("NCCL_ROOT", "{wheels}/nccl")',
    }
    for name, line in lines.items():
        (work / name).mkdir(parents=True, exist_ok=True)
        (work / name / "1.lua").write_text(line + "\n")
    return {**os.environ, "LMOD_CMD": LMOD, "MODULEPATH": str(work)}


def build_and_import(
    name: str, words: list, code: str, env: dict, base: Path, work: Path, preload: str = ""
) -> dict:
    python = overlay_venv(base, work / name)
    result = timed(
        cudabuild(*MODULES, python, "-m", "pip", "install", *words), env, work / f"{name}.log"
    )
    # As in a later shell: no module is loaded, and only the lines that the install gave are set.
    for_job = re.findall(r'^  export (\w+)=([^"\s]+)', (work / f"{name}.log").read_text(), re.M)
    later = {**os.environ, **dict(for_job), "LD_PRELOAD": preload}
    imported = subprocess.run(
        [python, "-c", code], cwd="/", env=later, capture_output=True, text=True
    )
    said = (imported.stderr if imported.returncode else imported.stdout).strip().splitlines()[-1:]
    verified = subprocess.run(
        cudabuild("verify", "--python", python, "--arch=90"), capture_output=True, text=True
    )
    status = result["status"] or imported.returncode or verified.returncode
    return {**result, "status": status, "import": said, "verify": verified.stdout.strip()}


def transformer_engine(options: argparse.Namespace, env: dict) -> dict:
    code = (
        "import torch, transformer_engine.pytorch as te, transformer_engine_torch as t; "
        "print(te.Linear, len(dir(t)))"
    )
    # Its core library needs cuBLAS 13.2, which is newer than that of a torch for CUDA 13.0.
    # The build says to upgrade that; here it is preloaded, to leave the shared torch as it is.
    cublas, wanted = options.work / "cublas", ["transformer-engine==2.21.0"]
    install = [
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--upgrade",
        "--target",
        cublas,
        "nvidia-cublas==13.2.*",
    ]
    subprocess.run([sys.executable, "-m", *install], check=True)
    preload = ":".join(map(str, sorted(cublas.glob("nvidia/cu13/lib/libcublas*.so.13"))))
    return build_and_import(
        "transformer-engine", wanted, code, env, options.python, options.work, preload
    )


def deepspeed(options: argparse.Namespace, env: dict) -> dict:
    env = {**env, "DS_BUILD_FUSED_ADAM": "1", "DS_BUILD_CPU_ADAM": "1"}
    words = ["deepspeed==0.20.3", "--global-option=build_ext", "--global-option=-j2"]
    code = (
        "import torch; from deepspeed.ops.adam import fused_adam_op as f, cpu_adam_op as c; "
        "print(f.multi_tensor_adam.__name__, c.create_adam.__name__)"
    )
    return build_and_import("deepspeed", words, code, env, options.python, options.work)


def flash_attn(options: argparse.Namespace, env: dict) -> dict:
    python = overlay_venv(options.python, options.work / "flash-attn")
    command = cudabuild(*MODULES, python, "-m", "pip", "install", "flash-attn==2.8.3.post2")

    def is_enough(objects: list[str]) -> bool:
        return "flash_api.o" in objects and len(objects) > 3

    objects = run_until(command, env, options.work / "flash-attn.log", is_enough)
    return {"status": 0 if is_enough(objects) else 1, "compiled": objects}


def cuda_12(options: argparse.Namespace, _env: dict) -> dict:
    toolkit, venv = options.work / "cuda-12.6", options.work / "torch-cu126"
    parts = [
        "cuda-version=12.6",
        "cuda-nvcc-impl",
        "cuda-nvcc-tools",
        "cuda-cudart-dev",
        "cuda-driver-dev",
        "cuda-cccl",
    ]
    if not toolkit.exists():
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", toolkit, "-c", "conda-forge", *parts], check=True
        )
    python = venv / "bin/python"
    if not venv.exists():
        subprocess.run([options.python, "-m", "venv", venv], check=True)
        subprocess.run(
            [sys.executable, "-m", "uv", "pip", "install", "-qp", python, "torch==2.7.1"],
            check=True,
        )
    env = module_site(options.work / "modules-12", toolkit, python)
    code = (
        "import torch, saxpy; print(torch.__version__, "
        "saxpy.saxpy(2, torch.ones(2), torch.ones(2)))"
    )
    return build_and_import("cuda-12", [EXAMPLE], code, env, python, options.work)


BUILDS = {
    build.__name__.replace("_", "-"): build
    for build in (transformer_engine, deepspeed, flash_attn, cuda_12)
}


def main() -> int:
    parser = argument_parser(__doc__, "real")
    parser.add_argument("--only", nargs="*", choices=list(BUILDS), default=list(BUILDS))
    options = parser.parse_args()
    env, status = module_site(options.work / "modules", options.cuda, options.python), 0
    for name in options.only:
        result = BUILDS[name](options, env)
        save_result(options.work / "results.json", name, result)
        status |= result["status"]
    return status


if __name__ == "__main__":
    sys.exit(main())
