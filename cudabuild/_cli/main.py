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
from .._core.streams import checked_stdout, reserve_closed_streams
from .parser import Parsed, parse

if TYPE_CHECKING:
    from .._driver.survey import Call

_LONGEST_CAUSE = 8000
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")
_PR_SET_DUMPABLE = 4


def run(argv: Sequence[str] | None) -> int:
    _prepare_process()
    environ = undo.restore(os.environ)
    console = Console(Masker(environ))
    try:
        with checked_stdout():
            words = sys.argv[1:] if argv is None else argv
            console.masker.add_command(words)
            parsed = parse(words)
            if parsed.name == "report":  # it has to work where no Call can be made
                from .report import print_report

                return print_report(parsed, environ, console.masker)
            with _without_garbage_collection():
                from .call import make_call  # late: --help and --version need none of it

                call = make_call(parsed, environ)
            console = call.console
            console.masker.add_command(words)
            console.masker.add_variables(call.environ)  # --module may have set more
            call.debug_log.tell_warnings(console.say)
            status = _run_command(call, parsed)
        if console.has_lost_words and parsed.name not in ("run", "submit"):
            status = status or 1  # these two give their command's status
    except UserError as error:
        cause = _shortened(console.masker.text(error.cause))
        console.say(f"error: {cause}\n  fix: {error.fix}", urgent=True)
        return error.status
    except BrokenPipeError:
        status = -signal.SIGPIPE
    except OSError as error:
        console.say(
            f"error: {error}\n  fix: check that path, its permissions and your quota", urgent=True
        )
        return 1
    except MemoryError:
        console.say("error: out of memory\n  fix: raise `ulimit -v`, or use a job", urgent=True)
        return 1
    except KeyboardInterrupt:
        status = -signal.SIGINT
    except Interrupted as interruption:
        status = -interruption.number
    return status if status >= 0 else _die_of(-status)


def _prepare_process() -> None:
    reserve_closed_streams()
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # else every child's status would read as 0
    if os.environ.get("LC_CTYPE") in _COERCED_LOCALES:
        _undo_locale_coercion()


def _undo_locale_coercion() -> None:
    """In the C locale Python sets LC_CTYPE (PEP 538), and the command would inherit that."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:  # no /proc
        given = [entry for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
        del os.environ["LC_CTYPE"]
        if given:
            os.environb[b"LC_CTYPE"] = given[0].partition(b"=")[2]


def _shortened(text: str) -> str:
    """An error may quote a value of any size."""
    half = _LONGEST_CAUSE // 2
    return text if len(text) <= _LONGEST_CAUSE else f"{text[:half]} ... {text[-half:]}"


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
        from .._host.container import EntersContainer
        from .._host.torch import RocmTorch
    try:
        status: int = module.main(call, parsed)
    except RocmTorch as torch:
        from .rocm import stand_aside

        status = stand_aside(call, parsed, torch)
    except EntersContainer as wrapper:
        from .container import refusal

        raise refusal(call, parsed, wrapper) from None
    except StateIsFull as error:
        spare = spare_folder(call.environ) / "state"
        call.console.say(f"{error.cause}; using {spare}")
        status = module.main(call._replace(storage=call.storage._replace(state=spare)), parsed)
    return status


def _die_of(number: int) -> int:
    """A shell's loop stops only if its command died of the signal."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # no core file of ours over its own
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number
