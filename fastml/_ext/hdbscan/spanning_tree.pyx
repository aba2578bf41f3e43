"""The loops of Boruvka's and Prim's algorithms."""

from libc.math cimport INFINITY, isnan
from libc.stdint cimport int32_t, int64_t

from fastml._ext.neighbors.distance cimport distance
from fastml._ext.neighbors.dual_tree cimport (
    ALL_LANES, POWER_WORK, near_rows, next_node, next_pair, outer_limit, prune_node, screen_rows,
)
from fastml._ext.neighbors.layout cimport LEAF, Cursor, KDTree, Search, address, as_search
from fastml._ext.simd cimport (
    LANES32, LANES64, bits32, bits64, less32, less64, load32, load64, lowest_bit, splat32, splat64,
)


cdef extern from *:
    """
    #define EQUAL_LANES(p, value) bits32((vec32)((ints32)load_float((const float*)(p)) == (value)))
    """
    int64_t EQUAL_LANES(const int32_t* values, int32_t value) nogil

cdef enum:
    MIXED = -1
    NO_PARTNER = -1

cdef struct BestEdges:
    double* weights
    double* lengths
    int64_t* partners
    Py_ssize_t n

cdef struct Components:
    const double* cores
    const int32_t* of_rows
    int32_t* of_leaves
    const int32_t* of_nodes
    double* bounds
    BestEdges edges


def keep_edges(components, Py_ssize_t begin, Py_ssize_t end):
    cdef Components forest = as_components(components)
    cdef Py_ssize_t leaf, row, partner
    cdef int32_t first
    with nogil:
        for leaf in range(begin, end):
            first = forest.of_rows[leaf * LEAF]
            forest.of_leaves[leaf] = (
                first if lanes_in(forest.of_rows, leaf, first) == ALL_LANES else MIXED
            )
            for row in range(leaf * LEAF, min((leaf + 1) * LEAF, forest.edges.n)):
                partner = forest.edges.partners[row]
                if partner == NO_PARTNER or forest.of_rows[partner] == forest.of_rows[row]:
                    forest.edges.weights[row], forest.edges.partners[row] = INFINITY, NO_PARTNER
                else:
                    lower_bounds(&forest, row)


def start_search(search, const int64_t[::1] present, components, int64_t[::1] active):
    cdef Search walk = as_search(search)
    cdef Components forest = as_components(components)
    cdef Py_ssize_t leaf, lane
    cdef int64_t rows
    cdef double largest, radius
    with nogil:
        for leaf in range(walk.cursor.start, walk.cursor.stop):
            rows, largest = present[leaf], 0
            for lane in range(LEAF):
                radius = radius_of(&forest, leaf * LEAF + lane) if rows >> lane & 1 else -1
                largest = max(largest, radius)
                rows &= ~(<int64_t>(radius < 0) << lane)
            active[leaf], walk.radii[leaf] = rows, largest / walk.tree.unit


def find_edges(search, int64_t[::1] active, const int64_t[::1] present, components):
    cdef Search walk = as_search(search)
    cdef Components forest = as_components(components)
    cdef Cursor* cursor = walk.cursor
    cdef float[LEAF] limits
    cdef Py_ssize_t limits_leaf, lane
    cdef int32_t ours, theirs
    cdef int64_t rows
    with nogil:
        for lane in range(LEAF):
            limits[lane] = 0
        while next_node(&walk, &active[0]):
            theirs = forest.of_nodes[cursor.node]
            if theirs != MIXED:
                if theirs == forest.of_nodes[walk.tree.first_group + cursor.query_group]:
                    prune_node(&walk)
                    continue
                cursor.leaves &= ~lanes_in(forest.of_leaves, cursor.query_group, theirs)
            limits_leaf = -1
            while next_pair(&walk, &active[0], &present[0]):
                ours = forest.of_leaves[cursor.leaf]
                if ours != MIXED:
                    cursor.others &= ~lanes_in(forest.of_leaves, cursor.other // LEAF, ours)
                theirs = forest.of_leaves[cursor.other]
                rows = active[cursor.leaf] & ~lanes_in(forest.of_rows, cursor.leaf, theirs)
                if not rows:
                    continue
                if limits_leaf != cursor.leaf:
                    limits_leaf = cursor.leaf
                    set_limits(&walk, &forest, &active[0], limits)
                rows = screen_rows(&walk, rows & active[cursor.leaf] & near_rows(&walk, limits))
                if improve(&walk, rows, present[cursor.other], &forest, limits):
                    set_limits(&walk, &forest, &active[0], limits)


def pick_edges(
    const int64_t[::1] order, components, Py_ssize_t begin, Py_ssize_t end, int64_t[::1] best
):
    cdef Components forest = as_components(components)
    cdef Py_ssize_t row, component, other
    with nogil:
        for row in range(begin, end):
            component = forest.of_rows[row]
            if forest.edges.weights[row] <= forest.bounds[component]:
                other = best[component]
                if forest.edges.partners[row] != NO_PARTNER and (
                    other == NO_PARTNER or ranks_before(&order[0], &forest.edges, row, other)
                ):
                    best[component] = row


def extend_tree(
    const double[::1] distances, Py_ssize_t newest, const double[::1] cores,
    const int64_t[::1] order, int64_t[::1] outside, edges,
):
    cdef BestEdges best = as_edges(edges)
    cdef Py_ssize_t nearest = 0, slot, row
    cdef double length
    with nogil:
        for slot in range(outside.shape[0]):
            row = outside[slot]
            length = INFINITY if isnan(distances[row]) else distances[row]
            offer(&order[0], &best, row, newest, max(length, cores[row], cores[newest]), length)
            if ranks_before(&order[0], &best, row, outside[nearest]):
                nearest = slot
        row, outside[nearest] = outside[nearest], outside[outside.shape[0] - 1]
    return row


cdef BestEdges as_edges(edges) except *:
    return BestEdges(
        <double*>address(edges.weights),
        <double*>address(edges.lengths),
        <int64_t*>address(edges.partners),
        len(edges.partners),
    )


cdef Components as_components(components) except *:
    return Components(
        <double*>address(components.cores),
        <int32_t*>address(components.of_rows),
        <int32_t*>address(components.of_leaves),
        <int32_t*>address(components.of_nodes),
        <double*>address(components.bounds),
        as_edges(components.edges),
    )


cdef inline int64_t lanes_in(
    const int32_t* components, Py_ssize_t block, int32_t component
) noexcept nogil:
    cdef int64_t lanes = 0
    cdef Py_ssize_t first
    for first from 0 <= first < LEAF by LANES32:
        lanes |= EQUAL_LANES(components + block * LEAF + first, component) << first
    return lanes


cdef inline double radius_of(Components* forest, Py_ssize_t row) noexcept nogil:
    cdef double bound = forest.bounds[forest.of_rows[row]], core = forest.cores[row]
    if core > bound:
        return -1
    if forest.edges.weights[row] == core < INFINITY:
        return forest.edges.lengths[row]
    return bound


cdef inline void set_limits(
    Search* search, Components* forest, int64_t* active, float* limits
) noexcept nogil:
    cdef Py_ssize_t leaf = search.cursor.leaf, lane
    cdef int64_t rows = active[leaf]
    cdef double largest = 0, radius
    while rows:
        lane = lowest_bit(rows)
        rows &= rows - 1
        radius = radius_of(forest, leaf * LEAF + lane)
        active[leaf] &= ~(<int64_t>(radius < 0) << lane)
        limits[lane], largest = outer_limit(search, radius), max(largest, radius)
    search.radii[leaf] = largest / search.tree.unit
    search.cursor.outer = outer_limit(search, largest)


cdef inline int64_t candidates(
    Search* search, Components* forest, Py_ssize_t lane, float limit
) noexcept nogil:
    cdef Py_ssize_t other = search.cursor.other, first
    cdef int32_t component = forest.of_rows[search.cursor.leaf * LEAF + lane]
    cdef double bound = forest.bounds[component]
    cdef const float* screened = search.screened + lane * LEAF
    cdef int64_t far = 0
    for first from 0 <= first < LEAF by LANES32:
        far |= bits32(less32(splat32(limit), load32(screened + first))) << first
    for first from 0 <= first < LEAF by LANES64:
        far |= bits64(less64(splat64(bound), load64(forest.cores + other * LEAF + first))) << first
    return ~(far | lanes_in(forest.of_rows, other, component))


cdef inline bint improve(
    Search* search, int64_t rows, int64_t present, Components* forest, float* limits
) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef KDTree* tree = &search.tree
    cdef Py_ssize_t lane, row, partner, a, b
    cdef int64_t columns
    cdef double length, weight
    cdef bint any_kept = False
    while rows:
        lane = lowest_bit(rows)
        rows &= rows - 1
        row = cursor.leaf * LEAF + lane
        columns = present & candidates(search, forest, lane, limits[lane])
        while columns:
            partner = cursor.other * LEAF + lowest_bit(columns)
            columns &= columns - 1
            a, b = tree.order[row], tree.order[partner]
            length = distance(&tree.points, a, &tree.points, b, search.norm.p)
            weight = max(length, forest.cores[row], forest.cores[partner])
            cursor.work -= POWER_WORK * (tree.d + 1)
            if offer(tree.order, &forest.edges, row, partner, weight, length):
                lower_bounds(forest, row)
                limits[lane], any_kept = outer_limit(search, radius_of(forest, row)), True
                columns &= candidates(search, forest, lane, limits[lane])
    return any_kept


cdef inline bint offer(
    const int64_t* order, BestEdges* edges, Py_ssize_t row, Py_ssize_t partner, double weight,
    double length,
) noexcept nogil:
    if weight > edges.weights[row]:
        return False
    cdef Py_ssize_t known = edges.partners[row]
    if weight == edges.weights[row] and known != NO_PARTNER:
        if length > edges.lengths[row] or (
            length == edges.lengths[row] and order[partner] >= order[known]
        ):
            return False
    edges.weights[row], edges.lengths[row], edges.partners[row] = weight, length, partner
    return True


cdef inline void lower_bounds(Components* forest, Py_ssize_t row) noexcept nogil:
    cdef double weight = forest.edges.weights[row]
    cdef double* ours = forest.bounds + forest.of_rows[row]
    cdef double* theirs = forest.bounds + forest.of_rows[forest.edges.partners[row]]
    if weight < ours[0]:
        ours[0] = weight
    if weight < theirs[0]:
        theirs[0] = weight


cdef inline bint ranks_before(
    const int64_t* order, BestEdges* edges, Py_ssize_t row, Py_ssize_t other
) noexcept nogil:
    if edges.weights[row] != edges.weights[other]:
        return edges.weights[row] < edges.weights[other]
    if edges.lengths[row] != edges.lengths[other]:
        return edges.lengths[row] < edges.lengths[other]
    cdef int64_t a = order[row], b = order[edges.partners[row]]
    cdef int64_t c = order[other], d = order[edges.partners[other]]
    return min(a, b) < min(c, d) or (min(a, b) == min(c, d) and max(a, b) < max(c, d))
