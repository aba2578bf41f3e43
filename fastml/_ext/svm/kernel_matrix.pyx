"""Kernel values between many targets and a few sources; see _kernels/svm/kernel_matrix.py."""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from fastml._ext.linalg.microkernel cimport MAX_TILE, add_tile, clear_tile, multiply_add, store_tile
from fastml._ext.linalg.tables cimport block, transposed
from fastml._ext.simd cimport (
    LANES64,
    VECTOR_BYTES,
    exp64,
    load64,
    load64_first,
    minimum64,
    prefetch,
    splat64,
    store64,
    store64_first,
    total64,
    vec64,
)
from fastml._ext.svm.tiles cimport (
    MAX_SCALED_NORM,
    RBF,
    VECTORS,
    WIDTH,
    Function,
    apply,
    point_values,
    fill_panels,
    gather,
    pack,
    unpack,
    zero,
)


cdef enum:
    STRIP = 2 + 2 * (VECTOR_BYTES // 64)
    GROUP = 6
    NORMS = 4 * GROUP

TILE, BATCH = <int>WIDTH, <int>NORMS


cdef struct CsrRows:
    const double* data
    const int32_t* indices
    const int64_t* indptr
    Py_ssize_t width


def dense_values(
    const floating[:, ::1] X,
    const int64_t[::1] rows,
    const double[::1] origin,
    const double[:, ::1] sources,
    const double[::1] norms,
    function,
    const double[:, ::1] coef,
    double[:, ::1] out,
    Py_ssize_t first,
    double[:, ::1] panel,
    double[:, ::1] values,
):
    cdef Function f = unpack(function)
    cdef Py_ssize_t n = rows.shape[0], m = sources.shape[0], d = X.shape[1]
    cdef Py_ssize_t start, count, low, size, s
    cdef double* tile = &panel[0, 0]
    with nogil:
        for start from 0 <= start < n by WIDTH:
            count = pack(&X[0, 0], d, &rows[start], n - start, &origin[0], tile, &values[NORMS, 0])
            for low from 0 <= low < m by NORMS:
                size = min(<Py_ssize_t>NORMS, m - low)
                for s from 0 <= s < size by GROUP:
                    group_products(tile, d, &sources[low + s, 0], m - low - s, &values[s, 0])
                for s in range(size):
                    if f.kind != RBF:
                        apply(f, &values[s, 0])
                    elif f.gamma * norms[low + s] <= MAX_SCALED_NORM:
                        rbf_of_products(f.gamma, norms[low + s], &values[NORMS, 0], &values[s, 0])
                    else:
                        point_values(f, tile, d, &sources[low + s, 0], 1, &values[s, 0])
                write_values(&values[0, 0], size, coef, low, out, first + start, count)


def sparse_values(
    X,
    const int64_t[::1] rows,
    S,
    const int64_t[::1] sources,
    const double[::1] norms,
    function,
    const double[:, ::1] coef,
    double[:, ::1] out,
    Py_ssize_t first,
    double[:, ::1] panel,
    double[:, ::1] values,
    int32_t[::1] slots,
):
    cdef Function f = unpack(function)
    cdef CsrRows A = csr_rows_of(X), B = csr_rows_of(S)
    cdef Py_ssize_t n = rows.shape[0], m = sources.shape[0], start = 0, count, low, size, s, t, p
    with nogil:
        while start < n:
            count = scatter(A, &rows[start], n - start, &slots[0], panel, &values[NORMS, 0])
            for low from 0 <= low < m by NORMS:
                size = min(<Py_ssize_t>NORMS, m - low)
                for s in range(size):
                    sparse_products(&panel[0, 0], &slots[0], B, sources[low + s], &values[s, 0])
                for s in range(size):
                    if f.kind != RBF:
                        apply(f, &values[s, 0])
                    elif f.gamma * norms[low + s] <= MAX_SCALED_NORM:
                        rbf_of_products(f.gamma, norms[low + s], &values[NORMS, 0], &values[s, 0])
                    else:
                        for t in range(count):
                            values[s, t] = sparse_distance(A, rows[start + t], B, sources[low + s])
                        apply(f, &values[s, 0])
                write_values(&values[0, 0], size, coef, low, out, first + start, count)
            for t in range(start, start + count):
                for p in range(A.indptr[rows[t]], A.indptr[rows[t] + 1]):
                    slots[A.indices[p]] = 0
            start += count


def add_precomputed_rows(
    const floating[:, ::1] K,
    const int64_t[::1] sources,
    const double[::1] coef,
    const int64_t[::1] columns,
    double[::1] out,
):
    cdef Py_ssize_t s, t
    with nogil:
        for s in range(sources.shape[0]):
            for t in range(columns.shape[0]):
                out[t] += coef[s] * K[sources[s], columns[t]]


def project(
    const floating[:, ::1] X,
    const int64_t[::1] rows,
    const double[::1] origin,
    const double[::1] weights,
    double[::1] out,
):
    cdef Py_ssize_t n = rows.shape[0], d = X.shape[1], t, k, ahead
    cdef vec64 sums, centred
    with nogil:
        for t in range(n):
            ahead, sums = rows[min(t + VECTORS, n - 1)], splat64(0)
            for k from 0 <= k < d by LANES64:
                prefetch(&X[ahead, k])
                centred = load64_first(&X[rows[t], k], d - k) - load64_first(&origin[k], d - k)
                sums += centred * load64_first(&weights[k], d - k)
            out[t] = total64(sums)


def sparse_project(X, const int64_t[::1] rows, const double[::1] weights, double[::1] out):
    cdef CsrRows A = csr_rows_of(X)
    cdef Py_ssize_t t, p
    cdef double product
    with nogil:
        for t in range(rows.shape[0]):
            product = 0
            for p in range(A.indptr[rows[t]], A.indptr[rows[t] + 1]):
                product += A.data[p] * weights[A.indices[p]]
            out[t] = product


def sparse_norms(X, const int64_t[::1] rows, double[::1] out):
    cdef CsrRows A = csr_rows_of(X)
    cdef Py_ssize_t t, p
    cdef double squares
    with nogil:
        for t in range(rows.shape[0]):
            squares = 0
            for p in range(A.indptr[rows[t]], A.indptr[rows[t] + 1]):
                squares += A.data[p] * A.data[p]
            out[t] = squares


def start_local_gram(
    const floating[:, ::1] X, const int64_t[::1] rows, const double[::1] origin, gram
):
    cdef Function f = unpack(gram.function)
    cdef double[:, :, ::1] panels = gram.panels
    cdef double[::1] diagonal = gram.diagonal
    cdef Py_ssize_t n = rows.shape[0], d = X.shape[1]
    with nogil:
        fill_panels(f, &X[0, 0], d, &rows[0], n, &origin[0], &panels[0, 0, 0], &diagonal[0])


def gather_local_gram(const floating[:, ::1] K, const int64_t[::1] rows, gram):
    cdef double[:, ::1] matrix = gram.matrix
    cdef double[::1] diagonal = gram.diagonal
    cdef int64_t[::1] slots = gram.slots
    cdef Py_ssize_t n = rows.shape[0]
    with nogil:
        gather(&K[0, 0], K.shape[1], &rows[0], n, &matrix[0, 0], &slots[0], &diagonal[0])


cdef CsrRows csr_rows_of(X):
    """Return pointers into X, which the caller must keep alive."""
    cdef const double[::1] data = X.data
    cdef const int32_t[::1] indices = X.indices
    cdef const int64_t[::1] indptr = X.indptr
    return CsrRows(&data[0], &indices[0], &indptr[0], X.width)


cdef inline void group_products(
    const double* panel, Py_ssize_t d, const double* sources, Py_ssize_t left, double* out
) noexcept nogil:
    cdef vec64[MAX_TILE] tile
    cdef Py_ssize_t width = STRIP * LANES64, lane
    for lane from 0 <= lane < WIDTH by width:
        clear_tile(tile, GROUP, STRIP)
        multiply_add(
            tile, GROUP, STRIP, block(sources, left, d, d), block(panel + lane, d, width, WIDTH),
            NULL,
        )
        store_tile(tile, GROUP, STRIP, block(out + lane, GROUP, width, WIDTH))


cdef Py_ssize_t scatter(
    CsrRows X,
    const int64_t* rows,
    Py_ssize_t n,
    int32_t* slots,
    double[:, ::1] panel,
    double* norms,
) noexcept nogil:
    cdef Py_ssize_t count = 0, used = 0, row, p
    zero(norms)
    zero(&panel[0, 0])
    while count < min(<Py_ssize_t>WIDTH, n):
        row = rows[count]
        if min(used + X.indptr[row + 1] - X.indptr[row], X.width) >= panel.shape[0]:
            break
        for p in range(X.indptr[row], X.indptr[row + 1]):
            if slots[X.indices[p]] == 0:
                used += 1
                slots[X.indices[p]] = used
                zero(&panel[used, 0])
            panel[slots[X.indices[p]], count] = X.data[p]
            norms[count] += X.data[p] * X.data[p]
        count += 1
    return count


cdef inline void sparse_products(
    const double* panel, const int32_t* slots, CsrRows S, Py_ssize_t source, double* out
) noexcept nogil:
    cdef vec64[VECTORS] sums
    cdef Py_ssize_t p, v, slot
    for v in range(VECTORS):
        sums[v] = splat64(0)
    for p in range(S.indptr[source], S.indptr[source + 1]):
        slot = slots[S.indices[p]]
        for v in range(VECTORS):
            sums[v] += load64(panel + slot * WIDTH + v * LANES64) * S.data[p]
    for v in range(VECTORS):
        store64(out + v * LANES64, sums[v])


cdef double sparse_distance(CsrRows A, Py_ssize_t a, CsrRows B, Py_ssize_t b) noexcept nogil:
    cdef Py_ssize_t p = A.indptr[a], q = B.indptr[b], left, right
    cdef double squares = 0, difference
    while p < A.indptr[a + 1] or q < B.indptr[b + 1]:
        left = A.indices[p] if p < A.indptr[a + 1] else A.width
        right = B.indices[q] if q < B.indptr[b + 1] else A.width
        difference = (A.data[p] if left <= right else 0) - (B.data[q] if right <= left else 0)
        squares += difference * difference
        p, q = p + (left <= right), q + (right <= left)
    return squares


cdef inline void rbf_of_products(
    double gamma, double norm, const double* norms, double* values
) noexcept nogil:
    cdef Py_ssize_t lane
    cdef vec64 exponent
    for lane from 0 <= lane < WIDTH by LANES64:
        exponent = load64(values + lane) * (2 * gamma) - (load64(norms + lane) + norm) * gamma
        store64(values + lane, exp64(minimum64(splat64(0), exponent)))


cdef inline void write_values(
    const double* values,
    Py_ssize_t size,
    const double[:, ::1] coef,
    Py_ssize_t low,
    double[:, ::1] out,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    cdef vec64[VECTORS] sums
    cdef Py_ssize_t s, lane, output
    cdef double* place
    if coef.shape[0] == 0:
        for s in range(size):
            for lane from 0 <= lane < count by LANES64:
                place = &out[low + s, first + lane]
                store64_first(place, load64(values + s * WIDTH + lane), count - lane)
        return
    for output in range(coef.shape[1]):
        clear_tile(sums, 1, VECTORS)
        multiply_add(
            sums, 1, VECTORS, transposed(block(&coef[low, output], size, 1, coef.shape[1])),
            block(values, size, WIDTH, WIDTH), NULL,
        )
        add_tile(sums, 1, VECTORS, block(&out[output, first], 1, count, 0), 1)
