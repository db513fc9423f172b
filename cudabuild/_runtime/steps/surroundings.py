"""What a front end's result may owe to where it ran, and to the other architectures."""

from __future__ import annotations

import os
import re

from ..execute.roots import OWN_ROOTS, Roots
from .plan import CUDAFE, Plan, Step
from .spelling import holds_as_numbers, identifier

# These libraries of the toolkit put the whole list of architectures into their namespaces' names.
_LIBRARIES = ("THRUST", "CUB")
_NAMES_FUNCTIONS = (b"__PRETTY_FUNCTION__", b"__builtin_FUNCTION", b"source_location")


def temporary_names(step: Step, plan: Plan) -> dict[str, bytes]:
    files = dict.fromkeys(re.findall(r'tmpxft_[^"/]*(?=")', step.command))
    numbered = sorted(enumerate(files), key=lambda item: -len(item[1]))
    names = {f"file{number}": name for number, name in numbered} | {"folder": plan.folder}
    return {mark: os.fsencode(name) for mark, name in names.items()}


class Surroundings:
    """The folders and namespaces in one preprocessed text, whose names another compile may change.

    `is_temporary`: it is built for a wheel, in a folder that nobody will see again.
    """

    def __init__(self, text: bytes, step: Step, plan: Plan, roots: Roots, is_temporary: bool):
        self._step = step
        self._is_temporary = is_temporary
        self._folders = {name: os.fsencode(path + "/") for name, path in roots.longest_first}
        self._in_strings = [n for n, path in self._folders.items() if _is_in_string(text, path)]
        self._namespaces = {} if _reads_names(text, roots) else _find_namespaces(text, plan)
        self.names = dict(self._folders)
        for library, name in self._namespaces.items():
            self.names |= identifier(library, name)
        self.facts = {
            n: os.fsdecode(name) for n, name in (self._folders | self._namespaces).items()
        }
        if is_temporary:
            self.facts["temporary"] = ""

    def ties(self, outputs: bytes) -> dict[str, str]:
        """Return the facts without which these outputs would be wrong."""
        tied = [
            library
            for library, name in self._namespaces.items()
            if holds_as_numbers(outputs, name)  # from an assertion, which names its function
        ]
        # The code may keep a path's length or hash, but torch's and the toolkit's kernels do not.
        folders = [
            name
            for name in self._in_strings
            if self._step.kind == CUDAFE
            or name in OWN_ROOTS
            or holds_as_numbers(outputs, self._folders[name])
        ]
        if folders and self._is_temporary and self._step.kind != CUDAFE:
            folders = ["temporary"]  # as with whole objects, an assertion may name the first folder
        return {name: self.facts[name] for name in tied + folders}


def _is_in_string(text: bytes, folder: bytes) -> bool:
    """Is it anywhere but in the line markers?"""
    count = text.count(folder)
    return count > 0 and count > len(re.findall(rb'\n# \d+ "' + re.escape(folder), b"\n" + text))


def _find_namespaces(text: bytes, plan: Plan) -> dict[str, bytes]:
    listed = re.search(r"-D__CUDA_ARCH_LIST__=([\d,]+)", plan.steps[0].command)
    namespaces = {}
    for library in _LIBRARIES:
        if listed and library.encode() + b"_" in text:
            pattern = rf"{library}_\d+_(SM_)?{listed[1].replace(',', '_')}(_NS)?\b"
            if found := re.search(pattern.encode(), text):
                namespaces[library] = found[0]
    return namespaces


def _reads_names(text: bytes, roots: Roots) -> bool:
    """May the project's own code compute something from the name of a type?"""
    for word in _NAMES_FUNCTIONS:
        position = text.find(word)
        while position >= 0:
            start = text.rfind(b"\n# ", 0, position) + 1
            path, _, flags = (
                text[start : text.find(b"\n", start)].partition(b'"')[2].rpartition(b'"')
            )
            if b"3" not in flags and roots.name_of(os.fsdecode(path)) in ("", *OWN_ROOTS):
                return True
            position = text.find(word, position + 1)
    return False
