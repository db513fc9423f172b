"""What follows an install: verify what is new, and see to what another torch has left stale."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from ._model import WARNING, Finding
from ._plan.plan import Plan
from ._plan.steps import Action
from ._run.packages import Package
from ._survey.command import Kind
from ._survey.installed import Distribution, distributions
from ._survey.source import requirement_name
from ._verify import package as verify
from ._verify.loader import Loader


def installed(plan: Plan) -> dict[str, Distribution]:
    target = plan.scope.situation.target
    return distributions(target.path) if target else {}


def verify_built(
    packages: Iterable[Package], plan: Plan, loader: Loader
) -> dict[str, list[Finding]]:
    verifies = plan.scope.situation.settings.verify
    built = [package for package in packages if package.wheel and package.subject.is_ours]
    return {p.subject.name: _verify_one(p, plan, loader) if verifies else [] for p in built}


def _verify_one(built: Package, plan: Plan, loader: Loader) -> list[Finding]:
    """`built.wheel` may be gone by now, but its name still says what was built."""
    assert built.wheel is not None
    situation = plan.scope.situation
    asked = {**situation.environ, **built.variables}
    if situation.command.makes_wheels:
        folders = [
            *situation.request.values("-w", "--wheel-dir", "-o", "--outdir", "--out-dir"),
            ".",
            "dist",
        ]
        wheels = [Path(folder, built.wheel.name) for folder in folders]
        wheel = next(filter(Path.exists, wheels), None)
        return verify.check_wheel(wheel, plan.scope, loader, asked) if wheel else []
    distribution = installed(plan).get(requirement_name(built.wheel.name.partition("-")[0]))
    if distribution is None or not distribution.stamp:
        return []
    # The install did what was asked, so a fault of a part that we did not build only warns.
    of_parts = verify.check_prebuilt_parts(distribution.name, plan.scope, loader)
    own = verify.check_installed(distribution, plan.scope, loader, asked, built.subject)
    return [*own, *(finding._replace(severity=WARNING) for finding in of_parts)]


def requested(plan: Plan, present: Mapping[str, Distribution]) -> set[str]:
    """The installed packages that the command asked for, and all that those depend on."""
    situation = plan.scope.situation
    if situation.command.kind is Kind.UV_PROJECT:
        return set(present)
    pending = [(item.name, item.extras) for item in situation.request.wanted]
    pending += [(subject.name, ()) for subject in plan.scope.subjects]
    seen = set(pending)
    for name, extras in pending if not situation.request.has("--no-deps") else []:
        recipe = situation.recipes.named(name)
        wanted = (*extras, *([recipe.extra] if recipe and recipe.extra else []))
        for text in present[name].requires if name in present else []:
            marker = text.partition(";")[2].replace("'", '"')
            entry = requirement_name(text), ()
            if entry not in seen and (
                "extra" not in marker or any(f'"{e}"' in marker for e in wanted)
            ):
                seen.add(entry)
                pending.append(entry)
    return {name for name, _ in seen if name in present}


def stale_packages(
    plan: Plan, loader: Loader, torch_moved: bool
) -> tuple[list[Distribution], list[Distribution]]:
    """Those built for another torch: the requested ones, and the others if torch has just moved."""
    present = installed(plan)
    asked = requested(plan, present)
    names = sorted(present if torch_moved else asked)
    stale = [present[name] for name in names if verify.is_stale(present[name], plan.scope, loader)]
    return [d for d in stale if d.name in asked], [d for d in stale if d.name not in asked]


def stale_warning(stale: list[Distribution], plan: Plan) -> Finding:
    names = ", ".join(distribution.name for distribution in stale)
    message = f"torch was replaced, and these were built for the one before: {names}"
    return Finding(
        "built-for-other-torch", WARNING, message, verify.rebuild_command(stale, plan.scope)
    )


def rebuild_argv(stale: Distribution, plan: Plan, folder: Path) -> list[str]:
    situation = plan.scope.situation
    command, request = situation.command, situation.request
    main = next(step.argv for step in plan.steps if step.action is Action.BUILD)
    if command.kind is Kind.UV_PROJECT:
        return [*main, f"--reinstall-package={stale.name}"]
    named = request.named(stale.name)
    words = verify.source_words(stale)
    if named and (named.hashes or (named.location and not named.folder)):
        line = folder / "rebuild.txt"
        line.write_text(" ".join([named.text, *(f"--hash={value}" for value in named.hashes)]))
        words = ["-r", str(line)]
    elif words[0] == "--no-binary" and not stale.stamp:
        words = words[2:]
    options = [
        name for name in ("--user", "--break-system-packages", "--system") if request.has(name)
    ]
    options += (
        [f"--python={situation.target.python}"]
        if command.kind is Kind.UV_PIP and situation.target
        else []
    )
    switches = ["--no-build-isolation", *["--use-pep517"] * ("--use-pep517" in main)]
    head = [*command.head[:-1], "install", "--force-reinstall", "--no-deps"]
    return [*head, *switches, *options, *request.index_options, *words]
