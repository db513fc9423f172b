"""configure, make, CMake, Bazel, a compiler, or a shell script that runs one of them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .._core.files import read_start
from .._core.process import Environ
from .._host.python import default_python, interpreter_of_program, is_python
from .options import OPERAND, Grammar
from .protocol import Action, CommandFacts, Frontend, Step
from .request import Activity, NativeTool, Request

_TOOLS = {
    NativeTool.NVCC: r"nvcc",
    NativeTool.CONFIGURE: r"configure(\.py)?",
    NativeTool.MAKE: r"g?make",
    NativeTool.CMAKE: r"c?cmake3?",
    NativeTool.BAZEL: r"bazel(isk)?|build\.py",
    NativeTool.OTHER: r"ninja|meson|scons|autoreconf|cargo|cc|c\+\+|g(cc|\+\+)(-\d+)?"
    r"|clang(\+\+)?|mpi(cc|cxx|c\+\+)",
}
_SHELLS = ("sh", "bash", "dash", "zsh", "csh", "tcsh")
_BUILD_WORDS = (
    r"(?<![\w.-])(nvcc|g?make|cmake|ninja|bazel|configure|setup\.py|pip3? +(install|wheel)"
    r"|uv +(sync|add|build)|-m +build|g\+\+|gcc)(?![\w-])|\$\{?(CC|CXX|CUDACXX)\b"
)
# A script or makefile with one of these may build with another Python or toolkit than ours.
_PREPARING_WORDS = (
    r"(?im)(?<![\w.-])(pip[\d.]*|uv|setup\.py|-m +build|activate|pixi"
    r"|(module|ml|spack) +(load|add|swap))(?![\w-])|^\s*(source|\.) +[^\s=:]"
)
_LOADS_CUDA = r"(?i)(?<![\w.-])(module|ml) +(load|add|swap) [^;&|\n]*cuda"
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_FOLDER_OPTIONS = Grammar(with_value="--directory/-C/-S", switches="")
_TURNS_GPU_OFF = r"--((disable|without)-(gpus?|cuda)|(enable|with)-(gpus?|cuda)=no(ne)?)(?!\S)"
_LARGEST_CONFIGURE = 16 << 20


def parse(
    program: tuple[str, ...], words: Sequence[str], environ: Environ, cwd: Path
) -> NativeCommand | None:
    name = os.path.basename(program[-1])
    tool = next((tool for tool, pattern in _TOOLS.items() if re.fullmatch(pattern, name)), None)
    if tool is None and re.search(_BUILD_WORDS, _script_text(program[-1], words)):
        tool = NativeTool.SHELL_SCRIPT
    return NativeCommand(tool, program, words, cwd) if tool else None


def _script_text(program: str, words: Sequence[str]) -> str:
    """Give a shell script's words and text. It is a build if they speak of one."""
    is_shell = os.path.basename(program) in _SHELLS
    if not is_shell and not program.endswith(".sh"):
        return ""
    scripts = filter(os.path.isfile, words[:2] if is_shell else [program])
    texts = [read_start(Path(script), 1 << 16) for script in scripts]
    return "\n".join([program, *words, *texts])


class NativeCommand(Frontend):
    def __init__(
        self, tool: NativeTool, program: tuple[str, ...], words: Sequence[str], cwd: Path
    ) -> None:
        self.argv, self._words = (*program, *words), words
        self._program = program[-1]
        self._script = Path(os.path.abspath(cwd / program[-1]))
        line = " ".join(words)
        configures = tool is NativeTool.CONFIGURE and "--help" not in words
        self.request = Request(
            Activity.NATIVE,
            tool=tool,
            variables=dict(word.split("=", 1) for word in words if "=" in word),
            source_folder=self._source_folder(tool, cwd),
            configure_script=self._script if configures else None,
            given_roots=dict(re.findall(r"--with-([\w-]+)[= ]([^\s-]\S*)", line)),
            include_folders=tuple(map(Path, re.findall(r"-I(\S+)", line))),
        )

    @property
    def prepares_its_own_build(self) -> bool:
        """Whether it runs an installer or loads modules, so that a check now would be too early."""
        return re.search(_PREPARING_WORDS, self._commands_in_file()) is not None

    @property
    def loads_a_cuda_module(self) -> bool:
        return re.search(_LOADS_CUDA, self._commands_in_file()) is not None

    def _commands_in_file(self) -> str:
        """Give the script or the makefile, without its comments."""
        text, folder = "", self.request.source_folder
        if self.request.tool is NativeTool.SHELL_SCRIPT:
            text = _script_text(self._program, self._words)
        elif self.request.tool is NativeTool.MAKE and folder:
            text = "\n".join(read_start(folder / name, 1 << 16) for name in _MAKEFILES)
        return re.sub(r"(?m)^\s*#.*", "", text)

    def _source_folder(self, tool: NativeTool, cwd: Path) -> Path:
        if tool is NativeTool.CONFIGURE:
            return self._script.parent
        options = _FOLDER_OPTIONS.parse(self._words)
        named = [cwd / value for value in reversed(options.values("--directory"))]
        if tool is NativeTool.CMAKE:
            named = [cwd / value for value in options.values("--directory", OPERAND)]
            named = [folder for folder in named if os.path.isfile(folder / "CMakeLists.txt")]
        return Path(os.path.abspath(next(filter(os.path.isdir, named), cwd)))

    def find_python(self, environ: Environ) -> Path | None:
        if is_python(self.argv[0]):
            return interpreter_of_program(Path(self.argv[0]), environ)
        return default_python(environ)

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        added = []
        if self.request.tool is NativeTool.CONFIGURE:
            added = self._configure_options(facts)
        elif self.request.tool is NativeTool.MAKE:
            wanted = facts.make_variables.items()
            added = [f"{k}={v}" for k, v in wanted if k not in self.request.variables]
        if added:
            notes.append(f"added {' '.join(added)}")
        return [Step(Action.BUILD, "build", (*self.argv, *added))]

    def _configure_options(self, facts: CommandFacts) -> list[str]:
        """Give each --with-NAME that the script offers and the user has left out."""
        script = read_start(self._script, _LARGEST_CONFIGURE)
        takes_folder = set(re.findall(r"^\s+--with-([\w-]+)\[?=", script, re.MULTILINE))
        line = " ".join(self._words)
        if re.search(_TURNS_GPU_OFF, line):
            return []
        given = set(re.findall(r"--(?:with|without|disable)-([\w-]+)", line))
        given.update(re.findall(r"--enable-([\w-]+)=no\b", line))
        added = []
        for name, folder in facts.component_roots.items():
            if name in takes_folder - given:
                # Scripts pass -isystem PREFIX/include, and /usr/include there breaks libstdc++.
                is_default = folder == Path("/usr") or folder.is_relative_to("/usr/lib")
                added.append(f"--with-{name}" if is_default else f"--with-{name}={folder}")
        return added
