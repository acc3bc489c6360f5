"""Times calls in such a way that they can be compared on a busy laptop."""

import math
import time
from collections.abc import Callable, Mapping


def milliseconds(calls: Mapping[str, Callable[[], object]], rounds: int = 20) -> dict[str, float]:
    """Measure the best time of each call.

    Other programs can only add time, so the best is the most repeatable. It also leaves out a
    first call that compiles. The calls take turns, so that a slow spell does not fall on one alone.
    """
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            for _ in range(2):  # the second finds the cache and the allocator as it left them
                start = time.perf_counter()
                call()
                seconds = time.perf_counter() - start
                best[name] = min(best[name], 1000 * seconds)
    return best
