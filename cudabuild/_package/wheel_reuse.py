"""One package's use of the wheel cache."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Sequence, Set
from pathlib import Path

from .._core.config import home
from .._core.files import Table
from .._core.log import logging_errors
from .._core.own_files import RUNTIME_FOLDER
from .._core.process import Environ
from .._core.requirements import requirement_name
from .._core.storage import digest
from .._runtime.reads import journal
from . import wheel_inputs, wheel_misses
from .source_digest import top_of_source
from .spec import BuildInputs, BuildSpec
from .wheel_cache import WheelCache
from .wheel_inputs import ENVIRONMENT, HOME, PYTHON, STATE, TOOLS, VIEW, Surroundings
from .wheel_journal import UnseenInputs, list_inputs, places_in

_log = logging.getLogger(__name__)
_SYSTEM_PREFIXES = ("/usr", "/usr/local")  # which hold much else than Python


class WheelReuse:
    def __init__(
        self,
        spec: BuildSpec,
        source: Path,
        work: Path,
        inputs: BuildInputs,
        environ: Environ,
        cache: Path,
    ) -> None:
        """`work`: a folder of this package's own, which holds its build requirements.

        `environ`: the variables on which its build starts.
        """
        self.why_not_kept = ""
        self._spec = spec
        self._key = spec.wheel_key
        self._source = top_of_source(source)
        self._work = work
        self._inputs = inputs
        self._environ = {**environ, **spec.variables}
        self._cache = WheelCache(cache, inputs.settings.shared_cache)
        self._journal: Path | None = None
        self._started_ns = 0
        self._taken: dict[Path, Path | None] = {}  # our copy of each wheel that was tried
        self._here = self._look_around()

    def _look_around(self) -> Surroundings:
        python, view = self._spec.toolchain.python, self._inputs.view
        roots = {HOME: home(self._environ), VIEW: view.folder, TOOLS: self._work}
        roots[STATE] = Path(view.stores[0]).parent
        if python and python.is_venv:
            roots[ENVIRONMENT] = python.prefix
        if python and str(python.base_prefix) not in _SYSTEM_PREFIXES:
            roots[PYTHON] = python.base_prefix
        named_in_key = [component.root for component in view.toolchain.components.values()]
        if torch := view.toolchain.torch:
            named_in_key.append(torch.folder.parent)
        import_path = [self._work, *(python.path if python else ())]
        return Surroundings(roots, import_path, self._environ, named_in_key)

    def find(self, config: Table | None = None) -> Path | None:
        """With no `config`, a wheel that was built with any will do."""
        for entry in self._cache.entries(self._spec.name, self._key) if self._key else ():
            is_for_config = config is None or digest(config) == entry.config
            if is_for_config and not self._here.first_difference(entry.inputs):
                if entry.wheel not in self._taken:
                    into = Path(tempfile.mkdtemp(prefix="wheel-", dir=self._work.parent))
                    self._taken[entry.wheel] = entry.take(into)
                if wheel := self._taken[entry.wheel]:
                    return wheel
        return None

    def why_not_served(self, config: Table) -> str:
        """After `find` has failed: empty, unless a wheel of this package is there."""
        entries = self._cache.entries(self._spec.name) if self._key else ()
        return wheel_misses.explain(entries, self._spec.wheel_facts, digest(config), self._here)

    def watch(self) -> dict[str, str]:
        """Give the variables under which a build notes what it reads.

        Its build requirements are in place by now, so a wheel that read them can be found too.
        Of a build that is not for the cache only the variables are noted, for its stamp.
        """
        if self._journal is None:
            descriptor, name = tempfile.mkstemp(prefix="reads-", dir=self._work.parent)
            self._journal, self._started_ns = Path(name), os.fstat(descriptor).st_mtime_ns
            os.close(descriptor)
            self._here = self._look_around()
        variable = journal.VARIABLE if self._key else journal.VARIABLES_VARIABLE
        return {variable: str(self._journal), journal.SOURCE_VARIABLE: str(self._source)}

    def asked_variables(self) -> Set[str]:
        """Give those for which the package's own code has asked."""
        with logging_errors(_log, "reading the build's journal", OSError, ValueError):
            return journal.read(str(self._journal)).get(journal.OWN_VARIABLES, set())
        return set()

    def keep(
        self, wheel: Path, config: Table, requirements: Sequence[str], is_native: bool
    ) -> None:
        """Store a wheel that was built under `watch`, if all of its inputs were seen."""
        if not (self._key and self._journal):
            return
        here, own = self._look_around(), [self._source, wheel.parent, RUNTIME_FOLDER]
        own += [Path(self._inputs.shim.session), self._work.parent]
        if rules := self._inputs.shim.repairs:  # of the copies beside them, the originals count
            own.append(Path(rules).parent)
        try:
            names = list_inputs(journal.read(str(self._journal)), own, self._started_ns, here)
            names += places_in(wheel, here, here.roots.keys() - {TOOLS}, own)
        except (UnseenInputs, OSError, ValueError) as error:
            self.why_not_kept = str(error)
            return
        names += [f"{wheel_inputs.PACKAGE} {requirement_name(text)}" for text in requirements]
        if is_native:
            names.append(wheel_inputs.CPU)
        states = {name: here.state(name) for name in names}
        self._cache.store(self._spec.name, wheel, self._spec.wheel_facts, digest(config), states)
