"""Read a Python's command line as the interpreter does."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_MODULES = ("pip", "uv", "build")
_UV_BACKEND_IMPORT = r"(?m)^(from \S+ )?import \S+ as backend$"


class PythonCommand:
    """`option` is `m` for a module, `c` for code, and empty for a script or for nothing."""

    def __init__(self, flags: str, option: str, name: str, length: int) -> None:
        self.flags = flags  # the letters of the interpreter's switches
        self.option = option
        self.name = name
        self.length = length  # how many words come before the program's own arguments

    @property
    def reads_pythonpath(self) -> bool:
        """Whether it runs a sitecustomize from PYTHONPATH."""
        return not set(self.flags) & set("IES")

    @property
    def is_uv_backend(self) -> bool:
        """Whether it is the script by which uv calls a PEP 517 hook."""
        return self.option == "c" and re.search(_UV_BACKEND_IMPORT, self.name) is not None

    @property
    def tool(self) -> str:
        """`pip`, `uv`, `build` or `setup.py`, if it runs one of them."""
        if self.option == "m":
            module = re.sub(r"\.__main__$", "", self.name)
            return module if module in _MODULES else ""
        return "" if self.option else tool_of_script(self.name)


def tool_of_script(path: str) -> str:
    """Give the tool that a program of this name is. One called `build` is anybody's script."""
    name = os.path.basename(path)
    if re.fullmatch(r"pip[\d.]*", name):
        return "pip"
    return {"pyproject-build": "build", "setup.py": "setup.py"}.get(name, "")


def parse_python_command(words: Sequence[str]) -> PythonCommand:
    """`words` start with the interpreter."""
    flags, position = "", 1
    while position < len(words) and words[position].startswith("-") and words[position] != "-":
        word = words[position]
        position += 1
        if word == "--":
            break
        if word.startswith("--"):
            position += word == "--check-hash-based-pycs"
            continue
        bundle = re.fullmatch(r"-([^cmWX]*)([cmWX]?)(.*)", word, re.DOTALL)
        assert bundle is not None
        switches, option, value = bundle.groups()
        flags += switches
        if option and not value:
            value = "".join(words[position : position + 1])
            position += 1
        if option in ("c", "m"):
            return PythonCommand(flags, option, value, min(position, len(words)))
    script = "".join(words[position : position + 1])
    return PythonCommand(flags, "", script, min(position + 1, len(words)))
