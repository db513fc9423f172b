"""Keep what a compile left behind, and leave exactly that again."""

from __future__ import annotations

import os

from ..rewrite.record import Record
from . import depfile
from .digests import digest_value, read_regular_file
from .manifest import Checker, Manifest
from .process import Outcome, terminal_width
from .roots import Roots
from .store import Entry, Store, write_atomically

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from .inputs import Inputs
    from .repeatable import Repeatable

_SHELL_FOLDER = "pwd"  # debug information names the current folder as the shell spells it
_DISPLAY_VARIABLES = (
    *"LANG LANGUAGE LC_ALL LC_CTYPE LC_MESSAGES GCC_COLORS GCC_URLS TERM_URLS".split(),
    "GCC_EXTRA_DIAGNOSTIC_OUTPUT",
)
_TERMINAL_VARIABLES = ("TERM", "COLORTERM", "COLUMNS", "NO_COLOR")
# Where pip, uv and build unpack a source that they will not show again.
_TEMPORARY_SOURCE = (
    r"/(pip-(install|wheel|download|req-build)-|build-via-sdist-|(sdists|git)-v\d+/)"
)


class Result(Record):
    """What a compile left besides its object, and where that holds."""

    depfile: str
    stdout: str
    stderr: str
    display: str  # the language and the terminal that the diagnostics were written for
    places: dict[str, str]  # the roots of the build that made it
    held_by_object: list[str]  # the names of those that must be the same
    held_by_depfile: list[str]
    is_temporary: bool  # it was made for a wheel, in a folder that nobody will see again


class ObjectCache:
    """One unit's lookup and store. A fault raises OSError."""

    def __init__(
        self,
        store: Store,
        key: str,
        job: Repeatable,
        roots: Roots,
        environ: Mapping[str, str],
        makes_wheel: bool,
    ) -> None:
        self._store = store
        self._key = key
        self._job = job
        self._roots = roots
        self._environ = environ
        self._places = {**roots.folders, _SHELL_FOLDER: shell_folder(environ)}
        self._is_temporary = is_temporary(roots, makes_wheel)

    def fetch(self) -> tuple[Outcome, list[str]] | None:
        """Put the cached files in place, and return the outcome and the inputs. None is a miss."""
        unit = self._job.unit
        for entry, result, files in self._find():
            content = entry.read_content()
            then = Roots({n: f for n, f in result.places.items() if n != _SHELL_FOLDER})
            if unit.depfile:
                text = self._move_depfile(result.depfile, then)
                with open(unit.depfile, "wb") as file:
                    file.write(os.fsencode(text))
            write_atomically(unit.output, content)
            self._store.mark_as_used(entry)
            stdout, stderr = (self._move_text(t, then) for t in (result.stdout, result.stderr))
            return Outcome(0, stderr, stdout=stdout), files
        return None

    def add(self, outcome: Outcome, listed: list[str], inputs: Inputs) -> None:
        """Keep what was just compiled. `listed` is the compiler's own list of the inputs."""
        from .object_paths import roots_in_object

        unit, family = self._job.unit, self._job.compiler.family
        content = read_regular_file(unit.output)
        held = roots_in_object(content, self._job.line, self._roots, listed, inputs.texts)
        if held is None:
            held = set(self._places)
        elif os.fsencode(self._places[_SHELL_FOLDER]) + b"\0" in content:
            held.add(_SHELL_FOLDER)
        text = os.fsdecode(read_regular_file(unit.depfile)) if unit.depfile else ""
        can_move = not text or depfile.rename(text, family, str) == text
        has_diagnostics = outcome.stdout or outcome.stderr
        result = Result(
            depfile=text,
            stdout=os.fsdecode(outcome.stdout),
            stderr=os.fsdecode(outcome.stderr),
            display=self._display(outcome.saw_terminal) if has_diagnostics else "",
            places=self._places,
            held_by_object=sorted(held),
            held_by_depfile=[] if can_move else sorted(self._roots.folders),
            is_temporary=self._is_temporary,
        )
        manifest = inputs.manifest(self._roots)
        ties = [self._places[name] for name in self._ties(result)]
        variant = [manifest.digests, manifest.layout, result.display, ties, result.is_temporary]
        description = {"manifest": manifest.to_dict(), "result": result.to_dict()}
        self._store.add(self._key, digest_value(variant), description, content)

    def _find(self) -> Iterator[tuple[Entry, Result, list[str]]]:
        checker = Checker(self._roots)
        for entry in self._store.entries(self._key):
            result = Result.from_dict(entry.description["result"])
            if result.display and result.display != self._display(os.isatty(2)):
                continue
            if all(self._places.get(name) == result.places[name] for name in self._ties(result)):
                files = checker.current_files(Manifest.from_dict(entry.description["manifest"]))
                if files is not None:
                    yield entry, result, files

    def _ties(self, result: Result) -> list[str]:
        """Return the names of the places that must be as they were."""
        if result.is_temporary and self._is_temporary:
            return result.held_by_depfile
        return result.held_by_object + result.held_by_depfile

    def _display(self, on_terminal: bool) -> str:
        return describe_display(self._environ, on_terminal)

    def _move_depfile(self, text: str, then: Roots) -> str:
        if not self._has_moved(then):
            return text
        family = self._job.compiler.family
        return depfile.rename(text, family, lambda path: self._roots.actual(then.stable(path)))

    def _move_text(self, text: str, then: Roots) -> bytes:
        if text and self._has_moved(then):
            import re

            now = {old: self._roots.folders.get(name, old) for name, old in then.longest_first}
            pattern = rf"({'|'.join(map(re.escape, now))})(?=/)"
            text = re.sub(pattern, lambda found: now[found[0]], text)
        return os.fsencode(text)

    def _has_moved(self, then: Roots) -> bool:
        return any(self._roots.folders.get(name) != old for name, old in then.folders.items())


def describe_display(environ: Mapping[str, str], on_terminal: bool) -> str:
    """Digest the language and the terminal that diagnostics are written for."""
    names = (*_DISPLAY_VARIABLES, *_TERMINAL_VARIABLES) if on_terminal else _DISPLAY_VARIABLES
    width = terminal_width() if on_terminal else None
    return digest_value([width, *map(environ.get, names)])


def is_temporary(roots: Roots, makes_wheel: bool) -> bool:
    if not makes_wheel:
        return False
    import re

    return bool(re.search(_TEMPORARY_SOURCE, roots.folders.get("src", "")))


def shell_folder(environ: Mapping[str, str]) -> str:
    spelt = environ.get("PWD", "")
    if spelt.startswith("/") and os.path.exists(spelt) and os.path.samefile(spelt, "."):
        return spelt
    return os.getcwd()
