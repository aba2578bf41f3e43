"""Take the patch along with each of joblib's tasks, and to the workers of a Dask client.

A worker is patched only while it runs such a task, so one that is reused follows an unpatch.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from fastml._patch import report, switch, unlisted
from fastml._patch.dispatch import active
from fastml._patch.imports import when_imported
from fastml._patch.redirect import innermost
from fastml._runtime.workers import carried

_TOKEN = os.urandom(8).hex()  # processes on two machines can have the same number
_following = False


class Loan(NamedTuple):
    """What a process has patched, for another process to borrow."""

    lender: str
    names: frozenset[str]
    report_path: str | None

    @classmethod
    def current(cls) -> "Loan":
        return cls(_this_process(), frozenset(active), report.path)

    def take(self) -> None:
        if self.lender != _this_process():
            switch.borrow(self.names)
            follow()
            if self.report_path not in (None, report.path):
                report.path = self.report_path
                unlisted.watch()

    def give_back(self) -> None:
        if self.lender != _this_process():
            switch.give_back(self.names)


def follow() -> None:
    """From now on, lend the patch to this process's workers."""
    global _following
    if not _following:
        _following = True
        when_imported("joblib", _follow_joblib)
        when_imported("distributed", _follow_dask)


def recall() -> None:
    """Take the patch back from Dask's workers. joblib's keep none."""
    global _following
    _following = False
    if (dask := sys.modules.get("fastml._patch.dask")) is not None:
        dask.recall()


def _this_process() -> str:
    return f"{_TOKEN}-{os.getpid()}"


@contextmanager
def _borrowing(loan: Loan) -> Iterator[None]:
    loan.take()
    try:
        yield
    finally:
        loan.give_back()


def _follow_joblib(joblib: ModuleType) -> None:
    if (function := innermost(joblib.Parallel, "__call__")) is None:
        return
    redirect = switch.redirected(function)

    def call(parallel: Any, iterable: Any) -> Any:
        if active:
            iterable = carried(iterable, _borrowing, {"loan": Loan.current()})
        return redirect.original(parallel, iterable)

    redirect.to(call)


def _follow_dask(distributed: ModuleType) -> None:
    from fastml._patch import dask

    dask.follow(distributed.Client, Loan.current)
