"""What the parent, the shims, the hook and the workers tell each other.

A message is one line of JSON. A shim sends it over the session's socket and waits for the answer;
workers and tasks use their stdin and stdout. Raise VERSION with any change to a class here, or to
what `execute` takes from `rewrite`: a view runs its own copy of that against our `execute`.
"""

from __future__ import annotations

from .rewrite import light_json as json
from .rewrite.changes import Change
from .rewrite.inputs import SETTINGS_FORMAT, RewriteSettings
from .rewrite.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

VERSION = 1
HOOK_VARIABLE = "CUDABUILD_HOOK"
SOCKET_NAME = "socket"
REFUSED = 126  # the status of a compile that another node did not run
_TYPE_KEY = "=type"  # no variable has this name, so no environment passes for a record
_EMPTY: Mapping[str, str] = {}


class ProtocolError(ValueError):
    """A line is no message of this version."""


# The settings, which reach the shims in a variable.


class ObjectCacheSettings(Record):
    dir: str
    shared: Sequence[str]  # caches that are only read
    limit: int  # bytes


class ShimSettings(RewriteSettings):
    """All that the shims are told about a build."""

    torch: str = ""  # its identity
    package: str = ""
    roots: Mapping[str, str] = _EMPTY  # the folders that differ between builds, by stable name
    objects: ObjectCacheSettings | None = None  # never `ccache`: views of 0.1.0 read that
    owner: str = ""  # the process with which all compiles end
    session: str = ""  # the folder of the parent's socket; empty if there is no parent
    jobs: int = 1
    ninja_jobs: int = 0  # what ninja's -j may be raised to
    repairs: str = ""  # the file of their rules, beside which they keep their work; empty for none
    repairs_host_code: bool = False  # also in files that use neither nvcc nor torch
    expected_repairs: Sequence[str] = ()  # by name, those that need no failure first
    named_gpus: Sequence[int] = ()  # those that no repair may leave out
    side_by_side: bool = False
    packages_at_once: int = 1  # that pip may build
    trim_headers: bool = False
    nvcc_steps: bool = False
    compile_commands: bool = False
    jit_recorder: Sequence[str] = ()  # the command that records a failed build with no parent

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> ShimSettings:
        """Build the settings from what `read_settings` returned."""
        settings = cls.from_dict(values)
        if values.get("objects"):
            settings.objects = ObjectCacheSettings.from_dict(values["objects"])
        return settings

    def serialise(self) -> str:
        """Return the value for SETTINGS_VARIABLE."""
        values = {"format": SETTINGS_FORMAT, **vars(self)}
        return json.dumps(values, separators=(",", ":"), default=Record.to_dict)


# Between a compiler's shim and the parent.


class UnitSummary(Record):
    """What the parent knows of a compile."""

    package: str
    file: str  # relative to the package's tree
    cuda: bool
    torch: bool
    threads: int
    native: bool
    portable: bool  # another node may compile it


class Acknowledged(Record):
    """The answer to a message that asks for nothing."""


class Rewritten(Record):
    changes: Sequence[Change]
    uses_nvcc: bool
    package: str = ""


class CacheHit(Record):
    unit: UnitSummary


class Fault(Record):
    """Something that a shim worked round, for the debug log."""

    text: str


class Admit(Record):
    """Asks for room to compile, and is answered by a Grant. Hanging up gives the room back."""

    unit: UnitSummary


class Grant(Record):
    node: str  # empty for this one; else the shim sends a RemoteCompile
    threads: int


class Resize(Record):
    """A running compile wants this many cores in all. A Grant says at once how many it holds."""

    threads: int


class Finished(Record):
    """Gives the room back, and is answered by a Verdict."""

    status: int
    killed: bool
    peak: int  # resident bytes
    seconds: float


class Verdict(Record):
    retry: bool


# Between ninja's shim and the parent.


class NinjaBuild(Record):
    """One of torch's ninja builds is about to start. It is answered by a NinjaPlan."""

    view: str
    folder: str
    commands: Sequence[str]
    environ: dict[str, str]


class NinjaPlan(Record):
    jobs: int  # 0 to leave -j as it is


# Between a running build_ext and the parent, which compiles its files ahead.


class Call(Record):
    """A compiler, a linker or ninja, as the build starts it."""

    argv: list[str]
    folder: str
    environ: dict[str, str]
    is_link: bool = False
    ninja_file: str = ""  # its text
    columns: int | None = None  # if its errors go to a terminal


class CallStarts(Record):
    """Is answered by CallKnown."""

    call: Call


class CallKnown(Record):
    was_foreseen: bool


class Foreseen(Record):
    """The call that is starting, and those that follow with no side effect in between.

    It replaces the one before. Hanging up withdraws it.
    """

    calls: Sequence[Call]
    process: str  # the identity of the build


class ClaimObject(Record):
    """From a compiler's shim. It is answered by an AheadResult if the object is now in place."""

    output: str
    argv: list[str]


# Between the hook and the parent.


class HookSettings(Record):
    """What the hook is told, in HOOK_VARIABLE. It is of one of two kinds."""

    session: str = ""  # for an installer: the folder of the parent's socket

    python: str = ""  # for one package's build: the prefix of the Python that this is meant for
    overlay: str = ""  # the folder of its build requirements
    isolate: bool = False  # it sees no other package


class HookMessage(Record):
    """Any of these may be answered by a Refusal."""

    folder: str = ""  # the package's source tree


class Refusal(Record):
    cause: str


class PipStarted(HookMessage):
    """How pip has read its options, variables and files. It is answered by PipInstructions."""

    can_adapt: bool  # false for a pip whose internals are not those that we know
    isolates: bool
    uses_cache: bool
    built_anew: Sequence[str]  # names, or :all:
    constraint_files: Sequence[str]  # for build requirements


class PipInstructions(Record):
    adapt: bool = False
    leave_all_to_hook: bool = False  # switch off isolation and the cache, for every package


class ExamineSource(HookMessage):
    """pip is about to build this. It is answered by SourceKind."""

    name: str  # empty if pip does not know it yet


class SourceKind(Record):
    is_ours: bool  # its wheel depends on the toolchain
    needs_hook: bool
    unisolate: bool


class ExamineWheel(HookMessage):
    """This is in pip's cache. It is answered by WheelKind."""

    wheel: str
    archive: str  # its sdist, if that is a local file


class WheelKind(Record):
    is_ordinary: bool


class EnterBackend(HookMessage):
    """The installer has started a back end's process. It is answered by BackendRole."""

    environ: dict[str, str]
    search_path: Sequence[str]


class BackendRole(Record):
    is_proxied: bool  # if not, the hook does nothing more
    hides_hook: bool = False  # from the processes that the back end starts
    config: Mapping[str, str] = _EMPTY  # config settings to add


class CanAnswer(HookMessage):
    """Asks whether the parent may do this PEP 517 hook's work without the back end."""

    hook: str


class CanAnswerReply(Record):
    value: bool


class AnswerHook(HookMessage):
    """Asks the parent to do that work. It is answered by a HookResult."""

    hook: str
    into: str
    config: dict[str, Any]


class HookResult(Record):
    name: str  # of the wheel or the metadata folder; empty if the back end has to run


class PrepareBuild(HookMessage):
    """The back end is about to be imported. It is answered by BuildPrepared."""

    hook: str


class BuildPrepared(Record):
    variables: dict[str, str]
    backend_path: Sequence[str]


class WheelBuilt(HookMessage):
    wheel: str
    config: dict[str, Any]


# Between the parent and a task: a process that it starts in a build's folder.


class AheadTask(Record):
    """Is answered by an AheadResult, or by a Fault if the file has to wait for its turn."""

    view: str
    role: str
    words: list[str]
    suffix: str  # the object waits in OBJECT SUFFIX .o, and its dependency file in .d
    owns_output: bool  # no earlier call uses the object's own name
    is_under_ninja: bool
    process: str  # the build, whose limits it takes on


class AheadResult(Record):
    status: int
    argv: list[str]  # as rewritten
    depfile: str
    began: int  # by the file system's clock
    inputs: list[str]  # the result is worthless if one of these has changed since then,
    absent: list[str]  # or one of these has appeared
    stdout: str
    stderr: str = ""


# Between the parent and a worker on another node.


class RemoteCompile(Record):
    """Goes from a shim through the parent to a worker, and is answered by a RemoteResult."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    source: str
    digest: str  # of the source, which the node must see as we do
    outputs: list[str]  # the object, then its dependency file if there is one
    number: int = 0  # set by the parent, to match the answer


class RemoteResult(Record):
    status: int
    output: str = ""  # the compiler's stderr, in base64
    stdout: str = ""  # in base64
    files: Sequence[str] = ()  # the contents of the outputs, in base64
    peak: int = 0
    number: int = 0


class WorkerReady(Record):
    memory: int


class Ping(Record):
    """Is answered by Acknowledged."""


_TYPES = {
    name: value
    for name, value in globals().items()
    if isinstance(value, type) and issubclass(value, Record)
}


def encode(message: Record) -> bytes:
    """Return the line for a message."""
    return json.dumps({"protocol": VERSION, "message": message}, default=_tag).encode() + b"\n"


def decode(line: bytes) -> Record:
    """Return the message in a line. Raises ProtocolError."""
    try:
        envelope = json.loads(line, object_hook=_untag)
        version, message = envelope["protocol"], envelope["message"]
    except (ValueError, KeyError, TypeError) as error:
        raise ProtocolError(f"not a message: {type(error).__name__}: {error}") from None
    if version != VERSION or not isinstance(message, Record):
        raise ProtocolError(f"not a message of version {VERSION}; it claims {version}")
    return message


def is_versioned(line: bytes) -> bool:
    """Did `encode` write this line, in any version?"""
    return line.startswith(b'{"protocol":')


def _tag(record: Record) -> dict[str, Any]:
    return {_TYPE_KEY: type(record).__name__, **vars(record)}


def _untag(values: dict[str, Any]) -> object:
    if _TYPE_KEY not in values:
        return values
    return _TYPES[values.pop(_TYPE_KEY)](**values)
