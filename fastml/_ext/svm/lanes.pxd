# The vector operations under one name for float32 and float64. An aligned array of either type is
# passed as an array of vectors, and a `like` argument only gives that type.

from fastml._ext.linalg.tables cimport Dense, Values, block
from fastml._ext.simd cimport (
    absolute32, absolute64, greatest32, greatest64, iota32, iota64, least32, least64, less32,
    less64, less_equal32, less_equal64, load64, maximum32, maximum64, minimum32, minimum64,
    select32, select64, splat32, splat64, store64, vec, vec32, vec64,
)


cdef inline vec splat(vec* like, double x) noexcept nogil:
    if vec is vec32:
        return splat32(x)
    else:
        return splat64(x)


cdef inline vec iota(vec* like) noexcept nogil:
    if vec is vec32:
        return iota32()
    else:
        return iota64()


cdef inline double item(vec* array, Py_ssize_t at) noexcept nogil:
    if vec is vec32:
        return (<float*>array)[at]
    else:
        return (<double*>array)[at]


cdef inline void set_item(vec* array, Py_ssize_t at, double x) noexcept nogil:
    if vec is vec32:
        (<float*>array)[at] = x
    else:
        (<double*>array)[at] = x


cdef inline vec64 load_as64(vec* array, Py_ssize_t at) noexcept nogil:
    if vec is vec32:
        return load64(<float*>array + at)
    else:
        return load64(<double*>array + at)


cdef inline void store_from64(vec* array, Py_ssize_t at, vec64 x) noexcept nogil:
    if vec is vec32:
        store64(<float*>array + at, x)
    else:
        store64(<double*>array + at, x)


cdef inline vec absolute(vec x) noexcept nogil:
    if vec is vec32:
        return absolute32(x)
    else:
        return absolute64(x)


cdef inline vec minimum(vec a, vec b) noexcept nogil:
    if vec is vec32:
        return minimum32(a, b)
    else:
        return minimum64(a, b)


cdef inline vec maximum(vec a, vec b) noexcept nogil:
    if vec is vec32:
        return maximum32(a, b)
    else:
        return maximum64(a, b)


cdef inline double least(vec x) noexcept nogil:
    if vec is vec32:
        return least32(x)
    else:
        return least64(x)


cdef inline double greatest(vec x) noexcept nogil:
    if vec is vec32:
        return greatest32(x)
    else:
        return greatest64(x)


cdef inline vec if_less(vec a, vec b, vec yes, vec no) noexcept nogil:
    if vec is vec32:
        return select32(less32(a, b), yes, no)
    else:
        return select64(less64(a, b), yes, no)


cdef inline vec if_less_equal(vec a, vec b, vec yes, vec no) noexcept nogil:
    if vec is vec32:
        return select32(less_equal32(a, b), yes, no)
    else:
        return select64(less_equal64(a, b), yes, no)


cdef inline Dense block_of(
    vec* corner, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t row_step
) noexcept nogil:
    return Dense(Values(corner, vec is vec32), n_rows, n_columns, row_step, 1)


cdef inline Dense matrix_of(array):
    cdef const float[:, ::1] floats
    cdef const double[:, ::1] doubles
    if array.itemsize == 4:
        floats = array
        return block(&floats[0, 0], floats.shape[0], floats.shape[1], floats.shape[1])
    doubles = array
    return block(&doubles[0, 0], doubles.shape[0], doubles.shape[1], doubles.shape[1])
