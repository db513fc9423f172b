"""Where a setting, a component or a compiler came from."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class Source(Enum):
    SITE_FILE = "site file"
    USER_FILE = "user file"
    PROJECT_FILE = "project file"
    SETTING_VARIABLE = "setting variable"  # CUDABUILD_*
    FLAG = "flag"
    VARIABLE = "variable"  # any other that no module set
    MODULE = "module"
    SEARCH = "search"  # a place where cudabuild looks by itself


@dataclass(frozen=True)
class Origin:
    source: Source
    name: str  # of the file and line, variable, flag, module or place
    variable: str = ""  # the one through which a module gave it

    @staticmethod
    def of_variable(name: str, set_by_module: str | None = None) -> Origin:
        if set_by_module:
            return Origin(Source.MODULE, set_by_module, name)
        return Origin(Source.VARIABLE, name)

    @staticmethod
    def of_search(place: str) -> Origin:
        return Origin(Source.SEARCH, place)

    @property
    def is_file(self) -> bool:
        return self.source in (Source.SITE_FILE, Source.USER_FILE, Source.PROJECT_FILE)

    @property
    def module(self) -> str | None:
        return self.name if self.source is Source.MODULE else None

    def __str__(self) -> str:
        if self.source in (Source.SETTING_VARIABLE, Source.FLAG, Source.SEARCH):
            return self.name
        text = f"{self.source.value} {self.name}"
        return f"{text} ({self.variable})" if self.variable else text


DEFAULT = Origin.of_search("default")
