"""The entry points of a fit: they check its input, draw the starts, and keep the best run."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.blocks import Blocks, LocalBlocks
from fastml._data.sources import as_blocks
from fastml._linalg.column_moments import ColumnMoments
from fastml._runtime.pool import map_reduce
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import warn, warn_unconverged
from fastml.solvers.kmeans.distances import (
    check_magnitude,
    checked_moments,
    largest_value,
    least_seconds,
    magnitude,
)
from fastml.solvers.kmeans.lloyd import run_lloyd
from fastml.solvers.kmeans.result import KMeansResult
from fastml.solvers.kmeans.seeding import (
    SPARSE_WORK,
    choose_greedily,
    kmeans_plusplus,
    random_rows,
    trial_uniforms,
)
from fastml.solvers.kmeans.small import pass_work
from fastml.solvers.kmeans.sparse import restore_columns, select_columns, used_columns

SEEDINGS = "k-means++", "random"
MIN_PASSES = 5  # a run, or its seeding, seldom costs less than so many searches of all rows
IMPROVEMENT_FACTOR = 1 - 1e-12  # a later start must beat an earlier one by more than rounding
CENTRE_BYTES = 56  # for each value of the centres: old and new ones, packed copies and sums
# Runs go side by side if a pass has too little work to share among many cores, but enough that it
# seldom holds the GIL. The work is that of `small.pass_work`.
MIN_SIDE_BY_SIDE_WORK, MAX_SIDE_BY_SIDE_WORK = 1 << 24, 1 << 29
MAX_SIDE_BY_SIDE_BYTES = 1 << 23  # what each of those runs may hold
RUN_BYTES = 32  # for each row, with the lists of a pass
BLOCKS_PER_CORE = 2  # a run that shares out such passes keeps one core busy for so many blocks
MAX_SHORT_PASS_WORK = 1 << 32  # with most rows skipped, such a pass takes about 10 ms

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
    if not blocks.is_sparse and pass_work(blocks, n_clusters) <= MAX_SHORT_PASS_WORK:
        blocks = blocks.for_short_passes()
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
                return run_lloyd(own, start(), max_iter, tol, variance, d, advance, labelled)

        starts = (draw_start() for _ in range(n_init))
        if (
            isinstance(blocks, LocalBlocks)
            and not verbose
            and _suits_one_core(blocks, n_clusters, n_init)
        ):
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


def _suits_one_core(blocks: Blocks, n_clusters: int, n_init: int) -> bool:
    """Return whether several runs should go side by side, and not share out their passes."""
    n, d = blocks.shape
    return (
        blocks.in_memory
        and MIN_SIDE_BY_SIDE_WORK <= pass_work(blocks, n_clusters) <= MAX_SIDE_BY_SIDE_WORK
        and RUN_BYTES * n + CENTRE_BYTES * n_clusters * d <= MAX_SIDE_BY_SIDE_BYTES
        and len(blocks.map(len)) <= BLOCKS_PER_CORE * n_init
    )


def _better(first: KMeansResult, second: KMeansResult) -> KMeansResult:
    return second if second.inertia < IMPROVEMENT_FACTOR * first.inertia else first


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
