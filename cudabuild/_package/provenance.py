"""How a wheel was built, as its stamp keeps it for `cudabuild freeze`. None of it is secret."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._core.files import Table
from .._core.masking import Masker, is_secret
from .._core.process import Environ, run_and_capture
from .._core.settings import Settings
from .._core.versions import format_version
from .._frontends.frozen_install import index_places
from .._frontends.installer_cache import is_unpacked_by_installer
from .._host.modules import loaded_names
from .._host.system import MACHINE
from .._toolchain.model import Toolchain
from .repairs import CODE_ENDINGS
from .source_digest import top_of_source
from .spec import BuildInputs, BuildSpec
from .wheel_variables import seldom_matters

# The settings that change what is in a binary.
SWITCHES = ("debug", "lineinfo", "repair", "narrow_archs", "drop_debug")
# What a build takes from these does not show as the package's own asking.
_FLAGS = "CFLAGS CXXFLAGS CPPFLAGS LDFLAGS NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS CMAKE_ARGS".split()
# These describe the toolchain or the machine, which another user chooses anew.
_OF_THE_MACHINE = re.compile(
    r"CC|CXX|CUDA(CXX|HOSTCXX|ARCHS)|NVCC_GENCODE|TORCH_CUDA_ARCH_LIST|CONDA_\w+|C?PATH"
    r"|(\w+_)?(LIBRARY|INCLUDE|PREFIX|RUN|CONFIG)_PATH"
)


def describe_setup(toolchain: Toolchain, environ: Environ) -> Table:
    """Give the modules, the toolchain's versions and the architectures."""
    python, torch, cxx = toolchain.python, toolchain.torch, toolchain.cxx
    versions = {
        "cpu": MACHINE,
        "python": python and format_version(python.version[:2]),
        "torch": torch and torch.version,
        "compiler": cxx and f"{cxx.family} {format_version(cxx.version)}",
        **{
            found.name: format_version(found.version)
            for found in toolchain.components_in_view
            if not toolchain.kinds[found.name].in_toolkit
        },
    }
    return {
        "modules": [name for name in loaded_names(environ) if "cudabuild" not in name.lower()],
        "archs": [arch.for_torch for arch in toolchain.architectures.archs],
        "archs_stated": toolchain.architectures.stated,
        "toolchain": {name: version for name, version in versions.items() if version},
    }


def describe_build(
    spec: BuildSpec, inputs: BuildInputs, asked: Iterable[str], config: Table, masker: Masker
) -> Table:
    """`asked`: the variables for which the package's own code has asked."""
    toolchain, environ, defaults = inputs.view.toolchain, inputs.environ, Settings()
    of_components = {
        name
        for kind in toolchain.kinds.values()
        for name in (*kind.export_root, *kind.export_include, *kind.export_lib)
    }
    variables = {
        name: environ[name]
        for name in sorted({*asked, *_FLAGS, *spec.switches} & environ.keys() - of_components)
        if not (seldom_matters(name) or _OF_THE_MACHINE.fullmatch(name))
    }
    switches = {name: getattr(inputs.settings, name) for name in SWITCHES}
    return {
        **describe_setup(toolchain if spec.uses_torch else toolchain._replace(torch=None), environ),
        "source_digest": spec.source,
        "variables": without_secrets(variables, masker),
        "config_settings": without_secrets(config, masker),
        "settings": {name: on for name, on in switches.items() if on != getattr(defaults, name)},
    }


def public_index_words(words: Sequence[str], masker: Masker) -> list[str] | None:
    """Give an installer's indexes without credentials; None if a secret is in an address itself."""
    public = [
        f"{option}={public_url(place) if '://' in place else os.path.abspath(place)}"
        if place
        else option
        for option, place in index_places(words)
    ]
    return public if masker.data(public) == public else None


def without_secrets(table: Table, masker: Masker) -> Table:
    return {
        key: value
        for key, value in table.items()
        if not is_secret(key, str(value)) and masker.text(f"{key}={value}") == f"{key}={value}"
    }


def describe_tree(folder: Path, environ: Environ) -> Table | None:
    """Give None for an unpacked archive; else the commit, if the folder holds just that.

    Ask before the build, which may write into the folder.
    """
    if is_unpacked_by_installer(folder) and not (top_of_source(folder) / ".git").exists():
        return None

    def git(*words: str) -> list[str]:
        result = run_and_capture(["git", "--no-optional-locks", *words], environ, cwd=folder)
        if result.status:
            raise ChildProcessError(result.stderr)
        return result.stdout.splitlines()

    try:
        top, commit, *below = git("rev-parse", "--show-toplevel", "HEAD", "--show-prefix")
        changes = git("status", "--porcelain", "--untracked-files=normal")
        new = git("ls-files", "--others", "--exclude-standard", "--exclude=build/")
        is_edited = any(not line.startswith("??") for line in changes)
        has_new_code = any(Path(name).suffix in (*CODE_ENDINGS, ".py") for name in new)
        if is_edited or has_new_code or not git("ls-files"):
            return {}
        branches = git("for-each-ref", "--contains=HEAD", "--format=%(refname)", "refs/remotes")
        url = git("remote", "get-url", branches[0].split("/")[2])[0] if branches else top
    except (ChildProcessError, ValueError):  # no git, no repository, or no commit
        return {}
    return {"url": public_url(url), "commit": commit, "subdirectory": "".join(below).strip("/")}


def public_url(address: str) -> str:
    """Give a URL without its credentials, also for a path or git's `user@host:path`."""
    if address.startswith("/"):
        return Path(address).as_uri()
    if like_scp := re.fullmatch(r"([^/:]+):/?([^/].*)", address):
        address = f"ssh://{like_scp[1]}/{like_scp[2]}"
    return re.sub(r"(?<=://)(?!git@)[^/]*@|[?#].*", "", address)
