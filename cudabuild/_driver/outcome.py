"""What a stage of the loop gives."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, Union

from .._core.finding import Finding


class Reason(Enum):
    """Why the plan no longer holds."""

    ENVIRONMENT_MADE = "the project now has an environment"
    TORCH_SETTLED = "it is now known which torch the build is for"
    TOOLKIT_FETCHED = "there is now a toolkit"
    PACKAGE_DISCOVERED = "the installer met a package that needs more"
    MODULES_LOADED = "a module has what the command lacked"
    DOWNLOAD_FAILED = "a package did not get its prebuilt wheel"
    TORCH_REPLACED = "the command replaced torch"
    STALE_PACKAGES = "packages have to be built again, with their own variables"


class Done(NamedTuple):
    """Go on with the next stage."""

    findings: Sequence[Finding] = ()


class Replan(NamedTuple):
    """Survey and plan again, and take the stages from the first."""

    reason: Reason


class Failed(NamedTuple):
    status: int = 1
    findings: Sequence[Finding] = ()  # if none is an error, the log is explained


Outcome = Union[Done, Replan, Failed]
