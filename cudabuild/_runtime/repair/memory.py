"""What the failed compiles of one project have taught, so that later ones need not fail."""

from __future__ import annotations

import json
import os

from ..rewrite.record import Record


class Lesson(Record):
    rule: str = ""  # the name of one, for every file that it fits
    name: str = ""  # or a name, and the header that it needs
    header: str = ""
    function: str = ""  # or a function of glibc's, and the toolkit's folder that clashes with it
    folder: str = ""
    file: str = ""  # or a source, and what ptxas said of its GPUs
    content: str = ""  # a checksum of its own files, since an edit may change that
    specific: int = 0  # the GPU whose own instructions it uses
    least: int = 0  # the oldest GPU that has its instructions
    below: int = 0  # the first GPU that no longer has them


def recall(path: str) -> list[Lesson]:
    """The file has one JSON object a line. A line that is damaged, or newer, costs a retry."""
    lessons = []
    try:
        with open(path, "rb") as file:
            lines = file.readlines()
    except OSError:
        return []
    for line in lines:
        try:
            values = json.loads(line)
            if values["format"] == 1 and (lesson := Lesson.from_dict(values)) not in lessons:
                lessons.append(lesson)
        except (ValueError, KeyError, TypeError):
            continue
    return lessons


def remember(path: str, lessons: list[Lesson]) -> None:
    """Raises OSError."""
    known = recall(path)
    new = [json.dumps({"format": 1, **vars(one)}) + "\n" for one in lessons if one not in known]
    if new:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a", encoding="utf-8") as file:
            file.write("".join(new))
