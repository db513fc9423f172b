"""The checks on one binary."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._archs import Arch, show_archs, uncovered
from .._check.scope import Scope
from .._model import ERROR, WARNING, Finding
from .._survey.installed import distributions
from .._survey.machine import temporary_folder
from .._survey.toolkit import is_view
from .._textfile import peek
from .._versions import dotted, numbers
from .elf import Library
from .loader import Loader

_TORCH_SYMBOL = re.compile(r"_Z[A-Z]*(3c10|2at|5torch|6caffe2|4c10d)|aoti_torch_|THP[A-Z]")
_DRIVER = re.compile(r"libcuda\.so|libnvidia-|libpython\d")
_FROM_NVIDIA = re.compile(r"lib(cublasLt|cublas|cudnn|nccl)\.so")
_OF_THE_TOOLKIT = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|cupti)\.so\.(\d+)")
_BUILD_FOLDER = re.compile(
    r"/(pip-(req-build|install|build-env|wheel)-|cudabuild-\w{8}/)|/builds-v\d+/"
)


def uses_torch(library: Library) -> bool:
    return any(name.startswith(("libtorch", "libc10")) for name in library.needed) or any(
        map(_TORCH_SYMBOL.match, library.undefined)
    )


def missing_torch_symbols(library: Library, loaded: dict[str, Library]) -> list[str]:
    missing = set(filter(_TORCH_SYMBOL.match, library.undefined))
    for _, other in sorted(
        loaded.items(), key=lambda item: not item[0].startswith(("libc10", "libtorch"))
    ):
        missing = missing - other.defined if missing else missing
    return sorted(missing)


def check(
    library: Library,
    scope: Scope,
    loader: Loader,
    rebuild: str,
    shipped: Sequence[str] = (),
    origins: tuple[Path, ...] = (),
) -> Iterator[Finding]:
    """`shipped`: the names of the package's own files, which its Python code may load first."""
    torch, name = scope.situation.torch, library.path.name
    for_torch = uses_torch(library)
    if for_torch and torch is None:
        message = f"{name} needs torch, and the target Python has none"
        yield Finding("no-torch", ERROR, message, scope.pip_install("torch"))
        return
    loaded = dict(loader.with_torch) if for_torch else {}
    missing = dict(loader.load(library, loaded, [], origins))
    for soname, user in missing.items():
        if not _DRIVER.match(soname) and soname not in shipped:
            yield _missing(soname, user, scope, rebuild)
    lost = missing_torch_symbols(library, loaded) if torch and for_torch else []
    if lost and torch and not missing.keys() & set(shipped):
        message = (
            f"{name} was built for another torch or C++ ABI: torch {torch.version} lacks "
            f"{len(lost)} of its symbols, such as {lost[0]}"
        )
        yield Finding("built-for-other-torch", ERROR, message, rebuild)
    yield from too_old_libraries(library, scope, loader) if for_torch else ()
    yield from _versions(library, loaded, rebuild)
    yield from _run_paths(library, scope, rebuild)


def _missing(soname: str, user: Library, scope: Scope, rebuild: str) -> Finding:
    situation, cuda = scope.situation, scope.toolchain.cuda
    major = _OF_THE_TOOLKIT.match(soname)
    present = (cuda.version if cuda else situation.torch.cuda if situation.torch else ())[:2]
    if major and present and int(major[1]) != present[0]:
        message = (
            f"{user.path.name} was built for CUDA {major[1]} and needs {soname}: "
            f"it will not load against CUDA {dotted(present)}"
        )
        return Finding("built-for-other-cuda", ERROR, message, rebuild)
    # Many packages load another wheel's library by hand before they need it.
    others = distributions(situation.target.path).values() if situation.target else ()
    is_in_wheels = any(f"/{soname}," in peek(other.info / "RECORD") for other in others)
    message = f"{user.path.name} needs {soname}, which the loader will not find"
    fix = f"load the module that has it before Python starts, or rebuild: {rebuild}"
    return Finding("missing-library", WARNING if is_in_wheels else ERROR, message, fix)


def too_old_libraries(library: Library, scope: Scope, loader: Loader) -> Iterator[Finding]:
    """torch loads its own cuBLAS, cuDNN and NCCL first, and this may need newer ones."""
    if not library.binds_now and ".cpython-" not in library.path.name:
        return  # a symbol that is never called does no harm
    for soname in library.needed:
        stem, provider = _FROM_NVIDIA.match(soname), loader.with_torch.get(soname)
        if stem is None or provider is None:
            continue
        absent = {s for s in library.undefined if s.startswith(stem[1])}
        absent = {s for s in absent if s.startswith("cublasLt") == soname.startswith("libcublasLt")}
        for name, other in loader.with_torch.items():
            if absent and name.startswith(f"lib{stem[1]}"):
                absent -= other.defined
        if absent:
            message = f"{library.path.name} needs {min(absent)}, which torch's {soname} lacks"
            fix = _newer(provider, scope)
            yield Finding("library-too-old", ERROR, f"{message}: the import will fail", fix)


def _newer(provider: Library, scope: Scope) -> str:
    target = scope.situation.target
    for owner in distributions(target.path).values() if target else ():
        if owner.name.startswith("nvidia-") and provider.path in owner.files:
            newer = f"{owner.name}=={numbers(owner.version)[0]}.*"
            fix = scope.pip_install("--no-deps", "--upgrade", newer)
            return f"{fix}  # in the environment that has torch; or take a torch for a newer CUDA"
    return "install a torch for a newer CUDA, or an older release of this package"


def _versions(library: Library, loaded: dict[str, Library], rebuild: str) -> Iterator[Finding]:
    for soname, code in (("libstdc++.so.6", "libstdcxx-too-old"), ("libc.so.6", "glibc-too-old")):
        provider = loaded.get(soname)
        wanted = library.needed_versions.get(soname, [])
        absent = [
            version for version in wanted if provider and not provider.defines_version(version)
        ]
        if absent and provider:
            message = (
                f"{library.path.name} needs {max(absent, key=numbers)}, which {provider.path} "
                "lacks, and that is the one that gets loaded"
            )
            is_conda = (provider.path.parent.parent / "conda-meta").exists()
            newer = (
                "conda install -c conda-forge libstdcxx-ng"
                if is_conda
                else f"load the gcc module that built it, or: {rebuild}"
            )
            yield Finding(code, ERROR, message, newer if "libstdc" in soname else rebuild)


def _run_paths(library: Library, scope: Scope, rebuild: str) -> Iterator[Finding]:
    situation = scope.situation
    temporary = ("/tmp/", "/var/tmp/", "/dev/shm/", f"{temporary_folder(situation.environ)}/")
    installed = [str(c.lib) for c in scope.toolchain.components.values()]
    installed += map(str, situation.target.path if situation.target else ())
    for folder in (*library.rpath, *library.runpath):
        is_ours = is_view(str(Path(folder).parent)) or folder.startswith(
            f"{situation.storage.state}/"
        )
        is_temporary = f"{folder}/".startswith(temporary) and not folder.startswith(
            tuple(installed)
        )
        if "stubs" in Path(folder).parts:
            kind, severity = "a stubs folder, so it would load the stub for the driver", ERROR
        elif is_ours or _BUILD_FOLDER.search(folder):
            kind, severity = "a folder of the build, which does not last", ERROR
        elif is_temporary:
            kind, severity = "a temporary folder", WARNING if Path(folder).is_dir() else ERROR
        else:
            continue
        message = f"{library.path.name} has the run path {folder}: {kind}"
        yield Finding("bad-run-path", severity, message, rebuild)


def check_architectures(
    name: str, codes: set[str], wanted: Sequence[Arch], is_stated: bool, rebuild: str
) -> Iterator[Finding]:
    lost = uncovered(wanted, codes)
    if codes and lost:
        message = (
            f"{name} has GPU code for {', '.join(sorted(codes))}, "
            f"and none that runs on {show_archs(lost)}"
        )
        fix = rebuild.replace(
            "cudabuild ", f"cudabuild --arch {','.join(a.compact for a in wanted)} ", 1
        )
        yield Finding(
            "arch-not-covered",
            ERROR if is_stated or len(lost) == len(wanted) else WARNING,
            message,
            fix,
        )
