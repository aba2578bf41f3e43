"""Each row's z-scores, (x - mean) / standard deviation, with that row's own two moments."""

from typing import NoReturn

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix

BLOCK_VALUES = 1 << 18  # a task of about 0.2 ms


def standardise_rows(X: Matrix) -> Array:
    """Scale each row to mean 0 and variance 1.

    Parameters
    ----------
    X : array of shape (n_rows, n_columns)
        Dense, finite values.

    Returns
    -------
    ndarray of shape (n_rows, n_columns)
        The z-scores, in X's float type. A constant row becomes zeros.
    """
    X = _checks.matrix("X", X, scan=False)
    n, d = X.shape
    scores: Array = np.empty(X.shape, X.dtype)

    def standardise(rows: slice) -> None:
        if not kernels.features.rows.standardise_rows(X[rows], np.empty(d), scores[rows]):
            refuse_values(X[rows])

    run_tasks(standardise, spans(n, max(BLOCK_VALUES // d, 1)))
    return scores


def refuse_values(X: Array) -> NoReturn:
    """Raise a ValueError that says why these rows gave a result that is not finite."""
    _checks.finite("X", X)
    raise ValueError(f"X has values so large that a result overflows {X.dtype}.")
