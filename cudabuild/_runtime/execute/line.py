"""A compile's command line, once each of its options is known to be safe.

A safe option shapes the object or the diagnostics. It makes the compiler read nothing but headers,
and write nothing but the object and the dependency file.
"""

from __future__ import annotations


class NotRepeatable(Exception):
    """Says why a compile cannot be cached, or done on another node."""


class Line:
    """What the tables of options found in one command."""

    def __init__(self) -> None:
        self.options: list[tuple[str, str]] = []  # those that shape the object, with their values
        self.dependency_options: list[tuple[str, str]] = []  # those that shape the dependency file
        self.preprocessing: list[str] = []  # the words without output and dependency options
        self.folders: list[str] = []  # that it adds to the search for headers
        self.forced_headers: list[str] = []
        self.macros: list[str] = []
        self.search_flags: list[str] = []  # those that change the host compiler's own folders
        self.skips_system_headers = False  # in its dependency file
        self.is_native = False  # it is for this machine's CPU
        self.has_device_debug = False
        self.is_relocatable = False  # its device code is linked later

    def add_folder(self, folder: str) -> None:
        if folder == "-" or folder.startswith(("=", "$SYSROOT")):
            raise NotRepeatable(f"the header folder {folder} has a special meaning")
        self.folders.append(folder)


def unknown_option(word: str) -> NotRepeatable:
    return NotRepeatable(f"{word} is not known to be safe")
