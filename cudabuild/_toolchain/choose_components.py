"""Choose one installation of each component."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from .._core.errors import UserError
from .._core.finding import WARNING, Finding
from .._core.fix import Fix
from .._core.origin import Origin, Source
from .._core.versions import Version, format_version
from .._host.torch import Torch
from .cuda import toolkit
from .hints import Hint, Hints, wheel_roots
from .kinds import ComponentKind, Kinds
from .layouts import Found, roots_of
from .model import Component, Rank


class ComponentChooser:
    """`fetched`: where NVIDIA's compiler wheels for this torch would be."""

    def __init__(
        self, kinds: Kinds, hints: Hints, torch: Torch | None, fetched: Path | None
    ) -> None:
        self._kinds = kinds
        self._search = hints
        self._torch = torch
        self._fetched = fetched
        self._files = hints.listings
        self._roots_of = functools.cache(roots_of)
        self.chosen: dict[str, Component] = {}
        self.torch_copies: dict[str, Component] = {}
        self.notes: list[str] = []
        self.findings: list[Finding] = []

    def choose_all(self, for_torch: bool) -> None:
        for kind in self._kinds.values():  # cuda comes first
            component = self._choose(kind)
            copy = self._torch_copy(kind)
            if copy:
                self.torch_copies[kind.name] = copy
            if for_torch and kind.loaded_by_torch and component and copy:
                component = self._prefer_torchs_copy(kind, component, copy)
            if component:
                self.chosen[kind.name] = component

    def _choose(self, kind: ComponentKind) -> Component | None:
        dead: list[Hint] = []
        component = None
        for hint in self._hints(kind):
            found = self._find_at(kind, hint)
            if found:
                component = _component(kind, found, hint)
                break
            # A toolkit that a setting names need not have every part.
            if hint.rank is Rank.SETTING and hint.origin.source is not Source.SEARCH:
                raise UserError(
                    f"{hint.origin}: {hint.paths[0]} holds no {kind.title}",
                    f"name the folder above {_expected_files(kind)}",
                )
            if self._is_false_claim(kind, hint):
                dead.append(hint)
        used = (str(component.include), str(component.lib)) if component else ()
        self.findings += [_passed_over(kind, h) for h in dead if not set(h.paths) & set(used)]
        return component

    def _is_false_claim(self, kind: ComponentKind, hint: Hint) -> bool:
        if not hint.variable:
            return False
        exists = any(map(os.path.exists, hint.paths))
        if self._search.modules_are_stale and not exists:
            return False
        # AWS_OFI_NCCL_ROOT only looks like a claim about NCCL.
        return not exists or hint.variable.upper().startswith(kind.name.upper())

    def _hints(self, kind: ComponentKind) -> list[Hint]:
        hints = self._search.for_component(kind)
        cuda, fetched = self.chosen.get("cuda"), self._fetched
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

    def _find_at(self, kind: ComponentKind, hint: Hint) -> Found | None:
        for root in self._roots(kind, hint):
            found = self._files.find(kind, root)
            if found and (kind.name != "cuda" or os.path.isfile(f"{root}/bin/nvcc")):
                if hint.variable or hint.rank is Rank.SETTING or self._fits_toolkit(kind, found):
                    return found
        if kind.name == "cuda" or hint.rank > Rank.MODULE or len(hint.paths) < 2:
            return None
        return self._files.pair(kind, hint.paths, hint.paths)

    def _roots(self, kind: ComponentKind, hint: Hint) -> Iterator[str]:
        torch = self._torch
        for root in (root for path in hint.paths for root in self._roots_of(path)):
            if kind.name != "cuda":
                yield root
            elif self._files.names(root):
                wanted: Version = torch.cuda if torch else ()
                yield from toolkit.roots_behind(root, wanted, self._search.environ)

    def _fits_toolkit(self, kind: ComponentKind, found: Found) -> bool:
        """A toolkit's part may come from elsewhere, but only from the same major version."""
        cuda = self.chosen.get("cuda")
        if not kind.in_toolkit or cuda is None or found.root == cuda.root:
            return True
        cuda_kind = self._kinds["cuda"]
        for folder in (found.root, found.root.parent / "cuda_runtime", found.root.parent.parent):
            runtime = self._files.find(cuda_kind, str(folder))
            if runtime:
                return runtime.version[:1] == cuda.version[:1]
        return True

    def _torch_copy(self, kind: ComponentKind) -> Component | None:
        torch = self._torch
        if not torch or not torch.cuda or not kind.library or kind.host:
            return None
        roots = wheel_roots(None, torch)
        prefix = torch.folder.parent.parent.parent.parent
        if not roots and os.path.isdir(prefix / "conda-meta"):
            roots = (str(prefix),)
        hint = Hint(roots, Origin.of_search("torch's own copy"), Rank.TARGET)
        found = next(filter(None, (self._files.find(kind, root) for root in roots)), None)
        return _component(kind, found, hint) if found else None

    def _prefer_torchs_copy(
        self, kind: ComponentKind, found: Component, copy: Component
    ) -> Component:
        """A soname that is already loaded wins over any run path, and torch loads its own first."""
        same_soname = found.version[:1] == copy.version[:1]
        if found.rank is Rank.SETTING or not same_soname or found.version == copy.version:
            return found
        self.notes.append(
            f"building against torch's {kind.title} {format_version(copy.version)}, not "
            f"{format_version(found.version)} from {found.origin}: torch loads its own "
            f"{copy.library} first (--root {kind.name}={found.root} overrides)"
        )
        return copy


def _component(kind: ComponentKind, found: Found, hint: Hint) -> Component:
    return Component(kind.name, found.root, found.version, hint.origin, hint.rank, *found[1:4])


def _expected_files(kind: ComponentKind) -> str:
    files = [f"include/{kind.header}"]
    if kind.library:
        files.append(f"lib/lib{kind.library}.so")
    return " and ".join(["bin/nvcc", *files] if kind.name == "cuda" else files)


def _passed_over(kind: ComponentKind, hint: Hint) -> Finding:
    return Finding(
        "unusable-variable",
        WARNING,
        f"{hint.variable}={':'.join(hint.paths)} holds no {kind.title} "
        f"({_expected_files(kind)}), so it is passed over",
        Fix.unset(hint.variable),
    )
