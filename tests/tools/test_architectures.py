"""The architectures that a build gets, against torch's list, nvcc's and each package's."""

import json
import tempfile
from pathlib import Path

import pytest

from cudabuild._core.archs import parse_archs

from support import tools
from support.slurm import Cluster

# What torch's own builder makes of each list that it is given.
TORCH_FLAGS = """
import json, os, sys
from torch.utils.cpp_extension import _get_cuda_arch_flags
def flags(listed):
    os.environ["TORCH_CUDA_ARCH_LIST"] = listed
    return _get_cuda_arch_flags()
print(json.dumps([flags(listed) for listed in sys.argv[1:]]))
"""
NAMES = "Kepler Maxwell Maxwell+Tegra Pascal Ampere+Tegra Blackwell Blackwell+Tegra Rubin".split()
# Shaped as in torch 2.5.1, which ends at 9.0a.
OLD_BUILDER = """
    named_arches = collections.OrderedDict([
        ('Hopper', '9.0+PTX'),
        ('Blackwell', '10.0+PTX'),
    ])
    supported_arches = ['7.5', '8.0', '8.6', '8.7',
                        '8.9', '9.0', '9.0a']
"""


def give_gpus(shell, *capabilities):
    lines = "".join(f"echo '{capability}, 580.95.05'\n" for capability in capabilities)
    tools.write(shell.folder / "venv/bin/nvidia-smi", f"#!/bin/sh\n{lines}", executable=True)


def codes(result):
    return {finding["code"]: finding for finding in result["findings"]}


@pytest.fixture
def user(shell):
    shell.with_toolkit().venv()
    return shell


@pytest.fixture
def old_torch(shell):
    shell.with_toolkit().venv(torch=False)
    tools.torch_files(shell.site, "2.5.1+cu130", "13.0")
    tools.write(shell.site / "torch/utils/cpp_extension.py", OLD_BUILDER)
    return shell


@pytest.fixture
def old_nvcc(user):
    """An nvcc that ends at sm_90, as CUDA 12.6's does."""
    root = tools.toolkit(user.folder / "old-cuda", nvcc="")
    script = f"""#!/bin/sh
[ "$1" = --list-gpu-code ] && exec printf 'sm_%s\\n' 75 80 86 87 89 90
[ "$1" = --dryrun ] || {tools.NVCC} "$@"
"""
    tools.write(root / "bin/nvcc", script, executable=True)
    user.env["CUDA_HOME"] = str(root)
    return user


def test_the_real_torch_agrees_with_what_we_give_it(user):
    ours = [";".join(arch.for_torch for arch in parse_archs(name)) for name in NAMES]
    given = user.json("env", "--arch=88,100f,120f+PTX")["env"]["TORCH_CUDA_ARCH_LIST"]
    assert given == "8.6;10.0;12.0+PTX"
    flags = json.loads(user.run("python", "-c", TORCH_FLAGS, *NAMES, *ours, given).stdout)
    assert flags[: len(NAMES)] == flags[len(NAMES) : -1]
    assert "-gencode=arch=compute_100,code=sm_100" in flags[-1]


def test_a_generations_name_stops_no_program(user):
    done = user.cudabuild("printenv", "TORCH_CUDA_ARCH_LIST", TORCH_CUDA_ARCH_LIST="Maxwell")
    assert done.stdout == "5.0;5.2+PTX\n"


def test_a_generation_is_what_the_installed_torch_says(old_torch):
    assert old_torch.json("env", TORCH_CUDA_ARCH_LIST="Blackwell")["archs"] == ["10.0"]


def test_a_gpu_that_torch_does_not_know_gets_ptx(old_torch):
    give_gpus(old_torch, "8.0", "12.0")
    result = old_torch.json("env", "flash-attn")
    assert result["env"]["TORCH_CUDA_ARCH_LIST"] == "8.0;9.0+PTX"
    assert result["env"]["FLASH_ATTN_CUDA_ARCHS"] == "80;120"  # it has flags of its own
    finding = old_torch.findings("flash-attn")["arch-not-in-torch"]
    assert "--arch 80,90+PTX" in finding["fix"]
    assert "arch-not-in-torch" not in old_torch.paste(finding).stdout


def test_the_users_own_list_for_torch_is_kept(user):
    user.env["TORCH_CUDA_ARCH_LIST"] = "10.0f"
    assert user.json("env")["env"]["TORCH_CUDA_ARCH_LIST"] == "10.0f"
    finding = user.findings()["arch-not-in-torch"]
    assert "Unknown CUDA arch" in finding["message"]
    assert "arch-not-in-torch" not in user.paste(finding).stdout


@pytest.mark.parametrize(
    ("arch", "package", "code"),
    [
        ("100", "flash-attn-3", "arch-not-in-package"),
        ("75", "flash-attn", "arch-not-in-package"),
        ("110", "flash-attn", "arch-not-in-package"),
        ("100", "flash-attn==2.6.3", "arch-not-in-package"),
        ("35,80", "flash-attn", "arch-unsupported"),
    ],
)
def test_a_hopeless_architecture_is_an_error_until_it_is_mended(user, arch, package, code):
    finding = user.findings(f"--arch={arch}", package)[code]
    assert finding["severity"] == "error"
    done = user.paste(finding, status=None)
    assert "archs" in done.stdout and code not in done.stdout + done.stderr


def test_a_gpu_newer_than_nvcc_is_not_dropped_in_silence(old_nvcc):
    give_gpus(old_nvcc, "8.0", "10.0")
    assert old_nvcc.json("env")["env"]["TORCH_CUDA_ARCH_LIST"] == "8.0;9.0+PTX"
    assert old_nvcc.json("env", "flash-attn")["env"]["FLASH_ATTN_CUDA_ARCHS"] == "80"
    for package in ("mamba-ssm", "causal-conv1d", "flash-attn"):
        finding = old_nvcc.findings(package)["arch-not-in-package"]
        assert finding["severity"] == "warning" and "no code for 10.0" in finding["message"]
    assert "arch-not-in-package" not in old_nvcc.paste(finding, status=None).stdout


def test_a_gpu_older_than_nvcc_is_named_until_the_user_leaves_it_out(user):
    give_gpus(user, "6.0", "8.0")
    assert "--arch 8.0" in user.mend("arch-left-out", "doctor")


def test_flash_attns_main_branch_has_thor_and_ptx(old_nvcc):
    setup = "import torch\nsetup(name='flash_attn')\ngetenv('A', '80;90;100;110;120')\n"
    tools.write(old_nvcc.folder / "main/setup.py", setup)
    give_gpus(old_nvcc, "10.0")
    result = old_nvcc.json("env", "./main")
    assert result["env"]["FLASH_ATTN_CUDA_ARCHS"] == "90"
    assert "arch-not-in-package" not in codes(result)
    old_nvcc.with_toolkit()
    assert old_nvcc.json("env", "--arch=110", "./main")["env"]["FLASH_ATTN_CUDA_ARCHS"] == "110"
    branch = "git+https://github.com/Dao-AILab/flash-attention.git"
    assert "arch-not-in-package" not in old_nvcc.findings("--arch=110", branch)


@pytest.mark.parametrize(
    ("package", "arch", "variable", "expected"),
    [
        ("xformers==0.0.34", "80,90", "TORCH_CUDA_ARCH_LIST", "8.0;9.0a"),
        ("xformers==0.0.29", "90+PTX", "TORCH_CUDA_ARCH_LIST", "8.9+PTX;9.0a"),
        ("xformers==0.0.35", "90", "TORCH_CUDA_ARCH_LIST", "9.0"),
        ("flash-attn-3", "90", "FLASH_ATTENTION_DISABLE_SM80", "TRUE"),
        ("flash-attn-3", "89,90", "FLASH_ATTENTION_DISABLE_SM80", None),
        ("transformer-engine", "90,100,103,121", "NVTE_CUDA_ARCHS", "90;100;120"),
        ("transformer-engine==2.8", "103", "NVTE_CUDA_ARCHS", "103"),
        ("natten", "86,90a", "NATTEN_CUDA_ARCH", "8.6;9.0"),
        ("natten", "90", "NATTEN_N_WORKERS", "7"),
    ],
)
def test_a_package_is_told_in_its_own_terms(user, package, arch, variable, expected):
    env = user.json("run", "--dry-run", f"--arch={arch}", "--jobs=7", "pip", "install", package)
    assert env["env"].get(variable) == expected


def test_a_recipe_leaves_the_users_list_for_torch_alone(user):
    env = user.json("env", "xformers==0.0.34", TORCH_CUDA_ARCH_LIST="9.0")["env"]
    assert env["TORCH_CUDA_ARCH_LIST"] == "9.0"


@pytest.mark.xdist_group("slurm")
def test_a_list_for_torch_that_costs_a_package_kernels_gets_a_warning(user):
    user.env["TORCH_CUDA_ARCH_LIST"] = "8.0;9.0"
    setup = "import torch\nsetup(name='xformers', version='0.0.34', ext_modules=[CUDAExtension()])"
    tools.write(user.folder / "tree/setup.py", setup)
    assert "8.0;9.0a" in user.mend("arch-not-in-package", "doctor", "./tree")


def test_a_job_compiles_just_in_time_for_its_own_gpu(user):
    give_gpus(user, "9.0")
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        cluster = Cluster(Path(folder))
        try:
            user.env["SLURM_CONF"] = cluster.env["SLURM_CONF"]
            user.env["PATH"] = f"{cluster.commands(user.folder / 'slurm')}:{user.env['PATH']}"
            assert user.json("env")["archs"] == ["8.0", "9.0"]
            user.env |= {"SLURM_JOB_ID": "1", "SLURMD_NODENAME": "n", "SLURM_JOB_NUM_NODES": "1"}
            assert user.json("env")["archs"] == ["9.0"]
            assert user.json("run", "--dry-run", "python", "train.py")["archs"] == ["9.0"]
            assert user.json("run", "--dry-run", "pip", "install", "a")["archs"] == ["8.0", "9.0"]
            assert user.json("env", SLURM_JOB_NUM_NODES=2)["archs"] == ["8.0", "9.0"]
        finally:
            cluster.stop()
