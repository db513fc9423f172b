"""How long a build's files will take: which to start next, and the time that is left.

A file takes its guess times a log-normal factor. The factors are fitted to the files of this build,
with a share for each word in their names, since `bwd` or `split` tells more of a generated kernel
than its text does. The first files to finish are the short ones, so those that still run count
too: each is known to take at least as long as it has run.
"""

from __future__ import annotations

import heapq
import math
import os
import random
import re
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, mean

_NORMAL = NormalDist()
_SHORTEST = 0.01  # seconds
# How far a logarithm is expected to be off, before anything has been seen.
_SPREAD_OF_GUESSES, _SPREAD_OF_LEARNED = 0.6, 0.1
_SPREAD_OF_A_WORD, _SPREAD_OF_A_BUILD = 0.3, 1.0
_FILES_BEHIND_THE_SPREAD = 4  # it weighs as much as this many
_TIE_BREAK = 0.1  # files that look alike start in a mixed order, so that all kinds are seen early
_ROUNDS = 25
_MOST_FITTED = 200
_DRAWS = 15
_RECENT = 16
_EVERY_FILE = ""  # the word that all share


@dataclass(eq=False)
class File:
    key: str  # PACKAGE:PATH
    guess: float  # seconds
    is_learned: bool
    words: tuple[str, ...]
    started: float | None = None
    seconds: float | None = None


class _Fit:
    """Ridge regression on words, with expectation maximisation for the files that still run."""

    def __init__(self, files: Sequence[File], now: float, spread: float) -> None:
        self.spread = spread
        self._effects: dict[str, float] = {}
        holders: dict[str, list[int]] = {}
        for number, file in enumerate(files):
            for word in file.words:
                holders.setdefault(word, []).append(number)
        # A word of one file's own would explain its whole error, and hide the spread.
        holders = {w: held for w, held in holders.items() if len(held) > 1 or w == _EVERY_FILE}
        seen = [_log_factor(file, now) for file in files]
        for _ in range(_ROUNDS if files else 0):
            errors, squares = [], _FILES_BEHIND_THE_SPREAD * spread**2
            for file, factor in zip(files, seen):
                error = factor - self.centre(file)
                if file.seconds is None:
                    beyond = self.spread * _mean_beyond(error / self.spread)
                    squares += self.spread**2 + error * beyond
                    errors.append(beyond)
                else:
                    squares += error**2
                    errors.append(error)
            self._explain(errors, holders)
            self.spread = math.sqrt(squares / (len(files) + _FILES_BEHIND_THE_SPREAD))

    def _explain(self, errors: list[float], holders: Mapping[str, list[int]]) -> None:
        for word, numbers in holders.items():
            prior = _SPREAD_OF_A_BUILD if word == _EVERY_FILE else _SPREAD_OF_A_WORD
            doubt, effect = (self.spread / prior) ** 2, self._effects.get(word, 0.0)
            step = (sum(errors[n] for n in numbers) - doubt * effect) / (len(numbers) + doubt)
            self._effects[word] = effect + step
            for number in numbers:
                errors[number] -= step

    def centre(self, file: File) -> float:
        """Give the logarithm of the factor to expect."""
        return sum(self._effects.get(word, 0.0) for word in file.words)

    def draw(self, file: File, now: float, chance: float) -> float:
        """Give the seconds that the file still takes. `chance` is a quantile."""
        centre = self.centre(file)
        if file.started is None:
            return file.guess * math.exp(centre + self.spread * _quantile(chance))
        passed = _NORMAL.cdf((_log_factor(file, now) - centre) / self.spread)
        deviation = _quantile(passed + chance * (1 - passed))
        seconds = file.guess * math.exp(centre + self.spread * deviation)
        return max(0.0, seconds - (now - file.started))


class Forecast:
    """The files that are known to come. Times are those of one clock that the caller reads."""

    def __init__(self, learned: Mapping[str, float]) -> None:
        self.learned = dict(learned)  # seconds by key, the newest last
        self._open: dict[str, list[File]] = {}  # by the file's own name
        self._done: deque[File] = deque(maxlen=_MOST_FITTED)
        self._were_cached: deque[bool] = deque(maxlen=_RECENT)
        self._widths: deque[int] = deque(maxlen=_RECENT)  # how many ran when one started
        self._running: set[File] = set()
        self._lock = threading.RLock()

    def plan(self, key: str, guess: float) -> File:
        learned = self.learned.get(key)
        package, _, path = key.partition(":")
        named = {f"{package}:{word}" for word in re.findall(r"[^\W_]+", path)}
        words = (_EVERY_FILE,) if learned else (_EVERY_FILE, *sorted(named))
        file = File(key, max(learned or guess, _SHORTEST), bool(learned), words)
        with self._lock:
            self._open.setdefault(_name(key), []).append(file)
        return file

    def drop(self, file: File) -> None:
        """Expect nothing more of it."""
        with self._lock:
            self._running.discard(file)
            if file in self._open.get(_name(file.key), ()):
                self._open[_name(file.key)].remove(file)

    def start(self, key: str, now: float) -> File | None:
        with self._lock:
            file = self._find_waiting(key)
            if file:
                file.started = now
                self._running.add(file)
                self._were_cached.append(False)
                self._widths.append(len(self._running))
            return file

    def interrupt(self, file: File) -> None:
        """It has failed, and may be tried again."""
        with self._lock:
            file.started = None
            self._running.discard(file)

    def finish(self, key: str, file: File | None, seconds: float) -> None:
        with self._lock:
            key = file.key if file else key
            self.learned.pop(key, None)
            self.learned[key] = round(seconds, 2)
            if file:
                file.seconds = seconds
                self.drop(file)
                self._done.append(file)

    def note_cached(self, key: str) -> None:
        with self._lock:
            if file := self._find_waiting(key):
                self.drop(file)
                self._were_cached.append(True)

    def _find_waiting(self, key: str) -> File | None:
        """A repaired copy has only its name in common with the file that was planned."""
        waiting = [file for file in self._open.get(_name(key), ()) if file.started is None]
        return min(waiting, key=lambda file: file.key != key, default=None)

    def rank(self, files: Iterable[File], now: float) -> dict[File, float]:
        """Give a number for each file: the one with the largest should start first."""
        with self._lock:
            fits = self._fit(now)
        return {file: _rank(file, fits[file.is_learned]) for file in files}

    def time_left(self, now: float) -> float | None:
        """Play the rest of the build several times. None while there is nothing to go by."""
        with self._lock:
            files = [file for named in self._open.values() for file in named]
            if not self._running or not (self._done or all(file.is_learned for file in files)):
                return None
            fits, chance = self._fit(now), random.Random(0)
            running = [file for file in files if file.started is not None]
            waiting = [file for file in files if file.started is None]
            waiting.sort(key=lambda file: -_rank(file, fits[file.is_learned]))
            idle = [0.0] * (max(self._widths) - len(running))
            misses = 1 - sum(self._were_cached) / len(self._were_cached)
            ends = []
            for _ in range(_DRAWS):
                cores = [fits[f.is_learned].draw(f, now, chance.random()) for f in running] + idle
                heapq.heapify(cores)
                for file in waiting:
                    if chance.random() < misses:
                        seconds = fits[file.is_learned].draw(file, now, chance.random())
                        heapq.heapreplace(cores, cores[0] + seconds)
                ends.append(max(cores))
            return mean(ends)

    def _fit(self, now: float) -> dict[bool, _Fit]:
        """Fit the files with a learned time apart from the others."""
        seen = [*self._done, *sorted(self._running, key=lambda file: file.key)]
        return {
            is_learned: _Fit([file for file in seen if file.is_learned == is_learned], now, spread)
            for is_learned, spread in ((False, _SPREAD_OF_GUESSES), (True, _SPREAD_OF_LEARNED))
        }


def _name(key: str) -> str:
    package, _, path = key.partition(":")
    return f"{package}:{os.path.basename(path)}"


def _rank(file: File, fit: _Fit) -> float:
    mixed = 0.0 if file.is_learned else zlib.crc32(os.fsencode(file.key)) / 2**32
    return math.log(file.guess) + fit.centre(file) + _TIE_BREAK * mixed


def _log_factor(file: File, now: float) -> float:
    assert file.started is not None
    seconds = now - file.started if file.seconds is None else file.seconds
    return math.log(max(seconds, _SHORTEST) / file.guess)


def _mean_beyond(least: float) -> float:
    """Give the mean of a standard normal value that is known to exceed `least`."""
    tail = math.erfc(least / math.sqrt(2)) / 2
    return _NORMAL.pdf(least) / tail if tail > 1e-12 else least


def _quantile(chance: float) -> float:
    return _NORMAL.inv_cdf(min(max(chance, 1e-9), 1 - 1e-9))
