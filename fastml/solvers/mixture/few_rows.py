"""The E-step on a few wide rows, where checking and laying out the mixture would cost more.

Only shapes are checked beforehand. Any other fault of the mixture or the rows gives a distance or a
height that is not finite; the answer is then None, and the usual route says what is wrong.
"""

from types import ModuleType
from typing import Any

import numpy as np

from fastml._backend import kernels_for, minor_step
from fastml._data.blocks import MAX_WORK, MIN_WORK
from fastml._layouts.mixture import GROUP, Tile
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.mixture.e_step import MAX_WHITENED
from fastml.solvers.mixture.model import (
    COVARIANCE_TYPES,
    Mixture,
    covariance_shape,
    has_matrices,
    log_heights,
)

WIDE = 64  # columns; in fewer, adding up the lanes of each distance would take most of the time
FEW_ROWS = 96  # of wide ones. More repay the layout; for matrices, more than they have columns
# A share is dearer here, in NumPy: it costs as much as laying out so many values of the mixture.
SHARE_VALUES = 16
FREE_SHARES = 4096  # cost as much as setting up the usual route
READ_WORK = 8  # multiply-adds that take as long as reading one value of the mixture
NO_TILE = Tile._make(np.empty(0) for _ in Tile._fields)


def few_posteriors(mixture: Mixture, X: Any) -> Tile | None:
    """The shares, log densities and labels of the rows; None if they need the usual route."""
    if type(X) is not np.ndarray or X.shape[1] < WIDE or not _is_plain(mixture, X.shape[1]):
        return None
    if len(X) > max(_most_rows(mixture), 1):
        return None
    with np.errstate(all="ignore"):
        rows = X.astype(np.float64, copy=False)
        distances = _distances(mixture, rows)
        if distances is None:
            return None
        scores = log_heights(mixture)[:, None] - distances / 2
    if not np.isfinite(scores).all():
        return None
    peaks = scores.max(0)
    shares = np.exp(scores - peaks)
    totals = shares.sum(0)
    return NO_TILE._replace(
        shares=shares / totals, log_densities=peaks + np.log(totals), labels=scores.argmax(0)
    )


def _most_rows(mixture: Mixture) -> int:
    """Beyond these, the usual route is quicker."""
    kind, _, means, _, factors = mixture
    k, d = means.shape
    affordable = (FREE_SHARES + (means.size + factors.size) // SHARE_VALUES) // k
    return min(max(FEW_ROWS, d * has_matrices(kind)), affordable)


def _is_plain(mixture: Mixture, d: int) -> bool:
    """Whether it has arrays of the right shapes, and of one type that kernels read in place."""
    kind, weights, means, _, factors = mixture
    arrays = weights, means, factors
    return (
        isinstance(kind, str)
        and kind in COVARIANCE_TYPES
        and all(
            type(each) is np.ndarray and each.dtype == means.dtype and each.flags.aligned
            for each in (means, weights, factors)
        )
        and means.dtype in (np.float32, np.float64)
        and (k := weights.size) > 0
        and [each.shape for each in arrays] == [(k,), (k, d), covariance_shape(kind, k, d)]
    )


def _distances(mixture: Mixture, rows: Array) -> Array | None:
    """The squared distance of each row from each mean, in the units of that component."""
    kind, (k, d) = mixture.covariance_type, mixture.means.shape
    means, factors = map(np.ascontiguousarray, (mixture.means, mixture.precisions_cholesky))
    with minor_step():
        kernels = kernels_for("mixture.few_rows", rows.size)
    if kind == "diag":
        return _measured(kernels, rows, means, factors)
    if kind == "spherical":
        distances: Array = (
            _measured(kernels, rows, means, means[:0]) * factors[:, None] * factors[:, None]
        )
        return distances
    if kind == "tied":
        both = np.concatenate([rows, means]) - means[mixture.weights.argmax()]
        z = _whitened(kernels, both[None], factors[None])[0]
        rows, means = z[: len(rows)], z[len(rows) :]
        return (
            _measured(kernels, rows, means, means[:0])
            if np.abs(means).max() <= MAX_WHITENED
            else None
        )

    def task(group: slice) -> Array:
        z = _whitened(kernels, rows - means[group, None], factors[group])
        lengths: Array = np.einsum("cij,cij->ci", z, z)
        return lengths

    return np.concatenate(run_tasks(task, spans(k, _per_task(len(rows), d * d // 2))))


def _whitened(kernels: ModuleType, rows: Array, factors: Array) -> Array:
    """NaN unless the factors are upper triangular."""
    z = np.full(rows.shape, np.nan)
    if kernels.are_upper(factors):
        # A stack of several matrices is one small task, so each piece is contiguous.
        pieces = spans(rows.shape[1], GROUP * max(MAX_WORK // (GROUP * factors.size), 1))
        run_tasks(lambda piece: kernels.whiten(rows[:, piece], factors, z[:, piece]), pieces)
    return z


def _measured(kernels: ModuleType, rows: Array, means: Array, scales: Array) -> Array:
    distances = np.empty((len(means), len(rows)))
    groups = spans(len(means), GROUP * _per_task(len(rows), GROUP * rows.shape[1]))
    run_tasks(
        lambda group: kernels.measure(rows, means[group], scales[group], distances[group]), groups
    )
    return distances


def _per_task(n: int, size: int) -> int:
    """How many parts of the mixture, of `size` values each, make a task on n rows."""
    return max(MIN_WORK // ((n + READ_WORK) * size), 1)
