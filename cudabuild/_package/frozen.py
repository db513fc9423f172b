"""The file that `freeze` writes and `restore` reads. It comes from other people: trust nothing."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from .._core.archs import parse_archs
from .._core.errors import UserError
from .._core.files import LARGEST_SETTINGS, Table, check_format, read_toml, suggest
from .._core.requirements import canonical_name, path_of_url
from .._frontends.frozen_install import INDEX_OPTIONS, NO_INDEX
from .provenance import SWITCHES

INDEX = "index"  # as a source: by its name and version
MOST_EXTENSIONS = 200
_MOST_ITEMS = 200
_LONGEST_TEXT = 2000
_NOTHING: Mapping[str, Any] = MappingProxyType({})
_HEADER = "# Written by `cudabuild freeze`. `cudabuild restore FILE` builds these extensions again."
_WRITE_AGAIN = "write the file again with `cudabuild freeze`"

_PATH = r"(/[\w.~%+=,:@-]*)*"
_HOST = r"\w[\w.-]*(:\d+)?"
_URL = rf"(https?://{_HOST}|file://(?=/)){_PATH}"
_STEP = r"(?!\.\.?(/|$))[\w.][\w.+-]*"  # of a path, and none that leads up
# For each text: what it must match, and an example.
_FORMS = {
    "name": (r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", "flash-attn"),
    "version": (r"\d[\w.!+]*", "2.8.3"),
    "source": (
        rf"{INDEX}|(git\+)?{_URL}|git\+ssh://(\w[\w.-]*@)?{_HOST}{_PATH}",
        f'{INDEX}", "/A/FOLDER" or "git+https://HOST/PROJECT.git',
    ),
    "commit": (r"[0-9a-f]{40}|[0-9a-f]{64}", "0123456789abcdef0123456789abcdef01234567"),
    "subdirectory": (rf"{_STEP}(/{_STEP})*", "csrc/ops"),
    "sha256": (r"[0-9a-f]{64}", "0123456789abcdef" * 4),
    "source_digest": (r"[0-9a-f]{32}", "0123456789abcdef" * 2),
    "found_with": (
        rf"{NO_INDEX}|({'|'.join(INDEX_OPTIONS)})=({_URL}|/.*)",
        f"{INDEX_OPTIONS[0]}=https://HOST/simple",
    ),
    "modules": (rf"(?=\w){_STEP}(/{_STEP})*", "cuda/13.0"),
    "toolchain": (r"\w[\w .!+-]*", "13.0"),
    "variable": (r"[A-Za-z_]\w*", "DS_BUILD_OPS"),
    "key": (r"[\w.-]+", "cmake.build-type"),
}


class Setup(NamedTuple):
    """What an extension was built with."""

    modules: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()
    archs_stated: bool = False  # by the user, and not found or taken for want of any
    toolchain: Mapping[str, str] = _NOTHING  # versions, and the CPU


class Extension(NamedTuple):
    name: str
    version: str
    source: str  # INDEX or a URL
    setup: Setup = Setup()
    commit: str = ""
    subdirectory: str = ""
    sha256: str = ""  # of an archive
    editable: bool = False
    found_with: tuple[str, ...] = ()  # the installer's options that say where indexes are
    source_digest: str = ""  # of an index's sdist, unpacked
    variables: Mapping[str, str] = _NOTHING
    config_settings: Mapping[str, Sequence[str]] = _NOTHING
    settings: Mapping[str, bool] = _NOTHING
    repairs: tuple[str, ...] = ()  # only to compare: each build finds its own

    @property
    def url(self) -> str:
        """Its source as an installer takes it; empty for an index."""
        if self.source == INDEX:
            return ""
        marks = {"sha256": self.sha256, "subdirectory": self.subdirectory}
        fragment = "&".join(f"{name}={value}" for name, value in marks.items() if value)
        at_commit = f"{self.source}@{self.commit}" if self.commit else self.source
        return f"{at_commit}#{fragment}" if fragment else at_commit


def is_module_name(name: str) -> bool:
    return _has_form("modules", name)


def _has_form(form: str, text: str) -> bool:
    return re.fullmatch(_FORMS[form][0], text, re.ASCII) is not None


def read_frozen(path: Path) -> list[Extension]:
    table = read_toml(path, LARGEST_SETTINGS)
    if "format" not in table:
        raise UserError(f"{path} is no frozen environment: it has no `format`", _WRITE_AGAIN)
    if table["format"] == "1":
        table["format"] = 1
    top = _Reader(check_format(table, path), str(path), (*Setup._fields, "extension"))
    setup, listed = top.setup(Setup()), top.tables("extension")
    if len(listed) > MOST_EXTENSIONS:
        raise UserError(f"{path} has more than {MOST_EXTENSIONS} extensions", "split it")
    extensions: dict[str, Extension] = {}
    for number, entry in enumerate(listed, 1):
        extension = read_extension(entry, setup, f"{path}, extension {number}", path.parent)
        if extensions.setdefault(extension.name, extension) is not extension:
            raise UserError(f"{path} names {extension.name} twice", "take one of them out")
    return list(extensions.values())


def read_setup(table: Table, place: str) -> Setup:
    return _Reader(table, place, Setup._fields).setup(Setup())


def read_extension(table: Table, shared: Setup, place: str, folder: Path) -> Extension:
    """`place` is for errors. A source that is a relative path starts at `folder`."""
    source = table.get("source")
    if isinstance(source, str) and re.match(r"(\.{0,2}|~)/|\.$", source) and source.isprintable():
        path = os.path.abspath(folder / os.path.expanduser(source))
        table = {**table, "source": Path(path).as_uri()}
    entry = _Reader(table, place, {*Extension._fields, *Setup._fields} - {"setup"})
    extension = Extension(
        name=canonical_name(entry.text("name", is_needed=True)),
        version=entry.text("version", is_needed=True),
        source=entry.text("source", is_needed=True),
        setup=entry.setup(shared),
        commit=entry.text("commit"),
        subdirectory=entry.text("subdirectory"),
        sha256=entry.text("sha256"),
        editable=entry.switch("editable"),
        found_with=entry.texts("found_with"),
        source_digest=entry.text("source_digest"),
        variables=entry.variables(),
        config_settings=entry.config_settings(),
        settings=entry.settings(),
        repairs=entry.texts("repairs"),
    )
    is_git, is_index = extension.source.startswith("git+"), extension.source == INDEX
    if not path_of_url(extension.source).isprintable():
        raise UserError(f"{place}: its source has an escaped control character", _WRITE_AGAIN)
    if is_git and not extension.commit:
        raise UserError(f"{place}: a git source needs its commit", 'add commit = "FULL HASH"')
    for key, fits in {
        "commit": is_git,
        "sha256": not (is_git or is_index),
        "subdirectory": not is_index,
        "editable": extension.source.startswith("file:"),
        "found_with": is_index,
    }.items():
        if getattr(extension, key) and not fits:
            raise UserError(f"{place}: {key} does not go with this source", "take that line out")
    return extension


class _Reader:
    """Takes checked values from one table."""

    def __init__(self, table: Table, place: str, known: Iterable[str]) -> None:
        self._table, self._place = table, place
        names = list(known)
        for key in table:
            if key not in names:
                raise UserError(f"{place}: unknown key {key!r}", suggest(key[:100], names))

    def _error(self, key: str, value: object, fix: str) -> UserError:
        return UserError(f"{self._place}: {key} cannot be {repr(value)[:200]}", fix)

    def _checked(self, key: str, value: object, form: str = "") -> str:
        if not isinstance(value, str):
            raise self._error(key, value, "write it as text, in quotes")
        text = value.strip()
        if len(text) > _LONGEST_TEXT or not text.isprintable():
            raise self._error(key, value, f"write one line of at most {_LONGEST_TEXT} characters")
        if form in _FORMS and not _has_form(form, text):
            shown = re.sub(r"(?<=://)[^/]*@", "****@", text)
            raise self._error(key, shown, f'write it in the form of "{_FORMS[form][1]}"')
        return text

    def text(self, key: str, is_needed: bool = False) -> str:
        value = self._table.get(key, "")
        if value == "" and is_needed:
            raise UserError(f"{self._place}: the key {key} is missing", _WRITE_AGAIN)
        return "" if value == "" else self._checked(key, value, key)

    def _items(self, key: str, value: object) -> list[Any]:
        items = value if isinstance(value, list) else [value]
        if len(items) > _MOST_ITEMS:
            raise UserError(f"{self._place}: {key} has more than {_MOST_ITEMS} items", _WRITE_AGAIN)
        return items

    def texts(self, key: str) -> tuple[str, ...]:
        items = self._items(key, self._table.get(key, []))
        return tuple(self._checked(key, item, key) for item in items)

    def switch(self, key: str, default: bool = False) -> bool:
        value = self._table.get(key, default)
        if not isinstance(value, bool):
            raise self._error(key, value, "write true or false, without quotes")
        return value

    def tables(self, key: str) -> list[Table]:
        value = self._table.get(key, [])
        if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
            raise self._error(key, value, f"start each with a line [[{key}]]")
        return value

    def _pairs(self, key: str, form: str) -> Iterator[tuple[str, Any]]:
        value = self._table.get(key, {})
        if not isinstance(value, dict):
            raise self._error(key, value, f"write it as {key} = {{ NAME = VALUE }}")
        for name in self._items(key, list(value)):
            yield self._checked(f"a name in {key}", name, form), value[name]

    def variables(self) -> dict[str, str]:
        return {
            name: self._checked(name, str(int(value)) if isinstance(value, int) else value)
            for name, value in self._pairs("variables", "variable")
        }

    def config_settings(self) -> dict[str, Sequence[str]]:
        return {
            name: [self._checked(name, item) for item in self._items(name, value)]
            for name, value in self._pairs("config_settings", "key")
        }

    def settings(self) -> dict[str, bool]:
        given = dict(self._pairs("settings", "key"))
        switches = _Reader(given, f"{self._place}, settings", SWITCHES)
        return {name: switches.switch(name) for name in given}

    def setup(self, shared: Setup) -> Setup:
        """What this table does not say is as in `shared`."""
        own = self._table
        versions = {
            name: self._checked(name, version, "toolchain")
            for name, version in self._pairs("toolchain", "key")
        }
        return Setup(
            modules=self.texts("modules") if "modules" in own else shared.modules,
            archs=self._archs() if "archs" in own else shared.archs,
            archs_stated=self.switch("archs_stated", shared.archs_stated),
            toolchain=versions if "toolchain" in own else shared.toolchain,
        )

    def _archs(self) -> tuple[str, ...]:
        listed = " ".join(map(str, self._items("archs", self._table["archs"])))
        try:
            return tuple(arch.for_torch for arch in parse_archs(self._checked("archs", listed)))
        except ValueError as error:
            raise UserError(f"{self._place}: {error}", 'write archs = ["8.0", "9.0"]') from None


def write_frozen(shared: Setup, extensions: Iterable[Extension], remarks: Iterable[str]) -> str:
    """An extension repeats only those parts of its setup that are not the shared ones."""
    lines = [_HEADER, *(f"# {remark}" for remark in remarks), "format = 1"]
    lines += [f"{key} = {_toml(value)}" for key, value in shared._asdict().items()][:-1]
    lines += ["", "[toolchain]"]
    lines += [f"{_toml_key(name)} = {_toml(value)}" for name, value in shared.toolchain.items()]
    for extension in extensions:
        table = {key: value for key, value in extension._asdict().items() if value}
        del table["setup"]
        table |= {k: v for k, v in extension.setup._asdict().items() if v != getattr(shared, k)}
        lines += ["", "[[extension]]", *(f"{key} = {_toml(value)}" for key, value in table.items())]
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_toml_key(key)} = {_toml(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False)  # for printable texts, TOML is the same


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"\w+", key, re.ASCII) else _toml(key)
