"""Everything that the survey found, in one value."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._config import Config
from .._errors import UserError
from .._knowledge import ComponentKind, components
from .._model import Environ, Target, Torch
from .._recipes import Recipes
from .._settings import Settings
from .._storage import Storage
from .._textfile import nearest
from . import container, machine, modules, slurm, target, torch
from .command import (
    INSTALLERS,
    Command,
    Kind,
    find_python,
    interpreter_at,
    uv_build_settings,
    uv_option_count,
)
from .hints import Hints
from .layouts import Files
from .programs import which
from .request import Request, read_request


@dataclass(frozen=True)
class Situation:
    environ: Environ
    cwd: Path
    config: Config
    storage: Storage
    command: Command
    request: Request
    kinds: Mapping[str, ComponentKind]
    recipes: Recipes
    modules: tuple[modules.Module, ...]
    stale_modules: bool  # inherited from the host by a container
    target: Target | None
    torch: Torch | None
    machine: machine.Machine
    cluster: slurm.Cluster | None
    hints: Hints
    files: Files

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def on_login_node(self) -> bool:
        return self.cluster is not None and not self.cluster.in_job


def survey(
    environ: Environ, cwd: Path, config: Config, storage: Storage, command: Command
) -> Situation:
    kinds = components(config.data_dirs)
    for setting in ("root", "variables"):
        for name in getattr(config.settings, setting).keys() - kinds.keys():
            origin = config.origins[f"{setting}.{name}"]
            raise UserError(f"{origin}: there is no component {name}", nearest(name, kinds))
    files = modules.modulefiles(environ)
    stale = bool(files) and container.is_inside(environ) and not any(map(os.path.exists, files))
    loaded = () if stale else modules.loaded(environ, storage)
    python = _target(environ, cwd, config.settings, command)
    found_torch = torch.find(python, storage) if python else None
    words = (*command.head[1:], *command.arguments[: uv_option_count(command)])
    verbs = {"pip", "-m", command.verb}
    words = tuple(w for index, w in enumerate(words, 1) if index >= command.start or w not in verbs)
    words += tuple(uv_build_settings(command, cwd)) if command.program == "uv" else ()
    is_sync = command.kind is Kind.UV_PIP and command.verb == "sync"
    return Situation(
        environ=environ,
        cwd=cwd,
        config=config,
        storage=storage,
        command=command,
        request=read_request(words if command.kind in INSTALLERS else (), environ, is_sync),
        kinds=kinds,
        recipes=Recipes(config.data_dirs),
        modules=loaded,
        stale_modules=stale,
        target=python,
        torch=found_torch,
        machine=machine.survey(environ),
        cluster=slurm.survey(environ),
        hints=Hints(environ, config, loaded, python, found_torch),
        files=Files(),
    )


def _target(environ: Environ, cwd: Path, settings: Settings, command: Command) -> Target | None:
    builds_for_python = command.kind in (*INSTALLERS, Kind.SETUP)
    if builds_for_python and (program := which(command.argv[0], environ)):
        container.refuse_wrapper(program, command.argv)
    if settings.python:
        return target.probe(interpreter_at(settings.python, environ), environ, command.argv)
    python = find_python(command, environ, cwd)
    try:
        return target.probe(python, environ, command.argv) if python else None
    except UserError:
        if builds_for_python or command.kind is Kind.NONE:
            raise
        return None  # make has no use for the broken Python that happens to be on PATH
