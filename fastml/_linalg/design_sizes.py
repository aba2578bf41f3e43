"""The size of each column's usual values, which a few huge ones do not change.

A column's norm tells how large its rounding is only if no fill value, such as 999999999, makes up
all of that norm. The sizes here are medians of a few values. They set thresholds, and never enter
a result. A median is also tiny where values fade towards zero, as the tails of a bell do. Such
values occupy the orders of magnitude below the norm, which a fill value leaves empty.
"""

import operator
from functools import partial

import numpy as np

from fastml._data.blocks import Block, Blocks
from fastml._layouts.sparse import Compressed
from fastml._typing import Array

SAMPLE_SIZE = 32  # the values of each column whose median is taken
DOMINANCE = 1e3  # a norm this many times the usual size comes from a few huge values
MAX_SKEW_RATIO = 1e5  # the largest ratio of norm to usual size that mere skew explains


def usual_sizes(blocks: Blocks, norms: Array, row: int) -> Array:
    """Return the size of each column's usual values, from the block that holds `row`."""
    sizes: Array = blocks.at([row], partial(_median_sizes, norms))[0]
    if len(far := np.flatnonzero(norms / DOMINANCE**2 > sizes)):
        bands = blocks.reduce(partial(_column_bands, far, norms[far]), operator.or_)
        fading = far[bands.all(0)]
        sizes[fading] = norms[fading]
    return sizes


def in_bands(magnitudes: Array, norms: Array | float) -> Array:
    """Return masks of the values in the first and the second band below the norm.

    Each band spans a factor of `DOMINANCE`.
    """
    tops = norms, norms / DOMINANCE
    return np.array([(top / DOMINANCE <= magnitudes) & (magnitudes < top) for top in tops])


def _column_bands(columns: Array, norms: Array, block: Block) -> Array:
    """Return for each of the two bands and each column whether it holds a value with weight."""
    X, counted = block.X, block.weights > 0 if len(block.weights) else np.ones(len(block), bool)
    if not isinstance(X, Compressed):
        return np.asarray(in_bands(np.abs(X[:, columns][counted]), norms).any(1))
    stored = X.as_csr()[columns].tocoo()
    bands, places = np.nonzero(
        in_bands(np.abs(stored.data), norms[stored.row]) & counted[stored.col]
    )
    found = np.zeros((2, len(columns)), bool)
    found[bands, stored.row[places]] = True
    return found


def _median_sizes(norms: Array, block: Block) -> Array:
    """Return the median magnitude of each column's values other than zero.

    It is infinite if none was seen, or if the column is sparse and its norm dwarfs no value.
    """
    X = block.X
    if not isinstance(X, Compressed):
        rows = np.flatnonzero(block.weights) if len(block.weights) else np.arange(len(block))
        return _medians(X[rows[:: -(-len(rows) // SAMPLE_SIZE) or 1]].T)
    counts, magnitudes = np.diff(X.indptr), np.abs(X.data)
    sizes, filled = np.full(len(counts), np.inf), np.flatnonzero(counts)
    least = np.minimum.reduceat(magnitudes, X.indptr[filled])
    uneven = filled[norms[filled] / DOMINANCE > least]
    places = (counts[uneven, None] * (np.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE).astype(np.int64)
    sizes[uneven] = _medians(magnitudes[X.indptr[uneven, None] + places])
    return sizes


def _medians(lines: Array) -> Array:
    """Return the lower median magnitude of each line without its zeros; infinity if that is all."""
    magnitudes = np.where(lines == 0, np.inf, np.abs(lines, dtype=np.float64))
    magnitudes.sort(axis=1)
    middles = (np.count_nonzero(lines, axis=1) - 1) // 2
    return np.asarray(magnitudes[np.arange(len(lines)), middles])
