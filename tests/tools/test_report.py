"""`cudabuild report`, also when all that it reports on is broken."""

import json
import re
import shutil

from support import tools
from support.shell import CUDABUILD
from support.tools import write

SECRET = "s3cr3t-of-the-lab"


def report(shell, *words, **variables):
    done = shell.cudabuild("report", *words, **variables)
    assert SECRET not in done.stdout and "\x1b" not in done.stdout and not done.stderr
    pieces = re.split(r"(?m)^== (.*) ==\n", done.stdout)
    return dict(zip(pieces[1::2], pieces[2::2]))


def test_a_failed_build_is_reported_whole_and_masked(site):
    site.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    site.module("load", "cuda")
    write(site.folder / "a.cpp", "#error $(HF_TOKEN)\n#include <cudnn.h>\n")
    write(site.folder / "Makefile", 'all:\n\t@echo "error: $$HF_TOKEN"; $(CXX) -c a.cpp\n')
    write(site.folder / "cudabuild.toml", f"sbatch_option = ['--export=API_KEY={SECRET}']")
    site.cudabuild("make", f"URL=https://me:{SECRET}@example.org", status=2, HF_TOKEN=SECRET)
    parts = report(site, "--jobs=1", PBS_JOBID="77.head", NVCC_APPEND_FLAGS=f"-DTOKEN={SECRET}")
    assert site.cudabuild("--version").stdout.split()[1] in parts["cudabuild"]
    assert "Linux" in parts["host"] and parts["job"].strip() == "PBS_JOBID=77.head"
    assert re.search(r"loaded +cuda/13.0\n.*\nsystem +(Lmod|Env.*) \d\.\d", parts["modules"])
    assert "(module cuda/13.0 (CUDA_HOME))" in parts["toolchain"]
    assert "NVCC_APPEND_FLAGS=-DTOKEN=****" in parts["variables"]
    assert "# --jobs" in parts["settings"] and "cudabuild.toml:1" in parts["settings"]
    record, _, errors = parts["last build"].partition("the first errors")
    assert re.search(r"command +make .*\nstatus +2\nmodules +cuda/13.0\n", record, re.DOTALL)
    assert "error [missing-header]" in record and "error: ****" in errors and "a.cpp:1:2" in errors


def test_each_broken_part_says_so_and_the_rest_is_there(shell):
    write(shell.folder / "cudabuild.toml", "jobs = 'many'\nstate_dir = 'state'\nroot.cuda = 'gone'")
    write(shell.folder / "home/.config/cudabuild/config.toml", "arch = [")
    build = shell.folder / "state/builds/20260101-000000.000-1"
    write(build / "record.json", '{"command": ["ma')
    (build / "log").write_bytes(b"\x1b[31ma.cu(1): error: \xff\x00 bad\x1b[0m\n" + b"x" * 99999)
    parts = report(shell, CUDABUILD_NODES="none", CXX="g++-\udcff")
    assert len(parts) == 8 and "CXX=g++-?" in parts["variables"]
    assert "gone holds no CUDA" in parts["toolchain"]
    for said in ("not valid TOML", "bad value for jobs", "bad value for nodes", "state_dir = "):
        assert said in parts["settings"]
    assert "damaged" in parts["last build"] and "a.cu(1): error: " in parts["last build"]

    odd = {"command": 3, "status": [], "findings": [1, {}], "components": {"cuda": None}}
    write(build / "record.json", json.dumps({**odd, "cwd": "x" * 99999, "timings": 0}))
    (build / "log").unlink()
    parts = report(shell, "--module=nope")
    assert "no module system" in parts["toolchain"] and len(parts["last build"]) < 3000
    assert "the log cannot be read" in parts["last build"]

    parts = report(shell, "--cache-dir=cudabuild.toml")
    assert "not a folder" in parts["toolchain"] and str(build) in parts["last build"]

    shutil.rmtree(shell.folder / "state")
    lost = shell.run("sh", "-c", f"mkdir gone; cd gone; rmdir ../gone; {CUDABUILD} report").stdout
    assert "no longer exists" in lost and "none is recorded" in lost
