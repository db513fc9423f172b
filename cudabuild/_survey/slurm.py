"""The cluster's GPUs, from Slurm's GRES and features."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from .._archs import Arch, parse_archs
from .._errors import UserError
from .._knowledge import table
from .._model import Environ
from .._textfile import nearest
from .programs import TIMED_OUT, ask, which

_PATIENCE = 0.8
_STATED = re.compile(r"(?:gpu_?cc|cc|sm|compute_?capability)[:_-]?(\d{1,2})[._]?(\d)", re.I)
_MIG_PROFILE = re.compile(r"\dg\.\d+gb(\+me)?")
_GENERATIONS = ("hopper", "ada", "lovelace", "turing", "volta")

Names = Mapping[str, tuple[str, ...]]


class NodeKind(NamedTuple):
    partition: str
    gres: str
    features: str
    cores: int
    memory_mib: int
    time_limit: str
    is_default: bool


class Cluster(NamedTuple):
    nodes: tuple[NodeKind, ...]  # empty when the controller did not answer
    in_job: bool


def survey(environ: Environ) -> Cluster | None:
    in_job = any(name in environ for name in ("SLURM_JOB_ID", "SLURM_JOBID"))
    sinfo = which("sinfo", environ)
    if sinfo is None:
        return None
    plain = {name: value for name, value in environ.items() if not name.startswith("SINFO_")}
    answer = ask([sinfo, "-h", "-e", "-o", "%P|%G|%f|%c|%m|%l"], plain, _PATIENCE)
    if answer.status not in (0, TIMED_OUT) and "contact slurm controller" not in answer.err:
        return None  # installed, but not part of a cluster
    nodes = []
    for row in (line.strip().split("|") for line in answer.out.splitlines()):
        if len(row) == 6:
            cores, memory = (int(re.sub(r"\D", "", cell) or 0) for cell in row[3:5])
            is_default = row[0].endswith("*")
            nodes.append(
                NodeKind(row[0].rstrip("*"), row[1], row[2], cores, memory, row[5], is_default)
            )
    return Cluster(tuple(nodes), in_job)


def in_partition(cluster: Cluster, partition: str) -> list[NodeKind]:
    known = {node.partition for node in cluster.nodes}
    wanted = partition.split(",") if partition else known
    for name in wanted:
        if known and name not in known:
            raise UserError(f"Slurm has no partition {name}", nearest(name, known))
    return [node for node in cluster.nodes if node.partition in wanted]


def gpus_of(gres: str, features: str, site_names: Names) -> tuple[set[Arch], set[str]]:
    """A node's architectures, and the names of those of its GPUs that we do not know."""
    entries = [entry.strip().split(":") for entry in re.sub(r"\([^)]*\)?", "", gres).split(",")]
    types = [
        entry[1] if len(entry) > 1 and not (len(entry) == 2 and entry[1].isdigit()) else ""
        for entry in entries
        if entry[0].lower() == "gpu"
    ]
    words = [word for word in re.split(r"[,&|\s]+", features) if word not in ("", "(null)")]
    if not types and any(word.lower() == "gpu" for word in words):
        types = [""]
    whole = [name for name in types if not _MIG_PROFILE.fullmatch(name)]
    archs: set[Arch] = set()
    unknown: set[str] = set()
    for name in whole or types:
        if _matches(table("gpus")["not_nvidia"], name or features):
            continue
        found = _by_name(name, site_names)
        if not found and len(set(whole)) <= 1:  # features cannot tell two kinds in a node apart
            found = _by_features(words, site_names)
        archs |= found
        unknown |= set() if found else {name or "a GPU with no type"}
    return archs, unknown


def _matches(patterns: list[str], name: str) -> bool:
    words = re.sub(r"[^a-z0-9]+", " ", name.lower())
    words = re.sub(r"^(nvidia|tesla|geforce|gpu)(?=\w)", r"\1 ", words)
    return re.search(rf"\b(?:{'|'.join(patterns)})\b", words) is not None


def _by_name(name: str, site_names: Names) -> set[Arch]:
    stated = {key.lower(): value for key, value in site_names.items()}.get(name.lower())
    models = (arch for arch, names in table("gpus")["models"].items() if _matches(names, name))
    try:
        return set(parse_archs(" ".join(stated) if stated else next(models, "")))
    except ValueError as error:
        raise UserError(f"bad value in gpu_names: {error}", "mend that setting") from None


def _by_features(words: list[str], site_names: Names) -> set[Arch]:
    """A model's name is trusted over a number that an admin typed, and that over a generation."""
    models = [word for word in words if word.lower() not in _GENERATIONS]
    stated = [f"{m[1]}.{m[2]}" for word in words if (m := _STATED.fullmatch(word)) and int(m[1])]
    return (
        {arch for word in models for arch in _by_name(word, site_names)}
        or set(parse_archs(" ".join(stated)))
        or {arch for word in words for arch in _by_name(word, site_names)}
    )
