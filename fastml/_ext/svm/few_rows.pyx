"""The kernel values of one point with all the support vectors; see _kernels/svm/few_rows.py."""

from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from fastml._ext.simd cimport LANES64, load64, load64_first, splat64, store64, total64, vec64
from fastml._ext.svm.tiles cimport MAX_SCALED_NORM, RBF, Function, kernel_values, unpack

cdef enum:
    GROUP = 4


def dense_point(
    const double[::1] x, const floating[:, ::1] vectors, function, double[::1] values
):
    cdef Function f = unpack(function)
    cdef Py_ssize_t d = x.shape[0], last = vectors.shape[0] - 1, first, s, k
    cdef vec64[GROUP] sums
    cdef vec64 own, other
    cdef bint valid
    with nogil:
        for first from 0 <= first <= last by GROUP:
            for s in range(GROUP):
                sums[s] = splat64(0)
            for k from 0 <= k < d by LANES64:
                own = load64_first(&x[k], d - k)
                for s in range(GROUP):
                    other = load64_first(&vectors[min(first + s, last), k], d - k)
                    if f.kind == RBF:
                        sums[s] += (own - other) * (own - other)
                    else:
                        sums[s] += own * other
            for s in range(GROUP):
                values[min(first + s, last)] = total64(sums[s])
        valid = finish(f, &values[0], values.shape[0])
    return valid


def sparse_point(
    const int32_t[::1] columns,
    const double[::1] x,
    const double[::1] data,
    const int32_t[::1] indices,
    const int32_t[::1] indptr,
    Py_ssize_t width,
    function,
    double[::1] values,
    int32_t[::1] keys,
    double[::1] entries,
):
    cdef Function f = unpack(function)
    cdef Py_ssize_t size = keys.shape[0], stored = min(data.shape[0], indices.shape[0]), s, p, slot
    cdef int64_t last
    cdef double norm = 0, product, squares
    cdef bint valid
    with nogil:
        for p in range(x.shape[0]):
            slot = slot_of(&keys[0], size, columns[p])
            keys[slot], entries[slot] = columns[p], x[p]
            norm += x[p] * x[p]
        if f.kind == RBF and f.gamma * norm > <double>MAX_SCALED_NORM:
            with gil:
                return False
        for s in range(indptr.shape[0] - 1):
            if not 0 <= indptr[s] <= indptr[s + 1] <= stored:
                with gil:
                    return False
            last, product, squares = -1, 0, 0
            for p in range(indptr[s], indptr[s + 1]):
                if not last < indices[p] < width:
                    with gil:
                        return False
                product += data[p] * entries[slot_of(&keys[0], size, indices[p])]
                last, squares = indices[p], squares + data[p] * data[p]
            values[s] = fabs(norm - 2 * product + squares) if f.kind == RBF else product
        valid = finish(f, &values[0], values.shape[0])
    return valid


def add_decisions(
    const double[::1] values,
    const double[:, ::1] dual_coef,
    const int64_t[::1] starts,
    double[::1] out,
):
    cdef Py_ssize_t pair = 0, k = starts.shape[0] - 1, first, second
    with nogil:
        for first in range(k):
            for second in range(first + 1, k):
                out[pair] += dot(&values[0], &dual_coef[second - 1, 0], &starts[first])
                out[pair] += dot(&values[0], &dual_coef[first, 0], &starts[second])
                pair += 1


cdef inline Py_ssize_t slot_of(const int32_t* keys, int64_t size, int64_t column) noexcept nogil:
    cdef int64_t golden = 2654435761LL, slot = ((column * golden & 0xFFFFFFFFLL) * size) >> 32
    while min(keys[slot] ^ column, <int64_t>keys[slot] + 1) > 0:
        slot = (slot + 1) & (size - 1)
    return slot


cdef inline double dot(const double* a, const double* b, const int64_t* ends) noexcept nogil:
    cdef vec64 sums = splat64(0)
    cdef Py_ssize_t s, stop = ends[1]
    for s from ends[0] <= s < stop by LANES64:
        sums += load64_first(a + s, stop - s) * load64_first(b + s, stop - s)
    return total64(sums)


cdef inline bint finish(Function function, double* values, Py_ssize_t n) noexcept nogil:
    cdef vec64 zeros = splat64(0)
    cdef Py_ssize_t s
    for s from 0 <= s < n by LANES64:
        zeros += load64(values + s) * 0.0
        store64(values + s, kernel_values(function, load64(values + s)))
    return total64(zeros) == 0
