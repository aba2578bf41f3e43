"""The size of each column's usual values, which a few huge ones do not change.

A column's norm tells how large its rounding is only if no fill value, such as 999999999, makes up
all of that norm. The sizes here are medians of a few values. They set thresholds, and never enter
a result.
"""

import numpy as np

from fastml._layouts.sparse import Compressed
from fastml._typing import Array
from fastml.solvers.blocks import Block

PROBES = 32  # values of each column
DOMINANCE = 1e3  # a norm of so many usual values is made by a few huge ones


def usual_sizes(norms: Array, block: Block) -> Array:
    """Return the median magnitude of each column's values other than zero.

    It is infinite if none was seen, or if the column is sparse and its norm dwarfs no value.
    """
    X = block.X
    if not isinstance(X, Compressed):
        rows = np.flatnonzero(block.weights) if len(block.weights) else np.arange(len(block))
        return _medians(X[rows[:: -(-len(rows) // PROBES) or 1]].T)
    counts, magnitudes = np.diff(X.indptr), np.abs(X.data)
    sizes, filled = np.full(len(counts), np.inf), np.flatnonzero(counts)
    least = np.minimum.reduceat(magnitudes, X.indptr[filled])
    uneven = filled[norms[filled] / DOMINANCE > least]
    places = (counts[uneven, None] * (np.arange(PROBES) + 0.5) / PROBES).astype(np.int64)
    sizes[uneven] = _medians(magnitudes[X.indptr[uneven, None] + places])
    return sizes


def _medians(lines: Array) -> Array:
    """Return the lower median magnitude of each line without its zeros; infinity if that is all."""
    magnitudes = np.where(lines == 0, np.inf, np.abs(lines, dtype=np.float64))
    magnitudes.sort(axis=1)
    middles = (np.count_nonzero(lines, axis=1) - 1) // 2
    return np.asarray(magnitudes[np.arange(len(lines)), middles])
