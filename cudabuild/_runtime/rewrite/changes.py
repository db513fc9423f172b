"""The changes that we make to a build's compiles, and the words for them."""

from __future__ import annotations

from .record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Literal

    Kind = Literal[
        "stripped",
        "to-compiler",
        "to-linker",
        "split-isystem",
        "overridden",
        "raised-standard",
        "respelt-standard",
        "narrowed",
        "restored-gpus",
        "dropped-gpus",
        "added-gpus",
        "native-gpus",
        "answered-for-gpu",
        "repaired",
        "dropped-nvtx",
        "dropped-debug",
        "debug-info",
        "dropped-for-debug",
        "no-device-debug",
        "added-run-path",
        "removed-run-path",
        "trimmed",
        "parallel-steps",
        "reused-step",
        "side-by-side",
        "built-together",
        "verbatim",
    ]

_WORDS: dict[Kind, str] = {
    "stripped": "stripped {subject}",
    "to-compiler": "forwarded {subject} to the host compiler",
    "to-linker": "forwarded {subject} to the linker",
    "split-isystem": "split -isystem from its folder",
    "overridden": "dropped {subject}: a later one overrides it",
    "raised-standard": "raised -std={subject} to {result}, which torch needs",
    "respelt-standard": "gave nvcc -std={result} for -std={subject}",
    "narrowed": "left out {subject}: no target GPU runs it",
    "restored-gpus": 'added {subject}, which torch leaves out when a flag holds "arch"',
    "dropped-gpus": "repair: left out {subject}, which this nvcc cannot build",
    "added-gpus": "repair: added {subject}, which the package's own list lacks",
    "native-gpus": "repair: read -arch=native as {subject}, since there is no GPU here",
    "answered-for-gpu": "repair: answered {subject} from the target GPUs, since none is here",
    "repaired": "repair: {subject}",
    "dropped-nvtx": "repair: left out -lnvToolsExt, since NVTX is now only headers",
    "dropped-debug": "dropped the -g of the interpreter's CFLAGS",
    "debug-info": "added {subject} for --{result}",
    "dropped-for-debug": "took what optimises or strips out of {subject}, for --debug",
    "no-device-debug": "code with device LTO only gets line numbers: nvcc refuses -G for it",
    "added-run-path": "added the run path {subject}",
    "removed-run-path": "removed a view from a run path",
    "trimmed": "left out those of torch's declarations that a file cannot reach,"
    " and let gcc keep more garbage in their place",
    "parallel-steps": "ran nvcc's steps side by side, on idle cores",
    "reused-step": "took the work of {subject} from the cache",
    "side-by-side": "compiled {files} files side by side, the longest first",
    "built-together": "had pip build {subject} side by side",
    "verbatim": "{subject}",  # from a shim that put it into words itself
}
_SHARE_A_LINE = (
    "stripped",
    "to-compiler",
    "to-linker",
    "added-run-path",
    "answered-for-gpu",
    "reused-step",
)
REPAIRS = (
    "dropped-gpus",
    "added-gpus",
    "native-gpus",
    "answered-for-gpu",
    "repaired",
    "dropped-nvtx",
)
ALTER_NO_FLAG = (
    "trimmed",
    "parallel-steps",
    "reused-step",
    "side-by-side",
    "built-together",
)
ALWAYS_SAID = (*REPAIRS, "no-device-debug")  # the others are left to -v and the record


class Change(Record):
    kind: Kind
    subject: str = ""  # the flag, path or file
    result: str = ""  # what it became
    files: int = 0

    def __hash__(self) -> int:
        return hash((self.kind, self.subject, self.result, self.files))

    def __str__(self) -> str:
        return _WORDS[self.kind].format(subject=self.subject, result=self.result, files=self.files)


def summarise(changes: Iterable[Change]) -> list[str]:
    """Put changes into words, in order. All flags that met the same fate share a line."""
    lines: dict[Change, list[str]] = {}
    for change in dict.fromkeys(changes):
        line = Change(kind=change.kind) if change.kind in _SHARE_A_LINE else change
        lines.setdefault(line, []).append(change.subject)
    return [str(line.replace(subject=", ".join(subjects))) for line, subjects in lines.items()]
