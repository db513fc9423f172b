"""Real Lmod and real Environment Modules."""

import pytest

from support import tools
from support.tools import cudnn, toolkit


def test_module_flag_loads_for_one_build(site):
    site.modulefile("cuda/13.0", f"setenv SITE_CUDA_ROOT {tools.CUDA}", "setenv ODD {it's $x}")
    assert site.json("env", "--module", "cuda")["components"]["cuda"]["origin"].startswith(
        "module cuda/13.0"
    )
    assert site.cudabuild("--module", "cuda/13.0", "printenv", "ODD").stdout == "it's $x\n"
    assert "cannot load the module nope" in site.refusal("--module", "nope", "true")
    assert "not a module's name" in site.refusal("--module", "a;b", "true")


def test_a_users_value_beats_the_modules_value_of_the_same_variable(site):
    site.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    site.module("load", "cuda")
    mine = toolkit(site.folder / "mine")
    found = site.json("env", CUDA_HOME=mine)["components"]["cuda"]
    assert (found["root"], found["origin"]) == (str(mine), "variable CUDA_HOME")


def test_version_3_2_variables(shell):
    root = cudnn(shell.folder / "cudnn")
    shell.modulefile("cudnn/9", f"prepend-path LD_LIBRARY_PATH {root}/lib")
    file = str(shell.modulepath / "cudnn/9")
    state = {"LOADEDMODULES": "cudnn/9", "_LMFILES_000": file[:9], "_LMFILES_001": file[9:]}
    found = shell.json("env", LD_LIBRARY_PATH=root / "lib", **state)["components"]
    assert found["cudnn"]["origin"] == "module cudnn/9"


def test_env_can_be_evaluated_again_after_a_swap(site):
    for version in ("12.4", "13.0"):
        site.modulefile(
            f"cuda/{version}", f"prepend-path PATH {toolkit(site.folder / version, version)}/bin"
        )
    site.module("load", "cuda/12.4")
    site.activate()
    site.module("swap", "cuda/12.4", "cuda/13.0")
    result = site.json("env")
    assert result["components"]["cuda"]["version"] == "13.0"
    assert result["env"]["PATH"].count("/views/") == 1


def offer_toolkits(site):
    site.venv(torch=False)
    tools.torch_files(site.site, cuda="12.4")
    for version in ("11.8.0", "12.4.1", "12.6.0", "13.0.0"):
        root = toolkit(site.folder / version, version[:4])
        site.modulefile(f"cuda/{version}", f"setenv CUDA_HOME {root}")


@pytest.mark.parametrize("into", ["bash", "tcsh", "fish"])
def test_the_fix_names_the_module_that_fits(site, into):
    offer_toolkits(site)
    site.module("load", "cuda/13.0.0")
    fix = site.mend("cuda-major-mismatch", "doctor", into=into)
    assert fix == "module swap cuda/13.0.0 cuda/12.4.1"
    assert site.findings() == {}


@pytest.mark.parametrize(
    ("options", "variable"),
    [
        ([], "CUDA_PATH={}"),
        ([], "CUDABUILD_ROOT=cuda={}"),
        (["--root=cuda=13.0.0", "--jobs=3"], ""),
        (["--module=cuda/13.0.0", "--jobs=3"], ""),
    ],
)
def test_the_fix_clears_what_would_outrank_the_module(site, options, variable):
    offer_toolkits(site)
    site.env.update([variable.format(site.folder / "13.0.0").split("=", 1)] if variable else [])
    fix = site.mend("cuda-major-mismatch", "doctor", *options)
    assert "cuda/12.4.1" in fix and ("--jobs 3" in fix) == bool(options)


@pytest.mark.parametrize("into", ["bash", "tcsh", "fish"])
def test_the_fix_loads_a_gcc_in_place_of_a_pinned_one(site, into):
    offer_toolkits(site)
    tools.link(site.folder / "gcc-11/g++", "/usr/bin/g++-11")
    tools.link(site.folder / "gcc-11/gcc", "/usr/bin/gcc-11")
    site.modulefile("gcc/11.3", f"prepend-path PATH {site.folder}/gcc-11")
    site.module("load", "cuda/12.4.1")
    site.env["CXX"] = str(tools.compiler(site.folder, "g++ (GCC) 4.8.5"))
    assert site.json("env", "--auto-modules")["modules"] == ["cuda/12.4.1"]
    assert site.mend("compiler-too-old", "doctor", into=into).endswith("module load gcc/11.3")


def test_the_fix_replaces_a_library_of_another_module_family(site):
    offer_toolkits(site)
    for name, cuda in (("old-libraries/1", "11.8"), ("nccl/2.21.5", "12.4")):
        root = tools.nccl(site.folder / name, content=f"+cuda{cuda}")
        site.modulefile(name, f"setenv {'NCCL_HOME' if cuda == '11.8' else 'NCCL_DIR'} {root}")
    site.module("load", "cuda/12.4.1", "old-libraries")
    site.mend("library-other-cuda", "doctor")


def test_the_fix_unloads_the_module_that_shadows_torchs_library(site):
    offer_toolkits(site)
    cudnn(site.site / "nvidia/cudnn", "9.10.2")
    site.modulefile("cudnn/9.1", f"prepend-path LD_LIBRARY_PATH {cudnn(site.folder / 'old')}/lib")
    site.module("load", "cuda/12.4.1", "cudnn")
    assert site.mend("library-shadowed", "doctor") == "module unload cudnn/9.1"


def test_the_fix_includes_a_hierarchys_prerequisites(shell):
    shell.use_modules("lmod")
    shell.venv(torch=False)
    tools.torch_files(shell.site, cuda="12.4")
    below = shell.folder / "built-with-gcc"
    shell.modulefile("gcc/12.2", f"prepend-path MODULEPATH {below}")
    shell.modulefile(
        "cuda/12.4.1", f"setenv CUDA_HOME {toolkit(shell.folder / 'c', '12.4')}", folder=below
    )
    assert shell.json("env", "--auto-modules")["modules"] == ["gcc/12.2", "cuda/12.4.1"]
    assert shell.mend("no-toolkit", "doctor") == "module load gcc/12.2 && module load cuda/12.4.1"


def test_auto_modules_picks_a_fitting_set(site):
    offer_toolkits(site)
    for name in ("9.1.0-cuda12", "9.2.0-cuda11"):
        site.modulefile(f"cudnn/{name}", f"setenv CUDNN_ROOT {cudnn(site.folder / name, name[:5])}")
    site.modulefile("nccl/2.21.5", f"setenv NCCL_ROOT {tools.nccl(site.folder / 'nccl')}")
    plan = site.json(
        "run",
        "--auto-modules",
        "--dry-run",
        "python",
        "-m",
        "pip",
        "install",
        "transformer-engine",
        status=0,
    )
    assert plan["modules"] == ["cuda/12.4.1", "cudnn/9.1.0-cuda12", "nccl/2.21.5"]


def test_explain_names_the_module_that_has_the_header(site):
    site.modulefile("cudnn/9.1.0", f"prepend-path CPATH {cudnn(site.folder / 'cudnn')}/include")
    compile_it = ["g++", "-c", tools.write(site.folder / "a.cpp", "#include <cudnn.h>\n")]
    log = site.run(*compile_it, status=1).stderr
    finding = site.findings("-", command="explain", input=log)["missing-header"]
    assert finding["fix"] == "module load cudnn/9.1.0"
    site.paste(finding)
    site.run(*compile_it)


def test_a_container_ignores_the_hosts_modules(shell):
    inherited = {"LOADEDMODULES": "cuda/12", "_LMFILES_": "/host/cuda/12.lua", "CC": "/host/gcc"}
    inherited |= {
        "CUDA_HOME": "/host/cuda",
        "CUDA_PATH": tools.CUDA,
        "APPTAINER_CONTAINER": "a.sif",
    }
    result = shell.json("env", **inherited)
    assert (result["modules"], result["findings"]) == ([], [])
    assert result["components"]["cuda"]["root"] == str(tools.CUDA)


@pytest.mark.parametrize("name", ["pip", "python"])
def test_a_wrapper_that_enters_a_container_gets_the_invocation_that_works(shell, name):
    script = f'#!/bin/bash\nsingularity exec --nv /images/torch.sif {name} "$@"\n'
    wrapper = tools.write(shell.folder / name, script, executable=True)
    said = shell.refusal(wrapper, *["-m", "pip"] * (name == "python"), "install", "flash-attn")
    inside = said.partition("/images/torch.sif ")[2].split()
    assert inside[2:] == ["python3", "-m", "pip", "install", "flash-attn"]
    assert "cudabuild 0." in shell.run(*inside[:2], "--version").stdout
