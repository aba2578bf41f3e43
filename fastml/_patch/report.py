"""Count and time the calls of a program, for `python -m fastml --report`.

The process that asks for the report keeps totals. Each other process adds a line for each call to
a file, since a worker may be ended without notice.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import NamedTuple

from fastml._runtime.locks import ProcessLock

MAX_ROWS = 25
MAX_REASON = 90  # characters


class Total(NamedTuple):
    calls: int = 0
    seconds: float = 0.0


# By the call's name and the reason that it ran on scikit-learn, or None if it ran on fastml.
Totals = dict[tuple[str, str | None], Total]

path: str | None = None  # of the file for other processes, while calls are counted
_totals: dict[int, Totals] = {}  # by the process that asked, which a forked child is not
_lock = ProcessLock()


def is_on() -> bool:
    return path is not None


def note(label: str, reason: str | None, start: float) -> None:
    """Count a call that began at `start` and has just ended."""
    if (file := path) is None or label.endswith("__"):  # pickling is not the program's work
        return
    seconds = perf_counter() - start
    if (totals := _totals.get(os.getpid())) is not None:
        with _lock:
            _add(totals, label, reason, seconds)
        return
    # A worker on another machine has no such file, and the report may be over.
    with suppress(OSError), open(os.open(file, os.O_WRONLY | os.O_APPEND), "wb") as lines:
        lines.write(f"{seconds} {label} {reason or ''}\n".encode(errors="replace"))


@contextmanager
def counting() -> Iterator[Totals]:
    """Count the calls within the block. Those of workers join the totals at its end."""
    from tempfile import NamedTemporaryFile

    global path
    with NamedTemporaryFile(prefix="fastml-report-") as file:
        process = os.getpid()
        totals = _totals[process] = {}
        path = file.name
        try:
            yield totals
        finally:
            path = None
            del _totals[process]
            for line in file:
                seconds, label, reason = line.decode().removesuffix("\n").split(" ", 2)
                _add(totals, label, reason or None, float(seconds))


def table(totals: Totals) -> str:
    """Return the calls that took longest, those on fastml first."""
    if not totals:
        return "fastml: the program made no call that the patch could serve."
    longest = sorted(totals, key=lambda key: -totals[key].seconds)
    shown = sorted(longest[:MAX_ROWS], key=lambda key: key[1] is not None)
    width = max(len(label) for label, _ in shown)
    lines = [f"{'call':{width}}  {'times':>7}  {'seconds':>8}  ran on"]
    for label, reason in shown:
        calls, seconds = totals[label, reason]
        place = "fastml" if reason is None else f"scikit-learn: {_shortened(reason)}"
        lines.append(f"{label:{width}}  {calls:7,}  {seconds:8.3f}  {place}")
    if rest := longest[MAX_ROWS:]:
        seconds = sum(totals[key].seconds for key in rest)
        lines.append(f"{len(rest)} more took {seconds:.3f} seconds.")
    return "\n".join(lines)


def _add(totals: Totals, label: str, reason: str | None, seconds: float) -> None:
    before = totals.get((label, reason), Total())
    totals[label, reason] = Total(before.calls + 1, before.seconds + seconds)


def _shortened(reason: str) -> str:
    return reason if len(reason) <= MAX_REASON else f"{reason[: MAX_REASON - 3]}..."
