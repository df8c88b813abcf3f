"""Long calls of the library: a line that shows how far they are, and Ctrl-C."""

import contextlib
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from ctypes import c_int

from ._library import check

QUIET_SECONDS = 2.0  # a shorter call prints nothing
REDRAW_SECONDS = 0.25


class Progress:
    """One line, on a terminal or in a notebook."""

    def __init__(self, things: str = "images") -> None:
        self._things, self._began, self._is_shown = things, time.perf_counter(), False

    def update(self, done: float, total: float) -> None:
        """A sampler's unfinished images count in part."""
        seconds = time.perf_counter() - self._began
        is_watched = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
        if seconds < QUIET_SECONDS or done == 0 or not is_watched:
            return
        rate = f"{done / seconds:,.1f}/s" if done >= seconds else f"{seconds / done:,.1f} s each"
        left = (total - done) * seconds / done
        line = f"{int(done):,} of {int(total):,} {self._things} ({int(100 * done / total)}%), {rate}"
        print(f"\r{line}, {left:,.0f} s left".ljust(78), end="", file=sys.stderr, flush=True)
        self._is_shown = True

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_shown:
            print(file=sys.stderr)


def call_in_thread(call: Callable[[], int], stop: c_int, meanwhile: Callable[[], None]) -> None:
    """Checks the call's status. This thread stays free for Ctrl-C, which sets the call's `stop`."""
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(lambda: check(call()))
        try:
            while not wait([result], REDRAW_SECONDS).done:
                meanwhile()
        except BaseException:
            stop.value = 1
            while not result.done():  # the call still uses the caller's memory, so a second Ctrl-C must wait
                with contextlib.suppress(KeyboardInterrupt):
                    wait([result])
            raise
    result.result()
