"""How long `cudabuild doctor` takes to name a module, in a large hierarchy under real Lmod."""

from __future__ import annotations

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import cudabuild, overlay_venv

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import hierarchy, tools


def measure(command: list[str | Path], env: dict[str, str], runs: int) -> dict[str, object]:
    """Give the medians, and the fix that was printed."""
    walls, cpus = [], []
    for _ in range(runs):
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        walls.append(time.monotonic() - start)
        cpus.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    fixes = [finding["fix"].partition("  #")[0] for finding in json.loads(done.stdout)["findings"]]
    wall, cpu = (round(statistics.median(times), 2) for times in (walls, cpus))
    return {"wall": wall, "cpu": cpu, "fixes": fixes}


def load(name: str, env: dict[str, str]) -> dict[str, str]:
    script = f'eval "$({hierarchy.LMOD} bash load {name})"; env -0'
    listing = subprocess.check_output(["bash", "-c", script], env=env, text=True)
    return dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", type=Path, required=True, help="one with a torch for CUDA 13")
    parser.add_argument("--modules", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--work", type=Path, default=Path("build", "module-advice").absolute())
    options = parser.parse_args()
    work = options.work / "site"
    shutil.rmtree(work, ignore_errors=True)
    core = hierarchy.generate(work, options.modules)
    # Only the last fits torch, and only the spider sees it.
    for number, version in enumerate(("11.8", "12.1", "12.2", "12.4", "12.6", "12.8", "13.0")):
        home = f'setenv("CUDA_HOME", "{tools.toolkit(work / version, version)}")'
        level = work / "Compiler/GCCcore" / hierarchy.GCCS[number]
        hierarchy.modulefile(level, f"CUDA/{version}.0", home)
    python = overlay_venv(options.python, work / "venv")
    env = {"PATH": "/usr/bin:/bin", "HOME": str(work), "SLURM_CONF": "/dev/null"}
    env |= {"CUDABUILD_SYSTEM_PREFIX": "/nonexistent", "CUDABUILD_PYTHON": str(python)}
    lmod = {**env, "LMOD_CMD": str(hierarchy.LMOD), "MODULEPATH": str(core)}
    cached = {**lmod, **hierarchy.make_spider_cache(work, core)}
    doctor = cudabuild("doctor", "--format", "json")
    measure(doctor, env, 1)  # what cudabuild remembers of Python and gcc is not the subject
    cases = {
        "no module system": env,
        "spider cache, nothing loaded": cached,
        "spider cache, another GCC loaded": load("GCC/12.3.0", cached),
        "no spider cache": {**lmod, "LMOD_IGNORE_CACHE": "yes"},
    }
    for title, variables in cases.items():
        print(title, measure(doctor, variables, options.runs), flush=True)


if __name__ == "__main__":
    main()
