"""The seeded state machine: which steps a user takes, and how a step is written.

A step maps names to their new values, with "" for a deleted file. Its `then` says what else the
user does before the rebuild.
"""

import random
from pathlib import PurePosixPath
from typing import NamedTuple

from differential import build_project as project

CLEAN, WIPE, KEEP_TIMES = "clean", "wipe", "keep-times-and-clean"
_DIGITS = "012"  # few, so that states come back and the cache is hit
_STEPS, _CMAKE_STEPS, _CUDA_STEPS = 56, 32, 24


class Walk(NamedTuple):
    system: str
    cuda: bool
    steps: list

    @property
    def project(self):
        return f"{self.system}+cuda" if self.cuda else self.system


def parse_walk(project_name, texts):
    system, _, cuda = project_name.partition("+")
    return Walk(system, bool(cuda), [parse_step(text) for text in texts])


def parse_step(text):
    step = {}
    known = {**project.CHOICES, "then": (CLEAN, WIPE, KEEP_TIMES)}
    for word in text.split():
        name, equals, value = word.partition("=")
        if not equals or ("/" not in name and value not in known.get(name, ())):
            raise ValueError(f"{word} is neither FOLDER/FILE=DIGIT nor one of {known}")
        step[name] = value
    return step


def format_step(step):
    return " ".join(f"{name}={value}" for name, value in step.items())


def apply(state, step):
    return {name: value for name, value in (state | step).items() if value and name != "then"}


def walk_of(seed, length=None):
    """The seed chooses the build system, and every fifth has CUDA. Step 1 is the first build."""
    cuda = seed % 5 == 4
    user = _User(random.Random(seed), cuda)
    system = project.SYSTEMS[seed % len(project.SYSTEMS)]
    if length is None:
        length = _CUDA_STEPS if cuda else _CMAKE_STEPS if system.startswith("cmake") else _STEPS
    steps = [{}, *(user.next_step() for _ in range(length - 1))]
    return Walk(system, cuda, steps)


class _User:
    def __init__(self, chance, cuda):
        self._chance = chance
        self._state = project.first_state(cuda)
        self._history = [self._state]
        self._last_touched = []
        if cuda:
            self._actions = {
                lambda: self._change(["arch"]): 7,
                lambda: self._change(["NVCC_APPEND_FLAGS", "module", "CPATH"]): 4,
                lambda: self._change(["depfiles", "gencode", "paths"]): 2,
                lambda: self._edit([project.KERNEL, project.DEVICE_HEADER]): 2,
                lambda: self._edit([*project.MODULE_HEADERS, "include/config.h"]): 1,
                lambda: self._add_or_delete(["src/config.h"]): 1,
                lambda: self._change(["checkout"]): 0.5,
                lambda: {"then": CLEAN}: 1,
                self._go_back: 3,
            }
            return
        special = [project.BLOB, project.GENERATOR_INPUT, project.PRECOMPILED]
        in_c = [name for name in project.OPTIONS if name != "gencode"]
        self._actions = {
            lambda: self._edit(self._files()): 10,
            lambda: self._edit(special): 6,
            lambda: self._edit(self._last_touched): 4,
            lambda: self._edit(self._files()) | {"then": KEEP_TIMES}: 2,
            lambda: self._add_or_delete(special): 5,
            lambda: self._add_or_delete(project.SOURCES): 2,
            self._add_header: 8,
            self._delete_header: 3,
            self._move: 4,
            lambda: self._change(in_c): 12,
            lambda: self._change(["CPATH", "LD_RUN_PATH", "module"]): 6,
            lambda: self._change(["arch"]): 1,
            lambda: self._change(["checkout"]): 3,
            lambda: {"error": "yes"}: 1,
            lambda: {"then": CLEAN}: 4,
            lambda: {"then": WIPE}: 1,
            self._go_back: 7,
        }

    def next_step(self):
        step = {}
        while not step:
            (action,) = self._chance.choices(list(self._actions), self._actions.values())
            step = action()
        if self._state["error"] == "yes":
            step["error"] = "no"
        self._state = apply(self._state, step)
        if self._state["error"] == "no":
            self._history.append(self._state)
        self._last_touched = [name for name in step if "/" in name] or self._last_touched
        return step

    def _files(self):
        return sorted(name for name in self._state if "/" in name)

    def _other_value(self, name, values):
        return {name: self._chance.choice([v for v in values if v != self._state.get(name)])}

    def _change(self, names):
        name = self._chance.choice(names)
        return self._other_value(name, project.CHOICES[name])

    def _edit(self, names):
        present = [name for name in names if name in self._state]
        return self._other_value(self._chance.choice(present), _DIGITS) if present else {}

    def _add_or_delete(self, names):
        name = self._chance.choice(names)
        return {name: "" if name in self._state else "0"}

    def _add_header(self):
        (name,) = self._chance.choices(project.HEADER_NAMES, [3, 3, 1, 1])
        return self._other_value(f"{self._chance.choice(project.HEADER_FOLDERS)}/{name}", _DIGITS)

    def _movable_headers(self):
        names = [name for name in self._files() if name.endswith(project.HEADER_NAMES)]
        return [name for name in names if name not in project.FALLBACK_HEADERS]

    def _delete_header(self):
        names = self._movable_headers()
        return {self._chance.choice(names): ""} if names else {}

    def _move(self):
        names = [*self._movable_headers(), *(n for n in project.SOURCES if n in self._state)]
        if not names:
            return {}
        old = self._chance.choice(names)
        folders = ("src", "src/sub") if old in project.SOURCES else project.HEADER_FOLDERS
        new = f"{self._chance.choice(folders)}/{PurePosixPath(old).name}"
        return {} if new == old else {old: "", new: self._state[old]}

    def _go_back(self):
        """As `git checkout` does: the files and settings of an earlier state, in this checkout."""
        earlier = self._chance.choice(self._history[-8:]) | {"checkout": self._state["checkout"]}
        names = sorted({*earlier, *self._state})
        return {n: earlier.get(n, "") for n in names if earlier.get(n) != self._state.get(n)}
