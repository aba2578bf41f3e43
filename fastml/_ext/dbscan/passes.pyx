"""The passes of DBSCAN. None of them keeps a list of neighbours."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from fastml._ext.neighbors.layout cimport LEAF, Cursor, Search, address, as_search
from fastml._ext.neighbors.dual_tree cimport (
    LANE, measure, neighbours, next_node, next_pair, pass_over,
)
from fastml._ext.simd cimport LANES32, bits32, count_bits, lowest_bit, vec32


cdef extern from * nogil:
    """
    #define load_shared(p) __atomic_load_n(p, __ATOMIC_RELAXED)
    #define store_shared(p, value) __atomic_store_n(p, value, __ATOMIC_RELAXED)
    #define increment_shared(p) __atomic_fetch_add(p, 1, __ATOMIC_RELAXED)
    #define replace_shared(p, old, new) __sync_bool_compare_and_swap(p, old, new)
    #define ints_above(p, value) ((vec32)((ints32)load_ints(p) > (int32_t)(value)))
    #define ints_equal(p, value) ((vec32)((ints32)load_ints(p) == (int32_t)(value)))
    #define load_ints(p) load_float((const float *)(p))
    """
    int32_t load_shared(const int32_t*)
    void store_shared(int32_t*, int32_t value)
    void increment_shared(int32_t*)
    bint replace_shared(int32_t*, int32_t old, int32_t new)
    vec32 ints_above(const int32_t*, int32_t value)
    vec32 ints_equal(const int32_t*, int32_t value)

cdef enum:
    NO_LEADER = 0x7fffffff
    MIXED = -1
    VACANT = -2
    WEIGHT_WORK = 128

cdef struct Forest:
    int32_t* parents
    int32_t* leaf_heads
    int32_t* node_heads
    Py_ssize_t first_group


def weigh(
    search,
    int64_t[::1] wanted,
    const int64_t[::1] offered,
    const double[::1] weights,
    double enough,
    double[::1] totals,
):
    cdef Search walk = as_search(search)
    cdef Py_ssize_t leaf, other, lane
    cdef int64_t rows, found, finished
    cdef double total
    with nogil:
        while next_node(&walk, &wanted[0]):
            while next_pair(&walk, &wanted[0], &offered[0]):
                leaf, other = walk.cursor.leaf, walk.cursor.other
                rows, finished = measure(&walk, wanted[leaf]), 0
                while rows:
                    lane = lowest_bit(rows)
                    rows &= rows - 1
                    found = neighbours(&walk, lane, offered[other])
                    total = totals[leaf * LEAF + lane]
                    if weights.shape[0]:
                        walk.cursor.work -= WEIGHT_WORK
                        while found:
                            total += weights[other * LEAF + lowest_bit(found)]
                            found &= found - 1
                    total += count_bits(found)
                    totals[leaf * LEAF + lane] = total
                    finished |= <int64_t>(total >= enough) << lane
                wanted[leaf] ^= finished


def count_pairs(
    search, const int64_t[::1] everyone, int32_t enough, int32_t[::1] ours, int32_t[::1] theirs
):
    cdef Search walk = as_search(search)
    cdef Py_ssize_t leaf, other, lane
    cdef int64_t rows, found
    with nogil:
        while next_node(&walk, &everyone[0]):
            if comes_later(walk.cursor):
                pass_over(&walk)
                continue
            while next_pair(&walk, &everyone[0], &everyone[0]):
                leaf, other = walk.cursor.leaf, walk.cursor.other
                rows = measure(&walk, everyone[leaf]) if other <= leaf else 0
                while rows:
                    lane = lowest_bit(rows)
                    rows &= rows - 1
                    found = neighbours(&walk, lane, everyone[other])
                    ours[leaf * LEAF + lane] += count_bits(found)
                    found &= ~lanes_above(&theirs[0], other, enough - 1) if other < leaf else 0
                    while found:
                        increment_shared(&theirs[other * LEAF + lowest_bit(found)])
                        found &= found - 1


def link(search, const int64_t[::1] core, forest):
    cdef Search walk = as_search(search)
    cdef Cursor* cursor = walk.cursor
    cdef Forest sets = Forest(
        <int32_t*>address(forest.parents),
        <int32_t*>address(forest.leaf_heads),
        <int32_t*>address(forest.node_heads),
        walk.tree.first_group,
    )
    cdef Py_ssize_t home
    with nogil:
        while next_node(&walk, &core[0]):
            home = sets.first_group + cursor.home
            if comes_later(cursor) or nodes_are_united(&sets, &core[0], home, cursor.node):
                pass_over(&walk)
                continue
            while next_pair(&walk, &core[0], &core[0]):
                if cursor.other <= cursor.leaf:
                    link_leaves(&walk, &core[0], &sets)


def elect(
    const int64_t[::1] order, const int64_t[::1] core, int32_t[::1] parents, int32_t[::1] leaders
):
    cdef Py_ssize_t place, root
    with nogil:
        for place in range(order.shape[0]):
            root = parents[place] = parents[parents[place]]
            if core[place // LEAF] & LANE(place % LEAF):
                leaders[root] = min(leaders[root], order[place])
        for place in range(order.shape[0]):
            leaders[place] = leaders[parents[place]]


def adopt(
    search,
    int64_t[::1] wanted,
    const int64_t[::1] core,
    const int32_t[::1] theirs,
    const int32_t[::1] lowest,
    int32_t least,
    int32_t[::1] ours,
):
    cdef Search walk = as_search(search)
    cdef Py_ssize_t leaf, other, lane
    cdef int64_t rows, found
    cdef int32_t leader
    with nogil:
        while next_node(&walk, &wanted[0]):
            while next_pair(&walk, &wanted[0], &core[0]):
                leaf, other = walk.cursor.leaf, walk.cursor.other
                rows = wanted[leaf] & lanes_above(&ours[0], leaf, lowest[other])
                rows = rows and measure(&walk, rows)
                while rows:
                    lane = lowest_bit(rows)
                    rows &= rows - 1
                    leader = ours[leaf * LEAF + lane]
                    found = neighbours(&walk, lane, core[other])
                    while found:
                        leader = min(leader, theirs[other * LEAF + lowest_bit(found)])
                        found &= ~lanes_above(&theirs[0], other, leader - 1)
                    ours[leaf * LEAF + lane] = leader
                    wanted[leaf] ^= <int64_t>(leader == least) << lane


def flood(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const uint8_t[::1] core,
    int64_t steps,
    int32_t[::1] leaders,
    int32_t[::1] stack,
    int64_t[::1] state,
):
    cdef Py_ssize_t seed = state[0], height = state[1], row, edge, reached
    with nogil:
        while steps > 0 and seed < core.shape[0]:
            steps -= 1
            if height:
                height -= 1
                row = stack[height]
                steps -= indptr[row + 1] - indptr[row]
                for edge in range(indptr[row], indptr[row + 1]):
                    reached = indices[edge]
                    if leaders[reached] == NO_LEADER:
                        leaders[reached], stack[height] = seed, reached
                        height += core[reached]
            elif core[seed] and leaders[seed] == NO_LEADER:
                leaders[seed], stack[0], height = seed, seed, 1
            else:
                seed += 1
    state[0], state[1] = seed, height


cdef inline bint comes_later(Cursor* cursor) noexcept nogil:
    return (cursor.home ^ cursor.step) > cursor.home


cdef inline void link_leaves(Search* search, const int64_t* core, Forest* forest) noexcept nogil:
    cdef Py_ssize_t leaf = search.cursor.leaf, other = search.cursor.other, lane, column
    cdef int32_t* parents = forest.parents
    cdef int32_t ours = leaf_head(forest, core, leaf), theirs = leaf_head(forest, core, other)
    if ours == theirs != MIXED:
        return
    cdef int64_t rows = core[leaf] & ~lanes_equal(parents, leaf, theirs)
    if leaf != other and search.tree.uniform[leaf]:
        rows &= -rows
    rows = measure(search, rows)
    cdef int64_t columns = core[other] & ~lanes_equal(parents, other, ours), found, joined
    cdef int32_t parent
    if leaf == other:
        link_within_leaf(search, rows, parents)
        return
    while rows and columns:
        lane = lowest_bit(rows)
        rows &= rows - 1
        found = neighbours(search, lane, columns)
        while found:
            column = lowest_bit(found)
            parent = load_shared(parents + other * LEAF + column)
            joined = LANE(column) | lanes_equal(parents, other, parent)
            unite(parents, leaf * LEAF + lane, parent)
            found &= ~joined
            if ours != MIXED:
                columns &= ~joined if theirs == MIXED else 0


cdef inline void link_within_leaf(Search* search, int64_t rows, int32_t* parents) noexcept nogil:
    cdef Py_ssize_t first = search.cursor.leaf * LEAF, seed
    cdef int64_t frontier, found
    while rows:
        seed = lowest_bit(rows)
        frontier = LANE(seed)
        rows ^= frontier
        while frontier and rows:
            found = neighbours(search, lowest_bit(frontier), rows)
            frontier = frontier & (frontier - 1) | found
            rows ^= found
            while found:
                unite(parents, first + seed, first + lowest_bit(found))
                found &= found - 1


cdef inline int32_t root_of(int32_t* parents, int32_t place) noexcept nogil:
    cdef int32_t parent, grandparent
    while True:
        parent = load_shared(parents + place)
        grandparent = load_shared(parents + parent)
        if grandparent == parent:
            return parent
        store_shared(parents + place, grandparent)
        place = grandparent


cdef inline void unite(int32_t* parents, int32_t a, int32_t b) noexcept nogil:
    while True:
        a, b = root_of(parents, a), root_of(parents, b)
        if a == b or replace_shared(parents + max(a, b), max(a, b), min(a, b)):
            return


cdef inline int32_t leaf_head(Forest* forest, const int64_t* core, Py_ssize_t leaf) noexcept nogil:
    cdef int32_t head = load_shared(forest.leaf_heads + leaf)
    if head == MIXED:
        head = common_root(forest.parents, leaf, core[leaf])
    else:
        head = root_of(forest.parents, head)
    if head != load_shared(forest.leaf_heads + leaf):
        store_shared(forest.leaf_heads + leaf, head)
    return head


cdef int32_t common_root(int32_t* parents, Py_ssize_t leaf, int64_t lanes) noexcept nogil:
    cdef int32_t head = VACANT, parent, root
    cdef Py_ssize_t lane
    cdef int64_t siblings
    while lanes:
        lane = lowest_bit(lanes)
        parent = load_shared(parents + leaf * LEAF + lane)
        siblings = lanes & lanes_equal(parents, leaf, parent) | LANE(lane)
        lanes ^= siblings
        root = root_of(parents, parent)
        head = common_head(head, root)
        while root != parent and siblings:
            store_shared(parents + leaf * LEAF + lowest_bit(siblings), root)
            siblings &= siblings - 1
    return head


cdef inline int32_t common_head(int32_t a, int32_t b) noexcept nogil:
    return b if a == VACANT else a if b == VACANT or b == a else MIXED


cdef int32_t node_head(Forest* forest, const int64_t* core, Py_ssize_t node) noexcept nogil:
    cdef Py_ssize_t group = node - forest.first_group, leaf
    cdef int32_t head = VACANT
    if load_shared(forest.node_heads + node) != MIXED:
        return known_head(forest, node)
    if group < 0:
        head = common_head(known_head(forest, 2 * node), known_head(forest, 2 * node + 1))
    else:
        for leaf in range(group * LEAF, (group + 1) * LEAF):
            if head != MIXED and core[leaf]:
                head = common_head(head, leaf_head(forest, core, leaf))
    if head != MIXED:
        store_shared(forest.node_heads + node, head)
    return head


cdef inline int32_t known_head(Forest* forest, Py_ssize_t node) noexcept nogil:
    cdef int32_t head = load_shared(forest.node_heads + node)
    return head if head < 0 else root_of(forest.parents, head)


cdef inline bint nodes_are_united(
    Forest* forest, const int64_t* core, Py_ssize_t home, Py_ssize_t node
) noexcept nogil:
    cdef int32_t head = node_head(forest, core, node)
    return head == VACANT or (head != MIXED and head == node_head(forest, core, home))


cdef inline int64_t lanes_above(const int32_t* values, int64_t leaf, int32_t value) noexcept nogil:
    cdef int64_t lanes = 0, first
    for first from 0 <= first < LEAF by LANES32:
        lanes |= bits32(ints_above(values + leaf * LEAF + first, value)) << first
    return lanes


cdef inline int64_t lanes_equal(const int32_t* values, int64_t leaf, int32_t value) noexcept nogil:
    cdef int64_t lanes = 0, first
    for first from 0 <= first < LEAF by LANES32:
        lanes |= bits32(ints_equal(values + leaf * LEAF + first, value)) << first
    return lanes
