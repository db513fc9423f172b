"""One package's use of the wheel cache."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .._core.config import home
from .._core.files import Table
from .._core.own_files import RUNTIME_FOLDER
from .._core.requirements import requirement_name
from .._core.storage import digest
from .._runtime.reads import journal
from . import wheel_inputs
from .source_digest import top_of_source
from .spec import BuildInputs, BuildSpec
from .wheel_cache import WheelCache
from .wheel_inputs import ENVIRONMENT, HOME, TOOLS, VIEW, Surroundings
from .wheel_journal import UnseenInputs, list_inputs, places_in

_log = logging.getLogger(__name__)


class WheelReuse:
    def __init__(
        self, spec: BuildSpec, source: Path, work: Path, inputs: BuildInputs, cache: Path
    ) -> None:
        """`work`: a folder of this package's own, which holds its build requirements."""
        self.why_not_served = ""  # if a wheel of this key is there
        self.why_not_kept = ""
        self._spec = spec
        self._key = spec.wheel_key
        self._source = top_of_source(source)
        self._work = work
        self._inputs = inputs
        self._cache = WheelCache(cache, inputs.settings.shared_cache)
        self._journal: Path | None = None
        self._started_ns = 0
        self._here = self._look_around()

    def _look_around(self) -> Surroundings:
        python, environ = self._spec.toolchain.python, self._inputs.environ
        roots = {HOME: home(environ), VIEW: self._inputs.view.folder, TOOLS: self._work}
        if python and python.is_venv:
            roots[ENVIRONMENT] = python.prefix
        return Surroundings(roots, [self._work, *(python.path if python else ())], environ)

    def find(self, config: Table | None = None) -> Path | None:
        """With no `config`, a wheel that was built with any will do."""
        for entry in self._cache.entries(self._key) if self._key else ():
            if config is not None and digest(config) != entry.config:
                continue
            if difference := self._here.first_difference(entry.inputs):
                self.why_not_served = f"{difference} is not the same"
                _log.debug("%s: %s", entry.wheel, self.why_not_served)
            elif wheel := entry.take():
                return wheel
        return None

    def watch(self) -> dict[str, str]:
        """Give the variables under which a build notes what it reads.

        Its build requirements are in place by now, so a wheel that read them can be found too.
        """
        if not self._key:
            return {}
        if self._journal is None:
            descriptor, name = tempfile.mkstemp(prefix="reads-", dir=self._work.parent)
            self._journal, self._started_ns = Path(name), os.fstat(descriptor).st_mtime_ns
            os.close(descriptor)
            self._here = self._look_around()
        return {journal.VARIABLE: str(self._journal), journal.SOURCE_VARIABLE: str(self._source)}

    def keep(
        self, wheel: Path, config: Table, requirements: Sequence[str], is_native: bool
    ) -> None:
        """Store a wheel that was built under `watch`, if all of its inputs were seen."""
        if not (self._key and self._journal):
            return
        here, own = self._look_around(), [self._source, wheel.parent, RUNTIME_FOLDER]
        own.append(Path(self._inputs.shim.session))
        try:
            names = list_inputs(journal.read(str(self._journal)), own, self._started_ns, here)
            names += places_in(wheel, here, here.roots.keys() & {ENVIRONMENT, VIEW, HOME})
        except (UnseenInputs, OSError, ValueError) as error:
            self.why_not_kept = str(error)
            return
        names += [f"{wheel_inputs.PACKAGE} {requirement_name(text)}" for text in requirements]
        if is_native:
            names.append(wheel_inputs.CPU)
        states = {name: here.state(name) for name in names}
        self._cache.store(self._key, wheel, digest(config), states)
