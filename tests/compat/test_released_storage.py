"""What a release stored still opens, and its JSON keeps its shape: with nvcc, torch and modules."""

import json
import os
import re
import shlex
import shutil
import sys
import zipfile

import pytest

from support import tools
from support.releases import (
    RELEASES,
    Installation,
    current,
    each_release,
    released,
    shape_differences,
)
from support.shell import Shell
from support.tools import write

RECIPE = """format = 1
name = "my-kernels"
aliases = ["our-kernels"]
markers = ["kernels.mak"]
torch = true
needs = ["cuda", "cudnn"]
compiles_when = ["MY_BUILD_*"]
least_cuda = "99.0"
build_requires = ["packaging"]
extra = "gpu"
source = "git+file:///nowhere/my-kernels.git"
import_name = "my_real_name"
loads = ["my-kernels-cu*"]
runtime_compiles = true
compile_memory_gib = 11
cpu_minutes = 777

[needs_when]
MY_WITH_GDR = ["gdrcopy"]

[tools]
cmake = "99.0"

[variables]
MY_PLACES = "{view} {cuda.root} {cudnn.prefix} {cudnn.include} {cudnn.lib}"
MY_VERSIONS = "{cuda.version} {cudnn.major} {archs.torch} {archs.plain} {archs.bazel}"
MY_CC = "{cc.path}"
MY_ABSENT = "{gdrcopy.root}"

[make_variables]
MY_INCLUDE = "{cudnn.include}"

[archs]
variable = "MY_ARCHS"
supported = ["80", "90"]
least = "80"

[prebuilt]
force = "MY_FORCE_BUILD"
glibc = "2.17"
torch = ["2.4"]
cuda = [12]
machines = ["x86_64"]

[severity]
compiler-mix = "error"

[runtime]
MY_CUDA = "{cuda.root}"

[merge]
files = "csrc/*.cpp"
apart = ["csrc/main.cpp"]
reads = ["csrc/*"]
digests = ["00000000000000000000000000000000"]
unless = ["MY_DEBUG"]

[[expect]]
file = "my_ops*.so"
gpu = true
when = "MY_BUILD_OPS"
unless_off = "MY_OPS"

[[downloads]]
git = "file:///nowhere/cutlass.git"

[[downloads]]
url = "file:///nowhere/nvcc-{machine}.tar.xz"
into = "MY_HOME/nvcc"
cuda = ["12.4"]
"""
PROGRAM = """#include <cstdio>
#include "answer.h"
__global__ void kernel() {}
int main() { std::printf("%d\\n", ANSWER); }
"""
CMAKE_LISTS = """cmake_minimum_required(VERSION 3.20)
project(demo LANGUAGES CXX CUDA)
add_executable(demo demo.cu host.cpp)
target_compile_options(demo PRIVATE -Wall)  # plain nvcc refuses this
"""
# Unlike tiny's own, this does not import torch, which takes seconds in each build.
SETUP_PY = """import os, subprocess, sys
from setuptools import Extension, setup

cuda = os.environ["CUDA_HOME"]
if "bdist_wheel" in sys.argv:
    arch = "-arch=sm_" + os.environ["TORCH_CUDA_ARCH_LIST"][:3].replace(".", "")
    subprocess.check_call([f"{cuda}/bin/nvcc", arch, "-Xcompiler=-fPIC", "-c", "kernel.cu"])
tiny = Extension("tiny", ["binding.cpp"], [f"{cuda}/include"], extra_objects=["kernel.o"])
tiny.libraries, tiny.library_dirs = ["cudart"], [f"{cuda}/lib64"]
setup(name="tiny", version="1.0", ext_modules=[tiny])
"""
CACHE = "home/.cache/cudabuild"
INSTALL_TINY = ["TINY_BUILD_ALL=1", "pip", "install", "--no-index", "-f", "wheelhouse", "tiny"]


def read_stamp(shell):
    return json.loads((shell.site / "tiny-1.0.dist-info/cudabuild.json").read_text())


def set_answer(shell, answer):
    write(shell.folder / "source/answer.h", f"#define ANSWER {answer}\n")


def without_views(text):
    """Views are named by their content, so that each version has its own."""
    return re.sub(r"/views/\w+", "/views/VIEW", text)


@each_release
def test_a_recipe_with_every_key_has_the_same_effects(shell, release):
    shell.with_toolkit().venv()
    write(shell.folder / "home/.config/cudabuild/recipes/mine.toml", RECIPE)
    write(shell.folder / "tree/kernels.mak")
    info = shell.site / "my_kernels-1.0.dist-info"
    write(info / "METADATA", "Metadata-Version: 2.1\nName: my-kernels\nVersion: 1.0\n")
    write(shell.site / "my_real_name.py", "raise ImportError('imported by its real name')")
    shell.env |= {"CUDABUILD_ARCH": "86,90", "MY_BUILD_OPS": "1"}

    def effects(version):
        install = ["--dry-run", "pip", "install", "--upgrade", "our_kernels"]
        plan = version.json("run", *install, MY_WITH_GDR=1, CC="gcc-11", CXX="g++")
        make = version.json("run", "--dry-run", "make", "-C", "tree")
        job = version.run("submit", "--print", "--ignore=all", "--jobs=2", *install[1:]).stdout
        verified = version.findings("verify", "my-kernels")
        return {
            "variables": {n: without_views(v) for n, v in plan["env"].items() if n[:3] == "MY_"},
            "errors": {f["code"] for f in plan["findings"] if f["severity"] == "error"},
            "has_extra": "[gpu]" in plan["steps"][-1]["command"][-1],
            "make": [word for word in make["steps"][-1]["command"] if word.startswith("MY_")],
            "job_has_memory": int(re.search(r"--mem=(\d+)M", job)[1]) >= 2 * 11 * 1024,
            "job_has_time": int(re.search(r"--time=(\d+)\n", job)[1]) >= 777 / 2,
            "verify": set(verified),
            "imported": "by its real name" in verified["import-fails"]["message"],
            "when_off": "cuda-too-old" in version.findings("run", *install, MY_BUILD_OPS=0),
            "ops_off": "not-compiled"
            in version.findings("verify", "--no-import", "my-kernels", MY_OPS=0),
        }

    old = effects(released(shell, release))
    assert old["variables"]["MY_ARCHS"] == "80;90" and old["make"]
    assert old["errors"] >= {"cuda-too-old", "compiler-mix", "wrong-package", "tool-too-old"}
    assert old["has_extra"] and old["imported"] and old["job_has_memory"] and old["job_has_time"]
    assert effects(current(shell)) == old


@each_release
def test_json_for_a_whole_toolchain_keeps_its_keys_and_types(shell, release):
    shell.venv()
    shell.use_modules("lmod")
    shell.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    shell.modulefile("nccl/2", f"setenv NCCL_HOME {tools.WHEELS}/nccl")
    write(shell.folder / "cudabuild.toml", 'module = ["cuda/13.0", "nccl/2"]\narch = 90\n')
    old, new = released(shell, release), current(shell)
    for words in (
        ["env"],
        ["doctor", "apex"],
        ["run", "--dry-run", "pip", "install", "flash-attn"],
    ):
        before, after = old.json(*words), new.json(*words)
        assert shape_differences(before, after) == []
        assert after["modules"] == before["modules"] == ["cuda/13.0", "nccl/2"]
        assert after["archs"] == before["archs"] == ["9.0"]
    assert new.json("env", "--module", "nccl/2")["modules"] == ["nccl/2"]
    assert new.json("env", CUDABUILD_MODULE="cuda/13.0")["modules"] == ["cuda/13.0"]


@each_release
def test_an_environment_that_the_release_exported_is_taken_back(shell, release):
    shell.with_toolkit().venv()
    new = current(shell)
    expected = new.json("env", "--arch=80")
    exporting = shlex.join([*map(str, released(shell, release).program), "env", "--arch=90"])
    shell.adopt(shell.run("bash", "-c", f'eval "$({exporting})"; env -0').stdout)
    assert "/views/" in shell.env["CUDA_HOME"] and "9.0" in shell.env["TORCH_CUDA_ARCH_LIST"]
    assert new.json("env")["archs"] != ["9.0"]
    report = new.json("env", "--arch=80")
    assert report["components"] == expected["components"]
    assert report["compilers"] == expected["compilers"]
    for name in ("PATH", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST"):
        assert report["env"][name] == expected["env"][name]


@each_release
def test_an_old_build_folder_rebuilds_once_its_release_is_deleted(shell, release):
    shell.with_toolkit().env["CUDABUILD_ARCH"] = "90"
    write(shell.folder / "source/demo.cu", PROGRAM)
    host = write(shell.folder / "source/host.cpp", '#include "answer.h"\nint host = ANSWER;\n')
    write(host.with_name("CMakeLists.txt"), CMAKE_LISTS)
    set_answer(shell, 1)
    old, new = Installation(shell, release), current(shell)
    old.run("cmake", "-S", "source", "-B", "build")
    old.run("make", "-C", "build")
    assert "/views/" in (shell.folder / "build/CMakeCache.txt").read_text()
    old.delete()

    set_answer(shell, 2)
    assert "keeps the toolchain" in new.run("make", "-C", "build").stderr
    assert shell.run("build/demo").stdout == "2\n"
    new.run("cmake", "-S", "source", "-B", "build")
    new.run("cache", "prune")
    new.run("cache", "clear")
    set_answer(shell, 3)
    shell.run("env", "-i", "PATH=/usr/bin:/bin", "make", "-C", "build")
    assert shell.run("build/demo").stdout == "3\n"


@each_release
def test_an_old_object_cache_gives_no_stale_object(shell, release):
    shell.with_toolkit().env["CUDABUILD_ARCH"] = "90"
    source = '#include "answer.h"\nextern const int answer = ANSWER;\n'
    write(shell.folder / "source/answer.cu", source)
    write(shell.folder / "Makefile", "answer.o:\n\tnvcc -c source/answer.cu -o answer.o\n")
    old, new = released(shell, release), current(shell)

    def compile_answer(version, letters):
        set_answer(shell, int.from_bytes(letters, sys.byteorder))
        version.run("make", "-B")
        return (shell.folder / "answer.o").read_bytes()

    assert b"OLD1" in compile_answer(old, b"OLD1")
    before, after = old.json("cache"), new.json("cache")
    assert before["sizes"]["objects"] > 0
    assert (after["hits"], after["misses"]) == (before["hits"], before["misses"]) == (0, 1)
    assert b"OLD1" in compile_answer(new, b"OLD1")
    assert b"NEW2" in compile_answer(new, b"NEW2")


@each_release
def test_old_facts_give_the_same_toolchain_as_none(shell, release):
    shell.with_toolkit().venv()
    released(shell, release).run("env")
    assert list(shell.folder.glob(f"{CACHE}/facts-*/*"))
    env = ["env", "--memory=4G"]  # the free memory changes, and is among the reasons
    with_old_facts = current(shell).json(*env)
    shutil.rmtree(shell.folder / CACHE)
    assert current(shell).json(*env) == with_old_facts


@pytest.fixture(scope="module", params=RELEASES)
def installed(request, tmp_path_factory):
    """A shell in which a release has installed `tiny` from its sdist, and that build's record."""
    shell = Shell(tmp_path_factory.mktemp("installed"))
    shell.with_toolkit().venv()
    tree = tools.copy("packages/tiny", shell.folder / "trees")
    write(tree / "setup.py", SETUP_PY)
    write(tree / "PKG-INFO", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
    shutil.make_archive(shell.folder / "wheelhouse/tiny-1.0", "gztar", tree.parent, tree.name)
    # The recipe ties the wheel to torch, and puts these variables in its stamp.
    recipe = 'name = "tiny"\ntorch = true\ncompiles_when = ["TINY_BUILD_*"]\n'
    write(shell.folder / "home/.config/cudabuild/recipes/tiny.toml", recipe)
    released(shell, request.param).run("--arch=90", *INSTALL_TINY)
    return shell, request.param, shell.record()


@pytest.mark.xdist_group("released-wheel")
def test_an_old_stamp_still_tells_what_a_wheel_was_built_for(installed, tmp_path):
    shell, release, _ = installed
    old, new = released(shell, release), current(shell)
    wheel = min(shell.folder.glob(f"{CACHE}/wheels-*/**/*.whl"), key=os.path.getmtime)
    assert new.findings("verify", "--arch=90", wheel, status=0) == {}
    assert list(new.findings("verify", "--arch=80", wheel, status=1)) == ["arch-not-covered"]

    other = Shell(tmp_path)
    python = other.venv(torch=False)
    tools.torch_files(other.site, "2.9.0+cu130", "13.0")
    with zipfile.ZipFile(wheel) as file:
        file.extractall(other.site)
    for operands in ([], [wheel]):
        before = old.json("verify", "--python", python, *operands, status=1)
        after = new.json("verify", "--python", python, *operands, status=1)
        assert shape_differences(before, after) == []
        fixes = [
            next(f["fix"] for f in report["findings"] if f["code"] == "built-for-other-torch")
            for report in (before, after)
        ]
        assert all("TINY_BUILD_ALL=1" in fix for fix in fixes)


@pytest.mark.xdist_group("released-wheel")
def test_an_old_wheel_cache_gives_no_wrong_wheel(installed):
    shell, _, old_record = installed
    old_stamp = read_stamp(shell)
    new = current(shell)
    shell.venv("same-gpu")
    new.run("--arch=90", *INSTALL_TINY)  # from the old entry or not
    assert shell.run("python", "-c", "import tiny; print(tiny.optimised)").stdout == "1\n"
    new.run("verify", "--no-import", "--arch=90", "tiny")

    shell.venv("other-gpu")
    new.run("--arch=80", *INSTALL_TINY)
    new.run("verify", "--no-import", "--arch=80", "tiny")
    assert shell.record()["wheels_reused"] == []
    assert shape_differences(old_record, shell.record()) == []
    assert shape_differences(old_stamp, read_stamp(shell)) == []
