"""Squared distances from the rows of a block to a set of centres, free of cancellation."""

from typing import Any

import numpy as np

from fastml._backend import kernels_for
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.solvers.blocks import Blocks

LARGEST_VALUE = 1e150  # sums of squares of anything larger may overflow


def magnitude(values: Array) -> float:
    """The largest absolute value, found without a copy."""
    return float(max(values.max(initial=0), -values.min(initial=0)))


def check_measurable(largest: float) -> None:
    if largest > LARGEST_VALUE:
        raise ValueError("X or the centres are too large: their squares overflow float64.")


class Distances:
    """Measures dense or compressed rows against float64 `centres`, inside a block's task."""

    def __init__(self, blocks: Blocks, centres: Array) -> None:
        self.blocks, self.centres, self.is_sparse = blocks, centres, blocks.is_sparse
        self.kernels = kernels_for("kmeans_distances", blocks.size)
        (k, d), lanes = centres.shape, self.kernels.LANES64
        self._panels = aligned_zeros((-(-k // lanes), d, lanes))
        for panel, span in zip(self._panels, spans(k, lanes), strict=True):
            panel[:, : span.stop - span.start] = centres[span].T
        if self.is_sparse:
            squares = np.einsum("pjl,pjl->pl", self._panels, self._panels)
            self._norms = np.empty((len(squares), 3, lanes))
            self._norms[:, 0] = np.ldexp(2.0, np.frexp(squares)[1])
            self.kernels.split_norms(self._panels, self._norms)

    def __reduce__(self) -> tuple[Any, ...]:
        """A Dask worker lays the centres out anew, for the width of its own vectors."""
        return Distances, (self.blocks, self.centres)

    def to_all(self, X: Array | Compressed, rows: Array | None = None) -> Array:
        """A column for each centre, then some of padding. `rows` chooses among compressed rows."""
        count = X.shape[0] if rows is None else len(rows)
        out = np.empty((count, len(self._panels) * self.kernels.LANES64))
        if self.is_sparse:
            rows = np.arange(count, dtype=np.int32) if rows is None else rows
            self.kernels.sparse_all_distances(X, rows, self._panels, self._norms, out)
        else:
            self.kernels.all_distances(X, self._panels, out)
        return out

    def to_own(self, X: Array | Compressed, labels: Array) -> Array:
        """From each row to the centre of its label."""
        out = np.empty(len(labels))
        if self.is_sparse:
            self.kernels.sparse_own_distances(X, self._panels, self._norms, labels, out)
        else:
            self.kernels.own_distances(X, self.centres, labels, out)
        return out
