# The distribution of each row's gaps: the twin of _kernels/mixture/conditionals.py.

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.mixture.log_sum_exp cimport logarithm
from fastml._ext.simd cimport (
    LANES64, bits64, less64, load64, maximum64, not_inlined, splat64, sqrt64, store64, vec64,
)


cdef extern from *:
    """
    #define MIN_PIVOT 0x1p-52
    #define MAX_PRODUCT 0x1p10
    """
    const double MIN_PIVOT, MAX_PRODUCT

cdef enum:
    MAX_LANES = 8

# The named tuples of the layout, as pointers. An empty array is NULL.
cdef struct Conditionals:
    double* means
    double* deviations
    double* inverse_deviations
    double* log_widths
    double* precisions
    Py_ssize_t d, K, n_precisions

cdef struct GapTile:
    double* rows
    double* weights
    int64_t* starts
    int64_t* gap_rows
    int64_t* gap_columns
    double* fills
    double* corrections
    double* offsets
    double* solution
    double* factor
    double* inverse
    double* covariances
    Py_ssize_t max_tile_gaps, max_row_gaps

# The gaps that some consecutive rows share.
cdef struct Pattern:
    const int64_t* columns
    Py_ssize_t m, stop


cdef inline bint list_gaps(
    const floating* X, Py_ssize_t d, const double* weights, const int64_t* chosen, Py_ssize_t n,
    GapTile gaps,
) noexcept nogil:
    cdef Py_ssize_t count = 0, i, j
    cdef double value
    gaps.starts[0] = 0
    for i in range(n):
        gaps.weights[i] = weights[chosen[i]] if weights != NULL else 1
        for j in range(d):
            value = X[chosen[i] * d + j]
            gaps.rows[i * d + j] = value
            gaps.gap_rows[count], gaps.gap_columns[count] = i, j  # a branch would be mispredicted
            count += value != value
        gaps.starts[i + 1] = count
        if count > gaps.max_tile_gaps or count - gaps.starts[i] > gaps.max_row_gaps:
            return False
    for i in range(count):
        gaps.rows[gaps.gap_rows[i] * d + gaps.gap_columns[i]] = 0
    return True


cdef inline not_inlined condition(
    Conditionals model, Py_ssize_t c, Py_ssize_t n, GapTile gaps
) noexcept nogil:
    cdef Py_ssize_t first = 0, K = model.K, i, a, at
    cdef Pattern pattern
    cdef vec64 correction, fill
    cdef bint is_dependent
    while first < n:
        pattern = pattern_from(gaps, first, n)
        is_dependent = pattern.m > 0 and model.precisions != NULL
        correction = factorise(model, c, pattern, gaps.factor) if is_dependent else splat64(0)
        for a in range(pattern.m):
            correction += load64(model.log_widths + pattern.columns[a] * K + c)
        for i in range(first, pattern.stop):
            store64(gaps.corrections + i * K + c, correction)
            if is_dependent:
                solve(model, c, i, pattern, gaps)
            for a in range(pattern.m):
                at = pattern.columns[a] * K + c
                fill = load64(model.means + at)
                if is_dependent:
                    fill -= load64(model.deviations + at) * get(gaps.solution, a)
                store64(gaps.fills + (gaps.starts[i] + a) * K + c, fill)
        first = pattern.stop


cdef inline not_inlined add_covariances(
    Conditionals model, Py_ssize_t c, Py_ssize_t n, const double* resp, Py_ssize_t k,
    Py_ssize_t capacity, GapTile gaps,
) noexcept nogil:
    cdef Py_ssize_t first = 0, K = model.K, a, b, i, lane, at
    cdef Pattern pattern
    cdef vec64 weight, deviation, covariance
    cdef double total
    cdef double* sums
    while first < n:
        pattern = pattern_from(gaps, first, n)
        if pattern.m:
            put(gaps.solution, 0, splat64(0))
            for lane in range(min(<Py_ssize_t>LANES64, k - c)):
                total = 0
                for i in range(first, pattern.stop):
                    total += resp[(c + lane) * capacity + i]
                gaps.solution[lane] = total
            weight = get(gaps.solution, 0)
            if model.precisions != NULL:
                factorise(model, c, pattern, gaps.factor)
                invert(pattern.m, gaps.factor, gaps.inverse)
        for a in range(pattern.m):
            at = pattern.columns[a] * K + c
            deviation = load64(model.deviations + at)
            if model.precisions == NULL:
                sums = gaps.covariances + at
                store64(sums, load64(sums) + weight * deviation * deviation)
                continue
            sums = gaps.covariances + pattern.columns[a] * model.d * K
            for b in range(a + 1):
                at = pattern.columns[b] * K + c
                covariance = get(gaps.inverse, a * pattern.m + b) * load64(model.deviations + at)
                store64(sums + at, load64(sums + at) + weight * deviation * covariance)
        first = pattern.stop


cdef inline vec64 get(const double* vectors, Py_ssize_t at) noexcept nogil:
    return load64(vectors + at * MAX_LANES)


cdef inline void put(double* vectors, Py_ssize_t at, vec64 value) noexcept nogil:
    store64(vectors + at * MAX_LANES, value)


cdef inline Pattern pattern_from(GapTile gaps, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
    cdef const int64_t* columns = gaps.gap_columns + gaps.starts[first]
    cdef Py_ssize_t m = gaps.starts[first + 1] - gaps.starts[first], i, a
    for i in range(first + 1, n):
        if gaps.starts[i + 1] - gaps.starts[i] != m:
            return Pattern(columns, m, i)
        for a in range(m):
            if gaps.gap_columns[gaps.starts[i] + a] != columns[a]:
                return Pattern(columns, m, i)
    return Pattern(columns, m, n)


cdef inline const double* precisions_row(
    Conditionals model, Py_ssize_t c, Py_ssize_t j
) noexcept nogil:
    cdef Py_ssize_t lane = c if c < model.n_precisions else 0
    return model.precisions + j * model.d * model.n_precisions + lane


cdef inline vec64 factorise(
    Conditionals model, Py_ssize_t c, Pattern pattern, double* factor
) noexcept nogil:
    cdef Py_ssize_t m = pattern.m, p, a, b
    cdef vec64 logs = splat64(0), product = splat64(1), inverse, multiplier
    cdef const double* row
    for a in range(m):
        row = precisions_row(model, c, pattern.columns[a])
        for b in range(a, m):
            put(factor, a * m + b, load64(row + pattern.columns[b] * model.n_precisions))
    for p in range(m):
        inverse = splat64(1) / maximum64(get(factor, p * m + p), splat64(MIN_PIVOT))
        put(factor, p * m + p, inverse)
        for a in range(p + 1, m):
            multiplier = get(factor, p * m + a) * inverse
            for b in range(a, m):
                put(factor, a * m + b, get(factor, a * m + b) - multiplier * get(factor, p * m + b))
            put(factor, p * m + a, multiplier)
        product *= inverse
        if p == m - 1 or bits64(less64(splat64(MAX_PRODUCT), product)):
            logs, product = logs + logarithm(sqrt64(product)), splat64(1)
    return logs


cdef inline void solve(
    Conditionals model, Py_ssize_t c, Py_ssize_t i, Pattern pattern, GapTile gaps
) noexcept nogil:
    cdef Py_ssize_t m = pattern.m, d = model.d, j, a, p
    cdef vec64 value
    cdef const double* row
    for j in range(d):
        value = splat64(gaps.rows[i * d + j]) - load64(model.means + j * model.K + c)
        put(gaps.offsets, j, value * load64(model.inverse_deviations + j * model.K + c))
    for a in range(m):
        put(gaps.offsets, pattern.columns[a], splat64(0))
    for a in range(m):
        value, row = splat64(0), precisions_row(model, c, pattern.columns[a])
        for j in range(d):
            value += load64(row + j * model.n_precisions) * get(gaps.offsets, j)
        for p in range(a):
            value -= get(gaps.factor, p * m + a) * get(gaps.solution, p)
        put(gaps.solution, a, value)
    for p in range(m - 1, -1, -1):
        value = get(gaps.solution, p) * get(gaps.factor, p * m + p)
        for a in range(m - 1, p, -1):
            value -= get(gaps.factor, p * m + a) * get(gaps.solution, a)
        put(gaps.solution, p, value)


cdef inline void invert(Py_ssize_t m, const double* factor, double* inverse) noexcept nogil:
    cdef Py_ssize_t p, a, b
    cdef vec64 value
    for p in range(m - 1, -1, -1):
        for b in range(m - 1, p - 1, -1):
            value = get(factor, p * m + p) if b == p else splat64(0)
            for a in range(m - 1, p, -1):
                value -= get(factor, p * m + a) * get(inverse, b * m + a)
            put(inverse, p * m + b, value)
            put(inverse, b * m + p, value)
