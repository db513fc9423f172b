"""Describe the extensions of an environment, from their stamps and the installer's records."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import NamedTuple

from .._core.errors import UserError
from .._core.files import Table
from .._core.log import logging_errors
from .._core.masking import Masker
from .._host.elf import SharedLibrary
from .._host.installed import Distribution, list_distributions
from .._package import frozen
from .._package.frozen import INDEX, Extension, Setup
from .._package.provenance import describe_setup, public_url, without_secrets
from .survey import Survey

_log = logging.getLogger(__name__)


class Frozen(NamedTuple):
    setup: Setup
    extensions: list[Extension]  # in the order in which they were installed
    remarks: list[str]


def freeze(survey: Survey) -> Frozen:
    python, torch = survey.toolchain.python, survey.toolchain.torch
    if python is None:
        raise UserError("there is no Python on PATH", "activate the environment, or give --python")
    extensions, remarks = [], []
    for package in sorted(list_distributions(python.path).values(), key=_install_time):
        if not package.stamp:
            if _has_own_gpu_code(package):
                remarks.append(f"{package.name} is left out: cudabuild has built no wheel of it")
            continue
        try:
            extension = describe_extension(package, survey)
        except UserError as error:
            remarks.append(f"{package.name} is left out: {error.cause}")
            continue
        extensions.append(extension)
        if extension.source.startswith(("file:", "git+file:")):
            remarks.append(_remark_on_local_source(extension))
        built_for = package.stamp.get("torch")
        if built_for and torch and built_for != torch.version:
            remarks.append(f"{package.name} was built for another torch than the one installed")
    return Frozen(extensions[-1].setup if extensions else setup_of(survey), extensions, remarks)


def _install_time(package: Distribution) -> float:
    return package.info.lstat().st_mtime


def _has_own_gpu_code(package: Distribution) -> bool:
    for path in package.shared_library_files if package.is_built_locally else ():
        with logging_errors(_log, f"reading {path}", OSError, ValueError):
            if SharedLibrary(path).gpu_code():
                return True
    return False


def _remark_on_local_source(extension: Extension) -> str:
    if extension.commit:
        return (
            f"{extension.name}'s commit is known only in {extension.source}: push it, to share it"
        )
    return f"{extension.name} is at no commit, and will be built from {extension.source} as it is"


def setup_of(survey: Survey) -> Setup:
    """Give what a build would use now."""
    table = describe_setup(survey.toolchain, survey.call.environ)
    return frozen.read_setup(_with_valid_modules(table), "this toolchain")


def _with_valid_modules(table: Table) -> Table:
    """One that was loaded by its file's path is nobody else's to load."""
    return {**table, "modules": list(filter(frozen.is_module_name, table["modules"]))}


def describe_extension(package: Distribution, survey: Survey) -> Extension:
    """Raises UserError if that cannot be done, in a form that `restore` would take."""
    masker, stamp = survey.call.console.masker, package.stamp
    try:
        built = dict(stamp.get("built_with") or _as_far_as_known(stamp, survey))
        source = _source(package, built, survey)
        if without_secrets(source, masker) != source:
            raise UserError("the address of its source holds a secret", "")
        table = {
            "name": package.name,
            "version": package.version,
            **source,
            **_with_valid_modules({key: built[key] for key in Setup._fields}),
            **_choices(built, masker),
            "repairs": list(map(masker.text, stamp.get("repairs", ()))),
        }
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"its stamp is damaged ({error!r})", "") from None
    return frozen.read_extension(table, Setup(), "in its stamp", Path("/"))


def _choices(built: Table, masker: Masker) -> Table:
    keys = ("variables", "config_settings", "settings")
    return {key: without_secrets(built.get(key, {}), masker) for key in keys}


def _as_far_as_known(stamp: Table, survey: Survey) -> Table:
    """The stamp of release 0.1.0 names no modules, so those that are loaded now stand in."""
    versions = {name: stamp[name] for name in ("torch", "cuda") if stamp.get(name)}
    return {
        "modules": list(setup_of(survey).modules),
        "archs": stamp.get("archs", []),
        "archs_stated": True,
        "toolchain": versions,
        "variables": stamp.get("variables", {}),
    }


def _source(package: Distribution, built: Table, survey: Survey) -> Table:
    noted, tree = package.direct_url, built.get("tree")
    if "vcs_info" in noted:
        source = f"{noted['vcs_info']['vcs']}+{public_url(noted['url'])}"
        commit, below = noted["vcs_info"]["commit_id"], noted.get("subdirectory", "")
        return {"source": source, "commit": commit, "subdirectory": below}
    if tree and "url" in tree:
        source, below = f"git+{tree['url']}", tree["subdirectory"]
        return {"source": source, "commit": tree["commit"], "subdirectory": below}
    if folder := package.source_folder:
        return {"source": folder.as_uri(), "editable": bool(package.editable_folder)}
    if noted:
        hashes = noted.get("archive_info", {}).get("hashes", {})
        marks = {"sha256": hashes.get("sha256", ""), "subdirectory": noted.get("subdirectory", "")}
        return {"source": public_url(noted["url"]), **marks}
    # Only a name that is known to be on an index goes to one: a stranger may have taken it there.
    if tree is None and built.get("found_with") is not None:
        found = {"found_with": built["found_with"], "source_digest": built["source_digest"]}
        return {"source": INDEX, **found}
    recipe = survey.recipes.named(package.name, package.version)
    if tree is None and recipe and survey.recipes.is_shipped(package.name) and not recipe.source:
        return {"source": INDEX}
    raise UserError("nothing records where it came from", "")
