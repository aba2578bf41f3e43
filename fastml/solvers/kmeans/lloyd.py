"""k-means by Lloyd's algorithm: minimise the weighted squared distance of rows to their centres.

Every iteration gives each row the centre that direct float64 differences would, so the bounds and
the float32 screen change the time and nothing else. Returned labels are those of the returned
centres, which have the data's dtype.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.blocks import Block, Blocks, LocalBlocks
from fastml._data.sources import as_blocks
from fastml._linalg.column_moments import ColumnMoments
from fastml._runtime.pool import map_reduce
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import warn, warn_unconverged
from fastml.solvers.kmeans.assign import AssignmentStep, CentreAssigner
from fastml.solvers.kmeans.distances import (
    check_magnitude,
    checked_moments,
    largest_value,
    least_seconds,
    magnitude,
)
from fastml.solvers.kmeans.empty_clusters import relocate_empty_clusters
from fastml.solvers.kmeans.groups import grouped_layout, is_wide
from fastml.solvers.kmeans.result import KMeansResult
from fastml.solvers.kmeans.seeding import (
    SPARSE_WORK,
    choose_greedily,
    kmeans_plusplus,
    random_rows,
    trial_uniforms,
)
from fastml.solvers.kmeans.small import is_small, lloyd_in_one_call, pass_work
from fastml.solvers.kmeans.sparse import restore_columns, select_columns, used_columns
from fastml.solvers.kmeans.update import ClusterMeans, assign_and_sum, recompute_sums

SEEDINGS = "k-means++", "random"
REGROUP_AT = 2  # by this iteration the centres have settled enough to be grouped
MIN_PASSES = 5  # a run, or its seeding, seldom costs less than so many searches of all rows
IMPROVEMENT_FACTOR = 1 - 1e-12  # a later start must beat an earlier one by more than rounding
MAX_GAIN = 10  # times `tol`, the fraction of the inertia that one more step may still remove
# Rounding error in the running sums may blur a cluster whose radius is less than this fraction of
# the largest value of any centre.
CENTRE_RESOLUTION = 2.0**-32
CENTRE_BYTES = 56  # for each value of the centres: old and new ones, packed copies and sums
# Runs go side by side if a pass has too little work to share among many cores, but enough that it
# seldom holds the GIL. The work is that of `small.pass_work`.
MIN_SIDE_BY_SIDE_WORK, MAX_SIDE_BY_SIDE_WORK = 1 << 24, 1 << 29
MAX_SIDE_BY_SIDE_BYTES = 1 << 23  # what each of those runs may hold
RUN_BYTES = 32  # for each row, with the lists of a pass

Start: TypeAlias = Callable[[], Array]  # gives a run's starting centres, and draws no random number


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
    """Cluster rows by k-means.

    It warns if `max_iter` is reached before convergence, or if a cluster is left empty.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
        The rows.
    n_clusters : int
        The number of centres.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of k counts as k copies of the row.
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        The starting centres. A callable gets `(X, n_clusters, random_state=...)` and returns them.
    n_init : int, default=1
        The number of runs. The one with the lowest inertia is kept.
    max_iter : int, default=300
        The largest number of iterations in a run.
    tol : float, default=1e-4
        A run ends when no row changes cluster, or when the squared shifts of the centres sum to at
        most `tol` times the mean variance of the columns. One huge value can inflate that variance.
        So if a further step would remove more than 10 `tol` of the inertia, the run continues with
        the variance within the clusters, provided that this is under half of the variance used so
        far. `tol` ends no run while a cluster is empty and a centre still moves.
    random_state : int, RandomState or None, default=None
        Seeds the choice of starting centres.
    verbose : int, default=0
        Above zero, each run shows a progress bar.

    Returns
    -------
    KMeansResult
        The centres, labels and inertia of the best run.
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
    """Choose starting centres among the rows by greedy k-means++.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
        The rows.
    n_clusters : int
        The number of centres.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of k counts as k copies of the row.
    n_trials : int, optional
        Each centre is the best of this many candidates. The default is 2 + int(log(n_clusters)).
    random_state : int, RandomState or None, default=None
        Seeds the choice of starting centres.

    Returns
    -------
    centres : ndarray of shape (n_clusters, n_features)
        The chosen rows.
    indices : ndarray of shape (n_clusters,)
        Their indices in X.
    """
    n_clusters = _checks.integer("n_clusters", n_clusters, 1)
    n_trials = None if n_trials is None else _checks.integer("The number of trials", n_trials, 1)
    blocks = kmeans_blocks(X, n_clusters, sample_weight)
    _check_size(blocks, n_clusters)
    columns = used_columns(blocks, n_clusters)
    reduced = blocks if columns is None else select_columns(blocks, columns)
    with backend_for(least_seconds(reduced, n_clusters, MIN_PASSES)):
        # both calls refuse values whose squares are out of range
        _total_variance(checked_moments(reduced))
        rows = kmeans_plusplus(reduced, n_clusters, _checks.random_state(random_state), n_trials)
    return blocks.take(rows).astype(blocks.dtype), rows


def kmeans_blocks(
    X: Matrix, n_clusters: int, sample_weight: Any = None, scan: bool = True
) -> Blocks:
    """Return the rows as blocks for k-means.

    Dense blocks are larger than a full search would call for, because most passes skip most rows.
    """
    work = SPARSE_WORK * max(n_clusters, 8) if sparse.issparse(X) else max(n_clusters // 4, 8)
    blocks = as_blocks(
        X, sample_weight, work_per_value=work, work_per_row=2 * n_clusters, scan=scan
    )
    if sample_weight is not None:
        check_magnitude(largest_value(blocks))  # the moments miss huge rows of little or no weight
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
    """Run `fit_kmeans` on rows that are already blocks, without its convergence warnings.

    The result has no labels unless `labelled`. `moments` are the rows' `checked_moments`, if the
    caller has them.
    """
    n_init, max_iter = (
        _checks.integer("n_init", n_init, 1),
        _checks.integer("max_iter", max_iter, 1),
    )
    tol, verbose = _checks.real("tol", tol, 0), _checks.verbosity(verbose)
    _check_size(blocks, n_clusters)
    if labelled and not blocks.is_lazy:
        _checks.check_memory(f"The labels of {blocks.shape[0]:,} rows", 4 * blocks.shape[0])
    d, columns = (
        blocks.shape[1],
        used_columns(blocks, n_clusters) if isinstance(init, str) else None,
    )
    blocks = blocks if columns is None else select_columns(blocks, columns)
    draw_start = _initialiser(blocks, n_clusters, init, _checks.random_state(random_state))
    if n_init > 1 and not (isinstance(init, str) or callable(init)):
        warn(f"The centres are given, so one run is made and not n_init={n_init}.", RuntimeWarning)
        n_init = 1
    with backend_for(least_seconds(blocks, n_clusters, n_init * min(max_iter, MIN_PASSES))):
        variance = _total_variance(moments or checked_moments(blocks))

        def run(own: Blocks, start: Start) -> KMeansResult:
            with progress("k-means", max_iter, verbose) as advance:
                return _run(own, start(), max_iter, tol, variance, d, advance, labelled)

        starts = (draw_start() for _ in range(n_init))
        if isinstance(blocks, LocalBlocks) and not verbose and _suits_one_core(blocks, n_clusters):
            best = map_reduce(lambda start: run(blocks.with_own_caches(), start), starts, _better)
        else:
            best = reduce(_better, (run(blocks, start) for start in starts))
    blocks.clear_caches()
    if columns is None:
        return best
    centres, offsets = (
        restore_columns(values, columns, d) for values in (best.centres, best.offsets)
    )
    return best._replace(centres=centres, offsets=offsets)


def _suits_one_core(blocks: Blocks, n_clusters: int) -> bool:
    """Return whether several runs should go side by side, and not share out their passes."""
    n, d = blocks.shape
    return (
        blocks.in_memory
        and MIN_SIDE_BY_SIDE_WORK <= pass_work(blocks, n_clusters) <= MAX_SIDE_BY_SIDE_WORK
        and RUN_BYTES * n + CENTRE_BYTES * n_clusters * d <= MAX_SIDE_BY_SIDE_BYTES
    )


def _better(first: KMeansResult, second: KMeansResult) -> KMeansResult:
    return second if second.inertia < IMPROVEMENT_FACTOR * first.inertia else first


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
    """Make one run, which iterates until the centres' shift is small beside `variance`.

    One huge value makes the total variance so large that any shift is small. So convergence is
    checked against the inertia, and a run that fails the check continues with the variance within
    the clusters.
    """
    n_iter = 0
    while True:
        shift_tol = tol * variance / n_columns
        result = _lloyd(blocks, centres, max_iter - n_iter, shift_tol, advance, labelled)
        n_iter, within = n_iter + result.n_iter, result.inertia / result.cluster_weights.sum()
        if not (result.converged and 0 < within < variance / 2) or _has_converged(result, tol):
            return result._replace(n_iter=n_iter)
        if n_iter >= max_iter:
            return result._replace(n_iter=n_iter, converged=False)
        centres, variance = result.centres.astype(np.float64), within


def _has_converged(result: KMeansResult, tol: float) -> bool:
    """Return whether the sums are accurate, and a step to the means would gain little inertia."""
    weights = result.cluster_weights
    steps = result.offsets / np.where(weights > 0, weights, 1)[:, None]
    gain = (weights * np.einsum("cj,cj->c", steps, steps)).sum()
    if tol > 0 and gain > MAX_GAIN * tol * result.inertia:
        return False
    return bool(
        (CENTRE_RESOLUTION * magnitude(result.centres)) ** 2 < result.inertia / weights.sum()
    )


def choose_route(blocks: Blocks, n_clusters: int) -> str:
    """Return the name of the route that the iterations take: "small", "bounds" or "wide"."""
    if is_small(blocks, n_clusters):
        return "small"
    return "wide" if is_wide(blocks, n_clusters) else "bounds"


def _lloyd(
    blocks: Blocks,
    centres: Array,
    max_iter: int,
    shift_tol: float,
    advance: Advance,
    labelled: bool,
) -> KMeansResult:
    """Iterate until no row moves, or the centres' squared shifts sum to at most `shift_tol`."""
    route = choose_route(blocks, len(centres))
    if route == "small" and (result := lloyd_in_one_call(blocks, centres, max_iter, shift_tol)):
        advance(result.n_iter)
        return result
    means = ClusterMeans(blocks, centres)
    step = AssignmentStep(blocks, None, centres)
    means.add(assign_and_sum(blocks, step).changes)
    n_iter, moves, converged = 0, blocks.shape[0], False
    while n_iter < max_iter and not converged:
        n_iter += 1
        advance(moved=moves)
        relocated = relocate_empty_clusters(blocks, step.after, means)
        if moves == 0 and relocated is None:
            break
        while not means.move(relocated):
            means = recompute_sums(blocks, step.after, means.centres)
        layout = grouped_layout(blocks, means.centres, route) if n_iter == REGROUP_AT else None
        step = AssignmentStep(blocks, step.after, means.centres, layout)
        _, changes, moves = assign_and_sum(blocks, step)
        means.add(changes)
        # After even the smallest shift, an empty cluster may find a row that it could not before.
        converged = relocated is None and step.shift <= (shift_tol if means.counts.all() else 0)
    return summarise(blocks, step.after, means, n_iter, converged or moves == 0, labelled)


def summarise(
    blocks: Blocks,
    assigner: CentreAssigner,
    means: ClusterMeans,
    n_iter: int,
    converged: bool,
    labelled: bool = True,
) -> KMeansResult:
    """Collect the result of a run from its final assignment."""
    return KMeansResult(
        means.centres.astype(means.dtype),
        blocks.collect(assigner.labels, np.int32) if labelled else np.empty(0, np.int32),
        inertia_of(blocks, assigner),
        n_iter,
        converged,
        means.weights.copy(),
        means.offsets,
    )


def inertia_of(blocks: Blocks, assigner: CentreAssigner) -> float:
    def task(block: Block) -> float:
        distances = assigner.distances.to_assigned(block.X, assigner.labels(block))
        if len(block.weights):
            distances = np.where(block.weights > 0, distances, 0) * block.weights
        return float(distances.sum())

    return sum(blocks.map(task))


def _check_size(blocks: Blocks, n_clusters: int) -> None:
    n, d = blocks.shape
    if n < n_clusters:
        raise ValueError(
            f"More clusters than rows: n_samples={n} should be >= n_clusters={n_clusters}."
        )
    _checks.check_memory(
        f"k-means with {n_clusters:,} dense centres of {d:,} columns", CENTRE_BYTES * n_clusters * d
    )


def _checked_centres(name: str, centres: Any, shape: tuple[int | None, int], dtype: Any) -> Array:
    """Check given centres, and return them in float64 after rounding them to `dtype`."""
    given = _checks.array(name, centres.toarray() if sparse.issparse(centres) else centres, shape)
    with np.errstate(over="ignore"):
        rounded = _checks.finite(name, given.astype(dtype).astype(np.float64))
    check_magnitude(magnitude(rounded))
    return rounded


def _initialiser(
    blocks: Blocks, n_clusters: int, init: Any, rng: np.random.RandomState
) -> Callable[[], Start]:
    """Return a function that draws the random numbers of one run, so that runs need no order."""
    checked = partial(_checked_centres, shape=(n_clusters, blocks.shape[1]), dtype=blocks.dtype)
    if callable(init):
        return lambda: checked("The result of init", init(n_clusters, random_state=rng)).copy
    if not (isinstance(init, str) or np.isscalar(init) or init is None):
        given = checked("init", init)
        return lambda: given.copy
    if _checks.choice("init", init, SEEDINGS) == "random":
        return lambda: partial(blocks.take, random_rows(blocks, n_clusters, rng))
    return lambda: partial(_greedy_centres, blocks, trial_uniforms(blocks, n_clusters, rng))


def _greedy_centres(blocks: Blocks, uniforms: list[Array]) -> Array:
    return blocks.take(choose_greedily(blocks, uniforms))


def _total_variance(moments: ColumnMoments) -> float:
    check_magnitude(magnitude(np.abs(moments.mean) + np.sqrt(moments.variance)))
    return float(moments.variance.sum())
