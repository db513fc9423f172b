"""Lmod and Environment Modules: what is loaded, what each module set, and loading more."""

from __future__ import annotations

import ast
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.errors import UserError
from .._core.files import read_start
from .._core.masking import is_secret
from .._core.process import Captured, Environ, path_entries, run_and_capture, which
from .._core.storage import Storage, file_stamp

_log = logging.getLogger(__name__)
_LUA_CALL = re.compile(
    r"""^\s*(setenv|pushenv|prepend_path|append_path)\s*[({]\s*["'](\w+)["']\s*,\s*["'](.*?)["']"""
    r"\s*(?:,.*)?[)}]"
)
_TCL_CALL = re.compile(
    r"^\s*(setenv|pushenv|prepend-path|append-path)\s+(?:-d\s+\S+\s+|--\S+\s+)*(\w+)\s+(.*?)\s*$"
)
_LOAD_SECONDS = 120


class Module(NamedTuple):
    name: str
    values: Mapping[str, list[str]]  # for each variable, what this module set or added


class ModuleSystem(NamedTuple):
    is_lmod: bool
    command: tuple[str, ...]

    def run(
        self, words: Sequence[str], environ: Environ, timeout: float = _LOAD_SECONDS
    ) -> Captured:
        quiet = {"LMOD_PAGER": "none", "LMOD_COLORIZE": "no", "LMOD_REDIRECT": "no"}
        quiet |= {"MODULES_PAGER": "", "MODULES_COLOR": "never"}
        return run_and_capture([*self.command, "python", *words], {**environ, **quiet}, timeout)


def find_system(environ: Environ) -> ModuleSystem | None:
    """The program behind `module`, which in a batch script is often no function at all."""
    homes = [Path(environ[name]) for name in ("LMOD_PKG", "MODULESHOME") if environ.get(name)]
    candidates = [environ.get("LMOD_CMD"), environ.get("MODULES_CMD")]
    for name in ("libexec/lmod", "libexec/modulecmd.tcl", "bin/modulecmd", "modulecmd.tcl"):
        candidates += [str(home / name) for home in homes]
    if environ.get("MODULEPATH"):
        candidates += [str(which("modulecmd", environ)), "/usr/share/lmod/lmod/libexec/lmod"]
    for candidate in candidates:
        if candidate and os.path.isfile(candidate):
            starter = () if os.access(candidate, os.X_OK) else ("tclsh",)
            is_lmod = candidate == environ.get("LMOD_CMD") or Path(candidate).name == "lmod"
            return ModuleSystem(is_lmod, (*starter, candidate))
    return None


def loaded_names(environ: Environ) -> list[str]:
    return _joined("LOADEDMODULES", environ)


def _joined(variable: str, environ: Environ) -> list[str]:
    """Environment Modules 3.2 splits a long value over NAME000, NAME001 and so on."""
    parts = sorted(name for name in environ if re.fullmatch(rf"{variable}\d{{3}}", name))
    whole = environ.get(variable) or "".join(environ[name] for name in parts)
    return [entry for entry in whole.split(":") if entry]


def modulefiles(environ: Environ) -> list[str]:
    return _joined("_LMFILES_", environ)


def list_loaded(environ: Environ, storage: Storage) -> tuple[Module, ...]:
    """The loaded modules, in load order."""
    names, files = loaded_names(environ), modulefiles(environ)
    if len(files) != len(names):
        files = [""] * len(names)
    system = find_system(environ)
    shown = None
    if names and system:
        key = [
            "modules",
            system,
            names,
            [file_stamp(file) for file in files],
            environ.get("MODULEPATH"),
        ]
        shown = storage.remember(key, lambda: _show(system, names, environ))
    modules = []
    for name, file in zip(names, files):
        values = _section(shown or {}, name, file)
        modules.append(Module(name, _calls(read_start(Path(file))) if values is None else values))
    return tuple(modules)


def _show(
    system: ModuleSystem, names: list[str], environ: Environ
) -> dict[str, dict[str, list[str]]] | None:
    """Modulefiles compute their values, so the module system has to say what they came to."""
    _, _, text = system.run(["show", *names], environ)
    pieces = re.split(r"^\s*(/.*):\s*$", text, flags=re.MULTILINE)
    return {file: _calls(body) for file, body in zip(pieces[1::2], pieces[2::2])} or None


def _section(
    shown: Mapping[str, dict[str, list[str]]], name: str, file: str
) -> dict[str, list[str]] | None:
    by_name = (values for path, values in shown.items() if path.removesuffix(".lua").endswith(name))
    return shown.get(file) or next(by_name, None)


def _calls(text: str) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for line in text.splitlines():
        match = _LUA_CALL.match(line) or _TCL_CALL.match(line)
        if match:
            value = match[3].strip('{}"')
            if is_secret(match[2], value) or "://" in value:
                continue  # these values are kept in the cache, and only folders matter to us
            added = value.split(":") if "path" in match[1] else [value]
            values.setdefault(match[2], []).extend(added)
    return values


def change(words: Sequence[str], environ: Environ) -> tuple[dict[str, str] | None, str]:
    """Run `module WORDS`. Gives the environment after it, or None, and what the tool said."""
    system = find_system(environ)
    if system is None:
        raise UserError(
            f"cannot run `module {' '.join(words)}`: there is no module system here",
            "source the site's module set-up first (often /etc/profile), or leave --module out",
        )
    status, script, said = system.run(words, environ)
    try:
        changed, succeeded = _apply(script, environ)
    except (SyntaxError, ValueError) as error:
        _log.debug("cannot read what `module %s` printed: %r", " ".join(words), error)
        return None, said or script
    return (changed if succeeded and status == 0 else None), said


def after_changes(commands: Iterable[Sequence[str]], environ: Environ) -> dict[str, str] | None:
    """Give the environment after these module commands; None if one fails."""
    current = dict(environ)
    for words in commands:
        changed, _ = change(words, current)
        if changed is None:
            return None
        current = changed
    return current


def load_modules(names: Sequence[str], environ: Environ) -> dict[str, str]:
    current = dict(environ)
    for name in names:
        if not re.fullmatch(r"\w[\w./+@:=~-]*", name):
            raise UserError(f"{name!r} is not a module's name", "name one as `module avail` does")
        changed, said = change(["load", name], current)
        # Exit statuses mislead both ways: a load must show in LOADEDMODULES.
        after = loaded_names(changed or {})
        is_there = any(f"{module}/".startswith(f"{name.partition('@')[0]}/") for module in after)
        if changed is None or not (is_there or after != loaded_names(current)):
            reason = " ".join(said.split())[:400]
            raise UserError(
                f"cannot load the module {name}: {reason}", f"see `module avail {name}`"
            )
        current = changed
    return current


def _apply(script: str, environ: Environ) -> tuple[dict[str, str], bool]:
    """Read the tool's Python output as data. A modulefile may print anything: none of it runs."""
    changed, succeeded = dict(environ), True
    indirect = re.fullmatch(r"\s*exec\s*\(?\s*(?:open\()?['\"](/.*?)['\"].*", script, re.DOTALL)
    for statement in _statements(read_start(Path(indirect[1])) if indirect else script):
        if not isinstance(statement, (ast.Assign, ast.Delete)):
            continue
        target = statement.targets[0]
        if isinstance(target, ast.Subscript):
            name = ast.literal_eval(target.slice)
            if isinstance(statement, ast.Assign):
                changed[name] = str(ast.literal_eval(statement.value))
            else:
                changed.pop(name, None)
        elif isinstance(statement, ast.Assign) and getattr(target, "id", "") == "_mlstatus":
            succeeded = succeeded and bool(ast.literal_eval(statement.value))
    return changed, succeeded


def _statements(script: str) -> list[ast.stmt]:
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tools leave backslashes unescaped
        try:
            return ast.parse(script).body
        except SyntaxError as error:
            _log.debug("a modulefile has printed text of its own: %s", error)
            ours = re.findall(r"^(?:os\.environ\[|del os\.environ\[|_mlstatus).*", script, re.M)
            return ast.parse("\n".join(ours)).body


def library_folders(modules: Sequence[Module], environ: Environ) -> list[str]:
    """Folders that the loader searches only while these modules are loaded."""
    listed = [*path_entries("LD_LIBRARY_PATH", environ), *path_entries("LIBRARY_PATH", environ)]
    listed += [entry for module in modules for entry in module.values.get("LD_RUN_PATH", [])]
    return list(dict.fromkeys(os.path.normpath(entry) for entry in listed if entry[0] == "/"))
