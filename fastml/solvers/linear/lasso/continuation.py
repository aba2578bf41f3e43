"""A tiny alpha on a wide table, where the support has nearly as many columns as there are rows.

Any such set of columns fits y almost exactly, so sweeps barely move, and Newton steps exchange
columns one at a time. Few exchanges are needed if the fit starts from that of a larger alpha.
"""

import numpy as np

from fastml._linalg.design_matrix import Regression
from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import ElasticNetPenalty

FIRST_EXCESS = 10  # at the first stage, a column for each row exceeds its threshold so many times
STAGE_FACTOR, MAX_STAGES = 4, 10  # further down, the support no longer changes
STAGE_TOL = 0.03
SATURATED = 0.85, 1.5  # the sizes of such a support, relative to the number of rows
WEAK_RIDGE = 1e-3  # relative to the Gram matrix's diagonal: a stronger one speeds up the sweeps


def stages(
    data: Regression, correlations: Array, penalty: ElasticNetPenalty
) -> list[ElasticNetPenalty]:
    """Return the larger penalties at which to solve first. Usually there are none."""
    (n_rows, n_columns), l1 = data.shape, penalty.l1
    if n_rows >= n_columns:
        return []
    is_far = np.abs(correlations) * (1 / (FIRST_EXCESS * STAGE_FACTOR)) > l1
    if np.count_nonzero(is_far) <= n_rows:
        return []
    far = (is_far & (l1 > 0)).nonzero()[0]
    if len(far) <= n_rows or not _has_weak_ridge(data, penalty, far):
        return []
    with np.errstate(over="ignore"):
        first = float(np.sort(np.abs(correlations[far]) / l1[far])[-n_rows]) / FIRST_EXCESS
        multiples = [first / STAGE_FACTOR**stage for stage in range(MAX_STAGES)]
        return [penalty._replace(l1=each * l1) for each in multiples if 2 < each < np.inf]


def is_saturated(data: Regression, coef: Array, penalty: ElasticNetPenalty) -> bool:
    """Return whether the support's Hessian is nearly singular for want of rows."""
    (n_rows, n_columns), (low, high) = data.shape, SATURATED
    is_near = n_rows < n_columns and low < np.count_nonzero(active := coef != 0) / n_rows < high
    return bool(is_near and _has_weak_ridge(data, penalty, active))


def _has_weak_ridge(data: Regression, penalty: ElasticNetPenalty, columns: Array) -> bool:
    return bool((penalty.l2[columns] <= WEAK_RIDGE * data.norms[columns] ** 2).all())
