"""Turn a parsed command line and the environment into the Call that every command takes."""

from __future__ import annotations

from pathlib import Path

from .._core.config import load_config
from .._core.console import Console
from .._core.data import keep_parsed_tables_in
from .._core.errors import UserError
from .._core.log import DebugLog
from .._core.masking import Masker
from .._core.storage import locate_storage
from .._driver.survey import Call
from .._frontends.dispatch import parse_command, split_assignments
from .._host.modules import load_modules
from .invocation import describe_invocation
from .parser import Parsed


def make_call(parsed: Parsed, environ: dict[str, str]) -> Call:
    try:
        cwd = Path.cwd()
    except FileNotFoundError:
        raise UserError("the current folder no longer exists", "cd to one that does") from None
    assigned, words = split_assignments(parsed.options.words)
    environ, options = {**environ, **assigned}, vars(parsed.options)
    masker, verbosity = Masker(environ), options.get("verbose", 0)
    console = Console(
        masker, parsed.has("quiet"), verbosity > 0, describe_invocation(parsed, environ)
    )
    debug_log = DebugLog(masker.text, console.debug if verbosity > 1 else None)
    debug_log.start()
    config = load_config(environ, parsed.flags, cwd)
    for warning in config.warnings:
        console.say(warning)
    storage = locate_storage(config.settings, environ)
    keep_parsed_tables_in(storage)
    environ = load_modules(config.settings.module, environ)
    frontend = parse_command(words, environ, cwd)
    for note in frontend.notes:
        console.say(note)
    return Call(
        frontend=frontend,
        environ={**frontend.implied_variables, **environ},
        cwd=cwd,
        config=config,
        storage=storage,
        console=console,
        debug_log=debug_log,
        own_options=parsed.own_options,
        operands=tuple(options.get("operands", ())),
    )
