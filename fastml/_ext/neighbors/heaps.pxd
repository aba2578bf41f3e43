# Heaps of the k nearest rows: the twin of _kernels/neighbors/heaps.py.

from libc.stdint cimport int64_t

from fastml._ext.neighbors.layout cimport address


cdef enum:
    SHORT_HEAP = 32

cdef struct Heaps:
    double* distances
    int64_t* rows
    Py_ssize_t count, k


cdef inline Heaps as_heaps(heaps) except *:
    count, k = heaps.rows.shape
    return Heaps(<double*>address(heaps.distances), <int64_t*>address(heaps.rows), count, k)


cdef inline void push(Heaps* heaps, Py_ssize_t heap, double found, int64_t row) noexcept nogil:
    cdef Py_ssize_t top = heap * heaps.k
    if precedes(found, row, heaps.distances[top], heaps.rows[top]):
        if heaps.k <= SHORT_HEAP:
            insert(heaps.distances + top, heaps.rows + top, heaps.k, found, row)
        else:
            replace_top(heaps.distances + top, heaps.rows + top, heaps.k, found, row)


cdef inline int precedes(
    double ours, int64_t our_row, double theirs, int64_t their_row
) noexcept nogil:
    return (ours < theirs) | (ours == theirs) & (our_row < their_row)


cdef inline void insert(
    double* distances, int64_t* rows, Py_ssize_t size, double found, int64_t row
) noexcept nogil:
    cdef Py_ssize_t slot = 1
    while slot < size and precedes(found, row, distances[slot], rows[slot]):
        distances[slot - 1], rows[slot - 1] = distances[slot], rows[slot]
        slot += 1
    distances[slot - 1], rows[slot - 1] = found, row


cdef inline void replace_top(
    double* distances, int64_t* rows, Py_ssize_t size, double found, int64_t row
) noexcept nogil:
    cdef Py_ssize_t slot = 0, left, right, child
    while 2 * slot + 1 < size:
        left, right = 2 * slot + 1, min(2 * slot + 2, size - 1)
        child = left + precedes(distances[left], rows[left], distances[right], rows[right])
        if not precedes(found, row, distances[child], rows[child]):
            break
        distances[slot], rows[slot] = distances[child], rows[child]
        slot = child
    distances[slot], rows[slot] = found, row
