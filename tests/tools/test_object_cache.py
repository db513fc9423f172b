"""Never a stale object: each change must miss, and a copy elsewhere must hit."""

import json
import shutil
import time

import pytest

from support import tools
from support.shell import CUDABUILD
from support.tools import write

SOURCE = """#include "own.h"
#include <library.h>
#ifdef __CUDA_ARCH__
#include "device.h"
#else
int host_only = 1;
#endif
"""
NVCC = "nvcc -c a.cu -Ifirst -isystem system -MMD -MF a.d -Xcompiler -O1"


@pytest.fixture
def tree(shell):
    shell.with_toolkit()
    for name in ("own.h", "device.h", "system/library.h", "first/other.h"):
        write(shell.folder / "src" / name, "// first\n")
    write(shell.folder / "src/a.cu", SOURCE)
    write(shell.folder / "src/a.cpp", SOURCE)
    return shell.folder / "src"


def is_hit(shell, tree, line=NVCC, *options, **variables):
    time.sleep(0.02)
    (tree / "a.o").unlink(missing_ok=True)
    shell.cudabuild(*options, "sh", "-c", line, cwd=tree, **variables)
    assert (tree / "a.o").stat().st_size
    return shell.record()["cached"] == 1


def test_each_change_misses_for_nvcc(shell, tree):
    assert not is_hit(shell, tree)
    assert is_hit(shell, tree)
    assert "system/library.h" in (tree / "a.d").read_text()
    for name in ("own.h", "device.h", "system/library.h", "first/library.h"):
        write(tree / name, "// second\n")
        assert not is_hit(shell, tree), name
    write(tree / "a.cu", SOURCE.replace("host_only = 1", "host_only = 2"))
    assert not is_hit(shell, tree)
    for line in (f"{NVCC} -DV=1", NVCC.replace("-O1", "-O2")):
        assert not is_hit(shell, tree, line), line
    for variables in (
        {"NVCC_APPEND_FLAGS": "-DV=7"},
        {"NVCC_PREPEND_FLAGS": "-DV=8"},
        {"CXX": "g++-11"},
    ):
        assert not is_hit(shell, tree, **variables), variables
    other = shell.folder / "other-toolkit"
    shell.run("cp", "-as", tools.CUDA, other)
    assert not is_hit(shell, tree, CUDA_HOME=other)
    assert is_hit(shell, tree)


def test_the_host_compiler_hits_in_another_folder_and_sees_system_headers(shell, tree):
    line = '$CXX -c "$PWD/a.cpp" -isystem "$PWD/system" -MMD'
    assert not is_hit(shell, tree, line)
    copy = shutil.copytree(tree, shell.folder / "else where")
    assert is_hit(shell, copy, line)
    assert "else\\ where/own.h" in (copy / "a.d").read_text()
    write(copy / "system/library.h", "int changed;\n")
    assert not is_hit(shell, copy, line)


@pytest.mark.parametrize(
    "line", ['$CXX -c a.cpp -Isystem -DHERE="$PWD"', "$CXX -c a.cpp -Isystem -g"]
)
def test_an_object_that_names_its_folder_is_not_moved(shell, tree, line):
    assert not is_hit(shell, tree, line)
    assert not is_hit(shell, shutil.copytree(tree, shell.folder / "copy"), line)


def test_the_same_torch_hits_in_another_venv_and_another_torch_misses(shell, tree):
    def compiles_in(name, version):
        shell.venv(name, torch=False)
        tools.torch_files(shell.site, version, cuda="13.0")
        write(shell.site / "torch/include/library.h")
        return is_hit(shell, tree, f"$CXX -c a.cpp -I{shell.site}/torch/include")

    assert [compiles_in("a", "2.9.0"), compiles_in("b", "2.9.0"), compiles_in("c", "2.9.1")] == [
        False,
        True,
        False,
    ]


def test_warnings_are_replayed(shell, tree):
    write(tree / "a.cpp", "#warning mind this\n")
    assert not is_hit(shell, tree, "$CXX -c a.cpp")
    assert "mind this" in shell.cudabuild("sh", "-c", "$CXX -c a.cpp", cwd=tree).stderr
    assert shell.record()["cached"] == 1


def test_a_damaged_cache_or_none_costs_only_speed(shell, tree):
    line = "$CXX -c a.cpp -Isystem"
    is_hit(shell, tree, line)
    objects = shell.folder / "home/.cache/cudabuild/objects"
    for path in filter(lambda path: path.is_file(), objects.rglob("*")):
        path.write_bytes(path.read_bytes()[:20])
    assert not is_hit(shell, tree, line)
    shutil.rmtree(objects)
    write(objects, "not a folder")
    assert not is_hit(shell, tree, line)
    said = [shell.cudabuild("--ccache=/none", "sh", "-c", line, cwd=tree).stderr for _ in range(2)]
    assert ["there is no ccache" in text for text in said] == [True, False]


@pytest.mark.namespaces
def test_a_full_home_costs_only_speed(shell, tree):
    fill = "mount -t tmpfs -o size=64k none $HOME; mkdir $HOME/.cache; cat /dev/zero >$HOME/full"
    build = f"{CUDABUILD} nvcc -Wall -c a.cu -Isystem"
    shell.run("unshare", "-rm", "sh", "-c", f"{fill}; {build}", cwd=tree, TMPDIR=shell.folder)
    assert (tree / "a.o").stat().st_size


def test_a_failed_build_leaves_its_objects_and_a_shared_cache_is_only_read(shell, tree):
    line = "$CXX -c a.cpp -Isystem"
    shell.cudabuild("--cache-dir=../site", "sh", "-c", f"{line} && false", cwd=tree, status=1)
    before = sorted((shell.folder / "site").rglob("*"))
    assert is_hit(shell, tree, line, "--shared-cache=../site")
    assert not is_hit(shell, tree, f"{line} -O2", "--shared-cache=../site")
    assert sorted((shell.folder / "site").rglob("*")) == before


def test_cache_shows_prunes_and_clears(shell, tree):
    shell.env["CUDABUILD_CACHE_DIR"] = str(shell.folder / "moved")
    for _ in range(2):
        is_hit(shell, tree, "$CXX -c a.cpp -Isystem")
    write(shell.folder / "moved/wheels-v1/key/variant/big.whl", "x" * 4096)
    shown = shell.json("cache")
    assert (shown["hits"], shown["misses"], shown["sizes"]["wheels"]) == (1, 1, 4096)
    assert (
        json.loads(shell.cudabuild("--cache-size=4K", "cache", "prune", "--format=json").stdout)[
            "sizes"
        ]["wheels"]
        == 0
    )
    assert shell.json("cache", "clear")["sizes"]["objects"] == 0
