"""Say what a command has made, from the binaries themselves."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._compile.rebuilds import name_files, read_ledgers
from .._frontends.installer_cache import is_unpacked_by_installer
from .._frontends.request import Activity, NativeTool
from .._host.elf import SharedLibrary
from .._runtime.execute import compile_commands
from .._runtime.execute.ledger import Entry
from .._runtime.rewrite.debug_info import DEBUG

if TYPE_CHECKING:
    from .build import Build

_log = logging.getLogger(__name__)
BUILT_BELOW = "built-below.json"  # in a session's folder: a cudabuild below it has had its say
_MOST_FILES_READ = 50


class Contents(NamedTuple):
    """What the binaries of one package, or of one native build, hold."""

    codes: frozenset[str]
    has_debug_info: bool

    @classmethod
    def of(cls, libraries: Sequence[SharedLibrary]) -> Contents | None:
        codes = frozenset(code for library in libraries for code in library.gpu_code())
        return cls(codes, any(one.has_debug_info for one in libraries)) if libraries else None


def describe_products(build: Build) -> Iterator[str]:
    """For a command that has succeeded."""
    if build.call.request.activity is Activity.NATIVE:
        yield from _of_native_build(build)
        return
    asked, names = build.plan.shim.debug_info, _package_names(build)
    for name, title in names.items():
        verb = "built"
        if name in build.downloaded:
            verb = "downloaded"
        elif name in build.session.compiles.tally.wheels_reused:
            verb = "reused"
        if name in build.verified:
            yield f"{verb} and verified {title}{_holding(build.verified[name], asked)}"
            continue
        contents = _installed_contents(build, name) if build.call.request.installs else None
        if build.built[name].subject.is_ours or (contents and contents.codes):
            yield f"{verb} {title} (not verified){_holding(contents, asked) if contents else ''}"
    if asked and not names and build.call.request.activity is Activity.PACKAGES:
        present = build.installed_now()
        stamps = [present[name].stamp for name in present.keys() & (build.asked_for or ())]
        if not any(stamp.get("debug_info") == asked for stamp in stamps):
            yield f"--{asked} reached no compile: no GPU package was built from its source"


def _installed_contents(build: Build, name: str) -> Contents | None:
    from .verification import surroundings_of  # late: it imports all of verify

    binaries = surroundings_of(build.survey).binaries
    package = binaries.distributions.get(name)
    return Contents.of(binaries.libraries_of(package)) if package else None


def _package_names(build: Build) -> dict[str, str]:
    names = {name: name for name in build.verified}
    for name, package in build.built.items():
        if package.subject.may_be_for_gpu and package.wheel:
            names[name] = " ".join([name, *package.wheel.name.split("-")[1:2]])
    return names


def _holding(contents: Contents | None, asked: str) -> str:
    if contents is None:
        return ", with no compiled code"
    codes = sorted(contents.codes, key=lambda code: (code[0] == "c", _number(code), code))
    text = f", with GPU code for {', '.join(codes)}" if codes else ""
    if asked == DEBUG and not contents.has_debug_info:
        return f"{text}; despite --debug it has no symbols for a debugger, so its build strips them"
    return f"{text} (--{asked})" if asked else text


def _number(code: str) -> int:
    return int(re.sub(r"\D", "", code))


def _of_native_build(build: Build) -> Iterator[str]:
    call, asked, entries = build.call, build.plan.shim.debug_info, _entries(build)
    new = [entry for entry in entries if entry.written_at >= build.command_started_ns]
    made = sorted(entry.output for entry in [e for e in new if e.is_link] or new)
    if made:
        contents = Contents.of(list(_read(made[:_MOST_FILES_READ])))
        yield f"built {name_files(made, call.cwd)}{_holding(contents, asked) if contents else ''}"
    if not asked:
        return
    known = {entry.output for entry in entries}
    linked = {name for entry in entries for name in entry.objects}
    configures = call.request.tool is NativeTool.CONFIGURE or (
        call.request.tool is NativeTool.CMAKE and "--build" not in call.frontend.argv
    )
    if others := sorted(filter(os.path.exists, linked - known)):
        yield (
            f"--{asked} did not reach {name_files(others, call.cwd)}: clean and build again."
            " A rule must compile with nvcc, $(CC) or $(CXX)"
        )
    elif not (entries or configures or (build.session.folder / BUILT_BELOW).exists()):
        yield f"--{asked} reached no compile: if this was built without cudabuild, clean it first"


def _read(paths: Iterable[str]) -> Iterator[SharedLibrary]:
    for path in paths:
        try:
            yield SharedLibrary(Path(path))
        except ValueError as error:  # PTX, for one
            _log.debug("%s", error)


def _entries(build: Build) -> list[Entry]:
    return read_ledgers(build.plan.view.folder, build.session.folder)


def describe_compile_commands(build: Build) -> Iterator[str]:
    """Say what has become of each compile_commands.json that the command had to do with."""
    if not build.plan.shim.compile_commands:
        return
    sources = [source for entry in _entries(build) for source in entry.sources]
    # An editable install compiles in a folder that is gone by now, with its ledger.
    trees = [package.source.folder for package in build.session.hook.met.values()]
    sources += [str(tree / "setup.py") for tree in trees]
    folders = {Path(source).parent: source for source in sources}
    kept = [source for folder, source in folders.items() if not is_unpacked_by_installer(folder)]
    for path in sorted(set(map(compile_commands.path_for, kept)) - {""}):
        listed = compile_commands.read(path)
        if listed is None:
            yield compile_commands.describe_foreign(path)
        elif listed:
            yield f"{path} lists {len(listed)} {'source' if len(listed) == 1 else 'sources'}"
