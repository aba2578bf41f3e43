"""The rows that each tree of a forest sees: a bootstrap sample, drawn from the tree's seed."""

import math
from numbers import Integral
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError, warn

MAX_DRAWS = 2**53  # counts stay exact as float64
DRAWS_PER_ROW = 8  # beyond these, drawing each row's count is quicker than making the draws
FEW_DRAWS = 10
ROUNDING = 1e-14  # of a sum that NumPy takes pairwise


class Bagging(NamedTuple):
    """How a forest's trees draw their rows.

    Attributes
    ----------
    n_rows : int
    weights : ndarray of shape (n_rows,) or None
        A row's chance in each draw is in proportion to its weight.
    n_draws : int or None
        None if there is no bootstrap, and every tree takes all rows with their weights.
    """

    n_rows: int
    weights: Array | None
    n_draws: int | None

    def counts(self, generator: np.random.RandomState) -> Array:
        """How often the tree of this freshly seeded generator takes each row."""
        n, n_draws = self.n_rows, self.n_draws
        if self.weights is None:
            return np.ones(n, np.int64) if n_draws is None else _draw_evenly(generator, n, n_draws)
        present = self.weights > 0
        counts = present.astype(np.int64)
        if n_draws is not None:
            counts[present] = _draw(generator, self.weights[present], n_draws)
        return counts


def checked_bagging(
    n_rows: int, weights: Array | None, bootstrap: object, max_samples: object
) -> Bagging:
    weights = None if weights is None else weights.copy()  # it outlives the fit
    if not _checks.boolean("bootstrap", bootstrap):
        if max_samples is not None:
            raise InvalidParameterError("max_samples must be None if bootstrap=False.")
        return Bagging(n_rows, weights, None)
    n_present = n_rows if weights is None else int(np.count_nonzero(weights))
    if max_samples is None:
        return Bagging(n_rows, weights, n_present)
    if isinstance(max_samples, Integral):
        return Bagging(n_rows, weights, _checks.integer("max_samples", max_samples, 1, MAX_DRAWS))
    share = _checks.real("max_samples", max_samples, 0, ends="()")
    wanted = share * (n_rows if weights is None else _total(weights))
    if wanted > MAX_DRAWS:
        raise ValueError(f"max_samples={share} of the total weight is {wanted:g} draws: too many.")
    if wanted < min(FEW_DRAWS, share * n_present):
        warn(
            f"max_samples={share} is a share of the total weight, which leaves each tree only "
            f"{max(int(wanted), 1)} draw(s). Scale the weights up, or give a number of draws."
        )
    return Bagging(n_rows, weights, max(int(wanted), 1))


def _total(weights: Array) -> float:
    """Their sum; a whole number if it is one but for rounding, which would cost a draw."""
    with np.errstate(over="ignore"):
        total = float(weights.sum())
    whole = float(np.rint(total))
    return whole if math.isclose(total, whole, rel_tol=ROUNDING) else total


def _draw(generator: np.random.RandomState, weights: Array, n_draws: int) -> Array:
    """How often each row comes up in so many draws with replacement."""
    n, chances = len(weights), weights / weights.max()
    if chances.min() == 1:
        return _draw_evenly(generator, n, n_draws)
    if n_draws > DRAWS_PER_ROW * n:
        return generator.multinomial(n_draws, chances / chances.sum())
    ends = chances.cumsum()
    points = np.sort(generator.random_sample(n_draws))  # in order, their search stays in the cache
    return np.bincount((ends / ends[-1]).searchsorted(points, "right"), minlength=n)


def _draw_evenly(generator: np.random.RandomState, n: int, n_draws: int) -> Array:
    """As `_draw`, for `n` rows of equal weight."""
    if n_draws > DRAWS_PER_ROW * n:
        return generator.multinomial(n_draws, np.full(n, 1 / n))
    return np.bincount(generator.randint(n, size=n_draws), minlength=n)
