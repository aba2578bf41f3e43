"""How a tree of a forest comes by its sample: as weights on all of X, or as a copy of its rows.

Both ways give the same splits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts.sparse import Compressed
from fastml._typing import Array
from fastml.solvers.tree import Nursery, Rules, Table, fetches, sums_per_target, worth_ranking

GROWING_BYTES = 500  # for each row: two nodes, in the forms that they pass through
SUM_BYTES = 48  # the same for each of a node's sums
RANKING_BYTES = 32  # for each value of a copy: itself, its entry and the sort's scratch
DRAWING_BYTES = 48  # for each row of X, while a weighted sample is drawn
COPIED_SHARE = 1 / 8  # of X is ranked in the time that a tree takes to drop the other rows' entries

Sample = tuple[Nursery, Array, Array | None]  # with its target and its weights


class Samples(NamedTuple):
    take: Callable[[Any], Sample]  # from the weights or counts of all of X's rows, if there are any
    bytes_per_tree: float  # about, while it grows


def samples_for(table: Table, y: Array, rules: Rules, n_draws: int | None, n_trees: int) -> Samples:
    """The quicker way for so many trees. Without `n_draws` each takes all rows."""
    (n, d), size = table.shape, table.size
    n_rows, fetching = min(n_draws or n, n), fetches(d, rules.max_features)
    share = n_rows / n
    growing = GROWING_BYTES * n + SUM_BYTES * y.size * sums_per_target(rules.criterion, y)
    # A tree that fetches from a shared index pays its part of that, and about a rank for each row.
    if share <= COPIED_SHARE and (not fetching or share * size + d <= size / n_trees + n):
        needed = share * (growing + RANKING_BYTES * size) + DRAWING_BYTES * n
        return Samples(_copier(table, y, rules), needed)
    ranked = worth_ranking(table, rules, n_rows, n_trees)
    nursery = Nursery(table, rules, shared=True, ranked=ranked)

    def take(weights: Array | None) -> Sample:
        return nursery, y, None if weights is None else weights.astype(np.float64, copy=False)

    return Samples(take, growing + (0 if fetching else nursery.entries.nbytes))


def _copier(table: Table, y: Array, rules: Rules) -> Callable[[Array], Sample]:
    X: Any = table.X.as_csr().T.tocsr() if isinstance(table.X, Compressed) else table.X

    def take(counts: Array) -> Sample:
        rows = np.flatnonzero(counts != 0)  # several times quicker than on the integers
        copy = X[rows]
        lines = copy if isinstance(copy, np.ndarray) else _checks.compressed("X", copy, "column")
        own = Table(lines, copy.shape, copy.size, table.has_missing)
        nursery = Nursery(own, rules, shared=True, ranked=worth_ranking(own, rules, len(rows)))
        return nursery, y[rows], counts[rows].astype(np.float64)

    return take
