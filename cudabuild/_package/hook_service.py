"""Answer the hook: which source packages are ours, and what each of those gets."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import threading
import time
import zipfile
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path

from .._compile.debugging import for_ordinary_package
from .._compile.tally import Tally
from .._core.console import Console
from .._core.errors import UserError
from .._core.files import Table
from .._core.finding import Finding, apply_ignores, errors
from .._core.process import Environ
from .._core.requirements import canonical_name
from .._frontends.build_constraints import with_build_constraints
from .._frontends.installer import Installer
from .._frontends.installer_cache import is_isolated_environment, is_unpacked_by_installer
from .._frontends.isolation import Isolation
from .._frontends.request import ALL_PACKAGES, Request
from .._host.installed import list_distributions
from .._runtime import protocol
from .._runtime.rewrite.inputs import SETTINGS_VARIABLE
from .._runtime.rewrite.record import Record
from . import backend_variables, parts, provenance, repairs, wheelfile
from .absent_gpu import absent_gpu_variables
from .build_environment import BuildEnvironment, forced_rebuild, hook_variables
from .met_package import Gate, Package, PackageBlocked
from .ordinary import Classifier, has_gpu_binary
from .source_digest import digest_source
from .spec import BuildInputs, make_spec
from .subjects import Subject
from .wheel_reuse import WheelReuse

_log = logging.getLogger(__name__)
_SECONDS_TO_STOP_THE_INSTALLER = 5


class _IsolatedInVain(Exception):
    """The installer has isolated an extension from the torch that it must be built against."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject


@dataclass
class HookService:
    inputs: BuildInputs
    classifier: Classifier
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
    request: Request  # as the installer has turned out to read it
    isolation: Isolation  # as the installer was told
    expects_pip: bool
    meets_all: bool = False  # ordinary packages too, for their build requirements
    is_scouting: bool = False  # only look at each source, and give an empty wheel
    met: dict[str, Package] = field(default_factory=dict)  # by folder
    ordinary: set[str] = field(default_factory=set)  # the folders that were left to the installer
    has_heard_from_pip: bool = False
    isolated_in_vain: Subject | None = None  # an extension for which the installer was stopped
    failure: UserError | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def handle(self, message: protocol.HookMessage) -> Record:
        try:
            with self._lock:  # uv builds several at once
                answer = self._classify(message)
            if answer:
                return answer
            with self.met[message.folder].lock:
                return self._dispatch(self.met[message.folder], message)
        except _IsolatedInVain as stop:
            self.isolated_in_vain = stop.subject
        except OSError as error:
            self.failure = UserError(str(error), "check free space and permissions there", 1)
        except UserError as error:
            self.failure = error
        self.cancel.set()  # spare the user the installer's traceback
        time.sleep(_SECONDS_TO_STOP_THE_INSTALLER)
        return protocol.Refusal(cause=self.failure.cause if self.failure else "starting again")

    def _classify(self, message: protocol.HookMessage) -> Record | None:
        """Answer a message that comes before any package's build."""
        if isinstance(message, protocol.PipStarted):
            return self._instruct_pip(message)
        if isinstance(message, protocol.ExamineSource):
            subject = self.classifier.examine(Path(message.folder), message.name)
            if not subject.may_be_for_gpu:
                self.ordinary.add(message.folder)
            unisolate = subject.uses_torch or self.meets_all
            return protocol.SourceKind(
                is_ours=subject.is_ours, needs_hook=subject.may_be_for_gpu, unisolate=unisolate
            )
        if isinstance(message, protocol.ExamineWheel):
            archive = Path(message.archive) if message.archive else None
            is_ordinary = self.classifier.is_ordinary_wheel(Path(message.wheel), archive)
            return protocol.WheelKind(is_ordinary=is_ordinary and not self.meets_all)
        if isinstance(message, protocol.EnterBackend):
            return self._enter_backend(message)
        return None

    def _instruct_pip(self, pip: protocol.PipStarted) -> protocol.PipInstructions:
        if not self.expects_pip:  # one that `build`, or a back end, has started
            return protocol.PipInstructions()
        self.has_heard_from_pip = True
        request = self.request._replace(
            unisolated=frozenset([] if pip.isolates else [ALL_PACKAGES]),
            uses_cache=pip.uses_cache,
            built_anew=frozenset(map(canonical_name, pip.built_anew)),
        )
        self.request = with_build_constraints(request, pip.constraint_files, self.inputs.environ)
        if pip.can_adapt:
            self.isolation = Isolation(is_off=self.meets_all)
            return protocol.PipInstructions(adapt=True)
        _log.debug("this pip's internals are unknown, so its isolation is all or nothing")
        if self.isolation.off_for:
            self.isolation = Isolation(is_off=True)
        return protocol.PipInstructions(leave_all_to_hook=self.isolation.is_off)

    def _enter_backend(self, process: protocol.EnterBackend) -> protocol.BackendRole:
        isolated = [Path(entry) for entry in process.search_path if is_isolated_environment(entry)]
        known = self.met.get(process.folder)
        if known is None or known.has_installers_isolation != bool(isolated):
            environ = backend_variables.as_if_exported(
                self.inputs.environ, process.environ, self.environment
            )
            finder = self.classifier.finder._replace(environ=environ)
            subject = finder.of_tree(Path(process.folder))
            self.classifier.note(subject)
            if subject.uses_torch and isolated and not self.isolation.is_off:
                raise _IsolatedInVain(subject)
            request = self._request_for(subject, isolated)
            stands_in = not (isolated or request.is_unisolated(subject.name))
            if not (subject.may_be_for_gpu or stands_in or self.is_scouting):
                self.ordinary.add(process.folder)
                return protocol.BackendRole(is_proxied=False, hides_hook=bool(isolated))
            inputs = self.inputs._replace(environ=environ, request=request)
            known = self._start_package(subject, inputs, process.environ, bool(isolated))
            self.met[process.folder] = known
        config = self.request.extension_config if known.subject.is_ours else {}
        return protocol.BackendRole(is_proxied=True, config=dict(config))

    def _request_for(self, subject: Subject, isolated: list[Path]) -> Request:
        """`isolated`: the folders of the environment that the installer has made for it."""
        request = self.request
        if isolated:
            pins = [
                f"{name}=={found.version}" for name, found in list_distributions(isolated).items()
            ]
            return request._replace(build_constraints=(*request.build_constraints, *sorted(pins)))
        if not (subject.uses_torch or self.isolation.is_off_for(subject.name)):
            request = request._replace(unisolated=frozenset([ALL_PACKAGES]))  # not by our doing
        if request.is_unisolated(subject.name):  # the user wants what is installed
            request = request._replace(build_constraints=(), remote_constraints=())
        return request

    def _dispatch(self, package: Package, message: protocol.HookMessage) -> Record:
        if isinstance(message, protocol.CanAnswer):
            if message.hook.startswith("get_requires"):
                return protocol.CanAnswerReply(value=False)
            is_cached = "wheel" in message.hook and self._find_wheel(package)
            return protocol.CanAnswerReply(value=bool(is_cached) or self._is_provisional(package))
        if isinstance(message, protocol.AnswerHook):
            return protocol.HookResult(name=self._answer(package, message))
        if isinstance(message, protocol.PrepareBuild):
            return self._prepare(package, editable="editable" in message.hook)
        if isinstance(message, protocol.WheelBuilt):
            self._keep_wheel(package, message)
        return protocol.Acknowledged()

    def _start_package(
        self, subject: Subject, inputs: BuildInputs, given: Environ, is_isolated: bool
    ) -> Package:
        """`given`: the variables of its back end's process."""
        assert subject.source is not None
        folder, request = subject.source.folder, inputs.request
        if subject.is_ours and not self.resolving:
            self._stop_on_errors(subject, self.gate.check(subject))
        may_cache = inputs.settings.wheel_cache and subject.may_be_for_gpu and not self.resolving
        is_keyed = may_cache and request.uses_cache and not request.remote_constraints
        source = digest_source(folder, inputs.environ) if is_keyed else ""
        spec = make_spec(subject, source, inputs, subject.name in self.must_compile)
        if spec.variables and not self.resolving:
            listed = " ".join(f"{name}={value}" for name, value in spec.variables.items())
            self.console.say(f"for {subject.name}: {listed}")
        _log.debug("met %s in %s; its wheel's key is %r", subject.name, folder, spec.wheel_key)
        overlay = Path(tempfile.mkdtemp(prefix="requirements-", dir=self.folder))
        environ = backend_variables.for_build(given, self.environment, is_isolated)
        reuse = WheelReuse(spec, folder, overlay, inputs, environ, self.cache_folder)
        may_be_stamped = subject.may_be_for_gpu and not self.resolving
        tree = provenance.describe_tree(folder, inputs.environ) if may_be_stamped else None
        return Package(
            subject, subject.source, spec, reuse, overlay, inputs, tree, environ, is_isolated
        )

    def _find_wheel(self, package: Package, config: Table | None = None) -> Path | None:
        is_wanted_anew = package.request.is_built_anew(package.subject.name)
        return None if is_wanted_anew else package.reuse.find(config)

    def _stop_on_errors(self, subject: Subject, findings: list[Finding]) -> None:
        if errors(findings):
            raise PackageBlocked(subject, findings)
        self.console.report(findings)

    def _is_provisional(self, package: Package) -> bool:
        return self.is_scouting or (self.resolving and package.subject.uses_torch)

    def _answer(self, package: Package, message: protocol.AnswerHook) -> str:
        """Do a hook's work in the back end's place, if we can. Give the name of what was made."""
        into, recipe = Path(message.into), package.subject.recipe
        wants_metadata = message.hook.startswith("prepare_metadata")
        if wants_metadata and self._is_provisional(package):
            return wheelfile.write_provisional_metadata(package.source, into)
        if self.is_scouting:
            return wheelfile.write_empty_wheel(package.source, into)
        if recipe and recipe.library_symbols and not wants_metadata:
            # Before the first compile, so that none is in vain.
            found = apply_ignores(self.gate.provide_libraries(recipe), self.inputs.settings.ignore)
            self._stop_on_errors(package.subject, found)
        kind = message.hook.rpartition("_")[2]
        wheel = self._find_wheel(package, message.config) if kind == "wheel" else None
        if wants_metadata and (wheel := wheel or package.wheel) and wheel.exists():
            return wheelfile.extract_metadata(wheel, into)
        if wheel is None or wants_metadata:
            self._complete_environment(package, kind, message.config)
            if wants_metadata or kind != "wheel":
                return ""
            wheel = self._find_wheel(package, message.config)  # one that read these requirements
        if wheel is None:
            name = package.subject.name
            is_wanted_anew = package.request.is_built_anew(name)
            if reason := not is_wanted_anew and package.reuse.why_not_served(message.config):
                self.console.say(f"{name}: not reusing the wheel that was built before: {reason}")
            return ""
        shutil.copyfile(wheel, into / wheel.name)
        package.wheel = wheel
        self.tally.wheels_reused.append(package.subject.name)
        self.console.say(f"{package.subject.name}: reusing the wheel that was built before")
        return wheel.name

    def _prepare(self, package: Package, editable: bool) -> protocol.BuildPrepared:
        if package.prepared is None:
            package.prepared = self._make_environment(package, editable)
        shim = repairs.for_subject(self.inputs.shim, package.subject, self.inputs.view.toolchain)
        roots = {**shim.roots, "src": str(package.source.folder), "tools": str(package.overlay)}
        shim = shim.replace(package=package.subject.name, roots=roots)
        if not package.subject.may_be_for_gpu:
            shim = for_ordinary_package(shim)
        elif is_unpacked_by_installer(package.source.folder):
            shim = shim.replace(compile_commands=False)
        if not editable:  # no path lies below os.devnull, so none is made relative to it
            site = self.inputs.wheel_site or os.devnull
            shim = shim.replace(wheel_site=site)
        variables = {**package.prepared, SETTINGS_VARIABLE: shim.serialise()}
        variables |= package.reuse.watch()
        return protocol.BuildPrepared(variables=variables, backend_path=package.source.backend_path)

    def _make_environment(self, package: Package, editable: bool) -> dict[str, str]:
        spec, source, variables = package.spec, package.source, dict(package.spec.variables)
        is_asked = self.inputs.shim.debug_info or self.inputs.shim.compile_commands
        must_build = package.subject.is_ours or (is_asked and package.subject.may_be_for_gpu)
        if must_build and not is_unpacked_by_installer(source.folder):
            variables |= forced_rebuild(self.folder, self.inputs.environ)
        env = {**package.environ, **variables}
        if (spec.isolated or spec.uses_torch) and not package.has_installers_isolation:
            _log.debug("%s gets its build requirements from us", package.subject.name)
            package.environment = BuildEnvironment(
                spec, source, self.installer, package.request, env, package.overlay
            )
            package.environment.fill(editable)
            self._say_notes(package.environment)
            variables |= package.environment.variables()
        else:
            variables |= {**hook_variables(env, protocol.HookSettings()), "PATH": env["PATH"]}
        variables |= absent_gpu_variables(
            package.subject, self.inputs, {**env, **variables}, self.folder
        )
        return variables | self._choose_parts(package, {**env, **variables})

    def _complete_environment(self, package: Package, kind: str, config: Table) -> None:
        """Only now are the config settings known, on which its requirements may depend."""
        if package.prepared is None:
            package.prepared = self._make_environment(package, editable=kind == "editable")
        if package.environment:
            package.environment.complete(kind, config)
            self._say_notes(package.environment)
        package.reuse.watch()

    def _say_notes(self, environment: BuildEnvironment) -> None:
        while environment.notes:
            self.console.say(environment.notes.pop(0))

    def _choose_parts(self, package: Package, env: Environ) -> dict[str, str]:
        """Say which optional parts will be built. Give the variables that leave out the rest."""
        subject, environ = package.subject, self.inputs.environ
        recipe, python = subject.recipe, package.spec.toolchain.python
        if not (recipe and recipe.parts_script and python and recipe.compiles(environ)):
            return {}
        script = Path(recipe.parts_script)
        env = {**env, **package.reuse.watch()}  # its answer decides what is built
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
        # The stamp also keeps it out of the installer's cache, should it have no GPU code.
        is_for_debugger = package.subject.may_be_for_gpu and self.inputs.shim.debug_info
        if not (package.subject.is_ours or is_for_debugger or has_gpu_binary(package.wheel)):
            return
        stamp = {**package.spec.to_stamp(), **self._found_with()}
        stamp["built_with"] = self._built_with(package, message.config)
        wheelfile.add_stamp(package.wheel, {**stamp, "repairs": self.tally.repairs_of(name)})
        if not self.was_downloaded(package):
            is_native = name in self.tally.native
            package.reuse.keep(package.wheel, message.config, package.requirements, is_native)
            if package.reuse.why_not_kept:
                self.console.say(f"{name}: its wheel is not cached: {package.reuse.why_not_kept}")

    def _built_with(self, package: Package, config: Table) -> Table:
        asked, masker = package.reuse.asked_variables(), self.console.masker
        how = provenance.describe_build(package.spec, package.inputs, asked, config, masker)
        how["tree"] = package.tree and provenance.without_secrets(package.tree, masker)
        named = package.request.named(package.subject.name)
        if not (named and named.location):
            how["found_with"] = provenance.public_index_words(self.installer.index_words(), masker)
        return how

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
