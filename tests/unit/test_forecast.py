"""The order of a build's files and its time left, in seeded simulations of real packages."""

import heapq
import itertools
import random
from statistics import mean

import pytest

from cudabuild._compile.forecast import Forecast
from cudabuild._compile.guess import Guesser

from support.tools import write


def generated_kernels(chance):
    """As flash-attn: 72 stubs that look alike, and whose names decide between 1 and 15 minutes."""
    kinds = {"bwd": 330, "fwd": 130, "fwd_split": 560}
    sizes = {size: chance.lognormvariate(0, 0.3) for size in (32, 64, 96, 128, 192, 256)}
    files = {"api.cpp": (25, 50)}
    for kind, size, dtype, causal in itertools.product(kinds, sizes, ("fp", "bf"), ("", "_causal")):
        seconds = kinds[kind] * sizes[size] * (0.6 if causal else 1)
        files[f"src/{kind}_hdim{size}_{dtype}16{causal}.cu"] = (200, seconds)
    return files


def small_operators(chance):
    """As torch-cluster: each operator has a binding, a CPU file and a kernel."""
    kinds = {"{}.cpp": (25, 12), "cpu/{}_cpu.cpp": (25, 35), "cuda/{}_cuda.cu": (80, 110)}
    return {
        name.format(f"op{number}"): (guess, seconds * chance.lognormvariate(0, 0.2))
        for number in range(8)
        for name, (guess, seconds) in kinds.items()
    }


def bindings(chance):
    """As TransformerEngine: C++ files that all pay for torch's headers, and some for more."""
    return {f"f{number}.cpp": (25, 35 + chance.lognormvariate(2.2, 1)) for number in range(34)}


def mixed_library(chance):
    """Times over two orders of magnitude, of which the guesses tell only a part."""
    guesses = [chance.lognormvariate(2.5, 0.9) for _ in range(80)]
    return {f"f{n}.cu": (g, g * chance.lognormvariate(0.5, 0.5)) for n, g in enumerate(guesses)}


def simulate(package, cores, seed, is_learned=False, is_ranked=True, looks=()):
    """Give the build's seconds, and the time left as shown and as it was after `looks` files."""
    chance = random.Random(seed)
    files = package(chance)
    speed = chance.uniform(0.5, 2)  # another machine, or more architectures
    seconds = {f"p:{n}": s * speed * chance.lognormvariate(0, 0.08) for n, (_, s) in files.items()}
    forecast = Forecast({f"p:{n}": s for n, (_, s) in files.items()} if is_learned else {})
    waiting = [forecast.plan(f"p:{name}", guess) for name, (guess, _) in sorted(files.items())]
    running, now, shown = [], 0.0, []
    for done in range(len(files)):
        if waiting and is_ranked and done % 4 == 0:
            waiting.sort(key=forecast.rank(waiting, now).get, reverse=True)
        while waiting and len(running) < cores:
            key = waiting.pop(0).key
            heapq.heappush(running, (now + seconds[key], key, forecast.start(key, now)))
        if done in [round(share * len(files)) for share in looks]:
            shown.append((now, forecast.time_left(now)))
        now, key, file = heapq.heappop(running)
        forecast.finish(key, file, seconds[key])
    return now, [(left, now - then) for then, left in shown]


PACKAGES = [generated_kernels, small_operators, bindings, mixed_library]


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize("cores", [2, 16])
@pytest.mark.parametrize("package", PACKAGES)
def test_the_time_left_is_within_a_factor_of_two_after_a_fifth(package, cores, is_learned):
    for seed in range(3 if is_learned else 8):
        _, [(shown, true)] = simulate(package, cores, seed, is_learned, looks=[0.2])
        assert 0.5 <= shown / true <= 2, seed


def test_it_mostly_stays_so_and_with_a_core_for_every_file():
    """Not always: the end may hang on one file that nothing has told from the others."""
    looks = [0.2, 0.4, 0.6, 0.8]
    cases = itertools.product(PACKAGES, (16, 128), range(4))
    ratios = [shown / true for case in cases for shown, true in simulate(*case, looks=looks)[1]]
    assert mean(0.5 <= ratio <= 2 for ratio in ratios) > 0.85


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize("package", [generated_kernels, mixed_library])
def test_longest_first_ends_sooner_than_the_order_of_the_names(package, is_learned):
    def seconds(is_ranked):
        return mean(simulate(package, 16, seed, is_learned, is_ranked)[0] for seed in range(4))

    assert seconds(is_ranked=True) < 0.9 * seconds(is_ranked=False)


def test_files_that_come_from_the_cache_take_no_time():
    forecast = Forecast({f"p:{number}.cu": 100 for number in range(100)})
    for number in range(100):
        forecast.plan(f"p:{number}.cu", 1)
    forecast.start("p:0.cu", 0)
    assert forecast.time_left(1) > 9000
    for number in range(1, 50):
        forecast.note_cached(f"p:{number}.cu")
    assert 50 < forecast.time_left(1) < 200


def test_a_guess_follows_the_headers_that_a_file_reaches(tmp_path):
    write(tmp_path / "include/own.h", '#include "own.h"\n#include <torch/extension.h>\n')
    texts = {
        "plain.cpp": "int a;",
        "plain.cu": "int a;",
        "tensor.cpp": "#include <ATen/ATen.h>",
        "binding.cpp": '#include "own.h"',
        "binding.cu": '#include "own.h"',
    }
    paths = [str(write(tmp_path / name, text)) for name, text in texts.items()]
    guesses = [Guesser().seconds(path, [str(tmp_path / "include")]) for path in paths]
    assert guesses == sorted(set(guesses))
