"""Applies fitted centres to new rows: labels, distances, inertia and online updates."""

import math
from functools import partial
from typing import Any

import numpy as np

from fastml import _checks
from fastml._backend import backend_for, kernels
from fastml._data.blocks import Block, Blocks
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Matrix
from fastml.solvers.kmeans.assign import AssignmentStep, CentreAssigner
from fastml.solvers.kmeans.distances import (
    MAX_VALUE,
    Distances,
    check_magnitude,
    largest_value,
    least_seconds,
    magnitude,
)
from fastml.solvers.kmeans.empty_clusters import relocate_empty_clusters
from fastml.solvers.kmeans.fit import kmeans_blocks
from fastml.solvers.kmeans.lloyd import inertia_of, summarise
from fastml.solvers.kmeans.result import KMeansResult
from fastml.solvers.kmeans.sparse import drop_unused_columns, select_rows
from fastml.solvers.kmeans.sparse_screen import is_worth_screening, screened_labels
from fastml.solvers.kmeans.update import ClusterMeans, assign_and_sum

# Each of these rows takes one pass over the centres. For more rows, it pays to check and pack the
# centres first.
MAX_FEW_ROWS = 4
# These are costs for one vector of rows, in units of one column against one centre: of packing a
# column, of ranking a centre, and the least that the float32 screen costs.
PACKING_WORK, RANKING_WORK, MAX_NARROW_WORK = 8, 2, 160


def nearest_centres(X: Matrix, centres: Array) -> Array:
    """Return the index of each row's nearest centre.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
        The rows.
    centres : ndarray of shape (n_clusters, n_features)
        The centres of a fit.

    Returns
    -------
    ndarray of shape (n_samples,)
        The int32 labels. A tie goes to the first centre. They are lazy if X is.
    """
    blocks, centres = _blocks_and_centres(X, centres, scan=False)
    route = choose_route(blocks, len(centres))
    with backend_for(least_seconds(blocks, len(centres))):
        if route != "sparse_screen":
            return _exact_labels(blocks, centres, route)
        labels = screened_labels(blocks, centres)
        if len(undecided := np.flatnonzero(labels < 0)):
            rows = kmeans_blocks(select_rows(blocks, undecided), len(centres))
            labels[undecided] = _exact_labels(rows, centres, "general")
    return labels


def centre_distances(X: Matrix, centres: Array) -> Array:
    """Return the Euclidean distance from each row to each centre.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
        The rows.
    centres : ndarray of shape (n_clusters, n_features)
        The centres of a fit.

    Returns
    -------
    ndarray of shape (n_samples, n_clusters)
        The distances, in float32 if X is float32. They are lazy if X is.
    """
    blocks, centres = drop_unused_columns(*_blocks_and_centres(X, centres, scan=False))
    if (squares := _few_row_distances(blocks, centres)) is not None:
        return np.asarray(np.sqrt(squares), blocks.dtype)
    with backend_for(least_seconds(blocks, len(centres))):
        distances, k = Distances(blocks, _checked_float64(centres)), len(centres)

        def task(block: Block) -> Array:
            squares = distances.to_all(block.X)
            if not math.isfinite(squares[:, 0].max()):
                _check_finite(block)
            return np.sqrt(squares, out=squares)[:, :k]

        return blocks.collect(task, blocks.dtype, k)


def kmeans_inertia(X: Matrix, centres: Array, sample_weight: Any = None) -> float:
    """Return the weighted sum of squared distances from the rows to their nearest centres.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
        The rows.
    centres : ndarray of shape (n_clusters, n_features)
        The centres of a fit.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of k counts as k copies of the row.

    Returns
    -------
    float
        The inertia.
    """
    blocks, centres = drop_unused_columns(*_blocks_and_centres(X, centres, sample_weight))
    with backend_for(least_seconds(blocks, len(centres))):
        return inertia_of(blocks, CentreAssigner(blocks, _checked_float64(centres)))


def update_kmeans(
    X: Matrix, centres: Array, cluster_weights: Array, offsets: Array, sample_weight: Any = None
) -> KMeansResult:
    """Add a batch of rows to the clusters of an earlier result (MacQueen, 1967).

    Each row joins its nearest centre, which becomes the mean of all rows that ever joined it.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
        The rows.
    centres : ndarray of shape (n_clusters, n_features)
        The centres of a fit.
    cluster_weights : ndarray of shape (n_clusters,)
        The `cluster_weights` of the earlier `KMeansResult`.
    offsets : ndarray of shape (n_clusters, n_features)
        The `offsets` of the earlier result.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of k counts as k copies of the row.

    Returns
    -------
    KMeansResult
        The new clusters. The labels and the inertia are those of the batch under the new centres.
    """
    dtype: np.dtype[Any] = np.dtype("f4" if np.asarray(centres).dtype == np.float32 else "f8")
    blocks, centres = _blocks_and_centres(X, centres, sample_weight)
    centres = _checked_float64(centres)
    weights = _checks.array("cluster_weights", cluster_weights, centres.shape[:1])
    offsets = _checks.array("offsets", offsets, centres.shape)
    if weights.min() < 0:
        raise ValueError("cluster_weights must not be negative.")
    check_magnitude(largest := largest_value(blocks))
    if largest > float(np.finfo(dtype).max):
        raise ValueError(f"X is too large for the centres, which are {dtype}.")

    def joined(centres: Array) -> tuple[CentreAssigner, ClusterMeans]:
        means = ClusterMeans(blocks, centres, dtype)
        means.resume(weights, offsets)
        step = AssignmentStep(blocks, None, centres)
        assign_and_sum(blocks, step, means)
        return step.after, means

    with backend_for(least_seconds(blocks, len(centres))):
        assigner, means = joined(centres)
        if (relocated := relocate_empty_clusters(blocks, assigner, means)) is not None:
            _, means = joined(np.where(means.counts[:, None] > 0, centres, relocated))
        means.move()
        return summarise(
            blocks, CentreAssigner(blocks, means.centres), means, n_iter=1, converged=True
        )


def choose_route(blocks: Blocks, n_clusters: int) -> str:
    """Return the route that labels new rows: "general", "narrow" or "sparse_screen"."""
    if blocks.is_sparse:
        return "sparse_screen" if is_worth_screening(blocks, n_clusters) else "general"
    work = (n_clusters + PACKING_WORK) * (blocks.shape[1] + RANKING_WORK)
    return "narrow" if work <= MAX_NARROW_WORK else "general"


def _exact_labels(blocks: Blocks, centres: Array, route: str) -> Array:
    blocks, centres = drop_unused_columns(blocks, centres)
    if (squares := _few_row_distances(blocks, centres)) is not None:
        return np.asarray(squares.argmin(1), np.int32)
    centres = _checked_float64(centres)
    if route == "narrow":
        return blocks.collect(partial(_label_directly, centres), np.int32)
    assigner = CentreAssigner(blocks, centres)

    def task(block: Block) -> Array:
        bounds = assigner.bounds(block)
        if not math.isfinite(bounds.upper.max()):
            _check_finite(block)
        return bounds.labels

    return blocks.collect(task, np.int32)


def _label_directly(centres: Array, block: Block) -> Array:
    labels = np.empty(len(block), np.int32)
    if kernels.kmeans.narrow.label_directly(block.X, centres, labels):
        _check_finite(block)
    return labels


def _few_row_distances(blocks: Blocks, centres: Array) -> Array | None:
    """Return the squared distances from a few rows to the centres, without packing the centres.

    Return None if there are too many rows, or if a distance is huge or NaN. The general route then
    checks the input.
    """
    if blocks.shape[0] > MAX_FEW_ROWS or blocks.is_lazy:
        return None
    rows = blocks.take(np.arange(blocks.shape[0]))
    squares, first = np.empty((len(rows), len(centres))), np.zeros(len(centres), np.int32)
    for row, out in zip(rows, squares, strict=True):  # the row acts as the one centre
        kernels.kmeans.distances.assigned_distances(centres, row[None], first, out)
    return squares if squares.max() <= MAX_VALUE**2 else None


def _check_finite(block: Block) -> Block:
    """Refuse a block that holds NaN or infinity.

    Such a row has no finite distance, so callers scan only blocks whose results are suspect.
    """
    if not isinstance(block.X, Compressed):  # sparse rows were checked when they became blocks
        _checks.finite("X", block.X)
    return block


def _blocks_and_centres(
    X: Matrix, centres: Array, sample_weight: Any = None, scan: bool = True
) -> tuple[Blocks, Array]:
    """Return the rows as blocks, and the centres as a matrix whose values are not checked."""
    centres = _checks.matrix("centres", centres, scan=False)
    blocks = kmeans_blocks(X, len(centres), sample_weight, scan)
    if centres.shape[1] != blocks.shape[1]:
        raise ValueError(f"centres must have shape (any, {blocks.shape[1]}); got {centres.shape}.")
    return blocks, centres


def _checked_float64(centres: Array) -> Array:
    if not (largest := magnitude(centres)) <= MAX_VALUE:
        _checks.finite("centres", centres)
        check_magnitude(largest)
    return centres.astype(np.float64, copy=False)
