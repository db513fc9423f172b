"""Answer the hook: for each source package that the installer builds, what it gets."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from .._check.all import apply_overrides, check, errors
from .._check.libraries import will_fetch_toolkit
from .._compile.tally import Tally
from .._console import Console
from .._errors import UserError
from .._model import Environ, Finding
from .._package import parts
from .._plan import package
from .._plan.plan import Plan
from .._plan.steps import installs, wheel_site
from .._recipes import canonical
from .._runtime.protocol import ShimSettings
from .._runtime.rewrite.inputs import SETTINGS_VARIABLE
from .._survey.installed import distributions
from .._survey.source import Source, requirement_name
from .._survey.subjects import Subject, from_tree
from .._textfile import Table
from .._versions import dotted
from . import wheel_key, wheelfile
from .build_env import BuildEnvironment
from .installer import index_options_of_variables, library_supply, uses_uv
from .wheel_cache import WheelCache


@dataclass(eq=False)
class Package:
    subject: Subject
    source: Source
    variables: dict[str, str]
    key: str | None  # in the wheel cache; None for a working tree
    mergeable: list[list[str]]
    prepared: dict[str, str] | None = None
    requirements: list[str] = field(default_factory=list)
    expected: list[Table] = field(default_factory=list)  # the files of its optional parts
    wheel: Path | None = None  # once it is built, or taken from the cache
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class Packages:
    plan: Plan
    folder: Path
    console: Console
    tally: Tally
    shim: ShimSettings  # this session's settings for the shims
    cancel: threading.Event
    resolving: bool = False  # torch may be missing: answer from the files, and run no extension
    must_compile: frozenset[str] = frozenset()
    on_prepared: Callable[[Package], None] | None = None
    met: dict[str, Package] = field(default_factory=dict)
    blocked: tuple[Subject, list[Finding]] | None = None
    failure: UserError | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def handle(self, message: Table) -> Table:
        try:
            with self._lock:  # uv builds several at once
                folder = message["folder"]
                if folder not in self.met:
                    self.met[folder] = self._meet(Path(folder))
            current = self.met[folder]
            handlers = {"look": self._look, "prepare": self._prepare, "answer": self._answer}
            with current.lock:
                return handlers.get(message["op"], self._built)(current, message)
        except OSError as error:
            self.failure = UserError(str(error), "check free space and permissions there", 1)
        except UserError as error:
            self.failure = error
        self.cancel.set()  # spare the user the installer's traceback
        threading.Event().wait(5)
        return {"error": self.failure.cause}

    def _meet(self, folder: Path) -> Package:
        plan, situation = self.plan, self.plan.scope.situation
        subject = from_tree(folder, situation)
        assert subject.source is not None
        if subject.is_ours and not self.resolving:
            scope = replace(plan.scope, subjects=[subject])
            findings = check(scope)
            if errors(findings) or will_fetch_toolkit(scope):
                self.blocked = subject, findings
                raise UserError(f"{subject.name} cannot be built yet", "see the findings")
            self.console.report(findings)
        forced = subject.name in self.must_compile
        chosen = package.variables(subject, situation, plan.scope.toolchain, plan.view, forced)
        variables = {name: variable.value for name, variable in chosen.items()}
        if variables and not self.resolving:
            listed = " ".join(f"{name}={value}" for name, value in variables.items())
            self.console.say(f"for {subject.name}: {listed}")
        key = None
        if situation.settings.wheel_cache and wheel_key.is_immutable(folder) and not self.resolving:
            key = wheel_key.build_key(wheel_key.source_digest(folder, plan), plan, variables)
        return Package(
            subject, subject.source, variables, key, package.mergeable_files(subject, situation)
        )

    @property
    def _cache(self) -> WheelCache:
        situation = self.plan.scope.situation
        assert situation.target is not None
        installed = {name: d.version for name, d in distributions(situation.target.path).items()}
        return WheelCache(situation.storage.cache, situation.settings.shared_cache, installed)

    def _is_provisional(self, current: Package) -> bool:
        return self.resolving and current.subject.uses_torch

    def _look(self, current: Package, message: Table) -> Table:
        is_cached = current.key and "wheel" in message["hook"] and self._cache.find(current.key)
        return {"may_answer": bool(is_cached) or self._is_provisional(current)}

    def _answer(self, current: Package, message: Table) -> Table:
        hook, into = message["hook"], Path(message["into"])
        wants_metadata = hook.startswith("prepare_metadata")
        if wants_metadata and self._is_provisional(current):
            requires = _provisional_requirements(current.source)
            return {"name": wheelfile.write_provisional_metadata(current.source, requires, into)}
        if hook.startswith("build_"):
            self._supply_libraries(current)
        is_cacheable = current.key and hook.endswith("wheel")
        wheel = self._cache.find(current.key or "", message["config"]) if is_cacheable else None
        if wants_metadata:
            wheel = wheel or (current.wheel if current.wheel and current.wheel.exists() else None)
            return {"name": wheel and wheelfile.extract_metadata(wheel, into)}
        if wheel is None:
            return {}
        shutil.copyfile(wheel, into / wheel.name)
        current.wheel = wheel
        self.tally.wheels_reused.append(current.subject.name)
        self.console.say(f"{current.subject.name}: reusing the wheel that was built before")
        return {"name": wheel.name}

    def _stop_on_errors(self, subject: Subject, found: Iterable[Finding]) -> None:
        findings = apply_overrides(found, self.plan.scope.situation.settings)
        if errors(findings):
            self.blocked = subject, findings
            raise UserError(f"{subject.name} cannot be built yet", "see the findings")
        self.console.report(findings)

    def _supply_libraries(self, current: Package) -> None:
        """Get a library that is known to be too old now, so that no compile is in vain."""
        recipe, scope = current.subject.recipe, self.plan.scope
        if recipe and recipe.library_symbols and installs(scope.situation):
            supply = library_supply(scope, self.console)
            self._stop_on_errors(current.subject, supply.provide_declared(recipe))

    def _list_parts(self, current: Package, env: Environ) -> dict[str, str]:
        """Say which optional parts will be built. Gives the variables that leave out the rest."""
        subject, situation = current.subject, self.plan.scope.situation
        recipe, target = subject.recipe, situation.target
        if not (recipe and recipe.parts_script and target and recipe.compiles(situation.environ)):
            return {}
        found = parts.list_parts(
            Path(recipe.parts_script), target.python, current.source.folder, env
        )
        self._stop_on_errors(subject, parts.check_parts(subject.name, found, situation.environ))
        current.expected = parts.expected_files(found)
        if current.expected:
            names = ", ".join(part.name for part in found if not part.reason)
            self.console.say(f"{subject.name} will be built with {names}")
        return parts.left_out(found)

    def _prepare(self, current: Package, message: Table) -> Table:
        editable = "editable" in message["hook"]
        if current.prepared is None:
            current.prepared = self._environment(current, editable)
        situation = self.plan.scope.situation
        assert situation.target is not None
        overlay = self._overlay(current)
        roots = {**self.shim.roots, "src": str(current.source.folder), "tools": str(overlay)}
        shim = self.shim.replace(package=current.subject.name, roots=roots)
        if not editable:
            shim = shim.replace(wheel_site=wheel_site(situation), merge=current.mergeable)
        variables = {**current.prepared, SETTINGS_VARIABLE: shim.serialise()}
        return {"variables": variables, "backend_path": current.source.backend_path}

    def _overlay(self, current: Package) -> Path:
        return self.folder / f"requirements-{list(self.met.values()).index(current)}"

    def _environment(self, current: Package, editable: bool) -> dict[str, str]:
        situation, subject = self.plan.scope.situation, current.subject
        variables = dict(current.variables)
        if subject.is_ours and not wheel_key.is_immutable(current.source.folder):
            variables |= forced_rebuild(self.folder, situation.environ)
        is_unisolated = situation.request.has("--no-build-isolation", "--no-isolation", "-n")
        named = map(canonical, situation.request.values("--no-build-isolation-package"))
        is_unisolated |= not {subject.name, ":all:"}.isdisjoint(named)
        is_unisolated |= any(
            situation.environ.get(f"{t}_NO_BUILD_ISOLATION") for t in ("PIP", "UV")
        )
        isolate = not (subject.uses_torch or is_unisolated)
        env = {**self.plan.environment(), **variables}
        environment = BuildEnvironment(subject, situation, env, self._overlay(current), isolate)
        if isolate or subject.uses_torch:
            current.requirements = environment.fill(editable)
        for note in environment.notes:
            self.console.say(note)
        if self.on_prepared:
            self.on_prepared(current)
        variables |= environment.variables()
        return variables | self._list_parts(current, {**env, **variables})

    def _built(self, current: Package, message: Table) -> Table:
        situation, toolchain = self.plan.scope.situation, self.plan.scope.toolchain
        subject, wheel = current.subject, Path(message["wheel"])
        current.wheel = wheel
        if subject.is_ours:
            torch = situation.torch if subject.uses_torch else None
            stamp = {
                "format": 1,
                "torch": torch and torch.version,
                "cuda": toolchain.cuda and dotted(toolchain.cuda.version),
                "archs": list(map(str, toolchain.architectures.archs)),
                "variables": _asked_for(current, situation.environ),
                **self._found_with(),
            }
            wheelfile.add_stamp(wheel, stamp)
        if current.key and not self.was_downloaded(current):
            unseen = not self.tally.units[subject.name] and not wheel.name.endswith("-any.whl")
            is_for_this_cpu = unseen or subject.name in self.tally.native
            used = [*map(requirement_name, current.requirements), *message["modules"]]
            used = list(map(canonical, used)) if subject.uses_torch else []
            used = [name for name in used if name != "pip"]
            self._cache.store(current.key, wheel, message["config"], used, is_for_this_cpu)
        return {}

    def _found_with(self) -> Table:
        """Note where the installer looked for the name, so that a rebuild asks no other index."""
        situation = self.plan.scope.situation
        options = [*index_options_of_variables(situation), *situation.request.index_options]
        if self.console.masker.data(options) != options:
            return {}  # they hold a secret
        return {"installer": "uv" if uses_uv(situation.command) else "pip", "found_with": options}

    def was_downloaded(self, current: Package) -> bool:
        """Did, or would, its setup.py fetch a prebuilt wheel in place of compiling?"""
        recipe, name = current.subject.recipe, current.subject.name
        if not recipe or not recipe.prebuilt or self.tally.units[name]:
            return False
        force = recipe.prebuilt["force"]
        is_decided = force in current.variables or force in self.plan.scope.situation.environ
        return not is_decided and current.prepared is not None


def _asked_for(current: Package, environ: Environ) -> dict[str, str]:
    """The user's switches that say what to build, which a rebuild must repeat."""
    patterns = current.subject.recipe.compiles_when if current.subject.recipe else ()
    return {k: v for k, v in environ.items() if any(fnmatchcase(k, p) for p in patterns)}


def forced_rebuild(folder: Path, environ: Environ) -> dict[str, str]:
    """setuptools would keep a build/ folder's binary that was made for another torch or GPU."""
    if "DIST_EXTRA_CONFIG" in environ:
        return {}
    path = folder / "force.cfg"
    path.write_text("[build_ext]\nforce = 1\n")
    return {"DIST_EXTRA_CONFIG": str(path)}


def _provisional_requirements(source: Source) -> list[str]:
    """An extension needs torch, whether or not it says so."""
    requires = list(source.requires)
    if not any(requirement_name(text) == "torch" and "extra" not in text for text in requires):
        declared = [text for text in source.build_requires if requirement_name(text) == "torch"]
        requires += declared or ["torch"]
    return requires
