"""The protocol by which the candidates of a search share work on one fold.

An estimator offers it by naming parameters in `_shared_parameters`. Candidates that differ in those
alone are a *family*. The search fits them one after another, in the order that the estimator asks
for, each by its ordinary `fit` on the same rows. That `fit` finds the family's `SharedWork` through
`shared_work(self)`, and may compute what the most demanding member needs, or start from the last
member's result. Predictions for the held-out rows get another `SharedWork`, which belongs to those
rows. Outside a search an estimator is a family of one, so the same code serves it there.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any, TypeVar, cast

Result = TypeVar("Result")

ASCENDING, DESCENDING = 1, -1  # the order in which a shared parameter's values are fitted


class Results:
    """Computes each of some results once, however many threads ask for it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return the result that is kept under `key`, computing it if there is none."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = compute()
            return cast(Result, self._kept[key])


class SharedWork(Results):
    """What one family has computed for one table.

    `members` has each candidate's parameters, which are not checked yet. `of_all_families` keeps
    results that depend on the table alone, and `last` is free for a warm start.
    """

    def __init__(
        self, kind: type, members: Sequence[Mapping[str, Any]], of_all_families: Results
    ) -> None:
        super().__init__()
        self.kind, self.members, self.of_all_families = kind, members, of_all_families
        self.last: Any = None

    def values(self, name: str) -> list[Any]:
        """Return each member's value of a parameter."""
        return [member[name] for member in self.members]

    def counts(self, name: str) -> list[int]:
        """Return those values of a parameter that are positive integers."""
        return [int(n) for n in self.values(name) if isinstance(n, Integral) and int(n) > 0]


_in_force: ContextVar[SharedWork | None] = ContextVar("fastml_shared_work", default=None)


def shared_work(estimator: object) -> SharedWork:
    """Return the work of the family that `estimator` is being fitted or scored in."""
    work = _in_force.get()
    if work is not None and work.kind is type(estimator):
        return work
    return SharedWork(type(estimator), [vars(estimator)], Results())


@contextmanager
def sharing(work: SharedWork | None) -> Iterator[None]:
    """Put `work` in force. Within this, estimators of its kind must see only its table."""
    token = _in_force.set(work)
    try:
        yield
    finally:
        _in_force.reset(token)
