"""Boruvka's algorithm on a k-d tree.

In each round every component finds its first-ranked edge to another, and all those edges join the
spanning tree. The largest component waits to be found, which saves most of the last rounds' work.
"""

from collections.abc import Callable

import numpy as np

from fastml._backend import kernels
from fastml._layouts.hdbscan import MIXED, NO_PARTNER, BestEdges, Components
from fastml._layouts.neighbors import LEAF, KDTree, Search, all_lanes, padded_length
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.hdbscan.hierarchy import CALL_ROWS, Edges, joined, roots
from fastml.solvers.neighbors import Metric, run_to_end, searches

TASK_LEAVES = 1 << 11

loops = kernels.hdbscan.spanning_tree


def no_edges(n: int) -> BestEdges:
    return BestEdges(np.full(n, np.inf), np.full(n, np.inf), np.full(n, NO_PARTNER, np.int64))


def boruvka(tree: KDTree, metric: Metric, cores: Array, advance: Advance) -> Edges:
    """Return the minimum spanning tree of the tree's rows. All distances are those of the norm."""
    n, padding = len(tree.order), (0, padded_length(tree) - len(tree.order))
    cores, edges = np.pad(cores[tree.order], padding), no_edges(n)
    of_rows = np.pad(np.arange(n, dtype=np.int32), padding, "edge")
    of_leaves = np.empty(len(of_rows) // LEAF, np.int32)
    of_nodes = np.empty(len(tree.bounds), np.int32)
    sizes: Array = np.ones(n)
    found: list[Edges] = []
    while len(sizes) > 1:
        bounds = np.full(len(sizes), np.inf)
        bounds[sizes.argmax()] = -1
        best = _best_rows(
            tree, metric, Components(cores, of_rows, of_leaves, of_nodes, bounds, edges)
        )
        numbers, rows = _merged(best, of_rows, edges.partners)
        assert len(rows), "every component but the largest has an edge"
        found.append(Edges(tree.order[rows], tree.order[edges.partners[rows]], edges.lengths[rows]))
        of_rows, sizes = numbers.take(of_rows), np.bincount(numbers, sizes)
        advance(len(rows))
    return joined(found)


def _best_rows(tree: KDTree, metric: Metric, components: Components) -> Array:
    """Return the row with the first-ranked edge of each component that searches."""
    leaves = spans(len(components.of_leaves), TASK_LEAVES)
    run_tasks(lambda some: loops.keep_edges(components, some.start, some.stop), leaves)
    _label_nodes(components)
    present = all_lanes(tree)
    active = present.copy()

    def find(start: Callable[[], Search]) -> None:
        search = start()
        loops.start_search(search, present, components, active)
        run_to_end(search, loops.find_edges, active, present, components)

    run_tasks(find, searches(tree, tree, metric, 0))
    best = np.full(len(components.bounds), NO_PARTNER, np.int64)
    for rows in spans(len(tree.order), CALL_ROWS):
        loops.pick_edges(tree.order, components, rows.start, rows.stop, best)
    return best


def _label_nodes(components: Components) -> None:
    """Give each node of the k-d tree the component of all its leaves, or MIXED."""

    def common(children: Array) -> Array:
        return np.where((children == children[:, :1]).all(axis=1), children[:, 0], MIXED)

    nodes, groups = components.of_nodes, common(components.of_leaves.reshape(-1, LEAF))
    first = len(nodes) // 2
    nodes[first:] = groups[-1]  # so that nodes beyond the last group mix with none
    nodes[first : first + len(groups)] = groups
    while first := first // 2:
        nodes[first : 2 * first] = common(nodes[2 * first : 4 * first].reshape(-1, 2))


def _merged(best: Array, of_rows: Array, partners: Array) -> tuple[Array, Array]:
    """Follow each component's edge. Returns their new numbers, and the rows of the new edges.

    No two edges rank alike, so the only cycles are pairs of components that chose the same edge.
    """
    own = np.arange(len(best), dtype=np.int32)
    targets = np.where(best == NO_PARTNER, own, of_rows.take(partners.take(best)))
    is_root = (targets.take(targets) == own) & (own <= targets)
    numbers = is_root.cumsum(dtype=np.int32) - 1
    return numbers.take(roots(np.where(is_root, own, targets))), best[~is_root]
