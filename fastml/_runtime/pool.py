"""One lazy thread pool that runs the serial, GIL-free kernels of both backends.

Results are handed over in the order of the tasks, whichever thread ran them, so no result depends
on the number of threads. The calling thread takes tasks too: a job finishes even if no helper ever
starts, and Ctrl-C is seen after the task in hand. Keep a kernel call to about 25 ms.
"""

import contextlib
import contextvars
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any, Generic, TypeVar

import numpy as np

from fastml._runtime.config import adopt_overrides, overrides
from fastml._runtime.threads import thread_count, unpin
from fastml._typing import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

# A pool starts a thread whenever none is idle, so on a busy machine it grows to its ceiling.
CORES = os.cpu_count() or 1
MIN_GROUP = 8  # tasks whose results are merged with each other first

_current_job: contextvars.ContextVar["_Job[Any, Any] | None"] = contextvars.ContextVar(
    "fastml_job", default=None
)


def run_tasks(
    task: Callable[[Item], Result], items: Iterable[Item], *, at_once: int | None = None
) -> list[Result]:
    """Return `[task(item) for item in items]`, with no more than `at_once` running together."""
    results: list[Result] = []
    _run(task, list(items), results.append, at_once)
    return results


def run_long_tasks(
    task: Callable[[Item], Result], items: Iterable[Item], *, at_once: int | None = None
) -> list[Result]:
    """Do as `run_tasks`, for tasks that start jobs of their own, such as whole fits.

    Those jobs share the threads that are without a task, so the last tasks still use every core.
    """
    return run_tasks(_LongTask(task), items, at_once=at_once)


class _LongTask(partial[Result]):
    """Marks a task whose nested jobs may use spare threads."""


def map_reduce(
    task: Callable[[Item], Result],
    items: Iterable[Item],
    merge: Callable[[Result, Result], Result],
) -> Result:
    """Merge the results in a fixed tree: first within groups of tasks, and then across the groups.

    `merge` must be associative, and may reuse its first argument. The tasks do the merging, so it
    runs on many cores too. Each group that is under way keeps a total, besides the grand total.
    """
    items, totals = list(items), list[Result]()
    size = max(MIN_GROUP, math.isqrt(len(items)))
    groups = spans(len(items), size)
    across = _Fold(len(groups), merge, totals.append)
    within = [
        _Fold(group.stop - group.start, merge, partial(across.add, number))
        for number, group in enumerate(groups)
    ]
    run_tasks(lambda i: within[i // size].add(i % size, task(items[i])), range(len(items)))
    return totals[0]


class _Fold(Generic[Result]):
    """Merges `count` results from the left, however they arrive, and passes on the total."""

    def __init__(
        self,
        count: int,
        merge: Callable[[Result, Result], Result],
        finish: Callable[[Result], None],
    ) -> None:
        self.count, self.merge, self.finish = count, merge, finish
        self.waiting: dict[int, Result] = {}  # the total so far is filed under `last`
        self.last, self.lock = 0, threading.Lock()

    def add(self, index: int, result: Result) -> None:
        with self.lock:
            waiting = self.waiting
            waiting[index] = result
            while self.last in waiting and self.last + 1 in waiting:
                waiting[self.last + 1] = self.merge(waiting.pop(self.last), waiting[self.last + 1])
                self.last += 1
            if self.last + 1 < self.count:
                return
        self.finish(waiting.pop(self.last))


def spans(length: int, step: int) -> list[slice]:
    """Cut `range(length)` into consecutive slices of `step`; the last may be shorter."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def even_spans(sizes: Array, step: float) -> list[slice]:
    """Cut items into consecutive groups, whose sizes add up to about `step`."""
    ends = sizes.cumsum()
    if len(sizes) == 0 or ends[-1] <= step:
        return [slice(0, len(sizes))]
    lasts = ends.searchsorted(np.arange(step, ends[-1], step))
    cuts = sorted({0, *(lasts + 1).tolist(), len(sizes)})
    return list(map(slice, cuts[:-1], cuts[1:]))


def checkpoint() -> None:
    """Call this between the kernel calls of a long task: it ends the task if its job has failed.

    Only the main thread sees Ctrl-C. Starting a nested job is a checkpoint too.
    """
    job = _current_job.get()
    while job is not None:
        if job.error is not None:
            raise CancelledError
        job = job.parent


def _run(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    absorb: Callable[[Result], None],
    at_once: int | None,
) -> None:
    wanted, parent = min(len(items), at_once or len(items)), _current_job.get()
    if wanted > 1 and (parent is None or parent.is_long) and (limit := thread_count()) > 1:
        _Job(task, items, absorb, limit, wanted).run()
        return
    for item in items:
        checkpoint()
        absorb(task(item))


class _Job(Generic[Item, Result]):
    """A list of tasks, from which several threads take one at a time."""

    def __init__(
        self,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        absorb: Callable[[Result], None],
        limit: int,
        wanted: int,
    ) -> None:
        self.task, self.absorb, self.settings = task, absorb, overrides()
        self.parent = _current_job.get()
        self.pool_size: int = self.parent.pool_size if self.parent else max(limit, CORES)
        self.pool = _pool(os.getpid(), self.pool_size)
        self.limit, self.wanted, self.is_long = limit, wanted, isinstance(task, _LongTask)
        self.helpers: list[Future[None]] = []
        self.working = 1  # the threads that have not run out of tasks
        self.waiting = deque(enumerate(items))  # unlike an iterator, safe to share without the GIL
        self.early: dict[int, Result] = {}  # results whose predecessors are still running
        self.absorbed = 0
        self.lock = threading.Lock()
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            self.add_helpers()
            contextvars.copy_context().run(self.work, self.parent is not None)
            _join(self.helpers)
        except BaseException as interrupt:
            self.error = interrupt
            # Ctrl-C in `submit` can leave a thread that the pool forgot, and would not end at exit.
            _pool.cache_clear()
            self.pool.shutdown(wait=False)
            _join(self.helpers)
        del self.task, self.absorb  # a cancelled helper may stay in the pool's queue, with this job
        if self.error is not None:
            raise self.error

    def allowed_threads(self) -> int:
        """Return the threads for this job and those within it. A nested job's share can grow."""
        if self.parent is None:
            return self.limit
        return min(self.limit, self.parent.allowed_threads() // max(self.parent.working, 1) or 1)

    def add_helpers(self) -> None:
        lacking = min(self.wanted, self.allowed_threads()) - 1 - len(self.helpers)
        if (lacking := min(lacking, len(self.waiting) - 1)) <= 0:
            return
        with self.lock:
            self.working += lacking
        # The pool refuses work once the interpreter shuts down, or the system has no threads.
        # In the second case it may run the work all the same, so the futures are the job's own.
        with contextlib.suppress(RuntimeError):
            for _ in range(lacking):
                self.helpers.append(Future())
                self.pool.submit(contextvars.copy_context().run, self.help, self.helpers[-1])

    def help(self, helper: Future[None]) -> None:
        if helper.set_running_or_notify_cancel():
            adopt_overrides(self.settings)
            self.work()
            helper.set_result(None)

    def work(self, may_grow: bool = False) -> None:
        _current_job.set(self)
        try:
            while True:
                checkpoint()
                try:
                    index, item = self.waiting.popleft()
                except IndexError:
                    with self.lock:
                        self.working -= 1
                    return
                self.hand_over(index, self.task(item))
                if may_grow:
                    self.add_helpers()
        except BaseException as error:
            if self.error is None or isinstance(error, KeyboardInterrupt):
                self.error = error

    def hand_over(self, index: int, result: Result) -> None:
        with self.lock:
            self.early[index] = result
            while self.absorbed in self.early:
                self.absorb(self.early.pop(self.absorbed))
                self.absorbed += 1


def _join(helpers: list[Future[None]]) -> None:
    if running := [helper for helper in helpers if not (helper.done() or helper.cancel())]:
        wait(running)


@cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child inherits its parent's, but none of the threads."""
    return ThreadPoolExecutor(size, thread_name_prefix="fastml", initializer=unpin)
