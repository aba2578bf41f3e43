"""Match the chunks of a Dask table with the weights and the targets of the same rows."""

from numbers import Real
from typing import Any

import numpy as np

from fastml import _checks
from fastml._data.dask.rows import (
    Chunks,
    LazyRows,
    are_of_one_frame,
    chunks_in_memory,
    chunks_of,
    joined_chunks,
    lazy_array,
)
from fastml._data.dask.shuffle import (
    index_checksum,
    interleaving_merges,
    row_checksum,
    shuffle_outputs,
    with_reversed_shuffles,
)
from fastml._runtime.memory import is_lazy


def aligned_chunks(X: LazyRows, sample_weight: Any, y: Any) -> list[Any]:
    """Return the `Chunks` of X, of the weights and of y, with the same lengths and none empty.

    Columns of X's own frame are read together with it. Any others go by position, and are refused
    if a shuffle has left positions without a meaning. What was not given stays None.
    """
    given = {"sample_weight": sample_weight, "y": y}
    lazy = {name: lazy_array(name, values) for name, values in given.items() if is_lazy(values)}
    own = {name: rows for name, rows in lazy.items() if are_of_one_frame(X, rows)}
    table, *joined = joined_chunks([X, *own.values()]) if own else [chunks_of(X)]
    table = table.measured()
    _checks.table_shape("X", (sum(table.lengths), X.shape[1]))
    filled = np.flatnonzero(table.lengths).tolist()
    lengths = [table.lengths[number] for number in filled]
    found = {
        name: each._replace(keys=[each.keys[number] for number in filled], lengths=lengths)
        for name, each in zip(["X", *own], [table, *joined], strict=True)
    }
    for name, values in given.items():
        if values is not None and name not in found:
            found[name] = _by_position(name, lazy.get(name, values), found["X"])
    return [found.get(name) for name in ("X", *given)]


def _by_position(name: str, values: Any, table: Chunks) -> Chunks:
    """Return `values` in the chunks of the table, if both have their rows in the same order."""
    n_rows = sum(table.lengths)
    if isinstance(values, Real):
        return table.followed_by([(np.full, length, float(values)) for length in table.lengths])
    if not is_lazy(values):
        values = _checks.as_array(name, values)
    chunks = chunks_of(values).measured() if is_lazy(values) and values.ndim else None
    shape = values.shape if chunks is None else (sum(chunks.lengths), *values.shape[1:])
    wanted = (n_rows, *shape[1:]) if name == "y" else (n_rows,)
    if shape != wanted:
        raise ValueError(f"{name} must have shape {wanted}; got {shape}.")
    chunks = chunks or chunks_in_memory(values, table.lengths)
    if not _have_same_order(table, chunks):
        raise ValueError(
            f"The rows of X cannot be matched with those of {name}: a Dask shuffle, such as that "
            "of merge, set_index or sort_values, leaves rows in an order that Dask does not "
            f"promise. Pass X and {name} as columns of the same Dask frame, as in "
            "fit(frame[columns], frame[target]), or persist the frame before you take them from it."
        )
    return chunks.reblock(table.lengths)._replace(is_joined=False)


def _have_same_order(first: Chunks, other: Chunks) -> bool:
    if interleaving_merges(first.graph) != interleaving_merges(other.graph):
        return False
    return _are_shuffled_alike(first, other) or all(map(_has_fixed_order, (first, other)))


def _are_shuffled_alike(first: Chunks, other: Chunks) -> bool:
    """Return whether the shuffles of both send the same rows to the same positions."""
    outputs = [shuffle_outputs(each.graph) for each in (first, other)]
    if not all(outputs) or outputs[0] == outputs[1]:
        return outputs[0] == outputs[1]

    def assignments(chunks: Chunks, shuffles: dict[str, list[Any]]) -> set[tuple[Any, ...]]:
        each_shuffle = (chunks._replace(keys=keys) for keys in shuffles.values())
        return {tuple(each.results(index_checksum)) for each in each_shuffle}

    return assignments(first, outputs[0]) == assignments(other, outputs[1])


def _has_fixed_order(chunks: Chunks) -> bool:
    """Return whether no shuffle affects the order, as after sorting by a unique key."""
    if not shuffle_outputs(chunks.graph):
        return True
    graph, keys = with_reversed_shuffles(chunks.graph, chunks.keys)
    checksums = Chunks(graph, chunks.keys + keys, []).results(row_checksum)
    return checksums[: len(keys)] == checksums[len(keys) :]
