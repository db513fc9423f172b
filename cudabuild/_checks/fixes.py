"""How to get a component, a compiler or a tool, so that the next build really takes it.

A module is preferred, then what is on the machine, then an installer. Whatever would still
outrank the new one is cleared first.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.config import Config
from .._core.fix import Fix
from .._core.origin import Origin, Source
from .._core.process import Environ, path_entries, which
from .._core.versions import Version, format_version
from .._frontends.conda import CondaInstall, conda_create, conda_install
from .._frontends.installer import Installer
from .._host import compilers
from .._host.module_parents import loaded_through
from .._host.modules import after_changes
from .._host.system import MACHINE
from .._toolchain.cuda.compatibility import torch_index
from .._toolchain.hints import Hints
from .._toolchain.kinds import ComponentKind
from .._toolchain.model import Component, Rank, Toolchain
from .module_advice import Accept, ModuleAdvisor

# Any other tool's name comes from a site's recipe, and may mean something else on an index.
_TOOLS_ON_THE_INDEX = ("cmake", "ninja")
_COMPILER_VARIABLES = ("CC", "CXX", "CUDAHOSTCXX")
# A release whose nccl_net.h stands alone, and still has the interface of the old plugins.
_NCCL_SOURCE = ("--branch=v2.12.12-1", "https://github.com/NVIDIA/nccl")
HFI1_ADVICE = Fix.advice(
    "take ifs-kernel-updates-devel-*.rpm from the Omni-Path software, unpack it with "
    "`rpm2cpio FILE | cpio -idD hfi1`, and add --root hfi1=hfi1"
)


class Fixes(NamedTuple):
    toolchain: Toolchain
    hints: Hints
    advisor: ModuleAdvisor
    installer: Installer
    config: Config
    argv: Sequence[str]  # the wrapped command
    state_folder: Path

    def install_torch(self, requirement: str = "torch", force: bool = False) -> Fix:
        """Install the torch for the toolkit's CUDA, in place of any that is there."""
        cuda, gpus = self.toolchain.cuda, self.toolchain.architectures.gpus
        return self.installer.install_fix(
            requirement,
            index_url=torch_index(cuda.version, gpus) if cuda else "",
            reinstall="torch" if force or self.toolchain.torch else "",
        )

    def get_component(self, name: str) -> Fix:
        kind, cuda = self.toolchain.kinds[name], self.toolchain.cuda
        if name == "hfi1":
            return HFI1_ADVICE
        specs = [kind.package]
        if cuda and cuda.version and name != "cuda" and not kind.host:
            specs.append(f"cuda-version={format_version(cuda.version[:2])}")
        fix = self.load_component(name) or self.advisor.if_unanswered(name)
        fix = fix or (self._component_by_conda(kind, specs) if kind.package else None)
        return fix or _name_its_folder(kind.title, name)

    def get_cuda(self, wanted: Version, accept: Accept | None = None) -> Fix:
        """Get the toolkit `wanted`, or one that passes `accept`: by default, one of its major."""
        kind, version = self.toolchain.kinds["cuda"], format_version(wanted)
        return (
            self.load_component("cuda", accept or (lambda v: v[:1] == wanted[:1]), wanted)
            or self.advisor.if_unanswered("cuda")
            or self._component_by_conda(kind, [f"{kind.package}={version}"])
            or _name_its_folder(f"CUDA {version}", "cuda")
        )

    def module_before_wheels(self, torch_cuda: Version) -> Fix | None:
        """Load the site's toolkit: NVIDIA's wheels would be one more copy in every home.

        Give None if none fits, or if the wheels have been asked for.
        """
        config = self.config
        is_stated = "fetch_toolkit" in config.origins and config.settings.fetch_toolkit
        if is_stated or "no-toolkit" in config.settings.ignore:
            return None
        load = self.load_component("cuda", lambda v: v[:1] == torch_cuda[:1], torch_cuda)
        note = "without it, a build fetches NVIDIA's compiler wheels into your state_dir"
        return load.with_note(note) if load and config.settings.fetch_toolkit else load

    def get_cuda_from(self, least: Version, torch_cuda: Version) -> Fix:
        """Get a toolkit no older than `least`: torch's own version, if that is new enough."""
        wanted = max(least, torch_cuda)
        return self.get_cuda(wanted, lambda version: version >= least and version[:1] == wanted[:1])

    def load_component(
        self, name: str, accept: Accept | None = None, best: Version = ()
    ) -> Fix | None:
        """Make a module's copy the chosen one. Give None if no module has it."""
        load, present = (
            self.advisor.propose(name, accept, best),
            self.toolchain.components.get(name),
        )
        if load is None or present is None:
            return load
        fix = Fix.unset(*self._variables_that_name(present))
        module, cuda = present.origin.module, self.toolchain.cuda
        holds_toolkit = name != "cuda" and cuda is not None and cuda.origin.module == module
        if module and not self._is_unloaded(module, load) and not holds_toolkit:
            fix = fix.then(Fix.module("unload", module))
        fix = fix.then(load)
        if present.rank is Rank.SETTING and present.origin.source is not Source.SEARCH:
            return _without_setting(fix, f"root.{name}", present.origin)
        return fix

    def _is_unloaded(self, module: str | None, fix: Fix) -> bool:
        """A module also goes with the one that loaded it."""
        chain = [*loaded_through(module, self.hints.environ), module] if module else []
        return any(name in fix.unloaded_modules for name in chain)

    def load_file(self, path: str, variables: Sequence[str]) -> Fix | None:
        """Load a module named like a header or library, if it puts that on these variables."""
        stem = re.split("[/.]", path)[0].removeprefix("lib").lower()
        for name in dict.fromkeys(filter(None, (stem, re.split(r"[\d_]", stem)[0]))):
            if load := self.advisor.propose(name, None):
                commands = [command.words for command in load.module_commands]
                after = after_changes(commands, self.hints.environ) or {}
                folders = [folder for v in variables for folder in path_entries(v, after)]
                if any(os.path.exists(os.path.join(folder, path)) for folder in folders):
                    return load
        return None

    def _variables_that_name(self, component: Component) -> list[str]:
        """Give the user's own variables for a component: they outrank every module."""
        return [
            hint.variable
            for hint in self.hints.for_component(self.toolchain.kinds[component.name])
            if hint.variable
            and hint.rank is Rank.VARIABLE
            and (
                hint.origin == component.origin
                or hint.variable.lower().startswith(component.name)
                or any(Path(path).is_relative_to(component.root) for path in hint.paths)
            )
        ]

    def _by_conda(self, specs: list[str]) -> CondaInstall | None:
        python, environ = self.toolchain.python, self.hints.environ
        return conda_install(specs, python, environ, self._spare_prefix(specs))

    def _spare_prefix(self, specs: list[str]) -> Path:
        return self.state_folder / "conda" / re.sub(r"[^\w.]+", "-", "-".join([*specs, MACHINE]))

    def _component_by_conda(self, kind: ComponentKind, specs: list[str]) -> Fix | None:
        conda, present = self._by_conda(specs), self.toolchain.components.get(kind.name)
        if conda is None:
            return None
        is_outranked = present and present.rank <= Rank.TARGET and present.root != conda.prefix
        if conda.is_searched and not is_outranked:
            return conda.fix
        return conda.fix.then(Fix.again(settings={"root": (f"{kind.name}={conda.prefix}",)}))

    def get_gcc(self, least: int, newest: int | None, for_plain_nvcc: bool = False) -> Fix:
        """Get a gcc whose major version is in that range."""
        environ = self.hints.environ

        def fits(version: Version) -> bool:
            return version[:1] >= (least,) and (newest is None or version[:1] <= (newest,))

        if load := self.advisor.propose("gcc", fits):
            pinned = [
                name
                for name in _COMPILER_VARIABLES
                if name in environ and not self._is_unloaded(self.hints.setter_of(name), load)
            ]
            fix, stated = Fix.unset(*pinned).then(load), self.config.origins.get("host_compiler")
            return _without_setting(fix, "host_compiler", stated) if stated else fix
        for gcc in compilers.other_gccs(environ):
            if fits(gcc.version):
                return self._use_compiler(gcc.command[0], for_plain_nvcc)
        if advice := self.advisor.if_unanswered("gcc"):
            return advice
        limits = f">={least}" if newest is None else f">={least},<{newest + 1}"
        if conda := self._by_conda([f"gxx{limits}"]):
            return conda.fix.then(self._use_compiler(str(conda.prefix / "bin/g++"), for_plain_nvcc))
        return Fix.advice(f"install a gcc {limits}, and name its g++ with --host-compiler")

    def _use_compiler(self, cxx: str, for_plain_nvcc: bool) -> Fix:
        # Only the setting outranks the setting, and a plain nvcc does not read CXX.
        if self.config.settings.host_compiler or for_plain_nvcc:
            return Fix.again(settings={"host_compiler": cxx})
        unset = Fix.unset("CC") if "CC" in self.hints.environ else Fix()
        return unset.then(Fix.set_variable("CXX", cxx))

    def get_tool(self, tool: str, least: Version) -> Fix:
        """Get a build tool such as cmake, first on PATH."""
        fix, version = self.advisor.propose(tool, lambda v: v >= least), format_version(least)
        if fix is None and (advice := self.advisor.if_unanswered(tool)):
            return advice
        if fix is None and tool in _TOOLS_ON_THE_INDEX:
            fix = self._install_tool(tool, f"{tool}>={version}" if least else tool)
        if fix is None:
            return Fix.advice(f"install {tool} {version} or later, and put it first on PATH")
        if self.argv and self.argv[0].endswith(f"/{tool}"):
            return fix.then(Fix.again(command=[tool, *self.argv[1:]]))
        return fix

    def _install_tool(self, tool: str, requirement: str) -> Fix | None:
        python, environ = self.toolchain.python, self.hints.environ
        if python and python.is_venv:
            fix, folder = self.installer.install_fix(requirement), str(python.prefix / "bin")
        elif conda := self._by_conda([requirement]):
            fix, folder = conda.fix, str(conda.prefix / "bin")
        else:
            return None
        before, present = environ.get("PATH", "").split(":"), which(tool, environ)
        if present and str(present.parent) in before:
            before = before[: before.index(str(present.parent)) + 1]
        return fix if folder in before else fix.then(Fix.prepend_path("PATH", folder, environ))

    def get_python_headers(self) -> Fix:
        """Every build of one minor version has the same C interface, so another's headers serve."""
        python, environ = self.toolchain.python, self.hints.environ
        if python is None:
            return Fix.advice("make the environment with a Python that has its headers")
        version = format_version(python.version[:2])
        specs = [f"python={version}"]
        is_usual_build = re.match(r"cpython-\d+-", python.abi)  # not free-threaded, not debug
        if is_usual_build and (conda := conda_create(specs, environ, self._spare_prefix(specs))):
            headers = os.path.join(conda.prefix, "include", f"python{version}")
            return conda.fix.then(Fix.prepend_path("CPATH", headers, environ))
        load = self.advisor.propose("python", None, python.version[:2])
        other = f"the module {load.module_commands[-1].words[-1]}" if load else "one that has them"
        return Fix.advice(
            f"have python{version}-dev installed, or make the environment anew with {other}"
        )


def get_nccl_net_header(parent: Path, environ: Environ) -> Fix:
    folder = str(parent / "nccl-net")
    return (
        Fix.run("git", "clone", "--depth=1", *_NCCL_SOURCE, folder)
        .then(Fix.run("cp", f"{folder}/src/include/nccl_net.h", folder))
        .then(Fix.prepend_path("CPATH", folder, environ))
        .with_note("or take a newer release, which has the header")
    )


def _name_its_folder(title: str, name: str) -> Fix:
    return Fix.advice(f"install {title}, and name its folder with --root {name}=PATH")


def _without_setting(fix: Fix, key: str, origin: Origin) -> Fix:
    if origin.source is Source.FLAG:
        return fix.then(Fix.again(without=[key]))
    if origin.source is Source.SETTING_VARIABLE:
        return Fix.unset(origin.name).then(fix)
    return fix.with_note(f"also take {key} out of the {origin}")
