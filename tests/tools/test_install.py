"""The main job, with real pip, torch and nvcc."""

import shutil
import subprocess
import sys

import pytest

from support import tools
from support.shell import CUDABUILD, UV, gpu_code, run_paths

IMPORT = "import tiny; print(tiny.cuda, tiny.cudnn, tiny.optimised)"
TWO_GPUS = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90"


def imports(shell, python):
    """In a later shell, with no module loaded."""
    return subprocess.check_output([python, "-c", IMPORT], env={}, cwd="/", text=True).split()


def test_what_fails_under_plain_pip_works_behind_cudabuild(site):
    python, package = site.venv(), tools.copy("packages/tiny", site.folder)
    site.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    site.modulefile("cudnn/9", f"setenv CUDNN_ROOT {tools.WHEELS}/cudnn")
    site.module("load", "cuda", "cudnn")
    site.env |= {"TINY_NVCC": "-Wall -arch=sm_90", "CXXFLAGS": "-DMINE"}
    keeps_going = f'#!/bin/sh\nexec {sys.prefix}/bin/ninja -k0 "$@"\n'  # so that both faults show
    tools.write(site.folder / "ninja/ninja", keeps_going, executable=True)
    site.env["PATH"] = f"{site.folder}/ninja:{site.env['PATH']}"
    command = ["pip", "install", "--no-build-isolation", package]
    plain = site.run(*command, status=1)
    assert "cudnn.h: No such file or directory" in plain.stderr
    assert "Unknown option '-Wall'" in plain.stderr

    done = site.cudabuild(*command)
    assert "flags were changed" in done.stderr and "forwarded" not in done.stderr
    assert "forwarded -Wall to the host compiler" in site.record()["changes"]
    assert site.record()["modules"] == ["cuda/13.0", "cudnn/9"]
    shutil.rmtree(site.folder / "home")
    assert imports(site, python) == ["13000", "9", "1"]


def test_with_no_toolkit_the_example_builds_from_nvidias_wheels(shell):
    python = shell.venv()
    example = shutil.copytree(
        tools.TESTS.parent / "examples/saxpy",
        shell.folder / "example",
        ignore=shutil.ignore_patterns("build"),
    )
    assert "compiler wheels" in shell.cudabuild("pip", "install", example).stderr
    shutil.rmtree(shell.folder / "home")
    code = "import torch, saxpy; print(saxpy.saxpy(2, torch.ones(1), torch.ones(1)).item())"
    assert shell.run(python, "-c", code).stdout == "3.0\n"
    assert {"sm_80", "sm_90", "compute_120"} <= gpu_code(next(shell.site.glob("saxpy/*.so")))


def test_who_has_refused_the_wheels_is_told_of_them(shell):
    shell.venv()
    fix = shell.mend("no-toolkit", "--no-fetch-toolkit", "doctor", "flash-attn")
    assert " --fetch-toolkit " in fix


def test_a_wheel_is_built_once_for_one_toolchain(shell):
    shell.with_toolkit().sdist("tiny")
    shell.env |= {"TINY_NVCC": TWO_GPUS, "PIP_CACHE_DIR": str(shell.folder / "pip-cache")}

    def install(name, *options, **variables):
        shell.venv(name)
        shell.cudabuild(
            *options, "pip", "install", "--no-index", "-f", "wheelhouse", "tiny", **variables
        )
        return shell.record()

    assert install("first", "--arch=90")["compiled"] == 2
    assert gpu_code(next(shell.site.glob("tiny*.so"))) == {"sm_90"}
    assert not list(shell.folder.glob("pip-cache/wheels/**/*.whl"))
    assert install("second", "--arch=90", ANY_VARIABLE="x")["wheels_reused"] == ["tiny"]
    assert imports(shell, shell.folder / "second/bin/python")[0] == "13000"

    changed = install("third", "--arch=90", TINY_LIBRARIES="m")
    assert "the variable TINY_LIBRARIES is not the same" in str(changed["messages"])
    assert (changed["wheels_reused"], changed["compiled"], changed["cached"]) == ([], 0, 2)
    other_gpu = install("fourth", "--arch=80")
    assert (other_gpu["compiled"], other_gpu["cached"]) == (1, 1)

    site_cache = shutil.move(shell.folder / "home/.cache/cudabuild", shell.folder / "site-cache")
    assert install("fifth", "--arch=90", f"--shared-cache={site_cache}")["wheels_reused"] == [
        "tiny"
    ]


def test_an_editable_install_without_ninja_and_with_the_driver_stub(shell):
    python, package = shell.with_toolkit().venv(), tools.copy("packages/tiny", shell.folder)
    words = ["pip", "install", "--global-option=build_ext", "--global-option=-j1", "-e", package]
    done = shell.cudabuild(
        "--arch=90", *words, TINY_NO_NINJA=1, TINY_NVCC="-Wall", TINY_LIBRARIES="cuda cudnn"
    )
    assert "MAX_JOBS=1" in done.stderr
    paths = run_paths(next(package.glob("tiny*.so")))
    assert str(tools.WHEELS / "cudnn/lib") in paths
    assert not [path for path in paths if "stubs" in path or "/views/" in path]
    assert imports(shell, python)[0] == "13000"


def test_setup_py_rebuilds_a_working_tree_for_another_gpu(shell):
    shell.with_toolkit().venv()
    package = tools.copy("packages/tiny", shell.folder)
    for arch in ("80", "90"):
        shell.cudabuild("--arch", arch, "python", "setup.py", "build_ext", "--inplace", cwd=package)
        assert gpu_code(next(package.glob("tiny*.so"))) == {f"sm_{arch}"}


def test_setup_py_develop_sees_torch_and_compiles_nothing_twice(shell):
    python = shell.with_toolkit().venv()
    package = tools.copy("packages/tiny", shell.folder)
    done = shell.cudabuild("--arch=90", "python", "setup.py", "build", "develop", cwd=package)
    assert "0 compiled, 2 from the cache" in done.stderr  # in the pip that `develop` starts
    assert imports(shell, python)[0] == "13000"


def test_pip_wheel_from_git_reports_a_bypass(shell):
    shell.with_toolkit().venv()
    url = shell.repository(tools.copy("packages/tiny", shell.folder))
    shell.env["PYTORCH_NVCC"] = str(tools.NVCC)
    shell.mend("shim-bypassed", "--arch=80,90", "pip", "wheel", "--no-deps", url)
    assert (
        shell.findings(next(shell.folder.glob("tiny-*.whl")), "--arch=80,90", command="verify")
        == {}
    )


def test_uv_pip_install_uses_a_torch_that_uv_cannot_see(shell):
    python = shell.with_toolkit().venv()
    package = tools.copy("packages/tiny", shell.folder)
    setup = package / "setup.py"
    setup.write_text(
        setup.read_text().replace('version="1.0",', 'version="1.0", install_requires=["torch"],')
    )
    shell.cudabuild("--arch=90", UV, "pip", "install", package, shell.sdist("ordinary"))
    assert imports(shell, python)[0] == "13000"
    assert not list(shell.site.glob("torch*"))


def test_a_failure_ends_with_its_cause_and_a_log_without_secrets(shell):
    shell.with_toolkit().venv()
    package = tools.copy("packages/tiny", shell.folder)
    tools.write(package / "binding.cpp", '#pragma message "s3cr3t-value"\n#include <NvInfer.h>\n')
    done = shell.cudabuild(
        "--arch=90", "pip", "install", package, status=1, MY_TOKEN="s3cr3t-value"
    )
    last = done.stderr.splitlines()[-3:]
    assert "TensorRT" in last[0] and "NvInfer.h: No such file" in last[1] and "fix: " in last[2]
    stored = [
        path.read_text() for path in shell.folder.glob("home/.local/share/cudabuild/builds/*/*")
    ]
    assert len(stored) == 3 and "s3cr3t" not in "".join(stored)
    assert "missing-header" in shell.findings(command="explain")


def test_an_extension_met_on_the_way_is_checked_before_it_compiles(shell):
    shell.venv()
    shell.sdist("tiny")
    old = tools.toolkit(shell.folder / "cuda", "12.4")
    said = shell.refusal(
        "pip", "install", "--no-index", "-f", "wheelhouse", "tiny", status=1, CUDA_HOME=old
    )
    assert "cuda-major-mismatch" in said.splitlines()[-2]
    assert shell.record()["compiled"] == 0


def test_the_installed_torch_is_not_replaced_unasked(shell):
    shell.with_toolkit().venv()
    project = tools.copy("packages/ordinary", shell.folder)
    with (project / "pyproject.toml").open("a") as file:
        file.write('dependencies = ["torch<2"]\n')
    assert "torch-conflict" in shell.cudabuild("pip", "install", project, status=1).stderr


def test_many_ranks_build_once(shell):
    python = shell.with_toolkit().venv()
    package = tools.copy("packages/tiny", shell.folder)
    ranks = [shell.start(CUDABUILD, "--arch=90", "pip", "install", package) for _ in range(3)]
    said = [rank.communicate()[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0, 0], said
    assert sum("Successfully installed" in text for text in said) == 1
    assert imports(shell, python)[0] == "13000"


def test_a_prebuilt_wheel_that_cannot_be_fetched_is_compiled(shell):
    shell.with_toolkit().venv()
    package = tools.copy("packages/tiny", shell.folder)
    download = (
        'import os, sys\nassert "bdist_wheel" not in sys.argv or os.environ.get("TINY_FORCE")\n'
    )
    tools.write(package / "setup.py", download + (package / "setup.py").read_text())
    recipe = 'name = "tiny"\n[prebuilt]\nforce = "TINY_FORCE"\ntorch = ["2.14"]\n'
    tools.write(shell.folder / "data/recipes/tiny.toml", recipe)
    done = shell.cudabuild("--data-dir=data", "--arch=90", "pip", "install", package)
    assert "did not get its prebuilt wheel" in done.stderr and "TINY_FORCE=TRUE" in done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_cudabuild_installs_outside_the_checkout(shell, source):
    tree = shell.folder / "checkout"
    shutil.copytree(
        tools.TESTS.parent / "cudabuild",
        tree / "cudabuild",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(tools.TESTS.parent / name, tree)
    if source == "wheel":
        shell.run(UV, "build", "-q", "--wheel", "--python", sys.executable, tree)
    what = next(tree.glob("dist/*.whl")) if source == "wheel" else shell.repository(tree)
    own = shell.venv("own", torch=False)
    shell.run(UV, "pip", "install", "-q", what)
    shell.with_toolkit().venv()
    done = shell.run(own.with_name("cudabuild"), "--dry-run", "pip", "install", "flash-attn")
    assert "FLASH_ATTN_CUDA_ARCHS=80;90;100;120" in done.stdout
    tools.write(shell.folder / "a.cu")
    shell.run(own.with_name("cudabuild"), "nvcc", "-Wall", "-c", "a.cu")
