"""Probes that run beside one another."""

import threading

import pytest

from cudabuild._core.background import start_in_background


def test_two_run_at_once_and_each_gives_its_own_result():
    both_have_started = threading.Barrier(2, timeout=60)
    waits = [start_in_background(both_have_started.wait) for _ in range(2)]
    assert sorted(wait() for wait in waits) == [0, 1]


def test_an_error_is_raised_where_the_result_is_wanted():
    wait = start_in_background(lambda: int("x"))
    with pytest.raises(ValueError, match="'x'"):
        wait()
