"""Act on a module once the build has imported it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def after_import(name: str, action: Callable[[Any], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


def find_and_act(finder: object, name: str, path: Any, action: Callable[[Any], None]) -> Any:
    """Give the spec that the finders after this one have, with the action added to its loader."""
    place = next(index for index, one in enumerate(sys.meta_path) if one is finder)
    finders = (one for one in sys.meta_path[place + 1 :] if hasattr(one, "find_spec"))
    spec = next(filter(None, (one.find_spec(name, path) for one in finders)), None)
    if spec and spec.loader and hasattr(spec.loader, "exec_module"):
        load = spec.loader.exec_module

        def load_and_act(module: Any) -> None:
            load(module)
            if module.__name__ == name:  # a zip file has one loader for all
                action(module)

        spec.loader.exec_module = load_and_act  # type: ignore[method-assign]
    return spec


class _Watcher:
    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name = name
        self._action = action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return find_and_act(self, name, path, self._action) if name == self._name else None
