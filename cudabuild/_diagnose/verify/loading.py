"""Whether a binary will load: its libraries, their versions and its symbols."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._core.finding import ERROR, WARNING, Finding, Severity
from ..._core.fix import Fix
from ..._core.process import path_entries
from ..._core.versions import format_version, parse_version
from ..._frontends.conda import upgrade_in
from ..._host.binaries import TORCH_SYMBOL, uses_torch
from ..._host.elf import SharedLibrary
from ..._host.installed import Distribution
from ..._host.loader import (
    STATIC_TLS_TUNABLE,
    Loaded,
    MissingLibrary,
    MissingSymbol,
    MissingVersion,
)
from ..._package import nvidia_libraries
from ..._package.nvidia_libraries import Shortfall
from .surroundings import Surroundings

_DRIVER = re.compile(r"libcuda\.so|libnvidia-|libnvcuvid|libnvoptix|libpython\d")
_DRIVER_SYMBOL = re.compile(r"cu[A-Z]|nvml[A-Z]")
_NAMED_FOR_CUDA = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|cupti)\.so\.(\d+)")


@dataclass(frozen=True)
class LoadCheck:
    """The check of the binaries of one package, or of one loose file."""

    surroundings: Surroundings
    rebuild: Fix
    siblings: Sequence[SharedLibrary] = ()  # the package's Python code may load these first
    package: Distribution | None = None  # if it is installed

    def load(
        self, library: SharedLibrary, with_torch: bool, final_folder: Path | None = None
    ) -> Loaded:
        binaries = self.surroundings.binaries
        importing = self.package.top_level_modules if self.package else []
        process = binaries.process(with_torch, importing)
        return binaries.loader.dlopen(library, process, final_folder)

    def check(self, library: SharedLibrary, final_folder: Path | None = None) -> Iterator[Finding]:
        machine = self.surroundings.binaries.loader.machine
        if machine and library.machine != machine:
            # A package may ship plain libraries for several CPUs, and pick one.
            if library.is_python_extension or not self.siblings:
                message = (
                    f"{library.path.name} is for another kind of CPU ({library.machine}) "
                    f"than the target Python ({machine})"
                )
                yield Finding("built-for-other-cpu", ERROR, message, self.rebuild)
            return
        with_torch = uses_torch(library)
        if with_torch and self.surroundings.binaries.torch is None:
            message = f"{library.path.name} needs torch, and the target Python has none"
            yield Finding(
                "no-torch", ERROR, message, self.surroundings.reinstaller.install("torch")
            )
            return
        loaded = self.load(library, with_torch, final_folder)
        absent = self._absent_libraries(loaded)
        is_optional = bool(absent) and self._may_be_optional(library)
        for one in absent:
            finding = self._missing_library(one)
            yield self._as_optional(finding, one) if is_optional else finding
        yield from self._refusals(loaded, with_torch)
        versions = list(loaded.missing_versions())
        yield from self._old_versions(versions)
        if any(not _DRIVER.match(one.soname) for one in loaded.missing_libraries):
            # Any other symbol may be in the library that was not found.
            yield from self._other_torch(library, self.missing_torch_symbols(loaded))
            return
        reported = {one.version for one in versions}
        missing = [one for one in self._unbound(loaded) if one.reference.version not in reported]
        yield from self._missing_symbols(library, loaded, missing)

    def check_nvidia_libraries(self, library: SharedLibrary, with_torch: bool) -> Iterator[Finding]:
        """Check only the need for NVIDIA's libraries, of a binary that others have built."""
        kinds, loaded = self.surroundings.toolchain.kinds, self.load(library, with_torch)
        for shortfall in nvidia_libraries.find_shortfalls(loaded.missing_symbols(), loaded, kinds):
            yield self._too_old(library, shortfall)

    def check_prebuilt_part(self, library: SharedLibrary) -> Iterator[Finding]:
        """Its package may be imported before torch, or after it."""
        yield from self.check_nvidia_libraries(library, with_torch=True)
        yield from self.check_nvidia_libraries(library, with_torch=False)
        loaded = self.load(library, with_torch=False)
        yield from self._old_versions(list(loaded.missing_versions()))
        absent = [
            one.soname
            for one in self._absent_libraries(loaded)
            if nvidia_libraries.kind_of(one.soname, self.surroundings.toolchain.kinds)
        ]
        if absent and self.package:
            message = (
                f"{library.path.name} needs {', '.join(absent)}, which the loader will not find "
                f"unless {self.package.name} looks for them itself"
            )
            fix = self.surroundings.reinstaller.install_again(self.package)
            yield Finding("missing-library", WARNING, message, fix)

    def missing_torch_symbols(self, loaded: Loaded) -> list[str]:
        shipped = {library.path.name for library in self.siblings}
        if any(one.soname in shipped for one in loaded.missing_libraries):
            return []
        names = (one.reference.name for one in self._unbound(loaded))
        return sorted(filter(TORCH_SYMBOL.match, names))

    def _absent_libraries(self, loaded: Loaded) -> list[MissingLibrary]:
        shipped = {library.path.name for library in self.siblings}
        by_soname = {one.soname: one for one in reversed(loaded.missing_libraries)}
        return [
            one
            for soname, one in reversed(by_soname.items())
            if not _DRIVER.match(soname) and soname not in shipped
        ]

    def _may_be_optional(self, library: SharedLibrary) -> bool:
        """Others built the package, and another of its extensions finds all of its libraries."""
        if self.package is None or self.package.stamp:
            return False
        others = (one for one in self.siblings if one is not library and one.is_python_extension)
        return any(not self._absent_libraries(self.load(one, uses_torch(one))) for one in others)

    def _as_optional(self, finding: Finding, missing: MissingLibrary) -> Finding:
        if finding.code != "missing-library" or missing.impostor:
            return finding
        message = f"{finding.message}; other extensions of its package load, so it may be optional"
        fix = finding.fix
        if fix.steps == self.rebuild.steps:
            fix = Fix.advice(f"if you use that part, install or load what has {missing.soname}")
        return Finding(finding.code, WARNING, message, fix)

    def _refusals(self, loaded: Loaded, with_torch: bool) -> Iterator[Finding]:
        """Yield what dlopen refuses although it finds every file."""
        binaries = self.surroundings.binaries
        present = binaries.process(with_torch, importing=None).by_name.values()
        already = {library.path.resolve() for library in present}
        opened = [library for library in loaded.new if library.path.resolve() not in already]
        # A program of the package may link a helper library that Python never opens.
        is_helper = len(self.siblings) > 1 and not loaded.scope[0].is_python_extension
        severity: Severity = WARNING if is_helper else ERROR
        for library in opened:
            if library.forbids_dlopen:
                message = f"{library.path} was linked with -z nodlopen, so Python cannot load it"
                fix = Fix.advice(f"link {library.path.name} again without that option")
                yield Finding("import-fails", severity, message, fix)
        needed = sum(library.static_tls_size for library in opened)
        if needed > binaries.loader.static_tls_room:
            largest = max(opened, key=lambda library: library.static_tls_size)
            message = (
                f"{largest.path} needs {largest.static_tls_size} bytes of static thread-local "
                "storage, and the loader has too little left for a library that Python opens"
            )
            others = self.surroundings.environ.get("GLIBC_TUNABLES", "")
            tunables = ":".join(filter(None, [others, f"{STATIC_TLS_TUNABLE}={needed + 4096}"]))
            note = "from glibc 2.32 on; or compile it without -ftls-model=initial-exec"
            fix = Fix.set_variable("GLIBC_TUNABLES", tunables).with_note(note)
            yield Finding("import-fails", severity, message, fix)

    def _impostor(self, missing: MissingLibrary, file: Path) -> Finding:
        message = f"{missing.user.path.name} needs {missing.soname}, and {file} is no library"
        listed = path_entries("LD_LIBRARY_PATH", self.surroundings.environ)
        others = [folder for folder in listed if Path(folder) != file.parent]
        fix = Fix.advice(f"put the real library in place of {file}")
        if others != listed and any(Path(folder, missing.soname).exists() for folder in others):
            fix = Fix.set_variable("LD_LIBRARY_PATH", ":".join([*others, str(file.parent)]))
        return Finding("missing-library", ERROR, message, fix)

    def _unbound(self, loaded: Loaded) -> list[MissingSymbol]:
        lacks_driver = any(_DRIVER.match(one.soname) for one in loaded.missing_libraries)
        return [
            one
            for one in loaded.missing_symbols()
            if not (lacks_driver and _DRIVER_SYMBOL.match(one.reference.name))
            and not any(sibling.defines(one.reference) for sibling in self.siblings)
        ]

    def _missing_library(self, missing: MissingLibrary) -> Finding:
        if missing.impostor:
            return self._impostor(missing, missing.impostor)
        binaries, cuda = self.surroundings.binaries, self.surroundings.toolchain.cuda
        name, soname = missing.user.path.name, missing.soname
        major = _NAMED_FOR_CUDA.match(soname)
        present = cuda.version if cuda else binaries.torch.cuda if binaries.torch else ()
        if major and present and int(major[1]) != present[0]:
            message = (
                f"{name} was built for CUDA {major[1]} and needs {soname}: "
                f"it will not load against CUDA {format_version(present[:2])}"
            )
            return Finding("built-for-other-cuda", ERROR, message, self.rebuild)
        message = f"{name} needs {soname}, which the loader will not find"
        # Many packages load another wheel's library by hand before they need it.
        in_wheels = [file.parent for _, file in binaries.copies_of(soname)]
        components = self.surroundings.toolchain.components.values()
        folders = in_wheels + [c.lib for c in components if c.lib and (c.lib / soname).exists()]
        if folders:
            listed = [*path_entries("LD_LIBRARY_PATH", self.surroundings.environ), str(folders[0])]
            fix = Fix.set_variable("LD_LIBRARY_PATH", ":".join(listed))
        else:
            fix = self.rebuild.with_note("or load the module that has it before Python starts")
        return Finding("missing-library", WARNING if in_wheels else ERROR, message, fix)

    def _old_versions(self, missing: Sequence[MissingVersion]) -> Iterator[Finding]:
        newest = {
            one.provider: one for one in sorted(missing, key=lambda m: parse_version(m.version))
        }
        for user, provider, version in newest.values():
            message = (
                f"{user.path.name} needs {version}, which {provider.path} lacks, "
                "and that is the one that gets loaded"
            )
            prefix = provider.path.parent.parent
            if version.startswith("GLIBC_"):
                yield Finding("glibc-too-old", ERROR, message, self.rebuild)
            elif not version.startswith(("GLIBCXX_", "CXXABI_")):
                yield Finding("library-too-old", ERROR, message, self._rebuild_or_load_module)
            elif (prefix / "conda-meta").exists():
                fix = upgrade_in(prefix, "libstdcxx-ng", self.surroundings.environ)
                yield Finding("libstdcxx-too-old", ERROR, message, fix)
            else:
                yield Finding("libstdcxx-too-old", ERROR, message, self._rebuild_or_load_module)

    @property
    def _rebuild_or_load_module(self) -> Fix:
        return self.rebuild.with_note("or load the modules that it was built with")

    def _missing_symbols(
        self, library: SharedLibrary, loaded: Loaded, missing: Sequence[MissingSymbol]
    ) -> Iterator[Finding]:
        kinds = self.surroundings.toolchain.kinds
        of_torch = [one for one in missing if TORCH_SYMBOL.match(one.reference.name)]
        yield from self._other_torch(library, sorted(one.reference.name for one in of_torch))
        for shortfall in nvidia_libraries.find_shortfalls(missing, loaded, kinds):
            yield self._too_old(library, shortfall)
        rest = [
            one
            for one in missing
            if one not in of_torch and not nvidia_libraries.expected_soname(one, kinds)
        ]
        if rest and not of_torch:
            yield self._undefined_symbol(library, rest)

    def _other_torch(self, library: SharedLibrary, symbols: Sequence[str]) -> Iterator[Finding]:
        torch = self.surroundings.binaries.torch
        if symbols and torch:
            message = (
                f"{library.path.name} was built for another torch or C++ ABI: torch "
                f"{torch.version} lacks {len(symbols)} of its symbols, such as {symbols[0]}"
            )
            yield Finding("built-for-other-torch", ERROR, message, self.rebuild)

    def _too_old(self, library: SharedLibrary, shortfall: Shortfall) -> Finding:
        binaries, reinstaller = self.surroundings.binaries, self.surroundings.reinstaller
        owner = binaries.owner_of(shortfall.provider.path)
        message = (
            f"{library.path.name} needs {shortfall.references[0].name}, which "
            f"{shortfall.provider.path} lacks, and that is the one that gets loaded"
        )
        if self.package:
            fix = reinstaller.install_again(self.package)
        elif owner:
            fix = reinstaller.upgrade_alone(f"{owner.name}=={parse_version(owner.version)[0]}.*")
        else:
            fix = Fix.advice(f"load a module with a newer {shortfall.kind.title}")
        return Finding("library-too-old", ERROR, f"{message}: the import will fail", fix)

    def _undefined_symbol(
        self, library: SharedLibrary, missing: Sequence[MissingSymbol]
    ) -> Finding:
        user, reference = min(missing, key=lambda one: one.reference.is_lazy)
        name = f"{reference.name}@{reference.version}" if reference.version else reference.name
        message = f"{user.path.name} needs {name}, which no library that it loads defines"
        elsewhere = next(self.surroundings.binaries.libraries_defining(reference), None)
        if elsewhere:
            message += f"; it loads only if {elsewhere.path} is loaded globally first"
        # Python binds everything at once, but a helper library may be opened lazily, by C code.
        is_helper = len(self.siblings) > 1 and not library.is_python_extension
        is_certain = not elsewhere and not (is_helper and reference.is_lazy)
        return Finding("undefined-symbol", ERROR if is_certain else WARNING, message, self.rebuild)
