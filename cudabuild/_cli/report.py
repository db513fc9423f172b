"""`cudabuild report`: one text for a ticket.

People ask for it when something is broken. So a part that fails says how, and the rest goes on.
"""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

from .._core.config import Config, load_config
from .._core.console import describe
from .._core.errors import UserError
from .._core.locks import lock_on
from .._core.masking import Masker
from .._core.process import Environ
from .._core.storage import locate_storage
from .._driver import last_build, surroundings
from .._driver.plan import make_plan
from .._driver.report import toolchain_lines
from .._driver.survey import survey_and_check
from .._host.torch import RocmTorch
from .call import make_call
from .config import setting_lines
from .parser import Parsed

_LONGEST_LINE = 2000
_MOST_LINES = 150  # in one part
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def print_report(parsed: Parsed, environ: dict[str, str], masker: Masker) -> int:
    mistakes: list[UserError] = []
    config = load_config(environ, parsed.flags, _current_folder(), mistakes)
    parts = {
        "cudabuild": surroundings.installation_lines(),
        "host": surroundings.host_lines(environ),
        "job": surroundings.job_lines(environ),
        "modules": surroundings.module_lines(environ),
        "toolchain": _toolchain(parsed, environ, config, masker),
        "variables": surroundings.variable_lines(environ, masker),
        "settings": _settings(config, mistakes, masker),
        "last build": _last_build(config, environ),
    }
    for title, lines in parts.items():
        # At once, so that a tool that hangs in a later part does not cost the earlier ones.
        print(f"== {title} ==\n{_fit_to_paste(_despite_faults(lines), masker)}\n", flush=True)
    return 0


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:
        return Path("/")


def _despite_faults(lines: Iterator[str]) -> list[str]:
    kept = []
    try:
        for line in lines:
            kept.append(line)
    except UserError as error:
        kept.append(_error_text(error))
    except RocmTorch as torch:
        kept.append(str(torch))
    except Exception as error:  # a fault of our own belongs in the ticket most of all
        place = traceback.extract_tb(error.__traceback__)[-1]
        kept.append(f"error: {error!r} ({os.path.basename(place.filename)}:{place.lineno})")
    return kept


def _error_text(error: UserError) -> str:
    return f"error: {error.cause}\n  fix: {error.fix}"


def _fit_to_paste(texts: list[str], masker: Masker) -> str:
    """Mask first: a secret that is cut in two is no longer recognised."""
    lines = _UNPRINTABLE.sub("?", masker.text("\n".join(texts) or "none")).split("\n")
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"... and {len(lines) - _MOST_LINES} more lines"]
    cut = (line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ..." for line in lines)
    return "\n".join(cut)


def _toolchain(
    parsed: Parsed, environ: dict[str, str], config: Config, masker: Masker
) -> Iterator[str]:
    """What `doctor` would show."""
    call = make_call(parsed, environ, config._replace(warnings=()))
    survey = survey_and_check(call)
    masker.add_variables(survey.call.environ)  # a module that we loaded may have set more
    yield from (describe(finding, call.console.invocation) for finding in survey.findings)
    yield from toolchain_lines(make_plan(survey))


def _settings(config: Config, mistakes: list[UserError], masker: Masker) -> Iterator[str]:
    """Those that are stated or locked; a file or value with a mistake is passed over."""
    yield from map(_error_text, mistakes)
    yield from config.warnings
    stated = {
        name: value
        for name, value in vars(config.settings).items()
        if name in config.origins or lock_on(name, config.locks)
    }
    yield from setting_lines(masker.data(stated), config)


def _last_build(config: Config, environ: Environ) -> Iterator[str]:
    yield from last_build.lines(locate_storage(config.settings, environ))
