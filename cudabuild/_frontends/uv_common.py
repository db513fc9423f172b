"""What all of uv's commands share: their build settings, isolation, Python and cache."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.log import logging_errors
from .._core.process import Environ, is_on, run_and_capture
from .._core.requirements import canonical_name, parse_wanted
from .._host.python import interpreter_at
from . import grammars
from .build_constraints import with_build_constraints
from .installer import NO_ISOLATION, Installer, Uv
from .isolation import Extension, Isolation, IsolationFailure
from .options import Options
from .protocol import CommandFacts, Frontend, Runner
from .request import ALL_PACKAGES, Request
from .uv_settings import UvSettings

if TYPE_CHECKING:
    from .installer_cache import CacheView, Judge
    from .prefetch import Prefetcher
    from .uv_prefetch import Rehearsal

_log = logging.getLogger(__name__)
_TORCH_GUARD = "torch<0"
_NO_BUILD_ENVIRONMENT = re.compile(
    r"Failed to (?:resolve|install) requirements from `(?:build-system\.requires|setup\.py)`"
)
_FAILED_PACKAGE = re.compile(r"Failed to (?:download and )?(?:build|generate [\w ]+) `([^`]+)`")
_WRONG_NAME = re.compile(r"metadata name `[^`]*` does not match")
_FINDS_SETTINGS = ("--config-file", "--no-config", "--directory", "--project", "--cache-dir")
_CHOOSES_THE_CACHE = ("--cache-dir", "--no-cache-dir", "--refresh", "--refresh-package")


class UvCommand(Frontend):
    program: tuple[str, ...]  # `uv`, or `python -m uv`
    head: tuple[str, ...]  # all words up to the verb's arguments
    options: Options
    index_options: Options
    can_guard_torch = False  # it takes --build-constraint
    error_start = re.compile(rb"^(\x1b\[[\d;]*m| )*(error\b|\xc3\x97)", re.MULTILINE)

    def with_build_settings(
        self, request: Request, given: Options, environ: Environ, cwd: Path, for_pip: bool = False
    ) -> Request:
        """Add what the options, the variables and the configuration files say of builds.

        `given`: the options on the command line.
        """
        options = self.options
        self.settings = settings = UvSettings(options, environ, cwd, for_pip)
        unisolated = options.values("--no-build-isolation-package")
        unisolated += settings.strings("no-build-isolation-package")
        if self._is_set("no-build-isolation", environ):
            unisolated.append(ALL_PACKAGES)
        anew = options.values("--refresh-package", "--reinstall-package")  # which implies it
        anew += settings.strings("reinstall-package")
        if options.has("--refresh", "--force-reinstall") or settings.value("reinstall"):
            anew.append(ALL_PACKAGES)
        workspaces = (settings.workspace,) if settings.workspace else ()
        extra = settings.extra_build_requirements()
        request = request._replace(
            unisolated=frozenset(map(canonical_name, unisolated)),
            extra_build_requirements={canonical_name(n): tuple(extra[n]) for n in extra},
            source_projects=None if self._is_set("no-sources", environ) else workspaces,
            uses_cache=not (options.has("--no-cache-dir") or self._is_set("no-cache", environ)),
            built_anew=frozenset(map(canonical_name, anew)),
        )
        self._constraints_by_variable = []
        if not given.has("--build-constraint") and request.project_folder is None:
            self._constraints_by_variable = environ.get("UV_BUILD_CONSTRAINT", "").split()
        folder = cwd / (options.last("--directory") or "")
        named = [*given.values("--build-constraint"), *self._constraints_by_variable]
        files = [name if "://" in name else os.path.join(folder, name) for name in named]
        return with_build_constraints(request, files, environ, settings.build_constraints())

    def _is_set(self, setting: str, environ: Environ) -> bool:
        variable = f"UV_{setting.upper().replace('-', '_')}"
        by_variable = is_on(variable, environ)
        return self.options.has(f"--{setting}") or by_variable or bool(self.settings.value(setting))

    def find_python(self, environ: Environ) -> Path | None:
        named = self.options.last("--python") or environ.get("UV_PYTHON")
        if named and ("/" in named or os.path.isdir(named)):
            return interpreter_at(named, environ)
        question = [*self.program, "python", "find", "--no-project"]
        if self.options.has("--system") or is_on("UV_SYSTEM_PYTHON", environ):
            question.append("--system")
        if named:
            question.append(named)
        result = run_and_capture(question, environ)
        return Path(result.stdout.strip()) if result.status == 0 else None

    def installer(self, facts: CommandFacts) -> Installer:
        python, torch, environ = facts.python, facts.torch, facts.environ
        return Uv(self.program, python, torch, environ, self.options, self.index_options)

    def choose_isolation(self, extensions: Sequence[Extension]) -> Isolation:
        """uv's switch takes a name, so it misses a package whose name only a build can tell."""
        with_torch = [extension for extension in extensions if extension.uses_torch]
        requested = {item.name for item in self.request.wanted}
        names = {}
        for extension in with_torch:
            if extension.is_named_in_files or extension.name in requested:
                continue
            if not (extension.folder and self.can_name(extension.folder)):
                return Isolation(is_off=True)
            names[extension.folder] = extension.name
        return Isolation(frozenset(e.name for e in with_torch), False, self.can_guard_torch, names)

    def can_name(self, folder: Path) -> bool:
        """Tell whether `with_isolation` can give this tree a name on the command line."""
        return False

    def with_isolation(self, argv: Sequence[str], isolation: Isolation, folder: Path) -> list[str]:
        if NO_ISOLATION in argv or ALL_PACKAGES in self.request.unisolated:
            return list(argv)
        switches = [f"--no-build-isolation-package={name}" for name in sorted(isolation.off_for)]
        if isolation.is_off:
            switches = [NO_ISOLATION]
        elif isolation.guards_torch:
            guard = folder / "no-second-torch.txt"
            guard.write_text(f"{_TORCH_GUARD}\n")
            files = [*self._constraints_by_variable, guard]  # the option overrides the variable
            switches += [f"--build-constraint={file}" for file in files]
        return [*argv[: len(self.head)], *switches, *argv[len(self.head) :]]

    def read_isolation_failure(self, errors: str) -> IsolationFailure | None:
        text = " ".join(re.sub(r"\x1b\[[\d;]*m|\u2502", "", errors).split())
        if len(self.options.only("--quiet")) > 1:  # uv says nothing, so any failure may be one
            return IsolationFailure("", met_torch_guard=True)
        if _WRONG_NAME.search(text):
            return IsolationFailure("", has_wrong_name=True)
        failure = _NO_BUILD_ENVIRONMENT.search(text)
        if failure is None:
            return None
        wanted = parse_wanted("".join(_FAILED_PACKAGE.findall(text[: failure.start()])[-1:]))
        return IsolationFailure(wanted.name, wanted.folder, _TORCH_GUARD in text)

    def cache_view(self, facts: CommandFacts, judge: Judge) -> CacheView | None:
        from .installer_cache import CacheView

        if not self.request.uses_cache:
            return None
        question = [*self.program, "cache", "dir", *self.options.only(*_FINDS_SETTINGS).words]
        named = run_and_capture(question, {**facts.environ, "NO_COLOR": "1"}).stdout.strip()
        has_symlinks = self._installs_symlinks(facts.environ)
        real = Path(self.options.last("--directory") or "", named).absolute()
        with logging_errors(_log, "making a view of uv's cache", OSError):  # uv will say why
            return CacheView(real, judge, has_symlinks) if named else None
        return None

    def _installs_symlinks(self, environ: Environ) -> bool:
        link_mode = self.options.last("--link-mode") or environ.get("UV_LINK_MODE")
        return (link_mode or self.settings.value("link-mode")) == "symlink"

    def with_cache_in(self, folder: Path, environ: Environ) -> tuple[list[str], dict[str, str]]:
        """The user's cache may be on this node only. The job's is new, so nothing is stale."""
        call = grammars.read_command("uv", self.argv[len(self.program) :])
        assert call is not None
        dropped, added = list(_CHOOSES_THE_CACHE), [f"--cache-dir={folder / 'uv'}"]
        if self._installs_symlinks(environ):  # into a cache that goes with the job
            dropped.append("--link-mode")
            added.append("--link-mode=hardlink")
        options = call.options.without(*dropped).words
        rest = self.argv[len(self.head) :]
        program = call.grammar.parse_until_operand(rest)[1] if call.verb == "run" else ()
        argv = [*self.program, *call.verb.split(), *added, *options, *program]
        return argv, {"UV_NO_CACHE": "0"} if is_on("UV_NO_CACHE", environ) else {}

    def prefetcher(self, facts: CommandFacts, runner: Runner, folder: Path) -> Prefetcher:
        from .uv_prefetch import UvPrefetcher

        return UvPrefetcher(self, facts, runner)

    def rehearsal(self, facts: CommandFacts, folder: Path) -> Rehearsal:
        """Make a stand-in for the environment in this empty folder. Only if `can_prefetch`."""
        raise TypeError(f"nothing can be fetched for {' '.join(self.head)}")

    def _fetches_ahead(self, environ: Environ) -> bool:
        """With --offline, the user's own cache is the only source."""
        return not (self._is_set("offline", environ) or self.settings.value("no-cache"))
