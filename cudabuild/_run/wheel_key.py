"""All that decides a wheel's content, free of one environment's folder names."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .. import __version__
from .._plan.package import tree_digest
from .._plan.plan import Plan
from .._plan.steps import wheel_site
from .._storage import digest, stamp
from .._survey.programs import ask

# A setup.py can read any variable, so only those known not to matter are left out.
_IRRELEVANT = re.compile(
    r"(SSH|XDG|DBUS|SLURM|SLURMD|SRUN|SBATCH|SALLOC|PBS|PMIX?|LMOD|MODULES|PIP|UV|CUDABUILD|TMUX"
    r"|LC|VSCODE|PYTEST|HYPOTHESIS|BASH_FUNC|KRB5|GIT_CONFIG|CONDA_PREFIX|OMPI_MCA|I_MPI_HYDRA)_.*"
    r"|(__LMOD|_ModuleTable|__MODULES|_LMFILES|VIRTUAL_ENV|_OLD_VIRTUAL|HIST|LESS|TERM|PS\d).*"
    r"|_|PWD|OLDPWD|SHLVL|HOME|USER|LOGNAME|MAIL|HOSTNAME|HOST|SHELL|DISPLAY|TMPDIR|TMP|TEMP|TMUX"
    r"|STY|WINDOW|WINDOWID|COLUMNS|LINES|COLORTERM|LS_COLORS|EDITOR|VISUAL|PAGER|MANPATH|INFOPATH"
    r"|XAUTHORITY|ENVIRONMENT|MAX_JOBS|NVCC_THREADS|CMAKE_BUILD_PARALLEL_LEVEL|PROMPT_COMMAND"
    r"|CONDA_(DEFAULT_ENV|PROMPT_MODIFIER|SHLVL)|GPU_DEVICE_ORDINAL|CUDA_VISIBLE_DEVICES"
    r"|(?i:(https?|ftp|all|no)_proxy)"
)


def source_digest(folder: Path, plan: Plan) -> str:
    """Of the tree as it was unpacked. A project in a subfolder of a checkout may read all of it."""
    top = folder
    while is_immutable(top.parent):
        top = top.parent
    files: list[Path] = []
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        files += [Path(parent, name) for name in names if name not in (".git", ".ok")]
    described = ""
    if (top / ".git").exists():  # a version may be made from the commit and the tags
        words = ["git", "describe", "--tags", "--always", "--long", "--abbrev=40"]
        described = ask(words, plan.scope.situation.environ, cwd=top).out
    return digest([tree_digest(top, files), described, folder.relative_to(top)])


def is_immutable(folder: Path) -> bool:
    """Did the installer unpack or clone this itself? Anything else is a working tree."""
    unpacked = (
        r"/pip-(install|wheel|download)-[^/]+/[^/]+_[0-9a-f]{32}|/pip-req-build-[^/]+"
        r"|/sdists-v\d+/.*?/src|/git-v\d+/checkouts/[^/]+/[^/]+"
    )
    return re.search(rf"({unpacked})(/|$)", str(folder)) is not None


def build_key(source: str, plan: Plan, variables: Mapping[str, str]) -> str:
    situation, toolchain = plan.scope.situation, plan.scope.toolchain
    target, torch = situation.target, situation.torch
    assert target is not None
    prefix = re.compile(rf"{re.escape(str(target.prefix))}(?![^/:])")

    def portable(text: str) -> str:
        return prefix.sub("<env>", text) if target.prefix != target.base_prefix else text

    environ = {**situation.environ, **variables}
    tools = [compiler.command[0] for compiler in (toolchain.cc, toolchain.cxx) if compiler]
    tools += [str(toolchain.nvcc.wrapper or toolchain.nvcc.program)] if toolchain.nvcc else []
    headers = [c.include / situation.kinds[c.name].header for c in toolchain.components.values()]
    stamps = [stamp(file) for file in (*tools, *map(str, headers))]
    # A wheel's files get a new time in every environment.
    stamps = [s[1:2] if "site-packages" in str(s[0]) else s for s in stamps]
    shim = {key: getattr(plan.shim, key) for key in ("std", "narrow", "interpreter_cflags")}
    return digest(
        {
            "cudabuild": [__version__, shim, situation.settings.host_flags],
            "source": source,
            "relocatable": wheel_site(situation) != os.devnull,
            "toolchain": [[portable(fact) for fact in plan.view.identity], stamps],
            "torch": torch and [torch.identity, portable(str(torch.folder))],
            "python": [target.abi, target.version, target.base_prefix],
            "archs": [toolchain.architectures.archs, situation.machine.gpus],
            "gpus_hidden": environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"),
            "glibc": os.confstr("CS_GNU_LIBC_VERSION"),
            "environment": {
                name: portable(value.replace(str(plan.view.folder), "<view>"))
                for name, value in environ.items()
                if not _IRRELEVANT.fullmatch(name)
            },
        }
    )
