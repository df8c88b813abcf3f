"""One line that shows how far a long call is, on a terminal or in a notebook."""

import sys
import time

QUIET_SECONDS = 2.0  # a shorter call prints nothing


class Progress:
    def __init__(self, total: int) -> None:
        self._total, self._began, self._is_shown = total, time.perf_counter(), False

    def update(self, done: int) -> None:
        seconds = time.perf_counter() - self._began
        if seconds < QUIET_SECONDS or not (
            "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
        ):
            return
        left = (self._total - done) * seconds / done
        line = f"{done:,} of {self._total:,} images, {done / seconds:,.1f}/s, {left:,.0f} s left"
        print(f"\r{line:<70}", end="", file=sys.stderr, flush=True)
        self._is_shown = True

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_shown:
            print(file=sys.stderr)
