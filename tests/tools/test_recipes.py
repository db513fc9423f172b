"""What a plan does for the packages that we know."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudabuild._core.archs import Arch, parse_archs
from cudabuild._host.installed import list_distributions
from cudabuild._package.recipes import Recipes
from cudabuild._package.subjects import recipe_for_installed

from support import tools


@pytest.fixture
def plan(shell):
    shell.with_toolkit().venv()
    return lambda *words, **variables: shell.json("run", "--dry-run", *words, **variables)


def test_transformer_engine_gets_its_extra(plan, shell):
    assert (
        plan("pip", "install", "transformer_engine==2.21")["steps"][0]["command"][-1]
        == "transformer_engine[pytorch]==2.21"
    )
    assert (
        plan("pip", "install", "transformer-engine[jax]")["steps"][0]["command"][-1]
        == "transformer-engine[jax]"
    )
    tools.write(shell.folder / "r.txt", "transformer-engine\n")
    assert (
        plan("pip", "install", "-r", "r.txt")["steps"][0]["command"][-1]
        == "transformer-engine[pytorch]"
    )


def test_deepspeed_builds_for_cuda_unless_the_user_says_otherwise(plan):
    assert (
        plan("pip", "install", "deepspeed", DS_BUILD_FUSED_ADAM=1)["env"]["DS_ACCELERATOR"]
        == "cuda"
    )
    assert "DS_ACCELERATOR" not in plan("pip", "install", "deepspeed", DS_ACCELERATOR="cpu")["env"]


def test_flash_attn_gets_its_own_architectures_and_no_download_that_does_not_fit(plan):
    env = plan("--arch=86,90", "pip", "install", "flash-attn")["env"]
    assert (env["FLASH_ATTN_CUDA_ARCHS"], env["FLASH_ATTENTION_FORCE_BUILD"]) == ("80;90", "TRUE")


def test_a_prebuilt_wheel_that_fits_is_let_through(shell):
    shell.venv(torch=False)
    tools.torch_files(shell.site)
    env = shell.json("env", "flash-attn", CUDA_HOME=tools.toolkit(shell.folder / "cuda", "12.4"))[
        "env"
    ]
    assert "FLASH_ATTN_CUDA_ARCHS" in env and "FLASH_ATTENTION_FORCE_BUILD" not in env


def test_apex(plan, shell):
    assert "git+https://github.com/NVIDIA/apex.git" in shell.refusal(
        "pip", "install", "apex", status=1
    )
    result = plan("pip", "install", "git+https://github.com/NVIDIA/apex.git")
    assert (result["env"]["APEX_CUDA_EXT"], result["findings"]) == ("1", [])


def test_other_global_options_become_config_settings(plan):
    command = plan("pip", "install", "--global-option", "--cpp_ext", "--global-option=--x", "a")[
        "steps"
    ][0]["command"]
    assert command[-2:] == ["--config-settings=--build-option=--cpp_ext --x", "a"]


def test_force_reinstall_spares_torch(plan):
    first, second = (
        step["command"] for step in plan("pip", "install", "--force-reinstall", "a")["steps"]
    )
    assert "--no-deps" in first and "--force-reinstall" not in second


def test_architectures_in_order(plan, shell):
    assert plan("make")["archs"] == ["7.5", "8.0", "8.6", "9.0", "10.0", "12.0"]
    tools.write(
        shell.folder / "venv/bin/nvidia-smi", "#!/bin/sh\necho '8.9, 580.95.05'\n", executable=True
    )
    assert plan("pip", "install", "a")["archs"] == ["8.9"]
    assert len(plan("pip", "wheel", "a")["archs"]) == 6
    assert plan("pip", "wheel", "a", TORCH_CUDA_ARCH_LIST="8.0 9.0+PTX")["archs"] == ["8.0", "9.0"]
    assert plan("--arch=90a", "make", TORCH_CUDA_ARCH_LIST="8.0")["archs"] == ["9.0a"]


@given(st.sets(st.integers(50, 129), min_size=1), st.sampled_from(",; "), st.booleans())
def test_every_spelling_of_an_architecture_reads_back(numbers, separator, ptx):
    archs = tuple(Arch(number, ptx=ptx) for number in sorted(numbers))
    assert parse_archs(separator.join(arch.for_torch for arch in archs)) == archs
    assert [
        a.number for a in parse_archs(separator.join(f"sm_{a.compact}" for a in archs))
    ] == sorted(numbers)


def test_a_recipe_for_bazel_gets_folders_that_have_lib(plan, shell):
    recipe = """name = "mine"
markers = ["WORKSPACE"]
torch = false
[variables]
CAPABILITIES = "{archs.bazel}"
LOCAL_CUDNN_PATH = "{cudnn.prefix}"
"""
    tools.write(shell.folder / "home/.config/cudabuild/recipes/mine.toml", recipe)
    tools.write(shell.folder / "WORKSPACE")
    for lib in ("lib", "lib64"):
        root = tools.cudnn(shell.folder / f"with-{lib}", lib=lib)
        env = plan("--arch=80,90+PTX", "bazel", "build", CUDNN_ROOT=root)["env"]
        assert env["LOCAL_CUDNN_PATH"] == (str(root) if lib == "lib" else env["CUDA_HOME"])
    assert env["CAPABILITIES"] == "sm_80,compute_90"


@pytest.mark.parametrize(
    "command", ["bazel build", "python build/build.py build --wheels=jaxlib", "pip install -e ."]
)
def test_a_bazel_tree_is_not_refused_for_want_of_cuda(shell, command):
    shell.venv(torch=False)
    for name in ("jaxlib/kernel.cu", "build/build.py", "WORKSPACE", "setup.py"):
        tools.write(shell.folder / name)
    result = shell.json("run", "--dry-run", *command.split())
    assert [f["code"] for f in result["findings"] if f["severity"] == "error"] == []
    assert not [name for name in result["env"] if name.startswith(("HERMETIC", "TF_", "LOCAL_"))]


def test_mamba_from_git_compiles_only_on_request(tmp_path):
    tools.write(tmp_path / "setup.py", "getenv('MAMBA_SKIP_CUDA_BUILD')")
    metadata = tools.write(tmp_path / "site/mamba_ssm-2.3.2.post1.dist-info/METADATA")

    def both():
        installed, recipes = list_distributions([tmp_path / "site"])["mamba-ssm"], Recipes([])
        source = recipes.for_tree(tmp_path, "mamba-ssm", "2.3.2.post1")
        assert source == recipe_for_installed(installed, recipes)
        return source.components({}), [expected.get("when") for expected in source.expect]

    assert both() == (("cuda",), [None])
    tools.write(tmp_path / "setup.py", "getenv('MAMBA_KEEP_CUDA_BUILD')")
    tools.write(metadata, "Name: mamba_ssm\n\nMAMBA_KEEP_CUDA_BUILD=TRUE pip install mamba-ssm")
    assert both() == ((), ["MAMBA_KEEP_CUDA_BUILD"])


def test_transformer_engines_repository_needs_cuda_12_1(tmp_path):
    assert Recipes([]).for_tree(tmp_path, "transformer-engine").least_cuda == "12.0"
    tools.write(tmp_path / "transformer_engine/common/CMakeLists.txt", "if (V VERSION_LESS 12.1)")
    assert Recipes([]).for_tree(tmp_path, "transformer-engine").least_cuda == "12.1"


def test_psm2_gets_the_driver_headers_on_makes_command_line(plan, shell):
    for name in ("psm2.h", "buildflags.mak"):
        tools.write(shell.folder / name)
    (finding,) = plan("make", "PSM_CUDA=1")["findings"]
    assert "rdma/hfi/hfi1_user.h" in finding["message"] and "rpm2cpio" in finding["fix"]
    header = tools.write(shell.folder / "rpm/usr/include/uapi/rdma/hfi/hfi1_user.h")
    with_cuda = ["--root=hfi1=rpm", "make", "PSM_CUDA=1"]
    assert "no GPU support" in plan(*with_cuda)["findings"][0]["message"]
    tools.write(header.with_name("hfi1_ioctl.h"), "struct hfi1_tid_info_v2;")
    assert plan(*with_cuda)["findings"] == []
    assert (
        plan("--root=hfi1=rpm", "make")["steps"][0]["command"][-1]
        == f"IFS_HFI_HEADER_PATH={header.parents[2]}"
    )


def test_an_install_ends_with_the_lines_for_the_job(shell):
    shell.with_toolkit().venv()
    recipe = 'name = "ordinary"\ntorch = false\nneeds = []\n[runtime]\nCUDA_HOME = "{cuda.root}"\n'
    tools.write(shell.folder / "home/.config/cudabuild/recipes/mine.toml", recipe)
    done = shell.cudabuild("pip", "install", shell.sdist("ordinary"))
    assert done.stderr.endswith(f"put this in your job script:\n  export CUDA_HOME={tools.CUDA}\n")
