"""Components that are as narrow as the variance floor: a fair scale for it, and a warning."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastml._data.blocks import Block, Blocks
from fastml._linalg.column_moments import ColumnMoments
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.exceptions import warn
from fastml.solvers.mixture.covariances import Floor
from fastml.solvers.mixture.e_step import TILE_VALUES
from fastml.solvers.mixture.model import Mixture, diagonals, has_matrices

# Leaving out the values beyond one standard deviation divides a normal variance by less than four.
OUTLYING = 1e4
PROBED_SHARE = 128  # one row in so many is looked at first, which affects only the speed
NEGLIGIBLE = 1e-3  # a share of a variance
MIN_ROWS = 1.5  # a component of one row has no spread in any column, however finely measured
MAX_NAMED = 5


def trimmed_variances(blocks: Blocks, columns: ColumnMoments) -> Array:
    """Each column's variance, without far values where those make up nearly all of it."""
    mean, variance = columns.mean.copy(), columns.variance.copy()
    low, high = mean - np.sqrt(variance), mean + np.sqrt(variance)
    # A few rows' squares are a lower bound on those of all, and clear most columns without a pass.
    few = slice(0, blocks.shape[0] // PROBED_SHARE + PROBED_SHARE)
    probe = partial(_moments_between, np.arange(len(mean)), low, high, few)
    weight, _, inner = blocks.at([0], probe)[0]
    pending = np.flatnonzero(weight / columns.weight * inner < variance / OUTLYING)
    while len(pending):
        task = partial(_moments_between, pending, low[pending], high[pending], slice(None))
        _, inner_mean, inner = blocks.reduce(task, _merged)
        lowered = (inner > 0) & (inner < variance[pending] / OUTLYING)
        pending = pending[lowered]
        mean[pending], variance[pending] = inner_mean[lowered], inner[lowered]
        deviation = np.sqrt(variance)
        low, high = np.maximum(low, mean - deviation), np.minimum(high, mean + deviation)
    return variance


def _moments_between(columns: Array, low: Array, high: Array, span: slice, block: Block) -> Array:
    """The weight, mean and variance of each column's values from `low` to `high`, in some rows."""
    X, row_weights = block.X[span], block.weights[span]
    moments, places = np.zeros((3, len(columns))), np.arange(len(columns))
    for rows in spans(len(X), max(TILE_VALUES // len(columns), 1)):
        checkpoint()
        values = X[rows].take(columns, 1).astype(np.float64, copy=False)
        weights = (low <= values) & (values <= high)
        weights = weights * (row_weights[rows, None] if len(row_weights) else 1.0)
        total = weights.sum(0)
        origin, divisor = values[weights.argmax(0), places] * (total > 0), total + (total == 0)
        values -= origin
        weights *= values
        shift = weights.sum(0) / divisor
        spread = np.einsum("ij,ij->j", weights, values) / divisor - shift**2
        moments = _merged(moments, np.array([total, origin + shift, spread.clip(0)]))
    return moments


def _merged(a: Array, b: Array) -> Array:
    total, step = a[0] + b[0], b[1] - a[1]
    share_a, share_b = np.array([a[0], b[0]]) / (total + (total == 0))
    variance = share_a * a[2] + share_b * b[2] + (share_a * step) * (share_b * step)
    return np.array([total, a[1] + share_b * step, variance])


def warn_of_collapse(
    mixture: Mixture,
    floor: Floor,
    column_variances: Array,
    n_rows: float,
    names: Sequence[Any] | None,
) -> None:
    """Name the columns in which a component of several rows sits on one value.

    A constant column adds the same to every component's density, and is passed over. So is a
    floor that is large enough to have been chosen for such columns.
    """
    kind, weights, means, covariances, _ = mixture
    floors = floor.at(means)
    if has_matrices(kind):
        variances = diagonals(covariances.reshape(-1, *covariances.shape[-2:]))
    else:
        variances = covariances.reshape(len(means), -1)
    if kind == "spherical":
        floors = floors.mean(1, keepdims=True)
    collapsed = (variances <= floors * (1 + NEGLIGIBLE)) & (floors < NEGLIGIBLE * column_variances)
    collapsed &= weights[:, None] * n_rows >= MIN_ROWS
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
