"""The passes of DBSCAN. None of them keeps a list of neighbours.

Those that take a search advance it as far as its work allows, and are called again until it is
over. Their arrays with an item for each row are in the order of the tree. Sets of lanes are
annotated `Write`, though only `active` is written to, so that the traversal is compiled for one
signature.
"""

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.neighbors.dual_tree import (
    neighbours,
    next_node,
    next_pair,
    prune_node,
    screen_pair,
)
from fastml._kernels.simd import LANES32, bits, count_bits, item, load, lowest_bit
from fastml._kernels.simd.atomic import increment_shared, load_shared, replace_shared, store_shared
from fastml._layouts.dbscan import MIXED, NO_CORE, UNASSIGNED, UnionFind
from fastml._layouts.neighbors import LEAF, Search
from fastml._typing import Read, Write

WEIGHT_WORK = 128  # the cost of adding one leaf's weights, in the search's units of work


@kernel
def count_neighbours(
    search: Search,
    active: Write,
    candidates: Write,
    weights: Read,
    min_weight: float,
    totals: Write,
) -> None:
    """Add the weights of each row's neighbours to `totals`, stopping at `min_weight`.

    If `weights` is empty, each neighbour counts as 1.
    """
    cursor = search.cursor[0]
    while next_node(search, active):
        while next_pair(search, active, candidates):
            leaf, other = cursor.leaf, cursor.other
            rows, finished = screen_pair(search, item(active, leaf)), 0
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                found = neighbours(search, lane, item(candidates, other))
                total = item(totals, leaf * LEAF + lane)
                if len(weights):
                    cursor.work -= WEIGHT_WORK
                    while found:
                        total += item(weights, other * LEAF + lowest_bit(found))
                        found &= found - 1
                total += count_bits(found)
                totals[leaf * LEAF + lane] = total
                finished |= (total >= min_weight) << lane
            active[leaf] ^= finished


@kernel
def count_pairs(
    search: Search, all_rows: Write, min_count: int, own_counts: Write, later_counts: Write
) -> None:
    """Count neighbours by measuring each pair once, which suits rows that seldom stop early.

    A row counts its neighbours in its own and earlier leaves in `own_counts`. Neighbours in later
    leaves add themselves to its `later_counts`, until that reaches `min_count`.
    """
    cursor = search.cursor[0]
    while next_node(search, all_rows):
        if _comes_later(search):
            prune_node(search)
            continue
        while next_pair(search, all_rows, all_rows):
            leaf, other = cursor.leaf, cursor.other
            rows = screen_pair(search, item(all_rows, leaf)) if other <= leaf else 0
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                found = neighbours(search, lane, item(all_rows, other))
                own_counts[leaf * LEAF + lane] += count_bits(found)
                found &= ~_lanes_above(later_counts, other, min_count - 1) if other < leaf else 0
                while found:
                    increment_shared(later_counts, other * LEAF + lowest_bit(found))
                    found &= found - 1


@kernel
def link(search: Search, core: Write, union_find: UnionFind) -> None:
    """Unite the core points that are neighbours. Cells already in one set are not compared."""
    cursor, first_group = search.cursor[0], len(union_find.node_roots) // 2
    while next_node(search, core):
        query_node = first_group + cursor.query_group
        if _comes_later(search) or _nodes_are_united(union_find, core, query_node, cursor.node):
            prune_node(search)
            continue
        while next_pair(search, core, core):
            if cursor.other <= cursor.leaf:
                _link_leaves(search, core, union_find)


@kernel
def label_roots(
    order: Read, core: Read, begin: int, end: int, parents: Write, cluster_ids: Write
) -> None:
    """Lower the cluster id of each set's root to the lowest of its rows at some positions."""
    for position in range(begin, end):
        if item(core, position // LEAF) >> position % LEAF & 1:
            root, row = _find(parents, position), item(order, position)
            lowest = load_shared(cluster_ids, root)
            while row < lowest and not replace_shared(cluster_ids, root, lowest, row):
                lowest = load_shared(cluster_ids, root)


@kernel
def label_members(begin: int, end: int, parents: Write, cluster_ids: Write) -> None:
    """Give some positions the cluster ids of their roots."""
    for position in range(begin, end):
        store_shared(cluster_ids, position, load_shared(cluster_ids, _find(parents, position)))


@kernel
def assign_border(
    search: Search,
    active: Write,
    core: Write,
    core_ids: Read,
    leaf_min_ids: Read,
    min_id: int,
    query_ids: Write,
) -> None:
    """Lower each active query's cluster id to the lowest among the core points within eps.

    `leaf_min_ids` holds the lowest of `core_ids` in each leaf, and `min_id` is the lowest of all.
    They let a query skip the leaves that cannot lower its id, and stop at `min_id`. If a tree
    searches itself, `query_ids` may be `core_ids`, since no core point is active.
    """
    cursor = search.cursor[0]
    while next_node(search, active):
        while next_pair(search, active, core):
            leaf, other = cursor.leaf, cursor.other
            rows = item(active, leaf) & _lanes_above(query_ids, leaf, item(leaf_min_ids, other))
            rows = rows and screen_pair(search, rows)
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                cluster_id = item(query_ids, leaf * LEAF + lane)
                found = neighbours(search, lane, item(core, other))
                while found:
                    cluster_id = min(cluster_id, item(core_ids, other * LEAF + lowest_bit(found)))
                    found &= ~_lanes_above(core_ids, other, cluster_id - 1)
                query_ids[leaf * LEAF + lane] = cluster_id
                active[leaf] ^= (cluster_id == min_id) << lane


@kernel
def expand_clusters(
    indptr: Read,
    indices: Read,
    core: Read,
    steps: int,
    cluster_ids: Write,
    stack: Write,
    state: Write,
) -> None:
    """Give each row of a directed graph the lowest core point that reaches it via core points.

    This is the textbook's depth-first expansion. It pauses after about `steps` edges, and `state`
    holds the current seed and the height of the stack between calls.
    """
    seed, height = state[0], state[1]
    while steps > 0 and seed < len(core):
        steps -= 1
        if height:
            height -= 1
            row = stack[height]
            steps -= indptr[row + 1] - indptr[row]
            for reached in indices[indptr[row] : indptr[row + 1]]:
                if cluster_ids[reached] == UNASSIGNED:
                    cluster_ids[reached], stack[height] = seed, reached
                    height += core[reached]
        elif core[seed] and cluster_ids[seed] == UNASSIGNED:
            cluster_ids[seed], stack[0], height = seed, seed, 1
        else:
            seed += 1
    state[0], state[1] = seed, height


@inline
def _comes_later(search: Search) -> bool:
    """Return whether the current node follows `query_group`, and so will visit it itself."""
    cursor = search.cursor[0]
    return bool((cursor.query_group ^ cursor.step) > cursor.query_group)


@inline
def _link_leaves(search: Search, core: Read, union_find: UnionFind) -> None:
    """Unite the neighbouring core points of the current pair of leaves."""
    leaf, other, parents = search.cursor[0].leaf, search.cursor[0].other, union_find.parents
    ours, theirs = _leaf_root(union_find, core, leaf), _leaf_root(union_find, core, other)
    if ours == theirs != MIXED:
        return
    rows = item(core, leaf) & ~_lanes_equal(parents, leaf, theirs)
    if leaf != other and item(search.tree.uniform, leaf):
        rows &= -rows  # duplicates are united within their leaf, so the first will do
    rows = screen_pair(search, rows)
    columns = item(core, other) & ~_lanes_equal(parents, other, ours)
    if leaf == other:
        _link_within_leaf(search, rows, parents)
        return
    while rows and columns:
        lane = lowest_bit(rows)
        rows &= rows - 1
        found = neighbours(search, lane, columns)
        while found:
            column = lowest_bit(found)
            parent = load_shared(parents, other * LEAF + column)
            joined = 1 << column | _lanes_equal(parents, other, parent)
            _unite(parents, leaf * LEAF + lane, parent)
            found &= ~joined
            if ours != MIXED:  # the leaf is one set, so this union serves all its rows
                columns &= ~joined if theirs == MIXED else 0


@inline
def _link_within_leaf(search: Search, rows: int, parents: Write) -> None:
    """Unite the components of one leaf by graph search, which takes one union for each row."""
    first = search.cursor[0].leaf * LEAF
    while rows:
        seed = lowest_bit(rows)
        frontier = 1 << seed
        rows ^= frontier
        while frontier and rows:
            found = neighbours(search, lowest_bit(frontier), rows)
            frontier = frontier & (frontier - 1) | found
            rows ^= found
            while found:
                _unite(parents, first + seed, first + lowest_bit(found))
                found &= found - 1


@inline
def _find(parents: Write, position: int) -> int:
    """Return the root of a position's set, and halve the path to it."""
    while True:
        parent = load_shared(parents, position)
        grandparent = load_shared(parents, parent)
        if grandparent == parent:
            return int(parent)
        store_shared(parents, position, grandparent)
        position = grandparent


@inline
def _unite(parents: Write, a: int, b: int) -> None:
    """Attach the higher root to the lower by compare-and-swap, retrying if another thread won."""
    while True:
        a, b = _find(parents, a), _find(parents, b)
        if a == b or replace_shared(parents, max(a, b), max(a, b), min(a, b)):
            return


@inline
def _leaf_root(union_find: UnionFind, core: Read, leaf: int) -> int:
    """Return the root that all the core points of a leaf share, or MIXED. It must have some."""
    common = load_shared(union_find.leaf_roots, leaf)
    if common == MIXED:
        common = _common_root(union_find.parents, leaf, item(core, leaf))
    else:
        common = _find(union_find.parents, common)
    if common != load_shared(union_find.leaf_roots, leaf):
        store_shared(union_find.leaf_roots, leaf, common)
    return int(common)


@helper
def _common_root(parents: Write, leaf: int, lanes: int) -> int:
    """Return the root that these rows share, or MIXED. Siblings are looked up only once."""
    common = NO_CORE
    while lanes:
        lane = lowest_bit(lanes)
        parent = load_shared(parents, leaf * LEAF + lane)
        siblings = lanes & _lanes_equal(parents, leaf, parent) | 1 << lane
        lanes ^= siblings
        root = _find(parents, parent)
        common = _merge_roots(common, root)
        while root != parent and siblings:  # so that `_lanes_equal` will know them by their root
            store_shared(parents, leaf * LEAF + lowest_bit(siblings), root)
            siblings &= siblings - 1
    return common


@inline
def _merge_roots(a: int, b: int) -> int:
    """Return the root that two cells share, given the root or the marker of each."""
    return b if a == NO_CORE else a if b in (NO_CORE, a) else MIXED


@helper
def _node_root(union_find: UnionFind, core: Read, node: int) -> int:
    """Return the root that all the core points under a node share, or MIXED or NO_CORE.

    Above the groups, only the children's cached roots are read, so MIXED may be out of date.
    """
    roots, group = union_find.node_roots, node - len(union_find.node_roots) // 2
    if load_shared(roots, node) != MIXED:
        return _cached_root(union_find, node)
    common = NO_CORE
    if group < 0:
        common = _merge_roots(
            _cached_root(union_find, 2 * node), _cached_root(union_find, 2 * node + 1)
        )
    else:
        for leaf in range(group * LEAF, (group + 1) * LEAF):
            if common != MIXED and item(core, leaf):
                common = _merge_roots(common, _leaf_root(union_find, core, leaf))
    if common != MIXED:
        store_shared(roots, node, common)
    return common


@inline
def _cached_root(union_find: UnionFind, node: int) -> int:
    """Return the current root of the set that is cached for a node, or the node's marker."""
    common = load_shared(union_find.node_roots, node)
    return int(common if common < 0 else _find(union_find.parents, common))


@inline
def _nodes_are_united(union_find: UnionFind, core: Read, query_node: int, node: int) -> bool:
    """Return whether comparing the two nodes could unite nothing new."""
    common = _node_root(union_find, core, node)
    return common == NO_CORE or (
        common != MIXED and common == _node_root(union_find, core, query_node)
    )


@inline
def _lanes_above(values: Read, leaf: int, value: int) -> int:
    """Return the lanes of a leaf whose `values` are above `value`."""
    lanes = 0
    for first in range(0, LEAF, LANES32):
        lanes |= bits(load(values, leaf * LEAF + first) > value) << first
    return lanes


@inline
def _lanes_equal(values: Read, leaf: int, value: int) -> int:
    """Return the lanes of a leaf whose `values` equal `value`."""
    lanes = 0
    for first in range(0, LEAF, LANES32):
        lanes |= bits(load(values, leaf * LEAF + first) == value) << first
    return lanes
