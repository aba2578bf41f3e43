"""Mean shift with a flat kernel (Fukunaga and Hostetler, 1975; Comaniciu and Meer, 2002).

Each seed moves to the mean of the rows within `bandwidth` of it, until it hardly moves. The modes
so found are taken in descending order of the rows around them, then of their coordinates, and one
is dropped if it lies within `bandwidth` of a mode already taken.

All seeds take their steps together, so that each step is one dual-tree search that lists no
neighbours.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import warn, warn_unconverged
from fastml.solvers.neighbors import (
    EUCLIDEAN,
    DistanceTile,
    NeighborIndex,
    as_dense,
    checked_table,
    for_each_tile,
    min_seconds,
    neighbor_summation,
    squared_distances,
    typical_difference,
)

STOP_FRACTION = 1e-3  # a seed stops after a step of at most this fraction of the bandwidth
MAX_MODES = 1024  # the neighbours of at most this many modes are listed at once
MAX_HEAP_FRACTION = 1 / 64  # for a larger fraction of the rows, computing all distances is faster
# Radii are outliers above a jump by the first factor if they are few, or by the second if not.
FEW_OUTLIERS_GAP, MANY_OUTLIERS_GAP = 100, 1e4
FEW_OUTLIERS = 0.1  # a fraction of the rows; more may be a wide cluster beside a tight one
NO_CLUSTER = -1


class MeanShiftResult(NamedTuple):
    """The result of `fit_mean_shift`.

    Attributes
    ----------
    centres : ndarray of shape (n_clusters, n_features)
        The modes, in the dtype of X. The one with the most rows within the bandwidth comes first.
    labels : ndarray of shape (n_samples,)
        The nearest centre of each row, or -1 for a row that `cluster_all=False` leaves out.
    bandwidth : float
        The bandwidth that was used.
    n_iter : int
        The most steps that a seed took before its last.
    """

    centres: Array
    labels: Array
    bandwidth: float
    n_iter: int


def fit_mean_shift(
    X: Matrix,
    bandwidth: float | None = None,
    *,
    seeds: Matrix | None = None,
    bin_seeding: bool = False,
    min_bin_freq: int = 1,
    cluster_all: bool = True,
    max_iter: int = 300,
) -> MeanShiftResult:
    """Cluster the rows of X around the modes of their density.

    It warns if a seed is still moving after `max_iter` steps.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows, which must be dense.
    bandwidth, seeds, bin_seeding, min_bin_freq, cluster_all, max_iter
        As for `fastml.cluster.MeanShift`.

    Returns
    -------
    MeanShiftResult
    """
    bin_seeding = _checks.boolean("bin_seeding", bin_seeding)
    min_bin_freq = _checks.integer("min_bin_freq", min_bin_freq, 1)
    cluster_all = _checks.boolean("cluster_all", cluster_all)
    max_iter = _checks.integer("max_iter", max_iter, 0)
    table = _dense("X", X)
    starts = table if seeds is None else _dense("seeds", seeds)
    if starts.shape[1] != table.shape[1]:
        raise ValueError(f"seeds must have {table.shape[1]} columns; got shape {starts.shape}.")
    if bandwidth is not None:
        bandwidth = _checks.real("bandwidth", bandwidth, 0, ends="()")

    with backend_for(min_seconds(table, EUCLIDEAN, 0 if bin_seeding else len(starts))):
        bandwidth = mean_radius(table) if bandwidth is None else bandwidth
        if seeds is None and bin_seeding and bandwidth:
            starts = _bin_seeds(table, bandwidth, min_bin_freq)
        modes, counts, n_iter = _shift_seeds(table, starts, bandwidth, max_iter)
        if not (reached := counts > 0).any():
            raise ValueError(
                f"No point of X is within bandwidth={bandwidth:g} of a seed. Choose other seeds, "
                "or a larger bandwidth."
            )
        centres = _without_near_duplicates(modes[reached], counts[reached], bandwidth)
        centres = centres.astype(table.dtype)
        distances, labels = (found[:, 0] for found in NeighborIndex(centres).nearest(table, 1))
    if not cluster_all:
        labels[distances > bandwidth] = NO_CLUSTER
    return MeanShiftResult(centres, labels, bandwidth, n_iter)


def mean_radius(
    X: Matrix,
    quantile: float = 0.3,
    n_samples: int | None = None,
    random_state: Seed = 0,
    *,
    with_outliers: bool = False,
) -> float:
    """Compute the mean, over the rows, of the radius that holds a fraction of all rows.

    Outlying radii are left out of the mean, since one fill value would otherwise decide it.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows, which must be dense.
    quantile, n_samples, random_state
        As for `fastml.cluster.estimate_bandwidth`.
    with_outliers : bool, default=False
        Whether outlying radii count all the same, as they do in scikit-learn.

    Returns
    -------
    float
    """
    quantile = _checks.real("quantile", quantile, 0, 1, ends="[]")
    table, generator = _dense("X", X), _checks.random_state(random_state)
    if n_samples is not None:
        n_samples = _checks.integer("n_samples", n_samples, 1)
        table = table[generator.permutation(len(table))[:n_samples]]
    k = max(int(len(table) * quantile), 1)
    mean = np.mean if _checks.boolean("with_outliers", with_outliers) else _mean_without_outliers
    if k <= MAX_HEAP_FRACTION * len(table):
        return float(mean(NeighborIndex(table).kth_distances(k)))
    unit, radii = EUCLIDEAN.unit(typical_difference(table)), np.empty(len(table))

    def select(tile: DistanceTile) -> None:
        squares = tile.distances()
        squares.partition(k - 1)
        radii[tile.queries] = np.sqrt(squares[:, k - 1])

    for_each_tile(squared_distances(table / np.float64(unit)), select)
    return float(mean(radii) * unit)


def _mean_without_outliers(radii: Array) -> float:
    """Return the mean of the radii below a wide gap. A long tail has none, and counts in full."""
    ascending = np.sort(radii[radii > 0])
    upper = ascending[(len(ascending) - 1) // 2 :]
    n_above = np.arange(len(upper) - 1, 0, -1)
    gaps = np.where(
        n_above <= max(FEW_OUTLIERS * len(radii), 1), FEW_OUTLIERS_GAP, MANY_OUTLIERS_GAP
    )
    limit = upper[:-1][upper[1:] / gaps > upper[:-1]].min(initial=np.inf)
    return float(radii[radii <= limit].mean())


def _dense(name: str, X: Any) -> Array:
    return as_dense(checked_table(name, _checks.matrix(name, X, scan=False), EUCLIDEAN))


def _bin_seeds(X: Array, width: float, min_bin_freq: int) -> Array:
    """Return the points of a grid that are nearest to at least `min_bin_freq` rows."""
    cells = np.round(X / np.float64(width))
    cells = cells[np.lexsort(cells.T)]
    firsts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)])
    full = firsts[np.diff(firsts, append=len(cells)) >= min_bin_freq]
    if len(full) == len(X):
        warn(f"Binning saves nothing at bandwidth={width:g}, so every row is a seed.")
        return X
    return np.asarray(cells[full] * width)


def _shift_seeds(
    X: Array, seeds: Array, bandwidth: float, max_iter: int
) -> tuple[Array, Array, int]:
    """Iterate mean shift from each seed.

    Returns the final positions, the number of rows averaged for each, and the number of iterations.
    """
    # Offsets from here are no larger than the values or their range, and sum with little rounding.
    origin = np.zeros(X.shape[1]).clip(X.min(axis=0), X.max(axis=0))
    with np.errstate(over="ignore", invalid="ignore"):
        sum_within = neighbor_summation(X, bandwidth, origin)
    modes, counts = seeds.astype(np.float64), np.zeros(len(seeds), np.int64)
    moving, n_iter = np.arange(len(seeds)), -1
    while len(moving) and n_iter < max_iter:
        n_iter += 1
        found, sums = sum_within(modes[moving])
        moving, sums, found = moving[found > 0], sums[found > 0], found[found > 0]
        if not np.isfinite(sums).all():
            raise ValueError("X is too large: a sum of its rows overflows float64.")
        means, counts[moving] = origin + sums / found[:, None], found
        if not bandwidth:  # every mean is the seed itself, but for rounding
            return modes, counts, 0
        steps = np.linalg.norm((means - modes[moving]) / bandwidth, axis=1)
        modes[moving], moving = means, moving[steps > STOP_FRACTION]
    if len(moving):
        warn_unconverged(f"Mean shift left {len(moving):,} seeds moving at max_iter={max_iter}.")
    return modes, counts, n_iter


def _without_near_duplicates(modes: Array, counts: Array, bandwidth: float) -> Array:
    """Keep the modes in descending order of (count, coordinates), unless a kept one is near."""
    modes = modes[np.lexsort((*modes.T[::-1], counts))[::-1]]
    index, kept = NeighborIndex(modes), list[int]()
    undecided = np.ones(len(modes), bool)
    # Thousands of seeds may share a mode, so many lists are made at once only when many are kept.
    while len(batch := np.flatnonzero(undecided)[: min(len(kept) + 1, MAX_MODES)]):
        near = index.within(modes[batch], bandwidth, distances=False)
        for mode, start, stop in zip(batch, near.indptr, near.indptr[1:], strict=False):
            if undecided[mode]:
                kept.append(mode)
                undecided[near.rows[start:stop]] = False
    return modes[kept]
