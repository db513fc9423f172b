"""Where the shims keep objects."""

from __future__ import annotations

from .._core.group_cache import OBJECTS_FOLDER
from .._core.process import Environ
from .._core.settings import Settings
from .._core.storage import Storage
from .._core.versions import parse_size
from .._runtime.protocol import ObjectCacheSettings


def object_cache_settings(
    settings: Settings, storage: Storage, environ: Environ
) -> ObjectCacheSettings | None:
    """Return None if the cache is off. CCACHE_DISABLE has turned it off since release 0.1.0."""
    if not settings.object_cache or environ.get("CCACHE_DISABLE"):
        return None
    return ObjectCacheSettings(
        dir=str(storage.common / OBJECTS_FOLDER),
        shared=[f"{folder}/{OBJECTS_FOLDER}" for folder in settings.shared_cache],
        limit=parse_size(settings.cache_size) // 2,  # the other half is for wheels
    )
