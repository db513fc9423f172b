"""The GPUs to build for."""

from __future__ import annotations

from .._archs import Arch, parse_archs, show_archs
from .._core.origin import DEFAULT, Source
from .._errors import UserError
from .._model import WARNING, Architectures, Finding, Nvcc
from .._survey import slurm
from .._survey.situation import Situation

_COMMON = (70, 75, 80, 86, 90, 100, 120)


def choose(situation: Situation, nvcc: Nvcc | None, findings: list[Finding]) -> Architectures:
    stated = _stated(situation)
    if stated:
        return stated
    buildable = nvcc.architectures if nvcc else ()
    seen = _of_cluster(situation, findings)
    if seen is None and situation.machine.gpus:
        seen = Architectures(situation.machine.gpus, "this machine's GPUs", known=True)
    # A wheel may travel to GPUs that nobody here has seen.
    if seen and seen.archs and (seen.stated or not situation.command.makes_wheels):
        usable = _within_reach(seen, buildable, findings)
        if usable:
            return seen._replace(archs=usable)
    torch = situation.torch.architectures if situation.torch else ()
    numbers = [number for number in torch or _COMMON if not buildable or number in buildable]
    archs = [Arch(number, ptx=number == numbers[-1]) for number in numbers]
    origin = "what both torch and nvcc support" if torch else "the common ones that nvcc supports"
    return Architectures(tuple(archs), origin, known=False)


def _stated(situation: Situation) -> Architectures | None:
    setting, origin = situation.settings.arch, situation.config.origins.get("arch", DEFAULT)
    is_site_default = origin.source is Source.SITE_FILE and situation.settings.partition
    variable = situation.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    if variable not in ("", "native") and (not setting or origin.is_file):
        try:
            archs = parse_archs(variable)
        except ValueError as error:
            fix = "export TORCH_CUDA_ARCH_LIST='8.0;9.0', or use --arch"
            raise UserError(f"TORCH_CUDA_ARCH_LIST: {error}", fix) from None
        return Architectures(archs, "variable TORCH_CUDA_ARCH_LIST", known=True, stated=True)
    if setting and not is_site_default:
        return Architectures(parse_archs(setting), str(origin), known=True, stated=True)
    return None


def _of_cluster(situation: Situation, findings: list[Finding]) -> Architectures | None:
    """None where Slurm knows of no GPU; no architectures where it knows too little."""
    cluster, partition = situation.cluster, situation.settings.partition
    if cluster is None and partition:
        raise UserError(f"there is no Slurm here to ask about {partition}", "use --arch instead")
    if cluster is None:
        return None
    if not cluster.nodes:
        message = "Slurm's controller did not answer, so the cluster's GPUs are not known"
        findings.append(Finding("slurm-silent", WARNING, message, "cudabuild --arch 80,90 ..."))
        return Architectures((), "", known=False)
    archs: set[Arch] = set()
    unknown: set[str] = set()
    for node in slurm.in_partition(cluster, partition):
        named, unnamed = slurm.gpus_of(node.gres, node.features, situation.settings.gpu_names)
        archs, unknown = archs | named, unknown | unnamed
    if unknown:
        message = f"Slurm names GPUs that we do not know ({', '.join(sorted(unknown))}); "
        message += "nothing is narrowed"
        fix = "cudabuild --arch LIST ..., or state them in the gpu_names setting"
        findings.append(Finding("unknown-gpu", WARNING, message, fix))
        return Architectures((), "", known=False)
    origin = f"Slurm's partition {partition}" if partition else "Slurm's GPUs"
    return Architectures(tuple(sorted(archs)), origin, True, bool(partition)) if archs else None


def _within_reach(
    seen: Architectures, buildable: tuple[int, ...], findings: list[Finding]
) -> tuple[Arch, ...]:
    """A GPU that nvcc does not know gets the nearest code that runs on it."""
    usable: dict[int, Arch] = {}
    lost = []
    for arch in seen.archs:
        older = [number for number in buildable or (arch.number,) if number <= arch.number]
        if older:
            needs_ptx = older[-1] // 10 != arch.number // 10
            usable[older[-1]] = Arch(older[-1], ptx=needs_ptx)
        else:
            lost.append(arch)
    if lost:
        message = f"this nvcc cannot build for {show_archs(lost)}, which is among {seen.origin}"
        fix = "load an older CUDA if you need those GPUs; else name the others with --arch"
        findings.append(Finding("arch-left-out", WARNING, message, fix))
    return tuple(usable.values())
