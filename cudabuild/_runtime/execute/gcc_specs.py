"""Accept the specs files of conda's and Spack's gcc, which change the link and add folders."""

from __future__ import annotations

import os
import re

from .line import NotRepeatable

_COMMENT = re.compile(r"^#.*\n", re.M)
_LAST_INCLUDE = re.compile(r"(?:\A|\n\n)\s*%include(?:_noerr)? +<([^>\n]+)>\s*\Z")
_SECTION = re.compile(r"\*(\w+):(.*)", re.S)
_FOR_THE_LINK = re.compile(r"link\w*|lib|libgcc|startfile|endfile|post_link")
_HEADER_FOLDER = re.compile(r"(?<!\S)-(?:I|isystem|idirafter) ?(/[^\s%{}|\\#]*)(?!\S)")
# gcc lists a -B folder with its own, so the programs in it are known.
_HARMLESS = re.compile(r"(?<!\S)(?:-B ?/[^\s%{}|\\#]*|%\{!fuse-ld\*:-fuse-ld=\w+\})(?!\S)")


def check_specs(files: list[str], built_in: str) -> tuple[list[str], list[str]]:
    """Give the header folders that `files` add, and the files, with those that they may include.

    `built_in` is the output of -dumpspecs. Raises NotRepeatable for any other change to a compile.
    """
    standard = dict(_sections(built_in, "gcc"))
    added: dict[str, str] = {}
    configuring = list(files)
    for path in files:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            text = _COMMENT.sub("", file.read())
        if include := _LAST_INCLUDE.search(text):
            configuring.append(os.path.join(os.path.dirname(files[0]), include[1]))
            text = text[: include.start()]
        for name, body in _sections(text, path):
            if _FOR_THE_LINK.fullmatch(name):
                continue
            usual = standard.get(name)
            if body.startswith("+ "):
                more = f"{added.get(name, '')} {body[2:]}".strip()
            elif usual is not None and f"{body} ".startswith(f"{usual} ".lstrip()):
                more = body[len(usual) :].strip()
            else:
                raise _unknown(path, name)
            if _HARMLESS.sub("", _HEADER_FOLDER.sub("", more)).strip():
                raise _unknown(path, name)
            added[name] = more
    # A trimmed compile preprocesses with the first, and a plain one with the second.
    if added.get("cpp_options", "") != added.get("cc1_options", ""):
        raise _unknown(files[-1], "cc1_options")
    return _HEADER_FOLDER.findall(" ".join(added.values())), list(dict.fromkeys(configuring))


def _sections(text: str, path: str) -> list[tuple[str, str]]:
    found = []
    for paragraph in filter(None, map(str.strip, text.split("\n\n"))):
        section = _SECTION.fullmatch(paragraph)
        if not section:
            raise _unknown(path, paragraph.split()[0])
        found.append((section[1], " ".join(section[2].split())))
    return found


def _unknown(path: str, part: str) -> NotRepeatable:
    return NotRepeatable(f"the specs file {path} changes compiles, in {part}")
