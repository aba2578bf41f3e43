"""Send rows down all trees of an ensemble. Each row's sum runs over the trees in their order.

The trees are read as they are, and nothing is kept between calls. Small trees are joined into
batches, so that one kernel call serves many. The kernel packs a batch's nodes before it walks them.
Where the rows are too few to repay that, a large tree is walked in place. Tiny trees are scanned
instead, which tests every split on every row, but does so with vectors.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for, kernels
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import LEAF
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array
from fastml.solvers.tree.cart import Tree
from fastml.solvers.tree.predict import DAMAGED, category_bits, checked_nodes, leaves_of
from fastml.solvers.tree.rank import FeatureTable, flat

PATH_SECONDS = 2e-9  # to send one row down one tree
MAX_SMALL_NODES = 1 << 10  # a larger tree is a batch of its own, and is not copied
MAX_SCANNED_NODES, MIN_SCANNED_ROWS = 255, 64  # a byte numbers a tiny tree's nodes
VECTOR_ROWS = 64  # a block of a multiple of so many rows leaves no remainder
BATCH_TREES = 128
NODES_PER_ROW = 8  # packing so many nodes costs what a row saves by it
MIN_TASK_PATHS = 1 << 15  # fewer would not repay a task
MIN_TASK_ROWS = 1 << 8
TASK_PATHS = 1 << 17  # their leaves stay in the cache
MAX_HELD_PATHS = 1 << 22  # whose leaves wait to be added
MAX_DENSE_VALUES = 1 << 20  # that one task copies from X


class _Batch(NamedTuple):
    """Trees whose nodes lie end to end. Their links still count from each tree's own root."""

    trees: Sequence[Tree]
    nodes: Array
    bounds: Array
    left_categories: Array


def add_leaf_values(
    trees: Sequence[Tree], table: FeatureTable, sums: Array, factor: float = 1.0
) -> None:
    """Add `factor` times the values of each row's leaves to its line of the C-ordered `sums`."""
    n, width = sums.shape
    if n <= MIN_TASK_ROWS and all(_is_walked_in_place(tree.nodes, n) for tree in trees):
        every_row = np.arange(n)  # batches would double the time of so short a call
        for tree in trees:
            own = tree.value.take(leaves_of(tree, table, every_row), axis=0).reshape(n, width)
            sums += own if factor == 1 else factor * own
        return

    def values_of(batch: _Batch) -> Array:
        parts = [tree.value for tree in batch.trees]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        values = np.ascontiguousarray(values, np.float64).reshape(len(batch.nodes), width)
        return values if factor == 1 else factor * values

    def add(
        values: list[Array], found: list[Array], offset: int, batches: list[_Batch], rows: slice
    ) -> None:
        for k, batch in enumerate(batches):
            checkpoint()
            leaves, first = (found[k], rows.start - offset) if found else (find(batch, rows), 0)
            kernels.tree.ensemble.add_values(values[k], leaves, first, sums[rows])

    find = partial(_find_leaves, table)
    with backend_for(PATH_SECONDS * len(trees) * n):
        for batches in _rounds(trees, table):
            values, blocks = list(map(values_of, batches)), _blocks(batches, table)
            # Each task packs its trees anew. So the threads share large trees, and not the rows.
            if len(batches) == 1 or len(blocks) == 1 or len(batches[0].nodes) * 4 < blocks[0].stop:
                run_tasks(partial(add, values, [], 0, batches), blocks)
                continue
            for rows in spans(n, TASK_PATHS):
                found = run_tasks(partial(find, rows=rows), batches)
                run_tasks(partial(add, values, found, rows.start, batches), _shares(rows))


def all_leaves(trees: Sequence[Tree], table: FeatureTable) -> Array:
    """Return the leaf that each row reaches in each tree, with shape (n_trees, n_rows)."""
    n, done = table.shape[0], 0
    _checks.check_memory(f"The leaves of {n} rows in {len(trees)} trees", 8 * n * len(trees))
    leaves, tasks = np.empty((len(trees), n), np.int64), []
    for batches in _rounds(trees, table):
        for batch in batches:
            blocks = _blocks(batches, table) if len(batches) == 1 else spans(n, TASK_PATHS)
            tasks += [(batch, leaves[done : done + len(batch.trees)], rows) for rows in blocks]
            done += len(batch.trees)

    def write(task: tuple[_Batch, Array, slice]) -> None:
        batch, lines, rows = task
        np.subtract(_find_leaves(table, batch, rows), batch.bounds[:-1, None], out=lines[:, rows])

    with backend_for(PATH_SECONDS * len(trees) * n):
        run_tasks(write, tasks)
    return leaves


def _rounds(trees: Sequence[Tree], table: FeatureTable) -> Iterator[list[_Batch]]:
    """Yield the trees in order, as one batch of small trees or several of one large tree each."""
    n, d = table.shape
    if isinstance(table.X, Compressed) and any(t.left_categories is not None for t in trees):
        raise ValueError("Categorical features are not supported with sparse inputs.")
    if other := {tree.n_features for tree in trees} - {d}:
        raise ValueError(f"X has {d} features, but the tree was fitted on {other.pop()}.")
    checked = zip(trees, map(checked_nodes, trees), strict=True)
    for (is_small, *_), group in groupby(checked, _kind):
        alike = list(group)
        step = BATCH_TREES if is_small else MAX_HELD_PATHS // min(n, TASK_PATHS)
        for span in spans(len(alike), step):
            yield [_join(alike[span])] if is_small else [_join([one]) for one in alike[span]]


def _kind(pair: tuple[Tree, Array]) -> tuple[bool, object, int]:
    """Return whether a tree is small, and what else it must share with the others in a batch."""
    tree, nodes = pair
    return len(nodes) <= MAX_SMALL_NODES, nodes.dtype, category_bits(tree).shape[1]


def _join(pairs: list[tuple[Tree, Array]]) -> _Batch:
    trees, parts = zip(*pairs, strict=True)
    bounds, bits = np.array([0, *accumulate(map(len, parts))]), category_bits(trees[0])
    if len(trees) == 1:
        return _Batch(trees, parts[0], bounds, bits)
    nodes = np.frombuffer(b"".join(parts), parts[0].dtype)  # NumPy would compare their fields
    bits = np.concatenate(list(map(category_bits, trees))) if bits.size else bits
    return _Batch(trees, nodes, bounds, bits)


def _blocks(batches: list[_Batch], table: FeatureTable) -> list[slice]:
    """Cut the rows into tasks. Rows are independent, so the cuts may depend on the threads."""
    (n, d), batch = table.shape, batches[0]
    fewest = max(MIN_TASK_PATHS // (len(batch.trees) * len(batches)), MIN_TASK_ROWS)
    most = TASK_PATHS // len(batch.trees)
    if len(batch.nodes) <= MAX_SMALL_NODES * len(batch.trees):  # the rows may be copied
        most = min(most, max(MAX_DENSE_VALUES // min(len(batch.nodes), d), 1))
    step = min(max(-(-n // thread_count()), fewest), most) if n > fewest else most
    n_blocks = -(-n // step)
    return spans(n, -(-n // (n_blocks * VECTOR_ROWS)) * VECTOR_ROWS)


def _shares(rows: slice) -> list[slice]:
    """Cut the rows into a task for each thread."""
    step = max(-(-(rows.stop - rows.start) // thread_count()), MIN_TASK_ROWS)
    return [slice(i, min(i + step, rows.stop)) for i in range(rows.start, rows.stop, step)]


def _is_walked_in_place(nodes: Array, n_rows: int) -> bool:
    return len(nodes) > NODES_PER_ROW * n_rows + MAX_SMALL_NODES


def _find_leaves(table: FeatureTable, batch: _Batch, rows: slice) -> Array:
    """Return the leaves of these rows, with a line for each tree, as indices into the batch."""
    X, nodes, first, n = table.X, batch.nodes, rows.start, rows.stop - rows.start
    is_sparse = isinstance(X, Compressed)
    if len(batch.trees) == 1 and (is_sparse or _is_walked_in_place(nodes, n)):
        return leaves_of(batch.trees[0], table, np.arange(first, rows.stop)).astype(np.uint32)[None]
    leaves, bounds, bits = np.empty((len(batch.trees), n), np.uint32), *batch[2:]
    scans = n >= MIN_SCANNED_ROWS and not bits.size and np.diff(bounds).max() <= MAX_SCANNED_NODES
    if isinstance(X, Compressed) or (scans and 2 * X.shape[1] > len(nodes)):
        nodes, lines = _used_columns(nodes, X, rows)
        X, rows = lines, slice(0, n)
    if scans:
        columns = np.ascontiguousarray(X[rows].T, X.dtype if X.dtype.kind == "f" else np.float64)
        valid = kernels.tree.ensemble.scan_leaves(nodes, bounds, columns, leaves)
    else:
        valid = kernels.tree.ensemble.find_leaves(
            nodes, bounds, bits, *flat(X), X.shape[1], rows.start, leaves
        )
    if not valid:
        raise ValueError(DAMAGED)
    return leaves


def _used_columns(nodes: Array, X: Array | Compressed, rows: slice) -> tuple[Array, Array]:
    """Return the nodes for a dense table of only the columns that they split on, and that table."""
    lines: Any = X.as_csr()[rows] if isinstance(X, Compressed) else X[rows]
    nodes = nodes.copy()
    features = np.where(nodes["left_child"] == LEAF, 0, nodes["feature"])
    used, nodes["feature"] = np.unique(features, return_inverse=True)
    if used[0] < 0 or used[-1] >= lines.shape[1]:
        raise ValueError(DAMAGED)
    return nodes, lines[:, used].toarray() if isinstance(X, Compressed) else lines.take(
        used, axis=1
    )
