# The kernel function on a tile of targets, for the other modules of this package.

from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._ext.linalg.microkernel cimport clear_tile, lanes_of, multiply_add
from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport Dense, value
from fastml._ext.simd cimport (
    LANES64, absolute64, exp64, less64, maximum32, select64, splat32, splat64, vec, vec32, vec64,
)
from fastml._ext.svm.lanes cimport block_of, splat


cdef extern from * nogil:
    """
    #define low_bits_as_exponent(v) ((vec32)((ints32)(v) << 23))
    """
    vec32 low_bits_as_exponent(vec32)


cdef enum:
    LINEAR, POLYNOMIAL, RBF, SIGMOID, PRECOMPUTED

cdef enum:
    VECTORS = 8
    WIDTH = VECTORS * LANES64  # the rows in a tile of float64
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


cdef inline vec32 exp32(vec32 x) noexcept nogil:
    cdef double ln2 = 0.6931471805599453
    cdef vec32 clamped = maximum32(x, splat32(-40)), log2_e = splat32(1 / ln2)
    cdef vec32 rounder = splat32(1.5 * (1 << 23) + 127), rounded = clamped * log2_e + rounder
    cdef vec32 r = clamped - (rounded - rounder) * splat32(ln2)
    cdef vec32 series = r * splat32(1.0 / 720) + splat32(1.0 / 120)
    series = (series * r + splat32(1.0 / 24)) * r + splat32(1.0 / 6)
    series = ((series * r + splat32(0.5)) * r + splat32(1)) * r + splat32(1)
    return series * low_bits_as_exponent(rounded)


cdef inline vec exp(vec x) noexcept nogil:
    if vec is vec32:
        return exp32(x)
    else:
        return exp64(x)


cdef inline vec kernel_values(Function function, vec x) noexcept nogil:
    if vec is vec32:
        return exp32(x * splat32(-function.gamma))
    elif function.kind == RBF:
        return exp64(x * -function.gamma)
    elif function.kind == POLYNOMIAL:
        return power(x * function.gamma + function.coef0, function.degree)
    elif function.kind == SIGMOID:
        return tanh64(x * function.gamma + function.coef0)
    else:
        return x


cdef inline void apply(Function function, vec* values) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(VECTORS):
        values[v] = kernel_values(function, values[v])


cdef inline Py_ssize_t tile_width(vec* like) noexcept nogil:
    return VECTORS * lanes_of(like)


cdef inline void point_values(Function function, vec* panel, Dense point, vec* out) noexcept nogil:
    cdef vec[VECTORS] sums
    cdef vec difference, coordinate
    cdef Py_ssize_t d = point.n_columns, width = tile_width(panel), k, v
    point.values.is_float32 = vec is vec32  # as a constant, it costs the loop no test
    clear_tile(sums, 1, VECTORS)
    if function.kind == RBF:
        for k in range(d):
            coordinate = splat(panel, value(point.values, k * point.column_step))
            for v in range(VECTORS):
                difference = panel[k * VECTORS + v] - coordinate
                sums[v] += difference * difference
    else:
        multiply_add(sums, 1, VECTORS, point, block_of(panel, d, width, width), NULL)
    for v in range(VECTORS):
        out[v] = sums[v]
    apply(function, out)


cdef inline void zero(vec* values) noexcept nogil:
    clear_tile(values, 1, VECTORS)


# X has a row for each of `rows`. Those of a float32 panel are float32, and centred already.
cdef inline Py_ssize_t pack(
    Dense X, const int64_t* rows, const void* origin, vec* panel, vec* norms
) noexcept nogil:
    cdef Py_ssize_t width = tile_width(panel), k, v
    cdef vec[VECTORS] squares
    if vec is vec32:
        transpose_rows(X, <float*>panel, width, width, rows, NULL, 1, width)
    elif X.values.is_float32:  # twice, so that the type is a constant in the loops
        transpose_rows(X, <double*>panel, width, width, rows, origin, 1, width)
    else:
        transpose_rows(X, <double*>panel, width, width, rows, origin, 1, width)
    zero(squares)
    for k in range(X.n_columns):
        for v in range(VECTORS):
            squares[v] += panel[k * VECTORS + v] * panel[k * VECTORS + v]
    for v in range(VECTORS):
        norms[v] = squares[v]
    return min(width, X.n_rows)


cdef inline void fill_panels(
    Function function, Dense X, const int64_t* rows, const void* origin, vec* panels, vec* diagonal
) noexcept nogil:
    while X.n_rows > 0:
        pack(X, rows, origin, panels, diagonal)
        if function.kind == RBF:
            zero(diagonal)
        apply(function, diagonal)
        X.n_rows, rows = X.n_rows - tile_width(panels), rows + tile_width(panels)
        panels, diagonal = panels + X.n_columns * VECTORS, diagonal + VECTORS


cdef inline void gather(
    Dense K,
    const int64_t* rows,
    Py_ssize_t n,
    double* matrix,
    int64_t* slots,
    double* diagonal,
) noexcept nogil:
    cdef Py_ssize_t width = (n + WIDTH - 1) // WIDTH * WIDTH, i, j
    for i in range(n):
        for j in range(n):
            matrix[i * width + j] = value(K.values, rows[i] * K.row_step + rows[j])
        memset(matrix + i * width + n, 0, (width - n) * sizeof(double))
        slots[i], diagonal[i] = i, matrix[i * width + i]
    memset(diagonal + n, 0, (width - n) * sizeof(double))
