"""The passes of DBSCAN. None of them keeps a list of neighbours."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from fastml._ext.neighbors.layout cimport LEAF, Cursor, Search, address, as_search
from fastml._ext.neighbors.dual_tree cimport (
    LANE, screen_pair, neighbours, next_node, next_pair, prune_node,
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
    UNASSIGNED = 0x7fffffff
    MIXED = -1
    NO_CORE = -2
    WEIGHT_WORK = 128

cdef struct UnionFind:
    int32_t* parents
    int32_t* leaf_roots
    int32_t* node_roots
    Py_ssize_t first_group


def count_neighbours(
    search,
    int64_t[::1] active,
    const int64_t[::1] candidates,
    const double[::1] weights,
    double min_weight,
    double[::1] totals,
):
    cdef Search walk = as_search(search)
    cdef Py_ssize_t leaf, other, lane
    cdef int64_t rows, found, finished
    cdef double total
    with nogil:
        while next_node(&walk, &active[0]):
            while next_pair(&walk, &active[0], &candidates[0]):
                leaf, other = walk.cursor.leaf, walk.cursor.other
                rows, finished = screen_pair(&walk, active[leaf]), 0
                while rows:
                    lane = lowest_bit(rows)
                    rows &= rows - 1
                    found = neighbours(&walk, lane, candidates[other])
                    total = totals[leaf * LEAF + lane]
                    if weights.shape[0]:
                        walk.cursor.work -= WEIGHT_WORK
                        while found:
                            total += weights[other * LEAF + lowest_bit(found)]
                            found &= found - 1
                    total += count_bits(found)
                    totals[leaf * LEAF + lane] = total
                    finished |= <int64_t>(total >= min_weight) << lane
                active[leaf] ^= finished


def count_pairs(
    search, const int64_t[::1] all_rows, int32_t min_count, int32_t[::1] own_counts,
    int32_t[::1] later_counts
):
    cdef Search walk = as_search(search)
    cdef Py_ssize_t leaf, other, lane
    cdef int64_t rows, found
    with nogil:
        while next_node(&walk, &all_rows[0]):
            if comes_later(walk.cursor):
                prune_node(&walk)
                continue
            while next_pair(&walk, &all_rows[0], &all_rows[0]):
                leaf, other = walk.cursor.leaf, walk.cursor.other
                rows = screen_pair(&walk, all_rows[leaf]) if other <= leaf else 0
                while rows:
                    lane = lowest_bit(rows)
                    rows &= rows - 1
                    found = neighbours(&walk, lane, all_rows[other])
                    own_counts[leaf * LEAF + lane] += count_bits(found)
                    found &= (
                        ~lanes_above(&later_counts[0], other, min_count - 1) if other < leaf else 0
                    )
                    while found:
                        increment_shared(&later_counts[other * LEAF + lowest_bit(found)])
                        found &= found - 1


def link(search, const int64_t[::1] core, union_find):
    cdef Search walk = as_search(search)
    cdef Cursor* cursor = walk.cursor
    cdef UnionFind sets = UnionFind(
        <int32_t*>address(union_find.parents),
        <int32_t*>address(union_find.leaf_roots),
        <int32_t*>address(union_find.node_roots),
        walk.tree.first_group,
    )
    cdef Py_ssize_t query_node
    with nogil:
        while next_node(&walk, &core[0]):
            query_node = sets.first_group + cursor.query_group
            if comes_later(cursor) or nodes_are_united(&sets, &core[0], query_node, cursor.node):
                prune_node(&walk)
                continue
            while next_pair(&walk, &core[0], &core[0]):
                if cursor.other <= cursor.leaf:
                    link_leaves(&walk, &core[0], &sets)


def label_roots(
    const int64_t[::1] order, const int64_t[::1] core, Py_ssize_t begin, Py_ssize_t end,
    int32_t[::1] parents, int32_t[::1] cluster_ids,
):
    cdef Py_ssize_t position
    cdef int32_t* root_id
    cdef int32_t row, lowest
    with nogil:
        for position in range(begin, end):
            if core[position // LEAF] & LANE(position % LEAF):
                root_id = &cluster_ids[find(&parents[0], position)]
                row, lowest = order[position], load_shared(root_id)
                while row < lowest and not replace_shared(root_id, lowest, row):
                    lowest = load_shared(root_id)


def label_members(Py_ssize_t begin, Py_ssize_t end, int32_t[::1] parents, int32_t[::1] cluster_ids):
    cdef Py_ssize_t position, root
    with nogil:
        for position in range(begin, end):
            root = find(&parents[0], position)
            store_shared(&cluster_ids[position], load_shared(&cluster_ids[root]))


def assign_border(
    search,
    int64_t[::1] active,
    const int64_t[::1] core,
    const int32_t[::1] core_ids,
    const int32_t[::1] leaf_min_ids,
    int32_t min_id,
    int32_t[::1] query_ids,
):
    cdef Search walk = as_search(search)
    cdef Py_ssize_t leaf, other, lane
    cdef int64_t rows, found
    cdef int32_t cluster_id
    with nogil:
        while next_node(&walk, &active[0]):
            while next_pair(&walk, &active[0], &core[0]):
                leaf, other = walk.cursor.leaf, walk.cursor.other
                rows = active[leaf] & lanes_above(&query_ids[0], leaf, leaf_min_ids[other])
                rows = rows and screen_pair(&walk, rows)
                while rows:
                    lane = lowest_bit(rows)
                    rows &= rows - 1
                    cluster_id = query_ids[leaf * LEAF + lane]
                    found = neighbours(&walk, lane, core[other])
                    while found:
                        cluster_id = min(cluster_id, core_ids[other * LEAF + lowest_bit(found)])
                        found &= ~lanes_above(&core_ids[0], other, cluster_id - 1)
                    query_ids[leaf * LEAF + lane] = cluster_id
                    active[leaf] ^= <int64_t>(cluster_id == min_id) << lane


def expand_clusters(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const uint8_t[::1] core,
    int64_t steps,
    int32_t[::1] cluster_ids,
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
                    if cluster_ids[reached] == UNASSIGNED:
                        cluster_ids[reached], stack[height] = seed, reached
                        height += core[reached]
            elif core[seed] and cluster_ids[seed] == UNASSIGNED:
                cluster_ids[seed], stack[0], height = seed, seed, 1
            else:
                seed += 1
    state[0], state[1] = seed, height


cdef inline bint comes_later(Cursor* cursor) noexcept nogil:
    return (cursor.query_group ^ cursor.step) > cursor.query_group


cdef inline void link_leaves(
    Search* search, const int64_t* core, UnionFind* union_find
) noexcept nogil:
    cdef Py_ssize_t leaf = search.cursor.leaf, other = search.cursor.other, lane, column
    cdef int32_t* parents = union_find.parents
    cdef int32_t ours = leaf_root(union_find, core, leaf)
    cdef int32_t theirs = leaf_root(union_find, core, other)
    if ours == theirs != MIXED:
        return
    cdef int64_t rows = core[leaf] & ~lanes_equal(parents, leaf, theirs)
    if leaf != other and search.tree.uniform[leaf]:
        rows &= -rows
    rows = screen_pair(search, rows)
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


cdef inline int32_t find(int32_t* parents, int32_t position) noexcept nogil:
    cdef int32_t parent, grandparent
    while True:
        parent = load_shared(parents + position)
        grandparent = load_shared(parents + parent)
        if grandparent == parent:
            return parent
        store_shared(parents + position, grandparent)
        position = grandparent


cdef inline void unite(int32_t* parents, int32_t a, int32_t b) noexcept nogil:
    while True:
        a, b = find(parents, a), find(parents, b)
        if a == b or replace_shared(parents + max(a, b), max(a, b), min(a, b)):
            return


cdef inline int32_t leaf_root(
    UnionFind* union_find, const int64_t* core, Py_ssize_t leaf
) noexcept nogil:
    cdef int32_t common = load_shared(union_find.leaf_roots + leaf)
    if common == MIXED:
        common = common_root(union_find.parents, leaf, core[leaf])
    else:
        common = find(union_find.parents, common)
    if common != load_shared(union_find.leaf_roots + leaf):
        store_shared(union_find.leaf_roots + leaf, common)
    return common


cdef int32_t common_root(int32_t* parents, Py_ssize_t leaf, int64_t lanes) noexcept nogil:
    cdef int32_t common = NO_CORE, parent, root
    cdef Py_ssize_t lane
    cdef int64_t siblings
    while lanes:
        lane = lowest_bit(lanes)
        parent = load_shared(parents + leaf * LEAF + lane)
        siblings = lanes & lanes_equal(parents, leaf, parent) | LANE(lane)
        lanes ^= siblings
        root = find(parents, parent)
        common = merge_roots(common, root)
        while root != parent and siblings:
            store_shared(parents + leaf * LEAF + lowest_bit(siblings), root)
            siblings &= siblings - 1
    return common


cdef inline int32_t merge_roots(int32_t a, int32_t b) noexcept nogil:
    return b if a == NO_CORE else a if b == NO_CORE or b == a else MIXED


cdef int32_t node_root(UnionFind* union_find, const int64_t* core, Py_ssize_t node) noexcept nogil:
    cdef Py_ssize_t group = node - union_find.first_group, leaf
    cdef int32_t common = NO_CORE
    if load_shared(union_find.node_roots + node) != MIXED:
        return cached_root(union_find, node)
    if group < 0:
        common = merge_roots(
            cached_root(union_find, 2 * node), cached_root(union_find, 2 * node + 1)
        )
    else:
        for leaf in range(group * LEAF, (group + 1) * LEAF):
            if common != MIXED and core[leaf]:
                common = merge_roots(common, leaf_root(union_find, core, leaf))
    if common != MIXED:
        store_shared(union_find.node_roots + node, common)
    return common


cdef inline int32_t cached_root(UnionFind* union_find, Py_ssize_t node) noexcept nogil:
    cdef int32_t common = load_shared(union_find.node_roots + node)
    return common if common < 0 else find(union_find.parents, common)


cdef inline bint nodes_are_united(
    UnionFind* union_find, const int64_t* core, Py_ssize_t query_node, Py_ssize_t node
) noexcept nogil:
    cdef int32_t common = node_root(union_find, core, node)
    return common == NO_CORE or (
        common != MIXED and common == node_root(union_find, core, query_node)
    )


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
