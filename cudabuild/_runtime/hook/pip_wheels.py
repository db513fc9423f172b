"""Inside pip's own process: build the wheels of GPU extensions side by side."""

from __future__ import annotations

import os
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Built = tuple[list[Any], list[Any]]  # the requirements that succeeded, and those that failed


def choose_together(requirements: Iterable[Any], our_folders: set[str]) -> list[Any]:
    """pip enters an isolated environment by changing os.environ, so such a build stays alone."""
    chosen: dict[str, Any] = {}
    for requirement in requirements:
        folder = os.path.join(os.path.realpath(requirement.unpacked_source_directory), "")
        is_unisolated = type(requirement.build_env).__name__ == "NoOpBuildEnvironment"
        shares_a_tree = any(folder.startswith(f) or f.startswith(folder) for f in chosen)
        if folder[:-1] in our_folders and is_unisolated and not shares_a_tree:
            chosen[folder] = requirement
    return list(chosen.values())


def build_together(
    build: Callable[[list[Any]], Built], requirements: list[Any], together: list[Any], at_once: int
) -> Built:
    """Do what `build(requirements)` does. pip installs no wheel until it has built them all."""
    room, failed, errors = threading.Semaphore(at_once), [], []

    def build_one(requirement: Any) -> None:
        with room:
            try:
                failed.extend(build([requirement])[1])
            except BaseException as error:
                errors.append(error)

    # Daemons, so that an interrupt need not wait for them.
    threads = [threading.Thread(target=build_one, args=(r,), daemon=True) for r in together]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    failed.extend(build([r for r in requirements if r not in together])[1])
    return [r for r in requirements if r not in failed], [r for r in requirements if r in failed]
