"""Find out whether a source file reads torch's headers."""

from __future__ import annotations

import os
import re

from .programs import compiler_environment, which

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Mapping, Sequence
else:
    import _signal as signal  # the public module spends a millisecond on making enums

# torch/include also holds copies of pybind11, fmt and others, which need no later standard.
_OWN_FOLDERS = ("torch", "ATen", "c10", "caffe2", "THC")
_OF_TORCH = rf"torch/include/+({'|'.join(_OWN_FOLDERS)})/"
_COMMENTS = r"(?s)//(?:\\\n|[^\n])*|/\*.*?\*/"
_INCLUDE = r'#\s*include\s*([<"])([^>"]+)[>"]'
_GUARD = r"\A\s*#\s*ifndef\s+(\w+)\s+#\s*define\s+\1[ \t]*\n"
_MAX_DEPTH = 8


def reads_torch(
    sources: Sequence[str],
    folders: Sequence[str],
    preprocessor: Sequence[str],
    environ: Mapping[str, str],
) -> bool:
    """`folders`: the include path. `preprocessor`: a compiler with the options that bear on it."""
    if not all(map(os.path.isfile, sources)):  # a pipe can be read only once
        return True
    if any(_opens_with_torch(source, folders) for source in sources):
        return True
    return bool(sources) and _trace_reaches_torch([*preprocessor, *sources], environ)


def _opens_with_torch(path: str, folders: Sequence[str], depth: int = 0) -> bool:
    """Does it include one of them before any condition or code? That settles most files."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = re.sub(_COMMENTS, " ", file.read())
    except OSError:  # the preprocessor decides
        return False
    for line in map(str.strip, re.sub(_GUARD, "", text).split("\n")):
        if not line or re.match(r"#\s*(pragma|define|undef)\b[^\\]*$", line):
            continue
        include = re.fullmatch(_INCLUDE, line)
        if not include:
            break
        searched = [os.path.dirname(path), *folders] if include[1] == '"' else folders
        places = (os.path.join(folder, include[2]) for folder in searched)
        header = next(filter(os.path.isfile, places), None)
        if header is None:
            continue
        if re.search(_OF_TORCH, header):
            return True
        if include[1] == '"' and depth < _MAX_DEPTH:
            if _opens_with_torch(header, folders, depth + 1):
                return True
    return False


def _trace_reaches_torch(command: list[str], environ: Mapping[str, str]) -> bool:
    """Read the preprocessor's line markers up to the first of torch. -H leaves out -include."""
    reader, writer = os.pipe()
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, writer, 1),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
    ]
    with open(reader, encoding="utf-8", errors="replace") as trace:
        try:
            child = os.posix_spawn(
                which(command[0], environ),
                [*command, "-E", "-w"],
                compiler_environment(environ),
                file_actions=streams,
                setsigdef=[signal.SIGPIPE],  # closing the pipe ends it
            )
        except OSError:  # the compile will say so itself
            return True
        finally:
            os.close(writer)
        is_reached = any(line.startswith("# 1 ") and re.search(_OF_TORCH, line) for line in trace)
    os.waitpid(child, 0)
    return is_reached
