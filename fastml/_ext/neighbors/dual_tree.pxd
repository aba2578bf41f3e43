# The search of _kernels/neighbors/dual_tree.py, which explains it, to be inlined in its callers.

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t

from fastml._ext.neighbors.distance cimport is_within
from fastml._ext.neighbors.layout cimport (
    CHEBYSHEV, EUCLIDEAN, GROUP_BOX, LEAF, LEAF_BOXES, LEAF_ROWS, MANHATTAN, Cursor, Search,
)
from fastml._ext.simd cimport (
    LANES32, absolute32, bits32, count_bits, less32, less_equal32, load32, lowest_bit, maximum32,
    minimum32, splat32, store32, vec32,
)


cdef extern from *:
    """
    #define ALL_LANES 0xffffffffLL
    #define LAST_LANE 0x80000000LL
    #define LANE(number) (1LL << (number))
    #define ROUNDING 0x1p-22
    #define TINY_DISTANCE 0x1p-60
    #define HUGE_DISTANCE 0x1p60
    """
    const int64_t ALL_LANES, LAST_LANE
    const double ROUNDING, TINY_DISTANCE, HUGE_DISTANCE
    int64_t LANE(Py_ssize_t number) nogil

cdef enum:
    BATCH = 4
    CHECK_EVERY = 16
    BOX_COLUMNS = 32
    PAIR_WORK = 256
    NODE_WORK = 256
    EXACT_WORK = 8
    POWER_WORK = 64

cdef struct Limits:
    float inner, outer

# A type for each norm: a function that takes a `ScreenNorm` is compiled once for each.
cdef struct Manhattan:
    char unused

cdef struct Euclidean:
    char unused

cdef struct Chebyshev:
    char unused

ctypedef fused ScreenNorm:
    Manhattan
    Euclidean
    Chebyshev


cdef inline bint next_node(Search* search, const int64_t* active) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef Py_ssize_t first_group = search.tree.first_group, group, node
    cdef int64_t leaves
    cdef double radius
    if cursor.node and cursor.level:
        cursor.level -= 1
    elif cursor.node:
        prune_node(search)
    cursor.node = 0
    while cursor.work > 0 and cursor.query_group * LEAF < cursor.stop:
        leaves = active_leaves(search, active, &radius)
        while leaves and cursor.step < first_group:
            cursor.work -= NODE_WORK
            group = (cursor.query_group ^ cursor.step) & (first_group - 1)
            node = (first_group + group) >> cursor.level
            if node_is_near(search, node, radius):
                cursor.node, cursor.leaves, cursor.others = node, 0, 0
                if node >= first_group:
                    cursor.leaves = leaves & enter_group(search, group, radius)
                return True
            prune_node(search)
        cursor.query_group, cursor.step, cursor.level = cursor.query_group + 1, 0, 0
    return False


cdef inline void prune_node(Search* search) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cursor.step += LANE(cursor.level)
    cursor.level, cursor.node = lowest_bit(cursor.step), 0


cdef inline bint next_pair(
    Search* search, const int64_t* active, const int64_t* candidates
) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef Py_ssize_t group = cursor.node - search.tree.first_group, lane
    while True:
        while cursor.others and active[cursor.leaf]:
            lane = closest(cursor.others, cursor.leaf % LEAF)
            cursor.others ^= LANE(lane)
            cursor.other = group * LEAF + lane
            cursor.work -= PAIR_WORK
            if candidates[cursor.other]:
                return True
        if not cursor.leaves:
            return False
        cursor.leaf = cursor.query_group * LEAF + lowest_bit(cursor.leaves)
        cursor.leaves &= cursor.leaves - 1
        cursor.others = enter_leaf(search, group)


cdef inline int64_t screen_pair(Search* search, int64_t rows) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef Py_ssize_t d = search.tree.d, other = cursor.other
    cdef const float* queries = block(search, LEAF_ROWS)
    cdef const float* box = search.tree.boxes + other // LEAF * 2 * d * LEAF + other % LEAF
    if d <= BOX_COLUMNS:
        rows &= near_box(search, queries, queries, box, cursor.outer)
    return screen_rows(search, rows)


cdef inline int64_t near_rows(Search* search, const float* limits) noexcept nogil:
    cdef Py_ssize_t d = search.tree.d, other = search.cursor.other, first
    cdef const float* queries = block(search, LEAF_ROWS)
    cdef const float* box = search.tree.boxes + other // LEAF * 2 * d * LEAF + other % LEAF
    cdef int64_t far = 0
    cdef vec32 gaps
    if d <= BOX_COLUMNS:
        for first from 0 <= first < LEAF by LANES32:
            gaps = box_gaps(search, queries + first, queries + first, box)
            far |= bits32(less32(load32(limits + first), gaps)) << first
    return ~far


cdef inline int64_t screen_rows(Search* search, int64_t rows) noexcept nogil:
    if not rows:
        return 0
    search.cursor.work -= (count_bits(rows) + BATCH) * (search.tree.d + CHECK_EVERY)
    if search.norm.screen == EUCLIDEAN:
        return screen_in(<Euclidean*>NULL, search, rows)
    if search.norm.screen == MANHATTAN:
        return screen_in(<Manhattan*>NULL, search, rows)
    return screen_in(<Chebyshev*>NULL, search, rows)


cdef inline int64_t neighbours(Search* search, Py_ssize_t lane, int64_t columns) noexcept nogil:
    cdef int64_t sure = 0, far = 0
    cdef Py_ssize_t first
    cdef vec32 screened
    for first from 0 <= first < LEAF by LANES32:
        screened = load32(search.screened + lane * LEAF + first)
        sure |= bits32(less_equal32(screened, splat32(search.cursor.inner))) << first
        far |= bits32(less32(splat32(search.cursor.outer), screened)) << first
    if columns & ~(sure | far):
        sure |= decide(search, lane, columns & ~(sure | far))
    return sure & columns


cdef inline int64_t decide(Search* search, Py_ssize_t lane, int64_t uncertain) noexcept nogil:
    """Return which of the uncertain rows of `other` are neighbours in float64."""
    cdef Cursor* cursor = search.cursor
    cdef Py_ssize_t a = search.queries.order[cursor.leaf * LEAF + lane], column, b
    cdef Py_ssize_t cost = (
        EXACT_WORK if search.norm.min_ratio == search.norm.max_ratio else POWER_WORK
    )
    cdef int64_t within = 0, duplicates
    while uncertain:
        column = lowest_bit(uncertain)
        duplicates = uncertain if search.tree.uniform[cursor.other] else LANE(column)
        uncertain ^= duplicates
        b = search.tree.order[cursor.other * LEAF + column]
        if is_within(&search.queries.points, a, &search.tree.points, b, &search.norm):
            within |= duplicates
        cursor.work -= cost * search.tree.d
    return within


cdef inline Limits screening_limits(Search* search, double radius, double magnitude) noexcept nogil:
    if not magnitude + radius * search.norm.max_ratio < HUGE_DISTANCE:
        return Limits(-1, INFINITY)
    cdef double slack = magnitude * ROUNDING + TINY_DISTANCE
    cdef double relative = (search.tree.d + 4) * ROUNDING
    cdef double inner = radius * search.norm.min_ratio * (1 - relative) - slack
    cdef double outer = (radius * search.norm.max_ratio + slack) * (1 + relative)
    if search.norm.screen == EUCLIDEAN:
        inner, outer = inner * fabs(inner), outer * outer
    return Limits(inner, outer)


cdef inline float outer_limit(Search* search, double radius) noexcept nogil:
    cdef double magnitude = search.queries.magnitudes[search.cursor.leaf] + search.cursor.shift
    return screening_limits(search, radius / search.tree.unit, magnitude).outer


cdef inline float* block(Search* search, Py_ssize_t number) noexcept nogil:
    return search.scratch + number * search.tree.d * LEAF


cdef inline int64_t active_leaves(
    Search* search, const int64_t* active, double* radius
) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef int64_t first = cursor.query_group * LEAF, leaves = 0, leaf, is_active
    cdef double largest = 0
    for leaf in range(max(first, cursor.start), min(first + LEAF, cursor.stop)):
        is_active = active[leaf] != 0
        leaves |= is_active << (leaf - first)
        largest = max(largest, search.radii[leaf] if is_active else 0)
    radius[0] = largest
    return leaves


cdef inline bint node_is_near(Search* search, Py_ssize_t node, double radius) noexcept nogil:
    cdef Py_ssize_t d = search.tree.d, j
    cdef Py_ssize_t query_node = search.queries.first_group + search.cursor.query_group
    cdef const double* ours = search.queries.bounds + query_node * 2 * d
    cdef const double* theirs = search.tree.bounds + node * 2 * d
    cdef double scale = 1 / search.tree.unit, distance = 0, gap, term
    if theirs[0] > theirs[d]:
        return False
    for j in range(d):
        gap = max(theirs[j] - ours[d + j], ours[j] - theirs[d + j], 0.0) * scale
        term = gap * gap if search.norm.screen == EUCLIDEAN else gap
        distance = max(distance, term) if search.norm.screen == CHEBYSHEV else distance + term
    return not distance > screening_limits(search, radius, 0).outer


cdef inline double shift_to(Search* search, Py_ssize_t group, Py_ssize_t j) noexcept nogil:
    cdef double ours = search.queries.origins[search.cursor.query_group * search.tree.d + j]
    return (ours - search.tree.origins[group * search.tree.d + j]) * (1 / search.tree.unit)


cdef inline void move(const float* lanes, float shift, float* out) noexcept nogil:
    cdef Py_ssize_t first
    for first from 0 <= first < LEAF by LANES32:
        store32(out + first, load32(lanes + first) + splat32(shift))


cdef inline int64_t enter_group(Search* search, Py_ssize_t group, double radius) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef Py_ssize_t d = search.tree.d, j, end, lane
    cdef const float* boxes = search.queries.boxes + 2 * cursor.query_group * d * LEAF
    cdef const double* bounds = search.tree.bounds + cursor.node * 2 * d
    cdef double moved = 0, magnitude = 0, shift, corner
    for j in range(d):
        shift = shift_to(search, group, j)
        moved += fabs(shift)
        for end in range(2):
            corner = bounds[end * d + j] - search.tree.origins[group * d + j]
            block(search, GROUP_BOX + end)[j * LEAF] = corner * (1 / search.tree.unit)
            move(boxes + (end * d + j) * LEAF, shift, block(search, LEAF_BOXES + end) + j * LEAF)
    for lane in range(LEAF):
        magnitude = max(magnitude, search.queries.magnitudes[cursor.query_group * LEAF + lane])
    cursor.shift = moved
    return near_box(
        search,
        block(search, LEAF_BOXES),
        block(search, LEAF_BOXES + 1),
        block(search, GROUP_BOX),
        screening_limits(search, radius, magnitude + moved).outer,
    )


cdef inline int64_t enter_leaf(Search* search, Py_ssize_t group) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef Py_ssize_t d = search.tree.d, leaf = cursor.leaf, j
    cdef const float* tile = search.queries.tiles + leaf * d * LEAF
    cdef const float* lows = search.tree.boxes + 2 * group * d * LEAF
    cdef double magnitude = search.queries.magnitudes[leaf] + cursor.shift
    cdef Limits limits = screening_limits(search, search.radii[leaf], magnitude)
    cursor.inner, cursor.outer = limits.inner, limits.outer
    cursor.work -= PAIR_WORK + BATCH * d
    for j in range(d):
        move(tile + j * LEAF, shift_to(search, group, j), block(search, LEAF_ROWS) + j * LEAF)
    cdef const float* box = block(search, LEAF_BOXES) + leaf % LEAF
    return near_box(search, lows, lows + d * LEAF, box, limits.outer)


cdef inline Py_ssize_t closest(int64_t lanes, Py_ssize_t lane) noexcept nogil:
    return lowest_bit(lanes & LANE(lane) or lanes & <int64_t>15 << (lane & ~3) or lanes)


cdef inline vec32 add(int screen, vec32 sum_, vec32 difference) noexcept nogil:
    if screen == EUCLIDEAN:
        return sum_ + difference * difference
    if screen == MANHATTAN:
        return sum_ + absolute32(difference)
    return maximum32(sum_, absolute32(difference))


cdef inline int64_t near_box(
    Search* search, const float* lows, const float* highs, const float* box, float outer
) noexcept nogil:
    cdef Py_ssize_t first
    cdef int64_t far = 0
    cdef vec32 gaps
    for first from 0 <= first < LEAF by LANES32:
        gaps = box_gaps(search, lows + first, highs + first, box)
        far |= bits32(less32(splat32(outer), gaps)) << first
    return ALL_LANES ^ far


cdef inline vec32 box_gaps(
    Search* search, const float* lows, const float* highs, const float* box
) noexcept nogil:
    cdef Py_ssize_t d = search.tree.d, j
    cdef vec32 sum_ = splat32(0), below, above
    for j in range(d):
        below = splat32(box[j * LEAF]) - load32(highs + j * LEAF)
        above = load32(lows + j * LEAF) - splat32(box[(d + j) * LEAF])
        sum_ = add(search.norm.screen, sum_, maximum32(maximum32(below, above), splat32(0)))
    return sum_


cdef inline int64_t screen_in(ScreenNorm* _, Search* search, int64_t rows) noexcept nogil:
    cdef int screen = (
        EUCLIDEAN if ScreenNorm is Euclidean
        else MANHATTAN if ScreenNorm is Manhattan
        else CHEBYSHEV
    )
    cdef Py_ssize_t d = search.tree.d, first, start, j, k
    cdef const float* queries = block(search, LEAF_ROWS)
    cdef const float* tile = search.tree.tiles + search.cursor.other * d * LEAF
    cdef Py_ssize_t[BATCH] lanes
    cdef vec32[2 * BATCH] sums
    cdef vec32 outer = splat32(search.cursor.outer), front, back, value, nearest
    cdef int64_t passed = 0, batch
    while rows:
        batch = rows
        for k in range(BATCH):
            lanes[k] = lowest_bit(rows | LAST_LANE)
            rows &= rows - 1
        for first from 0 <= first < LEAF by 2 * LANES32:
            for k in range(2 * BATCH):
                sums[k] = splat32(0)
            for start from 0 <= start < d by CHECK_EVERY:
                for j in range(start, min(start + CHECK_EVERY, d)):
                    front = load32(tile + j * LEAF + first)
                    back = load32(tile + j * LEAF + first + LANES32)
                    for k in range(BATCH):
                        value = splat32(queries[j * LEAF + lanes[k]])
                        sums[2 * k] = add(screen, sums[2 * k], front - value)
                        sums[2 * k + 1] = add(screen, sums[2 * k + 1], back - value)
                nearest = sums[0]
                for k in range(1, 2 * BATCH):
                    nearest = minimum32(nearest, sums[k])
                if bits32(less32(outer, nearest)) == LANE(LANES32) - 1:
                    break
            else:
                passed |= batch ^ rows
            for k in range(BATCH):
                store32(search.screened + lanes[k] * LEAF + first, sums[2 * k])
                store32(search.screened + lanes[k] * LEAF + first + LANES32, sums[2 * k + 1])
    return passed
