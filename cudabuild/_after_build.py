"""What follows a build: supply libraries, verify what is new, and find what is stale."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ._check.scope import Scope
from ._core.fix import Fix
from ._diagnose.verify import package as verify
from ._diagnose.verify.importing import check_import
from ._diagnose.verify.surroundings import Surroundings
from ._explain.diagnose import diagnose_text
from ._frontends.reinstall import by_name_from_source
from ._host.binaries import SHARED_LIBRARY_NAME, TargetBinaries
from ._model import ERROR, Environ, Finding
from ._package.library_supply import LibrarySupply
from ._package.prebuilt_parts import prebuilt_parts
from ._plan.plan import Plan
from ._plan.runtime import job_variables
from ._plan.steps import Action
from ._run.packages import Package
from ._survey.command import Kind
from ._survey.installed import Distribution, distributions
from ._survey.source import files_in, requirement_name


def installed(plan: Plan) -> dict[str, Distribution]:
    target = plan.scope.situation.target
    return distributions(target.path) if target else {}


def surroundings_of(scope: Scope) -> Surroundings:
    situation = scope.situation
    binaries = TargetBinaries(situation.target, situation.torch, situation.environ)
    return Surroundings(
        binaries,
        scope.toolchain,
        situation.kinds,
        situation.recipes,
        situation.environ,
        situation.storage.state,
    )


def verify_built(built: Package, plan: Plan, surroundings: Surroundings) -> list[Finding]:
    """`built.wheel` may be gone by now, but its name still says what was built."""
    assert built.wheel is not None
    situation = plan.scope.situation
    has_cuda = built.source.has_cuda and "cuda" in built.subject.needs
    facts = verify.BuildFacts({**situation.environ, **built.variables}, has_cuda, built.expected)
    if situation.command.makes_wheels:
        named = situation.request.values("-w", "--wheel-dir", "-o", "--outdir", "--out-dir")
        wheels = [Path(folder, built.wheel.name) for folder in (*named, ".", "dist")]
        wheel = next(filter(Path.exists, wheels), None)
        return verify.check_wheel(wheel, surroundings, facts) if wheel else []
    name = requirement_name(built.wheel.name.partition("-")[0])
    package = surroundings.binaries.distributions.get(name)
    if package is None or not package.stamp:
        return []
    return list(verify.check_installed(package, surroundings, facts))


def verify_setup_script(plan: Plan, started_ns: int) -> list[Finding]:
    """Check the libraries that `setup.py install`, `develop` or `build_ext` has just linked."""
    situation, subject = plan.scope.situation, plan.scope.subjects[0]
    if subject.source is None or not subject.is_ours:
        return []
    files = [
        path
        for path in files_in(subject.source.folder)
        if SHARED_LIBRARY_NAME.search(path.name)
        and path.is_file()
        and path.stat().st_ctime_ns >= started_ns
    ]
    if not files:
        return []
    variables = {**situation.environ, **plan.exports()}
    facts = verify.BuildFacts(variables, subject.source.has_cuda and "cuda" in subject.needs)
    surroundings = surroundings_of(plan.scope)
    return list(verify.check_tree(subject.name, files, subject.recipe, facts, surroundings))


def check_ready_made(
    names: Iterable[str], supply: LibrarySupply, surroundings: Surroundings
) -> Iterator[Finding]:
    """Check the binaries that came ready-made, once all has been done for them that can be."""
    for name in sorted(names):
        package = surroundings.binaries.distributions[name]
        found = [
            *verify.check_prebuilt_parts(package, surroundings),
            *verify.check_nvidia_libraries(package, surroundings),
        ]
        yield from (with_supply_failure(finding, supply) for finding in found)


def with_supply_failure(finding: Finding, supply: LibrarySupply) -> Finding:
    """Installing again is no fix where that has just found no library that is new enough."""
    if finding.code != "library-too-old" or (supply.fetch and not supply.failures):
        return finding
    return finding._replace(fix=supply.advice())


def check_imports(names: Iterable[str], plan: Plan, surroundings: Surroundings) -> list[Finding]:
    """Import what loads prebuilt parts by code of its own, which no reading of files can judge."""
    situation, present = plan.scope.situation, surroundings.binaries.distributions
    packages = [present[name] for name in sorted(names) if name in present]
    findings: list[Finding] = []
    for package in packages:
        is_whole = package.required_names <= present.keys()
        if is_whole and prebuilt_parts(package, present, situation.recipes):
            environ = {**situation.environ, **job_variables(present, plan)}
            findings += try_import(package, plan, surroundings, environ)
    return findings


def try_import(
    package: Distribution, plan: Plan, surroundings: Surroundings, environ: Environ
) -> Iterator[Finding]:
    def fix_for(output: str) -> Fix | str:
        cause = diagnose_text(output, plan.scope)[0]
        wanted = job_variables([package.name], plan)
        fix = Fix()
        for name, value in wanted.items():
            if environ.get(name) != value:
                fix = fix.then(Fix.set_variable(name, value))
        return fix if fix.steps and cause.code in ("unknown", "no-toolkit") else cause.fix

    has_gpu = bool(plan.scope.situation.machine.gpus)
    return check_import(package, surroundings, environ, has_gpu, fix_for)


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


def still_stale(package: Distribution, surroundings: Surroundings, was_rebuilt: bool) -> Finding:
    torch = surroundings.binaries.torch
    message = (
        f"{package.name} is installed, but was built for another torch than "
        f"{torch.version if torch else 'this one'}: it will not import"
    )
    fix = surroundings.reinstaller.fix([package])
    if was_rebuilt or fix.is_advice:
        fix = Fix.advice(f"install {package.name} from its source, or take a wheel for this torch")
    return Finding("built-for-other-torch", ERROR, message, fix)


def rebuild_argv(
    stale: Distribution, plan: Plan, surroundings: Surroundings, folder: Path
) -> list[str] | None:
    """Give the command that builds a package again; None if its source is not known."""
    situation = plan.scope.situation
    command, request = situation.command, situation.request
    main = next(step.argv for step in plan.steps if step.action is Action.BUILD)
    named = request.named(stale.name)
    if stale.is_from_wheel_file or (named and named.location.endswith(".whl")):
        return None
    if command.kind is Kind.UV_PROJECT:
        return [*main, f"--reinstall-package={stale.name}"]
    words = surroundings.reinstaller.source_words(stale)
    if named and (named.hashes or (named.location and not named.folder)):
        line = folder / "rebuild.txt"
        line.write_text(" ".join([named.text, *(f"--hash={value}" for value in named.hashes)]))
        words = ["-r", str(line)]
    elif named and not stale.direct_requirement:
        words = by_name_from_source(stale) if stale.stamp else [stale.pin]
    if words is None:
        return None
    options = [
        name for name in ("--user", "--break-system-packages", "--system") if request.has(name)
    ]
    if command.kind is Kind.UV_PIP and situation.target:
        options.append(f"--python={situation.target.python}")
    switches = ["--no-build-isolation", *["--use-pep517"] * ("--use-pep517" in main)]
    head = [*command.head[:-1], "install", "--force-reinstall", "--no-deps"]
    return [*head, *switches, *options, *request.index_options, *words]
