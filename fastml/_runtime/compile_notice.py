"""Tells a user who is watching that fastml is compiling, and not stuck."""

import math
import sys
import time

NOTICE = (
    "fastml is compiling kernels, which takes some seconds the first time. "
    "`python -m fastml --compile` does so ahead of time."
)
PAUSE = 5.0  # seconds; compilations that follow each other more closely share one notice


class CompileNotice:
    """Prints one line for each run of compilations, on an interactive terminal or in a notebook."""

    def __init__(self) -> None:
        self.is_wanted = True
        self._last_active = -math.inf

    def started(self) -> None:
        """Note that a compilation has begun."""
        if self.is_wanted and time.monotonic() - self._last_active > PAUSE and _is_interactive():
            print(NOTICE, file=sys.stderr, flush=True)
        self._last_active = math.inf  # until it ends, however long that takes

    def ended(self) -> None:
        """Note that a compilation is over."""
        self._last_active = time.monotonic()


def _is_interactive() -> bool:
    try:
        return "ipykernel" in sys.modules or sys.stderr.isatty()
    except (AttributeError, ValueError):  # None, a logger that only writes, or a closed file
        return False


compile_notice = CompileNotice()
