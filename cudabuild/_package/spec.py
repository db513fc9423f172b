"""All that decides one package's build. Its wheel's key, stamp and record derive from it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from .._compile.jobs import Jobs
from .._core.archs import Arch, format_archs
from .._core.data import load_table
from .._core.files import Table
from .._core.masking import is_secret
from .._core.process import Environ, is_on
from .._core.settings import Settings
from .._core.storage import digest
from .._core.versions import format_version
from .._frontends.request import Activity, Request
from .._runtime.protocol import ShimSettings
from .._toolchain.identity import ToolchainIdentity
from .._toolchain.variables import Variable, restored_optimisation
from .._toolchain.view import View
from . import archs
from .placeholders import fill_placeholders
from .prebuilt_wheel import why_no_download
from .subjects import Subject, Subjects

_RUN_SETUPTOOLS = (Activity.PACKAGES, Activity.SETUP_SCRIPT, Activity.NOTHING)
_ASKS_FOR_CPU = ("FORCE_CPU", "FORCE_ONLY_CPU", "*_FORCE_NO_CUDA")


class BuildInputs(NamedTuple):
    """What the builds of all packages of one command have in common."""

    view: View
    environ: Environ
    request: Request
    settings: Settings
    jobs: Jobs
    shim: ShimSettings
    gpus_in_sight: tuple[Arch, ...]
    wheel_site: str  # the site-packages that the wheels will lie in; empty if that is not known


# Part of each wheel's key. Name a later release here to retire the wheels of those before it.
_OLDEST_WHEELS_SERVED = "0.2.0"


class BuildSpec(NamedTuple):
    name: str
    source: str  # a digest; empty for a working tree, whose wheel is not cached
    toolchain: ToolchainIdentity
    uses_torch: bool
    isolated: bool
    requirements: Sequence[str]
    constraints: str  # a digest of those on its requirements, which may hold secrets
    variables: Mapping[str, str]  # ours, for this package
    switches: Mapping[str, str]  # the user's, that say what to build; a rebuild repeats them
    fetched_toolkit: Path  # the folder in which this user keeps NVIDIA's compiler wheels
    rewriting: Table  # what the shims change in a command line
    host_flags: str
    is_relocatable: bool
    gpus_in_sight: tuple[Arch, ...]
    gpus_are_hidden: bool

    @property
    def wheel_facts(self) -> dict[str, str]:
        """What decides its wheel before the build reads anything, by the names that a miss says."""
        toolchain, torch, python = self.toolchain, self.toolchain.torch, self.toolchain.python
        shared, rewriting = self._toolchain_for_anyone(), dict(self.rewriting)
        return {
            "the source": self.source,
            "Python": format_version(python.version) if python else "",
            "torch": torch.version if torch else "",
            "CUDA": format_version(toolchain.cuda),
            "the list of architectures": ",".join(arch.for_torch for arch in toolchain.archs),
            "the list of GPUs in sight": format_archs(self.gpus_in_sight),
            "the hiding of GPUs": "on" if self.gpus_are_hidden else "off",
            "glibc": shared.pop("glibc"),
            "the compiler": digest(toolchain.compilers),
            "Python's ABI": python.abi if python else "",
            "torch's build or folder": digest(shared.pop("torch")),
            "a file or folder of the toolchain": digest(shared),
            "the list of build constraints": self.constraints,
            "the site-packages that it is for": "known" if self.is_relocatable else "unknown",
            "the setting host_flags": self.host_flags,
            # Each of these three lists is empty, or follows from the architectures.
            "narrowing": "on" if rewriting.pop("narrow") else "off",
            "the choice of architectures": "stated" if rewriting.pop("named_gpus") else "automatic",
            "replacing outdated architectures": "on" if rewriting.pop("targets") else "off",
            "debug information": rewriting.pop("debug_info"),
            "what cudabuild changes or repairs": digest(rewriting),
            "cudabuild's generation": _OLDEST_WHEELS_SERVED,
        }

    def _toolchain_for_anyone(self) -> Table:
        """Give it without the folders that each user has anew: Python's, a fetched toolkit."""
        toolchain, fetched = self.toolchain, self.fetched_toolkit
        roots = [root for root in map(Path, toolchain.components) if root.is_relative_to(fetched)]
        shared = toolchain._replace(
            components=tuple(text.replace(str(fetched), "") for text in toolchain.components),
            files=tuple(file for file in toolchain.files if not file.is_relative_to(fetched)),
        ).to_json()
        wheels = {info.name for root in roots for info in root.parent.parent.glob("*.dist-info")}
        del shared["python"]  # what the build reads of it is compared
        return {**shared, "fetched": sorted(wheels)}

    @property
    def wheel_key(self) -> str | None:
        return digest(self.wheel_facts) if self.source else None

    def to_stamp(self) -> Table:
        stamp = {"format": 1, **self.toolchain.to_stamp(self.uses_torch)}
        return {**stamp, "variables": self.switches, "debug_info": self.rewriting["debug_info"]}

    def to_json(self) -> Table:
        """Give it for the record."""
        return {
            **self._asdict(),
            "toolchain": {**self.toolchain.to_json(), **self.toolchain.to_stamp(self.uses_torch)},
            "gpus_in_sight": list(map(str, self.gpus_in_sight)),
            "wheel_key": self.wheel_key,
        }


def make_spec(subject: Subject, source: str, inputs: BuildInputs, must_compile: bool) -> BuildSpec:
    """`source`: the digest of its tree. `must_compile`: its prebuilt wheel has failed."""
    chosen = package_variables(subject, inputs, must_compile)
    variables = {name: variable.value for name, variable in chosen.items()}
    environ, identity = {**inputs.environ, **variables}, inputs.view.identity
    patterns = subject.recipe.compiles_when if subject.recipe else ()
    return BuildSpec(
        name=subject.name,
        source=source,
        toolchain=identity,
        uses_torch=subject.uses_torch,
        isolated=not (subject.uses_torch or inputs.request.is_unisolated(subject.name)),
        requirements=build_requirements(subject),
        constraints=digest(inputs.request.build_constraints),
        variables=variables,
        switches={
            name: value
            for name, value in inputs.environ.items()
            if any(fnmatchcase(name, pattern) for pattern in patterns)
            and not is_secret(name, value)
        },
        fetched_toolkit=Path(inputs.view.stores[1]),
        rewriting={
            "std": inputs.shim.std,
            "debug_info": inputs.shim.debug_info,
            "trim_headers": inputs.shim.trim_headers,
            "narrow": inputs.shim.narrow,
            "repairs": os.path.basename(inputs.shim.repairs),
            "targets": inputs.shim.targets,
            "named_gpus": inputs.shim.named_gpus,
            "interpreter_cflags": inputs.shim.interpreter_cflags,
        },
        host_flags=inputs.settings.host_flags,
        is_relocatable=bool(inputs.wheel_site),
        gpus_in_sight=inputs.gpus_in_sight,
        gpus_are_hidden=environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"),
    )


def asks_for_cpu(environ: Environ) -> bool:
    return any(is_on(name, environ) for name in _ASKS_FOR_CPU)


def package_variables(
    subject: Subject, inputs: BuildInputs, must_compile: bool = False
) -> dict[str, Variable]:
    """Give what one package gets beyond the toolchain. A variable that the user set wins."""
    toolchain, environ, recipe = inputs.view.toolchain, inputs.environ, subject.recipe
    torch = toolchain.torch
    if toolchain.cuda is None or (subject.uses_torch and torch and not torch.cuda):
        return {}
    found = {}
    if subject.uses_torch and "cuda" in subject.needs and not asks_for_cpu(environ):
        found["FORCE_CUDA"] = Variable("1", "with no GPU in sight, many build for the CPU only")
    if subject.source and not (recipe and recipe.prebuilt):
        unvetted = Variable("TRUE", "nothing says that its prebuilt wheel fits this machine")
        found |= dict.fromkeys(subject.source.download_switches, unvetted)
    if recipe:
        jobs = inputs.jobs.safe_count(Subjects([subject]).compile_memory)
        for name, value in fill_placeholders(recipe.variables, inputs.view, jobs).items():
            found[name] = Variable(value, f"the recipe for {recipe.name}")
        found |= archs.variables(recipe, toolchain, inputs.settings.narrow_archs)
    if recipe and recipe.prebuilt:
        objection = why_no_download(recipe, torch, inputs.request.is_offline)
        if inputs.shim.debug_info:
            objection = f"it is not built with --{inputs.shim.debug_info}"
        if must_compile or objection:
            reason = f"no prebuilt wheel: {'its download failed' if must_compile else objection}"
            found[recipe.prebuilt["force"]] = Variable("TRUE", reason)
    found = {name: variable for name, variable in found.items() if not environ.get(name)}
    is_known_extension = subject.is_ours and (subject.source or recipe)  # unlike a bare `env`
    if is_known_extension and toolchain.python and inputs.request.activity in _RUN_SETUPTOOLS:
        found |= restored_optimisation(toolchain.python.cflags, environ)
    return found | (archs.torch_variable(recipe, toolchain) if recipe else {})


def build_requirements(subject: Subject) -> list[str]:
    """Give the declared ones, the recipe's, and those that setup.py imports undeclared."""
    source = subject.source
    declared = list(source.build_requires) if source else []
    if not subject.uses_torch:
        return declared
    known = load_table("compatibility")["undeclared"]
    imported = [known[name] for name in sorted(source.imports) if name in known] if source else []
    from_recipe = subject.recipe.build_requires if subject.recipe else ()
    return list(dict.fromkeys([*declared, *from_recipe, *imported]))
