# Products of X - origin with a few vectors, for a band of dense rows that stays in the cache.

from fastml._ext.simd cimport (
    LANES64, load64, load64_first, splat64, store64, store64_first, total64, vec64,
)
from fastml._ext.linalg.tables cimport Dense, Values, fetch, value, vector, vector_first

cdef enum:
    GROUP = 4
    LINE = 8
    L1_VALUES = 2048
    L2_VALUES = 65536
    BANDS_AHEAD = 2
    MIN_BAND = 512


cdef inline Py_ssize_t band_rows(Dense X) noexcept nogil:
    if X.column_step == 1:
        return max(L1_VALUES // X.n_columns // 8 * 8, 8)
    return min(max(L2_VALUES // X.n_columns // 8 * 8, <Py_ssize_t>MIN_BAND), <Py_ssize_t>L1_VALUES)


cdef inline void band_scores(
    Dense X,
    const double* origin,
    const double* coef,
    Py_ssize_t first,
    Py_ssize_t count,
    double* scores,
) noexcept nogil:
    cdef Py_ssize_t i, j, row, start, left, whole = X.n_columns - X.n_columns % LANES64
    cdef Py_ssize_t[GROUP] starts
    cdef vec64[GROUP] sums
    cdef vec64 shifts, factors
    cdef double factor, shift
    if X.column_step != 1:
        for j in range(X.n_columns):
            factor, shift, start = coef[j], origin[j], j * X.column_step + first
            if factor != 0:
                for i in range(count):
                    scores[i] += (value(X.values, start + i) - shift) * factor
        return
    left = X.n_columns - whole
    for i from 0 <= i < count by GROUP:
        shifts, factors = load64_first(&origin[whole], left), load64_first(&coef[whole], left)
        for row in range(GROUP):
            starts[row] = (first + min(i + row, count - 1)) * X.row_step
            sums[row] = (vector_first(X.values, starts[row] + whole, left) - shifts) * factors
        for j from 0 <= j < whole by LANES64:
            shifts, factors = load64(&origin[j]), load64(&coef[j])
            for row in range(GROUP):
                sums[row] += (vector(X.values, starts[row] + j) - shifts) * factors
                if row % 2 == 0:
                    fetch(X.values, starts[row] + j + BANDS_AHEAD * count * X.row_step)
        for row in range(GROUP):
            if i + row < count:
                scores[i + row] += total64(sums[row])


cdef inline void band_correlations(
    Dense X,
    const double* origin,
    const double[:, ::1] R,
    Py_ssize_t at,
    Py_ssize_t first,
    Py_ssize_t count,
    double* sums,
    double* squares,
) noexcept nogil:
    cdef Py_ssize_t d = X.n_columns, i, j, k, left, start
    cdef Py_ssize_t unroll = GROUP * LANES64, whole = d - d % unroll
    cdef Py_ssize_t ahead = BANDS_AHEAD * count * X.row_step
    cdef vec64 shift, sum_, square, x, term
    cdef const double* r
    cdef double* wanted
    if X.column_step != 1:
        for j from 0 <= j < d by GROUP:
            for k in range(R.shape[0]):
                wanted = squares if k == 0 else NULL
                column_sums(X, origin, j, &R[k, at], first, count, &sums[k * d], wanted)
        return
    for j from 0 <= j < whole by unroll:
        for k in range(R.shape[0]):
            wanted = squares if k == 0 else NULL
            unrolled_sums(X, origin, j, &R[k, at], first, count, &sums[k * d], wanted)
    for j from whole <= j < d by LANES64:
        left, start = d - j, first * X.row_step + j
        shift = load64_first(&origin[j], left)
        for k in range(R.shape[0]):
            sum_, square, r = splat64(0), splat64(0), &R[k, at]
            for i in range(count):
                fetch(X.values, start + i * X.row_step + ahead)
                x = vector_first(X.values, start + i * X.row_step, left) - shift
                term = x * r[i]
                sum_, square = sum_ + term, square + term * x
            store64_first(&sums[k * d + j], load64_first(&sums[k * d + j], left) + sum_, left)
            if k == 0 and squares:
                store64_first(&squares[j], load64_first(&squares[j], left) + square, left)


cdef inline void unrolled_sums(
    Dense X,
    const double* origin,
    Py_ssize_t j,
    const double* r,
    Py_ssize_t first,
    Py_ssize_t count,
    double* sums,
    double* squares,
) noexcept nogil:
    cdef Py_ssize_t i, part, start, at
    cdef vec64[GROUP] terms, products
    cdef vec64 x, term
    for part in range(GROUP):
        terms[part], products[part] = splat64(0), splat64(0)
    for i in range(count):
        start = (first + i) * X.row_step + j
        for part in range(GROUP):
            if part * LANES64 % LINE == 0:
                fetch(X.values, start + part * LANES64 + BANDS_AHEAD * count * X.row_step)
            x = vector(X.values, start + part * LANES64) - load64(&origin[j + part * LANES64])
            term = x * r[i]
            terms[part] += term
            products[part] += term * x
    for part in range(GROUP):
        at = j + part * LANES64
        store64(&sums[at], load64(&sums[at]) + terms[part])
        if squares:
            store64(&squares[at], load64(&squares[at]) + products[part])


cdef inline void column_sums(
    Dense X,
    const double* origin,
    Py_ssize_t j,
    const double* r,
    Py_ssize_t first,
    Py_ssize_t count,
    double* sums,
    double* squares,
) noexcept nogil:
    cdef Py_ssize_t last = X.n_columns - 1, left = count % LANES64, whole = count - left
    cdef Py_ssize_t i, part, column, at
    cdef vec64[GROUP] terms, products
    cdef vec64 x, term
    for part in range(GROUP):
        terms[part], products[part] = splat64(0), splat64(0)
    for i from 0 <= i < whole by LANES64:
        for part in range(GROUP):
            column = min(j + part, last)
            at = column * X.column_step + first + i
            fetch(X.values, at + GROUP * X.column_step)
            x = vector(X.values, at) - origin[column]
            term = x * load64(&r[i])
            terms[part] += term
            products[part] += term * x
    for part in range(GROUP):
        if j + part <= last:
            at = (j + part) * X.column_step + first + whole
            x = vector_first(X.values, at, left) - origin[j + part]
            term = x * load64_first(&r[whole], left)
            sums[j + part] += total64(terms[part] + term)
            if squares:
                squares[j + part] += total64(products[part] + term * x)


cdef inline double column_dot(
    Values column,
    Py_ssize_t start,
    double shift,
    const double* weights,
    const double* r,
    Py_ssize_t n,
    Values upcoming,
    Py_ssize_t ahead,
) noexcept nogil:
    cdef Py_ssize_t unroll = GROUP * LANES64, whole = n - n % unroll, first, part, i
    cdef vec64[GROUP] sums
    cdef vec64 term
    for part in range(GROUP):
        sums[part] = splat64(0)
    for first from 0 <= first < whole by unroll:
        for part in range(GROUP):
            i = first + part * LANES64
            fetch(upcoming, ahead + i)
            term = vector(column, start + i) - shift
            if weights:
                term *= load64(&weights[i])
            sums[part] += term * load64(&r[i])
    for i from whole <= i < n by LANES64:
        term = vector_first(column, start + i, n - i) - shift
        if weights:
            term *= load64_first(&weights[i], n - i)
        sums[0] += term * load64_first(&r[i], n - i)
    for part in range(1, GROUP):
        sums[0] += sums[part]
    return total64(sums[0])
