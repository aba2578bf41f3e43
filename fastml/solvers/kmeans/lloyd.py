"""k-means by Lloyd's algorithm: minimise the weighted squared distance of rows to their centres.

Every iteration gives each row the centre that direct float64 differences would, so the bounds and
the float32 screen change the time and nothing else. Returned labels are those of the returned
centres, which have the data's dtype.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._data.blocks import Block, Blocks
from fastml._data.sources import as_blocks
from fastml._linalg.column_moments import ColumnMoments
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import warn, warn_unconverged
from fastml.solvers.kmeans.assign import Nearest, Step
from fastml.solvers.kmeans.distances import (
    check_measurable,
    checked_moments,
    largest_value,
    magnitude,
    squared_gaps,
)
from fastml.solvers.kmeans.empty_clusters import refill
from fastml.solvers.kmeans.result import KMeansResult
from fastml.solvers.kmeans.seeding import SPARSE_WORK, kmeans_plusplus, random_rows
from fastml.solvers.kmeans.small import is_small, lloyd_at_once
from fastml.solvers.kmeans.sparse import narrowed, used_columns, widened
from fastml.solvers.kmeans.update import Means, recount, tally_step

SEEDINGS: dict[str, Callable[..., Array]] = {"k-means++": kmeans_plusplus, "random": random_rows}
REGROUP_AT = 2  # by this iteration the centres are near enough to their places to be grouped
CLEARLY_LESS = 1 - 1e-12  # a later start must beat an earlier one by more than rounding
MAX_GAIN = 10  # times `tol`: the share of the inertia that one more step may still remove
RESOLVED = 2.0**-32  # of a centre's values: sums that are worn may blur a smaller cluster
CENTRE_BYTES = 56  # for each value: the centres before and after a step, their layouts and sums


def fit_kmeans(
    X: Matrix,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Any = "k-means++",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: Seed = None,
    verbose: int = 0,
) -> KMeansResult:
    """Cluster the rows of an array, a memory map, a Dask array or a sparse matrix.

    `init` is "k-means++", "random", an array of centres or a function `(X, n_clusters,
    random_state)` that returns one. The best of `n_init` starts is kept. A run ends when no row
    changes cluster, or when the centres' squared moves sum to at most `tol` times the mean variance
    of the columns and a further step would remove less than 10 `tol` of the inertia. It warns if
    `max_iter` comes first, or if a cluster is left empty.
    """
    n_clusters = _checks.integer("n_clusters", n_clusters, 1)
    blocks = kmeans_blocks(X, n_clusters, sample_weight)
    result = cluster_blocks(
        blocks,
        n_clusters,
        init=partial(init, X) if callable(init) else init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        random_state=random_state,
        verbose=verbose,
    )
    if not result.converged:
        warn_unconverged(f"k-means did not converge in max_iter={max_iter} iterations.")
    if (filled := np.count_nonzero(result.cluster_weights)) < n_clusters:
        warn_unconverged(
            f"Number of distinct clusters ({filled}) is below n_clusters ({n_clusters}): "
            "X may have too few distinct rows."
        )
    return result


def seed_kmeans(
    X: Matrix,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    n_trials: int | None = None,
    random_state: Seed = None,
) -> tuple[Array, Array]:
    """The rows that k-means++ starts from, and their numbers. Each is the best of `n_trials`."""
    n_clusters = _checks.integer("n_clusters", n_clusters, 1)
    n_trials = None if n_trials is None else _checks.integer("The number of trials", n_trials, 1)
    blocks = kmeans_blocks(X, n_clusters, sample_weight)
    _check_room(blocks, n_clusters)
    columns = used_columns(blocks, n_clusters)
    narrow = blocks if columns is None else narrowed(blocks, columns)
    _total_variance(checked_moments(narrow))  # both refuse rows that cannot be measured
    rows = kmeans_plusplus(narrow, n_clusters, _checks.random_state(random_state), n_trials)
    return blocks.take(rows).astype(blocks.dtype), rows


def kmeans_blocks(
    X: Matrix, n_clusters: int, sample_weight: Any = None, scan: bool = True
) -> Blocks:
    """Dense blocks are cut larger than a full search would ask, as most passes skip most rows."""
    work = SPARSE_WORK * max(n_clusters, 8) if sparse.issparse(X) else max(n_clusters // 4, 8)
    blocks = as_blocks(
        X, sample_weight, work_per_value=work, work_per_row=2 * n_clusters, scan=scan
    )
    if sample_weight is not None:
        check_measurable(largest_value(blocks))  # the moments pass over rows of little or no weight
    return blocks


def cluster_blocks(
    blocks: Blocks,
    n_clusters: int,
    *,
    init: Any = "k-means++",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: Seed = None,
    verbose: int = 0,
    labelled: bool = True,
    moments: ColumnMoments | None = None,
) -> KMeansResult:
    """`fit_kmeans` on rows that are blocks already, without its warnings, or even its labels.

    `moments` are the rows' `checked_moments`, if the caller has them.
    """
    n_init, max_iter = (
        _checks.integer("n_init", n_init, 1),
        _checks.integer("max_iter", max_iter, 1),
    )
    tol, verbose = _checks.real("tol", tol, 0), _checks.verbosity(verbose)
    _check_room(blocks, n_clusters)
    if labelled and not blocks.is_lazy:
        _checks.affordable(f"The labels of {blocks.shape[0]:,} rows", 4 * blocks.shape[0])
    d, columns = (
        blocks.shape[1],
        used_columns(blocks, n_clusters) if isinstance(init, str) else None,
    )
    blocks = blocks if columns is None else narrowed(blocks, columns)
    start = _starter(blocks, n_clusters, init, _checks.random_state(random_state))
    if n_init > 1 and not (isinstance(init, str) or callable(init)):
        warn(f"The centres are given, so one run is made and not n_init={n_init}.", RuntimeWarning)
        n_init = 1
    variance = _total_variance(moments or checked_moments(blocks))

    best = None
    for _ in range(n_init):
        with progress("k-means", max_iter, verbose) as advance:
            result = _run(blocks, start(), max_iter, tol, variance, d, advance, labelled)
        if best is None or result.inertia < CLEARLY_LESS * best.inertia:
            best = result
    blocks.forget()
    assert best is not None
    if columns is None:
        return best
    centres, offsets = (widened(lines, columns, d) for lines in (best.centres, best.offsets))
    return best._replace(centres=centres, offsets=offsets)


def _run(
    blocks: Blocks,
    centres: Array,
    max_iter: int,
    tol: float,
    variance: float,
    n_columns: int,
    advance: Advance,
    labelled: bool,
) -> KMeansResult:
    """Lloyd's iterations, until the centres' moves are small beside the `variance` of the rows.

    One huge value makes that variance so large that any move is small. So the end is checked
    against the inertia, and a run that fails goes on with the variance within the clusters.
    """
    n_iter = 0
    while True:
        least_shift = tol * variance / n_columns
        result = _lloyd(blocks, centres, max_iter - n_iter, least_shift, advance, labelled)
        n_iter, within = n_iter + result.n_iter, result.inertia / result.cluster_weights.sum()
        if not (result.converged and 0 < within < variance / 2) or _is_settled(result, tol):
            return result._replace(n_iter=n_iter)
        if n_iter >= max_iter:
            return result._replace(n_iter=n_iter, converged=False)
        centres, variance = result.centres.astype(np.float64), within


def _is_settled(result: KMeansResult, tol: float) -> bool:
    """Whether moving the centres to their means would gain little, by sums that can be trusted."""
    weights = result.cluster_weights
    steps = result.offsets / np.where(weights > 0, weights, 1)[:, None]
    gain = (weights * np.einsum("cj,cj->c", steps, steps)).sum()
    if tol > 0 and gain > MAX_GAIN * tol * result.inertia:
        return False
    return bool((RESOLVED * magnitude(result.centres)) ** 2 < result.inertia / weights.sum())


def _lloyd(
    blocks: Blocks,
    centres: Array,
    max_iter: int,
    least_shift: float,
    advance: Advance,
    labelled: bool,
) -> KMeansResult:
    small = is_small(blocks, len(centres))
    if small and (result := lloyd_at_once(blocks, centres, max_iter, least_shift)):
        advance(result.n_iter)
        return result
    means = Means.empty(blocks, centres)
    nearest, _ = assign(blocks, None, means)
    n_iter, moves, settled = 0, blocks.shape[0], False
    while n_iter < max_iter and not settled:
        n_iter += 1
        advance(moved=moves)
        refilled = refill(blocks, nearest, means)
        if moves == 0 and refilled is None:
            break
        while not means.move(refilled):
            means = recount(blocks, nearest, means.centres)
        shift = squared_gaps(means.centres, nearest.centres).sum()
        nearest, moves = assign(blocks, nearest, means, regroup=n_iter == REGROUP_AT)
        # After even the smallest shift, an empty cluster may find a row that it could not before.
        settled = bool(refilled is None and shift <= (least_shift if means.counts.all() else 0))
    return summarise(blocks, nearest, means, n_iter, settled or moves == 0, labelled)


def assign(
    blocks: Blocks, before: Nearest | None, means: Means, regroup: bool = False
) -> tuple[Nearest, int]:
    """Move each row to the nearest of the centres in `means`, and count the moves."""
    step = Step(blocks, before, means.centres, regroup=regroup)
    tally = tally_step(blocks, step)
    means.absorb(tally.changes)
    return step.after, tally.moves


def summarise(
    blocks: Blocks,
    nearest: Nearest,
    means: Means,
    n_iter: int,
    converged: bool,
    labelled: bool = True,
) -> KMeansResult:
    return KMeansResult(
        means.centres.astype(means.dtype),
        blocks.collect(nearest.labels, np.int32) if labelled else np.empty(0, np.int32),
        inertia_of(blocks, nearest),
        n_iter,
        converged,
        means.weights,
        means.offsets,
    )


def inertia_of(blocks: Blocks, nearest: Nearest) -> float:
    def task(block: Block) -> float:
        distances = nearest.distances.to_own(block.X, nearest.labels(block))
        if len(block.weights):
            distances = np.where(block.weights > 0, distances, 0) * block.weights
        return float(distances.sum())

    return sum(blocks.map(task))


def _check_room(blocks: Blocks, n_clusters: int) -> None:
    n, d = blocks.shape
    if n < n_clusters:
        raise ValueError(
            f"More clusters than rows: n_samples={n} should be >= n_clusters={n_clusters}."
        )
    _checks.affordable(
        f"k-means with {n_clusters:,} dense centres of {d:,} columns", CENTRE_BYTES * n_clusters * d
    )


def _checked_centres(name: str, centres: Any, shape: tuple[int | None, int], dtype: Any) -> Array:
    """Float64 centres that hold values of `dtype`."""
    given = _checks.array(name, centres.toarray() if sparse.issparse(centres) else centres, shape)
    with np.errstate(over="ignore"):
        rounded = _checks.finite(name, given.astype(dtype).astype(np.float64))
    check_measurable(magnitude(rounded))
    return rounded


def _starter(
    blocks: Blocks, n_clusters: int, init: Any, rng: np.random.RandomState
) -> Callable[[], Array]:
    checked = partial(_checked_centres, shape=(n_clusters, blocks.shape[1]), dtype=blocks.dtype)
    if callable(init):
        return lambda: checked("The result of init", init(n_clusters, random_state=rng))
    if isinstance(init, str) or np.isscalar(init) or init is None:
        seeding = SEEDINGS[_checks.choice("init", init, SEEDINGS)]
        return lambda: blocks.take(seeding(blocks, n_clusters, rng))
    return checked("init", init).copy


def _total_variance(moments: ColumnMoments) -> float:
    check_measurable(magnitude(np.abs(moments.mean) + np.sqrt(moments.variance)))
    return float(moments.variance.sum())
