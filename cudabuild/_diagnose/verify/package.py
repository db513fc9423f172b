"""The checks on a whole package: installed, as a wheel, as a file or in its source tree."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from ..._core.errors import UserError
from ..._core.files import Table, read_start
from ..._core.finding import ERROR, WARNING, Finding, Severity
from ..._core.fix import Fix
from ..._core.process import Environ, is_on
from ..._host.binaries import SHARED_LIBRARY_NAME, uses_torch
from ..._host.elf import SharedLibrary
from ..._host.installed import Distribution, list_distributions
from ..._host.loader import is_no_elf_file
from ..._package.archs import unbuildable
from ..._package.nvidia_libraries import nvidia_users
from ..._package.prebuilt_parts import prebuilt_parts
from ..._package.recipes import Recipe
from ..._package.spec import asks_for_cpu
from ..._package.subjects import recipe_for_installed
from . import contents
from .loading import LoadCheck
from .surroundings import Surroundings

_LARGEST_WHEEL = 32 << 30
_EXTENSION_NAME = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$")
_BUILD_IT_AGAIN = Fix.advice("build it again, with cudabuild in front of the command")

# Is told a package's name and the libraries that were checked, while those are there to be read.
NoteLibraries = Callable[[str, Sequence[SharedLibrary]], None]


@dataclass(frozen=True)
class BuildFacts:
    """What is known of a build that has just ended."""

    variables: Environ
    has_cuda_sources: bool = False
    expected: Sequence[Table] = field(default_factory=tuple)  # as `expect` in a recipe
    declares_cuda_extension: bool = False  # else its sources may be for a just-in-time build
    note: NoteLibraries | None = None


def check_installed(
    package: Distribution, surroundings: Surroundings, build: BuildFacts | None = None
) -> Iterator[Finding]:
    return _check_distribution(package, surroundings, build, final_site=None)


def _check_distribution(
    package: Distribution,
    surroundings: Surroundings,
    build: BuildFacts | None,
    final_site: Path | None,
) -> Iterator[Finding]:
    """`final_site`: where a package that is not installed yet is going to be."""
    binaries, torch = surroundings.binaries, surroundings.binaries.torch
    libraries, rebuild = binaries.libraries_of(package), surroundings.reinstaller.fix([package])
    built_for = package.stamp.get("torch")
    if torch and built_for and built_for != torch.version and libraries:
        message = (
            f"{package.name} was built for torch {built_for}, and {torch.version} is installed"
        )
        yield Finding("built-for-other-torch", ERROR, message, rebuild)
    for file in package.shared_library_files:
        if _EXTENSION_NAME.search(file.name) and is_no_elf_file(file):
            message = f"{package.name}'s {file.name} is named as an extension, but is no library"
            yield Finding("not-compiled", ERROR, message, rebuild)
    parts = prebuilt_parts(package, binaries.distributions, surroundings.recipes)
    siblings = [*libraries, *(one for part in parts for one in binaries.libraries_of(part))]
    loading = LoadCheck(surroundings, rebuild, siblings, None if final_site else package)
    for library in libraries:
        final_folder = final_site and final_site / library.path.parent.relative_to(package.site)
        yield from loading.check(library, final_folder)
        yield from contents.check_run_paths(library, surroundings, rebuild)
    recipe = recipe_for_installed(package, surroundings.recipes)
    build = build or BuildFacts({**surroundings.environ, **package.stamp.get("variables", {})})
    yield from _check_compiled(package.name, libraries, recipe, build, surroundings, rebuild)


def _check_compiled(
    name: str,
    libraries: Sequence[SharedLibrary],
    recipe: Recipe | None,
    build: BuildFacts,
    surroundings: Surroundings,
    rebuild: Fix,
) -> Iterator[Finding]:
    """Check that what was asked for is there, with code for the GPUs."""
    if build.note:
        build.note(name, libraries)
    codes = {library.path.name: library.gpu_code() for library in libraries}
    chosen = surroundings.toolchain.architectures
    if chosen.known:
        excused = unbuildable(recipe, chosen.gpus) if recipe else []
        wanted = [arch for arch in chosen.gpus if arch not in excused]
        every = {code for found in codes.values() for code in found}
        yield from contents.check_architectures(
            name, every, wanted, surroundings.toolchain, rebuild
        )
    expected = build.expected or (recipe.expect if recipe else ())
    torch = surroundings.binaries.torch
    for entry in expected if not is_on("*_SKIP_CUDA_BUILD", build.variables) else ():
        switch = entry.get("when")
        files = [file for file in codes if fnmatch(file, entry["file"])]
        is_off = build.variables.get(entry.get("unless_off", "")) == "0"
        if not files and not is_off and (not switch or is_on(switch, build.variables)):
            asker = f", though {switch} asks for it" if switch else ""
            yield Finding("not-compiled", ERROR, f"{name} has no {entry['file']}{asker}", rebuild)
        elif files and entry.get("gpu") and not any(codes[file] for file in files):
            message = f"{name}'s {files[0]} holds no GPU code: it is a stand-in for the CPU"
            yield Finding(
                "no-gpu-code", ERROR if torch and torch.cuda else WARNING, message, rebuild
            )
    if build.has_cuda_sources and not expected and not any(codes.values()):
        message = f"{name} has CUDA sources, but no GPU code was built: it may look for a GPU first"
        is_due = build.declares_cuda_extension and not asks_for_cpu(build.variables)
        severity: Severity = ERROR if is_due else WARNING
        yield Finding("no-gpu-code", severity, message, rebuild.with_note("on a node with a GPU"))


def check_prebuilt_parts(package: Distribution, surroundings: Surroundings) -> Iterator[Finding]:
    binaries = surroundings.binaries
    for part in prebuilt_parts(package, binaries.distributions, surroundings.recipes):
        libraries = nvidia_users(part, binaries, surroundings.toolchain.kinds, surroundings.recipes)
        older = Fix.advice(f"install an older release of {package.name}")
        loading = LoadCheck(surroundings, older, libraries, part)
        for library in libraries:
            yield from loading.check_prebuilt_part(library)


def check_nvidia_libraries(package: Distribution, surroundings: Surroundings) -> Iterator[Finding]:
    """Check that NVIDIA's libraries are new enough for a package that others have built."""
    libraries = nvidia_users(
        package, surroundings.binaries, surroundings.toolchain.kinds, surroundings.recipes
    )
    loading = LoadCheck(surroundings, Fix(), libraries, package)
    for library in libraries:
        with_torch = uses_torch(library) or "torch" in package.required_names
        # C code may open a helper library lazily, and ask for the version before it calls.
        is_opened_by_python = (
            library.binds_now or library.is_python_extension or uses_torch(library)
        )
        for finding in loading.check_nvidia_libraries(library, with_torch):
            yield finding if is_opened_by_python else finding._replace(severity=WARNING)


def is_for_other_torch(package: Distribution, surroundings: Surroundings) -> bool:
    binaries, built_for = surroundings.binaries, package.stamp.get("torch")
    if binaries.torch is None or package.name == "torch":
        return False
    if built_for:
        return built_for != binaries.torch.version and bool(binaries.libraries_of(package))
    if not package.is_built_locally and "torch" not in package.required_names:
        return False
    libraries = binaries.libraries_of(package)
    loading = LoadCheck(surroundings, Fix(), libraries, package)
    loads = [loading.load(library, with_torch=True) for library in filter(uses_torch, libraries)]
    fails = [bool(loading.missing_torch_symbols(loaded)) for loaded in loads]
    # A published wheel may hold one library for each release of torch.
    return any(fails) and (package.is_built_locally or all(fails))


def check_tree(
    name: str,
    files: Sequence[Path],
    recipe: Recipe | None,
    build: BuildFacts,
    surroundings: Surroundings,
) -> Iterator[Finding]:
    """Check the libraries that setup.py has left in a source tree or in its build folder."""
    libraries, target = surroundings.binaries.read_all(files), surroundings.binaries.target
    rebuild = Fix.advice("mend the package's sources or setup.py, and build it again")
    loading = LoadCheck(surroundings, rebuild, libraries)
    for library in libraries:
        staging = [folder for folder in library.path.parents if folder.name.startswith("lib.linux")]
        final_folder = None
        if staging and target:
            final_folder = target.site / library.path.parent.relative_to(staging[0])
        yield from loading.check(library, final_folder)
        yield from contents.check_run_paths(library, surroundings, rebuild)
    yield from _check_compiled(name, libraries, recipe, build, surroundings, rebuild)


def check_file(library: SharedLibrary, surroundings: Surroundings) -> Iterator[Finding]:
    yield from LoadCheck(surroundings, _BUILD_IT_AGAIN).check(library)
    yield from contents.check_run_paths(library, surroundings, _BUILD_IT_AGAIN)
    facts = BuildFacts(surroundings.environ)
    name = library.path.name
    yield from _check_compiled(name, [library], None, facts, surroundings, _BUILD_IT_AGAIN)


def check_wheel(
    path: Path, surroundings: Surroundings, build: BuildFacts | None = None
) -> list[Finding]:
    target = surroundings.binaries.target
    with tempfile.TemporaryDirectory() as folder:
        package = _unpack_libraries(path, Path(folder))
        site = target.site if target else Path(folder)
        return list(_check_distribution(package, surroundings, build, site))


def _unpack_libraries(path: Path, folder: Path) -> Distribution:
    try:
        with zipfile.ZipFile(path) as wheel:
            members = [
                member
                for member in wheel.infolist()
                if SHARED_LIBRARY_NAME.search(member.filename) or ".dist-info/" in member.filename
            ]
            if sum(member.file_size for member in members) > _LARGEST_WHEEL:
                fix = "verify it once it is installed"
                raise UserError(f"{path} unpacks to more than 32 GiB", fix)
            wheel.extractall(folder, members)
    except (zipfile.BadZipFile, OSError, EOFError) as error:
        raise UserError(
            f"{path} is not a whole wheel: {error}", "fetch or build it again"
        ) from None
    package = next(iter(list_distributions([folder]).values()), None)
    if package is None:
        raise UserError(f"{path} has no .dist-info folder, so it is no wheel", "name a wheel")
    if not read_start(package.info / "RECORD"):
        rows = "".join(f'"{member.filename}",,\n' for member in members)
        (package.info / "RECORD").write_text(rows)
    return package
