"""A batch job's own output file, which people read as they would a terminal."""

from __future__ import annotations

import contextlib
import os
import stat

from .._core.process import Environ


def is_job_log(stream: int, environ: Environ) -> bool:
    """Tell it from a file into which the job's script sends one command's output, to search it."""
    status = os.fstat(stream)
    if "SLURM_JOB_ID" not in environ or not stat.S_ISREG(status.st_mode):
        return False
    import psutil

    with contextlib.suppress(psutil.Error, OSError):  # the site hides others' processes
        line = [psutil.Process(), *psutil.Process().parents()]
        for script, parent in zip(line, line[1:]):
            if parent.name().startswith("slurmstepd"):
                return os.path.samestat(status, os.stat(f"/proc/{script.pid}/fd/{stream}"))
    return False
