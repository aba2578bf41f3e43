"""Checks of a given X'X and X'y.

scikit-learn would fit from them, while fastml computes its own from X. So the two solve the same
problem only if the given ones are right. One product with a random vector tests every entry of a
matrix at the cost of a pass (Freivalds 1977).
"""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._linalg.design_matrix import Regression, regression
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError

# What long sums may lose of an entry, as a share of the product of its two columns' lengths.
TOLERANCE32, TOLERANCE64 = 1e-4, 1e-7


def check_products(
    X: Matrix, y: Any, sample_weight: Any, fit_intercept: bool, gram: Any, Xy: Any = None
) -> None:
    """Raise if `gram` is not X'X, or `Xy` is not X'y.

    The weights count as scaled to a mean of one, and `gram` may be that of the centred columns.
    """
    if np.ndim(gram) == 0 and Xy is None:
        return
    data = regression(X, y, sample_weight, fit_intercept)
    n, d = data.shape
    lengths = np.hypot(data.norms, data.origin + data.mean_offset)
    lengths[lengths == 0] = 1
    if np.ndim(gram):
        probe = np.random.default_rng(0).uniform(-1, 1, d) / lengths
        given = _checks.array("precompute", gram, (d, d)) @ probe / n
        allowed = _tolerance(data, gram) * d**0.5 * lengths
        if not any((abs(given - own) <= allowed).all() for own in _gram_times(data, probe)):
            raise UnsupportedOptionError(
                "precompute is not the Gram matrix of X, so it did not pass validation. fastml "
                "always works from X itself: leave precompute out."
            )
    if Xy is not None:
        given = _checks.array("Xy", Xy, (d, *y.shape[1:])).T / n
        allowed = _tolerance(data, Xy) * np.outer(np.sqrt(data.y_squares), lengths)
        if (abs(given - data.y_correlations) > allowed).any():
            raise UnsupportedOptionError(
                "Xy is not X.T @ y. fastml always works from X and y themselves: leave Xy out."
            )


def _gram_times(data: Regression, vector: Array) -> tuple[Array, Array]:
    """Return the vector's products with the Gram matrices of the design and of the uncentred X."""
    offset, mean = data.offsets(vector), data.origin + data.mean_offset
    (product,) = data.means(
        lambda rows: (rows.residual_correlations(vector[None], np.full((1, rows.n_rows), offset)),)
    )
    return -product[0], mean * (mean @ vector) - product[0]


def _tolerance(data: Regression, given: Any) -> float:
    return TOLERANCE32 if np.float32 in (data.dtype, np.asarray(given).dtype) else TOLERANCE64
