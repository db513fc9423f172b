"""What each folder of tests needs of the machine."""

import functools
import os
import subprocess

from support import tools

TIERS = ("unit", "tools", "compat", "differential", "cluster")


def what_is_lacking(tier, marks):
    """Give the reason why a test cannot run here, or an empty string."""
    assert tier in TIERS, f"say in {__file__} what tests/{tier} needs"
    if tier == "unit":
        return ""
    if missing := _missing_tools():
        return f"there is no {', '.join(missing)} (see tests/setup)"
    if tier == "cluster" and os.geteuid() != 0:
        return "a private Slurm and a change of user need root"
    if "namespaces" in marks and not _has_user_namespaces():
        return "this user may not make a namespace"
    return ""


@functools.cache
def _missing_tools():
    needed = [tools.NVCC, tools.TORCH_PYTHON, *(path for _, path in tools.MODULE_COMMANDS.values())]
    programs = ("g++-11", "cmake", "autoconf", "git", "ccache", "tcsh", "fish", "zsh")
    needed += [f"/usr/bin/{program}" for program in programs]
    return [str(path) for path in needed if not os.path.exists(path)]


@functools.cache
def _has_user_namespaces():
    return subprocess.run(["unshare", "-rmn", "true"], capture_output=True).returncode == 0
