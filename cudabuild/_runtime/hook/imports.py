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


class _Watcher:
    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name = name
        self._action = action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = (finder for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        if spec and spec.loader and hasattr(spec.loader, "exec_module"):
            load = spec.loader.exec_module

            def load_and_act(module: Any) -> None:
                load(module)
                if module.__name__ == name:  # a zip file has one loader for all
                    self._action(module)

            spec.loader.exec_module = load_and_act  # type: ignore[method-assign]
        return spec
