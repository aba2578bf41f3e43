"""Which descent a round takes. Costs are rough nanoseconds, and follow from the data alone."""

import numpy as np

from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import quantised_sweep_cost, residual_sweep_cost
from fastml.solvers.linear.lasso.gram_cache import MAX_GRAM_COLUMNS, GramCache

NEGLIGIBLE_COST = 2e6  # nanoseconds that are not worth saving
ENTRY_COST = 20  # nanoseconds to allocate, merge and mirror an entry of the Gram matrix
MIN_SWEEPS, MIN_QUANTISED_SWEEPS = 4, 30  # the fewest sweeps to expect
SLOW_SWEEPS, SLOW_QUANTISED_SWEEPS = 30, 150  # after so many, many more are likely to follow


def choose_route(
    cache: GramCache,
    columns: Array,
    sweeps: int,
    spent: float,
    needs_newton: bool,
    may_quantise: bool,
) -> str:
    """Return "gram" if the columns' Gram matrix fits and is worth its cost.

    Otherwise return "quantised" if that route is open, or else "residual". `sweeps` counts the
    sweeps of this solve, and `spent` is what those two routes have cost so far.
    """
    data, count = cache.data, len(columns)
    other = "quantised" if may_quantise else "residual"
    if count > MAX_GRAM_COLUMNS:
        return other
    if count <= data.shape[0] / 4 and not (data.is_sparse or may_quantise):
        return "gram"  # its sweeps are far shorter than those over the residual
    if needs_newton or not data.has_all_rows or not (new := ~cache.is_cached[columns]).any():
        return "gram"
    entries = count * min(2 * int(np.count_nonzero(new)), count)
    cost = data.gram_cost(columns, new) + ENTRY_COST * entries
    if may_quantise:  # these sweeps are as short as the matrix's, so only its Newton steps can pay
        min_cost = MIN_QUANTISED_SWEEPS * quantised_sweep_cost(data.shape[0], count)
        expected = spent * (sweeps / SLOW_QUANTISED_SWEEPS) ** 2
    else:
        min_cost = MIN_SWEEPS * residual_sweep_cost(data, columns)
        expected = spent * (1 + sweeps / SLOW_SWEEPS)
    return "gram" if cost <= NEGLIGIBLE_COST + max(expected, min_cost) else other
