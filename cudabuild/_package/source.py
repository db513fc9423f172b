"""What a source tree is, read without running any of it."""

from __future__ import annotations

import ast
import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .._core.errors import UserError
from .._core.files import Table, files_in, read_start, read_toml
from .._core.log import logging_errors
from .._core.requirements import canonical_name, requirement_name
from .._core.versions import Version, parse_version

_log = logging.getLogger(__name__)
_IMPORTS_TORCH = re.compile(r"^\s*(?:import|from)\s+torch\b|import_module\(.torch", re.MULTILINE)
_TRIED_IMPORT = re.compile(
    r"try:\s+(?:import|from) torch\b(?:.*\n){1,12}? *except\b.*\n"
    r"(?!(?:.*\n){0,3}.*(?:raise|exit)\b)"
)
_MAY_COMPILE = r"include_paths|cmake|Extension\(|(Cpp|CUDA|Sycl)Extension|\bload(_inline)?\b"
_FINDS_TORCH = re.compile(r"find_package\s*\(\s*Torch\b", re.IGNORECASE)
_FORCES_BUILD = re.compile(r"""['"](\w+_FORCE_BUILD)['"], *['"]FALSE['"]""")
_IMPORTS = re.compile(r"^\s*(?:import|from)\s+([\w.]+)", re.MULTILINE)
_ASSIGNS_VERSION = re.compile(r"""^__version__\b[^=\n]*= *['"](\d[^'"]*)['"]""", re.MULTILINE)
_VERSION_FILES = ("version.txt", "VERSION", "VERSION.txt", "build_tools/VERSION.txt")
_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"


class Source(NamedTuple):
    folder: Path
    name: str
    is_named_in_files: bool  # and not only in setup.py
    version: str
    requires: tuple[str, ...]  # as far as the files say
    extras: tuple[str, ...]
    build_requires: tuple[str, ...]
    backend: str
    backend_path: tuple[str, ...]
    imports: frozenset[str]  # by setup.py and its helpers
    uses_torch: bool
    has_cuda: bool
    has_kernels: bool  # a CUDAExtension may be C++ that only calls CUDA's libraries
    declares_cuda_extension: bool
    cuda_is_optional: bool
    least_cmake: Version
    runs_cmake: bool
    torch_is_optional: bool  # it builds without, and does not ask for one
    download_switches: tuple[str, ...]  # variables that keep it from fetching a prebuilt wheel


def read_source(folder: Path) -> Source:
    pyproject = _pyproject(folder)
    system, project = pyproject.get("build-system", {}), pyproject.get("project", {})
    setup = read_start(folder / "setup.py")
    given = _setup_arguments(setup)
    scripts = "\n".join([setup, *_helpers(folder, setup)])
    cmake = read_start(folder / "CMakeLists.txt")
    declared = _lines(system.get("requires", ["setuptools>=40.8.0"]))
    declared += _lines(given.get("setup_requires"))
    stated = _core_metadata(folder)
    configured = _setup_cfg_metadata(folder)

    def field(name: str) -> str:
        found = (stated.get(name), project.get(name), given.get(name), configured.get(name))
        return next((value.strip() for value in found if isinstance(value, str)), "")

    requires, extras = _requirements(folder, stated, project, given)
    is_project = bool(setup or pyproject or cmake) or any(folder.glob("[Mm]akefile*"))
    declares_cuda_extension = "CUDAExtension" in scripts
    has_kernels = bool(declares_cuda_extension and re.search(r"\.cu\b", scripts)) or (
        is_project and any(path.suffix == ".cu" for path in files_in(folder, 10_000))
    )
    has_cuda = declares_cuda_extension or has_kernels
    least_cmake = re.search(r"cmake_minimum_required\s*\(\s*VERSION\s+([\d.]+)", cmake, re.I)
    return Source(
        folder=folder,
        name=canonical_name(field("name")),
        is_named_in_files=any("name" in table for table in (stated, project, configured)),
        version=field("version"),
        requires=tuple(requires),
        extras=tuple(extras),
        build_requires=tuple(declared),
        backend=str(system.get("build-backend", _LEGACY_BACKEND)),
        backend_path=tuple(str(folder / entry) for entry in _lines(system.get("backend-path"))),
        imports=frozenset(name.partition(".")[0] for name in _IMPORTS.findall(scripts)),
        uses_torch=bool(
            any(map(_is_torch, declared))
            or _needs_torch(scripts, has_cuda)
            or _FINDS_TORCH.search(cmake)
        ),
        has_cuda=has_cuda,
        has_kernels=has_kernels,
        declares_cuda_extension=declares_cuda_extension,
        cuda_is_optional="CppExtension" in scripts or not declares_cuda_extension,
        least_cmake=parse_version(least_cmake[1]) if least_cmake else (),
        download_switches=tuple(_FORCES_BUILD.findall(setup)),
        torch_is_optional=not (
            has_cuda
            or any(map(_is_torch, [*declared, *requires]))
            or _IMPORTS_TORCH.search(_TRIED_IMPORT.sub("", scripts))
            or _FINDS_TORCH.search(cmake)
        ),
        runs_cmake=re.search(r"""\[\s*['"]cmake['"]""", scripts) is not None,
    )


def _needs_torch(scripts: str, has_cuda: bool) -> bool:
    """A setup.py that only tries the import, and compiles nothing against torch, does not."""
    if not (has_cuda or re.search(_MAY_COMPILE, scripts)):
        scripts = _TRIED_IMPORT.sub("", scripts)
    return _IMPORTS_TORCH.search(scripts) is not None


def release_number(source: Source) -> str:
    """The source's version, also where only its setup.py would work that out; else empty."""
    if source.version:
        return source.version
    for name in _VERSION_FILES:
        words = read_start(source.folder / name, 100).split()
        if words and words[0][0].isdigit():
            return words[0]
    package = source.name.replace("-", "_")
    for parent in (source.folder / package, source.folder / "src" / package, source.folder):
        for name in ("__init__.py", "version.py"):
            assigned = _ASSIGNS_VERSION.search(read_start(parent / name))
            if assigned:
                return assigned[1]
    return ""


def _lines(value: object) -> list[str]:
    """Read a list of strings, or one string of lines. The installer refuses anything else."""
    items = value if isinstance(value, (list, tuple, set)) else [value]
    texts = [item for item in items if isinstance(item, str)]
    return [line.strip() for text in texts for line in text.splitlines() if line.strip()]


def _is_torch(requirement: str) -> bool:
    # The first test spares most starts the import of `packaging`.
    return "torch" in requirement.lower() and requirement_name(requirement) == "torch"


def _pyproject(folder: Path) -> Table:
    try:
        content = read_toml(folder / "pyproject.toml")
    except UserError as error:  # absent, or for the installer to complain of
        _log.debug("no usable pyproject.toml: %s", error.cause)
        return {}
    return {key: value for key, value in content.items() if isinstance(value, dict)}


def _core_metadata(folder: Path) -> Table:
    """Give the fields of an sdist's PKG-INFO."""
    text = read_start(folder / "PKG-INFO")
    if not text:
        return {}
    from packaging.metadata import parse_email

    fields, repeated = parse_email(text)
    firsts = {key: repeated[key][0] for key in ("name", "version") if repeated.get(key)}
    return {**firsts, **fields}


def _setup_cfg_metadata(folder: Path) -> dict[str, str]:
    """Give the literal values of [metadata]: not `attr:` or `file:`, which setuptools works out."""
    text = read_start(folder / "setup.cfg")
    if not text:
        return {}
    import configparser

    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with logging_errors(_log, "reading setup.cfg", configparser.Error):
        parser.read_file(text.splitlines())
        values = parser.items("metadata")
        return {key: value for key, value in values if re.fullmatch(r"[\w.+!-]+", value)}
    return {}


def _helpers(folder: Path, setup: str) -> Iterator[str]:
    """The project's build modules that setup.py imports; not its package, which may use torch."""
    for name in _IMPORTS.findall(setup):
        path = folder.joinpath(*name.strip(".").split("."))
        for text in (
            read_start(path.with_name(path.name + ".py")),
            read_start(path / "__init__.py"),
        ):
            if "cpp_extension" in text:
                yield text


def _setup_arguments(text: str) -> dict[str, Any]:
    """The literal keyword arguments of setup(), also where a variable holds them."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        _log.debug("setup.py is not for this Python to read: %s", error)
        return {}
    assigned = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    arguments = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            for keyword in node.keywords:
                value = assigned.get(getattr(keyword.value, "id", ""), keyword.value)
                try:
                    arguments[keyword.arg or ""] = ast.literal_eval(value)
                except (ValueError, TypeError, RecursionError, MemoryError):
                    continue
    return arguments


def _requirements(
    folder: Path, stated: Table, project: Table, given: Table
) -> tuple[list[str], list[str]]:
    if "requires_dist" in stated:
        return stated["requires_dist"], stated.get("provides_extra", [])
    listed = [
        read_start(path).partition("\n[")[0] for path in folder.glob("*.egg-info/requires.txt")
    ]
    from_egg = [line for line in "".join(listed[:1]).split("\n") if line[:1].isalnum()]
    requires = _lines(project.get("dependencies") or given.get("install_requires") or from_egg)
    extras = project.get("optional-dependencies") or given.get("extras_require")
    if not isinstance(extras, dict):
        return requires, []
    for extra, items in extras.items():
        for item in _lines(items):
            requirement, _, marker = item.partition(";")
            condition = f"({marker}) and " if marker else ""
            requires.append(f'{requirement} ; {condition}extra == "{extra}"')
    return requires, list(map(str, extras))
