"""--debug and --lineinfo reach every compile, and rebuild what they must and no more."""

import json
import subprocess

import pytest

from support import tools
from support.shell import UV
from support.tools import write

KERNEL = "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }\n"
MAIN = """#include <stdio.h>
int main() {
#ifdef __OPTIMIZE__
  printf("fast");
#endif
}
"""
# All that stands in a debugger's way, and with -Werror.
NVCC_FLAGS = "-arch=sm_90 --no-compress -O3 -Xptxas -O3,-v -Xcompiler -O2 -Werror all-warnings"
MAKEFILE = f"""app: k.o main.o
\tnvcc -nodlink -Xlinker -s k.o main.o -o app
k.o: k.cu
\tnvcc {NVCC_FLAGS} -c k.cu
main.o: main.c
\t$(CC) -O2 -Werror -Wp,-D_FORTIFY_SOURCE=2 -c main.c
"""


def gpu_debug_info(path):
    """By the sections that ptxas has put into the code for the GPU."""
    data = path.read_bytes()
    if b".nv_debug_info_reg_sass" in data:
        return "debug"
    return "lineinfo" if b".nv_debug_line_sass" in data else ""


def has_host_symbols(path):
    return ".debug_info" in subprocess.check_output(["readelf", "-S", path], text=True)


@pytest.fixture
def tree(shell):
    shell.with_toolkit().env |= {"CUDABUILD_ARCH": "90", "NVCC_APPEND_FLAGS": "--no-compress"}
    shell.env["PATH"] += f":{tools.CUDA}/bin"
    write(shell.folder / "k.cu", KERNEL)
    write(shell.folder / "main.c", MAIN)
    return shell


def test_make_rebuilds_what_each_bears_on(tree):
    write(tree.folder / "Makefile", MAKEFILE)
    app = tree.folder / "app"
    assert "cudabuild: built app, with GPU code for sm_90" in tree.cudabuild("make").stderr
    assert (gpu_debug_info(app), has_host_symbols(app)) == ("", False)

    done = tree.cudabuild("--lineinfo", "make")
    assert "for a change of --lineinfo" in done.stderr and "main.c" not in done.stdout
    assert gpu_debug_info(app) == "lineinfo" and tree.run("./app").stdout == "fast"

    done = tree.cudabuild("--debug", "make")
    assert "warning" not in done.stderr and "(--debug)" in done.stderr
    assert (gpu_debug_info(app), has_host_symbols(app)) == ("debug", True)
    assert tree.run("./app").stdout == ""
    assert "up to date" in tree.cudabuild("--debug", "make").stdout

    assert "-c k.cu" in tree.run("make", "-n").stdout  # plain make must not keep the slow code
    tree.cudabuild("make")
    assert (tree.record()["compiled"], tree.record()["cached"]) == (0, 2)
    assert gpu_debug_info(app) == "" and tree.run("./app").stdout == "fast"


def test_what_debug_cannot_reach_is_named(tree):
    rules = "app: main.o\n\t$(CC) -Wl,-O1,--strip-all main.o -o app\nmain.o: main.c\n"
    write(tree.folder / "Makefile", rules + "\tgcc -c main.c\n")
    tree.run("make")
    assert "--debug reached no compile" in tree.cudabuild("--debug", "make").stderr
    assert "--debug did not reach main.o" in tree.cudabuild("--debug", "make", "-B").stderr
    assert ".symtab" in tree.run("readelf", "-S", "app").stdout
    said = tree.cudabuild("--debug", "nvcc", "-dlto", "-arch=sm_90", "-dc", "k.cu").stderr
    assert "device LTO only gets line numbers" in said


def test_a_cmake_folder_follows_under_ninja(tree):
    project = "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nadd_executable(app main.c)\n"
    write(tree.folder / "CMakeLists.txt", project)
    said = tree.cudabuild("--debug", "cmake", "-B", "b", "-GNinja", "-DCMAKE_BUILD_TYPE=Release")
    assert "--debug" not in said.stderr
    for options, prints in (([], "fast"), (["--debug"], "")):
        tree.cudabuild(*options, "cmake", "--build", "b")
        assert tree.run("b/app").stdout == prints


def test_an_installed_package_is_rebuilt_and_not_served_the_other_wheel(tree):
    tree.venv()
    links = ["--no-index", "--find-links", tree.sdist("quick").parent]
    install = ["pip", "install", "--no-build-isolation", *links, "quick"]

    def installed():
        stamp = json.loads(next(tree.site.glob("quick-*/cudabuild.json")).read_text())
        assert stamp["debug_info"] == gpu_debug_info(next(tree.site.glob("quick.*.so")))
        return stamp["debug_info"]

    said = tree.cudabuild(UV, *install).stderr
    assert said.endswith("built and verified quick 1.0, with GPU code for sm_90\n")
    assert installed() == ""
    said = tree.cudabuild("--debug", *install).stderr
    assert "rebuilding quick: it was built without --debug" in said and installed() == "debug"


def test_a_project_with_cuda_and_no_torch_gets_it_and_an_ordinary_package_does_not(tree):
    """The installer keeps the wheel of the latter, and would serve it to every later install."""
    project = tools.copy("packages/quick", tree.folder)
    script = (project / "setup.py").read_text().replace("import torch", "pass")
    write(project / "setup.py", script)
    needs = (
        "dependencies = ['p']\n[tool.uv.sources]\np = {path = '../p'}\n[tool.uv]\npackage = true"
    )
    write(project / "pyproject.toml", f"[project]\nname = 'quick'\nversion = '1.0'\n{needs}\n")
    module = "from setuptools import *\nsetup(name='p', ext_modules=[Extension('p', ['p.c'])])\n"
    write(tree.folder / "p/setup.py", module)
    write(tree.folder / "p/p.c", "#ifndef __OPTIMIZE__\n#error slow\n#endif\n")
    for options, expected in (
        (["--debug", "--compile-commands"], "debug"),
        (["--lineinfo"], "lineinfo"),
    ):
        said = tree.cudabuild(*options, UV, "sync", cwd=project).stderr
        assert "built quick 1.0 (not verified), with GPU code for sm_90" in said
        assert "not rebuilt" not in said
        assert gpu_debug_info(next(project.glob("quick.*.so"))) == expected
    assert [path.parent for path in tree.folder.glob("*/compile_commands.json")] == [project]


def test_setup_py_and_pip_agree_on_what_a_tree_was_built_with(tree):
    tree.venv()
    extension = f"Extension('p', ['p.c'], ['{tools.TORCH_SITE}/torch/include'])"
    script = f"from setuptools import *\nif False: import torch\nsetup(ext_modules=[{extension}])"
    write(tree.folder / "p/setup.py", script)
    write(tree.folder / "p/p.c")
    write(tree.folder / "p/k.cu")
    tree.cudabuild("--no-verify", "python", "setup.py", "build", cwd=tree.folder / "p")
    said = tree.cudabuild("--no-verify", "--debug", "pip", "install", "./p").stderr
    assert "for a change of --debug\n" in said
