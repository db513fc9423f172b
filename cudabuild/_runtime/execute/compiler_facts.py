"""What a compiler reads by itself: its own programs, and its own folders of headers."""

from __future__ import annotations

import os

from ..rewrite.programs import which
from ..rewrite.record import Record
from ..rewrite.unit import Unit
from .digests import digest_bytes, digest_value, read_regular_file
from .line import Line, NotRepeatable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from .store import Store

SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# With these a compiler writes other files, runs other programs, or takes options past our tables.
_UNSAFE_VARIABLES = frozenset(
    """DEPENDENCIES_OUTPUT SUNPRO_DEPENDENCIES GCC_COMPARE_DEBUG GCC_EXEC_PREFIX COMPILER_PATH
    CXX_MODULE_MAPPER EXPERIMENTAL_SARIF_SOCKET CCC_OVERRIDE_OPTIONS CC_PRINT_OPTIONS
    CC_PRINT_HEADERS CC_PRINT_HEADERS_FORMAT CC_PRINT_PROC_STAT CC_PRINT_INTERNAL_STAT
    CC_LOG_DIAGNOSTICS""".split()
)
_UNSAFE_FOR_NVCC = ("PTXAS_FLAGS", "CUDAFE_FLAGS", "OPENCC_FLAGS", "NVVM_FLAGS")
_KEY_VARIABLES = frozenset(
    """SOURCE_DATE_EPOCH GCC_ROOT BINUTILS_ROOT INCLUDES SYSTEM_INCLUDES CICC_PATH
    CLANG_NO_DEFAULT_CONFIG""".split()
)
_KEY_PREFIXES = ("NVCC_", "NVVM", "LIBNVVM")
_READ_AS_OPTIONS = (  # by the tables, or by make alone
    *"NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS NVCC_CCBIN NVCC_THREADS NVCC_GENCODE".split(),
)
_LARGEST_SCRIPT = 64 * 1024


class CompilerFacts(Record):
    folders: list[str]  # also those that do not exist yet
    programs: list[str]  # and files that configure them; also those that do not exist yet
    family: str  # gcc, clang or nvcc: whose dependency files it writes
    may_be_kept: bool = True  # the answer holds until one of the programs changes


def check_variables(unit: Unit, environ: Mapping[str, str]) -> None:
    unsafe = sorted(_UNSAFE_VARIABLES.intersection(environ))
    if unit.is_cuda:
        unsafe += [name for name in _UNSAFE_FOR_NVCC if environ.get(name, "").strip()]
    if unsafe:
        raise NotRepeatable(f"{unsafe[0]} is set")


def variables_in_key(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environ.items()
        if name in _KEY_VARIABLES
        or (name.startswith(_KEY_PREFIXES) and name not in _READ_AS_OPTIONS)
    }


def identify_program(path: str) -> list[object]:
    """Identify a small file by its content, and a large one by its size and time."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return []
    if status.st_size <= _LARGEST_SCRIPT:
        return [digest_bytes(read_regular_file(path))]
    # A wheel's files get a new time in every environment.
    is_of_wheel = "/site-packages/" in os.path.realpath(path)
    return [status.st_size, 0 if is_of_wheel else status.st_mtime_ns]


def find_facts(
    unit: Unit,
    line: Line,
    environ: dict[str, str],
    store: Store | None,
    report_fault: Callable[[str], None],
) -> CompilerFacts:
    """Recall the compiler's answer from `store`, or ask it. Raises NotRepeatable."""
    tools = [os.path.abspath(which(tool, environ)) for tool in unit.tools[:2]]
    assembler = which("as", environ)
    variables = variables_in_key(environ)
    key = digest_value(["compiler", tools, assembler, line.search_flags, variables])
    for entry in store.entries(key) if store else ():
        facts = CompilerFacts.from_dict(entry.description)
        if entry.description["identities"] == list(map(identify_program, facts.programs)):
            return facts

    from . import compiler_queries

    if unit.is_cuda:
        facts = compiler_queries.query_nvcc(tools[0], tools[1], line.search_flags, environ)
    else:
        facts = compiler_queries.query_host_compiler(tools[0], line.search_flags, environ)
    if store and facts.may_be_kept:
        identities = list(map(identify_program, facts.programs))
        try:
            store.add(key, "facts", {**facts.to_dict(), "identities": identities}, b"")
        except OSError as error:
            report_fault(f"cannot keep what {tools[0]} said of itself: {error}")
    return facts
