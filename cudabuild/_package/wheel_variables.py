"""Which variables a wheel depends on: those that its build asked for, and those of compilers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Set
from pathlib import Path

from .._core.files import read_start
from .._core.process import Environ
from .._runtime.execute.compiler_facts import variables_in_key
from .._runtime.reads import journal

# The groups of which a wheel may depend on each member, and so on which of them are set.
OF_TOOLS, ALL = "of-tools", "all"

# Libraries ask for these to no effect on a wheel. One counts only if the package itself asks.
_SELDOM_MATTERS = re.compile(
    r"(SSH|XDG|DBUS|SLURM|SLURMD|SRUN|SBATCH|SALLOC|PBS|PMIX?|LMOD|MODULES|PIP|UV|CUDABUILD|TMUX"
    r"|LC|VSCODE|PYTEST|HYPOTHESIS|BASH_FUNC|KRB5|GIT_CONFIG|CONDA_PREFIX|OMPI_MCA|I_MPI_HYDRA)_.*"
    r"|(__LMOD|_ModuleTable|__MODULES|_LMFILES|VIRTUAL_ENV|_OLD_VIRTUAL|HIST|LESS|TERM|PS\d).*"
    r"|_|PWD|OLDPWD|SHLVL|HOME|USER|LOGNAME|MAIL|HOSTNAME|HOST|SHELL|DISPLAY|TMPDIR|TMP|TEMP|TMUX"
    r"|STY|WINDOW|WINDOWID|COLUMNS|LINES|COLORTERM|LS_COLORS|EDITOR|VISUAL|PAGER|MANPATH|INFOPATH"
    r"|XAUTHORITY|ENVIRONMENT|PROMPT_COMMAND|LANG|LANGUAGE|USERNAME|LNAME|(NO|FORCE)_COLOR"
    r"|CONDA_(DEFAULT_ENV|PROMPT_MODIFIER|SHLVL)|GPU_DEVICE_ORDINAL|CUDA_VISIBLE_DEVICES"
    r"|\w+_CACHE_(DIR|HOME|PATH)|\w+_NUM_THREADS|TORCH_(HOME|EXTENSIONS_DIR)"
    r"|PYTHON(PATH|USERBASE)"  # what they lead to is an input
    r"|(?i:(https?|ftp|all|no)_proxy)"
)
# How many compiles run at once changes no binary.
_JOB_COUNT = re.compile(r"MAX_JOBS|NVCC_THREADS|CMAKE_BUILD_PARALLEL_LEVEL|\w+_N_WORKERS")
# Beyond an object's key: what compilers, linkers, our shims, git and a starting Python read.
_READ_BY_TOOLS = re.compile(
    r"CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH|COMPILER_PATH|GCC_(EXEC_PREFIX|COMPARE_DEBUG)"
    r"|CCC_\w+|CXX_MODULE_MAPPER|NVCC_\w+|(PTXAS|CUDAFE|OPENCC|NVLINK)_FLAGS|CUDA(ARCHS|HOSTCXX)"
    r"|LD_(RUN_PATH|PRELOAD|AUDIT)|LDEMULATION|GNUTARGET|GIT_(DIR|WORK_TREE)"
    r"|PYTHON(HASHSEED|OPTIMIZE|HOME)|_PYTHON_\w+|SETUPTOOLS_USE_DISTUTILS"
)
_SPELT = re.compile(r"[\"'${]([A-Z][A-Z0-9_]+)\b")


def seldom_matters(variable: str) -> bool:
    return bool(_SELDOM_MATTERS.fullmatch(variable) or _JOB_COUNT.fullmatch(variable))


def members(group: str, environ: Environ) -> list[str]:
    """Give those of a group that are set."""
    names = [name for name in environ if not seldom_matters(name)]
    if group == OF_TOOLS:
        names = [*filter(_READ_BY_TOOLS.fullmatch, names), *variables_in_key(environ)]
    return sorted(set(names))


def groups_read(noted: Mapping[str, Set[str]]) -> list[str]:
    return [OF_TOOLS, ALL] if noted.get(journal.ALL_VARIABLES) else [OF_TOOLS]


def variables_read(
    noted: Mapping[str, Set[str]], scripts: Iterable[Path], environ: Environ
) -> list[str]:
    """`scripts`: those of the package's own that have run."""
    names = {name for name in noted.get(journal.VARIABLES, ()) if not seldom_matters(name)}
    names.update(noted.get(journal.OWN_VARIABLES, ()))
    if set(noted.get(journal.PATH_READERS, ())).difference(noted.get(journal.PATH_SEARCHERS, ())):
        names.add("PATH")
    for group in groups_read(noted):
        names.update(members(group, environ))
    if noted.get(journal.ALL_VARIABLES):  # what it took from a copy, we could not see
        names.update(name for script in scripts for name in _SPELT.findall(read_start(script)))
    return sorted(name for name in names if not _JOB_COUNT.fullmatch(name))
