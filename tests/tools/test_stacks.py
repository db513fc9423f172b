"""From an empty environment to an import, with the real torch from the index."""

import hashlib
import shutil
import subprocess
import zipfile

import pytest

from support import tools
from support.shell import UV, run_paths

pytestmark = pytest.mark.xdist_group("stacks")  # each holds gigabytes: one at a time
IMPORT = "import torch, tiny, ordinary, trainer; print(torch.__version__)"


@pytest.fixture
def stack(shell):
    shell.with_toolkit()
    shell.sdist("tiny"), shell.sdist("ordinary")
    tools.copy("packages/trainer", shell.folder)
    lines = ["-f wheelhouse", "torch==2.14.1", "ordinary==1.0", "-e ./trainer[train]"]
    tools.write(shell.folder / "requirements.txt", "\n".join(lines))
    tools.write(shell.folder / "constraints.txt", "tiny==1.0\n")
    shell.env["CUDABUILD_ARCH"] = "90"
    yield shell
    for folder in shell.folder.glob("**/site-packages"):
        shutil.rmtree(folder, ignore_errors=True)


def test_pip_with_the_old_pip_of_a_new_venv(stack):
    python = stack.venv(torch=False, pip=True)
    stack.add_torchs_libraries()
    install = ["pip", "install", "--no-compile", "-r", "requirements.txt", "-c", "constraints.txt"]
    assert "1. install the torch" in stack.cudabuild("--dry-run", *install).stdout
    stack.cudabuild(*install)
    assert stack.run(python, "-c", IMPORT).stdout == "2.14.1+cu130\n"
    assert run_paths(next(stack.site.glob("tiny*.so"))) == [
        "$ORIGIN/torch/lib",
        "$ORIGIN/nvidia/cu13/lib",
    ]


def test_uv_pip_and_then_torch_moves(stack):
    python = stack.venv(torch=False)
    stack.cudabuild(UV, "pip", "install", "-r", "requirements.txt", "-c", "constraints.txt")
    assert stack.run(python, "-c", IMPORT).stdout == "2.14.1+cu130\n"
    assert stack.findings(command="verify") == {}

    moved = stack.cudabuild(UV, "pip", "install", "torch==2.14.0")
    assert "torch was replaced, and these were built for the one before: tiny" in moved.stderr
    stale = stack.findings(command="verify")["built-for-other-torch"]
    assert "reinstall --no-deps" in stale["fix"]
    assert stale["fix"].endswith("wheelhouse --no-binary tiny tiny==1.0")
    again = stack.cudabuild(UV, "pip", "install", "-f", "wheelhouse", "tiny==1.0")
    assert "rebuilding tiny" in again.stderr
    assert stack.findings(command="verify") == {}
    assert stack.run(python, "-c", IMPORT).stdout == "2.14.0+cu130\n"


def test_uv_add_sync_and_run(stack):
    project = stack.folder / "project"
    text = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\n'
    text += (
        'dependencies = ["torch==2.14.1"]\n[tool.uv]\nenvironments '
        "= [\"sys_platform == 'linux'\"]\n"
    )
    tools.write(project / "pyproject.toml", text)
    stack.env["UV_PYTHON"] = str(tools.TORCH_PYTHON.resolve())
    stack.cudabuild(UV, "add", "../trees/tiny", "../wheelhouse/ordinary-1.0.tar.gz", cwd=project)
    files = {name: (project / name).read_text() for name in ("pyproject.toml", "uv.lock")}
    assert "cudabuild" not in "".join(files.values()) and "mirror" not in files["uv.lock"]
    shutil.rmtree(project / ".venv")
    stack.cudabuild(UV, "run", "--locked", "python", "-c", "import tiny, ordinary", cwd=project)
    assert stack.run(UV, "run", "python", "-c", "import tiny", cwd=project).stderr == ""
    assert files == {name: (project / name).read_text() for name in files}


def torch_wheel(shell, version):
    """Only a wheel's metadata matters to the choice, and no real one is for CUDA 12 and small."""
    path = shell.folder / f"wheelhouse/torch-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        info = f"torch-{version}.dist-info"
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    return path


@pytest.mark.parametrize("installer", [["pip"], [UV, "pip"]])
def test_a_torch_that_does_not_fit_is_refused_before_it_is_installed(stack, installer):
    stack.venv(torch=False, pip=True)
    torch_wheel(stack, "2.6.0+cu124")
    said = stack.refusal(*installer, "install", "--no-index", "-f", "wheelhouse", "tiny", status=1)
    assert "cuda-major-mismatch" in said and "whl/cu130" in said
    assert not list(stack.site.glob("torch*"))


def test_torch_is_installed_first_under_the_users_hashes(stack):
    stack.venv(torch=False, pip=True)
    checksum = hashlib.sha256(torch_wheel(stack, "2.9.0+cu130").read_bytes()).hexdigest()
    for value, status in (("0" * 64, 1), (checksum, 0)):
        tools.write(stack.folder / "locked.txt", f"torch==2.9.0+cu130 --hash=sha256:{value}\n")
        done = stack.cudabuild(
            "pip", "install", "--no-index", "-f", "wheelhouse", "-r", "locked.txt", status=status
        )
        assert (
            bool(list(stack.site.glob("torch*")))
            == ("first installing" in done.stderr)
            == (not status)
        )


def test_the_pip_that_conda_runs_is_wrapped_too(stack):
    """conda is not on every machine; this runs pip as its pip section does."""
    python = stack.venv()
    script = f"#!/bin/sh\nexec {python} -m pip install -U -f wheelhouse tiny==1.0 --no-index\n"
    conda = tools.write(stack.folder / "conda", script, executable=True)
    stack.cudabuild(conda, "env", "create", "-f", "environment.yml")
    subprocess.run([python, "-c", "import tiny"], check=True)
