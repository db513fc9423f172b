"""Time real packages under plain pip, an expert's set-up and cudabuild. See README.md here."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from device_code import compare_with_plain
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
CASES = ("baseline", "compile-sum", "expert", "no-levers", "cold", "new-venv")
# Narrowing stays on: it only chooses among architectures, and most of a build would be the others.
LEVERS = ("drop-debug", "trim-headers", "side-by-side", "nvcc-steps", "object-cache", "wheel-cache")
Result = dict[str, float]


@dataclass(frozen=True)
class Package:
    version: str
    asked: dict[str, str] = field(default_factory=dict)  # what every user sets: what to build
    needed: dict[str, str] = field(default_factory=dict)  # what plain pip needs to succeed
    expert: dict[str, str] = field(default_factory=dict)
    ours: dict[str, str] = field(default_factory=dict)
    is_serial: bool = False  # plain pip compiles one file at a time


_OF_PYG = {
    "asked": {"FORCE_CUDA": "1"},
    "needed": {"TORCH_CUDA_ARCH_LIST": ARCH},
    "is_serial": True,
}
PACKAGES = {
    "deepspeed": Package(
        "0.20.3",
        asked={"DS_BUILD_FUSED_ADAM": "1"},
        needed={"DS_ACCELERATOR": "cuda"},
        expert={"DS_ENABLE_NINJA": "1"},
    ),
    "transformer-engine-torch": Package(
        "2.21.0",
        needed={"NVTE_PYTORCH_FORCE_BUILD": "TRUE"},
        # Like plain pip, time the extension alone: its core and a newer cuBLAS are downloads.
        ours={"CUDABUILD_ADD_LIBRARIES": "0", "CUDABUILD_IGNORE": "all"},
    ),
    "causal-conv1d": Package("1.7.0", needed={"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}),
    "torch-spline-conv": Package("1.2.2", **_OF_PYG),
    "torch-cluster": Package("1.6.3", **_OF_PYG),
}


def plain_environment(python: Path, cuda: Path) -> dict[str, str]:
    headers = sorted(str(path) for path in site_packages(python).glob("nvidia/*/include"))
    return {
        "CUDA_HOME": str(cuda),
        "CPATH": ":".join(headers),
        "MAX_JOBS": str(len(os.sched_getaffinity(0))),
    }


def run_case(name: str, case: str, options: argparse.Namespace) -> Result:
    package, work = PACKAGES[name], options.work
    sdist = fetch_sdist(name, package.version, options.sdists)
    log = work / "logs" / f"{name}-{case}-{options.cores}.log"
    env = {**os.environ, **package.asked}
    plain = plain_environment(options.python, options.cuda) | package.needed
    if case == "compile-sum":
        return sum_compile_times(sdist, env | plain, log, options)
    python = overlay_venv(options.python, work / f"{name}-{case}")
    pip = [python, "-m", "pip", "install", "--no-deps", sdist]
    if case in ("baseline", "expert"):
        env |= plain
        if case == "baseline":
            env["TORCH_NO_COMPILER_WRAPPER"] = "1"
        else:
            shutil.rmtree(work / "ccache", ignore_errors=True)
            env |= package.expert | {"TORCH_CUDA_ARCH_LIST": ARCH}
            env |= {"CCACHE_DIR": str(work / "ccache")}
        return timed([*pip, "--no-build-isolation", "--no-cache-dir"], env, log)
    cache = work / f"{name}-cache"
    if case == "cold":
        shutil.rmtree(cache, ignore_errors=True)
    env |= {"CUDABUILD_CACHE_DIR": str(cache), "CUDA_HOME": str(options.cuda), **package.ours}
    switches = [f"--no-{name}" for name in LEVERS if case == "no-levers"]
    return timed_with_cicc(cudabuild("--arch", ARCH, *switches, *pip), env, log)


def print_device_code(name: str, options: argparse.Namespace) -> None:
    """Compare what the cold build installed with what each build without levers did."""
    ours = options.work / f"{name}-cold"
    for case in ("baseline", "no-levers"):
        plain = options.work / f"{name}-{case}"
        if any(ours.rglob("*.so")) and any(plain.rglob("*.so")):
            found = compare_with_plain(ours, plain, site_packages(options.python))
            print(f"{name}: device code against {case}:", found)


def sum_compile_times(
    sdist: Path, env: dict[str, str], log: Path, options: argparse.Namespace
) -> Result:
    """Give, as `wall`, what plain pip spends in compilers."""
    tree = options.work / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    shutil.unpack_archive(sdist, tree)
    script = Path(__file__).with_name("compile_times.py").absolute()
    command = ["env", "-C", next(tree.iterdir()), options.python, script]
    result = timed(command, {**env, "TORCH_NO_COMPILER_WRAPPER": "1"}, log)
    return result if result["status"] else {**result, "wall": float(log.read_text().split()[-1])}


def timed_with_cicc(command: list[str | Path], env: dict[str, str], log: Path) -> Result:
    """Also give the seconds of the longest cicc, which no number of cores can shorten."""
    first_seen: dict[psutil.Process, float] = {}
    longest = 0.0
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(timed, command, env, log)
        while wait([build], timeout=0.5).not_done:
            now = time.monotonic()
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):  # it has just ended
                    if process.name() == "cicc":
                        longest = max(longest, now - first_seen.setdefault(process, now))
    return {**build.result(), "cicc": round(longest)}


def print_table(results: dict[str, Result]) -> None:
    """A ratio is to the baseline, or without one to the sum of its compile times."""
    columns = ["package", "cores", *CASES, "cold, over its longest cicc"]
    print("| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))
    for name, cores in sorted({(name, int(cores)) for name, cores, _ in map(str.split, results)}):
        runs = {case: results.get(f"{name} {cores} {case}") for case in CASES}
        good = {case: run for case, run in runs.items() if run and not run["status"]}
        baseline, cells = good.get("baseline") or good.get("compile-sum"), []
        for case in CASES:
            if case not in good:
                cells.append("failed" if runs[case] else "not run")
                continue
            ratio = f" ({baseline['wall'] / good[case]['wall']:.1f}x)" if baseline else ""
            cells.append(f"{good[case]['wall']:.1f} s{ratio}")
        cicc = good.get("cold", {}).get("cicc")
        cells.append(f"{good['cold']['wall'] / cicc:.2f} ({cicc} s)" if cicc else "")
        print(f"| {name} | {cores} | " + " | ".join(cells) + " |")


def main() -> None:
    available = sorted(os.sched_getaffinity(0))
    parser = argument_parser(__doc__, "speed")
    parser.add_argument("--packages", nargs="*", choices=list(PACKAGES), default=list(PACKAGES))
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES)
    parser.add_argument("--cores", type=int, default=len(available), help="default: all")
    parser.add_argument("--sdists", type=Path, help="where the sdists are, or are to be put")
    options = parser.parse_args()
    if not 1 <= options.cores <= len(available):
        parser.error(f"--cores must be between 1 and the {len(available)} that are here")
    os.sched_setaffinity(0, available[: options.cores])
    options.sdists = options.sdists or options.work / "sdists"
    for name in ("python", "cuda", "work", "sdists"):
        setattr(options, name, getattr(options, name).absolute())
    results = options.work / "results-by-cores.json"
    for case in options.cases:
        for name in options.packages:
            if case != "compile-sum" or PACKAGES[name].is_serial:
                key = f"{name} {options.cores} {case}"
                save_result(results, key, run_case(name, case, options))
    print_table(json.loads(results.read_text()) if results.exists() else {})
    for name in options.packages:
        print_device_code(name, options)


if __name__ == "__main__":
    main()
