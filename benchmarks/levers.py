"""The smaller measurements: our own cost, one changed file, a memory cap, a remote compile."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path

import psutil
from harness import argument_parser, cudabuild, fetch_sdist, overlay_venv, save_result, timed
from speed import ARCH, PACKAGES, plain_environment

THRUST = "#include <thrust/sort.h>\n#include <thrust/device_ptr.h>\n"
THRUST += "void f(thrust::device_ptr<float> p) { thrust::sort(p, p + 9); }\n"


def own_environment(options: argparse.Namespace, cache: str) -> dict[str, str]:
    places = {"CACHE_DIR": options.work / cache, "STATE_DIR": options.work / "state"}
    env = {f"CUDABUILD_{name}": str(path) for name, path in places.items()}
    return {**os.environ, **env, "CUDA_HOME": str(options.cuda), "CUDABUILD_ARCH": ARCH}


def last_record(options: argparse.Namespace) -> dict:
    return json.loads(max(options.work.glob("state/builds/*/record.json")).read_text())


def median_ms(command: list, env: dict[str, str], runs: int = 21) -> int:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run(command, env=env, capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times))


def latency(options: argparse.Namespace) -> dict:
    env = {**own_environment(options, "cache"), "CUDABUILD_PYTHON": str(options.python)}
    exported = json.loads(subprocess.check_output(cudabuild("env", "--format=json"), env=env))[
        "env"
    ]
    line = ["--dryrun", "-c", "a.cu", "-O3", "-Xcompiler", "-Wall"]
    shim = median_ms([exported["CUDACXX"], *line], {**env, **exported})
    pip = options.work / "pip"  # tells when it was started
    pip.write_text("#!/bin/sh\ndate +%s.%N\n")
    pip.chmod(0o755)
    starts = []
    for _ in range(11):
        start = time.time()
        words = cudabuild("-q", pip, "install", "flash-attn")
        starts.append(float(subprocess.check_output(words, env=env)) - start)
    return {
        "to a program, ms": median_ms(cudabuild("true"), env),
        "to pip, ms": round(1000 * statistics.median(starts)),
        "doctor, ms": median_ms(cudabuild("doctor"), env, 5),
        "shim, ms": shim - median_ms([options.cuda / "bin/nvcc", *line], env),
    }


def overhead(options: argparse.Namespace) -> dict:
    """Four CUDA files for one GPU under make, with an empty cache: no lever applies."""
    tree = options.work / "make"
    tree.mkdir(exist_ok=True)
    for name in "abcd":
        (tree / f"{name}.cu").write_text(THRUST)
    rule = "all: a.o b.o c.o d.o\n%.o: %.cu\n\t$(CUDA_HOME)/bin/nvcc -arch=sm_90 -O3 -c $< -o $@\n"
    (tree / "Makefile").write_text(rule)
    make, env = ["make", "-B", "-j2", "-C", tree], own_environment(options, "empty")
    times: dict[str, list[float]] = {"plain": [], "cudabuild": []}
    for _ in range(3):
        shutil.rmtree(options.work / "empty/objects", ignore_errors=True)
        for name, command in (("plain", make), ("cudabuild", cudabuild(*make))):
            times[name].append(timed(command, env, options.work / "make.log")["wall"])
    return {name: statistics.median(values) for name, values in times.items()}


def small_files(options: argparse.Namespace) -> dict:
    """The CPU time for each small C file under make, in ms, with and without a depfile."""
    tree, count = options.work / "small", options.files
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir()
    for number in range(count):
        text = f'#include <stdio.h>\nint f{number}(void) {{ return puts("{number}"); }}\n'
        (tree / f"f{number}.c").write_text(text)
    (tree / "Makefile").write_text("all: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    env, results = own_environment(options, "small-cache"), {}
    for flags in ("-O2", "-O2 -MMD"):
        shutil.rmtree(options.work / "small-cache/objects", ignore_errors=True)
        make = ["make", "-B", "-j2", "-C", tree, f"CFLAGS={flags}"]
        start = timed(cudabuild("make", "-n", "-C", tree), env, options.work / "small.log")["cpu"]
        for name in ("plain", "cold", "warm"):
            command, own = (make, 0) if name == "plain" else (cudabuild(*make), start)
            seconds = timed(command, env, options.work / "small.log")["cpu"] - own
            results[f"{flags}, {name}"] = round(1000 * seconds / count)
    return results


def deepspeed(options: argparse.Namespace, name: str) -> list:
    sdist = fetch_sdist("deepspeed", PACKAGES["deepspeed"].version, options.work / "sdists")
    shutil.rmtree(options.work / name, ignore_errors=True)
    with tarfile.open(sdist) as archive:
        archive.extractall(options.work / name)
    python = overlay_venv(options.python, options.work / "venv")
    return [python, "-m", "pip", "install", "--no-deps", next((options.work / name).iterdir())]


def watched(command: list, env: dict[str, str], log: Path, cap_mib: float = math.inf) -> dict:
    """Kill the largest of our own descendants when they pass the cap, as the kernel would."""
    done, totals = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.2):
            with contextlib.suppress(psutil.Error):
                sizes = {p: p.memory_info().rss for p in psutil.Process().children(recursive=True)}
                totals.append(sum(sizes.values()) >> 20)
                if totals[-1] > cap_mib:
                    max(sizes, key=sizes.get).kill()

    threading.Thread(target=watch, daemon=True).start()
    result = timed(command, env, log)
    done.set()
    return {**result, "peak, MiB": max(totals)}


def memory_cap(options: argparse.Namespace) -> dict:
    """The cap is just above what one compile at a time takes."""
    package, log = PACKAGES["deepspeed"], options.work / "memory.log"
    plain = {**os.environ, **plain_environment(options.python, options.cuda), **package.asked}
    plain |= package.needed | package.expert
    plain |= {"TORCH_CUDA_ARCH_LIST": ARCH, "TORCH_NO_COMPILER_WRAPPER": "1"}

    def with_pip(jobs: str, cap: float = math.inf) -> dict:
        command = [*deepspeed(options, "tree"), "--no-build-isolation"]
        return watched(command, {**plain, "MAX_JOBS": jobs}, log, cap)

    one = with_pip("1")
    cap = one["peak, MiB"] + 64
    shutil.rmtree(options.work / "capped", ignore_errors=True)
    env = {**own_environment(options, "capped"), **package.asked, "SLURM_MEM_PER_NODE": str(cap)}
    return {
        "cap, MiB": cap,
        "MAX_JOBS=1": one,
        "MAX_JOBS=2": with_pip("2", cap),
        "cudabuild": watched(cudabuild(*deepspeed(options, "tree")), env, log, cap),
    }


def one_file(options: argparse.Namespace) -> dict:
    """Goes on from the cache that `memory_cap` left."""
    command = deepspeed(options, "other-tree")
    with (command[-1] / "csrc/adam/fused_adam_frontend.cpp").open("a") as file:
        file.write("int changed = 1;\n")
    env = {**own_environment(options, "capped"), **PACKAGES["deepspeed"].asked}
    result = timed(cudabuild(*command), env, options.work / "one-file.log")
    record = last_record(options)
    return {**result, "compiled": list(record["timings"]["files"]), "cached": record["cached"]}


def remote(options: argparse.Namespace) -> dict:
    """Empty C files in a two-node job on the tests' private Slurm, which needs root."""
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from support.slurm import Cluster

    tree = options.work / "remote"
    tree.mkdir(exist_ok=True)
    names = [f"f{number}" for number in range(100)]
    for name in names:
        (tree / f"{name}.c").write_text("int a;\n")
    (tree / "Makefile").write_text(f"all: {' '.join(f'{name}.o' for name in names)}\n")
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder))
        try:
            job = cudabuild(
                "submit", "--wait", "--nodes=2", "--no-object-cache", "make", "-Bj2", "-C", tree
            )
            env = {**own_environment(options, "cache"), "SLURM_CONF": cluster.env["SLURM_CONF"]}
            timed([*cluster.enter, *job], env, options.work / "remote.log")
        finally:
            cluster.stop()
    record = last_record(options)
    seconds, there = record["timings"]["files"], record["remote"]["n2"]
    here = [value for name, value in seconds.items() if name not in there]
    means = statistics.mean(here), statistics.mean(seconds[name] for name in there)
    return {
        "local, ms": round(1000 * means[0]),
        "remote, ms": round(1000 * means[1]),
        "remote files": len(there),
    }


def main() -> None:
    cases = {
        case.__name__: case
        for case in (latency, overhead, small_files, memory_cap, one_file, remote)
    }
    parser = argument_parser(__doc__, "levers")
    parser.add_argument("--cases", nargs="*", choices=list(cases), default=list(cases))
    parser.add_argument("--files", type=int, default=1000, help="for small_files")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.cases:
        save_result(options.work / "results.json", name, cases[name](options))


if __name__ == "__main__":
    main()
