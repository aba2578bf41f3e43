"""The rows that each tree of a forest sees: a bootstrap sample, drawn from the tree's seed."""

import math
from numbers import Integral
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError, warn

MAX_DRAWS = 2**53  # counts stay exact as float64
DRAWS_PER_ROW = 8  # with more, one multinomial draw of the counts is faster than single draws
FEW_DRAWS = 10
ROUNDING = 1e-14  # the relative error of NumPy's pairwise sum


class Bagging(NamedTuple):
    """How a forest's trees draw their rows.

    Attributes
    ----------
    n_rows : int
    weights : ndarray of shape (n_rows,) or None
        A row's probability in each draw is proportional to its weight.
    n_draws : int or None
        None if there is no bootstrap, and every tree takes all rows with their weights.
    """

    n_rows: int
    weights: Array | None
    n_draws: int | None

    def counts(self, generator: np.random.RandomState) -> Array:
        """Return how often a tree takes each row, given a generator fresh from its seed."""
        n, n_draws = self.n_rows, self.n_draws
        if self.weights is None:
            return (
                np.ones(n, np.int64) if n_draws is None else _draw_uniformly(generator, n, n_draws)
            )
        present = self.weights > 0
        counts = present.astype(np.int64)
        if n_draws is not None:
            counts[present] = _draw(generator, self.weights[present], n_draws)
        return counts


def checked_bagging(
    n_rows: int, weights: Array | None, bootstrap: object, max_samples: object
) -> Bagging:
    """Check `bootstrap` and `max_samples`, and work out the number of draws for each tree."""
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
    """Return the total weight, rounded if it is nearly whole, so that rounding costs no draw."""
    with np.errstate(over="ignore"):
        total = float(weights.sum())
    whole = float(np.rint(total))
    return whole if math.isclose(total, whole, rel_tol=ROUNDING) else total


def _draw(generator: np.random.RandomState, weights: Array, n_draws: int) -> Array:
    """Return how often each row comes up in `n_draws` weighted draws with replacement."""
    n, probabilities = len(weights), weights / weights.max()
    if probabilities.min() == 1:
        return _draw_uniformly(generator, n, n_draws)
    if n_draws > DRAWS_PER_ROW * n:
        return generator.multinomial(n_draws, probabilities / probabilities.sum())
    ends = probabilities.cumsum()
    points = np.sort(generator.random_sample(n_draws))  # sorted, so the search stays in the cache
    return np.bincount((ends / ends[-1]).searchsorted(points, "right"), minlength=n)


def _draw_uniformly(generator: np.random.RandomState, n: int, n_draws: int) -> Array:
    """Return how often each of `n` equally likely rows comes up in `n_draws` draws."""
    if n_draws > DRAWS_PER_ROW * n:
        return generator.multinomial(n_draws, np.full(n, 1 / n))
    return np.bincount(generator.randint(n, size=n_draws), minlength=n)
