"""One package's use of the wheel cache."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .._core.files import Table
from .._core.requirements import requirement_name
from .._host.installed import list_distributions
from .spec import BuildInputs, BuildSpec
from .wheel_cache import WheelCache


class WheelReuse:
    def __init__(
        self, spec: BuildSpec, source: Path, work: Path, inputs: BuildInputs, cache: Path
    ) -> None:
        """`work`: a folder of this package's own, which also holds its build requirements."""
        python = spec.toolchain.python
        present = list_distributions(python.path if python else ())
        versions = {name: distribution.version for name, distribution in present.items()}
        self._key = spec.wheel_key
        self._cache = WheelCache(cache, inputs.settings.shared_cache, versions)

    def find(self, config: Table | None = None) -> Path | None:
        """With no `config`, a wheel that was built with any will do."""
        return self._cache.find(self._key, config) if self._key else None

    def watch(self) -> dict[str, str]:
        """Give the variables under which a build notes what it reads."""
        return {}

    def keep(
        self, wheel: Path, config: Table, requirements: Sequence[str], is_native: bool
    ) -> None:
        """Store a wheel that was built under `watch`, if all of its inputs were seen."""
        if self._key:
            used = [requirement_name(text) for text in requirements]
            self._cache.store(self._key, wheel, config, used, is_native)
