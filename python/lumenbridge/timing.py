"""Timing a call."""

from collections.abc import Callable
from time import perf_counter


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """The seconds that each of at least three calls took, in ascending order, after a warm-up."""

    def repeat(duration: float) -> list[float]:
        times: list[float] = []
        end = perf_counter() + duration
        while (start := perf_counter()) < end or len(times) < 3:
            call()
            times.append(perf_counter() - start)
        return times

    repeat(seconds / 4)
    return sorted(repeat(seconds))
