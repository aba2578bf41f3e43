"""The passes of DBSCAN. None of them keeps a list of neighbours.

Those that take a search drive it as far as its work allows, and are called again until it is
over. Their arrays with an item for each row are in the order of the tree. Sets of lanes are
`Write`, though only `wanted` is written to, so that the walk is compiled for one signature.
"""

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.neighbors.dual_tree import measure, neighbours, next_node, next_pair, pass_over
from fastml._kernels.simd import LANES32, bits, count_bits, item, load, lowest_bit
from fastml._kernels.simd.atomic import increment_shared, load_shared, replace_shared, store_shared
from fastml._layouts.dbscan import MIXED, NO_LEADER, VACANT, Forest
from fastml._layouts.neighbors import LEAF, Search
from fastml._typing import Read, Write

WEIGHT_WORK = 128  # of adding one leaf's weights, as the search counts work


@kernel
def weigh(
    search: Search, wanted: Write, offered: Write, weights: Read, enough: float, totals: Write
) -> None:
    """Add the weights of each row's neighbours to `totals`, until they are `enough`."""
    cursor = search.cursor[0]
    while next_node(search, wanted):
        while next_pair(search, wanted, offered):
            leaf, other = cursor.leaf, cursor.other
            rows, finished = measure(search, item(wanted, leaf)), 0
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                found = neighbours(search, lane, item(offered, other))
                total = item(totals, leaf * LEAF + lane)
                if len(weights):
                    cursor.work -= WEIGHT_WORK
                    while found:
                        total += item(weights, other * LEAF + lowest_bit(found))
                        found &= found - 1
                total += count_bits(found)
                totals[leaf * LEAF + lane] = total
                finished |= (total >= enough) << lane
            wanted[leaf] ^= finished


@kernel
def count_pairs(search: Search, everyone: Write, enough: int, ours: Write, theirs: Write) -> None:
    """Count neighbours by measuring each pair once, which suits rows that seldom stop early.

    A row counts those of its own and earlier leaves in `ours`. Those of later leaves add
    themselves to `theirs`, until that is `enough`.
    """
    cursor = search.cursor[0]
    while next_node(search, everyone):
        if _comes_later(search):
            pass_over(search)
            continue
        while next_pair(search, everyone, everyone):
            leaf, other = cursor.leaf, cursor.other
            rows = measure(search, item(everyone, leaf)) if other <= leaf else 0
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                found = neighbours(search, lane, item(everyone, other))
                ours[leaf * LEAF + lane] += count_bits(found)
                found &= ~_lanes_above(theirs, other, enough - 1) if other < leaf else 0
                while found:
                    increment_shared(theirs, other * LEAF + lowest_bit(found))
                    found &= found - 1


@kernel
def link(search: Search, core: Write, forest: Forest) -> None:
    """Unite the core points that are neighbours. Cells that are one cluster are not searched."""
    cursor, first_group = search.cursor[0], len(forest.node_heads) // 2
    while next_node(search, core):
        home = first_group + cursor.home
        if _comes_later(search) or _nodes_are_united(forest, core, home, cursor.node):
            pass_over(search)
            continue
        while next_pair(search, core, core):
            if cursor.other <= cursor.leaf:
                _link_leaves(search, core, forest)


@kernel
def elect(order: Read, core: Read, parents: Write, leaders: Write) -> None:
    """Give each core point the lowest row of its set. Parents come before their children."""
    for place in range(len(order)):
        root = parents[place] = item(parents, item(parents, place))
        if item(core, place // LEAF) >> place % LEAF & 1:
            leaders[root] = min(item(leaders, root), order[place])
    for place in range(len(order)):
        leaders[place] = item(leaders, item(parents, place))


@kernel
def adopt(
    search: Search, wanted: Write, core: Write, theirs: Read, lowest: Read, least: int, ours: Write
) -> None:
    """Lower the leader of each wanted query to that of any core point within reach.

    `lowest` is the lowest of `theirs` in each leaf, and `least` the lowest of all.
    """
    cursor = search.cursor[0]
    while next_node(search, wanted):
        while next_pair(search, wanted, core):
            leaf, other = cursor.leaf, cursor.other
            rows = item(wanted, leaf) & _lanes_above(ours, leaf, item(lowest, other))
            rows = rows and measure(search, rows)
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                leader = item(ours, leaf * LEAF + lane)
                found = neighbours(search, lane, item(core, other))
                while found:
                    leader = min(leader, item(theirs, other * LEAF + lowest_bit(found)))
                    found &= ~_lanes_above(theirs, other, leader - 1)
                ours[leaf * LEAF + lane] = leader
                wanted[leaf] ^= (leader == least) << lane


@kernel
def flood(
    indptr: Read, indices: Read, core: Read, steps: int, leaders: Write, stack: Write, state: Write
) -> None:
    """Give the rows of a directed graph the lowest core point that reaches them through others.

    It pauses after some `steps`. `state` holds the seed in hand and the height of the stack.
    """
    seed, height = state[0], state[1]
    while steps > 0 and seed < len(core):
        steps -= 1
        if height:
            height -= 1
            row = stack[height]
            steps -= indptr[row + 1] - indptr[row]
            for reached in indices[indptr[row] : indptr[row + 1]]:
                if leaders[reached] == NO_LEADER:
                    leaders[reached], stack[height] = seed, reached
                    height += core[reached]
        elif core[seed] and leaders[seed] == NO_LEADER:
            leaders[seed], stack[0], height = seed, seed, 1
        else:
            seed += 1
    state[0], state[1] = seed, height


@inline
def _comes_later(search: Search) -> bool:
    """Whether the groups of the node in hand follow `home`. They will come to it by themselves."""
    cursor = search.cursor[0]
    return bool((cursor.home ^ cursor.step) > cursor.home)


@inline
def _link_leaves(search: Search, core: Read, forest: Forest) -> None:
    leaf, other, parents = search.cursor[0].leaf, search.cursor[0].other, forest.parents
    ours, theirs = _leaf_head(forest, core, leaf), _leaf_head(forest, core, other)
    if ours == theirs != MIXED:
        return
    rows = item(core, leaf) & ~_lanes_equal(parents, leaf, theirs)
    if leaf != other and item(search.tree.uniform, leaf):
        rows &= -rows  # duplicates are united within their leaf, so the first will do
    rows = measure(search, rows)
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
            if ours != MIXED:  # then one row has spoken for all
                columns &= ~joined if theirs == MIXED else 0


@inline
def _link_within_leaf(search: Search, rows: int, parents: Write) -> None:
    """Flood each component of the leaf: a row is then united once, not once for each neighbour."""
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
def _root(parents: Write, place: int) -> int:
    """The root of a place's set. The path to it is halved on the way."""
    while True:
        parent = load_shared(parents, place)
        grandparent = load_shared(parents, parent)
        if grandparent == parent:
            return int(parent)
        store_shared(parents, place, grandparent)
        place = grandparent


@inline
def _unite(parents: Write, a: int, b: int) -> None:
    """Hang the higher root under the lower; again, if another thread has hung it first."""
    while True:
        a, b = _root(parents, a), _root(parents, b)
        if a == b or replace_shared(parents, max(a, b), max(a, b), min(a, b)):
            return


@inline
def _leaf_head(forest: Forest, core: Read, leaf: int) -> int:
    """The root of all the core points of a leaf that has some, or MIXED."""
    head = load_shared(forest.leaf_heads, leaf)
    if head == MIXED:
        head = _common_root(forest.parents, leaf, item(core, leaf))
    else:
        head = _root(forest.parents, head)
    if head != load_shared(forest.leaf_heads, leaf):
        store_shared(forest.leaf_heads, leaf, head)
    return int(head)


@helper
def _common_root(parents: Write, leaf: int, lanes: int) -> int:
    """The one root of these rows, or MIXED. Rows of the same parent are asked once."""
    head = VACANT
    while lanes:
        lane = lowest_bit(lanes)
        parent = load_shared(parents, leaf * LEAF + lane)
        siblings = lanes & _lanes_equal(parents, leaf, parent) | 1 << lane
        lanes ^= siblings
        root = _root(parents, parent)
        head = _common_head(head, root)
        while root != parent and siblings:  # so that `_lanes_equal` will know them by their root
            store_shared(parents, leaf * LEAF + lowest_bit(siblings), root)
            siblings &= siblings - 1
    return head


@inline
def _common_head(a: int, b: int) -> int:
    return b if a == VACANT else a if b in (VACANT, a) else MIXED


@helper
def _node_head(forest: Forest, core: Read, node: int) -> int:
    """The root of all the core points under a node, as far as its children know it."""
    heads, group = forest.node_heads, node - len(forest.node_heads) // 2
    if load_shared(heads, node) != MIXED:
        return _known_head(forest, node)
    head = VACANT
    if group < 0:
        head = _common_head(_known_head(forest, 2 * node), _known_head(forest, 2 * node + 1))
    else:
        for leaf in range(group * LEAF, (group + 1) * LEAF):
            if head != MIXED and item(core, leaf):
                head = _common_head(head, _leaf_head(forest, core, leaf))
    if head != MIXED:
        store_shared(heads, node, head)
    return head


@inline
def _known_head(forest: Forest, node: int) -> int:
    head = load_shared(forest.node_heads, node)
    return int(head if head < 0 else _root(forest.parents, head))


@inline
def _nodes_are_united(forest: Forest, core: Read, home: int, node: int) -> bool:
    head = _node_head(forest, core, node)
    return head == VACANT or (head != MIXED and head == _node_head(forest, core, home))


@inline
def _lanes_above(values: Read, leaf: int, value: int) -> int:
    lanes = 0
    for first in range(0, LEAF, LANES32):
        lanes |= bits(load(values, leaf * LEAF + first) > value) << first
    return lanes


@inline
def _lanes_equal(values: Read, leaf: int, value: int) -> int:
    lanes = 0
    for first in range(0, LEAF, LANES32):
        lanes |= bits(load(values, leaf * LEAF + first) == value) << first
    return lanes
