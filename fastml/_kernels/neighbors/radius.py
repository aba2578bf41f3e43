"""The rows within a radius of each query: as a list, or as a sum.

Arrays with an item for each query are in the order of the caller's table, not of its tree.
"""

from fastml._kernels.jit import inline, kernel
from fastml._kernels.neighbors.distance import distance
from fastml._kernels.neighbors.dual_tree import measure, neighbours, next_node, next_pair
from fastml._kernels.simd import count_bits, item, lowest_bit
from fastml._layouts.neighbors import LEAF, ROW_BITS, ROW_SHIFT, Points, Search
from fastml._typing import Read, Write

ROW_WORK = 4  # of writing or adding one value, as the search counts work


@kernel
def gather_within(
    search: Search,
    wanted: Read,
    offered: Read,
    values: Read,
    leaf_sums: Read,
    counts: Write,
    sums: Write,
    pairs: Write,
) -> None:
    """Add each query's neighbours to its count; and their `values` to its sum, if it has one.

    Unless `pairs` is empty, each neighbour is written there, at the count so far, as the query's
    number above its own. `values` are in the order of the tree, and `leaf_sums` are their sums.
    """
    cursor = search.cursor[0]
    while cursor.work > 0:
        if next_pair(search, wanted, offered):
            rows, other = measure(search, item(wanted, cursor.leaf)), cursor.other
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                query = item(search.queries.order, cursor.leaf * LEAF + lane)
                found = neighbours(search, lane, item(offered, other))
                if len(pairs):
                    _list(search, query, found, pairs[counts[query] :])
                elif len(sums) and found == item(offered, other):
                    _add(search, leaf_sums, other, 1, sums[query])
                elif len(sums):
                    _add(search, values, other * LEAF, found, sums[query])
                counts[query] += count_bits(found)
        elif not next_node(search, wanted):
            break


@kernel
def measure_pairs(queries: Points, points: Points, p: float, pairs: Read, out: Write) -> None:
    """The distances of pairs that `gather_within` wrote."""
    for i, pair in enumerate(pairs):
        out[i] = distance(queries, pair >> ROW_SHIFT, points, pair & ROW_BITS, p)


@inline
def _list(search: Search, query: int, lanes: int, pairs: Write) -> None:
    cursor = search.cursor[0]
    cursor.work -= ROW_WORK * count_bits(lanes)
    for i in range(min(count_bits(lanes), len(pairs))):  # the table may change between passes
        row = item(search.tree.order, cursor.other * LEAF + lowest_bit(lanes))
        pairs[i] = query << ROW_SHIFT | row
        lanes &= lanes - 1


@inline
def _add(search: Search, values: Read, first: int, lanes: int, sum_: Write) -> None:
    search.cursor[0].work -= ROW_WORK * count_bits(lanes) * len(sum_)
    while lanes:
        place = first + lowest_bit(lanes)
        lanes &= lanes - 1
        for j in range(len(sum_)):
            sum_[j] += item(values, (place, j))
