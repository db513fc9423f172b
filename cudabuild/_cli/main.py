"""The edge: where os.environ becomes a value, and errors become messages."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .._core import undo
from .._core.console import Console
from .._core.errors import Interrupted, StateIsFull, UserError
from .._core.masking import Masker
from .._core.storage import spare_folder
from .parser import Parsed, parse

if TYPE_CHECKING:
    from .._driver.survey import Call


def run(argv: Sequence[str] | None) -> int:
    environ = undo.restore(os.environ)
    console = Console(Masker(environ))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        parsed = parse(sys.argv[1:] if argv is None else argv)
        with _without_garbage_collection():
            from .call import make_call  # late: --help and --version need none of it

            call = make_call(parsed, environ)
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


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Importing makes many objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _run_command(call: Call, parsed: Parsed) -> int:
    """Each command is the function `main` in the module of its name."""
    with _without_garbage_collection():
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
