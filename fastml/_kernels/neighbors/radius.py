"""Count, list or sum the rows within a radius of each query.

Arrays with an item for each query are in the order of the caller's table, not of its tree.
"""

from fastml._kernels.jit import inline, kernel
from fastml._kernels.neighbors.distance import distance
from fastml._kernels.neighbors.dual_tree import neighbours, next_node, next_pair, screen_pair
from fastml._kernels.simd import LANES64, count_bits, item, load_first, lowest_bit, store_first
from fastml._layouts.neighbors import LEAF, ROW_BITS, ROW_SHIFT, Points, Search
from fastml._typing import Read, Write

ROW_WORK = 4  # the cost of writing or adding one value, in the search's units of work


@kernel
def gather_within(
    search: Search,
    active: Read,
    candidates: Read,
    values: Read,
    leaf_sums: Read,
    counts: Write,
    sums: Write,
    pairs: Write,
) -> None:
    """Add the number of each query's neighbours to `counts`, and optionally list or sum them.

    Unless `pairs` is empty, each neighbour is written there as `query << ROW_SHIFT | row`, at the
    index of the query's count so far. Otherwise, unless `sums` is empty, the neighbours' `values`
    are added to it. `values` is in the order of the tree, and `leaf_sums` holds its sum over each
    leaf.
    """
    cursor = search.cursor[0]
    while cursor.work > 0:
        if next_pair(search, active, candidates):
            rows, other = screen_pair(search, item(active, cursor.leaf)), cursor.other
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                query = item(search.queries.order, cursor.leaf * LEAF + lane)
                found = neighbours(search, lane, item(candidates, other))
                if len(pairs):
                    _list(search, query, found, pairs[counts[query] :])
                elif len(sums) and found == item(candidates, other):
                    _add(search, leaf_sums, other, 1, sums, query)
                elif len(sums):
                    _add(search, values, other * LEAF, found, sums, query)
                counts[query] += count_bits(found)
        elif not next_node(search, active):
            break


@kernel
def measure_pairs(queries: Points, points: Points, p: float, pairs: Read, out: Write) -> None:
    """Write the distances of pairs that are packed as `gather_within` packs them."""
    for i, pair in enumerate(pairs):
        out[i] = distance(queries, pair >> ROW_SHIFT, points, pair & ROW_BITS, p)


@inline
def _list(search: Search, query: int, lanes: int, pairs: Write) -> None:
    """Write the pairs of one query with some lanes of the current leaf of the tree."""
    cursor = search.cursor[0]
    cursor.work -= ROW_WORK * count_bits(lanes)
    for i in range(min(count_bits(lanes), len(pairs))):  # the table may change between passes
        row = item(search.tree.order, cursor.other * LEAF + lowest_bit(lanes))
        pairs[i] = query << ROW_SHIFT | row
        lanes &= lanes - 1


@inline
def _add(search: Search, values: Read, first: int, lanes: int, sums: Write, query: int) -> None:
    """Add to `sums[query]` the rows of `values` that `lanes` selects, counting from `first`."""
    d = sums.shape[1]
    search.cursor[0].work -= ROW_WORK * count_bits(lanes) * d
    for j in range(0, d, LANES64):
        sum_, left = load_first(sums, (query, j), d - j), lanes
        while left:
            sum_ += load_first(values, (first + lowest_bit(left), j), d - j)
            left &= left - 1
        store_first(sums, (query, j), sum_, d - j)
