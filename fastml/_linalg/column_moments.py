"""The weighted mean and variance of each column, in one pass that does not cancel.

Each block takes its moments about one of its own rows, and blocks merge by the pairwise update of
Chan, Golub and LeVeque.
"""

from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels_for
from fastml._data.blocks import Block, Blocks, dense_rows
from fastml._layouts.sparse import Compressed
from fastml._typing import Array


class ColumnMoments(NamedTuple):
    """The total weight of some rows, and the weighted mean and variance of each column."""

    weight: float  # of all rows together
    mean: Array
    variance: Array  # exactly zero for a column that is constant over the rows that have weight


def column_moments(blocks: Blocks) -> ColumnMoments:
    """Return the weighted mean and variance of each column.

    Raises ValueError if a variance overflows, because squared distances between rows then do too.
    """
    task = partial(_block_moments, kernels_for("linalg.column_moments", blocks.size))
    with np.errstate(over="ignore", invalid="ignore"):
        moments = blocks.reduce(task, _merge)
    if not np.isfinite(moments.variance).all():
        raise ValueError("X or its weights are too large: their squares overflow float64.")
    return moments


def _block_moments(kernels: ModuleType, block: Block) -> ColumnMoments:
    weighted, d = len(block.weights) > 0, block.X.shape[1]
    weight = float(block.weights.sum()) if weighted else float(len(block))
    sums, squares = np.zeros((2, d))
    if weight == 0:
        return ColumnMoments(weight, sums, squares)
    if isinstance(block.X, Compressed):
        return _sparse_moments(block.X, block.weights if weighted else np.ones(len(block)))
    origin = block.X[block.weights.argmax() if weighted else 0].astype(np.float64)
    kernels.add_moments(block.X, block.weights, origin, sums, squares)
    offset = sums / weight
    return ColumnMoments(weight, origin + offset, np.maximum(squares / weight - offset**2, 0))


def _sparse_moments(X: Compressed, row_weights: Array) -> ColumnMoments:
    stored = slice(X.indptr[0], X.indptr[-1])
    fractions = np.repeat(row_weights / row_weights.sum(), np.diff(X.indptr))
    columns, values = X.indices[stored], X.data[stored] * (fractions > 0)  # or 0 x overflow is NaN
    is_dense = np.bincount(columns, fractions > 0, X.width) == np.count_nonzero(row_weights)
    origin = dense_rows(X, row_weights.argmax(0, keepdims=True))[0] * is_dense
    mean = origin + np.bincount(columns, fractions * (values - origin[columns]), X.width)
    zero_fraction = np.where(is_dense, 0, 1 - np.bincount(columns, fractions, X.width))
    stored_variance = np.bincount(columns, fractions * (values - mean[columns]) ** 2, X.width)
    return ColumnMoments(
        float(row_weights.sum()), mean, stored_variance + zero_fraction.clip(0) * mean**2
    )


def _merge(a: ColumnMoments, b: ColumnMoments) -> ColumnMoments:
    """Return the moments of two sets of rows together."""
    if a.weight == 0 or b.weight == 0:
        return a if b.weight == 0 else b
    weight, delta = a.weight + b.weight, b.mean - a.mean
    fraction_a, fraction_b = a.weight / weight, b.weight / weight
    variance = (
        fraction_a * a.variance + fraction_b * b.variance + fraction_a * fraction_b * delta**2
    )
    return ColumnMoments(weight, a.mean + fraction_b * delta, variance)
