"""Checksums, and the files that they are taken of."""

from __future__ import annotations

import os
import stat

from ..rewrite import light_json as json
from .line import NotRepeatable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hashlib import blake2b
else:
    try:
        from _blake2 import blake2b  # hashlib spends milliseconds on loading OpenSSL
    except ImportError:
        from hashlib import blake2b

DIGEST_LENGTH = 40


def digest_bytes(content: bytes) -> str:
    return blake2b(content, digest_size=DIGEST_LENGTH // 2).hexdigest()


def digest_value(value: object) -> str:
    return digest_bytes(json.dumps(value, sort_keys=True).encode())


def read_regular_file(path: str) -> bytes:
    """Read a file. A pipe or a device is not even opened, since that would take from it."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise NotRepeatable(f"{path} is no regular file")
    with open(path, "rb", buffering=0) as file:
        return file.read()
