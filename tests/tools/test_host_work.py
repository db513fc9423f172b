"""Merged files and precompiled headers."""

import json
import shutil

import pytest

from cudabuild._compile.precompiling import opening_includes
from cudabuild._package.merging import merge_digest
from cudabuild._package.recipes import Recipe

from support import tools
from support.tools import write

SETUP = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
import glob
setup(name="many", version="1", cmdclass={"build_ext": BuildExtension},
      ext_modules=[CppExtension("many", sorted(glob.glob("src/*.cpp")), include_dirs=INCLUDE)])
"""
MODULE = """#include <Python.h>
int f0(), f1(), f2(), f3();
PyMODINIT_FUNC PyInit_many() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "many", nullptr, -1, nullptr};
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "total", f0() + f1() + f2() + f3());
  return module;
}
"""


def package(shell, body, include=()):
    tree = shell.folder / "many"
    write(tree / "setup.py", SETUP.replace("INCLUDE", repr(list(map(str, include)))))
    write(tree / "src/module.cpp", MODULE)
    for number in range(4):
        write(tree / f"src/f{number}.cpp", body.replace("N", str(number)))
    shell.with_toolkit().venv()
    return tree


def vouch(shell, tree):
    merge = {"files": "src/*.cpp"}
    digests = json.dumps([merge_digest(Recipe("many", merge=merge), tree)])
    recipe = f'name = "many"\nneeds = []\n[merge]\nfiles = "src/*.cpp"\ndigests = {digests}\n'
    write(shell.folder / "home/.config/cudabuild/recipes/many.toml", recipe)


def install(shell, *words):
    shell.run("rm", "-rf", "many/build")
    shell.cudabuild("--jobs=1", "--no-object-cache", "pip", "install", *words)
    assert shell.run("python", "-c", "import many; print(many.total)", cwd="/").stdout == "6\n"
    return shell.record()


def test_only_a_vouched_source_is_merged_and_never_an_editable_one(shell):
    tree = package(shell, "int fN() { return N; }\n")
    vouch(shell, tree)
    assert install(shell, tree)["compiled"] == 1
    assert install(shell, "-e", tree)["compiled"] == 5
    write(tree / "src/f0.cpp", "int f0() { return 0; }  // edited\n")
    assert install(shell, tree)["compiled"] == 5


def test_a_merged_unit_comes_from_the_cache_in_another_folder(shell):
    tree = package(shell, "int fN() { return N; }\n")
    vouch(shell, tree)
    for folder, cached in ((shutil.copytree(tree, shell.folder / "copy"), 0), (tree, 1)):
        shell.cudabuild("--jobs=1", "pip", "install", folder)
        assert shell.record()["cached"] == cached


def test_a_merge_that_fails_falls_back_to_single_files(shell):
    tree = package(shell, "static int value = N;\nint fN() { return value; }\n")
    vouch(shell, tree)
    record = install(shell, tree)
    assert record["compiled"] == 5 and any(
        "merged unit failed" in change for change in record["changes"]
    )


def test_a_precompiled_header_leaves_the_objects_the_same(shell):
    # A small header of that name, first on the path: the real one takes minutes.
    write(shell.folder / "small/torch/extension.h", "#pragma once\n#include <vector>\n")
    body = "#include <torch/extension.h>\nint fN() { return std::vector<int>(N).size(); }\n"
    tree = package(shell, body, [shell.folder / "small"])
    objects = []
    for switch in ("--pch", "--no-pch"):
        shell.run("rm", "-rf", "many/build")
        shell.cudabuild(
            switch,
            "--jobs=1",
            f"--cache-dir=cache{switch}",
            "python",
            "setup.py",
            "build_ext",
            cwd=tree,
        )
        assert ("precompiled torch/extension.h for 4 files" in shell.record()["changes"]) == (
            switch == "--pch"
        )
        objects.append([path.read_bytes() for path in sorted(tree.glob("build/**/f?.o"))])
    assert objects[0] == objects[1] and len(objects[0]) == 4
    shell.run("rm", "-rf", "many/build")
    write(
        shell.folder / "small/torch/extension.h", "#pragma once\n#include <vector>\nstruct New;\n"
    )
    shell.cudabuild(
        "--jobs=1", "--cache-dir=cache--pch", "python", "setup.py", "build_ext", cwd=tree
    )
    assert shell.record()["cached"] == 1  # only module.cpp: the header counts though precompiled


@pytest.mark.parametrize(
    ("text", "opening"),
    [
        (
            "// c\n#include <vector>\n#include <torch/extension.h>\n",
            ("vector", "torch/extension.h"),
        ),
        ('#include "guarded.h"\n', ("torch/torch.h",)),
        ("#define NDEBUG\n#include <torch/extension.h>\n", ()),
        ('#include "other.h"\n#include <torch/extension.h>\n', ()),
    ],
)
def test_a_header_is_precompiled_only_if_nothing_comes_before_it(tmp_path, text, opening):
    write(tmp_path / "guarded.h", "#ifndef G\n#define G\n#include <torch/torch.h>\n#endif\n")
    write(tmp_path / "other.h", "#define SOMETHING\n")
    assert opening_includes(str(tools.write(tmp_path / "a.cpp", text)), []) == opening
