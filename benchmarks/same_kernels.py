"""Build real packages with all levers on and with all off, and compare their device code.

See README.md in this folder. The status is 1 if a build fails or the code differs.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from device_code import Part, device_code, differences, find_cuobjdump
from harness import argument_parser, cudabuild, fetch_sdist, site_packages, timed
from nvcc_recorder import option_value, put_behind_shims
from old_repositories import REPOSITORIES, apply_patch, check_out, prepare
from speed import LEVERS

RECORDER = Path(__file__).absolute().with_name("kernel_recorder.py")
INSTALL = "pip install ."
PACKAGES = {
    "causal-conv1d": {"version": "1.7.0", "command": INSTALL},
    "torch-cluster": {"version": "1.6.3", "command": f"env FORCE_CUDA=1 {INSTALL}"},
    "mamba-ssm": {"version": "2.3.2.post1", "command": INSTALL},
    "deepspeed": {"version": "0.20.3", "command": INSTALL, "variables": {"DS_BUILD_OPS": "1"}},
    "flash-attn": {"version": "2.8.3.post2", "command": INSTALL},
    "apex": {"github": "NVIDIA/apex", "commit": "6424da3b", "command": INSTALL},
}
ROWS = PACKAGES | {name: row for name, row in REPOSITORIES.items() if "stops" not in row}
# A part of a package does not load, and its Python dependencies are not installed.
OPTIONS = ("--arch=90", "--no-verify")


def make_tree(name: str, tree: Path, options: argparse.Namespace) -> None:
    row = ROWS[name]
    if "version" in row:
        shutil.rmtree(tree.parent, ignore_errors=True)
        unpacked = tree.with_name("unpacked")
        shutil.unpack_archive(fetch_sdist(name, row["version"], options.sdists), unpacked)
        next(unpacked.iterdir()).rename(tree)
    else:
        check_out(name, row, tree, options.clones)
    if name == "flash-attn" and options.kernels:
        keep_only_kernels(tree / "setup.py", options.kernels)


def keep_only_kernels(script: Path, patterns: list[str]) -> None:
    """flash-attn's script has a line for each source."""

    def is_kept(line: str) -> bool:
        source = re.fullmatch(r'\s*"(csrc/flash_attn/.*\.(?:cu|cpp))",\s*', line)
        return not source or any(map(Path(source[1]).match, patterns))

    script.write_text("".join(filter(is_kept, script.read_text().splitlines(keepends=True))))


def build(name: str, side: str, options: argparse.Namespace) -> set[Part] | None:
    row, work = ROWS[name], options.work / f"{name}-{side}"
    make_tree(name, work / "tree", options)
    env = prepare(name, row, work, options) | row.get("variables", {})
    env["CUDABUILD_CACHE_DIR"] = str(work / "cache")
    switches = [f"--no-{lever}" for lever in LEVERS if side == "off"]
    # A recorded compile never fails, and so gets no repair. Both sides need the same text.
    if name in REPOSITORIES and not options.whole:
        apply_patch(work / "tree", env)
    is_recorded = side == "off" and not options.whole
    if is_recorded:
        recorder = [sys.executable, "-S", RECORDER, work / "calls.jsonl"]
        env |= put_behind_shims(recorder, work / "bin", options.cuda, env)
    command = cudabuild(*OPTIONS, *switches, *shlex.split(row["command"]))
    result = timed(command, env, work / "log")
    print(name, side, result, flush=True)
    if result["status"]:
        return None
    libraries = {path.name: path for path in work.rglob("*.so")}  # each lies in several folders
    made = compile_kernels(work) if is_recorded else libraries.values()
    cuobjdump = find_cuobjdump([site_packages(options.python)]) or "cuobjdump"
    return {part for path in made for part in device_code(path, cuobjdump)}


def compile_kernels(work: Path) -> list[Path]:
    """Run the recorded calls with `-fatbin` for `-c`, which spares nvcc's steps for the host."""
    recorded = map(json.loads, (work / "calls.jsonl").read_text().splitlines())
    calls = {re.sub(r"\S+\.o\b", "", " ".join(call["command"])): call for call in recorded}
    print(f"{len(calls)} different nvcc calls", flush=True)

    def run(number: int, call: dict) -> Path:
        output = work / f"{number}.fatbin"
        command = [word for word in call["command"] if word != "-c"] + ["-fatbin"]
        command[command.index("-o") + 1] = output
        if depfile := option_value(command, "-MF", "--dependency-output"):
            command[command.index(depfile)] = f"{output}.d"
        os.makedirs(call["folder"], exist_ok=True)  # an editable build has removed it
        env = os.environ | call["variables"]
        done = subprocess.run(command, cwd=call["folder"], env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr}")
        return output

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(run, range(len(calls)), calls.values()))


def compare(name: str, work: Path) -> bool:
    files = [work / f"{name}-{side}.json" for side in ("on", "off")]
    if not all(map(Path.exists, files)):
        print(f"{name}: one side is yet to be built")
        return True
    on, off = (Counter(map(tuple, json.loads(file.read_text()))) for file in files)
    lines = differences(on, off) if on else ["no device code"]
    print(f"{name}:", "\n".join(lines) or f"the same: {sum(on.values())} functions and variables")
    return not lines


def main() -> int:
    parser = argument_parser(__doc__, "same-kernels")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--sides", nargs="*", choices=("on", "off"), default=("on", "off"))
    parser.add_argument("--whole", action="store_true", help="with levers off, compile all code")
    parser.add_argument("--kernels", nargs="+", help="patterns for some of flash-attn's files")
    parser.add_argument("--clones", type=Path, help="a folder with a checkout of each, by name")
    parser.add_argument("--sdists", type=Path, help="where the sdists are, or are to be put")
    options = parser.parse_args()
    options.sdists = options.sdists or options.work / "sdists"
    for name, value in vars(options).items():
        if isinstance(value, Path):  # the builds run in other folders
            setattr(options, name, value.absolute())
    is_right = True
    for name in options.only:
        for side in options.sides:
            file = options.work / f"{name}-{side}.json"
            file.unlink(missing_ok=True)
            parts = build(name, side, options)
            if parts is None:
                is_right = False
            else:
                file.write_text(json.dumps(sorted(parts)))
        is_right &= compare(name, options.work)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
