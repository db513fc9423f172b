"""cudabuild as a site's module, for a user without root and with a read-only home."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import tools

NOBODY = 65534
ROOT = tools.TESTS.parent


@pytest.fixture(scope="module")
def prefix():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        install = [ROOT / "modulefiles/install", folder / "cudabuild 1"]
        subprocess.run(install, env={**os.environ, "PYTHON": "/usr/bin/python3"}, check=True)
        for tool in ("cuda", "environment-modules"):  # where that user can read them
            subprocess.run(["cp", "-r", tools.TOOLS / tool, folder], check=True)
        yield folder


@pytest.mark.xdist_group("site")
@pytest.mark.parametrize(("system", "language"), [("lmod", "lua"), ("modules", "tcl")])
def test_an_unprivileged_user_loads_the_module_and_builds(prefix, system, language):
    variable, program = tools.MODULE_COMMANDS[system]
    program = str(program).replace(str(tools.TOOLS), str(prefix))
    work = prefix / f"work-{system}"
    tools.write(work / "a.cu", "__global__ void kernel() {}\n")
    tools.write(work / "packaging/__init__.py", "raise SystemExit('the PYTHONPATH leaked in')")
    os.chown(work, NOBODY, NOBODY)
    env = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent", "TMPDIR": str(work), variable: program}
    env |= {
        "MODULEPATH": str(prefix / f"cudabuild 1/modulefiles/{language}"),
        "PYTHONPATH": str(work),
    }
    env["CUDA_HOME"] = str(prefix / "cuda/nvidia/cu13")
    script = f"""set -e; eval "$({program} bash load cudabuild)"
        ls "${{PATH%%:*}}"; echo "$PYTHONPATH"
        cudabuild nvcc -Wall -c a.cu; cudabuild verify a.o"""
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    done = subprocess.run(
        ["bash", "-c", script], env=env, cwd=work, capture_output=True, text=True, **user
    )
    assert done.stdout.splitlines() == ["cudabuild", str(work), "no findings"], done.stderr
    assert (work / f"cudabuild-{NOBODY}").stat().st_mode & 0o077 == 0
