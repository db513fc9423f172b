"""Answer the hook: for each source package that the installer builds, what it gets."""

from __future__ import annotations

import logging
import os
import shutil
import threading
import time
import zipfile
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .._compile.tally import Tally
from .._core.console import Console
from .._core.errors import UserError
from .._core.files import Table
from .._core.finding import Finding, apply_ignores, errors
from .._core.process import Environ
from .._frontends.installer import Installer
from .._frontends.installer_cache import is_unpacked_by_installer
from .._runtime import protocol
from .._runtime.rewrite.inputs import SETTINGS_VARIABLE
from .._runtime.rewrite.record import Record
from . import parts, wheelfile
from .build_environment import BuildEnvironment, forced_rebuild
from .recipes import Recipe
from .source import Source
from .source_digest import digest_source
from .spec import BuildInputs, BuildSpec, make_spec
from .subjects import Subject, SubjectFinder
from .wheel_reuse import WheelReuse

_log = logging.getLogger(__name__)
_SECONDS_TO_STOP_THE_INSTALLER = 5


class PackageBlocked(UserError):
    """A package that the installer has met cannot be built with this plan."""

    def __init__(self, subject: Subject, findings: list[Finding]) -> None:
        super().__init__(f"{subject.name} cannot be built yet", "see the findings", 1)
        self.subject = subject
        self.findings = findings


class Gate(Protocol):
    """The driver's say in whether a package may be built."""

    def check(self, subject: Subject) -> list[Finding]:
        """Give the findings for a package whose source has arrived. Raises PackageBlocked."""

    def provide_libraries(self, recipe: Recipe) -> Iterable[Finding]: ...


@dataclass(eq=False)
class Package:
    """One source package, as far as its build has come."""

    subject: Subject
    source: Source
    spec: BuildSpec
    reuse: WheelReuse
    overlay: Path  # for its build requirements
    prepared: dict[str, str] | None = None  # the variables of its build, once that has begun
    requirements: list[str] = field(default_factory=list)
    expected: list[Table] = field(default_factory=list)  # the files of its optional parts
    wheel: Path | None = None  # once it is built, or taken from the cache
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class HookService:
    inputs: BuildInputs
    finder: SubjectFinder
    gate: Gate
    installer: Installer
    environment: Environ  # of the whole command
    cache_folder: Path
    folder: Path
    console: Console
    tally: Tally
    cancel: threading.Event
    resolving: bool  # torch may be missing: answer from the files, and run no extension
    must_compile: Set[str]
    met: dict[str, Package] = field(default_factory=dict)  # by folder
    failure: UserError | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def handle(self, message: protocol.HookMessage) -> Record:
        try:
            with self._lock:  # uv builds several at once
                if message.folder not in self.met:
                    self.met[message.folder] = self._start_package(Path(message.folder))
            with self.met[message.folder].lock:
                return self._dispatch(self.met[message.folder], message)
        except OSError as error:
            self.failure = UserError(str(error), "check free space and permissions there", 1)
        except UserError as error:
            self.failure = error
        self.cancel.set()  # spare the user the installer's traceback
        time.sleep(_SECONDS_TO_STOP_THE_INSTALLER)
        return protocol.Refusal(cause=self.failure.cause)

    def _dispatch(self, package: Package, message: protocol.HookMessage) -> Record:
        if isinstance(message, protocol.CanAnswer):
            is_cached = "wheel" in message.hook and package.reuse.find()
            return protocol.CanAnswerReply(value=bool(is_cached) or self._is_provisional(package))
        if isinstance(message, protocol.AnswerHook):
            return protocol.HookResult(name=self._answer(package, message))
        if isinstance(message, protocol.PrepareBuild):
            return self._prepare(package, editable="editable" in message.hook)
        if isinstance(message, protocol.WheelBuilt):
            self._keep_wheel(package, message)
        return protocol.Acknowledged()

    def _start_package(self, folder: Path) -> Package:
        subject, settings = self.finder.of_tree(folder), self.inputs.settings
        assert subject.source is not None
        if subject.is_ours and not self.resolving:
            self._stop_on_errors(subject, self.gate.check(subject))
        may_cache = settings.wheel_cache and not self.resolving
        source = digest_source(folder, self.inputs.environ) if may_cache else ""
        spec = make_spec(subject, source, self.inputs, subject.name in self.must_compile)
        if spec.variables and not self.resolving:
            listed = " ".join(f"{name}={value}" for name, value in spec.variables.items())
            self.console.say(f"for {subject.name}: {listed}")
        _log.debug("met %s in %s; its wheel's key is %r", subject.name, folder, spec.wheel_key)
        overlay = self.folder / f"requirements-{len(self.met)}"
        reuse = WheelReuse(spec, folder, overlay, self.inputs, self.cache_folder)
        return Package(subject, subject.source, spec, reuse, overlay)

    def _stop_on_errors(self, subject: Subject, findings: list[Finding]) -> None:
        if errors(findings):
            raise PackageBlocked(subject, findings)
        self.console.report(findings)

    def _is_provisional(self, package: Package) -> bool:
        return self.resolving and package.subject.uses_torch

    def _answer(self, package: Package, message: protocol.AnswerHook) -> str:
        """Do a hook's work in the back end's place, if we can. Give the name of what was made."""
        into, recipe = Path(message.into), package.subject.recipe
        wants_metadata = message.hook.startswith("prepare_metadata")
        if wants_metadata and self._is_provisional(package):
            return wheelfile.write_provisional_metadata(package.source, into)
        if recipe and recipe.library_symbols and not wants_metadata:
            # Before the first compile, so that none is in vain.
            found = apply_ignores(self.gate.provide_libraries(recipe), self.inputs.settings.ignore)
            self._stop_on_errors(package.subject, found)
        wheel = package.reuse.find(message.config) if message.hook.endswith("wheel") else None
        if wants_metadata:
            wheel = wheel or package.wheel
            return wheelfile.extract_metadata(wheel, into) if wheel and wheel.exists() else ""
        if wheel is None:
            return ""
        shutil.copyfile(wheel, into / wheel.name)
        package.wheel = wheel
        self.tally.wheels_reused.append(package.subject.name)
        self.console.say(f"{package.subject.name}: reusing the wheel that was built before")
        return wheel.name

    def _prepare(self, package: Package, editable: bool) -> protocol.BuildPrepared:
        if package.prepared is None:
            package.prepared = self._make_environment(package, editable)
        shim = self.inputs.shim
        roots = {**shim.roots, "src": str(package.source.folder), "tools": str(package.overlay)}
        shim = shim.replace(package=package.subject.name, roots=roots)
        if not editable:  # no path lies below os.devnull, so none is made relative to it
            site = self.inputs.wheel_site or os.devnull
            shim = shim.replace(wheel_site=site)
        variables = {**package.prepared, SETTINGS_VARIABLE: shim.serialise()}
        variables |= package.reuse.watch()
        return protocol.BuildPrepared(variables=variables, backend_path=package.source.backend_path)

    def _make_environment(self, package: Package, editable: bool) -> dict[str, str]:
        spec, variables = package.spec, dict(package.spec.variables)
        if package.subject.is_ours and not is_unpacked_by_installer(package.source.folder):
            variables |= forced_rebuild(self.folder, self.inputs.environ)
        env = {**self.environment, **variables}
        environment = BuildEnvironment(spec, package.source, self.installer, env, package.overlay)
        _log.debug(
            "%s: isolated %s, with torch %s", package.subject.name, spec.isolated, spec.uses_torch
        )
        if spec.isolated or spec.uses_torch:
            package.requirements = environment.fill(editable)
        for note in environment.notes:
            self.console.say(note)
        variables |= environment.variables()
        return variables | self._choose_parts(package, {**env, **variables})

    def _choose_parts(self, package: Package, env: Environ) -> dict[str, str]:
        """Say which optional parts will be built. Give the variables that leave out the rest."""
        subject, environ = package.subject, self.inputs.environ
        recipe, python = subject.recipe, package.spec.toolchain.python
        if not (recipe and recipe.parts_script and python and recipe.compiles(environ)):
            return {}
        script = Path(recipe.parts_script)
        found = parts.list_parts(script, python.executable, package.source.folder, env)
        findings = parts.check_parts(subject.name, found, environ)
        self._stop_on_errors(subject, apply_ignores(findings, self.inputs.settings.ignore))
        package.expected = parts.expected_files(found)
        if package.expected:
            names = ", ".join(part.name for part in found if not part.reason)
            self.console.say(f"{subject.name} will be built with {names}")
        return parts.left_out(found)

    def _keep_wheel(self, package: Package, message: protocol.WheelBuilt) -> None:
        if not zipfile.is_zipfile(message.wheel):  # a proxy's login page, say, that was downloaded
            return
        name, package.wheel = package.subject.name, Path(message.wheel)
        if package.subject.is_ours:
            wheelfile.add_stamp(package.wheel, {**package.spec.to_stamp(), **self._found_with()})
        if not self.was_downloaded(package):
            is_native = name in self.tally.native
            package.reuse.keep(package.wheel, message.config, package.requirements, is_native)

    def _found_with(self) -> Table:
        """Note where the installer looked for the name, so that a rebuild asks no other index."""
        words = self.installer.index_words()
        if self.console.masker.data(words) != words:
            return {}  # they hold a secret
        return {"installer": self.installer.name, "found_with": words}

    def was_downloaded(self, package: Package) -> bool:
        """Tell whether its setup.py fetched a prebuilt wheel, or tried to, and compiled nothing."""
        recipe = package.subject.recipe
        if not recipe or not recipe.prebuilt or self.tally.units[package.subject.name]:
            return False
        force = recipe.prebuilt["force"]
        is_decided = force in package.spec.variables or force in self.inputs.environ
        return not is_decided and package.prepared is not None
