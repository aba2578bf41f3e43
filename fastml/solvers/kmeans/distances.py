"""Squared distances from the rows of a block to a set of centres, free of cancellation."""

from typing import Any

import numpy as np

from fastml._backend import MAX_SPEED, kernels
from fastml._data.blocks import Block, Blocks
from fastml._layouts.aligned import aligned_empty
from fastml._layouts.sparse import Compressed
from fastml._linalg.column_moments import ColumnMoments, column_moments
from fastml._runtime.locks import cached_property
from fastml._typing import Array

MAX_VALUE = 1e150  # sums of squares of anything larger may overflow
MIN_VALUE = 1e-135  # if all of X is smaller, squared distances between its rows underflow
MOMENTS_WORK = 8  # multiply-adds for each value


def least_seconds(blocks: Blocks, n_clusters: int, passes: int = 1) -> float:
    """Return a low estimate of the time that one core takes to search all rows `passes` times."""
    return passes * blocks.size * n_clusters / MAX_SPEED


def magnitude(values: Array) -> float:
    """Return the largest absolute value, without making a copy."""
    return float(max(values.max(initial=0), -values.min(initial=0)))


def check_magnitude(largest: float) -> None:
    if largest > MAX_VALUE:
        raise ValueError("X or the centres are too large: their squares overflow float64.")


def largest_value(blocks: Blocks) -> float:
    def task(block: Block) -> float:
        X = block.X
        return magnitude(X.data[X.indptr[0] : X.indptr[-1]] if isinstance(X, Compressed) else X)

    return max(blocks.map(task))


def checked_moments(blocks: Blocks) -> ColumnMoments:
    """Return the columns' moments. Refuse data so small that its squared distances underflow."""
    moments = column_moments(blocks.reblock(MOMENTS_WORK))
    if moments.variance.max() < MIN_VALUE**2 and 0 < largest_value(blocks) < MIN_VALUE:
        raise ValueError("X is too small: the squares of its values underflow float64. Rescale it.")
    return moments


def paired_squared_distances(centres: Array, others: Array) -> Array:
    """Return each centre's squared distance to its partner in `others`, or to the only one."""
    distances, partners = (
        np.empty(len(centres)),
        np.arange(len(centres), dtype=np.int32) % len(others),
    )
    kernels.kmeans.distances.assigned_distances(centres, others, partners, distances)
    return distances


class Distances:
    """Computes squared distances from dense or sparse rows to float64 centres, inside a task."""

    def __init__(self, blocks: Blocks, centres: Array) -> None:
        self.blocks, self.centres, self.is_sparse = blocks, centres, blocks.is_sparse

    @cached_property
    def _norms(self) -> Array:
        """The parts of the centres' squared norms, as the kernels for sparse rows take them."""
        panels, squares = self.panels, np.einsum("cj,cj->c", self.centres, self.centres)
        norms = np.empty((len(panels), 5, panels.shape[2]))
        owners = np.arange(norms[:, 0].size).reshape(len(panels), -1)
        norms[:, 0] = np.ldexp(2.0, np.frexp(squares)[1]).take(owners, mode="clip")
        kernels.kmeans.distances.split_norms(panels, norms)
        return norms

    @cached_property
    def panels(self) -> Array:
        (k, d), lanes = self.centres.shape, kernels.kmeans.distances.LANES64
        panels = aligned_empty(-(-k // lanes) * d, lanes).reshape(-1, d, lanes)
        kernels.kmeans.centres.pack_panels(self.centres, panels)
        return panels

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the centres, since a Dask worker packs them for its own vector width."""
        return Distances, (self.blocks, self.centres)

    def to_all(self, X: Any, rows: Array | None = None) -> Array:
        """Return the squared distances of all rows, or of `rows`, to all centres.

        The result has a column for each centre, followed by padding up to a whole vector.
        """
        count = X.shape[0] if rows is None else len(rows)
        out = np.empty((count, len(self.panels) * kernels.kmeans.distances.LANES64))
        if self.is_sparse:
            rows = np.arange(count, dtype=np.int32) if rows is None else rows
            kernels.kmeans.distances.sparse_all_distances(X, rows, self.panels, self._norms, out)
        else:
            kernels.kmeans.distances.all_distances(X if rows is None else X[rows], self.panels, out)
        return out

    def to_one(self, X: Any, rows: slice, centre: int) -> Array:
        """Return the squared distances from a range of rows to one of the centres."""
        if self.is_sparse:
            return self.to_all(X, np.arange(rows.start, rows.stop, dtype=np.int32))[:, centre]
        out = np.empty(rows.stop - rows.start)
        centres, labels = self.centres[centre:], np.zeros(len(out), np.int32)
        kernels.kmeans.distances.assigned_distances(X[rows], centres, labels, out)
        return out

    def to_assigned(self, X: Any, labels: Array) -> Array:
        """Return the squared distance from each row to the centre of its label."""
        out = np.empty(len(labels))
        if self.is_sparse:
            kernels.kmeans.distances.sparse_assigned_distances(
                X, self.panels, self._norms, labels, out
            )
        else:
            kernels.kmeans.distances.assigned_distances(X, self.centres, labels, out)
        return out
