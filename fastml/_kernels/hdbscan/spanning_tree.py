"""The loops of Boruvka's and Prim's algorithms. `_layouts/hdbscan.py` says how edges are ranked.

Threads lower `Components.bounds` with no lock. Whatever they write is the weight of a real edge, so
a lost update only makes a search longer, and never changes what it finds.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.neighbors.distance import distance
from fastml._kernels.neighbors.dual_tree import (
    POWER_WORK,
    near_rows,
    next_node,
    next_pair,
    outer_limit,
    prune_node,
    screen_rows,
)
from fastml._kernels.simd import LANES32, LANES64, bits, item, load, lowest_bit
from fastml._layouts.hdbscan import MIXED, NO_PARTNER, BestEdges, Components
from fastml._layouts.neighbors import LEAF, Search
from fastml._typing import Read, Write


@kernel
def keep_edges(components: Components, begin: int, end: int) -> None:
    """Begin a round for some leaves: note their components, and drop edges that lie within one."""
    edges, of_rows = components.edges, components.of_rows
    for leaf in range(begin, end):
        first = item(of_rows, leaf * LEAF)
        is_mixed = _lanes_in(of_rows, leaf, first) != (1 << LEAF) - 1
        components.of_leaves[leaf] = MIXED if is_mixed else first
        for row in range(leaf * LEAF, min((leaf + 1) * LEAF, len(edges.partners))):
            partner = item(edges.partners, row)
            if partner == NO_PARTNER or item(of_rows, partner) == item(of_rows, row):
                edges.weights[row], edges.partners[row] = np.inf, NO_PARTNER
            else:
                _lower_bounds(components, row)


@kernel
def start_search(search: Search, present: Read, components: Components, active: Write) -> None:
    """Set the radii of a task's leaves, and their rows that could have a component's best edge."""
    for leaf in range(search.cursor[0].start, search.cursor[0].stop):
        active[leaf] = present[leaf]
        largest = 0.0
        for lane in range(LEAF):
            radius = _radius(components, leaf * LEAF + lane) if present[leaf] >> lane & 1 else -1.0
            largest = max(largest, radius)
            active[leaf] &= ~((radius < 0) << lane)
        search.radii[leaf] = largest / search.tree.unit


@kernel
def find_edges(search: Search, active: Write, present: Write, components: Components) -> None:
    """Give each active row its best edge to another component, if that is within the bound."""
    cursor, limits = search.cursor[0], np.zeros(LEAF, np.float32)
    first_group = len(components.of_nodes) // 2
    while next_node(search, active):
        theirs = item(components.of_nodes, cursor.node)
        if theirs != MIXED:
            if theirs == item(components.of_nodes, first_group + cursor.query_group):
                prune_node(search)
                continue
            cursor.leaves &= ~_lanes_in(components.of_leaves, cursor.query_group, theirs)
        limits_leaf = -1  # the leaf whose rows have their screening limits in `limits`
        while next_pair(search, active, present):
            ours = item(components.of_leaves, cursor.leaf)
            if ours != MIXED:
                cursor.others &= ~_lanes_in(components.of_leaves, cursor.other // LEAF, ours)
            theirs = item(components.of_leaves, cursor.other)
            rows = item(active, cursor.leaf) & ~_lanes_in(components.of_rows, cursor.leaf, theirs)
            if not rows:
                continue
            if limits_leaf != cursor.leaf:
                limits_leaf = cursor.leaf
                _set_limits(search, components, active, limits)
            rows = screen_rows(search, rows & item(active, cursor.leaf) & near_rows(search, limits))
            if _improve(search, rows, item(present, cursor.other), components, limits):
                _set_limits(search, components, active, limits)


@kernel
def pick_edges(order: Read, components: Components, begin: int, end: int, best: Write) -> None:
    """Update `best`, the row with the first-ranked edge of each component, with some rows."""
    edges = components.edges
    for row in range(begin, end):
        component = item(components.of_rows, row)
        if item(edges.weights, row) <= item(components.bounds, component):
            other = item(best, component)
            if item(edges.partners, row) != NO_PARTNER and (
                other == NO_PARTNER or _ranks_before(order, edges, row, other)
            ):
                best[component] = row


@kernel
def extend_tree(
    distances: Read, newest: int, cores: Read, order: Read, outside: Write, edges: BestEdges
) -> int:
    """Take a step of Prim's algorithm, given the distances from the tree's newest row to all.

    Returns the next row, and puts the last of the rows `outside` the tree in its place. `order`
    holds the rows' own numbers. NaN counts as infinite.
    """
    nearest = 0
    for slot in range(len(outside)):
        row = item(outside, slot)
        length = np.inf if np.isnan(item(distances, row)) else item(distances, row)
        weight = max(length, item(cores, row), item(cores, newest))
        _offer(order, edges, row, newest, weight, length)
        if _ranks_before(order, edges, row, item(outside, nearest)):
            nearest = slot
    row, outside[nearest] = outside[nearest], outside[len(outside) - 1]
    return int(row)


@inline
def _lanes_in(components: Read, block: int, component: int) -> int:
    """Return the lanes of a leaf's rows, or of a group's leaves, that are in this component."""
    lanes = 0
    for first in range(0, LEAF, LANES32):
        lanes |= bits(load(components, block * LEAF + first) == component) << first
    return lanes


@inline
def _radius(components: Components, row: int) -> float:
    """Return the greatest length of an edge that the row has a use for, or -1 if there is none."""
    bound, core = (
        item(components.bounds, item(components.of_rows, row)),
        item(components.cores, row),
    )
    if core > bound:
        return -1.0
    if item(components.edges.weights, row) == core < np.inf:  # only a shorter edge can rank before
        return float(item(components.edges.lengths, row))
    return float(bound)


@helper
def _set_limits(search: Search, components: Components, active: Write, limits: Write) -> None:
    """Bring the limits, the radius and the active rows of `leaf` up to date with the bounds."""
    cursor = search.cursor[0]
    rows, largest = item(active, cursor.leaf), 0.0
    while rows:
        lane = lowest_bit(rows)
        rows &= rows - 1
        radius = _radius(components, cursor.leaf * LEAF + lane)
        active[cursor.leaf] &= ~((radius < 0) << lane)
        limits[lane], largest = outer_limit(search, radius), max(largest, radius)
    search.radii[cursor.leaf], cursor.outer = (
        largest / search.tree.unit,
        outer_limit(search, largest),
    )


@inline
def _candidates(search: Search, components: Components, lane: int, limit: float) -> int:
    """Return the rows of `other` to which a screened row of `leaf` may have a better edge."""
    cursor, far = search.cursor[0], 0
    component = item(components.of_rows, cursor.leaf * LEAF + lane)
    for first in range(0, LEAF, LANES32):
        far |= bits(load(search.screened, (lane, first)) > limit) << first
    for first in range(0, LEAF, LANES64):
        cores = load(components.cores, cursor.other * LEAF + first)
        far |= bits(cores > item(components.bounds, component)) << first
    return ~(far | _lanes_in(components.of_rows, cursor.other, component))


@inline
def _improve(
    search: Search, rows: int, present: int, components: Components, limits: Write
) -> bool:
    """Measure the edges from some rows of `leaf` to `other`. Returns whether any was kept."""
    cursor, tree, any_kept = search.cursor[0], search.tree, False
    while rows:
        lane = lowest_bit(rows)
        rows &= rows - 1
        row = cursor.leaf * LEAF + lane
        columns = present & _candidates(search, components, lane, item(limits, lane))
        while columns:
            partner = cursor.other * LEAF + lowest_bit(columns)
            columns &= columns - 1
            a, b = item(tree.order, row), item(tree.order, partner)
            length = distance(tree.points, a, tree.points, b, search.norm.p)
            weight = max(length, item(components.cores, row), item(components.cores, partner))
            cursor.work -= POWER_WORK * (tree.tiles.shape[1] + 1)
            if _offer(tree.order, components.edges, row, partner, weight, length):
                _lower_bounds(components, row)
                limits[lane], any_kept = outer_limit(search, _radius(components, row)), True
                columns &= _candidates(search, components, lane, item(limits, lane))
    return any_kept


@inline
def _offer(
    order: Read, edges: BestEdges, row: int, partner: int, weight: float, length: float
) -> bool:
    """Make this the row's best edge if it ranks before the known one. Returns whether it does."""
    if weight > item(edges.weights, row):
        return False
    known = item(edges.partners, row)
    ties = weight == item(edges.weights, row) and known != NO_PARTNER
    if ties and (length, item(order, partner)) >= (item(edges.lengths, row), item(order, known)):
        return False
    edges.weights[row], edges.lengths[row], edges.partners[row] = weight, length, partner
    return True


@inline
def _lower_bounds(components: Components, row: int) -> None:
    """Lower the bounds of the components at both ends of the row's edge to its weight."""
    weight = item(components.edges.weights, row)
    for end in row, item(components.edges.partners, row):
        component = item(components.of_rows, end)
        if weight < item(components.bounds, component):
            components.bounds[component] = weight


@inline
def _ranks_before(order: Read, edges: BestEdges, row: int, other: int) -> bool:
    """Return whether the best edge of `row` ranks before that of `other`."""
    if item(edges.weights, row) != item(edges.weights, other):
        return bool(item(edges.weights, row) < item(edges.weights, other))
    a, b = item(order, row), item(order, item(edges.partners, row))
    c, d = item(order, other), item(order, item(edges.partners, other))
    ours = item(edges.lengths, row), min(a, b), max(a, b)
    return bool(ours < (item(edges.lengths, other), min(c, d), max(c, d)))
