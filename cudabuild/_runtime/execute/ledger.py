"""Which choices each object was made with, so that other choices put it out of date.

A file is put out of date by a time before its source's, which make, ninja and setuptools all
understand. It gets its own time back once the choices are the same again. The ledgers lie in the
state folder, in a tree that mirrors the build folders; a line replaces earlier ones for its file.
"""

from __future__ import annotations

import os

from ..rewrite import light_json as json
from ..rewrite.record import Record
from ..rewrite.search_paths import is_inside
from . import file_notes, holders, ninja_log
from .choices import BY_COMMAND, BY_TOOL, FOR_LINKS, LISTING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    from .choices import Choices

VISITED = "built-folders"  # in a session's folder: where its command has built, NUL after each
_TREE = "ledgers-v1"
_NAME = ".ledger"
_SECOND = 10**9
_SPARE_LINES = 1000


class Entry(Record):
    output: str
    choices: dict[str, Choices]  # by who saw them; only those that bear on this file
    oldest_input: int  # as all times here, in nanoseconds
    is_narrowed: bool = False  # or for a debugger: a plain build must not take it for its own
    sources: Sequence[str] = ()
    objects: Sequence[str] = ()  # that a link reads, or that the file was found to hold
    marks: Sequence[str] = ()  # by which its code is known in other files, once it is deleted
    marked_at: int = 0
    is_traced: bool = False  # it is deleted, and the files that hold it have entries
    own_time: int = 0  # with `early_time`, set while the file is out of date by our doing
    early_time: int = 0
    is_reported: bool = False

    @property
    def is_link(self) -> bool:
        return FOR_LINKS[0] in self.choices[BY_COMMAND]

    @property
    def written_at(self) -> int:
        """0 for a file that is gone."""
        time = _modified(self.output)
        return time and (self.own_time or time)


class Ledgers:
    """All methods may raise OSError."""

    def __init__(self, stores: Sequence[str]) -> None:
        self._tree = os.path.join(os.path.dirname(stores[0]), _TREE)

    def add(self, entry: Entry, began_in: str) -> None:
        """`began_in`: the folder in which the build began, if it has one."""
        folder = os.path.dirname(entry.output)
        self._append(folder, vars(entry))
        if began_in and not is_inside(folder, [began_in]):
            self._append(began_in, {"see": folder})

    def add_marks(self, entry: Entry) -> None:
        """For an object that has just been written."""
        marks = holders.marks_of_object(entry.output)
        self._update(entry, entry.replace(marks=marks, marked_at=_modified(entry.output)))

    def compare(self, folder: str, viewer: str, now: dict[str, Choices]) -> tuple[int, list[str]]:
        """Put what was made with other choices out of date, and all else back as it was.

        Returns how many files that is news for, and the subjects in which the choices differ.
        """
        entries = self.read_below([folder]) or self._recover(folder)
        unlisted = _find_unlisted(entries) if now[viewer].get(LISTING) else set()
        stale = [entry for entry in entries if _differences(entry, now[viewer], viewer, unlisted)]
        entries = self._with_holders(entries, stale, [folder])
        floor = min((entry.oldest_input for entry in entries), default=0)
        own = {
            entry.output: _differences(entry, now[viewer], viewer, unlisted) for entry in entries
        }
        count, subjects, after = 0, set[str](), []
        for entry in entries:
            # A binary goes with its objects, at which setuptools does not look.
            differing = own[entry.output].union(*(own.get(name, ()) for name in entry.objects))
            if not differing:
                choices = dict(entry.choices)
                if viewer == BY_TOOL:  # which has the last word
                    choices[BY_COMMAND] = {name: now[BY_COMMAND][name] for name in choices[viewer]}
                after.append(_restore(entry).replace(choices=choices))
                self._update(entry, after[-1])
                continue
            changed = _put_out_of_date(entry, floor)
            if changed.early_time >= max(entry.oldest_input, 1) and os.path.exists(entry.output):
                os.unlink(entry.output)  # no time is early enough for a source of 1970
            if changed.early_time and not entry.is_reported:
                count, subjects = count + 1, subjects | differing
            after.append(changed.replace(is_reported=bool(changed.early_time)))
            self._update(entry, after[-1])
        _tell_ninja(entries, after)
        return count, sorted(subjects)

    def leave(
        self, folders: Sequence[str], trees: Sequence[str], hides_narrowed: bool
    ) -> list[str]:
        """Leave only narrowed files out of date, for the plain command.

        `trees`: those of `folders` that have a build system.
        Returns the files that we said would be rebuilt, and that were not.
        """
        entries = self.read_below(folders)
        passed_over = [e.output for e in entries if e.is_reported and _modified(e.output)]
        deleted = [e for e in entries if e.is_narrowed and not _modified(e.output)]
        entries = self._with_holders(entries, deleted, trees)
        narrowed = {entry.output for entry in entries if entry.is_narrowed and hides_narrowed}
        floor = min((entry.oldest_input for entry in entries), default=0)
        after = []
        for entry in entries:
            if entry.output in narrowed or _is_trusted_without_objects(entry, narrowed):
                changed = _put_out_of_date(entry, floor).replace(is_reported=False)
            else:
                changed = _restore(entry)
            after.append(changed)
            self._update(entry, changed)
            file_notes.attach(entry.output, json.dumps(vars(changed)).encode())
        _tell_ninja(entries, after)
        for folder in folders if entries else ():
            file_notes.mark_folder(folder)
        return sorted(passed_over)

    def _with_holders(
        self, entries: list[Entry], objects: list[Entry], trees: Sequence[str]
    ) -> list[Entry]:
        """Enter each file that holds one of `objects` as a link of it, made with its choices."""
        objects = [entry for entry in objects if not (entry.is_traced or entry.objects)]
        if not (objects and trees):
            return entries
        by_mark = {holders.STAMP: objects[:1]}
        for entry in objects:
            for mark in _marks(entry):
                by_mark.setdefault(mark, []).append(entry)
        since = min(entry.marked_at or entry.oldest_input for entry in objects)
        by_path = {entry.output: entry for entry in entries}
        for entry in objects:
            by_path[entry.output] = entry.replace(is_traced=not _modified(entry.output))
        for path, marks in holders.find_holders(trees, set(by_mark), since):
            for held in (entry for mark in marks for entry in by_mark[mark]):
                if held.output != path:
                    by_path[path] = _as_holder(path, by_path.get(path), held)
        before = {entry.output: entry for entry in entries}
        for path, entry in by_path.items():
            if entry != before.get(path):
                self.add(entry, "")
        return list(by_path.values())

    def _recover(self, folder: str) -> list[Entry]:
        """Make the ledgers again from the notes on the files."""
        for path, note in file_notes.find_below(folder):
            try:
                entry = Entry.from_dict(json.loads(note))
            except (ValueError, TypeError):  # of another release
                continue
            if os.path.basename(entry.output) == os.path.basename(path):
                self.add(entry.replace(output=path), "")
        return self.read_below([folder])

    def _notice_rewrite(self, entry: Entry) -> Entry:
        """Allow for a file that we put out of date, and that was then made without our shims."""
        if not entry.early_time or _modified(entry.output) in (0, entry.early_time):
            return entry
        # If it was made so in a build of ours, it always will be, and no choice bears on it.
        choices = {BY_COMMAND: {}, BY_TOOL: {}} if entry.is_reported else entry.choices
        changed = Entry(output=entry.output, choices=choices, oldest_input=entry.oldest_input)
        self._update(entry, changed)
        return changed

    def _update(self, entry: Entry, changed: Entry) -> None:
        if changed != entry:
            self._append(os.path.dirname(entry.output), vars(changed))

    def _path(self, folder: str) -> str:
        return f"{self._tree}{folder}/{_NAME}"

    def _append(self, folder: str, line: dict[str, Any]) -> None:
        path = self._path(folder)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab", buffering=0) as file:
            # The line break comes first, so that a line cut short by a crash spoils no other.
            file.write(b"\n" + json.dumps(line).encode())

    def read_below(self, roots: Iterable[str]) -> list[Entry]:
        """Give the entries of these build folders."""
        pending = [
            mirror[len(self._tree) :]
            for root in roots
            for mirror, _, names in os.walk(self._tree + root)
            if _NAME in names
        ]
        entries, seen = [], set()
        while pending:
            folder = pending.pop()
            if folder in seen:
                continue
            seen.add(folder)
            for line in self._read(folder):
                if "see" in line:
                    pending.append(line["see"])
                else:
                    entries.append(self._notice_rewrite(Entry.from_dict(line)))
        return entries

    def _read(self, folder: str) -> list[dict[str, Any]]:
        """Give the lines that count. Drop the ledger of a folder that is gone."""
        path = self._path(folder)
        try:
            if not os.path.isdir(folder):
                os.unlink(path)
                os.removedirs(os.path.dirname(path))
            with open(path, "rb") as file:
                texts = file.read().split(b"\n")
        except OSError:  # there is none, or the mirror of the folder holds others
            return []
        lines = {}
        for text in texts:
            try:
                line = json.loads(text)
            except ValueError:  # empty, or cut short
                continue
            lines[line.get("see") or line["output"]] = line
        if len(texts) > 2 * len(lines) + _SPARE_LINES:
            with open(f"{path}.{os.getpid()}", "w", encoding="ascii") as shorter:
                shorter.write("\n".join(map(json.dumps, lines.values())))
            os.replace(shorter.name, path)
        return list(lines.values())


def resolve(file: str) -> str:
    """Give the path by which a ledger knows a file."""
    folder, name = os.path.split(file)
    return os.path.join(os.path.realpath(folder) if folder else os.getcwd(), name)


def note_visit(session: str, folder: str) -> None:
    if session:
        with open(os.path.join(session, VISITED), "ab", buffering=0) as file:
            file.write(os.fsencode(folder) + b"\0")


def _tell_ninja(before: list[Entry], after: list[Entry]) -> None:
    early = {entry.output: entry.early_time for entry in after if entry.early_time}
    restored = {
        entry.output: (entry.early_time, entry.own_time)
        for entry in before
        if entry.early_time and entry.output not in early
    }
    ninja_log.follow(early, restored)


def _find_unlisted(entries: list[Entry]) -> set[str]:
    """Only a compile tells its line, so a source that is not listed yet is compiled again."""
    from .compile_commands import find_unlisted

    return find_unlisted({source for entry in entries for source in entry.sources})


def _differences(entry: Entry, now: Choices, viewer: str, unlisted: set[str]) -> set[str]:
    differing = {name for name, value in entry.choices[viewer].items() if now[name] != value}
    return differing if unlisted.isdisjoint(entry.sources) else {*differing, LISTING}


def _marks(entry: Entry) -> Sequence[str]:
    return (
        entry.marks
        or holders.marks_of_object(entry.output)
        or [holders.mark_for_name(entry.output)]
    )


def _as_holder(path: str, known: Entry | None, held: Entry) -> Entry:
    if known is None:
        known = Entry(output=path, choices=held.choices, oldest_input=held.oldest_input)
    elif known.marks:  # an object of its own, with the same code
        return known
    return known.replace(
        choices={who: {**held.choices[who], **own} for who, own in known.choices.items()},
        objects=sorted({*known.objects, held.output}),
        oldest_input=min(known.oldest_input, held.oldest_input),
    )


def _is_trusted_without_objects(link: Entry, narrowed: set[str]) -> bool:
    """setuptools compares a binary with its sources; so does make once it has deleted objects."""
    linked = narrowed.intersection(link.objects)
    return bool(linked) and ("/lib.linux-" in link.output or not all(map(os.path.exists, linked)))


def _modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:  # cleaned away
        return 0


def _set_modified(path: str, time: int) -> int:
    """Return the time as the file system has rounded it."""
    os.utime(path, ns=(os.stat(path).st_atime_ns, time))
    return _modified(path)


def _put_out_of_date(entry: Entry, floor: int) -> Entry:
    time = _modified(entry.output)
    if entry.early_time or not time:
        return entry
    # Each build gets another time: rsync and `cmake --install` take equal times for equal files.
    early = max(_SECOND, floor - (2 + time // _SECOND % 600) * _SECOND)
    return entry.replace(own_time=time, early_time=_set_modified(entry.output, early))


def _restore(entry: Entry) -> Entry:
    if entry.early_time and _modified(entry.output):
        _set_modified(entry.output, entry.own_time)
    return entry.replace(own_time=0, early_time=0, is_reported=False)
