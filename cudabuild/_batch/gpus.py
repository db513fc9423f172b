"""The GPUs of a cluster's nodes, from Slurm's GRES and features."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._core.archs import Arch, parse_archs
from .._core.data import load_table
from .._core.errors import UserError
from .._core.finding import WARNING, Finding
from .._core.fix import Fix
from .._core.origin import Origin
from .cluster import Cluster
from .controller import Reply

Names = Mapping[str, tuple[str, ...]]

_STATED = r"(?i)(?:gpu_?cc|cc|sm|compute_?capability)[:_-]?(\d{1,2})[._]?(\d)"
_MIG_PROFILE = r"\dg\.\d+gb(\+me)?"
_GENERATIONS = ("hopper", "ada", "lovelace", "turing", "volta")
_NAME_THE_GPUS = Fix.again(settings={"arch": "80,90"}).with_note("name the GPUs that will run it")


def cluster_gpus(
    cluster: Cluster | None, partition: str, site_names: Names, findings: list[Finding]
) -> tuple[tuple[Arch, ...], Origin] | None:
    """Give None where Slurm knows of no GPU, and no GPUs where it knows too little."""
    if cluster is None or cluster.answer.reply is Reply.NO_CLUSTER:
        if partition:
            cause = f"there is no Slurm here to ask about {partition}"
            raise UserError(cause, "use --arch instead")
        return None
    origin = Origin.of_search(f"Slurm's partition {partition}" if partition else "Slurm's GPUs")
    nodes = cluster.in_partition(partition)
    if not nodes:
        message = "Slurm's controller did not answer, so the cluster's GPUs are not known"
        findings.append(Finding("slurm-silent", WARNING, message, _NAME_THE_GPUS))
        return (), origin
    archs: set[Arch] = set()
    unknown: set[str] = set()
    for node in nodes:
        named, unnamed = gpus_of(node.gres, node.features, site_names)
        archs, unknown = archs | named, unknown | unnamed
    if unknown:
        names = ", ".join(sorted(unknown))
        message = f"Slurm names GPUs that we do not know ({names}); nothing is narrowed"
        fix = _NAME_THE_GPUS.with_note("or state them in the gpu_names setting")
        findings.append(Finding("unknown-gpu", WARNING, message, fix))
        return (), origin
    return (tuple(sorted(archs)), origin) if archs else None


def gpus_of(gres: str, features: str, site_names: Names) -> tuple[set[Arch], set[str]]:
    """Give a node's architectures, and the names of those of its GPUs that we do not know."""
    types = _gpu_types(gres)
    words = [word for word in re.split(r"[,&|\s]+", features) if word not in ("", "(null)")]
    if not types and any(word.lower() == "gpu" for word in words):
        types = [""]
    whole = [name for name in types if not re.fullmatch(_MIG_PROFILE, name)]
    archs: set[Arch] = set()
    unknown: set[str] = set()
    for name in whole or types:
        if _matches(load_table("gpus")["not_nvidia"], name or features):
            continue
        found = _by_name(name, site_names)
        if not found and len(set(whole)) <= 1:  # features cannot tell two kinds in a node apart
            found = _by_features(words, site_names)
        archs |= found
        if not found:
            unknown.add(name or "a GPU with no type")
    return archs, unknown


def _gpu_types(gres: str) -> list[str]:
    """Give the type in each `gpu:TYPE:COUNT`; it is empty in `gpu:COUNT`."""
    types = []
    for entry in re.sub(r"\([^)]*\)?", "", gres).split(","):
        name, *rest = entry.strip().split(":")
        if name.lower() == "gpu":
            is_only_count = len(rest) == 1 and rest[0].isdigit()
            types.append(rest[0] if rest and not is_only_count else "")
    return types


def _matches(patterns: list[str], name: str) -> bool:
    words = re.sub(r"[^a-z0-9]+", " ", name.lower())
    words = re.sub(r"^(nvidia|tesla|geforce|gpu)(?=\w)", r"\1 ", words)
    return re.search(rf"\b(?:{'|'.join(patterns)})\b", words) is not None


def _by_name(name: str, site_names: Names) -> set[Arch]:
    stated = {key.lower(): value for key, value in site_names.items()}.get(name.lower())
    models = (arch for arch, names in load_table("gpus")["models"].items() if _matches(names, name))
    try:
        return set(parse_archs(" ".join(stated) if stated else next(models, "")))
    except ValueError as error:
        raise UserError(f"bad value in gpu_names: {error}", "mend that setting") from None


def _by_features(words: list[str], site_names: Names) -> set[Arch]:
    """A model's name is trusted over a number that an admin typed, and that over a generation."""
    models = [word for word in words if word.lower() not in _GENERATIONS]
    matches = filter(None, (re.fullmatch(_STATED, word) for word in words))
    stated = [f"{match[1]}.{match[2]}" for match in matches if int(match[1])]
    return (
        {arch for word in models for arch in _by_name(word, site_names)}
        or set(parse_archs(" ".join(stated)))
        or {arch for word in words for arch in _by_name(word, site_names)}
    )
