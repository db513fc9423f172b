"""Wait for several probes at once. `concurrent.futures` is too slow to import for this."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def start_in_background(work: Callable[[], _Result]) -> Callable[[], _Result]:
    """Give a function that waits for the work, and returns or raises what it did."""
    results: list[_Result] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    def wait() -> _Result:
        thread.join()
        if errors:
            raise errors[0]
        return results[0]

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return wait
