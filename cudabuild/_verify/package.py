"""The checks on a whole wheel or installed package."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .._check.architectures import unbuildable
from .._check.scope import Scope
from .._errors import UserError
from .._model import ERROR, WARNING, Environ, Finding
from .._recipes import is_on
from .._survey.installed import Distribution, distributions
from .._survey.source import files_in
from .._survey.subjects import Subject
from .._textfile import peek
from . import binary
from .elf import Library, open_library
from .loader import Loader

_SHARED = re.compile(r"\.so(\.\d+)*$")
_LARGEST_WHEEL = 32 << 30


def source_words(distribution: Distribution) -> list[str]:
    """What to give the installer to get this very package again."""
    origin, name = distribution.origin, distribution.name
    url, vcs = origin.get("url", ""), origin.get("vcs_info")
    folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if vcs:
        return [f"{name} @ {vcs['vcs']}+{url}@{vcs['commit_id']}{folder}"]
    if "dir_info" in origin:
        path = os.path.join(unquote(urlsplit(url).path), origin.get("subdirectory", "")).rstrip("/")
        return ["-e", path] if origin["dir_info"].get("editable") else [path]
    if url and not url.endswith(".whl"):
        return [f"{name} @ {url}{folder}"]
    return ["--no-binary", name, f"{name}=={distribution.version.partition('+')[0]}"]


def rebuild_command(stale: Sequence[Distribution], scope: Scope) -> str:
    target = scope.situation.target
    python = str(target.python) if target else "python"
    variables = {k: v for item in stale for k, v in item.stamp.get("variables", {}).items()}
    if target is None or "pip" in distributions(target.path):
        install = [python, "-m", "pip", "install", "--force-reinstall"]
    else:
        install = ["uv", "pip", "install", "--python", python, "--reinstall"]
    words = [word for item in stale for word in source_words(item)]
    assigned = [f"{name}={value}" for name, value in variables.items()]
    return shlex.join(["cudabuild", *assigned, *install, "--no-deps", *words])


def libraries_of(distribution: Distribution) -> list[Library]:
    files = distribution.files
    if distribution.origin.get("dir_info", {}).get("editable"):
        tree = Path(source_words(distribution)[-1])
        files = [path for path in files_in(tree) if "build" not in path.relative_to(tree).parts]
    return [lib for path in files if _SHARED.search(path.name) and (lib := open_library(path))]


def is_stale(distribution: Distribution, scope: Scope, loader: Loader) -> bool:
    """Was it built for another torch than the installed one?"""
    torch, built_for = scope.situation.torch, distribution.stamp.get("torch")
    if torch is None or distribution.name == "torch":
        return False
    if built_for:
        return bool(built_for != torch.version and libraries_of(distribution))
    if not distribution.is_built_locally:
        return False
    for library in filter(binary.uses_torch, libraries_of(distribution)):
        loaded = dict(loader.with_torch)
        if not list(loader.load(library, loaded, [])) and binary.missing_torch_symbols(
            library, loaded
        ):
            return True
    return False


def check_installed(
    distribution: Distribution,
    scope: Scope,
    loader: Loader,
    asked: Environ | None = None,
    subject: Subject | None = None,
    site: Path | None = None,
) -> Iterator[Finding]:
    """`asked`: the variables of the build that made it. `site`: where it is going to be."""
    libraries, name = libraries_of(distribution), distribution.name
    rebuild, torch = rebuild_command([distribution], scope), scope.situation.torch
    shipped = [library.path.name for library in libraries]
    built_for = distribution.stamp.get("torch")
    if torch and built_for and built_for != torch.version and libraries:
        message = f"{name} was built for torch {built_for}, and {torch.version} is installed"
        yield Finding("built-for-other-torch", ERROR, message, rebuild)
    for library in libraries:
        top = distribution.info.parent
        origins = (site / library.path.parent.relative_to(top),) if site else ()
        yield from binary.check(library, scope, loader, rebuild, shipped, origins)
    codes = {library.path.name: library.gpu_code() for library in libraries}
    recipe, chosen = scope.situation.recipes.named(name), scope.toolchain.architectures
    if chosen.known:
        excused = unbuildable(recipe, chosen.archs) if recipe else []
        wanted = [arch for arch in chosen.archs if arch not in excused]
        every = {code for found in codes.values() for code in found}
        yield from binary.check_architectures(name, every, wanted, chosen.stated, rebuild)
    variables = (
        asked
        if asked is not None
        else {**scope.situation.environ, **distribution.stamp.get("variables", {})}
    )
    skips = is_on("*_SKIP_CUDA_BUILD", variables)
    for expected in recipe.expect if recipe and not skips else ():
        switch = expected.get("when")
        files = [file for file in codes if fnmatch(file, expected["file"])]
        is_asked = not switch or is_on(switch, variables)
        is_asked &= variables.get(expected.get("unless_off", "")) != "0"
        if is_asked and not files:
            message = f"{name} has no {expected['file']}" + (
                f", though {switch} asks for it" if switch else ""
            )
            yield Finding("not-compiled", ERROR, message, rebuild)
        elif files and expected.get("gpu") and not any(codes[file] for file in files):
            is_wanted = bool(torch and torch.cuda)
            message = f"{name}'s {files[0]} holds no GPU code: it is a stand-in for the CPU"
            yield Finding("no-gpu-code", ERROR if is_wanted else WARNING, message, rebuild)
    has_kernels = subject and subject.source and subject.source.has_cuda and "cuda" in subject.needs
    if has_kernels and not (recipe and recipe.expect) and not any(codes.values()):
        message = f"{name} has CUDA sources, but no GPU code was built: it may look for a GPU first"
        yield Finding("no-gpu-code", WARNING, message, f"on a node with a GPU: {rebuild}")


def check_prebuilt_parts(name: str, scope: Scope, loader: Loader) -> Iterator[Finding]:
    """The ready-made binaries that a recipe says a package loads."""
    recipe, target = scope.situation.recipes.named(name), scope.situation.target
    for part in distributions(target.path).values() if recipe and target else ():
        if recipe and any(fnmatch(part.name, pattern) for pattern in recipe.loads):
            for library in libraries_of(part):
                yield from binary.too_old_libraries(library, scope, loader)


def check_wheel(
    path: Path, scope: Scope, loader: Loader, asked: Environ | None = None
) -> list[Finding]:
    target = scope.situation.target
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(path) as wheel:
                members = [
                    m
                    for m in wheel.infolist()
                    if _SHARED.search(m.filename) or ".dist-info/" in m.filename
                ]
                if sum(member.file_size for member in members) > _LARGEST_WHEEL:
                    raise UserError(
                        f"{path} unpacks to more than 32 GiB", "verify it once it is installed"
                    )
                wheel.extractall(folder, members)
        except (zipfile.BadZipFile, OSError, EOFError) as error:
            raise UserError(
                f"{path} is not a whole wheel: {error}", "fetch or build it again"
            ) from None
        found = list(distributions([Path(folder)]).values())
        if not found:
            raise UserError(f"{path} has no .dist-info folder, so it is no wheel", "name a wheel")
        if not peek(found[0].info / "RECORD"):
            names = [member.filename for member in members]
            (found[0].info / "RECORD").write_text("".join(f'"{name}",,\n' for name in names))
        return list(check_installed(found[0], scope, loader, asked, site=target and target.site))
