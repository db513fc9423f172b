"""The C++ files of a package that its recipe vouches may be compiled as one."""

from __future__ import annotations

from pathlib import Path

from .._core.process import Environ, is_on
from .recipes import Recipe
from .source_digest import digest_files


def merge_digest(recipe: Recipe, folder: Path) -> str:
    patterns = recipe.merge.get("reads") or [recipe.merge["files"]]
    files = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    return digest_files(folder, files)[:32]


def merge_groups(recipe: Recipe, folder: Path) -> list[list[str]]:
    files = set(map(str, folder.glob(recipe.merge["files"])))
    apart = files & {str(folder / name) for name in recipe.merge.get("apart", [])}
    return [sorted(group) for group in (files - apart, apart) if group]


def mergeable_files(recipe: Recipe, folder: Path, environ: Environ) -> list[list[str]]:
    """Give the groups of files to merge, if this is exactly a source that is vouched for."""
    if not recipe.merge or any(is_on(name, environ) for name in recipe.merge.get("unless", [])):
        return []
    is_vouched_for = merge_digest(recipe, folder) in recipe.merge["digests"]
    return merge_groups(recipe, folder) if is_vouched_for else []
