"""What a view's shim calls in the running installation."""

from __future__ import annotations

import os

from ..protocol import AheadResult, ClaimObject, Rewritten, ShimSettings
from ..rewrite import light_json as json
from ..rewrite.changes import Change
from ..rewrite.programs import compiler_environment, say
from ..rewrite.search_paths import is_inside
from ..rewrite.unit import SOURCE_ENDINGS, is_probe
from . import choices
from .client import Parent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..rewrite.inputs import ViewFacts
    from ..rewrite.unit import Product, Unit
    from .ledger import Entry
    from .process import Outcome


class Executor:
    inputs: list[str] | None = None  # all that its last compile read, if that is known

    def __init__(self, view: ViewFacts, settings: dict[str, Any]) -> None:
        self._view = view
        self._settings = ShimSettings.parse(settings)
        self._parent = Parent(self._settings.session)
        self._entries: list[Entry] = []

    def report(self, changes: list[Change], uses_nvcc: bool) -> bool:
        """Tell the parent of a rewritten line, and return whether there is one that heard."""
        news = Rewritten(changes=changes, uses_nvcc=uses_nvcc, package=self._settings.package)
        return self._parent.request(news) is not None

    def prepare_folder(self, tool: str, words: list[str], environ: dict[str, str]) -> bool:
        """Before make or ninja: put old objects out of date, and add our choices to `environ`.

        Returns whether the build may go on.
        """
        from ..reads import journal
        from . import build_folder

        if tool != "ninja" and journal.VARIABLE in environ:  # a shim, but not one that sees all
            journal.note(environ[journal.VARIABLE], journal.UNSEEN, [f"it ran {tool}"])
        folder = build_folder.working_folder(words, os.getcwd())
        if tool != "ninja" and (names := build_folder.withdraw_compilers(folder, environ)):
            say(f"left {' and '.join(names)} unset: the makefile has a default of its own")
        outer = choices.announced(environ)
        is_nested = choices.BY_TOOL in outer
        if is_probe(folder) or (is_nested and is_inside(folder, [outer[choices.FOLDER]])):
            return True
        seen = environ if tool == "ninja" else build_folder.with_assignments(words, environ)
        own = outer.get(choices.BY_TOOL) or choices.current(self._view, self._settings, seen)
        now = {choices.BY_COMMAND: outer.get(choices.BY_COMMAND, own), choices.BY_TOOL: own}
        try:
            news = build_folder.prepare(folder, self._view, choices.BY_TOOL, now, environ)
        except build_folder.CannotBuild as error:
            say(f"{error.cause}\n  fix: {error.fix}")
            return False
        if folder != outer.get(choices.FOLDER) or own != outer[choices.BY_COMMAND]:
            for line in news:  # else the parent has said it
                say(line)
        environ[choices.VARIABLE] = json.dumps({**now, choices.FOLDER: folder})
        self._note_visit(folder)
        return True

    def note_products(
        self, products: list[Product], is_cuda: bool, changes: list[Change], environ: dict[str, str]
    ) -> None:
        """Enter what a line is about to write into the ledger, with the choices that shape it."""
        try:
            if is_cuda and os.getcwd().endswith("/CompilerIdCUDA"):
                from .cmake_folder import note_architectures

                note_architectures(environ)
            for product in products:
                is_narrowed = any(change.kind == "narrowed" for change in changes)
                is_narrowed |= self._settings.debug_info == "debug"
                self._note_product(product, is_cuda, is_narrowed, environ)
        except OSError as error:
            say(f"cannot note what this object is built for, so clean before a change: {error}")

    def _note_product(
        self, product: Product, is_cuda: bool, is_narrowed: bool, environ: dict[str, str]
    ) -> None:
        from .ledger import Entry, Ledgers, resolve

        inputs = list(filter(os.path.isfile, product.inputs))
        if not inputs:
            return
        outer = choices.announced(environ)
        by_command = outer.get(choices.BY_COMMAND)
        by_command = by_command or choices.current(self._view, self._settings, environ)
        seen = {
            choices.BY_COMMAND: by_command,
            choices.BY_TOOL: outer.get(choices.BY_TOOL, by_command),
        }
        subjects = choices.subjects_for(is_cuda, product.uses_torch, product.is_link)
        entry = Entry(
            output=resolve(product.output),
            choices={who: {name: made[name] for name in subjects} for who, made in seen.items()},
            oldest_input=min(os.stat(name).st_mtime_ns for name in inputs),
            is_narrowed=is_narrowed,
            sources=_sources([product]),
            objects=[resolve(name) for name in inputs if product.is_link and name.endswith(".o")],
        )
        Ledgers(self._view.stores).add(entry, outer.get(choices.FOLDER, ""))
        self._entries.append(entry)
        self._note_visit(os.path.dirname(entry.output))

    def list_sources(
        self, products: list[Product], is_nvcc: bool, argv: list[str], environ: dict[str, str]
    ) -> None:
        """Enter a line into compile_commands.json, if that is asked for."""
        if not (self._settings.compile_commands and (sources := _sources(products))):
            return
        from . import compile_commands

        try:
            foreign = compile_commands.add(sources, argv, is_nvcc, self._view, environ)
        except OSError as error:
            say(f"cannot write {compile_commands.NAME}: {error}")
            return
        for path in foreign if not self._settings.session else ():  # else the parent says it
            say(compile_commands.describe_foreign(path))

    def _note_marks(self) -> None:
        from .ledger import Ledgers

        try:
            for entry in self._entries:
                Ledgers(self._view.stores).add_marks(entry)
        except OSError as error:
            self._parent.report_fault(f"cannot note an object's marks: {error}")

    def _note_visit(self, folder: str) -> None:
        from .ledger import note_visit

        try:
            note_visit(self._settings.session, folder)
        except OSError as error:
            self._parent.report_fault(f"cannot note the build folder {folder}: {error}")

    def compile(self, unit: Unit, argv: list[str], environ: dict[str, str]) -> int:
        """Make the unit's object, print the compiler's output, and return its exit status."""
        from .compile import Compiler

        if unit.uses_torch and "CUDABUILD_OUTER" in environ:
            from ..hook.unhooked import refuse_foreign_torch

            refuse_foreign_torch(argv, environ)
        if made := self._claim(unit, argv):
            return self._conclude(made.status, os.fsencode(made.stdout), os.fsencode(made.stderr))
        compiler = Compiler(self._view, self._settings, environ, self._parent)
        status = self._run_and_repair(compiler.run, unit, argv, environ)
        self.inputs = compiler.inputs
        return status

    def run_other_line(self, unit: Unit, argv: list[str], environ: dict[str, str]) -> int:
        """Run a line that also links, has several sources, or makes no object. It is not cached."""
        from .process import run_and_capture

        def run(_unit: Unit, words: list[str]) -> Outcome:
            return run_and_capture(words, compiler_environment(environ), as_shown=True)

        return self._run_and_repair(run, unit, argv, environ)

    def _run_and_repair(
        self,
        run: Callable[[Unit, list[str]], Outcome],
        unit: Unit,
        argv: list[str],
        environ: dict[str, str],
    ) -> int:
        from .process import EndWith
        from .repairing import run_with_repairs

        with EndWith(self._settings.owner):
            outcome, repairs = run_with_repairs(
                run, unit, argv, self._view, self._settings, environ
            )
        changes = [Change(kind="repaired", subject=says) for says in repairs]
        if changes and not self.report(changes, uses_nvcc=False):
            say("; ".join(map(str, changes)))
        if outcome.status == 0 and os.path.isfile(unit.depfile):
            from .view_paths import name_real_headers

            try:
                name_real_headers(unit.depfile, self._view.folder)
            except OSError as error:
                say(f"cannot write {unit.depfile}: {error.strerror}")
                return 1
        return self._conclude(outcome.status, outcome.stdout, outcome.stderr)

    def _claim(self, unit: Unit, argv: list[str]) -> AheadResult | None:
        """Wait for the object, if the parent has it compiled ahead of its turn."""
        claim = ClaimObject(output=os.path.join(os.getcwd(), unit.output), argv=argv)
        answer = self._parent.request(claim) if self._settings.side_by_side else None
        return answer if isinstance(answer, AheadResult) else None

    def _conclude(self, status: int, stdout: bytes, stderr: bytes) -> int:
        if status == 0:
            self._note_marks()
        for descriptor, text in ((1, stdout), (2, stderr)):
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(text)
        return status

    def note_reads(self, is_nvcc: bool, argv: list[str], environ: dict[str, str]) -> None:
        """Tell the wheel cache what a line that is no unit will read."""
        from ..reads.compilers import note_line

        note_line(is_nvcc, argv, environ, shares_stdin=True)

    def run_ninja(self, argv: list[str], environ: dict[str, str]) -> int:
        from . import ninja

        return ninja.run(argv, environ, self._view.folder, self._settings, self._parent)


def _sources(products: list[Product]) -> list[str]:
    from .ledger import resolve

    names = dict.fromkeys(name for product in products for name in product.inputs)
    return [resolve(n) for n in names if n.endswith(SOURCE_ENDINGS) and os.path.isfile(n)]
