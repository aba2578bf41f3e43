"""Drops the columns in which no sparse row stores a value, which shrinks the dense centres."""

import math
from dataclasses import replace

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix
from fastml.solvers.kmeans.distances import MAX_VALUE

MIN_VALUES = 1 << 15  # in the centres; packing fewer is quicker than finding the used columns
MAX_USED_FRACTION = 0.75  # of the columns; dropping fewer would not repay renumbering the rest
TASK_VALUES = 1 << 19
LOW_BITS = (1 << 27) - 1  # with these bits cleared, a float64 has an exact square


def used_columns(blocks: Blocks, n_clusters: int) -> Array | None:
    """Return column 0 and the columns with stored values, or None if dropping would not pay."""
    d = blocks.shape[1]
    if not blocks.is_sparse or n_clusters * d < max(blocks.size, MIN_VALUES):
        return None
    whole, used = blocks.whole(), np.zeros(d, bool)
    assert whole is not None
    used[whole.X.indices] = used[0] = True
    columns = np.flatnonzero(used)
    return columns if len(columns) <= MAX_USED_FRACTION * d else None


def select_columns(blocks: Blocks, columns: Array, n_empty: int = 0) -> Blocks:
    """Return the rows with only `columns`, which hold all their values, and `n_empty` more."""
    new_indices, width = np.empty(blocks.shape[1], np.int64), len(columns) + n_empty
    new_indices[columns] = np.arange(len(columns))

    def change(block: Block) -> Block:
        data, indices, indptr, _ = block.X
        stored = slice(indptr[0], indptr[-1])
        indices, indptr = new_indices[indices[stored]].astype(indices.dtype), indptr - indptr[0]
        indices.flags.writeable = indptr.flags.writeable = False  # avoids a second compilation
        return replace(block, X=Compressed(data[stored], indices, indptr, width))

    return blocks.derived(change, n_columns=width)


def select_rows(blocks: Blocks, rows: Array) -> Matrix:
    whole = blocks.whole()
    assert whole is not None
    return whole.X.as_csr()[rows]


def restore_columns(values: Array, columns: Array, width: int) -> Array:
    """Return `values` in the given columns of a matrix of zeros that has `width` columns."""
    whole = np.zeros((len(values), width), values.dtype)
    whole[:, columns] = values
    return whole


def drop_unused_columns(blocks: Blocks, centres: Array) -> tuple[Blocks, Array]:
    """Return rows and centres that have the same distances in fewer columns, if that saves time.

    A centre's squared norm in the dropped columns is carried by two new columns, because a single
    square root would be rounded and would break exact ties. If that norm is huge or NaN, the input
    is returned unchanged.
    """
    k, columns = len(centres), used_columns(blocks, len(centres))
    if columns is None:
        return blocks, centres
    kept, dropped = np.empty((k, len(columns) + 2)), np.empty(k)
    split = kernels.kmeans.centres.split_columns
    run_tasks(
        lambda some: split(centres[some], columns, kept[some], dropped[some]),
        spans(k, math.ceil(TASK_VALUES / centres.shape[1])),
    )
    if not dropped.max() <= MAX_VALUE**2:
        return blocks, centres
    kept[:, -2] = root = (np.sqrt(dropped).view(np.int64) & ~LOW_BITS).view(np.float64)
    kept[:, -1] = np.sqrt(np.maximum(dropped - root * root, 0))
    return select_columns(blocks, columns, n_empty=2), kept
