"""One installation for each component."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from .._core.fix import Fix
from .._core.origin import Origin, Source
from .._errors import UserError
from .._knowledge import ComponentKind
from .._model import WARNING, Component, Finding, Rank
from .._survey import toolkit
from .._survey.hints import Hint, wheel_roots
from .._survey.layouts import Found, roots_of
from .._survey.situation import Situation
from .._versions import Version, dotted


def fetched_toolkit(situation: Situation) -> Path | None:
    """Where NVIDIA's compiler wheels for the target's torch are kept. CUDA 12's hold no nvcc."""
    torch = situation.torch
    if not torch or torch.cuda < (13,):
        return None
    return situation.storage.state / "toolkits" / dotted(torch.cuda)


class Chooser:
    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._files = situation.files
        self._roots_of = functools.cache(roots_of)
        self.chosen: dict[str, Component] = {}
        self.torch_copies: dict[str, Component] = {}
        self.notes: list[str] = []
        self.findings: list[Finding] = []

    def choose_all(self, for_torch: bool) -> None:
        for kind in self._situation.kinds.values():  # cuda comes first
            component = self._choose(kind)
            copy = self._torch_copy(kind)
            if copy:
                self.torch_copies[kind.name] = copy
            if for_torch and kind.loaded_by_torch and component and copy:
                component = self._yield_to_torch(kind, component, copy)
            if component:
                self.chosen[kind.name] = component

    def _choose(self, kind: ComponentKind) -> Component | None:
        dead: list[Hint] = []
        component = None
        for hint in self._hints(kind):
            found = self._look(kind, hint)
            if found:
                component = _component(kind, found, hint)
                break
            # A toolkit that a setting names need not have every part.
            if hint.rank is Rank.SETTING and hint.origin.source is not Source.SEARCH:
                raise UserError(
                    f"{hint.origin}: {hint.paths[0]} holds no {kind.title}",
                    f"name the folder above {_expected_files(kind)}",
                )
            if self._claims_in_vain(kind, hint):
                dead.append(hint)
        used = (str(component.include), str(component.lib)) if component else ()
        self.findings += [_passed_over(kind, h) for h in dead if not set(h.paths) & set(used)]
        return component

    def _claims_in_vain(self, kind: ComponentKind, hint: Hint) -> bool:
        if not hint.variable:
            return False
        exists = any(map(os.path.exists, hint.paths))
        if self._situation.stale_modules and not exists:
            return False
        # AWS_OFI_NCCL_ROOT only looks like a claim about NCCL.
        return not exists or hint.variable.upper().startswith(kind.name.upper())

    def _hints(self, kind: ComponentKind) -> list[Hint]:
        hints = self._situation.hints.for_component(kind)
        cuda, fetched = self.chosen.get("cuda"), fetched_toolkit(self._situation)
        if kind.name == "cuda" and fetched:
            roots = tuple(map(str, fetched.glob("nvidia/cu*")))
            return [*hints, Hint(roots, Origin.of_search("NVIDIA's compiler wheels"), Rank.FETCHED)]
        if cuda is None or kind.host:
            return hints
        own = Hint(tuple(toolkit.companions(cuda)), Origin.of_search("the CUDA toolkit"), cuda.rank)
        if kind.in_toolkit:  # parts of two toolkits must not be mixed by accident
            named = [h for h in hints if h.variable or h.rank is Rank.SETTING]
            return [*named, own, *(hint for hint in hints if hint not in named)]
        own = own._replace(rank=max(cuda.rank, Rank.MODULE))
        return sorted([*hints, own], key=lambda hint: hint.rank)

    def _look(self, kind: ComponentKind, hint: Hint) -> Found | None:
        for root in self._roots(kind, hint):
            found = self._files.find(kind, root)
            if found and (kind.name != "cuda" or os.path.isfile(f"{root}/bin/nvcc")):
                if hint.variable or hint.rank is Rank.SETTING or self._fits_toolkit(kind, found):
                    return found
        if kind.name == "cuda" or hint.rank > Rank.MODULE or len(hint.paths) < 2:
            return None
        return self._files.pair(kind, hint.paths, hint.paths)

    def _roots(self, kind: ComponentKind, hint: Hint) -> Iterator[str]:
        torch = self._situation.torch
        for root in (root for path in hint.paths for root in self._roots_of(path)):
            if kind.name != "cuda":
                yield root
            elif self._files.names(root):
                wanted: Version = torch.cuda if torch else ()
                yield from toolkit.roots_behind(root, wanted, self._situation.environ)

    def _fits_toolkit(self, kind: ComponentKind, found: Found) -> bool:
        """A toolkit's part may come from elsewhere, but only from the same major version."""
        cuda = self.chosen.get("cuda")
        if not kind.in_toolkit or cuda is None or found.root == cuda.root:
            return True
        cuda_kind = self._situation.kinds["cuda"]
        for folder in (found.root, found.root.parent / "cuda_runtime", found.root.parent.parent):
            runtime = self._files.find(cuda_kind, str(folder))
            if runtime:
                return runtime.version[:1] == cuda.version[:1]
        return True

    def _torch_copy(self, kind: ComponentKind) -> Component | None:
        situation, torch = self._situation, self._situation.torch
        if not torch or not torch.cuda or not kind.library or kind.host:
            return None
        roots = wheel_roots(None, torch)
        prefix = torch.folder.parent.parent.parent.parent
        roots += (str(prefix),) if not roots and os.path.isdir(prefix / "conda-meta") else ()
        hint = Hint(roots, Origin.of_search("torch's own copy"), Rank.TARGET)
        found = next(filter(None, (situation.files.find(kind, root) for root in roots)), None)
        return _component(kind, found, hint) if found else None

    def _yield_to_torch(self, kind: ComponentKind, found: Component, copy: Component) -> Component:
        """A soname that is already loaded wins over any run path, and torch loads its own first."""
        same_soname = found.version[:1] == copy.version[:1]
        if found.rank is Rank.SETTING or not same_soname or found.version == copy.version:
            return found
        self.notes.append(
            f"building against torch's {kind.title} {dotted(copy.version)}, not "
            f"{dotted(found.version)} from {found.origin}: torch loads its own {copy.library} "
            f"first (--root {kind.name}={found.root} overrides)"
        )
        return copy


def _component(kind: ComponentKind, found: Found, hint: Hint) -> Component:
    return Component(kind.name, found.root, found.version, hint.origin, hint.rank, *found[1:4])


def _expected_files(kind: ComponentKind) -> str:
    files = [f"include/{kind.header}"]
    files += [f"lib/lib{kind.library}.so"] if kind.library else []
    return " and ".join(["bin/nvcc", *files] if kind.name == "cuda" else files)


def _passed_over(kind: ComponentKind, hint: Hint) -> Finding:
    return Finding(
        "unusable-variable",
        WARNING,
        f"{hint.variable}={':'.join(hint.paths)} holds no {kind.title} "
        f"({_expected_files(kind)}), so it is passed over",
        Fix.unset(hint.variable),
    )
