"""Choose the GPUs to build for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._core.archs import Arch, format_archs, merge_archs, nearest_code, parse_archs
from .._core.config import Config
from .._core.errors import UserError
from .._core.finding import WARNING, Finding
from .._core.fix import Fix
from .._core.origin import DEFAULT, Origin, Source
from .._core.process import Environ
from .._host.torch import Torch
from .model import Architectures, Nvcc

_COMMON = (70, 75, 80, 86, 90, 100, 120)
_TORCH_VARIABLE = "TORCH_CUDA_ARCH_LIST"


class GpusInReach(NamedTuple):
    """The GPUs that the result may come to run on."""

    in_this_machine: tuple[Arch, ...]
    # Adds its findings to the list. Gives None with no GPU, and no GPUs if too little is known.
    in_cluster: Callable[[list[Finding]], tuple[tuple[Arch, ...], Origin] | None]
    runs_only_here: bool  # a just-in-time build in a job on one node
    may_travel: bool  # a wheel, which may reach GPUs that nobody here has seen


def choose_architectures(
    config: Config,
    environ: Environ,
    gpus: GpusInReach,
    torch: Torch | None,
    nvcc: Nvcc | None,
    findings: list[Finding],
) -> Architectures:
    buildable = nvcc.architectures if nvcc else ()
    chosen = (
        _stated(config, environ, torch)
        or _found(gpus, bool(config.settings.partition), buildable, findings)
        or _all_supported(torch, buildable)
    )
    if torch is None:
        return chosen
    return chosen._replace(in_torchs_terms=_in_torchs_terms(chosen.archs, torch, buildable))


def _stated(config: Config, environ: Environ, torch: Torch | None) -> Architectures | None:
    setting, origin = config.settings.arch, config.origins.get("arch", DEFAULT)
    is_locked = "arch" in config.locks
    variable = "" if is_locked else environ.get(_TORCH_VARIABLE, "").strip()
    generations = torch.generations if torch else None
    if variable not in ("", "native") and (not setting or origin.is_file):
        try:
            archs = parse_archs(variable, generations)
        except ValueError as error:
            fix = f"export {_TORCH_VARIABLE}='8.0;9.0', or use --arch"
            raise UserError(f"{_TORCH_VARIABLE}: {error}", fix) from None
        named = Origin.of_variable(_TORCH_VARIABLE)
        return Architectures(archs, named, known=True, stated=True, is_users_torch_list=True)
    yields_to_partition = origin.source is Source.SITE_FILE and config.settings.partition
    if setting and (is_locked or not yields_to_partition):
        return Architectures(parse_archs(setting, generations), origin, known=True, stated=True)
    return None


def _found(
    gpus: GpusInReach, names_partition: bool, buildable: Sequence[int], findings: list[Finding]
) -> Architectures | None:
    # More than a job needs can do harm: DeepSpeed drops its bf16 kernels for a GPU below 8.0.
    needs_only_these = gpus.in_this_machine and gpus.runs_only_here and not names_partition
    in_cluster = None if needs_only_these else gpus.in_cluster(findings)
    seen, origin = in_cluster or (gpus.in_this_machine, Origin.of_search("this machine's GPUs"))
    is_stated = in_cluster is not None and names_partition
    if not seen or (gpus.may_travel and not is_stated):
        return None
    codes = _code_for_each(seen, origin, buildable, findings)
    if not codes:
        return None
    return Architectures(merge_archs(codes.values()), origin, True, is_stated, tuple(codes))


def _code_for_each(
    gpus: Sequence[Arch], origin: Origin, buildable: Sequence[int], findings: list[Finding]
) -> dict[Arch, Arch]:
    """Give the code to build for each GPU: its own, or the nearest if nvcc does not know it."""
    candidates = [Arch(number, ptx=True) for number in buildable] or gpus
    usable = {gpu: code for gpu in gpus if (code := nearest_code(gpu.number, candidates))}
    lost = [gpu for gpu in gpus if gpu not in usable]
    if lost:
        message = f"this nvcc cannot build for {format_archs(lost)}, which is among {origin}"
        fix = Fix.advice("load an older CUDA if you need those GPUs")
        if usable:
            listed = ",".join(arch.for_torch for arch in merge_archs(usable.values()))
            fix = Fix.again(settings={"arch": listed}).with_note(f"or {fix.note}")
        findings.append(Finding("arch-left-out", WARNING, message, fix))
    return usable


def _all_supported(torch: Torch | None, buildable: Sequence[int]) -> Architectures:
    of_torch = torch.architectures if torch else ()
    numbers = [number for number in of_torch or _COMMON if not buildable or number in buildable]
    archs = tuple(Arch(number, ptx=number == numbers[-1]) for number in numbers)
    text = "what both torch and nvcc support" if of_torch else "the common ones that nvcc supports"
    return Architectures(archs, Origin.of_search(text), known=False)


def _in_torchs_terms(
    archs: Sequence[Arch], torch: Torch, buildable: Sequence[int]
) -> tuple[Arch, ...]:
    """Replace what torch would refuse by the nearest code that it accepts and that runs there."""
    candidates = [
        arch._replace(ptx=True)
        for arch in torch.accepted_archs
        if not arch.suffix and (not buildable or arch.number in buildable)
    ]
    translated = []
    for arch in archs:
        nearest = arch if torch.accepts(arch) else nearest_code(arch.number, candidates)
        if nearest:
            translated.append(nearest._replace(ptx=nearest.ptx or arch.ptx))
    return merge_archs(translated)
