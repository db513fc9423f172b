"""Drive CUDA packages, most with no recipe, through cudabuild, and print how far each came."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import (
    argument_parser,
    cudabuild,
    fetch_sdist,
    overlay_venv,
    run_until,
    save_result,
    timed,
)

# Name, version, and the module to import for those small enough to build whole.
PACKAGES = [
    ("torch-spline-conv", "1.2.2", "torch_spline_conv"),
    ("torchsort", "0.1.10", "torchsort.isotonic_cuda"),
    ("diso", "0.1.4", "diso"),
    ("torch-scatter", "2.1.2", ""),
    ("torch-cluster", "1.6.3", ""),
    ("torch-sparse", "0.6.18", ""),
    ("gsplat", "1.5.3", ""),
    ("mmcv", "2.2.0", ""),
    ("grouped-gemm", "0.3.0", ""),
    ("fast-hadamard-transform", "1.1.0", ""),
    ("spatial-correlation-sampler", "0.5.0", ""),
    ("auto-gptq", "0.7.1", ""),
    ("pytorch-fast-transformers", "0.4.0", ""),
    ("natten", "0.21.7", ""),  # these two have a recipe
    ("mamba-ssm", "2.3.2.post1", ""),
]


def pack(tree: Path, folder: Path) -> Path:
    archive = folder / f"{tree.name}.tar.gz"
    with tarfile.open(archive, "w:gz", compresslevel=1) as file:
        file.add(tree, tree.name, filter=lambda info: None if "/.git/" in info.name else info)
    return archive


def try_package(name: str, source: Path, module: str, options: argparse.Namespace) -> str:
    python = overlay_venv(options.python, options.work / name)
    log = options.work / "logs" / f"{name}.log"
    log.parent.mkdir(exist_ok=True)
    command = cudabuild(
        "--arch=90", "--jobs=1", python, "-m", "pip", "install", "--no-deps", source
    )
    if module:
        if timed(command, dict(os.environ), log)["status"] == 0:
            imported = subprocess.run([python, "-c", f"import torch, {module}"], cwd="/")
            return "built, but not imported" if imported.returncode else "built and imported"
    elif objects := run_until(command, dict(os.environ), log, bool):
        if "cudabuild: error" not in log.read_text():
            return f"set up, and compiled `{objects[0]}`"
    cause = re.findall(r"first error: (.*)|cudabuild: error.*?: (.*)", log.read_text())
    return "stopped: " + (re.sub(r"/\S*/", "", "".join(cause[-1])) if cause else "nothing compiled")


def main() -> None:
    parser = argument_parser(__doc__, "field", needs_cuda=False)
    parser.add_argument("--only", nargs="*", help="just these packages")
    parser.add_argument("trees", nargs="*", type=Path, help="git checkouts to try too")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    results = options.work / "results.json"

    def one(item: tuple[str, str, str] | Path) -> tuple[str, list[str]]:
        if isinstance(item, Path):
            commit = subprocess.check_output(
                ["git", "-C", item, "log", "-1", "--format=%h"], text=True
            )
            source, name, version, module = pack(item, options.work), item.name, commit.strip(), ""
        else:
            name, version, module = item
            source = fetch_sdist(name, version, options.work / "sdists")
        return name, [version, try_package(name, source, module, options)]

    chosen = [item for item in PACKAGES if options.only is None or item[0] in options.only]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for name, result in pool.map(one, [*chosen, *options.trees]):
            save_result(results, name, result)
    print("| package | version | how far |\n|---|---|---|")
    for name, (version, outcome) in json.loads(results.read_text()).items():
        print(f"| {name} | {version} | {outcome} |")


if __name__ == "__main__":
    main()
