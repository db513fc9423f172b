"""Build the repositories in old_repositories.toml by their own instructions, behind cudabuild."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from harness import argument_parser, cudabuild, overlay_venv, save_result, timed

from cudabuild._core.files import read_toml
from cudabuild._host.elf import SharedLibrary

LOAD = """import ctypes, os, sys, torch
try:
    ctypes.CDLL("libcuda.so.1")
except OSError:  # no driver here, so the toolkit's stub stands in
    ctypes.CDLL(sys.argv[2])
ctypes.CDLL(sys.argv[1], os.RTLD_NOW)
"""


def check_out(row: dict[str, str], tree: Path, clones: Path | None) -> None:
    shutil.rmtree(tree, ignore_errors=True)
    if clones:
        shutil.copytree(clones / tree.parent.name, tree, symlinks=True)
        return
    subprocess.run(["git", "clone", "-q", f"https://github.com/{row['github']}", tree], check=True)
    for words in (["checkout", row["commit"]], ["submodule", "update", "--init", "--recursive"]):
        subprocess.run(["git", "-C", tree, *words], check=True)


def changed_files(tree: Path) -> str:
    return subprocess.getoutput(shlex.join(["git", "-C", str(tree), "diff", "--name-only"]))


def build(name: str, row: dict[str, str], options) -> dict[str, object]:
    work = options.work / name
    tree, log = work / "tree", work / "log"
    check_out(row, tree, options.clones)
    python = overlay_venv(options.python, work / "venv")
    pip = python.with_name("pip")
    pip.write_text(f"#!{python}\nimport runpy\nrunpy.run_module('pip', run_name='__main__')\n")
    pip.chmod(0o755)
    if "needs" in row:
        subprocess.run([pip, "install", "-q", *row["needs"]], check=True)
    env = {
        **os.environ,
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "CUDA_HOME": str(options.cuda),
        "CUDA_VISIBLE_DEVICES": "",
        "PIP_NO_DEPS": "1",  # their dependencies are no part of the build, and pin old torches
        "TORCH_EXTENSIONS_DIR": str(work / "jit"),
    }
    before = changed_files(tree)
    os.chdir(tree / row.get("folder", ""))
    result = timed(cudabuild("--arch=90", *shlex.split(row["command"])), env, log)
    said = log.read_text(errors="replace")
    libraries = {path.name: path for path in work.rglob("*.so")}.values()
    with_code = [path for path in libraries if {"sm_90", "sm_90a"} & SharedLibrary(path).gpu_code()]
    planned = json.loads(subprocess.check_output(cudabuild("-q", "env", "--format=json"), env=env))
    stub = Path(planned["env"]["CUDA_HOME"], "lib64/stubs/libcuda.so")
    loads = "stops" in row or all(
        subprocess.call([python, "-c", LOAD, path, stub]) == 0 for path in libraries
    )
    if "stops" in row:
        is_right = result["status"] != 0 and row["stops"] in said
    else:
        is_right = result["status"] == 0 and bool(with_code) and loads
    return {
        **result,
        "is_right": is_right and changed_files(tree) == before,
        "libraries": len(libraries),
        "with_gpu_code": len(with_code),
        "repairs": sorted(set(re.findall(r"repair: ([^\n;]*)", said))),
    }


def main() -> int:
    rows = read_toml(Path(__file__).with_suffix(".toml"))
    parser = argument_parser(__doc__, "old-repositories")
    parser.add_argument("--only", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--clones", type=Path, help="a folder with a checkout of each, by name")
    options = parser.parse_args()
    file = options.work / "results.json"
    for name in options.only:
        save_result(file, name, build(name, rows[name], options))
    results = json.loads(file.read_text())
    return 0 if all(results[name]["is_right"] for name in options.only) else 1


if __name__ == "__main__":
    sys.exit(main())
