"""How many compiles run at once, and when one must wait."""

import threading

import pytest

from cudabuild._compile.admission import Admission, Ticket
from cudabuild._compile.memory import compile_memory, largest_compile_memory
from cudabuild._core.versions import GIB
from cudabuild._host import machine
from cudabuild._runtime.protocol import Finished, UnitSummary

from support.tools import write


def ticket(name, threads=1):
    kind = {"cuda": True, "torch": True, "native": False, "portable": True}
    return Ticket(UnitSummary(package="p", file=name, threads=threads, **kind))


def success(peak):
    return Finished(status=0, killed=False, peak=peak, seconds=1)


def test_a_recipes_memory_holds_for_cuda_files_only():
    assert [compile_memory(6), compile_memory(6, is_cuda=False)] == [6 * GIB, 2 * GIB]
    assert [largest_compile_memory(gibs) // GIB for gibs in ([], [0, 1], [4, 6])] == [3, 3, 6]


def test_compiles_wait_for_memory_and_peaks_are_learned(tmp_path):
    admission = Admission(8, 4 * GIB, tmp_path / "peaks.json", by_memory=True)
    first, second = ticket("a"), ticket("b")
    admission.admit(first)
    waiter = threading.Thread(target=admission.admit, args=(second,))
    waiter.start()
    waiter.join(0.1)
    assert second.node is None
    admission.finish(first, success(GIB))
    waiter.join()
    admission.save_peaks()

    later = Admission(8, 4 * GIB, tmp_path / "peaks.json", by_memory=True)
    assert later.admit(ticket("a", threads=4)).threads == 3


@pytest.mark.parametrize(("slots", "gib", "lent"), [(4, 100, 4), (8, 10, 3)])
def test_a_compile_borrows_idle_cores_and_gives_them_back(tmp_path, slots, gib, lent):
    admission = Admission(slots, gib * GIB, tmp_path / "peaks.json", by_memory=True)
    first, second = ticket("a"), ticket("b")
    admission.admit(first)
    assert admission.resize(first, 6) == lent
    waiter = threading.Thread(target=admission.admit, args=(second,))
    waiter.start()
    waiter.join(0.1)
    assert second.node is None
    assert admission.resize(first, 1) == 1
    waiter.join()
    assert admission.resize(first, 6) == lent - 1


def test_a_small_file_does_not_make_its_neighbours_look_small(tmp_path):
    admission, small = Admission(8, 4 * GIB, tmp_path / "peaks.json", by_memory=True), ticket("a")
    admission.admit(small)
    admission.finish(small, success(1 << 20))
    assert admission.estimate(ticket("b")) == 2 * GIB


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/task",
            "job/memory.max": 1 << 30,
            "job/task/memory.max": "max",
            "job/cpu.max": "100000 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n3:cpu,cpuacct:/job",
            "memory/job/memory.limit_in_bytes": 1 << 30,
            "cpu,cpuacct/job/cpu.cfs_quota_us": 50,
            "cpu,cpuacct/job/cpu.cfs_period_us": 100,
        },
    ],
)
def test_cgroup_limits(tmp_path, files):
    for name, value in files.items():
        write(tmp_path / ("" if name.startswith("proc") else "sys/fs/cgroup") / name, f"{value}\n")
    found = machine.survey_machine({"PATH": ""}, root=tmp_path)
    assert (found.memory, found.cores.amount) == ((GIB, "the cgroup"), 1)


@pytest.mark.parametrize(
    ("variables", "jobs"),
    [
        ({"SLURM_CPUS_PER_TASK": 1}, "1"),
        ({"SLURM_MEM_PER_NODE": 4096}, "1"),
        ({"SLURM_MEM_PER_CPU": 2048, "SLURM_CPUS_ON_NODE": 2}, "1"),
        ({"SLURM_MEM_PER_NODE": 4096, "MAX_JOBS": 7}, "7"),
    ],
)
def test_max_jobs_follows_the_job(shell, variables, jobs):
    assert shell.json("env", **variables)["env"]["MAX_JOBS"] == jobs
