"""Decide whether a compile may be cached or sent to another node, and list what it reads."""

from __future__ import annotations

import os
import stat

from ..rewrite.inputs import ViewFacts
from ..rewrite.programs import compiler_environment
from ..rewrite.record import Record
from ..rewrite.unit import Unit
from . import depfile, gcc_options
from .cache_key import split_search_path
from .compiler_facts import SEARCH_VARIABLES, CompilerFacts, check_variables
from .line import Line, NotRepeatable
from .process import AnonymousFile, Outcome, run_and_capture

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


class Repeatable(Record):
    """A compile that reads only its source and headers, and writes only two plain files."""

    unit: Unit
    line: Line
    compiler: CompilerFacts

    def search_path(self, environ: Mapping[str, str]) -> list[str]:
        """Return all folders in which headers may be looked for, in no particular order."""
        of_variables = [f for name in SEARCH_VARIABLES for f in split_search_path(environ, name)]
        return [*self.line.folders, *of_variables, *self.compiler.folders]

    def list_headers(self, environ: Mapping[str, str]) -> list[str]:
        """Ask the preprocessor for the source and all its headers, the system's included."""
        with AnonymousFile() as listing:
            outcome = self.preprocess(["-M", "-MF", listing.path], environ)
            listed = depfile.read(listing.path, self.compiler.family)
        if outcome.status != 0 or not listed:
            raise NotRepeatable(f"its headers cannot be listed: {os.fsdecode(outcome.stderr)}")
        return listed

    def preprocess(self, options: list[str], environ: Mapping[str, str]) -> Outcome:
        """Run the command with `options` in place of those for its outputs."""
        if self.unit.is_cuda:  # the line holds the variables' flags too
            from .nvcc_options import FLAG_VARIABLES

            environ = {name: environ[name] for name in environ if name not in FLAG_VARIABLES}
        argv = [self.unit.tools[0], *self.line.preprocessing, *options]
        return run_and_capture(argv, compiler_environment(environ))


def read_line(unit: Unit, argv: list[str], view: ViewFacts, environ: Mapping[str, str]) -> Line:
    """Check a command's options and variables. Raises NotRepeatable."""
    check_variables(unit, environ)
    if unit.is_cuda:
        from . import nvcc_options

        line = nvcc_options.read_command(argv[1:], unit.source, view.nvcc, environ)
    else:
        line = gcc_options.read_command(argv[1:], unit.source)
    if not unit.depfile and (line.dependency_options or "-MF" in argv):
        raise NotRepeatable("it has options for a dependency file, but asks for none")
    return line


def check_outputs(unit: Unit) -> None:
    """Raise NotRepeatable unless we can write the outputs just as the compiler would."""
    paths = [path for path in (unit.output, unit.depfile) if path]
    if len({os.path.realpath(path) for path in (unit.source, *paths)}) <= len(paths):
        raise NotRepeatable("it has one name for two files")
    for path in paths:
        _check_output(path)


def _check_output(path: str) -> None:
    """Compilers differ in what they do to a link, a device, a pipe or an empty file."""
    try:
        status = os.lstat(path)
        is_plain = stat.S_ISREG(status.st_mode) and status.st_size > 0
    except FileNotFoundError:
        is_plain = path != "-"
    if not is_plain or not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise NotRepeatable(f"its output {path} is no plain file in a folder that can be written")
