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

from device_code import compare_with_plain
from harness import argument_parser, cudabuild, overlay_venv, save_result, site_packages, timed
from speed import ARCH, plain_environment

from cudabuild._core.files import read_toml
from cudabuild._host.elf import SharedLibrary

REPOSITORIES = read_toml(Path(__file__).with_suffix(".toml"))
LOAD = """import ctypes, os, sys, torch
try:
    ctypes.CDLL("libcuda.so.1")
except OSError:  # no driver here, so the toolkit's stub stands in
    ctypes.CDLL(sys.argv[2])
ctypes.CDLL(sys.argv[1], os.RTLD_NOW)
"""


def check_out(name: str, row: dict[str, str], tree: Path, clones: Path | None) -> None:
    """Start a work folder afresh, with the checkout in it."""
    shutil.rmtree(tree.parent, ignore_errors=True)
    if clones:
        shutil.copytree(clones / name, tree, symlinks=True)
        return
    subprocess.run(["git", "clone", "-q", f"https://github.com/{row['github']}", tree], check=True)
    for words in (["checkout", row["commit"]], ["submodule", "update", "--init", "--recursive"]):
        subprocess.run(["git", "-C", tree, *words], check=True)


def changed_files(tree: Path) -> str:
    return subprocess.getoutput(shlex.join(["git", "-C", str(tree), "diff", "--name-only"]))


def prepare(name: str, row: dict[str, str], work: Path, options) -> dict[str, str]:
    """Make a venv beside the checkout, go where the command runs, and give its variables."""
    os.chdir(work / "tree" / row.get("folder", ""))
    python = overlay_venv(options.python, work / "venv")
    pip = python.with_name("pip")
    pip.write_text(f"#!{python}\nimport runpy\nrunpy.run_module('pip', run_name='__main__')\n")
    pip.chmod(0o755)
    if "needs" in row:
        subprocess.run([pip, "install", "-q", *row["needs"]], check=True)
    return {
        **os.environ,
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "CUDA_HOME": str(options.cuda),
        "CUDA_VISIBLE_DEVICES": "",
        "CUDABUILD_CACHE_DIR": str(options.work / f"{name}-cache"),
        "PIP_NO_DEPS": "1",  # their dependencies are no part of the build, and pin old torches
        "TORCH_EXTENSIONS_DIR": str(work / "jit"),
    }


def apply_patch(tree: Path, env: dict[str, str]) -> None:
    diff = subprocess.check_output(cudabuild("--arch=90", "patch", tree), env=env)
    subprocess.run(["git", "-C", tree, "apply", "--allow-empty"], input=diff, check=True)


def build_plainly(name: str, row: dict[str, str], options) -> dict[str, object]:
    """Run the same command with no prefix, after the diff of `cudabuild patch`."""
    work = options.work / f"{name}-plain"
    check_out(name, row, work / "tree", options.clones)
    env = prepare(name, row, work, options)
    apply_patch(work / "tree", env)
    env |= plain_environment(options.python, options.cuda)
    env |= {"TORCH_CUDA_ARCH_LIST": ARCH, "FORCE_CUDA": "1", "TORCH_NO_COMPILER_WRAPPER": "1"}
    env["PIP_NO_BUILD_ISOLATION"] = "0"  # pip reads this one as the value of "isolate"
    env["PATH"] += f":{Path(sys.executable).parent}"  # for ninja, so that both cores are used
    result = timed(shlex.split(row["command"]), env, work / "log")
    if result["status"]:
        return result
    return result | compare_with_plain(options.work / name, work, site_packages(options.python))


def build(name: str, row: dict[str, str], options) -> dict[str, object]:
    work = options.work / name
    tree, log, python = work / "tree", work / "log", work / "venv/bin/python"
    check_out(name, row, tree, options.clones)
    env = prepare(name, row, work, options)
    shutil.rmtree(env["CUDABUILD_CACHE_DIR"], ignore_errors=True)
    before = changed_files(tree)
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
    parser = argument_parser(__doc__, "old-repositories")
    parser.add_argument("--only", nargs="+", choices=REPOSITORIES, default=list(REPOSITORIES))
    parser.add_argument("--clones", type=Path, help="a folder with a checkout of each, by name")
    parser.add_argument("--plain", action="store_true", help="also build each patched, unprefixed")
    options = parser.parse_args()
    file = options.work / "results.json"
    for name in options.only:
        row = REPOSITORIES[name]
        save_result(file, name, build(name, row, options))
        if options.plain and "stops" not in row:
            save_result(file, f"{name}, plain", build_plainly(name, row, options))
    results = json.loads(file.read_text())
    return 0 if all(results[name]["is_right"] for name in options.only) else 1


if __name__ == "__main__":
    sys.exit(main())
