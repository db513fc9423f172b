"""Why the command has failed, from its log."""

from __future__ import annotations

import logging

from .._core.finding import Finding
from .build import Build
from .verification import diagnoser_of

_log = logging.getLogger(__name__)


def find_cause(build: Build) -> Finding | None:
    """Give None if the log cannot be read."""
    diagnoser, config_log = diagnoser_of(build.survey), build.call.cwd / "config.log"
    try:
        with build.session.record.log.open("rb") as log:
            log.seek(build.log_start)
            cause = diagnoser.diagnose(log)[0]
        if build.call.request.configure_script and config_log.exists():
            better = diagnoser.diagnose_configure(config_log)[0]
            return cause if better.code == "unknown" else better
    except OSError as error:
        _log.debug("the failure cannot be explained: %s", error)
        return None
    return cause
