"""Our own calls to pip and uv."""

from __future__ import annotations

import importlib.util
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from .._check.scope import Scope
from .._console import Console
from .._errors import UserError
from .._host.binaries import TargetBinaries
from .._model import Environ, Target
from .._package.library_supply import LibrarySupply
from .._plan.steps import NO_TORCH
from .._recipes import is_on
from .._survey.command import Command
from .._survey.installed import direct_requirement, distributions
from .._survey.programs import Answer, ask
from .._survey.situation import Situation
from .._textfile import Table, peek
from .._versions import numbers

SLOW_SECONDS = 4 * 3600
_DRY_RUN_WITHOUT_DOWNLOADS = (25, 3)
# These describe the user's install, and would misdirect one of ours into a private folder.
_NOT_FOR_OUR_INSTALLS = re.compile(
    r"(PIP|UV)_(TARGET|PREFIX|ROOT|USER|PYTHON|NO_DEPS|REQUIRE_HASHES|NO_BUILD_ISOLATION|REPORT"
    r"|REQUIREMENT|EDITABLE|FORCE_REINSTALL|IGNORE_INSTALLED|UPGRADE|CONFIG_SETTINGS|DRY_RUN)"
)


def uses_uv(command: Command) -> bool:
    return command.program == "uv"


def pip_for(target: Target) -> list[str]:
    """A pip that runs in the target: its own if that is recent, else ours."""
    own = distributions(target.path).get("pip")
    spec = importlib.util.find_spec("pip")
    if spec and spec.origin and not (own and numbers(own.version) >= _DRY_RUN_WITHOUT_DOWNLOADS):
        runner = Path(spec.origin).with_name("__pip-runner__.py")
        least = re.search(r"PYTHON_REQUIRES = \((\d+), (\d+)\)", peek(runner))
        if least and target.version >= tuple(map(int, least.groups())):
            return [str(target.python), str(runner)]
    return [str(target.python), "-m", "pip"]


def helper_environment(environ: Environ) -> dict[str, str]:
    kept = {name: v for name, v in environ.items() if not _NOT_FOR_OUR_INSTALLS.fullmatch(name)}
    return {**kept, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def pip_index_options(situation: Situation) -> list[str]:
    """The command's index options, in pip's spelling."""
    renamed = {"--index": "--extra-index-url", "--default-index": "--index-url"}
    renamed["--allow-insecure-host"] = "--trusted-host"
    options = situation.request.index_options
    if not uses_uv(situation.command):
        return options
    both = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--cert", *renamed)
    pairs = [(renamed.get(a, a), b) for a, b in zip(options, options[1:]) if a in both]
    return [word for pair in pairs for word in pair] + ["--no-index"] * ("--no-index" in options)


def install_into(
    folder: Path,
    requirements: Sequence[str],
    situation: Situation,
    env: Environ,
    beside: bool,
    alone: bool = False,
) -> None:
    """Install into a private folder. `beside`: what the target already has counts as there."""
    target, request = situation.target, situation.request
    assert target is not None
    env = helper_environment(env)
    files = request.values("-b", "--build-constraint", "--build-constraints")
    files += (env.get("PIP_BUILD_CONSTRAINT") or env.get("UV_BUILD_CONSTRAINT") or "").split()
    options = [*request.index_options, *(f"--constraint={file}" for file in files)]
    if alone:
        options.append("--no-deps")
    if uses_uv(situation.command):
        install = [situation.command.argv[0], "pip", "install", "--python", str(target.python)]
        if beside:
            options.append(f"--override={_write(folder, NO_TORCH)}")
    else:
        install = [*pip_for(target), "install", "--no-user", "--no-compile"]
        if beside:
            torch = situation.torch
            pin = _write(folder, f"torch=={torch.pin}" if torch and torch.pin else "")
            dry = [*install, "--dry-run", "-q", "--report=-", "--break-system-packages", f"-c{pin}"]
            report = _checked(ask([*dry, *options, *requirements], env, SLOW_SECONDS), requirements)
            requirements = [pinned(item) for item in json.loads(report)["install"]]
            options.append("--no-deps")
    if requirements:
        command = [*install, "--target", str(folder), "--upgrade", *options, *requirements]
        _checked(ask(command, env, SLOW_SECONDS), requirements)


def index_options_of_variables(situation: Situation) -> list[str]:
    """Give the options that the installer's variables stand for."""
    prefix = "UV_" if uses_uv(situation.command) else "PIP_"
    options = []
    for name in ("index-url", "default-index", "extra-index-url", "index", "find-links"):
        values = situation.environ.get(prefix + name.upper().replace("-", "_"), "")
        options += [f"--{name}={value}" for value in re.findall(r"[^\s,]+", values)]
    if is_on(f"{prefix}NO_INDEX", situation.environ):
        options.append("--no-index")
    return options


def library_supply(scope: Scope, console: Console) -> LibrarySupply:
    situation, target = scope.situation, scope.situation.target
    assert target is not None

    def fetch(folder: Path, requirement: str) -> None:
        install_into(folder, [requirement], situation, situation.environ, beside=False, alone=True)

    is_for_user = situation.request.has("--user") or not os.access(target.site, os.W_OK)
    return LibrarySupply(
        site=target.user_site if is_for_user and target.user_site else target.site,
        binaries=TargetBinaries(target, situation.torch, situation.environ),
        toolchain=scope.toolchain,
        kinds=situation.kinds,
        fetch=fetch if situation.settings.add_libraries else None,
        say=console.say,
    )


def _write(folder: Path, line: str) -> Path:
    path = folder.with_name(f"{folder.name}-torch.txt")
    path.write_text(line + "\n")
    return path


def _checked(answer: Answer, requirements: Sequence[str]) -> str:
    if answer.status:
        said = "\n  ".join(answer.err.strip().splitlines()[-6:])
        raise UserError(
            f"cannot install {' '.join(requirements)}:\n  {said}",
            "on a node with no network, use `cudabuild submit` or give --find-links",
            status=1,
        )
    return answer.out


def pinned(item: Table) -> str:
    """The requirement for one entry of pip's installation report."""
    name, version = item["metadata"]["name"], item["metadata"]["version"]
    if not item.get("is_direct"):
        return f"{name}=={version}"
    return direct_requirement(name, item["download_info"])
