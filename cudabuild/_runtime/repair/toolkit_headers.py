"""A copy of the toolkit's headers whose math functions agree with a newer glibc's.

glibc 2.41 declares sinpi and cospi noexcept, and 2.42 rsqrt; the toolkits of their time do not.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil

from .sources import read_source

_CLASH = re.compile(
    r'exception specification is incompatible with that of previous function\s+"(\w+?)f?"'
    r"\s+\(declared at line\s+\d+\s+of\s+(.+?)/crt/math_functions\.h"
)
_FIRST = "cuda_runtime.h"  # nvcc includes it before all else, and it takes crt/ from beside itself
_HEADERS = ("math_functions.h", "math_functions.hpp")


def find_clashes(diagnostics: str) -> list[tuple[str, str]]:
    """Give each function, and the include folder that declares it without noexcept."""
    return _CLASH.findall(diagnostics)


def mended_folder(include: str, functions: list[str], store: str) -> str:
    """Give a folder that stands in front of `include`, with the mended headers."""
    names = "|".join(functions)
    declaration = rf"(\b(?:double\s+(?:{names})|float\s+(?:{names})f)\([\w ]+\))(?=\s*;|\))"
    texts = {
        name: re.sub(declaration, r"\1 noexcept(true)", read_source(f"{include}/crt/{name}"))
        for name in _HEADERS
    }
    digest = hashlib.sha256(ascii([os.path.realpath(include), texts]).encode()).hexdigest()
    folder = os.path.join(store, digest[:20])
    if not os.path.isdir(folder):
        partial = f"{folder}.{os.urandom(4).hex()}"
        shutil.copytree(f"{include}/crt", f"{partial}/crt", copy_function=shutil.copyfile)
        os.chmod(f"{partial}/crt", 0o755)  # a site's own may be read-only
        shutil.copyfile(f"{include}/{_FIRST}", f"{partial}/{_FIRST}")
        for name, text in texts.items():
            with open(f"{partial}/crt/{name}", "w", encoding="latin-1", newline="") as file:
                file.write(text)
        try:
            os.rename(partial, folder)
        except OSError:  # another compile was first
            shutil.rmtree(partial)
    os.utime(folder)  # pruning goes by the last use
    return folder
