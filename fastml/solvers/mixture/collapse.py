"""Scales the variance floor without outliers, and warns of components that collapse onto it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastml._data.blocks import Block, Blocks
from fastml._linalg.column_moments import ColumnMoments
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.exceptions import warn
from fastml.solvers.mixture.covariances import VarianceFloor
from fastml.solvers.mixture.model import Mixture, diagonals, has_matrices
from fastml.solvers.mixture.passes import TILE_VALUES

# Values count as outliers if dropping those beyond one standard deviation divides the variance by
# more than this. For a normal distribution, it divides the variance by less than four.
OUTLIER_VARIANCE_RATIO = 1e4
PROBE_DIVISOR = 128  # one row in this many is probed first, which affects only the speed
NEGLIGIBLE_FRACTION = 1e-3  # of a variance
MIN_ROWS = 1.5  # a component of one row has no spread in any column, and is not reported
MAX_NAMED = 5


def trimmed_variances(blocks: Blocks, columns: ColumnMoments) -> Array:
    """Return each column's variance, without its outliers if they account for nearly all of it."""
    mean, variance = columns.mean.copy(), columns.variance.copy()
    low, high = mean - np.sqrt(variance), mean + np.sqrt(variance)
    # The sum of squares of a few rows is a lower bound on that of all rows, so a probe clears most
    # columns without a full pass.
    few = slice(0, blocks.shape[0] // PROBE_DIVISOR + PROBE_DIVISOR)
    probe = partial(_moments_between, np.arange(len(mean)), low, high, few)
    weight, _, inner = blocks.at([0], probe)[0]
    pending = np.flatnonzero(weight / columns.weight * inner < variance / OUTLIER_VARIANCE_RATIO)
    while len(pending):
        task = partial(_moments_between, pending, low[pending], high[pending], slice(None))
        _, inner_mean, inner = blocks.reduce(task, _merge_moments)
        lowered = (inner > 0) & (inner < variance[pending] / OUTLIER_VARIANCE_RATIO)
        pending = pending[lowered]
        mean[pending], variance[pending] = inner_mean[lowered], inner[lowered]
        deviation = np.sqrt(variance)
        low, high = np.maximum(low, mean - deviation), np.minimum(high, mean + deviation)
    return variance


def observed_moments(blocks: Blocks) -> Array:
    """Return the weight, mean and variance of each column's values, passing over its gaps."""
    limits = np.full(blocks.shape[1], np.inf)
    task = partial(_moments_between, np.arange(len(limits)), -limits, limits, slice(None))
    with np.errstate(over="ignore", invalid="ignore"):
        moments: Array = blocks.reduce(task, _merge_moments)
    return moments


def _moments_between(columns: Array, low: Array, high: Array, span: slice, block: Block) -> Array:
    """Return the weight, mean and variance of each column's values from `low` to `high`.

    Only the block's rows in `span` are read.
    """
    X, row_weights = block.X[span], block.weights[span]
    moments, indices = np.zeros((3, len(columns))), np.arange(len(columns))
    for rows in spans(len(X), max(TILE_VALUES // len(columns), 1)):
        checkpoint()
        values = X[rows].take(columns, 1).astype(np.float64, copy=False)
        is_inside = (low <= values) & (values <= high)
        weights = is_inside * (row_weights[rows, None] if len(row_weights) else 1.0)
        total = weights.sum(0)
        origin = np.where(total > 0, values[weights.argmax(0), indices], 0)
        values, divisor = np.where(is_inside, values - origin, 0), total + (total == 0)
        weights *= values
        shift = weights.sum(0) / divisor
        variance = np.einsum("ij,ij->j", weights, values) / divisor - shift**2
        moments = _merge_moments(moments, np.array([total, origin + shift, variance.clip(0)]))
    return moments


def _merge_moments(a: Array, b: Array) -> Array:
    total, step = a[0] + b[0], b[1] - a[1]
    fraction_a, fraction_b = np.array([a[0], b[0]]) / (total + (total == 0))
    variance = fraction_a * a[2] + fraction_b * b[2] + (fraction_a * step) * (fraction_b * step)
    return np.array([total, a[1] + fraction_b * step, variance])


def warn_of_collapse(
    mixture: Mixture,
    floor: VarianceFloor,
    column_variances: Array,
    n_rows: float,
    names: Sequence[Any] | None,
    observed: Array | float = 1.0,
) -> None:
    """Warn of the columns in which a component of several rows has collapsed onto one value.

    A constant column is not reported, since it adds the same to every component's log density. Nor
    is a column whose floor is large enough to have been chosen for discrete values.

    `observed` is the fraction of each column that is not gaps. Each iteration adds the floor to the
    gaps' variance again, so a collapsed variance settles at about the floor over that fraction.
    """
    kind, weights, means, covariances, _ = mixture
    floors = floor.at(means)
    if has_matrices(kind):
        variances = diagonals(covariances.reshape(-1, *covariances.shape[-2:]))
    else:
        variances = covariances.reshape(len(means), -1)
    if kind == "spherical":
        floors = floors.mean(1, keepdims=True)
    collapsed = (variances * observed**2 <= floors * (1 + NEGLIGIBLE_FRACTION)) & (
        floors < NEGLIGIBLE_FRACTION * column_variances
    )
    collapsed = collapsed & (weights[:, None] * n_rows >= MIN_ROWS)
    if not len(columns := np.flatnonzero(collapsed.any(0))):
        return
    found = []
    for j in columns[:MAX_NAMED].tolist():
        c = (weights * collapsed[:, j]).argmax()
        name = j if names is None else names[j]
        found.append(f"column {name!r} (component {c}, at {means[c, j]:.6g})")
    more = f" and {len(columns) - len(found)} more" if len(columns) > len(found) else ""
    warn(
        f"A component of the mixture sits on one value of {', '.join(found)}{more}. The values "
        "there are rounded, discrete or repeated, so the variance floor decides that component's "
        "density, and with it the clusters, the score and the BIC. Leave such columns out, or set "
        "reg_covar to about step**2 / 12, where step is the gap between their values."
    )
