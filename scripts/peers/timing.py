"""Sustained rates, measured as `facegen bench` measures its own."""

import statistics
import time
from collections.abc import Callable
from typing import Any

PARTS = 5
TOLERANCES = {"float32": 1e-3, "float16": 0.1}  # a peer whose images are further off gets no rate


def sustained_rate(start: Callable[[], Any], finish: Callable[[Any], object], seconds: float = 1) -> float:
    """Calls of `start` a second: the median over equal parts of one run, after a warm-up of one part."""

    def rate_of(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            result = start()
        finish(result)
        return calls / (time.perf_counter() - began)

    rate_of(1)  # compiles and tunes
    calls = 1
    while (rate := rate_of(calls)) * seconds / PARTS > 2 * calls:
        calls = round(rate * seconds / PARTS)
    calls = int(rate * seconds / PARTS) + 1
    return statistics.median(rate_of(calls) for _ in range(PARTS))
