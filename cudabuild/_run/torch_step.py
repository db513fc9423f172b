"""Install torch before any extension is built. The installer resolves; we read its answer."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .._check.all import apply_overrides, errors
from .._check.scope import Scope
from .._check.toolchain_fixes import get_cuda, load_component
from .._check.torch import mismatch
from .._core.fix import Fix
from .._model import ERROR, WARNING, Finding
from .._plan import arguments
from .._plan.steps import isolation_switches, sync_options
from .._recipes import canonical
from .._storage import read_json
from .._survey.command import Kind, project_folder, uv_option_count, workspace_folder
from .._survey.request import split_options
from .._textfile import Table, read_toml
from .._versions import Version, dotted, numbers
from . import installer
from .session import Session

_RUNTIME_PIN = re.compile(
    r"(?:cuda-toolkit|nvidia-cuda-runtime[\w-]*)(?:\[.*?\])? *\(?== *([\d.]+)"
)
_SHAPES_THE_INSTALL = (
    "--user --break-system-packages --system --no-compile --no-deps -q --quiet --no-cache-dir"
    " --no-cache -n --link-mode --force-reinstall --reinstall -p --python --root-user-action"
).split()
_SHAPES_THE_LOCK = (
    "-p --python -U --upgrade -P --upgrade-package --no-sources --offline --no-index -f"
    " --find-links -i --index-url --index --default-index --extra-index-url --native-tls"
    " --system-certs --index-strategy --prerelease --resolution --exclude-newer"
).split()


class Resolution(NamedTuple):
    version: str  # of torch
    evidence: list[str]  # requirements that may tell its CUDA
    install: list[str]
    cwd: Path | None = None


class Outcome(NamedTuple):
    status: int
    findings: list[Finding]


def run(session: Session) -> Outcome:
    """If the request does not resolve, nothing is done: the command itself then says why."""
    kind = session.plan.scope.situation.command.kind
    resolve = {Kind.PIP: _with_pip, Kind.UV_PIP: _with_uv_pip}.get(kind, _with_uv_project)
    resolution = resolve(session)
    if session.packages.failure:
        raise session.packages.failure
    if resolution is None:
        return Outcome(0, [])
    findings = _misfit(resolution, session)
    if errors(findings):
        return Outcome(1, findings)
    session.console.report(findings)
    session.console.say(
        f"first installing torch {resolution.version}, which the request resolves to"
    )
    return Outcome(session.run(resolution.install, cwd=resolution.cwd), [])


def cuda_of(version: str, evidence: Iterable[str]) -> Version:
    tag = re.search(r"\+cu(\d+)(\d)\b", version)
    pins = (_RUNTIME_PIN.match(text) for text in evidence)
    pin = next(filter(None, pins), None)
    return tuple(map(int, tag.groups())) if tag else numbers(pin[1])[:2] if pin else ()


def _misfit(resolution: Resolution, session: Session) -> list[Finding]:
    scope = session.plan.scope
    cuda, built_for = scope.toolchain.cuda, cuda_of(resolution.version, resolution.evidence)
    subjects = [*scope.subjects, *(met.subject for met in session.packages.met.values())]
    severity = ERROR if any(s.uses_torch and "cuda" in s.needs for s in subjects) else WARNING
    findings = []
    if built_for and cuda:
        for finding in mismatch(scope, f"{resolution.version}, about to be installed,", built_for):
            if finding.severity == ERROR:
                load = load_component(scope, "cuda", lambda v: v[:1] == built_for[:1], built_for)
                fix = load or _torch_first(scope)
                findings.append(finding._replace(severity=severity, fix=fix))
    elif built_for and built_for < (13,) and severity == ERROR:
        message = (
            f"no CUDA toolkit was found, and torch {resolution.version} needs {dotted(built_for)}"
        )
        findings.append(Finding("no-toolkit", ERROR, message, get_cuda(scope, built_for)))
    return apply_overrides(findings, scope.situation.settings)


def _torch_first(scope: Scope) -> Fix:
    """torch's index is asked for torch alone, so that it learns no other package's name."""
    named = scope.situation.request.named("torch")
    if named and named.location:
        return Fix.advice(f"in place of {named.location}, name a torch for this nvcc's CUDA")
    fix = scope.install_torch(named.text if named else "torch", force=True)
    return fix.with_note("then run the command again, without upgrading torch")


def _install_torch(session: Session, pins: dict[str, str]) -> list[str]:
    """The other packages' versions are constraints, so that torch's dependencies fit them too."""
    situation = session.plan.scope.situation
    request, command = situation.request, situation.command
    hashes = {item.name: item.hashes for item in request.wanted if item.hashes}
    lines = {
        name: " ".join([pin, *(f"--hash={value}" for value in hashes.get(name, ()))])
        for name, pin in pins.items()
    }
    torch, constraints = session.folder / "torch.txt", session.folder / "resolved.txt"
    torch.write_text(lines.pop("torch") + "\n")
    constraints.write_text("".join(f"{line}\n" for line in lines.values() if "@ git+" not in line))
    options = split_options(command.arguments)
    kept = [word for name, _, words in options if name in _SHAPES_THE_INSTALL for word in words]
    kept += ["--require-hashes"] * bool(hashes or request.has("--require-hashes"))
    head = [*command.head[:-1], "install"]
    return [*head, *kept, *request.index_options, "-r", str(torch), "-c", str(constraints)]


def pip_report(session: Session, words: list[str], output: list[bytes]) -> list[Table] | None:
    """What pip would install, found without downloading more than it must."""
    situation = session.plan.scope.situation
    assert situation.target is not None
    report = session.folder / "report.json"
    options = ["--dry-run", "--no-build-isolation", "--use-pep517", f"--report={report}"]
    options.append("--use-feature=fast-deps")  # for an index that serves no metadata files
    env = {**session.environment(), "PIP_REQUIRE_VIRTUALENV": "0"}
    env.pop("PIP_PYTHON", None)
    status = session.run(
        [*installer.pip_for(situation.target), "install", *words, *options], env, output
    )
    return list(read_json(report)["install"]) if status == 0 else None


def _with_pip(session: Session) -> Resolution | None:
    situation = session.plan.scope.situation
    general = [
        w
        for n, _, ws in split_options(situation.command.head[1:])
        if n.startswith("--") and n != "--python"
        for w in ws
    ]
    report = pip_report(session, [*general, *arguments.with_usable_extras(situation, [])], [])
    items = {canonical(item["metadata"]["name"]): item for item in report or []}
    if "torch" not in items:
        return None
    metadata = items["torch"]["metadata"]
    pins = {
        name: installer.pinned(item)
        for name, item in items.items()
        if "dir_info" not in item["download_info"] or name == "torch"
    }
    return Resolution(
        metadata["version"], metadata.get("requires_dist", []), _install_torch(session, pins)
    )


def _with_uv_pip(session: Session) -> Resolution | None:
    situation = session.plan.scope.situation
    words = [w for w in arguments.with_usable_extras(situation, []) if w not in ("-q", "--quiet")]
    output: list[bytes] = []
    head = [*situation.command.head, "--dry-run", *isolation_switches(situation)]
    session.run([*head, *words], {**session.environment(), "NO_COLOR": "1"}, output)
    lines = re.findall(r"^ \+ (([\w.-]+)(?:==\S+| @ \S+))", os.fsdecode(b"".join(output)), re.M)
    pins = {canonical(name): pin for pin, name in lines if name == "torch" or "==" in pin}
    if "torch" not in pins:
        return None
    version = pins["torch"].removeprefix("torch==")
    return Resolution(version, list(pins.values()), _install_torch(session, pins))


def _with_uv_project(session: Session) -> Resolution | None:
    """Locks a stand-in for the project: provisional metadata must never reach the real lock."""
    situation = session.plan.scope.situation
    command, project = situation.command, project_folder(situation.command, situation.cwd)
    assert project is not None
    workspace, mirror = workspace_folder(project), session.folder / "mirror"
    _mirror([project, workspace, situation.cwd], mirror)
    own = command.arguments[: uv_option_count(command)]
    options = [
        (n, w)
        for n, _, w in split_options(own)
        if n not in ("--project", "--directory", "--no-build-isolation")
    ]
    words = [word for _, written in options for word in written]
    uv = [command.argv[0], "--project", str(mirror / project.relative_to("/"))]
    venv = workspace / situation.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")
    env = {**session.environment(), "UV_PROJECT_ENVIRONMENT": str(venv)}
    cwd = mirror / situation.cwd.relative_to("/")
    if command.verb == "add":
        session.run([*uv, "add", "--no-sync", "--no-build-isolation", *words], env, [], cwd)
        words = [*situation.request.index_options, "--all-extras", "--all-groups"]
    elif command.verb == "run":
        words = sync_options(tuple(words))
    words = ["--frozen" if word == "--locked" else word for word in words if word != "--inexact"]
    sync = [*uv, "sync", "--inexact", "--no-build-isolation", *words]
    lock = mirror / workspace.relative_to("/") / "uv.lock"
    if "--frozen" not in words:
        session.run([*uv, "lock", "--no-build-isolation", *_lock_options(words)], env, [], cwd)
    locked = read_toml(lock).get("package", []) if lock.exists() else []
    versions = [entry.get("version", "") for entry in locked if entry["name"] == "torch"]
    torch = situation.torch
    if not versions or (torch and torch.pin in versions and len(versions) == 1):
        return None
    others = {entry["name"] for entry in locked} - _closure("torch", locked)
    skip = [f"--no-install-package={name}" for name in sorted(others)]
    install = ["env", f"UV_PROJECT_ENVIRONMENT={venv}", *sync, *skip]
    evidence = [f"{entry['name']}=={entry.get('version')}" for entry in locked]
    if len(versions) > 1:  # only uv knows which one is for this machine
        return Resolution("as the lock file has it", [], install, cwd)
    return Resolution(versions[0], evidence, install, cwd)


def _lock_options(sync_words: list[str]) -> list[str]:
    return [
        word
        for name, _, words in split_options(sync_words)
        if name in _SHAPES_THE_LOCK
        for word in words
    ]


def _closure(name: str, locked: list[Table]) -> set[str]:
    found, pending = {name}, [name]
    for current in pending:
        for entry in (entry for entry in locked if entry["name"] == current):
            groups = [
                entry.get("dependencies", []),
                *entry.get("optional-dependencies", {}).values(),
            ]
            added = {item["name"] for group in groups for item in group} - found
            found |= added
            pending += added
    return found


def _mirror(folders: list[Path], mirror: Path) -> None:
    """The file system as symlinks, with copies of the files that uv writes in `folders`."""
    opened = {parent for folder in folders for parent in (folder, *folder.parents)}
    for folder in sorted(opened):
        stand_in = mirror / folder.relative_to("/")
        stand_in.mkdir(exist_ok=True)
        for entry in folder.iterdir() if os.access(folder, os.R_OK) else ():
            if entry.name in ("pyproject.toml", "uv.lock"):
                shutil.copyfile(entry, stand_in / entry.name)
            elif entry not in opened:
                (stand_in / entry.name).symlink_to(entry)
