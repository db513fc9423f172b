"""One home for nodes of two CPUs, whose programs lie at the same paths."""

import json

from support import tools
from support.shell import CUDABUILD
from support.slurm import OTHER_CPU

ELSEWHERE = ("setarch", OTHER_CPU, CUDABUILD)


def test_no_view_jit_folder_or_object_serves_another_cpu(shell):
    shell.with_toolkit().venv()
    names = ("printenv", "CUDA_HOME", "TORCH_EXTENSIONS_DIR")
    here, there = shell.cudabuild(*names).stdout, shell.run(*ELSEWHERE, *names).stdout
    assert len({*here.split(), *there.split()}) == 4
    tools.write(shell.folder / "a.cpp", "int a;\n")
    tools.write(shell.folder / "Makefile", "all:\n\t$(CXX) -c a.cpp\n")
    compiled = []
    for program in ([CUDABUILD], [CUDABUILD], ELSEWHERE):
        shell.run(*program, "make")
        compiled.append(shell.record()["compiled"])
    assert compiled == [1, 0, 1]


def test_a_toolkit_that_the_first_release_fetched_serves_only_its_cpu(shell):
    shell.venv()
    state = shell.folder / "home/.local/share/cudabuild"
    cuda = shell.json("doctor")["torch"]["cuda"]
    tools.link(state / f"toolkits/{cuda}/nvidia", tools.CUDA.parent)
    assert "compiler wheels" in shell.json("doctor")["components"]["cuda"]["origin"]
    there = shell.run(*ELSEWHERE, "doctor", "--format=json", status=None).stdout
    assert "cuda" not in json.loads(there)["components"]
