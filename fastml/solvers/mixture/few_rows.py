"""The E-step on a few wide rows, where checking and packing the mixture would cost more.

Only shapes are checked beforehand. Any other fault in the mixture or the rows gives a distance or a
log normaliser that is not finite. The result is then None, and the general route reports the fault.
"""

from typing import Any

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import MAX_WORK, MIN_WORK
from fastml._layouts.mixture import GROUP, Tile
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.mixture.model import (
    COVARIANCE_TYPES,
    Mixture,
    covariance_shape,
    has_matrices,
    log_normalisers_of,
)
from fastml.solvers.mixture.passes import MAX_WHITENED

MIN_COLUMNS = 64  # with fewer, summing the lanes of each distance would take most of the time
MAX_ROWS = 96  # more rows repay the packing; for matrices they must also outnumber the columns
# A responsibility costs more here, in NumPy: as much as packing this many values of the mixture.
RESPONSIBILITY_VALUES = 16
SETUP_RESPONSIBILITIES = 4096  # this many cost as much as setting up the general route
READ_WORK = 8  # multiply-adds that take as long as reading one value of the mixture
NO_TILE = Tile._make(np.empty(0) for _ in Tile._fields)

few_rows = kernels.mixture.few_rows


def has_few_wide_rows(mixture: Mixture, X: Any) -> bool:
    """Return whether `few_row_e_step` can take this input, and is quicker than the tiles."""
    if type(X) is not np.ndarray or X.shape[1] < MIN_COLUMNS or not _is_plain(mixture, X.shape[1]):
        return False
    return len(X) <= max(_max_rows(mixture), 1)


def few_row_e_step(mixture: Mixture, X: Array) -> Tile | None:
    """Return the rows' responsibilities, log densities and labels, or None if they need tiles."""
    with np.errstate(all="ignore"):
        rows = X.astype(np.float64, copy=False)
        distances = _mahalanobis(mixture, rows)
        if distances is None:
            return None
        scores = log_normalisers_of(mixture)[:, None] - distances / 2
    if not np.isfinite(scores).all():
        return None
    maxima = scores.max(0)
    resp = np.exp(scores - maxima)
    totals = resp.sum(0)
    return NO_TILE._replace(
        resp=resp / totals, log_densities=maxima + np.log(totals), labels=scores.argmax(0)
    )


def _max_rows(mixture: Mixture) -> int:
    """Return the number of rows beyond which the general route is quicker."""
    kind, _, means, _, factors = mixture
    k, d = means.shape
    break_even = (
        SETUP_RESPONSIBILITIES + (means.size + factors.size) // RESPONSIBILITY_VALUES
    ) // k
    return min(max(MAX_ROWS, d * has_matrices(kind)), break_even)


def _is_plain(mixture: Mixture, d: int) -> bool:
    """Return whether the arrays have the right shapes, and one dtype that the kernels read."""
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


def _mahalanobis(mixture: Mixture, rows: Array) -> Array | None:
    """Return the squared Mahalanobis distance of each row from each component, as (k, rows).

    Return None if whitening the means of a tied mixture would lose accuracy.
    """
    kind, (k, d) = mixture.covariance_type, mixture.means.shape
    means, factors = map(np.ascontiguousarray, (mixture.means, mixture.precisions_cholesky))
    if kind == "diag":
        return _squared_distances(rows, means, factors)
    if kind == "spherical":
        distances: Array = (
            _squared_distances(rows, means, means[:0]) * factors[:, None] * factors[:, None]
        )
        return distances
    if kind == "tied":
        both = np.concatenate([rows, means]) - means[mixture.weights.argmax()]
        z = _whitened(both[None], factors[None])[0]
        rows, means = z[: len(rows)], z[len(rows) :]
        return (
            _squared_distances(rows, means, means[:0])
            if np.abs(means).max() <= MAX_WHITENED
            else None
        )

    def task(group: slice) -> Array:
        z = _whitened(rows - means[group, None], factors[group])
        sq_dists: Array = np.einsum("cij,cij->ci", z, z)
        return sq_dists

    return np.concatenate(run_tasks(task, spans(k, _per_task(len(rows), d * d // 2))))


def _whitened(rows: Array, factors: Array) -> Array:
    """Return `rows @ factors`, or NaN if the factors are not upper triangular."""
    z = np.full(rows.shape, np.nan)
    if few_rows.are_upper(factors):
        # A stack of several matrices is small enough for one task, so each chunk is contiguous.
        chunks = spans(rows.shape[1], GROUP * max(MAX_WORK // (GROUP * factors.size), 1))
        run_tasks(lambda chunk: few_rows.whiten(rows[:, chunk], factors, z[:, chunk]), chunks)
    return z


def _squared_distances(rows: Array, means: Array, scales: Array) -> Array:
    distances = np.empty((len(means), len(rows)))
    groups = spans(len(means), GROUP * _per_task(len(rows), GROUP * rows.shape[1]))
    run_tasks(
        lambda group: few_rows.squared_distances(
            rows, means[group], scales[group], distances[group]
        ),
        groups,
    )
    return distances


def _per_task(n: int, size: int) -> int:
    """Return how many parts of the mixture, of `size` values each, make one task on n rows."""
    return max(MIN_WORK // ((n + READ_WORK) * size), 1)
