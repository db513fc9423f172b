"""Use a precompiled header only for a file that means exactly the same with it."""

from __future__ import annotations

import os

from . import depfile
from .line import NotRepeatable
from .process import AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from .repeatable import Repeatable


def check_meaning(
    job: Repeatable, header: str, environ: Mapping[str, str]
) -> tuple[list[str], bytes]:
    """Preprocess the file with and without the header before it. Raises NotRepeatable.

    Returns all that it reads, and the dependency file of a compile without the header.
    """
    unit = job.unit
    with AnonymousFile() as wanted, AnonymousFile() as listing:
        options = [word for option in job.line.dependency_options for word in option if word]
        if unit.depfile:
            options += ["-MF", wanted.path]
            if "-MT" not in options and "-MQ" not in options:
                options += ["-MQ", unit.output]
        plain = job.preprocess(["-E", "-P", *options], environ)
        # With -E, gcc reads the header's text and not its precompiled form.
        ours = job.preprocess(["-E", "-P", "-include", header, "-MD", "-MF", listing.path], environ)
        if (
            plain.status
            or ours.status
            or plain.stderr
            or _lines(plain.stdout) != _lines(ours.stdout)
        ):
            raise NotRepeatable("the preprocessor gives another text with it, or a warning")
        listed = [path for path in depfile.read(listing.path, "gcc") if path != header]
        made = os.stat(header).st_ctime_ns
        for path in listed[1:]:
            if os.stat(path).st_ctime_ns >= made:
                raise NotRepeatable(f"{path} has changed since it was made")
        return listed, wanted.read()


def _lines(text: bytes) -> list[bytes]:
    return [line for line in map(bytes.strip, text.split(b"\n")) if line]
