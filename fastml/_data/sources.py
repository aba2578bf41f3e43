"""Choose the kind of blocks for a table, by where its rows lie. Dask is imported only if needed."""

from typing import Any

from fastml import _checks
from fastml._data.blocks import Blocks, LocalBlocks
from fastml._runtime.memory import is_lazy, is_mapped
from fastml._typing import Matrix


def as_blocks(X: Matrix, sample_weight: Any = None, y: Any = None, **options: Any) -> Blocks:
    """Return an array, a memory map, a sparse matrix or a Dask array as blocks.

    `options` are the fields of `BlockOptions`. The function checks X, the weights, the length of y,
    and that a y of floats is finite.
    """
    if is_lazy(X):
        from fastml._data.dask.blocks import DaskBlocks

        return DaskBlocks(X, sample_weight, y, **options)
    return LocalBlocks(X, sample_weight, y, **options)


def dense_table(X: Matrix) -> Any:
    """Return x with a known number of columns, for a solver that needs it to size its blocks."""
    if is_lazy(X):
        from fastml._data.dask.rows import lazy_table

        X = lazy_table(X)
    elif not is_mapped(X):
        return _checks.matrix("X", X, scan=False)
    _checks.table_shape("X", X.shape)
    return X
