"""The weighted mean and variance of each column of a table, in one pass over its blocks."""

from typing import NamedTuple

import numpy as np

from fastml._data.blocks import Block, Blocks
from fastml._linalg.moments import ONE_CLASS, GroupMoments, merged, moments_of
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
    with np.errstate(over="ignore"):
        (weight,), (mean,), (variance,) = blocks.reduce(_block_moments, merged)
    if not np.isfinite(variance).all():
        raise ValueError("X or its weights are too large: their squares overflow float64.")
    return ColumnMoments(float(weight), mean, variance)


def _block_moments(block: Block) -> GroupMoments:
    weight = block.weights.sum() if len(block.weights) else float(len(block))
    return moments_of(block.X, ONE_CLASS, block.weights, np.array([weight]))
