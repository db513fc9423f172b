"""A cluster with a site's rules: hidden partitions, limits, and nodes of another CPU."""

import grp
import re

import pytest

from support import tools
from support.libraries import make_wheel
from support.shell import CUDABUILD, printed_fix
from support.slurm import OTHER_CPU, running_cluster
from support.tools import write
from support.users import User

pytestmark = pytest.mark.xdist_group("slurm-site")
NOBODY, DAEMON = 65534, 1
RULES = [
    "MaxMemPerNode=135000\nDefMemPerCPU=100",
    f"PartitionName=grace Nodes=g1 Hidden=YES AllowGroups={grp.getgrgid(DAEMON).gr_name}",
    "PartitionName=mixed Nodes=g1,n1 AllowGroups=root",
    "PartitionName=small Nodes=n1 MaxMemPerNode=3000 MaxCPUsPerNode=2",
    "PartitionName=thin Nodes=n1 MaxMemPerCPU=500",
    "PartitionName=all2 Nodes=n1,n2 MaxMemPerNode=150000",
]


@pytest.fixture(scope="module")
def cluster():
    size = "CPUs=32 RealMemory=140000 MemSpecLimit=2000"
    with running_cluster(size=size, more=RULES) as running:
        yield running


@pytest.fixture
def login(shell, cluster):
    return cluster.log_in(shell)


def request_of(login, *options, **variables):
    script = login.cudabuild("submit", "--print", *options, "true", **variables).stdout
    return dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)", script, re.MULTILINE))


class Member(User):
    """A user on a login node inside the cluster's network, which only root can enter."""

    def __init__(self, cluster, uid):
        super().__init__(cluster.folder / f"user{uid}", uid)
        self.env["SLURM_CONF"] = cluster.env["SLURM_CONF"]
        self._prefix = [*cluster.enter, *self._prefix]


def test_each_user_gets_the_gpus_of_the_partitions_that_they_may_use(cluster):
    owner, other = Member(cluster, DAEMON), Member(cluster, NOBODY)
    assert "grace" not in owner.run("sinfo").stdout
    assert owner.json("doctor")["archs"] == ["8.0", "8.9", "9.0"]
    assert other.json("doctor")["archs"] == ["8.0", "9.0"]
    assert owner.json("doctor", "--partition=grace")["archs"] == ["8.9"]
    job = other.cudabuild("submit", "--build-partition=small", "true").stdout.strip()
    # Slurm holds root to no limit, so only this shows that the request fits.
    cluster.wait_until(lambda: not cluster.ask("squeue", "-h", "-tPD", "-j", job))


def test_a_request_stays_within_the_sites_limits(login):
    thin = request_of(login, "--jobs=99", "--build-partition=thin")
    assert (thin["mem"], thin["cpus-per-task"]) == ("16000M", "32")
    small = request_of(login, SBATCH_PARTITION="small")
    assert (small["mem"], small["cpus-per-task"]) == ("3000M", "2")
    too_much = ["submit", "--memory=139000M"]
    assert "--memory=135000M" in login.refusal(*too_much, "true")
    assert "--memory=138000M" in login.refusal(*too_much, "--sbatch-option=-p all2", "true")


def test_sbatchs_variables_neither_beat_options_nor_drop_variables(login):
    site = {"PARTITION": "small", "ACCOUNT": "site", "EXPORT": "NONE", "ERROR": "/dev/null"}
    site |= {"CPUS_PER_GPU": 1, "MEM_PER_CPU": 10, "ARRAY_INX": "1-2", "CONSTRAINT": "absent"}
    login.env |= {f"SBATCH_{name}": str(value) for name, value in site.items()}
    options = ["--build-partition=hopper", "--account=mine", "--sbatch-option=--constraint="]
    tell = "echo $SLURM_JOB_PARTITION $SLURM_JOB_ACCOUNT $SWITCH $SLURM_ARRAY_TASK_ID >&2"
    done = login.cudabuild("submit", "--wait", *options, "sh", "-c", tell, SWITCH="on")
    assert done.stdout.endswith("hopper mine on\n") and "SBATCH_EXPORT" in done.stderr


def test_a_job_for_another_cluster_does_not_run_on_this_one(login):
    assert "'other'" in login.refusal("submit", "true", status=1, SLURM_CLUSTERS="other")


def test_wait_says_why_a_job_is_pending(login, cluster):
    def first_reason(*options):
        waiting = login.start(CUDABUILD, "submit", "--wait", *options, "true")
        return waiting, next(line for line in waiting.stdout if "is pending" in line)

    waiting, reason = first_reason("--sbatch-option=--hold")
    assert "it is held" in reason
    cluster.ask("scontrol", "release", re.search(r"job (\d+)", reason)[1])
    assert waiting.wait() == 0
    waiting, reason = first_reason("--time=31")
    fix = next(waiting.stdout)
    assert "cannot start as it is" in reason and "--time" in fix
    login.paste(fix.partition("fix: ")[2])
    assert "CANCELLED" in waiting.stdout.read() and waiting.wait() == 1


def test_a_partition_of_another_cpu_is_refused_and_its_nodes_are_avoided(login):
    write(login.folder / "a.cu")
    write(login.folder / "Makefile", "all:\n\t@nvcc --version >/dev/null; uname -m\n")
    login.with_toolkit()
    said = login.refusal("--partition=grace", "make", status=1)
    there = f"CUDA_HOME={tools.CUDA} {CUDABUILD} --partition=grace make"
    assert (
        f"{OTHER_CPU}\n"
        in login.run("sh", "-c", printed_fix(said, "other-cpu"), input=there).stdout
    )
    assert "[other-cpu]" in login.refusal("submit", "--build-partition=grace", "make", status=1)
    assert request_of(login, "--build-partition=mixed")["exclude"] == "g1"
    astray = ["--build-partition=mixed", "--sbatch-option=--exclude=n1"]
    assert (
        f"is {OTHER_CPU}" in login.cudabuild("submit", "--wait", *astray, "make", status=1).stdout
    )


def test_a_worker_on_another_cpu_is_left_out_with_its_reason(login):
    write(login.folder / "Makefile", "all:\n\t@until grep -q 'refused' said; do sleep .1; done\n")
    build = f"{CUDABUILD} --spread make 2>said"
    login.run("salloc", "--partition=mixed", "--nodes=2", "timeout", "60", "sh", "-c", build)
    said = (login.folder / "said").read_text()
    assert f"the CPU of g1 is {OTHER_CPU}" in said and "n1 is lost" not in said


def test_the_example_scripts_run(login):
    """Unedited, with real modules. Small packages stand under the names of the large ones."""
    venv = login.venv().parent.parent
    login.use_modules("lmod")
    login.modulefile("gcc/12")
    login.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    for name in ("cudnn", "nccl"):
        login.modulefile(f"{name}/1", f"setenv {name.upper()}_HOME {tools.WHEELS / name}")
    programs = login.folder / "programs"
    tools.link(programs / "cudabuild", CUDABUILD)
    login.modulefile("cudabuild/1", f"prepend-path PATH {programs}")
    write(login.folder / "home/.bash_profile", f"module use {login.modulepath}\n")
    wheelhouse = login.folder / "wheelhouse"
    for name in ("deepspeed", "flash_attn", "transformer_engine"):
        make_wheel(wheelhouse, name, "1.0", {f"{name}/__init__.py": ""})
    login.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheelhouse)}
    for script in sorted((tools.TESTS.parent / "examples/slurm").glob("*.sbatch")):
        done = login.run(
            "sbatch", "--wait", "--partition=hopper", "-olog", script, venv, status=None
        )
        log = (login.folder / "log").read_text()
        assert done.returncode == 0 and f"Successfully installed {script.stem}" in log, log
        assert "module cuda/13.0" in log and "(Slurm's GPUs)" in log
