# Dense and sparse tables as C structs, which are valid while the arrays that they show live.
# The types of values and indices are flags: the C compiler moves their tests out of the loops.

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from fastml._ext.simd cimport load64, load64_first, prefetch, vec64


cdef struct Values:
    const void* start
    bint is_float32


cdef struct Dense:
    Values values
    Py_ssize_t n_rows, n_columns, row_step, column_step


cdef struct Sparse:
    Values data
    const void* indices
    bint is_int32  # whether the indices are int32 rather than int64
    const int64_t* indptr
    Py_ssize_t width


cdef inline Values values_of(array):
    cdef const float[::1] view32
    cdef const double[::1] view64
    if array.itemsize == 4:
        view32 = array
        return Values(&view32[0], True)
    view64 = array
    return Values(&view64[0], False)


cdef inline Dense dense_of(X):
    return Dense(values_of(X.values), X.n_rows, X.n_columns, X.row_step, X.column_step)


cdef inline Py_ssize_t itemsize(Values v) noexcept nogil:
    return 4 if v.is_float32 else 8


cdef inline Dense block(
    const floating* corner, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t row_step
) noexcept nogil:
    return Dense(Values(corner, floating is float), n_rows, n_columns, row_step, 1)


cdef inline Dense submatrix(
    Dense X, Py_ssize_t i, Py_ssize_t j, Py_ssize_t n_rows, Py_ssize_t n_columns
) noexcept nogil:
    cdef Py_ssize_t offset = (i * X.row_step + j * X.column_step) * itemsize(X.values)
    cdef Values values = Values(<const char*>X.values.start + offset, X.values.is_float32)
    return Dense(values, n_rows, n_columns, X.row_step, X.column_step)


cdef inline Dense transposed(Dense X) noexcept nogil:
    return Dense(X.values, X.n_columns, X.n_rows, X.column_step, X.row_step)


cdef inline Sparse sparse_of(X):
    cdef const int64_t[::1] indptr = X.indptr, view64
    cdef const int32_t[::1] view32
    if X.indices.itemsize == 4:
        view32 = X.indices
        return Sparse(values_of(X.data), &view32[0], True, &indptr[0], X.width)
    view64 = X.indices
    return Sparse(values_of(X.data), &view64[0], False, &indptr[0], X.width)


cdef inline double value(Values v, Py_ssize_t at) noexcept nogil:
    return (<const float*>v.start)[at] if v.is_float32 else (<const double*>v.start)[at]


cdef inline vec64 vector(Values v, Py_ssize_t at) noexcept nogil:
    if v.is_float32:
        return load64(<const float*>v.start + at)
    return load64(<const double*>v.start + at)


cdef inline vec64 vector_first(Values v, Py_ssize_t at, Py_ssize_t count) noexcept nogil:
    if v.is_float32:
        return load64_first(<const float*>v.start + at, count)
    return load64_first(<const double*>v.start + at, count)


cdef inline void fetch(Values v, Py_ssize_t at) noexcept nogil:
    prefetch(<const char*>v.start + at * itemsize(v))


cdef inline Py_ssize_t index(Sparse X, Py_ssize_t at) noexcept nogil:
    return (<const int32_t*>X.indices)[at] if X.is_int32 else (<const int64_t*>X.indices)[at]


cdef inline void add_sparse_column(
    Sparse X, Py_ssize_t j, double shift, double factor, double* out
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(X.indptr[j], X.indptr[j + 1]):
        out[index(X, at)] += (value(X.data, at) - shift) * factor


cdef inline double sparse_dot(Sparse X, Py_ssize_t j, double shift, const double* r) noexcept nogil:
    cdef Py_ssize_t start = X.indptr[j], stop = X.indptr[j + 1], at
    cdef double even = 0, odd = 0
    for at in range(start, stop - 1, 2):
        even += (value(X.data, at) - shift) * r[index(X, at)]
        odd += (value(X.data, at + 1) - shift) * r[index(X, at + 1)]
    if (stop - start) & 1:
        even += (value(X.data, stop - 1) - shift) * r[index(X, stop - 1)]
    return even + odd
