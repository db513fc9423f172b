"""The GPUs to build for."""

from __future__ import annotations

from collections.abc import Sequence

from .._archs import Arch, merge_archs, nearest_code, parse_archs, show_archs
from .._core.fix import Fix
from .._core.origin import DEFAULT, Source
from .._errors import UserError
from .._model import WARNING, Architectures, Finding, Nvcc, Torch
from .._survey import slurm
from .._survey.command import Kind
from .._survey.situation import Situation

_COMMON = (70, 75, 80, 86, 90, 100, 120)
_NAME_THE_GPUS = Fix.again(settings={"arch": "80,90"}).with_note("name the GPUs that will run it")


def choose(situation: Situation, nvcc: Nvcc | None, findings: list[Finding]) -> Architectures:
    buildable = nvcc.architectures if nvcc else ()
    chosen = _stated(situation) or _found(situation, buildable, findings)
    if situation.torch is None:
        return chosen
    translated = _in_torchs_terms(chosen.archs, situation.torch, buildable)
    return chosen._replace(in_torchs_terms=translated)


def _in_torchs_terms(
    archs: Sequence[Arch], torch: Torch, buildable: Sequence[int]
) -> tuple[Arch, ...]:
    """What torch would refuse becomes the nearest code that it accepts and that runs there."""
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


def _compiles_for_this_job(situation: Situation) -> bool:
    """Is this a job on one node, whose just-in-time builds run on the GPUs in sight?

    More architectures would do harm: DeepSpeed drops its bf16 kernels if one is below 8.0.
    """
    nodes = situation.environ.get("SLURM_JOB_NUM_NODES", "1")
    is_in_job = situation.cluster is not None and not situation.on_login_node
    is_just_in_time = situation.command.kind in (Kind.PROGRAM, Kind.NONE)
    return is_in_job and is_just_in_time and nodes == "1" and not situation.settings.partition


def _found(
    situation: Situation, buildable: Sequence[int], findings: list[Finding]
) -> Architectures:
    in_sight = situation.machine.gpus
    seen = None
    if not (in_sight and _compiles_for_this_job(situation)):
        seen = _of_cluster(situation, findings)
    if seen is None and in_sight:
        seen = Architectures(in_sight, "this machine's GPUs", known=True)
    # A wheel may travel to GPUs that nobody here has seen.
    if seen and seen.archs and (seen.stated or not situation.command.makes_wheels):
        usable = _within_reach(seen, buildable, findings)
        if usable:
            return seen._replace(archs=merge_archs(usable.values()), found_gpus=tuple(usable))
    torch = situation.torch.architectures if situation.torch else ()
    numbers = [number for number in torch or _COMMON if not buildable or number in buildable]
    archs = [Arch(number, ptx=number == numbers[-1]) for number in numbers]
    origin = "what both torch and nvcc support" if torch else "the common ones that nvcc supports"
    return Architectures(tuple(archs), origin, known=False)


def _stated(situation: Situation) -> Architectures | None:
    setting, origin = situation.settings.arch, situation.config.origins.get("arch", DEFAULT)
    is_site_default = origin.source is Source.SITE_FILE and situation.settings.partition
    variable = situation.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    generations = situation.torch.generations if situation.torch else None
    if variable not in ("", "native") and (not setting or origin.is_file):
        try:
            archs = parse_archs(variable, generations)
        except ValueError as error:
            fix = "export TORCH_CUDA_ARCH_LIST='8.0;9.0', or use --arch"
            raise UserError(f"TORCH_CUDA_ARCH_LIST: {error}", fix) from None
        named = "variable TORCH_CUDA_ARCH_LIST"
        return Architectures(archs, named, known=True, stated=True, is_users_torch_list=True)
    if setting and not is_site_default:
        return Architectures(
            parse_archs(setting, generations), str(origin), known=True, stated=True
        )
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
        findings.append(Finding("slurm-silent", WARNING, message, _NAME_THE_GPUS))
        return Architectures((), "", known=False)
    archs: set[Arch] = set()
    unknown: set[str] = set()
    for node in slurm.in_partition(cluster, partition):
        named, unnamed = slurm.gpus_of(node.gres, node.features, situation.settings.gpu_names)
        archs, unknown = archs | named, unknown | unnamed
    if unknown:
        message = f"Slurm names GPUs that we do not know ({', '.join(sorted(unknown))}); "
        message += "nothing is narrowed"
        fix = _NAME_THE_GPUS.with_note("or state them in the gpu_names setting")
        findings.append(Finding("unknown-gpu", WARNING, message, fix))
        return Architectures((), "", known=False)
    origin = f"Slurm's partition {partition}" if partition else "Slurm's GPUs"
    return Architectures(tuple(sorted(archs)), origin, True, bool(partition)) if archs else None


def _within_reach(
    seen: Architectures, buildable: Sequence[int], findings: list[Finding]
) -> dict[Arch, Arch]:
    """The code to build for each GPU: its own, or the nearest if nvcc does not know it."""
    candidates = [Arch(number, ptx=True) for number in buildable] or seen.archs
    usable = {gpu: code for gpu in seen.archs if (code := nearest_code(gpu.number, candidates))}
    lost = [gpu for gpu in seen.archs if gpu not in usable]
    if lost:
        message = f"this nvcc cannot build for {show_archs(lost)}, which is among {seen.origin}"
        fix = Fix.advice("load an older CUDA if you need those GPUs")
        if usable:
            listed = ",".join(arch.for_torch for arch in merge_archs(usable.values()))
            fix = Fix.again(settings={"arch": listed}).with_note(f"or {fix.note}")
        findings.append(Finding("arch-left-out", WARNING, message, fix))
    return usable
