"""Time real packages under plain pip, an expert's set-up and cudabuild. See README.md here."""

from __future__ import annotations

import argparse
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from harness import (
    argument_parser,
    cudabuild,
    fetch_sdist,
    overlay_venv,
    save_result,
    site_packages,
    timed,
)

ARCH = "9.0"
CASES = ("baseline", "expert", "cold", "new-venv")


@dataclass(frozen=True)
class Package:
    version: str
    asked: dict[str, str] = field(default_factory=dict)  # what every user sets: what to build
    needed: dict[str, str] = field(default_factory=dict)  # what plain pip needs to succeed
    expert: dict[str, str] = field(default_factory=dict)


PACKAGES = {
    "deepspeed": Package(
        "0.20.3",
        asked={"DS_BUILD_FUSED_ADAM": "1"},
        needed={"DS_ACCELERATOR": "cuda"},
        expert={"DS_ENABLE_NINJA": "1"},
    ),
    "transformer-engine-torch": Package("2.21.0", needed={"NVTE_PYTORCH_FORCE_BUILD": "TRUE"}),
    "causal-conv1d": Package("1.7.0", needed={"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}),
}


def plain_environment(python: Path, cuda: Path) -> dict[str, str]:
    headers = sorted(str(path) for path in site_packages(python).glob("nvidia/*/include"))
    return {
        "CUDA_HOME": str(cuda),
        "CPATH": ":".join(headers),
        "MAX_JOBS": str(len(os.sched_getaffinity(0))),
    }


def run_case(name: str, case: str, options: argparse.Namespace) -> dict[str, float]:
    package, work = PACKAGES[name], options.work
    sdist = fetch_sdist(name, package.version, work / "sdists")
    python = overlay_venv(options.python, work / f"{name}-{case}")
    env = {**os.environ, **package.asked}
    pip = [python, "-m", "pip", "install", "--no-deps", sdist]
    if case in ("baseline", "expert"):
        command = [*pip, "--no-build-isolation", "--no-cache-dir"]
        env |= plain_environment(options.python, options.cuda) | package.needed
        if case == "baseline":
            env["TORCH_NO_COMPILER_WRAPPER"] = "1"
        else:
            shutil.rmtree(work / "ccache", ignore_errors=True)
            env |= package.expert | {"TORCH_CUDA_ARCH_LIST": ARCH}
            env |= {"CCACHE_DIR": str(work / "ccache")}
    else:
        cache = work / f"{name}-cache"
        if case == "cold":
            shutil.rmtree(cache, ignore_errors=True)
        env |= {"CUDABUILD_CACHE_DIR": str(cache), "CUDA_HOME": str(options.cuda)}
        command = cudabuild("--arch", ARCH, *pip)
    return timed(command, env, work / "logs" / f"{name}-{case}.log")


def print_table(results: dict[str, dict[str, float]]) -> None:
    print("| package | " + " | ".join(CASES) + " |\n|---|" + "---|" * len(CASES))
    for name in PACKAGES:
        baseline, cells = results.get(f"{name} baseline"), []
        for case in CASES:
            result = results.get(f"{name} {case}")
            if not result or result["status"]:
                cells.append("failed" if result else "not run")
                continue
            ratio = f" ({baseline['wall'] / result['wall']:.1f}x)" if baseline else ""
            cells.append(f"{result['wall']:.1f} s{ratio}")
        print(f"| {name} | " + " | ".join(cells) + " |")


def main() -> None:
    parser = argument_parser(__doc__, "speed")
    parser.add_argument("--packages", nargs="*", choices=list(PACKAGES), default=list(PACKAGES))
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES)
    options = parser.parse_args()
    results = options.work / "results.json"
    for case in options.cases:
        for name in options.packages:
            save_result(results, f"{name} {case}", run_case(name, case, options))
    print_table(json.loads(results.read_text()))


if __name__ == "__main__":
    main()
