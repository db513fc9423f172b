"""Submit a script."""

from __future__ import annotations

import logging
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from .._core.errors import UserError
from .._core.process import Environ, which
from .options import environment_for_sbatch, words_of

_log = logging.getLogger(__name__)
_OTHER_REQUEST = "give --account, --build-partition, --time, --memory, --jobs or --sbatch-option"


class Submitted(NamedTuple):
    number: str
    cluster: str  # empty unless one was named

    def command(self, program: str, *words: str) -> list[str]:
        """Give the call of a Slurm command about this job."""
        return [program, *([f"--clusters={self.cluster}"] if self.cluster else []), *words]


def require_sbatch(environ: Environ) -> None:
    if which("sbatch", environ) is None:
        raise UserError("there is no sbatch here", "submit on a Slurm login node, or use --print")


def submit_script(text: str, options: Sequence[str], environ: Environ) -> Submitted:
    """`options`: those in the script, which only on the command line outrank SBATCH_ variables."""
    argv = ["sbatch", "--parsable", *(word for option in options for word in words_of(option))]
    env = environment_for_sbatch(options, environ)
    # Not run_and_capture, whose own variables would pass into the job.
    result = subprocess.run(argv, input=text, env=env, capture_output=True, text=True)
    _log.debug("sbatch gave status %d: %s%s", result.returncode, result.stdout, result.stderr)
    number, _, cluster = result.stdout.strip().rpartition("\n")[2].partition(";")
    if result.returncode or not number.isdecimal():
        raise UserError(f"sbatch refused the job: {result.stderr.strip()}", _OTHER_REQUEST, 1)
    return Submitted(number, cluster)
