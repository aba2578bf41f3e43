"""Turn a spanning tree into a single-linkage tree, and condense that into clusters.

Each kernel takes a range of its steps, so that a long one can be interrupted.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import item
from fastml._layouts.hdbscan import IN_CLUSTER, CondensedTree
from fastml._typing import Read, Write


@kernel
def find_parents(begin: int, end: int, degrees: Write, neighbours: Write) -> None:
    """Root a tree at row 0, by removing one leaf after another.

    `neighbours` holds the exclusive or of each row's neighbours, and so ends as its parent.
    """
    for start in range(begin, end):
        row = start
        while row and item(degrees, row) == 1:
            parent = item(neighbours, row)
            degrees[row] = 0
            degrees[parent] -= 1
            neighbours[parent] ^= row
            row = parent


@kernel
def merge_edges(
    begin: int, end: int, sets: Write, nodes: Write, children: Write, sizes: Write
) -> None:
    """Replace the two rows of each edge in `children` with the nodes that the edge merges.

    `sets` is a union-find forest, whose roots hold their negated sizes. `nodes` has their nodes.
    """
    for edge in range(begin, end):
        a, b = _find(sets, item(children, (edge, 0))), _find(sets, item(children, (edge, 1)))
        children[edge, 0], children[edge, 1] = item(nodes, a), item(nodes, b)
        sizes[edge] = -item(sets, a) - item(sets, b)
        larger, smaller = (a, b) if item(sets, a) <= item(sets, b) else (b, a)
        sets[smaller], sets[larger], nodes[larger] = larger, -sizes[edge], len(sets) + edge


@kernel
def condense(
    children: Read,
    heights: Read,
    sizes: Read,
    min_size: int,
    begin: int,
    end: int,
    counts: Write,
    queue: Write,
    tree: CondensedTree,
) -> None:
    """Visit the merges from the root downwards, breadth first, and hand their clusters down.

    A merge of two nodes that both reach `min_size` starts two clusters. Otherwise a node that is
    too small leaves its cluster. `counts` holds the numbers of queued merges and of clusters.
    """
    n = len(children) + 1
    for head in range(begin, end):
        merge = item(queue, head)
        owner, left_at = item(tree.owners, n + merge), item(tree.exits, n + merge)
        density = 1 / item(heights, merge) if item(heights, merge) > 0 else np.inf
        pair = item(children, (merge, 0)), item(children, (merge, 1))
        splits = min(_size(sizes, pair[0]), _size(sizes, pair[1])) >= min_size
        for child in pair:
            size = _size(sizes, child)
            leaves = left_at == IN_CLUSTER and size < min_size
            tree.owners[child], tree.exits[child] = owner, density if leaves else left_at
            if splits:
                new = tree.owners[child] = counts[1]
                tree.parents[new], tree.births[new], tree.sizes[new] = owner, density, size
                counts[1] += 1
            if child >= n:
                queue[counts[0]] = child - n
                counts[0] += 1


@inline
def _size(sizes: Read, node: int) -> int:
    return int(item(sizes, node - len(sizes) - 1)) if node > len(sizes) else 1


@inline
def _find(sets: Write, row: int) -> int:
    """Return the root of a row's set, and point the row at it."""
    root = row
    while item(sets, root) >= 0:
        root = item(sets, root)
    if root != row:
        sets[row] = root
    return root
