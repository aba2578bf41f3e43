"""What fitted centres do for new rows: label them, measure them, and learn from them."""

import math
from functools import partial
from typing import Any

import numpy as np

from fastml import _checks
from fastml._backend import kernels_for
from fastml._data.blocks import Block, Blocks
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Matrix
from fastml.solvers.kmeans.assign import Nearest
from fastml.solvers.kmeans.distances import (
    LARGEST_VALUE,
    Distances,
    check_measurable,
    largest_value,
    magnitude,
)
from fastml.solvers.kmeans.empty_clusters import refill
from fastml.solvers.kmeans.lloyd import assign, inertia_of, kmeans_blocks, summarise
from fastml.solvers.kmeans.result import KMeansResult
from fastml.solvers.kmeans.sparse import same_distances, some_rows
from fastml.solvers.kmeans.sparse_screen import is_worth_screening, screened_labels
from fastml.solvers.kmeans.update import Means

FEW_ROWS = 4  # each takes a pass over the centres; checking and laying those out takes more
# For a vector of narrow rows, in units of one column against one centre: packing a column, ranking
# a centre, and what the float32 screen costs at the least.
PACKING_WORK, RANKING_WORK, NARROW_WORK = 8, 2, 160


def nearest_centres(X: Matrix, centres: Array) -> Array:
    """The number of each row's nearest centre; of equally near ones, the first."""
    blocks, centres = _shaped(X, centres, scan=False)
    if not is_worth_screening(blocks, len(centres)):
        return _measured_labels(blocks, centres)
    labels = screened_labels(blocks, centres)
    if len(doubtful := np.flatnonzero(labels < 0)):
        rows = kmeans_blocks(some_rows(blocks, doubtful), len(centres))
        labels[doubtful] = _measured_labels(rows, centres)
    return labels


def centre_distances(X: Matrix, centres: Array) -> Array:
    """The distance from each row to each centre, in the dtype of X."""
    blocks, centres = same_distances(*_shaped(X, centres, scan=False))
    if (squares := _from_few_rows(blocks, centres)) is not None:
        return np.asarray(np.sqrt(squares), blocks.dtype)
    distances, k = Distances(blocks, _measurable(centres)), len(centres)

    def task(block: Block) -> Array:
        squares = distances.to_all(block.X)
        if not math.isfinite(squares[:, 0].max()):
            _scanned(block)
        return np.sqrt(squares, out=squares)[:, :k]

    return blocks.collect(task, blocks.dtype, k)


def kmeans_inertia(X: Matrix, centres: Array, sample_weight: Any = None) -> float:
    """The weighted sum of squared distances from the rows to their nearest centres."""
    blocks, centres = same_distances(*_shaped(X, centres, sample_weight))
    return inertia_of(blocks, Nearest(blocks, _measurable(centres)))


def update_kmeans(
    X: Matrix, centres: Array, cluster_weights: Array, offsets: Array, sample_weight: Any = None
) -> KMeansResult:
    """Add a batch of rows to the clusters of an earlier result (MacQueen 1967).

    Each row joins its nearest centre, which becomes the mean of all rows that ever joined it.
    The labels and the inertia are those of the batch, under the new centres.
    """
    dtype: np.dtype[Any] = np.dtype("f4" if np.asarray(centres).dtype == np.float32 else "f8")
    blocks, centres = _shaped(X, centres, sample_weight)
    centres = _measurable(centres)
    weights = _checks.array("cluster_weights", cluster_weights, centres.shape[:1])
    offsets = _checks.array("offsets", offsets, centres.shape)
    if weights.min() < 0:
        raise ValueError("cluster_weights must not be negative.")
    check_measurable(largest := largest_value(blocks))
    if largest > float(np.finfo(dtype).max):
        raise ValueError(f"X is too large for the centres, which are {dtype}.")

    def joined(centres: Array) -> tuple[Nearest, Means]:
        means = Means(blocks, centres, offsets.copy(), weights, np.sign(weights), dtype)
        nearest, _ = assign(blocks, None, means)
        return nearest, means

    nearest, means = joined(centres)
    if (refilled := refill(blocks, nearest, means)) is not None:
        _, means = joined(np.where(means.counts[:, None] > 0, centres, refilled))
    means.move()
    return summarise(blocks, Nearest(blocks, means.centres), means, n_iter=1, converged=True)


def _measured_labels(blocks: Blocks, centres: Array) -> Array:
    blocks, centres = same_distances(blocks, centres)
    if (squares := _from_few_rows(blocks, centres)) is not None:
        return np.asarray(squares.argmin(1), np.int32)
    centres = _measurable(centres)
    if _is_narrow(blocks, len(centres)):
        return blocks.collect(partial(_label_narrow_rows, centres, blocks.size), np.int32)
    nearest = Nearest(blocks, centres)

    def task(block: Block) -> Array:
        bounds = nearest.bounds(block)
        if not math.isfinite(bounds.upper.max()):
            _scanned(block)
        return bounds.labels

    return blocks.collect(task, np.int32)


def _is_narrow(blocks: Blocks, n_clusters: int) -> bool:
    d = blocks.shape[1]
    return not blocks.is_sparse and (n_clusters + PACKING_WORK) * (d + RANKING_WORK) <= NARROW_WORK


def _label_narrow_rows(centres: Array, size: int, block: Block) -> Array:
    labels = np.empty(len(block), np.int32)
    if kernels_for("kmeans.narrow", size).label_narrow_rows(block.X, centres, labels):
        _scanned(block)
    return labels


def _from_few_rows(blocks: Blocks, centres: Array) -> Array | None:
    """Squared distances to the centres as they lie. None for more rows, or for doubtful centres."""
    if blocks.shape[0] > FEW_ROWS or blocks.is_lazy:
        return None
    kernels = kernels_for("kmeans.distances", blocks.size)
    rows = blocks.take(np.arange(blocks.shape[0]))
    squares, first = np.empty((len(rows), len(centres))), np.zeros(len(centres), np.int32)
    for row, out in zip(rows, squares, strict=True):
        kernels.own_distances(centres, row[None], first, out)  # the row acts as the one centre
    return squares if squares.max() <= LARGEST_VALUE**2 else None


def _scanned(block: Block) -> Block:
    """A row that is not finite has no finite distance, so most blocks need no scan of their own."""
    if not isinstance(block.X, Compressed):  # those have had theirs
        _checks.finite("X", block.X)
    return block


def _shaped(
    X: Matrix, centres: Array, sample_weight: Any = None, scan: bool = True
) -> tuple[Blocks, Array]:
    """The rows, and centres of the same width whose values have not been read."""
    centres = _checks.matrix("centres", centres, scan=False)
    blocks = kmeans_blocks(X, len(centres), sample_weight, scan)
    if centres.shape[1] != blocks.shape[1]:
        raise ValueError(f"centres must have shape (any, {blocks.shape[1]}); got {centres.shape}.")
    return blocks, centres


def _measurable(centres: Array) -> Array:
    if not (largest := magnitude(centres)) <= LARGEST_VALUE:
        _checks.finite("centres", centres)
        check_measurable(largest)
    return centres.astype(np.float64, copy=False)
