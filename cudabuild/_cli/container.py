"""The user's call again, inside the container that their `python` or `pip` enters."""

from __future__ import annotations

import ast
import functools
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._batch.allocation import temporary_folder
from .._batch.cluster import Cluster, survey_cluster
from .._batch.fixes import job_for_a_build
from .._batch.gpus import cluster_gpus
from .._core.config import home
from .._core.errors import UserError
from .._core.finding import Finding
from .._core.fix import Fix
from .._core.fix_text import render
from .._core.locks import lock_on
from .._core.log import logging_errors
from .._core.origin import Source
from .._core.portable import make_portable
from .._core.process import run_and_capture, which
from .._driver.survey import Call
from .._frontends.request import Activity
from .._host.container import START_SECONDS, EntersContainer, Entrance, entrances
from .._toolchain.choose_architectures import GpusInReach, choose_architectures
from .parser import Parsed

_log = logging.getLogger(__name__)
_PASSED_IN = (
    "TORCH_CUDA_ARCH_LIST",
    "MAX_JOBS",
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
)
_OF_THE_IMAGE = ("/", "/usr", "/usr/local", "/bin", "/lib", "/lib64", "/etc", "/opt", "/dev")
_PROBE = """
import os, shutil, sys
home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
nvcc = shutil.which("nvcc") or shutil.which(home + "/bin/nvcc")
seen = {p: os.stat(p)[1:3] for p in sys.argv[1:] if os.path.exists(p)}
print("\\n" + repr((sys.executable, os.path.expanduser("~"), bool(nvcc), seen)))
"""


class _Inside(NamedTuple):
    python: str
    home: str
    has_nvcc: bool
    files: dict[str, tuple[int, int]]  # by path, the inode and the device


def refusal(call: Call, parsed: Parsed, found: EntersContainer) -> UserError:
    package, ours = make_portable(call.storage.state)
    toolkit = _hosts_toolkit(call)
    places = [*ours, *_users_places(call)]
    ways = entrances(found, call.environ)
    python = ways[0].python if ways[0].start else "python3"  # if the container cannot be asked
    looks = ((way, _look_inside(way, [*places, *toolkit], call)) for way in ways)
    way, inside = next(
        ((way, inside) for way, inside in looks if inside),
        (ways[0], _Inside(python, str(home(call.environ)), True, {})),
    )
    variables = _variables(call, inside)
    if toolkit and not inside.has_nvcc:
        places += toolkit
        variables["CUDA_HOME"] = str(toolkit[0])
    binds = _outermost(path for path in places if inside.files.get(str(path)) != path.stat()[1:3])
    cluster = survey_cluster(call.environ, call.storage)
    launcher, flags = _on_this_node(call, parsed, cluster)
    flags |= _architectures(call, cluster)
    # Modules stay outside, and so does the wrapper.
    flags |= {name: "" for name in ("module", "python") if getattr(call.settings, name)}
    flags = {name: v for name, v in flags.items() if not lock_on(name, call.config.locks)}
    options = parsed._replace(flags={**parsed.flags, **flags}).own_options
    enter = way.command(binds, variables, call.environ)
    words = [*launcher, *enter, str(package), *options, *_own_words(call, parsed, inside.python)]
    return UserError(found.cause, str(render(Fix.run(*words), call.console.invocation)))


def _look_inside(way: Entrance, paths: Sequence[Path], call: Call) -> _Inside | None:
    question = [*way.command((), {}, call.environ), "-c", _PROBE, *map(str, paths)]
    result = run_and_capture(question, call.environ, START_SECONDS, call.cwd)
    with logging_errors(_log, "looking into the container", ValueError, SyntaxError, TypeError):
        return _Inside(*ast.literal_eval(result.stdout.strip().rpartition("\n")[2]))
    return None


def _hosts_toolkit(call: Call) -> list[Path]:
    """Give the folder as it is named, and where its links lead."""
    named = call.environ.get("CUDA_HOME") or call.environ.get("CUDA_PATH")
    nvcc = Path(named, "bin/nvcc").absolute() if named else which("nvcc", call.environ)
    if not (nvcc and nvcc.exists()) or str(nvcc.parent.parent) in _OF_THE_IMAGE:
        return []
    return [nvcc.parent.parent, nvcc.resolve().parent.parent]


def _users_places(call: Call) -> list[Path]:
    """Give all that the settings and the command name."""
    settings, origins = call.settings, call.config.origins
    named: list[Path | str] = [call.cwd, call.storage.common, call.storage.state]
    named += [*call.config.data_dirs, *settings.shared_cache]
    named += [temporary_folder(call.environ), call.request.project_folder or call.cwd]
    for name, root in settings.root.items():  # what a site offers would hide the image's own
        key = f"root.{name}"
        if origins[key].source is not Source.SITE_FILE or lock_on(key, call.config.locks):
            named.append(root)
    of_project = (origin for origin in origins.values() if origin.source is Source.PROJECT_FILE)
    named += [os.path.dirname(origin.name) for origin in of_project]
    named += [word.rpartition("=")[2].partition("[")[0] for word in call.frontend.argv[1:]]
    named += call.operands
    paths = [Path(os.path.abspath(call.cwd / name)) for name in named if name]
    present = [path for path in paths if os.path.isdir(path) or os.path.isfile(path)]
    real = [path.resolve() for path in present]
    return [path for path in dict.fromkeys([*present, *real]) if str(path) not in _OF_THE_IMAGE]


def _outermost(paths: Iterable[Path]) -> list[Path]:
    every = set(paths)
    return sorted(path for path in every if not every.intersection(path.parents))


def _variables(call: Call, inside: _Inside) -> dict[str, str]:
    """Give those that choose our settings, which a wrapper's --cleanenv would drop."""
    origins = call.config.origins.values()
    names = {origin.name for origin in origins if origin.source is Source.SETTING_VARIABLE}
    # The engine lets nobody set HOME.
    names |= {*_PASSED_IN, "CUDABUILD_SITE_CONFIG", *(call.config.path_variables - {"HOME"})}
    variables = {name: call.environ[name] for name in sorted(names) if call.environ.get(name)}
    if inside.home != str(home(call.environ)):  # as after --home, or with a HOME of the user's
        storage, own_home = call.storage, home(call.environ).resolve()
        for name, folder in (("cache_dir", storage.common), ("state_dir", storage.state)):
            may_move = folder.is_relative_to(own_home) or not getattr(call.settings, name)
            if may_move and name not in call.config.locks:
                variables[f"CUDABUILD_{name.upper()}"] = str(folder)
        if (home(call.environ) / ".config/cudabuild").is_dir():
            variables.setdefault("XDG_CONFIG_HOME", str(home(call.environ) / ".config"))
    return variables


def _architectures(call: Call, cluster: Cluster | None) -> dict[str, object]:
    """Slurm cannot be asked from inside."""
    settings, findings = call.settings, list[Finding]()
    in_cluster = functools.partial(cluster_gpus, cluster, settings.partition, settings.gpu_names)
    gpus = GpusInReach((), in_cluster, False, call.request.makes_wheels)
    chosen = choose_architectures(call.config, call.environ, gpus, None, None, findings)
    call.console.report(findings)
    if chosen.known and chosen.origin.source is Source.SEARCH:
        return {"arch": ",".join(map(str, chosen.archs))}
    return {"partition": ""} if settings.partition and not chosen.known else {}


def _on_this_node(
    call: Call, parsed: Parsed, cluster: Cluster | None
) -> tuple[list[str], dict[str, object]]:
    """Give a launcher and flags for the rules of a login node, which do not show inside."""
    settings = call.settings
    is_build = call.request.activity not in (Activity.NOTHING, Activity.PROGRAM)
    is_on_login_node = bool(cluster and cluster.is_login_node and is_build)
    is_refused = is_on_login_node and settings.login_builds == "refuse"
    if cluster and (is_refused or parsed.name == "submit"):
        return job_for_a_build(cluster, settings, call.environ), {}
    if not is_on_login_node:
        return [], {}
    is_stated = settings.jobs or call.environ.get("MAX_JOBS")
    jobs = min(settings.login_jobs, len(os.sched_getaffinity(0)))
    return ["nice"], {} if is_stated else {"jobs": str(jobs)}


def _own_words(call: Call, parsed: Parsed, python: str) -> list[str]:
    """Give what follows our options, with the container's Python in the place of the wrapper."""
    typed, argv = call.console.invocation, list(call.words)
    tool = os.path.basename(argv[0]) if argv else ""
    if tool.startswith(("pip", "python")):
        argv[:1] = [python, "-m", "pip"] if tool.startswith("pip") else [python]
    elif argv and call.request.builds_for_python:
        argv[0] = tool
    subcommand = [] if parsed.name == "submit" else list(typed.subcommand)
    if parsed.name != "submit" and vars(parsed.options).get("format") == "json":
        subcommand.append("--format=json")
    assignments = [f"{name}={value}" for name, value in typed.variables.items()]
    return [*subcommand, *assignments, *argv]
