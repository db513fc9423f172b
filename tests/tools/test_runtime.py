"""A view's frozen rewriter, the installation behind it, and the protocol between them."""

import json
import logging
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from cudabuild._batch.steps import steps_on_other_nodes
from cudabuild._compile.service import CompileOptions, CompileService
from cudabuild._core.console import Console
from cudabuild._core.masking import Masker
from cudabuild._core.own_files import RUNTIME_FOLDER, helper_command
from cudabuild._core.versions import GIB
from cudabuild._runtime import protocol
from cudabuild._runtime.execute.client import Parent
from cudabuild._runtime.rewrite.inputs import read_settings

from support import tools
from support.shell import gpu_code
from support.tools import write

TWO_GPUS = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]


@pytest.fixture
def active(shell):
    """A shell after `eval "$(cudabuild env)"`, from an installation that the test may change."""
    shell.with_toolkit().activate("--arch", "90")
    shell.runtime = shutil.copytree(RUNTIME_FOLDER, shell.folder / "installation/_runtime")
    change_settings(shell, runtime=str(shell.runtime))
    write(shell.folder / "a.cu", "__global__ void kernel() {}\n")
    write(shell.folder / "a.cpp", "int a;\n")
    time.sleep(0.02)  # the cache distrusts a file as young as the compile
    return shell


def change_settings(shell, **values):
    shell.env["CUDABUILD_SHIM"] = json.dumps(json.loads(shell.env["CUDABUILD_SHIM"]) | values)


def has_cached(shell):
    return (shell.folder / "home/.cache/cudabuild/objects").exists()


# gcc gives each such object random section names, so only a cache makes two alike.
RANDOM_COMPILE = "$CXX -flto -c a.cpp"


def test_a_shim_caches_without_a_parent(active):
    active.run("sh", "-c", f"{RANDOM_COMPILE} && mv a.o b.o && {RANDOM_COMPILE} && cmp a.o b.o")


def test_a_launched_program_caches(shell):
    write(shell.folder / "a.cpp", "int a;\n")
    write(shell.folder / "train.py", f"import os\nassert os.system({RANDOM_COMPILE!r}) == 0\n")
    shell.cudabuild(sys.executable, "train.py")
    (shell.folder / "a.o").rename(shell.folder / "b.o")
    shell.cudabuild(sys.executable, "train.py")
    shell.run("cmp", "a.o", "b.o")


def remove(shell):
    shutil.rmtree(shell.runtime.parent)


def upgrade_in_place(shell):
    with open(shell.runtime / "protocol.py", "a") as file:
        file.write("VERSION += 1\n")


def upgrade_past_recognition(shell):
    write(shell.runtime / "protocol.py", "from .rewrite.record import SomethingNew\n")


def run_behind_a_later_release(shell):
    change_settings(shell, protocol=protocol.VERSION + 1, something_new=[1])


@pytest.mark.parametrize(
    "event", [remove, upgrade_in_place, upgrade_past_recognition, run_behind_a_later_release]
)
def test_without_a_matching_installation_a_shim_only_rewrites(active, event):
    event(active)
    said = active.run("nvcc", "-Wall", *TWO_GPUS, "-c", "a.cu").stderr
    assert said == (
        "cudabuild: forwarded -Wall to the host compiler; left out sm_80: no target GPU runs it\n"
    )
    assert gpu_code(active.folder / "a.o") == {"sm_90"}
    rules = "\nrule compile\n  command = $$CXX -c $in -o $out\nbuild b.o: compile a.cpp\n"
    write(active.folder / "build.ninja", rules)
    active.run("ninja", "-v")
    assert (active.folder / "b.o").exists() and not has_cached(active)


def test_a_view_holds_only_the_rewriter_and_builds_by_itself(active):
    view = Path(active.env["CUDA_HOME"])
    frozen = {path.name for path in view.glob("shim/**/*.py")}
    assert frozen == {"start.py", *(path.name for path in RUNTIME_FOLDER.glob("rewrite/*.py"))}
    remove(active)
    write(active.folder / "main.c", "#include <cuda_runtime_api.h>\nint main() { cudaFree(0); }\n")
    write(active.folder / "Makefile", f"CC = {active.env['CC']}\nLDLIBS = -lcudart\nmain:\n")
    active.run("env", "-i", "PATH=/usr/bin:/bin", "make")
    assert "not found" not in active.run("env", "-i", "ldd", "main").stdout


def test_a_shim_imports_nothing_slow(active):
    view = active.env["CUDA_HOME"]
    launcher = Path(view, "bin/nvcc").read_text().replace(" -ISc ", " -Ximporttime -ISc ")
    said = active.run("sh", write(active.folder / "timed", launcher), "-c", "a.cpp").stderr
    imported = {line.split("|")[-1].strip() for line in said.splitlines()}
    assert "cudabuild_runtime.execute.compile" in imported
    assert not imported & {"typing", "dataclasses", "subprocess", "logging", "socket", "cudabuild"}

    launcher = Path(active.env["CXX"]).read_text().replace(" -ISc ", " -Ximporttime -ISc ")
    for _ in range(2):  # the second is a hit
        said = active.run("sh", write(active.folder / "timed", launcher), "-c", "a.cpp").stderr
    assert not {line.split("|")[-1].strip() for line in said.splitlines()} & {"json", "re"}


def test_ninjas_shim_never_takes_itself_for_ninja(active):
    view = Path(active.env["CUDA_HOME"])
    # Where the ninja package finds no program, its folder is the empty string.
    facts = json.loads((view / "view.json").read_text()) | {"ninja": "ninja"}
    write(view / "view.json", json.dumps(facts))
    tools.link(active.folder / "links/ninja", view / "bin/ninja")
    path = f"PATH={view}/bin:{active.folder}/links"
    done = active.run("timeout", "60", "env", path, "ninja", "--version", status=127)
    assert "there is no ninja" in done.stderr


@pytest.fixture
def service(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "cudabuild")
    options = CompileOptions(1, 4 * GIB, False, True, True, False, tmp_path / "peaks.json")
    console = Console(Masker({}), quiet=True)
    running = CompileService(tmp_path, options, console, lambda _: 0, lambda message: message)
    yield running
    running.close()


def connect(shell, service):
    settings = protocol.ShimSettings.parse(read_settings(shell.env))
    shell.env["CUDABUILD_SHIM"] = service.connect(settings).serialise()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_fault_of_the_cache_reaches_the_debug_log(active, service, caplog):
    connect(active, service)
    active.run(active.env["CXX"], "-c", "a.cpp")
    assert "a shim reports" not in caplog.text  # a miss is no fault
    objects = active.folder / "home/.cache/cudabuild/objects"
    shutil.rmtree(objects)
    write(objects, "not a folder")
    assert active.run(active.env["CXX"], "-c", "a.cpp").stderr == ""
    assert "the object cache failed for a.cpp" in caplog.text and service.tally.compiled == 2


def test_a_refused_workers_words_reach_the_debug_log(service, caplog):
    service.start_worker("n2", ["sh", "-c", "echo step refused >&2"], os.environ, 1, 0)
    wait_until(lambda: "n2 said: step refused" in caplog.text)
    assert len(service.admission.nodes) == 1


def test_a_worker_returns_the_object_and_its_dependencies(active, service):
    service.start_worker("n2", helper_command("worker"), {}, 1, 0)
    wait_until(lambda: len(service.admission.nodes) == 2)
    service.admission.remove_node(service.admission.local)
    connect(active, service)
    active.run(active.env["CXX"], "-c", "a.cpp", "-o", "a.o", "-MMD", "-MF", "a.d")
    assert len(service.remote_compiles["n2"]) == 1
    assert " B a" in active.run("nm", "a.o").stdout
    assert (active.folder / "a.d").read_text().startswith("a.o:")


def test_the_hooks_messages_go_to_its_handler(service, tmp_path):
    message = protocol.WheelBuilt(wheel="a.whl", config={})
    assert Parent(str(tmp_path)).request(message) == message


def test_a_step_for_each_other_node(tmp_path):
    environ = {
        "PATH": os.defpath,
        "SLURM_CONF": str(write(tmp_path / "slurm.conf", "ClusterName=c\nSlurmctldHost=localhost")),
        "SLURM_JOB_NODELIST": "n[1-3]",
        "SLURM_JOB_CPUS_PER_NODE": "8(x2),4",
        "SLURMD_NODENAME": "n1",
        "SLURM_MEM_PER_CPU": "1024",
        "SLURM_NTASKS": "3",
    }
    steps = steps_on_other_nodes(["work"], environ)
    assert [(s.node, s.cores, s.memory // GIB) for s in steps] == [("n2", 8, 8), ("n3", 4, 4)]
    assert "SLURM_NTASKS" not in steps[0].environ
