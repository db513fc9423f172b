"""sbatch's options, and the variables that stand for them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._core.config import Config
from .._core.errors import UserError
from .._core.process import Environ
from .._core.settings import Settings

# By each option of ours, the variables that replace it or that sbatch refuses beside it.
_VARIABLES = {
    "partition": ("PARTITION",),
    "account": ("ACCOUNT",),
    "cpus-per-task": ("CPUS_PER_GPU",),
    "mem": ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"),
    "time": ("TIMELIMIT",),
    "job-name": ("JOB_NAME",),
    "output": ("OUTPUT", "ERROR"),
    "export": ("EXPORT", "GET_USER_ENV"),
    "no-requeue": ("REQUEUE",),
}
_OPTIONS_OF_SETTINGS = {
    "build_partition": ("partition", "p"),
    "account": ("account", "A"),
    "time": ("time", "t"),
    "nodes": ("nodes", "N"),
}
_NEVER_WANTED = ("SBATCH_ARRAY_INX", "SBATCH_WAIT")  # it is one job, whose number we need at once
# Inside a job, all other SLURM_ variables describe that job.
_SETS_UP_THE_CLIENT = r"SLURM_(CONF\w*|CLUSTERS|JWT|SACK_\w+|UMASK|DEBUG_FLAGS|TIME_FORMAT)"


def words_of(option: str) -> list[str]:
    """Give the arguments that `--name=any text`, or `-p name`, stands for."""
    if re.search(r'[\n\r\0"\\]', option) or not option.startswith("-"):
        fix = "write it as --name=value, without quotes"
        raise UserError(f"{option!r} cannot be an sbatch option", fix)
    return [option] if re.match(r"--[\w-]+=", option) else option.split()


def users_value(settings: Settings, name: str, letter: str = "") -> str:
    """Give the last value that `sbatch_option` has for an option."""
    words = [word for option in settings.sbatch_option for word in words_of(option)]
    spellings = f"--{name}(?:=|$)" + (f"|-{letter}" if letter else "")
    value = ""
    for word, following in zip(words, [*words[1:], ""]):
        if match := re.match(spellings, word):
            value = word[match.end() :] or following
    return value


def refuse_options_against_locks(config: Config) -> None:
    for setting, (name, letter) in _OPTIONS_OF_SETTINGS.items():
        lock, value = config.locks.get(setting), str(getattr(config.settings, setting))
        if lock and value and users_value(config.settings, name, letter) not in ("", value):
            origin = config.origins["sbatch_option"]
            cause = f"{origin}: the site has locked {setting} at {value} ({lock.name})"
            raise UserError(cause, f"leave sbatch's --{name} out")


def build_partition(settings: Settings, environ: Environ) -> str:
    """Give the partitions that the job will go to; none for the default one."""
    return (
        users_value(settings, "partition", "p")
        or settings.build_partition
        or settings.partition
        or environ.get("SBATCH_PARTITION", "")
    )


def on_the_jobs_cluster(settings: Settings, environ: Environ) -> Environ:
    """Make sinfo and scontrol ask the cluster that sbatch will submit to."""
    named = users_value(settings, "clusters", "M") or environ.get("SBATCH_CLUSTERS")
    return {**environ, "SLURM_CLUSTERS": named} if named else environ


def clashing_variables(options: Sequence[str], environ: Environ) -> list[str]:
    """Name those that would make another job of it than these options describe."""
    ours = dict(option.removeprefix("--").partition("=")[::2] for option in options)
    clashing = [
        f"SBATCH_{variable}"
        for name, value in ours.items()
        for variable in _VARIABLES.get(name, ())
        if environ.get(f"SBATCH_{variable}", value) != value
    ]
    return clashing + [name for name in _NEVER_WANTED if name in environ]


def environment_for_sbatch(options: Sequence[str], environ: Environ) -> dict[str, str]:
    left_out = clashing_variables(options, environ)
    if "SLURM_JOB_ID" in environ or "SLURM_JOBID" in environ:
        left_out += filter(re.compile(rf"(?!{_SETS_UP_THE_CLIENT}$)SLURMD?_").match, environ)
    return {name: value for name, value in environ.items() if name not in left_out}
