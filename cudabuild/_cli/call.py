"""Turn a parsed command line and the environment into the Call that every command takes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from .._core.config import Config, load_config
from .._core.console import Console
from .._core.data import keep_parsed_tables_in
from .._core.errors import UserError
from .._core.group_cache import with_group_limit
from .._core.log import DebugLog
from .._core.masking import Masker
from .._core.nesting import Outer, flags_to_pass_on, merge_flags
from .._core.storage import locate_storage
from .._driver.survey import Call
from .._frontends.dispatch import parse_command, split_assignments
from .._frontends.pipes import with_pipes_copied
from .._host.modules import load_modules
from .._runtime.hook.handover import OUTER_VARIABLE
from .invocation import describe_invocation
from .parser import Parsed


def make_call(parsed: Parsed, environ: dict[str, str], config: Config | None = None) -> Call:
    """`config`: the settings, if they have been read already."""
    try:
        cwd = Path.cwd()
    except FileNotFoundError:
        raise UserError("the current folder no longer exists", "cd to one that does") from None
    assigned, words = split_assignments(parsed.options.words)
    environ, options = {**environ, **assigned}, vars(parsed.options)
    outer = Outer.read(environ)
    environ.pop(OUTER_VARIABLE, None)
    parsed = parsed._replace(flags=merge_flags(outer.flags, parsed.flags))
    masker, verbosity = Masker(environ), options.get("verbose", outer.verbose)
    quiet, invocation = parsed.has("quiet") or outer.quiet, describe_invocation(parsed, environ)
    console = Console(masker, quiet, verbosity > 0, invocation)
    debug_log = DebugLog(masker.text, console.debug if verbosity > 1 else None)
    debug_log.start()
    config = config or load_config(environ, parsed.flags, cwd)
    console.invocation = replace(invocation, locks=config.locks)
    storage = locate_storage(config.settings, environ, config.origins.get("cache_dir"))
    if storage.group:
        config = with_group_limit(config, storage.group)
    for warning in config.warnings:
        console.say(warning)
    keep_parsed_tables_in(storage)
    environ = load_modules(config.settings.module, environ)
    passed_on = flags_to_pass_on(parsed.flags, cwd)
    typed = (*invocation.program, *parsed._replace(flags=passed_on).own_options)
    # A batch job reads its copy of a pipe after we have gone.
    keep_in = storage.cache / "jobs" if parsed.name == "submit" else None
    words, environ = with_pipes_copied(words, environ, keep_in)
    frontend = parse_command(words, environ, cwd)
    for note in frontend.notes:
        console.say(note)
    return Call(
        frontend=frontend,
        words=words,
        environ={**frontend.implied_variables, **environ},
        cwd=cwd,
        config=config,
        storage=storage,
        console=console,
        debug_log=debug_log,
        own_options=parsed.own_options,
        for_nested=Outer(passed_on, quiet, verbosity, outer.session, outer.depth + 1, typed),
        operands=tuple(options.get("operands", ())),
    )
