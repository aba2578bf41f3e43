"""Give each tree of a forest its sample, as weights on all of X or as a copy of its rows.

Both routes give the same splits.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts.sparse import Compressed
from fastml._typing import Array
from fastml.solvers.tree import FeatureTable, TreeBuilder, TreeOptions, fetches, sums_per_target

GROWING_BYTES = 500  # for each row: two nodes, in the forms that they pass through
SUM_BYTES = 48  # the same for each of a node's sums
RANKING_BYTES = 32  # for each value of a copy: itself, its entry and the sort's scratch
DRAWING_BYTES = 48  # for each row of X, while a weighted sample is drawn
# This share of X is sorted in the time that a tree takes to drop the other rows' entries.
MAX_COPIED_SHARE = 1 / 8

Sample = tuple[TreeBuilder, Array, Array | None]  # a builder, a target and weights


class TreeSampler(NamedTuple):
    """Turns the rows that a tree drew into the input that it is grown on."""

    take: Callable[[Any], Sample]  # it takes the weights or counts of all of X's rows, or None
    bytes_per_tree: float  # an estimate of the memory that a growing tree needs


def choose_route(
    table: FeatureTable, options: TreeOptions, n_rows: int, n_trees: int
) -> Literal["weights", "copy"]:
    """Return the faster way for `n_trees` trees to get samples of up to `n_rows` rows."""
    (n, d), size = table.shape, table.size
    share = n_rows / n
    # A tree that fetches from a shared index pays its part of that, and about a rank for each row.
    beats_index = not fetches(d, options.max_features) or share * size + d <= size / n_trees + n
    return "copy" if share <= MAX_COPIED_SHARE and beats_index else "weights"


def make_sampler(
    table: FeatureTable, y: Array, options: TreeOptions, n_draws: int | None, n_trees: int
) -> TreeSampler:
    """Prepare X for `n_trees` trees of `n_draws` draws each. With None, each takes all rows."""
    n, d = table.shape
    n_rows = min(n_draws or n, n)
    growing = GROWING_BYTES * n + SUM_BYTES * y.size * sums_per_target(options.criterion, y)
    if choose_route(table, options, n_rows, n_trees) == "copy":
        needed = n_rows / n * (growing + RANKING_BYTES * table.size) + DRAWING_BYTES * n
        return TreeSampler(_copier(table, y, options), needed)
    builder = TreeBuilder(table, options, n_rows, n_trees, shared=True)

    def take(weights: Array | None) -> Sample:
        return builder, y, None if weights is None else weights.astype(np.float64, copy=False)

    return TreeSampler(
        take, growing + (0 if fetches(d, options.max_features) else builder.entries.nbytes)
    )


def _copier(table: FeatureTable, y: Array, options: TreeOptions) -> Callable[[Array], Sample]:
    """Return a function that copies the rows which a tree drew, and sorts only those."""
    X: Any = table.X.as_csr().T.tocsr() if isinstance(table.X, Compressed) else table.X

    def take(counts: Array) -> Sample:
        rows = np.flatnonzero(counts != 0)  # several times quicker than on the integers
        copy = X[rows]
        lines = copy if isinstance(copy, np.ndarray) else _checks.compressed("X", copy, "column")
        own = FeatureTable(lines, copy.shape, copy.size, table.has_missing)
        builder = TreeBuilder(own, options, len(rows), shared=True)
        return builder, y[rows], counts[rows].astype(np.float64)

    return take
