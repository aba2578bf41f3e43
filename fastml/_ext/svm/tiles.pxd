# The kernel function on a tile of targets, for the other modules of this package.

from cython cimport floating
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._ext.linalg.microkernel cimport clear_tile, multiply_add, store_tile
from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport block, transposed
from fastml._ext.simd cimport (
    LANES64,
    absolute64,
    exp64,
    less64,
    load64,
    select64,
    splat64,
    store64,
    vec64,
)


cdef enum:
    LINEAR, POLYNOMIAL, RBF, SIGMOID, PRECOMPUTED

cdef enum:
    VECTORS = 8
    WIDTH = VECTORS * LANES64  # the rows in a tile
    MAX_SCALED_NORM = 2048

cdef struct Function:
    int kind
    double gamma
    double coef0
    long long degree


cdef inline Function unpack(function):
    cdef Function f
    f.kind, f.gamma, f.coef0, f.degree = function
    return f


cdef inline vec64 power(vec64 base, long long exponent) noexcept nogil:
    cdef vec64 result = splat64(1)
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


cdef inline vec64 tanh64(vec64 x) noexcept nogil:
    cdef double small_argument = 0.01
    cdef vec64 decay = exp64(absolute64(x) * -2.0), square = x * x
    cdef vec64 size = (1.0 - decay) / (1.0 + decay)
    cdef vec64 series = x + x * square * (-1.0 / 3 + square * (2.0 / 15 - square * (17.0 / 315)))
    size = select64(less64(x, splat64(0)), -size, size)
    return select64(less64(absolute64(x), splat64(small_argument)), series, size)


cdef inline void apply(Function function, double* values) noexcept nogil:
    cdef Py_ssize_t lane
    cdef vec64 x
    for lane from 0 <= lane < WIDTH by LANES64:
        x = load64(values + lane)
        if function.kind == RBF:
            x = exp64(x * -function.gamma)
        elif function.kind == POLYNOMIAL:
            x = power(x * function.gamma + function.coef0, function.degree)
        elif function.kind == SIGMOID:
            x = tanh64(x * function.gamma + function.coef0)
        store64(values + lane, x)


cdef inline void point_values(
    Function function,
    const double* panel,
    Py_ssize_t d,
    const double* point,
    Py_ssize_t stride,
    double* out,
) noexcept nogil:
    cdef vec64[VECTORS] sums
    cdef vec64 difference
    cdef Py_ssize_t k, v
    clear_tile(sums, 1, VECTORS)
    if function.kind == RBF:
        for k in range(d):
            for v in range(VECTORS):
                difference = load64(panel + k * WIDTH + v * LANES64) - point[k * stride]
                sums[v] += difference * difference
    else:
        multiply_add(
            sums, 1, VECTORS, transposed(block(point, d, 1, stride)), block(panel, d, WIDTH, WIDTH),
            NULL,
        )
    store_tile(sums, 1, VECTORS, block(out, 1, WIDTH, WIDTH))
    apply(function, out)


cdef inline void zero(double* values) noexcept nogil:
    cdef Py_ssize_t lane
    for lane from 0 <= lane < WIDTH by LANES64:
        store64(values + lane, splat64(0))


cdef inline Py_ssize_t pack(
    const floating* X,
    Py_ssize_t d,
    const int64_t* rows,
    Py_ssize_t n,
    const double* origin,
    double* panel,
    double* norms,
) noexcept nogil:
    cdef Py_ssize_t count = min(<Py_ssize_t>WIDTH, n), k, lane
    cdef vec64 squares
    transpose_rows(block(X, n, d, d), panel, WIDTH, WIDTH, rows, origin, 1, WIDTH)
    for lane from 0 <= lane < WIDTH by LANES64:
        squares = splat64(0)
        for k in range(d):
            squares += load64(panel + k * WIDTH + lane) * load64(panel + k * WIDTH + lane)
        store64(norms + lane, squares)
    return count


cdef inline void fill_panels(
    Function function,
    const floating* X,
    Py_ssize_t d,
    const int64_t* rows,
    Py_ssize_t n,
    const double* origin,
    double* panels,
    double* diagonal,
) noexcept nogil:
    cdef Py_ssize_t start
    for start from 0 <= start < n by WIDTH:
        pack(X, d, rows + start, n - start, origin, panels + start * d, diagonal + start)
        if function.kind == RBF:
            zero(diagonal + start)
        apply(function, diagonal + start)


cdef inline void gather(
    const floating* K,
    Py_ssize_t stride,
    const int64_t* rows,
    Py_ssize_t n,
    double* matrix,
    int64_t* slots,
    double* diagonal,
) noexcept nogil:
    cdef Py_ssize_t width = (n + WIDTH - 1) // WIDTH * WIDTH, i, j
    for i in range(n):
        for j in range(n):
            matrix[i * width + j] = K[rows[i] * stride + rows[j]]
        memset(matrix + i * width + n, 0, (width - n) * sizeof(double))
        slots[i], diagonal[i] = i, matrix[i * width + i]
    memset(diagonal + n, 0, (width - n) * sizeof(double))
