"""Sparse rows without the columns in which none stores a value. Dense centres shrink too."""

import math
from dataclasses import replace

import numpy as np

from fastml._backend import kernels_for
from fastml._data.blocks import Block, Blocks
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix
from fastml.solvers.kmeans.distances import LARGEST_VALUE

MIN_VALUES = 1 << 15  # of the centres; fewer are laid out sooner than the columns are found
MAX_SHARE = 0.75  # of the columns; leaving out fewer would not repay renumbering the rest
TASK_VALUES = 1 << 19
LOW_BITS = (1 << 27) - 1  # without them, a float64 has an exact square


def used_columns(blocks: Blocks, n_clusters: int) -> Array | None:
    """The columns that hold values, and the first. None if all may as well be kept."""
    d = blocks.shape[1]
    if not blocks.is_sparse or n_clusters * d < max(blocks.size, MIN_VALUES):
        return None
    whole, used = blocks.whole(), np.zeros(d, bool)
    assert whole is not None
    used[whole.X.indices] = used[0] = True
    columns = np.flatnonzero(used)
    return columns if len(columns) <= MAX_SHARE * d else None


def narrowed(blocks: Blocks, columns: Array, n_empty: int = 0) -> Blocks:
    """The rows in `columns`, which hold all their values, and then in some empty ones."""
    places, width = np.empty(blocks.shape[1], np.int64), len(columns) + n_empty
    places[columns] = np.arange(len(columns))

    def change(block: Block) -> Block:
        data, indices, indptr, _ = block.X
        stored = slice(indptr[0], indptr[-1])
        indices, indptr = places[indices[stored]].astype(indices.dtype), indptr - indptr[0]
        indices.flags.writeable = indptr.flags.writeable = False  # as the kernels are compiled for
        return replace(block, X=Compressed(data[stored], indices, indptr, width))

    return blocks.derived(change, n_columns=width)


def some_rows(blocks: Blocks, rows: Array) -> Matrix:
    whole = blocks.whole()
    assert whole is not None
    return whole.X.as_csr()[rows]


def widened(lines: Array, columns: Array, width: int) -> Array:
    whole = np.zeros((len(lines), width), lines.dtype)
    whole[:, columns] = lines
    return whole


def same_distances(blocks: Blocks, centres: Array) -> tuple[Blocks, Array]:
    """Rows and centres that lie as far apart in fewer columns, where that saves time.

    What a centre has in the unused columns goes into two new ones: a single root would be rounded,
    and break exact ties. Centres that cannot be measured come back as they are.
    """
    k, columns = len(centres), used_columns(blocks, len(centres))
    if columns is None:
        return blocks, centres
    inside, beyond = np.empty((k, len(columns) + 2)), np.empty(k)
    split = kernels_for("kmeans.centres", centres.size).split_columns
    run_tasks(
        lambda some: split(centres[some], columns, inside[some], beyond[some]),
        spans(k, math.ceil(TASK_VALUES / centres.shape[1])),
    )
    if not beyond.max() <= LARGEST_VALUE**2:
        return blocks, centres
    inside[:, -2] = root = (np.sqrt(beyond).view(np.int64) & ~LOW_BITS).view(np.float64)
    inside[:, -1] = np.sqrt(np.maximum(beyond - root * root, 0))
    return narrowed(blocks, columns, n_empty=2), inside
