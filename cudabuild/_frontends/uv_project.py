"""`uv sync`, `uv add`, `uv run` and `uv lock`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.process import Environ, run_and_capture
from .._host.installed import Distribution, find_distribution
from .._host.torch import Torch
from . import grammars, uv_lock
from .install_command import BUILD_TEXT, add_extras
from .installer import NO_ISOLATION, Installer, UvInProject
from .options import Options
from .protocol import Action, CommandFacts, Runner, Step, TorchResolution
from .request import Activity, Request
from .requirement_files import Requirements
from .uv_common import UvCommand
from .uv_settings import find_project, find_workspace

if TYPE_CHECKING:
    from .uv_prefetch import Rehearsal

_LEAVES_THE_PROJECT_ALONE = ("--no-project", "--isolated", "--dry-run", "--script", "--no-sync")
_ONLY_FOR_RUN = """
    --with --with-editable --with-requirements --env-file --no-env-file --exact --module
""".split()
_SHAPES_THE_LOCK = """
    --python --upgrade --upgrade-package --no-sources --offline --no-index --find-links --index-url
    --index --default-index --extra-index-url --native-tls --system-certs --index-strategy
    --prerelease --resolution --exclude-newer --tls-ca-store --variants-target
""".split()
_NOT_FOR_A_STAND_IN = """
    --project --directory --active --no-build-isolation --link-mode --compile-bytecode --check
""".split()


class UvProjectCommand(UvCommand):
    needs_network = True
    lines_for_job = ("export UV_NO_SYNC=1  # or `uv run` may build an extension without torch",)

    def __init__(
        self,
        program: tuple[str, ...],
        head: tuple[str, ...],
        general: Options,
        arguments: Sequence[str],
        environ: Environ,
        cwd: Path,
    ) -> None:
        self.program, self.argv = program, (*head, *arguments)
        self.head, self._verb, self._words, self._cwd = head, head[-1], arguments, cwd
        if self._verb == "run":  # the rest is the program's
            self._own, _ = grammars.UV_RUN.parse_until_operand(arguments)
        else:
            self._own = grammars.UV_PROJECT.parse(arguments)
        implied = grammars.UV_PROJECT.from_variables(environ)
        requirements = Requirements([*implied, *general, *self._own], environ)
        self.options, self.index_options = requirements.options, requirements.index_options
        self._project = find_project(self.options, environ, cwd)
        syncs = self._verb != "lock" and not self.options.has(*_LEAVES_THE_PROJECT_ALONE)
        request = Request(
            Activity.PACKAGES,
            wanted=tuple(requirements.wanted) if self._project else (),
            project_folder=self._project,
            installs=syncs and self._project is not None,
            uses_index=not self.options.has("--no-index"),
            is_offline=self.options.has("--no-index", "--offline"),
        )
        self.request = self.with_build_settings(request, self._own, environ, cwd)
        # `--with` installs only once the program starts; the mirror has no copy of a member.
        beyond = ("--with", "--with-editable", "--with-requirements")
        is_beyond = self._own.has(*beyond) or (self._verb == "add" and self._own.has("--package"))
        self.can_prefetch = request.installs and not is_beyond and self._fetches_ahead(environ)

    def _venv(self, environ: Environ) -> Path:
        assert self._project is not None
        if self.options.has("--active") and environ.get("VIRTUAL_ENV"):
            return Path(environ["VIRTUAL_ENV"])
        return find_workspace(self._project) / environ.get("UV_PROJECT_ENVIRONMENT", ".venv")

    def find_python(self, environ: Environ) -> Path | None:
        if self._project is None:
            return super().find_python(environ)
        python = self._venv(environ) / "bin/python"
        return python if python.exists() else None

    def installer(self, facts: CommandFacts) -> Installer:
        python, torch, environ = facts.python, facts.torch, facts.environ
        return UvInProject(self.program, python, torch, environ, self.options, self.index_options)

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        if self._verb == "run" and not self.request.installs:
            return [Step(Action.LAUNCH, "run", self.argv)]
        steps = []
        if self._project and facts.python is None:
            create = [*self.program, "venv", f"--directory={find_workspace(self._project)}"]
            create += [f"--python={value}" for value in self.options.values("--python")]
            steps.append(Step(Action.ENVIRONMENT, "make the project's environment", tuple(create)))
        steps.append(Step(Action.BUILD, BUILD_TEXT, self._build_command(facts, notes)))
        if self._verb == "run":
            steps.append(Step(Action.LAUNCH, "run", (*self.head, "--no-sync", *self._words)))
        return steps

    def _build_command(self, facts: CommandFacts, notes: list[str]) -> tuple[str, ...]:
        if self._verb != "run":
            words = add_extras(self._words, self.request.wanted, facts.extras, notes)
            return (*self.head, *words)
        switches = [] if self._own.has("--exact") else ["--inexact"]
        return (*self.head[:-1], "sync", *switches, *self._own.without(*_ONLY_FOR_RUN).words)

    def may_change_torch(self, torch: Torch | None) -> bool:
        return self.request.installs

    def resolve_torch(self, facts: CommandFacts, runner: Runner) -> TorchResolution | None:
        """Lock a stand-in for the project: provisional metadata must never reach the real lock."""
        assert self._project is not None
        workspace = find_workspace(self._project)
        mirror = uv_lock.Mirror(runner.folder / "mirror", [self._project, workspace, self._cwd])
        uv, cwd = [*self.program, "--project", str(mirror.of(self._project))], mirror.of(self._cwd)
        venv = {"UV_PROJECT_ENVIRONMENT": str(self._venv(facts.environ))}
        env = runner.environment() | venv
        options = self._own.without(
            "--project", "--directory", "--no-build-isolation", "--inexact", *_ONLY_FOR_RUN
        )
        if self._verb == "add":
            add = [*uv, "add", "--no-sync", "--no-build-isolation"]
            runner.capture([*add, *options.words], env, cwd)
            options = grammars.UV_PROJECT.parse(
                [*self.index_options.words, "--all-extras", "--all-groups"]
            )
        if not options.has("--frozen", "--locked"):
            lock = [*uv, "lock", "--no-build-isolation"]
            runner.capture([*lock, *options.only(*_SHAPES_THE_LOCK).words], env, cwd)
        locked = uv_lock.read_packages(mirror.of(workspace) / "uv.lock")
        versions = [package.version for package in locked if package.name == "torch"]
        runner.expect([workspace / package.folder for package in locked if package.folder])
        words = ["--frozen" if word == "--locked" else word for word in options.words]
        sync = [*uv, "sync", "--inexact", "--no-build-isolation", *words]
        if versions or facts.torch:
            _scout(sync, locked, facts, runner, cwd)
        if not versions or (facts.torch and versions == [facts.torch.pin]):
            return None
        install = ["env", *(f"{name}={value}" for name, value in venv.items()), *sync]
        install += _only(uv_lock.with_dependencies("torch", locked), locked)
        if len(versions) > 1:  # only uv knows which one is for this machine
            return TorchResolution("", [], install, cwd)
        pins = [f"{package.name}=={package.version}" for package in locked]
        return TorchResolution(versions[0], pins, install, cwd)

    def rehearsal(self, facts: CommandFacts, folder: Path) -> Rehearsal:
        from .uv_prefetch import Rehearsal, list_as_installed

        assert self._project is not None and facts.python is not None
        python, venv = facts.python, folder / "venv"
        create = [
            *self.program,
            "venv",
            "--no-project",
            "--no-cache",
            f"--python={python.executable}",
        ]
        run_and_capture([*create, venv], {**facts.environ, "UV_VENV_SEED": "0"}, timeout=120)
        site = venv / python.site.relative_to(python.prefix)
        list_as_installed(python.site, site)
        workspace = find_workspace(self._project)
        mirror = uv_lock.Mirror(folder / "mirror", [self._project, workspace, self._cwd])
        call = grammars.read_command("uv", self._build_command(facts, [])[len(self.program) :])
        assert call is not None
        options = call.options.without(*_NOT_FOR_A_STAND_IN)
        uv = [*self.program, f"--project={mirror.of(self._project)}"]
        resolve = [*uv, "lock", NO_ISOLATION, *options.only(*_SHAPES_THE_LOCK).words]
        wanted = options.without("--frozen", "--locked", "--no-sources", "--upgrade").words
        if call.verb == "add":
            resolve = [*uv, "add", "--no-sync", NO_ISOLATION, *options.words]
            wanted = [*self.index_options.words, *options.only("--group", "--python").words]
            wanted += [f"--extra={name}" for name in options.values("--optional")]
        return Rehearsal(
            resolve=[] if call.verb == "sync" and options.has("--frozen") else [resolve],
            # Frozen, since during that install all metadata is provisional.
            install=[[*uv, "sync", "--frozen", NO_ISOLATION, *wanted]],
            site=site,
            resolve_variables={"UV_PROJECT_ENVIRONMENT": str(self._venv(facts.environ))},
            install_variables={"UV_PROJECT_ENVIRONMENT": str(venv)},
            cwd=mirror.of(self._cwd),
        )

    def rebuild_command(
        self,
        package: Distribution,
        source: Sequence[str] | None,
        facts: CommandFacts,
        uses_torch: bool = True,
    ) -> Step | None:
        if package.is_from_wheel_file:
            return None
        argv = (*self._build_command(facts, []), f"--reinstall-package={package.name}")
        unisolated = [f"--no-build-isolation-package={package.name}"] if uses_torch else []
        return Step(Action.BUILD, "rebuild", (*argv, *unisolated))


def _only(names: set[str], locked: Sequence[uv_lock.LockedPackage]) -> list[str]:
    others = {package.name for package in locked} - names
    return [f"--no-install-package={name}" for name in sorted(others)]


def _scout(
    sync: Sequence[str],
    locked: Sequence[uv_lock.LockedPackage],
    facts: CommandFacts,
    runner: Runner,
    cwd: Path,
) -> None:
    """Look into the sources that are still to be built, before one's isolation fetches a torch.

    `uv sync` takes no --build-constraint, with which `uv pip` is kept from doing that.
    """
    assert facts.python is not None
    unknown = set()
    for package in locked:
        if package.is_remote_source and not runner.has_ordinary_build(package.name):
            present = find_distribution(package.name, facts.python.path)
            if present is None or present.version != package.version:
                unknown.add(package.name)
    if unknown:
        env = {**runner.environment(), "UV_PROJECT_ENVIRONMENT": str(runner.folder / "scouted")}
        env["UV_PYTHON"] = str(facts.python.executable)
        words = [word for word in sync if word != "--active"]
        runner.scout([*words, *_only(unknown, locked)], env, cwd)
