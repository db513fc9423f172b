"""The edge: where os.environ becomes a value, and errors become messages."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from .. import _config, _storage
from .._console import Console
from .._errors import Interrupted, StateIsFull, UserError
from .._masking import Masker
from .._pipeline import Call
from .._plan.arguments import translate_dropped_options
from .._survey import modules, undo
from .._survey.command import classify, split_assignments
from .invocation import describe_invocation
from .parser import Parsed, parse

_MODULES = {
    "run": "wrap",
    "submit": "wrap",
    "modulefile": "site",
    "completion": "site",
    "config": "site",
}


def run(argv: Sequence[str] | None) -> int:
    environ = undo.restore(os.environ)
    console = Console(Masker(environ))
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda errors: None)(errors="backslashreplace")
    try:
        parsed = parse(sys.argv[1:] if argv is None else argv)
        call = _call(parsed, environ)
        console = call.console
        module = importlib.import_module(f".{_MODULES.get(parsed.name, parsed.name)}", __package__)
        handle: Callable[[Call, Parsed], int] = getattr(module, parsed.name)
        try:
            status = handle(call, parsed)
        except StateIsFull as error:
            spare = _storage.spare_folder(call.environ) / "state"
            console.say(f"{error.cause}; using {spare}")
            status = handle(replace(call, storage=call.storage._replace(state=spare)), parsed)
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


def _die_of(number: int) -> int:
    """A shell's loop stops only if its command died of the signal."""
    with contextlib.suppress(OSError):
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
    command, implied, notes = translate_dropped_options(classify(words))
    environ = {**implied, **environ, **assigned}
    options = vars(parsed.options)
    quiet, verbose = options.get("quiet", False), options.get("verbose", False)
    console = Console(Masker(environ), quiet, verbose, describe_invocation(parsed, environ))
    config = _config.load(environ, parsed.flags, cwd)
    for line in (*config.warnings, *notes):
        console.say(line)
    storage = _storage.locate(config.settings, environ)
    environ = modules.load(config.settings.module, environ)
    return Call(environ, cwd, config, storage, console, command, tuple(options.get("operands", ())))
