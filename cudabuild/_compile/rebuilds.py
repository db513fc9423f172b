"""Around a build's command: let make and ninja see the choices that we make for them."""

from __future__ import annotations

import contextlib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .._core.console import Console
from .._core.errors import UserError
from .._core.process import Environ
from .._runtime.execute import build_folder, choices, cmake_folder
from .._runtime.execute.ledger import VISITED, Entry, Ledgers
from .._runtime.protocol import ShimSettings
from .._runtime.rewrite.inputs import read_settings, read_view
from .._runtime.rewrite.remembered import VIEW_VARIABLE
from .._runtime.rewrite.search_paths import is_inside

_log = logging.getLogger(__name__)
_FILES_NAMED = 3
_BUILD_FILES = (
    *"Makefile makefile GNUmakefile build.ninja setup.py pyproject.toml".split(),
    cmake_folder.CACHE,
)


@contextlib.contextmanager
def keeping_in_step(
    argv: Sequence[str],
    cwd: Path,
    sources: Iterable[Path],
    env: Environ,
    shim: ShimSettings | None,
    console: Console,
    passed_over: set[str],
) -> Iterator[dict[str, str]]:
    """Give the environment to run `argv` in. `sources`: the working trees of its packages.

    `shim`: the settings that those get from the hook, where `env` has an ordinary package's.
    `passed_over` gets the files that were to be rebuilt and were not: see `warn_of`.
    The shims of make and ninja do the same at any depth, but a command may go round them.
    """
    if VIEW_VARIABLE not in env:
        yield dict(env)
        return
    view, settings = read_view(env[VIEW_VARIABLE]), ShimSettings.parse(read_settings(env))
    if shim:
        settings = settings.replace(
            debug_info=shim.debug_info,
            compile_commands=shim.compile_commands,
            interpreter_cflags=shim.interpreter_cflags,
        )
    program = os.path.basename(argv[0])
    seen = build_folder.with_assignments(argv[1:], env) if program.endswith("make") else env
    now = {choices.BY_COMMAND: choices.current(view, settings, seen)}
    folders = _build_folders(program, argv[1:], cwd, sources)
    ledgers = Ledgers(view.stores)
    try:
        for folder in folders:
            for line in build_folder.prepare(folder, view, choices.BY_COMMAND, now, env):
                console.say(line)
    except build_folder.CannotBuild as error:
        raise UserError(error.cause, error.fix, 1) from None
    try:
        announcement = {**now, choices.FOLDER: next(iter(folders), "")}
        yield {**env, choices.VARIABLE: json.dumps(announcement)}
    finally:
        # A make above us must see that the file is new; and a lone nvcc has no make to tell.
        hides_narrowed = "MAKELEVEL" not in env and program != "nvcc"
        visited = list(dict.fromkeys([*folders, *_visited(settings.session)]))
        left = _leave(ledgers, visited, hides_narrowed, console)
    # An earlier step may have left what this one has made.
    passed_over -= {path for path in passed_over if is_inside(path, folders)}
    if "cmake" not in program or "--build" in argv:
        passed_over.update(left)


def _build_folders(
    program: str, words: Sequence[str], cwd: Path, sources: Iterable[Path]
) -> list[str]:
    if program in ("make", "gmake", "ninja"):
        return [build_folder.working_folder(words, str(cwd))]
    if "cmake" in program:
        return [] if "--fresh" in words else _cmake_folders(words, cwd)
    trees = list(sources)
    if program.endswith("sh"):
        trees.append(cwd)
    return list(dict.fromkeys(filter(_has_build_file, map(os.path.realpath, trees))))


def _has_build_file(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in _BUILD_FILES)


def _cmake_folders(words: Sequence[str], cwd: Path) -> list[str]:
    named = [
        word.removeprefix("-B").removeprefix("=")
        for previous, word in zip(["", *words], words)
        if previous in ("-B", "--build") or (word.startswith("-B") and word != "-B")
    ]
    if not named and not {"-E", "-P", "--version", "--install", "--preset"} & set(words):
        named = [*(word for word in words if not word.startswith("-")), "."]
    folders = (os.path.realpath(cwd / name) for name in named)
    return [folder for folder in folders if os.path.isfile(f"{folder}/{cmake_folder.CACHE}")][:1]


def _visited(session: str) -> set[str]:
    try:
        return set(filter(None, os.fsdecode(Path(session, VISITED).read_bytes()).split("\0")))
    except FileNotFoundError:  # nothing was built
        return set()


def _leave(
    ledgers: Ledgers, folders: list[str], hides_narrowed: bool, console: Console
) -> list[str]:
    built = list(filter(_has_build_file, folders))
    trees = [tree for tree in built if not any(tree.startswith(f"{other}/") for other in built)]
    try:
        return ledgers.leave(folders, trees, hides_narrowed)
    except OSError as error:
        console.say(f"clean before a build without cudabuild: cannot mark its objects: {error}")
        return []


def read_ledgers(view: Path, session: Path) -> list[Entry]:
    """Give what is known of the files in the folders where a session's commands have built."""
    folders = _visited(str(session))
    try:
        return Ledgers(read_view(str(view)).stores).read_below(folders) if folders else []
    except (OSError, ValueError) as error:
        _log.debug("cannot read the ledgers: %s", error)
        return []


def name_files(paths: Sequence[str], cwd: Path) -> str:
    names = ", ".join(os.path.relpath(path, cwd) for path in paths[:_FILES_NAMED])
    return f"{names} and {len(paths) - _FILES_NAMED} more" if paths[_FILES_NAMED:] else names


def warn_of(passed_over: set[str], cwd: Path) -> None:
    _log.warning(
        "not rebuilt after all, so still as before the change: %s."
        " If this command should have made that, clean and build again",
        name_files(sorted(passed_over), cwd),
    )
