"""Against a real, private Slurm."""

import signal
from pathlib import Path

import psutil
import pytest

from support import tools
from support.shell import CUDABUILD, gpu_code, printed_fix
from support.slurm import running_cluster, web_server
from support.tools import write

pytestmark = pytest.mark.xdist_group("slurm")
FILES = 5


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


@pytest.fixture
def login(shell, cluster):
    shell.with_toolkit().venv()
    return cluster.log_in(shell)


@pytest.fixture
def web(shell):
    with web_server(shell.folder) as address:
        yield address


def test_architectures_come_from_gres(login):
    assert login.json("env")["archs"] == ["8.0", "9.0"]
    assert login.json("env", SLURM_JOB_ID=1, SLURM_JOB_PARTITION="hopper")["archs"] == [
        "8.0",
        "9.0",
    ]
    assert login.json("env", "--partition", "hopper")["archs"] == ["9.0"]
    assert "did you mean hopper" in login.refusal("env", "--partition", "hoper")


def count_questions(login):
    """Gives a function that counts the calls of sinfo from now on."""
    sinfo, asked = login.folder / "slurm/sinfo", write(login.folder / "asked")
    sinfo.write_text(sinfo.read_text().replace("exec", f"echo >>{asked}; exec"))
    return lambda: len(asked.read_text())


def test_the_controller_is_asked_once_and_only_for_the_architectures(login):
    asked = count_questions(login)
    in_job = {"SLURM_JOB_ID": 1, "SLURM_JOB_NUM_NODES": 2, "SLURM_MEM_PER_NODE": 500}
    assert "[low-memory]" in login.cudabuild("--arch=90", "true", **in_job).stderr
    login.cudabuild("true", TORCH_CUDA_ARCH_LIST="9.0")
    assert asked() == 0
    assert login.cudabuild("printenv", "TORCH_CUDA_ARCH_LIST", **in_job).stdout == "8.0;9.0\n"
    assert "--time=30" in login.cudabuild("submit", "--print", "pip", "install", "a").stdout
    assert asked() == 1


def test_64_ranks_at_once_make_one_call(shell, cluster):
    shell.with_toolkit().cudabuild("--arch=80", "true")  # or each rank would ask nvcc too
    before = cluster.questions_heard()
    ranks = ["srun", "--nodes=2", "--ntasks=64", "--overcommit", "--mem=8000", CUDABUILD]
    done = cluster.log_in(shell).run(*ranks, "printenv", "TORCH_CUDA_ARCH_LIST")
    assert done.stdout.split() == ["8.0;9.0"] * 64
    assert cluster.questions_heard() == before + 1


def test_a_slow_controller_changes_nothing_and_a_silent_one_narrows_nothing(login, cluster):
    controller, asked = cluster.daemons["slurmctld"], count_questions(login)
    config = Path(cluster.env["SLURM_CONF"]).read_text()
    impatient = write(login.folder / "slurm.conf", f"{config}MessageTimeout=1\n")
    controller.send_signal(signal.SIGSTOP)
    try:
        slow = login.start(CUDABUILD, "printenv", "TORCH_CUDA_ARCH_LIST")
        cluster.wait_until(asked)
        login.env["SLURM_CONF"] = str(impatient)
        silent = login.json("env")
    finally:
        controller.send_signal(signal.SIGCONT)
    assert slow.communicate()[0].endswith("8.0;9.0\n")
    assert silent["findings"][0]["code"] == "slurm-silent" and len(silent["archs"]) == 6
    login.mend("slurm-silent", "doctor")
    assert asked() == 2


def test_a_login_node_is_spared(login):
    write(login.folder / "a.cu")
    write(
        login.folder / "Makefile",
        "all:\n\t@nice; echo $$MAX_JOBS; nvcc -c a.cu -Xcompiler -march=native\n",
    )
    done = login.cudabuild("make", CUDABUILD_LOGIN_JOBS=1)
    assert int(done.stdout.split()[0]) >= 10 and done.stdout.split()[1] == "1"
    assert "cudabuild submit make" in done.stderr and "[march-native]" in done.stderr
    assert "cudabuild submit make" in login.refusal(
        "make", status=1, CUDABUILD_LOGIN_BUILDS="refuse"
    )
    site = write(login.folder / "site.toml", "login_builds = 'refuse'\nlocked = ['login_builds']")
    said = login.refusal("--ignore=all", "make", status=1, CUDABUILD_SITE_CONFIG=site)
    assert "error [login-node]" in said


def test_the_shell_of_salloc_is_on_the_login_node(login):
    write(login.folder / "a.cu")
    write(login.folder / "Makefile", "all:\n\t@nvcc --version >/dev/null; echo built\n")
    make = [CUDABUILD, "--login-builds=refuse", "make"]
    said = login.run("salloc", "--mem=100", *make, status=1).stderr
    assert "[login-node]" in said and "SLURM_MEM" not in said
    assert login.run("salloc", "srun", *make).stdout == "built\n"


def run_as_job(login, fix):
    """Paste a fix that submits, and give the job's output."""
    return login.paste(fix.replace(" submit ", " submit --wait ", 1)).stdout


def test_a_fix_that_moves_the_build_to_a_node_works(login):
    write(login.folder / "a.cu")
    write(login.folder / "Makefile", "all:\n\t@nvcc -c a.cu -Xcompiler -march=native; echo built\n")
    said = login.refusal("--login-builds=refuse", "make", status=1)
    assert "built\n" in run_as_job(login, printed_fix(said, "login-node"))
    said = login.cudabuild("--partition=hopper", "make").stderr
    in_job = run_as_job(login, printed_fix(said, "march-native"))
    assert "built\n" in in_job and "[march-native]" not in in_job


def test_a_fix_gets_more_memory_than_the_job_has(login):
    doctor = [CUDABUILD, "doctor", "flash-attn"]
    small = ["salloc", "--mem=1000", "--partition=hopper"]
    fix = printed_fix(login.run(*small, "srun", *doctor, status=1).stdout, "low-memory")
    said = login.run(*small, "bash", "-c", fix, status=None).stdout
    assert "flash-attn" in fix and "archs" in said and "[low-memory]" not in said


def test_a_fix_gets_a_gpu(login):
    script = 'test -n "$SLURM_GPUS_ON_NODE" || { echo No GPUs found; exit 1; }'
    write(login.folder / "Makefile", f"all:\n\t@{script.replace('$', '$$')}\n")
    assert login.mend("no-gpu-at-build", "make").startswith("srun --gres=gpu:1 ")


def test_a_job_with_no_network_installs_and_imports(login, web):
    """An sdist by its address, and a git repository with a submodule; all three over HTTP."""
    login.sdist("ordinary")
    kernel = write(
        login.folder / "kernel/kernel.cu", (tools.TESTS / "packages/tiny/kernel.cu").read_text()
    ).parent
    tiny = tools.copy("packages/tiny", login.folder)
    write(tiny / "kernel.cu", '#include "sub/kernel.cu"\n')
    login.repository(kernel)
    login.run("git", "update-server-info", cwd=kernel)
    login.run("git", "init", "-q", cwd=tiny)
    login.run("git", "submodule", "add", "-q", f"{web}/kernel/.git", "sub", cwd=tiny)
    login.repository(tiny)
    login.run("git", "update-server-info", cwd=tiny)
    write(login.folder / "r.txt", f"ordinary @ {web}/wheelhouse/ordinary-1.0.tar.gz\n")
    install = ["pip", "install", f"git+{web}/tiny/.git", "-r", "r.txt"]
    done = login.cudabuild("submit", "--wait", *install)
    assert "Successfully installed" in done.stdout
    assert (
        login.run("python", "-c", "import tiny, ordinary; print(tiny.cuda)", cwd="/").stdout
        == "13000\n"
    )
    assert gpu_code(next(login.site.glob("tiny*.so"))) == {"sm_80", "sm_90"}
    probe = f"import urllib.request as r; r.urlopen('{web}')"
    assert (
        "Connection refused"
        in login.cudabuild("submit", "--wait", "python", "-c", probe, status=1).stdout
    )


def test_the_script_keeps_text_as_text_and_the_status_comes_back(login):
    odd = "a'b\n#SBATCH $(touch pwned) `x`"
    done = login.cudabuild("submit", "--wait", "sh", "-c", 'printf %s "$0"; exit 5', odd, status=5)
    assert done.stdout.endswith(odd) and not (login.folder / "pwned").exists()
    script = login.cudabuild(
        "submit", "--print", "--account=a b", "pip", "install", "flash-attn"
    ).stdout
    for line in ("--cpus-per-task=1", "--mem=8000M", "--time=30", '--account="a b"'):
        assert f"#SBATCH {line}\n" in script
    assert "one line" in login.refusal("submit", "--print", "--account=a\nb", "make")


def test_a_jobs_log_gets_the_first_error_and_a_file_of_the_scripts_gets_all(login):
    script = "print(*['chatter'] * 130, sep='\\n', flush=True)\nimport os\nos.system('gcc -c a.c')"
    write(login.folder / "p/setup.py", f"{script}\nexit(1)\n")
    write(login.folder / "p/a.c", "int first = one;\n")
    build = f"{CUDABUILD} pip install --no-index --no-build-isolation ./p"
    write(login.folder / "job", f"#!/bin/bash\n{build} 2> errors\n{build}\n")
    login.run("sbatch", "--wait", "--output=log", "job", status=1)
    log = (login.folder / "log").read_text()
    assert "chatter" not in log and "first error: a.c:1" in log and "left out here" in log, log
    assert (login.folder / "errors").read_text().count("chatter") == 130


def many_files(shell, *options):
    tree = tools.copy("packages/tiny", shell.folder)
    for number in range(FILES):
        write(tree / f"more{number}.cu", f"__global__ void more{number}() {{}}\n")
    write(
        tree / "setup.py",
        (tree / "setup.py")
        .read_text()
        .replace('"kernel.cu"', f'"kernel.cu", *(f"more{{n}}.cu" for n in range({FILES}))'),
    )
    submit = [CUDABUILD, "submit", "--wait", "--nodes=2", *options]
    return [*submit, "pip", "install", shell.repository(tree)]


def worker_compiles(cluster):
    for process in cluster.processes():
        try:
            if (
                process.cmdline()[-1:] == ["worker"]
                and "python" in process.name()
                and process.children()
            ):
                return process
        except psutil.Error:
            continue
    return None


def test_compiles_run_on_both_nodes(login):
    login.run(*many_files(login))
    record = login.record()
    assert record["compiled"] == FILES + 2 and 0 < len(record["remote"]["n2"]) < record["compiled"]
    login.run("python", "-c", "import tiny", cwd="/")


def test_cancelling_leaves_nothing_behind(login, cluster):
    build = login.start(*many_files(login))
    cluster.wait_until(lambda: worker_compiles(cluster))
    cluster.ask("scancel", "--name=cudabuild")
    assert "CANCELLED" in build.communicate()[0] and build.returncode
    cluster.wait_until(
        lambda: (
            not [
                p
                for p in cluster.processes()
                if "slurm" not in p.name() and p.name() not in ("munged", "sleep")
            ]
        )
    )
    assert not list(login.folder.glob("home/.cache/cudabuild/tmp/*"))


def test_a_node_lost_mid_build(login, cluster):
    build = login.start(*many_files(login, "--no-verify"))  # it is imported below
    cluster.wait_until(lambda: worker_compiles(cluster))
    cluster.ask("scontrol", "update", "nodename=n2", "state=down", "reason=test")
    said = build.communicate()[0]
    cluster.ask("scontrol", "update", "nodename=n2", "state=resume")
    assert build.returncode == 0 and "n2 is lost" in said, said
    login.run("python", "-c", "import tiny", cwd="/")
