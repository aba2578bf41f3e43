"""The loops that build a k-d tree. NumPy's vectorised selection finds the medians between them."""

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy

from fastml._ext.neighbors.layout cimport (
    LEAF, ROW_BITS, Points, KDTree, as_points, as_tree, coordinate,
)

cdef enum:
    MIN_PROBES = 16
    MAX_PROBES = 128


cdef Py_ssize_t widest_column(
    const Points* points, double unit, const int64_t* keys, Py_ssize_t size, Py_ssize_t pivot
) noexcept nogil:
    cdef Py_ssize_t probes = min(max(size // 16, <Py_ssize_t>MIN_PROBES), MAX_PROBES, size)
    cdef Py_ssize_t stride = size // probes, widest = 0, j, probe
    cdef double scale = 1 / unit, max_spread = 0, origin, offset, sum_, squares, spread
    for j in range(points.d):
        origin, sum_, squares = coordinate(points, pivot, j), 0, 0
        for probe in range(probes):
            offset = (coordinate(points, keys[probe * stride] & ROW_BITS, j) - origin) * scale
            sum_ += offset
            squares += offset * offset
        spread = squares * probes - sum_ * sum_
        if spread > max_spread:
            widest, max_spread = j, spread
    return widest


def pack_keys(
    points, double unit, Py_ssize_t size, Py_ssize_t begin, Py_ssize_t end, int64_t[::1] keys
):
    cdef Points table = as_points(points)
    cdef Py_ssize_t start, count, pivot, j, position
    cdef int64_t row, word
    cdef double origin, offset
    with nogil:
        for start from begin - begin % size <= start < end by size:
            count = min(size, keys.shape[0] - start)
            pivot = keys[start + count // 2] & ROW_BITS
            j = widest_column(&table, unit, &keys[start], count, pivot)
            origin = coordinate(&table, pivot, j)
            for position in range(max(start, begin), min(start + count, end)):
                row = keys[position] & ROW_BITS
                offset = coordinate(&table, row, j) - origin
                memcpy(&word, &offset, sizeof(word))
                keys[position] = (word ^ (word >> 63 & INT64_MAX)) & ~<int64_t>ROW_BITS | row


def fill_groups(tree, Py_ssize_t first, Py_ssize_t stop):
    cdef KDTree filled = as_tree(tree)
    cdef Py_ssize_t group, end, middle, leaf, j
    with nogil:
        for group in range(first, stop):
            end = min((group + 1) * LEAF * LEAF, filled.n)
            middle = filled.order[(group * LEAF * LEAF + end) // 2]
            for j in range(filled.d):
                filled.origins[group * filled.d + j] = coordinate(&filled.points, middle, j)
            for leaf in range(group * LEAF, (end + LEAF - 1) // LEAF):
                fill_leaf(&filled, group, leaf)


cdef inline void fill_leaf(KDTree* tree, Py_ssize_t group, Py_ssize_t leaf) noexcept nogil:
    cdef Py_ssize_t d = tree.d, j, lane
    cdef double scale = 1 / tree.unit, magnitude = 0, origin, low, high, value
    cdef double* bounds = tree.bounds + (tree.first_group + group) * 2 * d
    cdef float* box = tree.boxes + 2 * group * d * LEAF + leaf % LEAF
    cdef bint uniform = True
    for j in range(d):
        origin, low, high = tree.origins[group * d + j], INFINITY, -INFINITY
        for lane in range(LEAF):
            value = coordinate(&tree.points, tree.order[min(leaf * LEAF + lane, tree.n - 1)], j)
            tree.tiles[(leaf * d + j) * LEAF + lane] = (value - origin) * scale
            low, high = min(low, value), max(high, value)
        bounds[j], bounds[d + j] = min(bounds[j], low), max(bounds[d + j], high)
        box[j * LEAF], box[(d + j) * LEAF] = (low - origin) * scale, (high - origin) * scale
        magnitude += max(high - origin, origin - low) * scale
        uniform &= low == high
    tree.magnitudes[leaf], tree.uniform[leaf] = magnitude, uniform
