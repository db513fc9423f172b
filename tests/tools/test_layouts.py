"""Finding components, however a site lays them out and names them."""

import os

import pytest

from support import tools
from support.tools import cublas, cudnn, link, nccl, toolkit, write


def components(shell, *words, **variables):
    return shell.json("env", *words, **variables)["components"]


@pytest.mark.parametrize(
    "variable", ["CUDNN_ROOT", "EBROOTCUDNN", "CUDNN_DIR", "TACC_CUDNN_DIR", "OLCF_CUDNN_ROOT"]
)
def test_any_spelling_of_a_root_is_exported_in_every_spelling(shell, variable):
    root = cudnn(shell.folder / "a b/cudnn", "9.5.1")
    result = shell.with_toolkit().json("env", **{variable: f"{root}/."})
    assert result["components"]["cudnn"]["root"] == str(root)
    assert result["components"]["cudnn"]["version"] == "9.5.1"
    assert {result["env"][name] for name in ("CUDNN_PATH", "CUDNN_HOME", "CUDNN_ROOT")} == {
        str(root)
    }
    assert os.path.samefile(
        result["env"]["CUDA_HOME"] + "/include/cudnn.h", root / "include/cudnn.h"
    )


@pytest.mark.parametrize(
    ("include", "lib"),
    [
        ("include", "lib"),
        ("include", "lib64"),
        ("targets/x86_64-linux/include", "targets/x86_64-linux/lib"),
        ("targets/sbsa-linux/include", "targets/sbsa-linux/lib"),
        ("include", "lib/x86_64-linux-gnu"),
    ],
)
def test_toolkit_layouts_become_the_classic_one(shell, include, lib):
    root = toolkit(shell.folder / "cuda/none", "12.4", include, lib)
    result = shell.json("env", PATH=f"{root}/bin:/usr/bin")
    assert result["components"]["cuda"]["root"] == str(root)
    assert result["components"]["cuda"]["version"] == "12.4"
    assert os.path.samefile(
        result["env"]["CUDA_HOME"] + "/lib64/libcudart.so", root / lib / "libcudart.so.12"
    )


def test_hpc_sdk(shell):
    sdk = shell.folder / "Linux_x86_64/24.5"
    toolkit(sdk / "cuda/11.8", "11.8")
    toolkit(sdk / "cuda/12.4", "12.4")
    cublas(sdk / "math_libs/12.4")
    nccl(sdk / "comm_libs/12.4/nccl")
    link(sdk / "compilers/bin/nvcc", tools.NVCC)
    found = components(shell, PATH=f"{sdk}/compilers/bin:/usr/bin")
    assert found["cuda"]["root"] == str(sdk / "cuda/12.4")
    assert found["cublas"]["root"] == str(sdk / "math_libs/12.4")
    assert found["nccl"]["root"] == str(sdk / "comm_libs/12.4/nccl")


def test_unpacked_deb_with_suffixed_headers_only(shell):
    multiarch = {"include": "include/x86_64-linux-gnu", "lib": "lib/x86_64-linux-gnu"}
    root = cudnn(shell.folder / "usr", suffix="_v9", **multiarch)
    result = shell.with_toolkit().json("env", LD_LIBRARY_PATH=root / multiarch["lib"])
    assert result["components"]["cudnn"]["root"] == str(root)
    for file in ("include/cudnn.h", "include/cudnn_version.h", "lib/libcudnn.so"):
        assert os.path.exists(f"{result['env']['CUDNN_PATH']}/{file}")


def test_nccl_source_tree_and_separate_folders(shell):
    nccl(shell.folder / "src/build")
    assert components(shell, NCCL_HOME=shell.folder / "src")["nccl"]["root"].endswith("src/build")
    cudnn(shell.folder, include="headers", lib="binaries")
    apart = {
        "CUDNN_INCLUDE_DIR": shell.folder / "headers",
        "CUDNN_LIB_DIR": shell.folder / "binaries",
    }
    result = shell.json("env", **apart)
    assert result["components"]["cudnn"]["lib"] == str(shell.folder / "binaries")
    assert "unusable-variable" not in [finding["code"] for finding in result["findings"]]


def test_conda_prefix_lends_only_cudas_files(shell):
    prefix = toolkit(
        shell.folder / "env", "12.4", "targets/x86_64-linux/include", "targets/x86_64-linux/lib"
    )
    cudnn(prefix)
    write(prefix / "include/zlib.h")
    result = shell.json("env", CONDA_PREFIX=prefix)
    assert result["components"]["cudnn"]["root"] == str(prefix)
    assert not os.path.exists(result["env"]["CUDA_HOME"] + "/include/zlib.h")


@pytest.mark.parametrize("script", ['exec {} "$@"', 'real={}\nexec "$real" -DFROM_SITE "$@"'])
def test_nvcc_behind_a_wrapper(shell, script):
    write(shell.folder / "bin/nvcc", "#!/bin/sh\n" + script.format(tools.NVCC), executable=True)
    shell.env["PATH"] += f":{shell.folder}/bin"
    assert components(shell)["cuda"]["root"] == str(tools.CUDA)
    write(shell.folder / "a.cu", "#ifdef FROM_SITE\nsite_flag\n#endif\n")
    assert ("site_flag" in shell.cudabuild("nvcc", "-E", "a.cu").stdout) == ("FROM_SITE" in script)


def test_order_is_flag_variable_module_target(site):
    site.venv()
    roots = {name: cudnn(site.folder / name, "8.9.7") for name in ("flag", "variable", "module")}
    site.modulefile("cudnn/8", f"set root {roots['module']}", "prepend-path CPATH $root/include")
    assert "wheels" in components(site)["cudnn"]["origin"]
    site.module("load", "cudnn/8")
    assert components(site)["cudnn"]["origin"] == "module cudnn/8"
    site.env["CUDNN_DIR"] = str(roots["variable"])
    assert components(site)["cudnn"]["origin"] == "variable CUDNN_DIR"
    assert components(site, "--root", f"cudnn={roots['flag']}")["cudnn"]["root"] == str(
        roots["flag"]
    )


def test_torch_keeps_its_own_cudnn_unless_a_flag_overrides(shell):
    shell.venv()
    root = cudnn(shell.folder / "cudnn", "9.1.0")
    result = shell.json("env", CUDNN_ROOT=root)
    assert result["components"]["cudnn"]["root"] == str(tools.WHEELS / "cudnn")
    assert "torch loads its own libcudnn.so.9" in result["notes"][0]
    assert components(shell, f"--root=cudnn={root}")["cudnn"]["version"] == "9.1.0"


def test_a_dead_variable_is_reported_and_passed_over(shell):
    result = shell.json("env", CUDA_HOME="/no/such", CUDA_PATH=f":{tools.CUDA}")
    assert result["components"]["cuda"]["root"] == str(tools.CUDA)
    assert [f["fix"] for f in result["findings"]] == ["unset CUDA_HOME"]
    shell.env["CUDA_HOME"] = "/no/such"
    shell.mend("unusable-variable", "env")
    assert "holds no cuDNN" in shell.refusal("--root", "cudnn=/no/such", "env")
    assert "did you mean cudnn" in shell.refusal("--root", "cudn=/usr", "env")


def test_a_toolkit_named_by_a_setting_need_not_have_every_part(shell):
    found = components(shell, f"--root=cuda={tools.CUDA}")
    assert found["cuda"]["origin"] == "--root" and "cublas" not in found


def test_parts_of_another_cuda_major_are_not_mixed_in(shell):
    shell.venv()
    assert "cublas" not in components(shell, CUDA_HOME=toolkit(shell.folder / "cuda", "12.4"))
    assert "cublas" in components(shell.with_toolkit())


def test_driver_headers_are_found_at_any_level(shell):
    write(shell.folder / "rpm/usr/include/uapi/rdma/hfi/hfi1_user.h")
    for level in ("rpm", "rpm/usr", "rpm/usr/include", "rpm/usr/include/uapi"):
        found = components(shell, "--root", f"hfi1={level}")
        assert found["hfi1"]["include"] == str(shell.folder / "rpm/usr/include/uapi")


def test_a_host_librarys_headers_are_system_headers(shell):
    write(shell.folder / "mpi/include/mpi.h", "static int unused;\n")
    write(shell.folder / "mpi/lib/libmpi.so")
    write(shell.folder / "a.c", "#include <mpi.h>\n")
    shell.cudabuild("sh", "-c", "$CC -Wall -Werror -c a.c", MPI_ROOT=shell.folder / "mpi")
    assert (shell.folder / "a.o").exists()


def test_a_view_mends_itself(shell):
    home = shell.with_toolkit().json("env")["env"]["CUDA_HOME"]
    for name in ("include/cuda.h", "bin/nvcc", "lib64/stubs/libcuda.so", "shim/start.py"):
        os.unlink(f"{home}/{name}")
    write(shell.folder / "a.cu", "#include <cuda.h>\nint main() { return cuInit(0); }\n")
    shell.cudabuild("nvcc", "a.cu", "-lcuda")
    assert "libcuda.so.1" in shell.run("readelf", "-d", "a.out").stdout
