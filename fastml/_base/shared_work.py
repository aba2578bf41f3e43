"""The protocol by which the candidates of a search share work on one fold.

An estimator offers it by naming parameters in `_shared_parameters`. Candidates that differ in those
alone are a *family*. The search fits them one after another, in the order that the estimator asks
for, each by its ordinary `fit` on the same rows. That `fit` finds the family's `SharedWork` through
`shared_work(self)`, and may compute what the most demanding member needs, or start from the last
member's result. Predictions for the held-out rows get another `SharedWork`, which belongs to those
rows. Outside a search an estimator is a family of one, so the same code serves it there.

A member must score as its separate fit would. So a solver that starts from the last result offers
nothing if its `max_iter` is below the default, and starts afresh if it does not converge.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any

from fastml._data.memo import Memo

ASCENDING, DESCENDING = 1, -1  # the order in which a shared parameter's values are fitted


class SharedWork(Memo):
    """What one family has computed for one table.

    `members` has each candidate's parameters, which are not checked yet. `of_all_families` keeps
    results that depend on the table alone.
    """

    def __init__(
        self, kind: type, members: Sequence[Mapping[str, Any]], of_all_families: Memo
    ) -> None:
        super().__init__(len(members))
        self.kind, self.members, self.of_all_families = kind, members, of_all_families

    def counts(self, name: str) -> list[int]:
        """Return the members' values of a parameter that are positive integers."""
        values = (member[name] for member in self.members)
        return [int(n) for n in values if isinstance(n, Integral) and int(n) > 0]


_in_force: ContextVar[SharedWork | None] = ContextVar("fastml_shared_work", default=None)


def shared_work(estimator: object) -> SharedWork:
    """Return the work of the family that `estimator` is being fitted or scored in."""
    work = _in_force.get()
    if work is not None and work.kind is type(estimator):
        return work
    return SharedWork(type(estimator), [vars(estimator)], Memo())


def is_at_least(value: object, count: int) -> bool:
    """Return whether an unchecked parameter is an integer of at least `count`."""
    return isinstance(value, Integral) and int(value) >= count


@contextmanager
def sharing(work: SharedWork | None) -> Iterator[None]:
    """Put `work` in force. Within this, estimators of its kind must see only its table."""
    token = _in_force.set(work)
    try:
        yield
    finally:
        _in_force.reset(token)
