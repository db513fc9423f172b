"""Our headers, libraries and run paths rank below the user's, and above the system's."""

import subprocess

import pytest

from support.shell import Shell, run_paths
from support.tools import write


def library(folder, name, value):
    folder.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / f"lib{name}.so"]
    subprocess.run(command, input=f"int which() {{ return {value}; }}", text=True, check=True)


@pytest.fixture(scope="module")
def active(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("ranks")).with_toolkit()
    write(shell.folder / "ours/include/nccl.h", "#define NCCL_MAJOR 2\nfrom ours\n")
    library(shell.folder / "ours/lib", "nccl", 1)
    write(shell.folder / "vendor/nccl.h", "from vendor\n")
    library(shell.folder / "vendor", "nccl", 2)
    write(shell.folder / "system/usr/include/nccl.h", "from system\n")
    write(shell.folder / "a.cpp", "#include <nccl.h>\n")
    write(shell.folder / "main.c", "int which();\nint main() { return which(); }\n")
    shell.env["NCCL_ROOT"] = str(shell.folder / "ours")
    shell.plain = dict(shell.env)
    shell.activate("--arch", "90")
    return shell


@pytest.mark.parametrize(
    ("line", "winner"),
    [
        ("$CXX --sysroot=system", "ours"),
        ("g++ --sysroot=system", "ours"),
        ("$CXX --sysroot=system -idirafter /opt", "ours"),
        ("g++ -isystem vendor", "vendor"),
        ("$CXX -I$CUDA_HOME/include -Ivendor", "vendor"),
        ("$CXX -isystem $CUDA_HOME/include -isystem vendor", "vendor"),
        ("$CXX -idirafter vendor", "vendor"),
        ("echo -idirafter vendor >words; $CXX @words", "vendor"),
        ("CPATH=$CPATH:vendor $CXX", "vendor"),
        ("CPLUS_INCLUDE_PATH=$CPLUS_INCLUDE_PATH:vendor $CXX", "vendor"),
        ("nvcc", "ours"),
        ("nvcc -I$CUDA_HOME/include -isystem vendor", "vendor"),
        ("nvcc -Xcompiler -idirafter,vendor", "vendor"),
        ("CPATH=vendor nvcc", "vendor"),
    ],
)
def test_which_header_is_read(active, line, winner):
    assert f"from {winner}" in active.run("sh", "-c", f"{line} -E a.cpp").stdout


def test_the_toolkits_own_headers_keep_their_rank_for_nvcc(active):
    write(active.folder / "stale/cuda.h", "#error stale\n")
    write(active.folder / "b.cpp", "#include <cuda.h>\n")
    assert "cuInit" in active.run("nvcc", "-isystem", "stale", "-E", "b.cpp").stdout


@pytest.mark.parametrize(
    ("line", "winner"),
    [
        ("$CC", "ours/lib"),
        ("$CC -L$CUDA_HOME/lib64 -Lvendor", "vendor"),
        ("LIBRARY_PATH=$LIBRARY_PATH:vendor $CC", "vendor"),
        ("nvcc", "ours/lib"),
        ("LIBRARY_PATH=vendor nvcc -L$CUDA_HOME/lib64", "vendor"),
    ],
)
def test_which_library_is_linked(active, line, winner):
    said = active.run("sh", "-c", f"{line} main.c -lnccl -Xlinker --trace").stdout
    linked = next(name for name in said.split() if "libnccl" in name)
    assert (active.folder / linked).samefile(active.folder / winner / "libnccl.so")


def test_the_users_variables_lose_only_to_a_root_that_they_stated(active):
    user = {"CPATH": "vendor", "LIBRARY_PATH": "vendor", "CMAKE_PREFIX_PATH": "/mine"}
    shell = Shell.__new__(Shell)
    vars(shell).update(vars(active), env={**active.plain, **user})
    line = "g++ -E a.cpp; $CXX -E a.cpp; gcc main.c -lnccl -Wl,--trace; echo $CMAKE_PREFIX_PATH"
    said = shell.cudabuild("sh", "-c", line).stdout
    assert said.count("from vendor") == 2 and "vendor/libnccl.so" in said and "\n/mine:" in said
    said = shell.cudabuild("--root", "nccl=ours", "sh", "-c", line).stdout
    assert said.count("from ours") == 2 and "vendor/libnccl.so" not in said


@pytest.mark.parametrize(
    ("line", "first"),
    [
        ("LD_RUN_PATH=/mine:/too $CC", ["/mine", "/too"]),
        ("LD_RUN_PATH=/mine nvcc", ["/mine"]),
        ("LD_RUN_PATH=/unread $CC -Wl,-rpath,/tests/stubs", ["/tests/stubs"]),
        ("echo -Wl,-rpath,/mine >words; LD_RUN_PATH=/unread $CC @words", ["/mine"]),
        ("LD_RUN_PATH=/unread nvcc -Xlinker -rpath,/tests/stubs", ["/tests/stubs"]),
    ],
)
def test_the_users_run_paths_come_first(active, line, first):
    active.run("sh", "-c", f"{line} main.c -lnccl -o main")
    assert run_paths(active.folder / "main") == [*first, str(active.folder / "ours/lib")]
