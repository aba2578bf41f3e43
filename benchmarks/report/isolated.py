"""One measurement in a process of its own, so that a crash or a slow run costs only that figure.

Linux only: the child inherits its data by a fork, and reads its peak memory from /proc.
"""

import ctypes
import multiprocessing
import os
import re
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_RUNS, ENOUGH_SECONDS = 5, 0.4
PEER_SECONDS = 20  # for a run of another library
OWN_SECONDS = 180  # for preparing or compiling; only a hang takes so long

Prepare = Callable[[], Callable[[], Any]]  # does what is not timed, and returns what is


@dataclass
class Figure:
    rows: int
    seconds: float | None = None  # None if the run failed
    megabytes: float | None = None  # the peak, above what the process held before
    over: bool = False  # stopped after `seconds`
    fault: str | None = None  # why the run failed, or its answer


def measure(
    prepare: Prepare,
    rows: int,
    limit: float,
    *,
    compiles: bool = False,
    runs: int = MAX_RUNS,
    start: str = "fork",
) -> tuple[Figure, Any]:
    """The shortest of a few runs, and the answer. What `compiles` first runs once, untimed."""
    context = multiprocessing.get_context(start)
    receiver, sender = pipe = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(pipe, prepare, rows, limit, compiles, runs))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGALRM:
            return Figure(rows, limit, over=True), None
        return Figure(rows, fault=f"exit status {child.exitcode}"), None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)  # with the workers that joblib may have started
        child.join()


def describe(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


def _child(pipe: Any, prepare: Prepare, rows: int, limit: float, compiles: bool, runs: int) -> None:
    receiver, sender = pipe
    receiver.close()  # or sending to a parent that has died would wait for ever
    os.setpgid(0, 0)
    warnings.simplefilter("ignore")  # the check judges the answer
    try:
        run = _time(prepare, OWN_SECONDS)[1]
        if compiles:
            _time(run, OWN_SECONDS)
        before = _reset_peak()
        seconds, answer = _time(run, limit)
        times, megabytes = [seconds], _megabytes("VmHWM") - before
        while len(times) < runs and sum(times) < ENOUGH_SECONDS:
            times.append(_time(run, limit)[0])
        sender.send((Figure(rows, min(times), megabytes), answer))
    except Exception as error:
        sender.send((Figure(rows, fault=describe(error)), None))


def _time(run: Callable[[], Any], limit: float) -> tuple[float, Any]:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends the process, in native code too
    signal.setitimer(signal.ITIMER_REAL, limit)
    start = time.perf_counter()
    answer = run()
    seconds = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    return seconds, answer


def _reset_peak() -> float:
    ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be used again, unseen
    Path("/proc/self/clear_refs").write_text("5")
    return _megabytes("VmRSS")


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
