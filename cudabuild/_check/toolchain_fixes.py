"""How to get a component, a compiler or a tool, so that the next build really takes it.

A module is preferred, then what is on the machine, then an installer. Whatever would still
outrank the new one is cleared first.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from .._core.fix import Fix
from .._core.origin import Origin, Source
from .._knowledge import ComponentKind
from .._model import Component, Environ, Rank
from .._survey import compilers
from .._survey.programs import which
from .._versions import Version, dotted
from .advice import Accept
from .installing import CondaInstall, conda_create, conda_install
from .scope import Scope

# Any other tool's name comes from a site's recipe, and may mean something else on an index.
_TOOLS_ON_THE_INDEX = ("cmake", "ninja")
_COMPILER_VARIABLES = ("CC", "CXX", "CUDAHOSTCXX")
# A release whose nccl_net.h stands alone, and still has the interface of the old plugins.
_NCCL_SOURCE = ("--branch=v2.12.12-1", "https://github.com/NVIDIA/nccl")
HFI1_ADVICE = Fix.advice(
    "take ifs-kernel-updates-devel-*.rpm from the Omni-Path software, unpack it with "
    "`rpm2cpio FILE | cpio -idD hfi1`, and add --root hfi1=hfi1"
)


def get_component(scope: Scope, name: str) -> Fix:
    kind, cuda = scope.situation.kinds[name], scope.toolchain.cuda
    if name == "hfi1":
        return HFI1_ADVICE
    specs = [kind.package]
    if cuda and cuda.version and name != "cuda" and not kind.host:
        specs.append(f"cuda-version={dotted(cuda.version[:2])}")
    fix = load_component(scope, name) or (kind.package and _component_by_conda(scope, kind, specs))
    return fix or Fix.advice(f"install {kind.title}, and name its folder with --root {name}=PATH")


def get_cuda(scope: Scope, wanted: Version, accept: Accept | None = None) -> Fix:
    """The toolkit `wanted`, or another that passes `accept`: by default, one of its major."""
    kind = scope.situation.kinds["cuda"]
    fits = accept or (lambda version: version[:1] == wanted[:1])
    return (
        load_component(scope, "cuda", fits, wanted)
        or _component_by_conda(scope, kind, [f"{kind.package}={dotted(wanted)}"])
        or Fix.advice(f"install CUDA {dotted(wanted)}, and name its folder with --root cuda=PATH")
    )


def get_cuda_from(scope: Scope, least: Version, torch_cuda: Version) -> Fix:
    """A toolkit no older than `least`: torch's own version, if that is new enough."""
    wanted = max(least, torch_cuda)
    return get_cuda(scope, wanted, lambda version: version >= least and version[:1] == wanted[:1])


def load_component(
    scope: Scope, name: str, accept: Accept | None = None, best: Version = ()
) -> Fix | None:
    """Module commands that make a module's copy the chosen one. None if no module has it."""
    load, present = scope.advisor.propose(name, accept, best), scope.toolchain.components.get(name)
    if load is None or present is None:
        return load
    fix = Fix.unset(*_variables_that_name(scope, present))
    module, cuda = present.origin.module, scope.toolchain.cuda
    holds_toolkit = name != "cuda" and cuda is not None and cuda.origin.module == module
    if module and module not in load.unloaded_modules and not holds_toolkit:
        fix = fix.then(Fix.module("unload", module))
    fix = fix.then(load)
    if present.rank is Rank.SETTING and present.origin.source is not Source.SEARCH:
        return _without_setting(fix, f"root.{name}", present.origin)
    return fix


def _variables_that_name(scope: Scope, component: Component) -> list[str]:
    """The user's own variables for a component: they outrank every module."""
    hints = scope.situation.hints.for_component(scope.situation.kinds[component.name])
    return [
        hint.variable
        for hint in hints
        if hint.variable
        and hint.rank is Rank.VARIABLE
        and (
            hint.origin == component.origin
            or hint.variable.lower().startswith(component.name)
            or any(Path(path).is_relative_to(component.root) for path in hint.paths)
        )
    ]


def _without_setting(fix: Fix, key: str, origin: Origin) -> Fix:
    if origin.source is Source.FLAG:
        return fix.then(Fix.again(without=[key]))
    if origin.source is Source.SETTING_VARIABLE:
        return Fix.unset(origin.name).then(fix)
    return fix.with_note(f"also take {key} out of the {origin}")


def _by_conda(scope: Scope, specs: list[str]) -> CondaInstall | None:
    situation = scope.situation
    return conda_install(specs, situation.target, situation.environ, _spare_prefix(scope, specs))


def _spare_prefix(scope: Scope, specs: list[str]) -> Path:
    return scope.situation.storage.state / "conda" / re.sub(r"[^\w.]+", "-", "-".join(specs))


def _component_by_conda(scope: Scope, kind: ComponentKind, specs: list[str]) -> Fix | None:
    conda, present = _by_conda(scope, specs), scope.toolchain.components.get(kind.name)
    if conda is None:
        return None
    is_outranked = present and present.rank <= Rank.TARGET and present.root != conda.prefix
    if conda.is_searched and not is_outranked:
        return conda.fix
    return conda.fix.then(Fix.again(settings={"root": (f"{kind.name}={conda.prefix}",)}))


def get_nccl_net_header(cwd: Path, environ: Environ) -> Fix:
    folder = str(cwd / "nccl-net")
    return (
        Fix.run("git", "clone", "--depth=1", *_NCCL_SOURCE, folder)
        .then(Fix.run("cp", f"{folder}/src/include/nccl_net.h", folder))
        .then(Fix.prepend_path("CPATH", folder, environ))
        .with_note("or take a newer release, which has the header")
    )


def get_gcc(scope: Scope, least: int, newest: int | None) -> Fix:
    """A gcc whose major version is in that range."""
    situation = scope.situation

    def fits(version: Version) -> bool:
        return version[:1] >= (least,) and (newest is None or version[:1] <= (newest,))

    if load := scope.advisor.propose("gcc", fits):
        pinned = [
            name
            for name in _COMPILER_VARIABLES
            if name in situation.environ
            and situation.hints.setter_of(name) not in load.unloaded_modules
        ]
        fix = Fix.unset(*pinned).then(load)
        stated = situation.config.origins.get("host_compiler")
        return _without_setting(fix, "host_compiler", stated) if stated else fix
    for gcc in compilers.other_gccs(situation.environ):
        if fits(gcc.version):
            return _use_compiler(scope, gcc.command[0])
    limits = f">={least}" if newest is None else f">={least},<{newest + 1}"
    if conda := _by_conda(scope, [f"gxx{limits}"]):
        return conda.fix.then(_use_compiler(scope, str(conda.prefix / "bin/g++")))
    return Fix.advice(f"install a gcc {limits}, and name its g++ with --host-compiler")


def _use_compiler(scope: Scope, cxx: str) -> Fix:
    situation = scope.situation
    # Only the setting outranks the setting, and a plain nvcc does not read CXX.
    if situation.settings.host_compiler or not scope.subjects:
        return Fix.again(settings={"host_compiler": cxx})
    unset = Fix.unset("CC") if "CC" in situation.environ else Fix()
    return unset.then(Fix.set_variable("CXX", cxx))


def get_tool(scope: Scope, tool: str, least: Version) -> Fix:
    """A build tool such as cmake, first on PATH."""
    situation = scope.situation
    fix = scope.advisor.propose(tool, lambda version: version >= least)
    if fix is None and tool in _TOOLS_ON_THE_INDEX:
        fix = _install_tool(scope, tool, f"{tool}>={dotted(least)}" if least else tool)
    if fix is None:
        return Fix.advice(f"install {tool} {dotted(least)} or later, and put it first on PATH")
    if situation.command.program == tool and situation.command.argv[0] != tool:
        return fix.then(Fix.again(command=[tool, *situation.command.argv[1:]]))
    return fix


def _install_tool(scope: Scope, tool: str, requirement: str) -> Fix | None:
    target, environ = scope.situation.target, scope.situation.environ
    is_environment = target and (target.prefix != target.base_prefix)
    if target and is_environment:
        fix, folder = scope.installer.install(requirement), target.prefix / "bin"
    elif conda := _by_conda(scope, [requirement]):
        fix, folder = conda.fix, conda.prefix / "bin"
    else:
        return None
    before = environ.get("PATH", "").split(":")
    present = which(tool, environ)
    if present and str(present.parent) in before:
        before = before[: before.index(str(present.parent)) + 1]
    return (
        fix if str(folder) in before else fix.then(Fix.prepend_path("PATH", str(folder), environ))
    )


def get_python_headers(scope: Scope) -> Fix:
    """Every build of one minor version has the same C interface, so another's headers serve."""
    target, environ = scope.situation.target, scope.situation.environ
    if target is None:
        return Fix.advice("make the environment with a Python that has its headers")
    version = dotted(target.version[:2])
    specs = [f"python={version}"]
    is_usual_build = re.match(r"cpython-\d+-", target.abi)  # not free-threaded, not debug
    conda = conda_create(specs, environ, _spare_prefix(scope, specs)) if is_usual_build else None
    if conda:
        headers = os.path.join(conda.prefix, "include", f"python{version}")
        return conda.fix.then(Fix.prepend_path("CPATH", headers, environ))
    load = scope.advisor.propose("python", None, target.version[:2])
    other = f"the module {load.module_commands[-1].words[-1]}" if load else "one that has them"
    return Fix.advice(
        f"have python{version}-dev installed, or make the environment anew with {other}"
    )
