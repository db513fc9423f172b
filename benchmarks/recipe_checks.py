"""Take packages behind cudabuild to their nvcc calls, check the flags, and compile one file each.

The files before it get empty objects, and the build is stopped after it.
A package without an sdist is checked only if its checkout is given, with its submodules.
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
from pathlib import Path
from typing import NamedTuple

from harness import argument_parser, cudabuild, fetch_sdist, overlay_venv, save_result, timed
from nvcc_recorder import put_behind_shims

RECORDER = Path(__file__).absolute().with_name("nvcc_recorder.py")
# Keep the packages' own downloads from going out, and our caches from keeping empty objects.
OFFLINE = {
    "GIT_ALLOW_PROTOCOL": "file",
    "FLASH_ATTENTION_OFFLINE_BUILD": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
}
OPTIONS = ("--jobs=2", "--no-object-cache", "--no-wheel-cache", "--no-verify")
FLASHINFER_NEEDS = "apache-tvm-ffi click einops nvidia-ml-py packaging portalocker requests tqdm"
FLASHINFER_JOB = """from flashinfer.jit.quantization import gen_quantization_module
gen_quantization_module().build(verbose=True)"""


class Check(NamedTuple):
    name: str
    version: str  # empty where a checkout is needed
    arch: str
    compile: str  # the end of the name of the one file that is really compiled
    codes: set[str]  # what every nvcc call must ask for
    flags: tuple[str, ...] = ()  # what every call must have
    refused: tuple[str, ...] = ()  # what no call may have
    logged: str = ""  # what the build's output must say
    folder: str = "."


CHECKS = [
    Check(
        "flash-attn-3",
        "",
        "90",
        "flash_prepare_scheduler.cu",
        {"sm_90a"},
        flags=("-DFLASHATTENTION_DISABLE_SM8x",),
        folder="hopper",
    ),
    Check(
        "tinycudann",
        "",
        "86",
        "src/object.cu",
        {"sm_86", "compute_86"},
        flags=("-DTCNN_MIN_GPU_ARCH=86",),
        folder="bindings/torch",
    ),
    Check(
        "xformers",
        "0.0.34",
        "90",
        "flash_prepare_scheduler.cu",
        {"sm_90a"},
        refused=("--generate-line-info",),
    ),
    Check("flashinfer-python", "0.7.8", "90", "csrc/quantization.cu", {"sm_90a"}),
    Check(
        "natten",
        "0.21.7",
        "90a",
        "src/compute_delta.cu",
        {"sm_90a"},
        logged="Building with 2 workers",
    ),
]


def recording_environment(check: Check, work: Path, cuda: Path) -> dict[str, str]:
    settings = work / "recorder.json"
    places = {"tree": work, "calls": work / "calls.jsonl", "object": work / "compiled.o"}
    settings.write_text(json.dumps({**places, "compile": check.compile}, default=str))
    recorder = [sys.executable, "-IS", RECORDER, settings]
    return {
        **os.environ,
        **OFFLINE,
        **put_behind_shims(recorder, work / "bin", cuda, dict(os.environ)),
        "XDG_DATA_HOME": str(work / "state"),
        "XDG_CACHE_HOME": str(work / "cache"),
    }


def build_wheel(check: Check, checkout: Path | None, python: Path, work: Path) -> list:
    if checkout:
        tree = work / "source"
        shutil.copytree(checkout, tree, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    else:
        archive = fetch_sdist(check.name, check.version, work.parent / "sdists")
        shutil.unpack_archive(archive, work / "source")
        (tree,) = (work / "source").iterdir()
    pip = [python, "-m", "pip", "wheel", "-v", "--no-deps", "-w", work / "unusable"]
    return cudabuild(*OPTIONS, f"--arch={check.arch}", *pip, tree / check.folder)


def flashinfer_job(check: Check, python: Path, work: Path, env: dict[str, str]) -> list:
    """It compiles at run time: install it, and give a job the lines that the install prints."""
    wanted = [f"{check.name}=={check.version}", "--no-deps", "--no-compile"]
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "--no-compile", *FLASHINFER_NEEDS.split()],
        check=True,
    )
    install = cudabuild(python, "-m", "pip", "install", *wanted)
    said = subprocess.run(install, env=env, check=True, capture_output=True, text=True).stderr
    own = [*OPTIONS, f"--python={python}", f"--arch={check.arch}"]
    lines = [
        f'cudabuild() {{ {shlex.join(map(str, cudabuild(*own)))} "$@"; }}',
        "unset CUDA_HOME",
        said.partition("put this in your job script:\n")[2],
        # With no GPU in sight, it has to be told of one.
        f"export FLASHINFER_CUDA_ARCH_LIST=9.0a FLASHINFER_WORKSPACE_BASE={shlex.quote(str(work))}",
        shlex.join([str(python), "-c", FLASHINFER_JOB]),
    ]
    return ["bash", "-ec", "\n".join(lines)]


def faults(check: Check, calls: list[dict], work: Path) -> list[str]:
    found = [] if (work / "compiled.o").exists() else [f"{check.compile} was not compiled"]
    if check.logged not in (work / "log").read_text(errors="replace"):
        found.append(f"the log lacks `{check.logged}`")
    for call in calls:
        listed = re.findall(r",code=(\S+)", " ".join(call["flags"]))
        codes = set(re.findall(r"(?:sm|compute)_\w+", " ".join(listed)))
        if codes != check.codes:
            found.append(f"built for {', '.join(sorted(codes))}")
        if call["status"]:
            found.append(f"nvcc refused {Path(call['source']).name}")
        found += [f"{flag} is missing" for flag in check.flags if flag not in call["flags"]]
        found += [f"{flag} is there" for flag in check.refused if flag in call["flags"]]
    return list(dict.fromkeys(found))


def run_check(check: Check, checkout: Path | None, options: argparse.Namespace) -> dict:
    work = options.work.absolute() / check.name
    shutil.rmtree(work, ignore_errors=True)
    python = overlay_venv(options.python, work / "venv")
    env = recording_environment(check, work, options.cuda)
    if check.name == "flashinfer-python":
        command = flashinfer_job(check, python, work, env)
    else:
        command = build_wheel(check, checkout, python, work)
    cost = timed(command, env, work / "log")
    shutil.rmtree(work / "unusable", ignore_errors=True)
    recorded = work / "calls.jsonl"
    calls = list(map(json.loads, recorded.read_text().splitlines())) if recorded.exists() else []
    return {"nvcc calls": len(calls), "faults": faults(check, calls, work), "cpu": cost["cpu"]}


def main() -> int:
    parser = argument_parser(__doc__, "recipe_checks")
    parser.add_argument("--only", nargs="*", choices=[check.name for check in CHECKS])
    for check in CHECKS:
        if not check.version:
            parser.add_argument(f"--{check.name}", dest=check.name, type=Path, metavar="CHECKOUT")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    status = 0
    for check in CHECKS:
        checkout = vars(options).get(check.name)
        if options.only is not None and check.name not in options.only:
            continue
        if not (check.version or checkout):
            print(f"{check.name}: not checked, since --{check.name} CHECKOUT is not given")
            continue
        result = run_check(check, checkout, options)
        save_result(options.work / "results.json", check.name, result)
        status |= bool(result["faults"])
    return status


if __name__ == "__main__":
    sys.exit(main())
