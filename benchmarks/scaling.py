"""How far a fit could speed up on more cores than this machine has, and how long it holds the GIL.

The speed-up is simulated, and is an upper bound. The fit is told that it has many threads, but its
tasks run one after another, and their processor times are recorded. Each job is then dealt out to
imagined cores, in the order of its tasks. All that lies outside the jobs stays serial. The
simulation knows nothing of memory bandwidth or of the GIL, so the GIL's share is measured apart.

    python -m benchmarks.scaling kmeans svc
"""

import ctypes
import heapq
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import fastml
from benchmarks.cases import load_cases
from fastml._runtime import pool

CORES = 16, 64
JOB_SECONDS = 50e-6  # to wake the threads of one job, and to wait for them
TASK_SECONDS = 5e-6  # to take one task, which the threads do in turn
SAMPLE_SECONDS = 2e-4  # between two looks at the GIL
MIN_SAMPLES = 2000


class Job(NamedTuple):
    """The processor time of each task, and how many tasks may run together."""

    seconds: list[float]
    at_once: int


class Scaling(NamedTuple):
    """What is found for one fit."""

    seconds: float  # on one core
    serial_share: float  # of that time, outside all jobs
    gil_share: float  # of that time, for which the GIL is held
    speed_ups: list[float]  # simulated, for each number of cores


def measure(fit: Callable[[], Any], cores: tuple[int, ...] = CORES) -> Scaling:
    """Simulate the fit on each number of cores, and measure the GIL's share on the first."""
    runs = {n: min((_record(fit, n) for _ in range(2)), key=lambda run: run[0]) for n in cores}
    seconds, jobs = runs[cores[0]]
    speed_ups = [total / _finish_time(total, jobs, n) for n, (total, jobs) in runs.items()]
    serial = _serial_seconds(seconds, jobs) / seconds
    return Scaling(seconds, serial, gil_share(fit, cores[0]), speed_ups)


@contextmanager
def as_if_on(cores: int) -> Iterator[list[Job]]:
    """Run the pool's tasks in this thread, and list the jobs that would have used several."""
    jobs: list[Job] = []
    is_in_task = False

    def run(task: Any, items: Any, absorb: Any, at_once: int | None) -> None:
        nonlocal is_in_task
        job = Job([], min(len(items), at_once or len(items)))
        is_shared = job.at_once > 1 and not is_in_task  # a nested job stays inside its task
        for item in items:
            is_in_task, start = is_in_task or is_shared, time.thread_time()
            result = task(item)
            job.seconds.append(time.thread_time() - start)
            is_in_task = is_in_task and not is_shared
            absorb(result)
        if is_shared:
            jobs.append(job)

    with (
        fastml.config_context(n_threads=cores),
        threadpool_limits(1, "blas"),
        mock.patch.object(pool, "_run", run),
    ):
        yield jobs


def _record(fit: Callable[[], Any], cores: int) -> tuple[float, list[Job]]:
    with as_if_on(cores) as jobs:
        start = time.thread_time()
        fit()
        return time.thread_time() - start, jobs


def _serial_seconds(total: float, jobs: list[Job]) -> float:
    return total - sum(sum(job.seconds) for job in jobs)


def _finish_time(total: float, jobs: list[Job], cores: int) -> float:
    """Return how long the fit takes if each task goes to the core that is free first."""
    elapsed = _serial_seconds(total, jobs)
    for job in jobs:
        free_at = [0.0] * min(cores, job.at_once)
        for number, seconds in enumerate(job.seconds):
            heapq.heapreplace(free_at, max(free_at[0], number * TASK_SECONDS) + seconds)
        elapsed += max(free_at) + JOB_SECONDS
    return elapsed


def gil_share(fit: Callable[[], Any], cores: int) -> float:
    """Return the share of a fit's time for which it holds the GIL, as a timer's signal finds it.

    The fit is cut into tasks for `cores` cores, and all of them run in this thread.
    """
    handler, counts = _signal_handler()
    counts[:] = 0

    def run(task: Any, items: Any, absorb: Any, _: int | None) -> None:
        for item in items:
            absorb(task(item))

    with as_if_on(cores), mock.patch.object(pool, "_run", run):
        before = signal.getsignal(signal.SIGALRM)
        ctypes.CDLL(None).signal(signal.SIGALRM, ctypes.c_void_p(handler.address))
        signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
        try:
            while counts.sum() < MIN_SAMPLES:
                fit()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
    return float(counts[1] / counts.sum())


@cache
def _signal_handler() -> tuple[Any, np.ndarray]:
    """Return a handler in machine code, and its counts of the GIL found free and found held.

    A handler written in Python would run only once its thread holds the GIL.
    """
    import numba

    counts = np.zeros(2, np.int64)
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
    address = counts.ctypes.data

    @numba.extending.intrinsic
    def as_pointer(_, number):
        pointer = numba.types.CPointer(numba.int64)
        return pointer(number), lambda context, builder, _, values: builder.inttoptr(
            values[0], context.get_value_type(pointer)
        )

    @numba.cfunc("void(intc)")
    def handler(_):
        as_pointer(address)[holds_gil()] += 1

    return handler, counts


def describe(scaling: Scaling) -> str:
    """Return the figures in one line."""
    simulated = ", ".join(
        f"{gain:4.1f}x on {n}" for n, gain in zip(CORES, scaling.speed_ups, strict=False)
    )
    return (
        f"{scaling.seconds:6.3f} s on one core, {scaling.serial_share:5.1%} serial, "
        f"GIL {scaling.gil_share:5.1%}; simulated: {simulated}"
    )


if __name__ == "__main__":
    for name, case in load_cases().items():
        if name.startswith(tuple(sys.argv[1:]) or ""):
            fit = partial(case.fastml, case.make(case.large_rows))
            print(f"{name:34}{describe(measure(fit))}", flush=True)
