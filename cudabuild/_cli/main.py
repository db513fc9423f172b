"""The edge: where os.environ becomes a value, and errors become messages."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from .._core import undo
from .._core.config import load_config
from .._core.console import Console
from .._core.errors import Interrupted, StateIsFull, UserError
from .._core.log import DebugLog
from .._core.masking import Masker
from .._core.storage import locate_storage, spare_folder
from .._driver.survey import Call
from .._frontends.dispatch import parse_command, split_assignments
from .._host.modules import load_modules
from .invocation import describe_invocation
from .parser import Parsed, parse


def run(argv: Sequence[str] | None) -> int:
    environ = undo.restore(os.environ)
    console = Console(Masker(environ))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        parsed = parse(sys.argv[1:] if argv is None else argv)
        call = _call(parsed, environ)
        console = call.console
        status = _run_command(call, parsed)
        sys.stdout.flush()
    except UserError as error:
        console.say(f"error: {error.cause}\n  fix: {error.fix}", urgent=True)
        return error.status
    except BrokenPipeError:
        status = -signal.SIGPIPE
    except OSError as error:
        console.say(
            f"error: {error}\n  fix: check that path, its permissions and your quota", urgent=True
        )
        return 1
    except KeyboardInterrupt:
        status = -signal.SIGINT
    except Interrupted as interruption:
        status = -interruption.number
    return status if status >= 0 else _die_of(-status)


def _run_command(call: Call, parsed: Parsed) -> int:
    """Each command is the function `main` in the module of its name."""
    module = importlib.import_module(f".{parsed.name}", __package__)
    try:
        status: int = module.main(call, parsed)
    except StateIsFull as error:
        spare = spare_folder(call.environ) / "state"
        call.console.say(f"{error.cause}; using {spare}")
        status = module.main(call._replace(storage=call.storage._replace(state=spare)), parsed)
    return status


def _die_of(number: int) -> int:
    """A shell's loop stops only if its command died of the signal."""
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    if number not in (signal.SIGSEGV, signal.SIGABRT, signal.SIGQUIT, signal.SIGBUS, signal.SIGILL):
        os.kill(os.getpid(), number)  # the others would leave a core file of ours
    return 128 + number


def _call(parsed: Parsed, environ: dict[str, str]) -> Call:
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
