"""Kernel values between many targets and a few sources; see _kernels/svm/kernel_matrix.py."""

import numpy as np

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython cimport floating
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastml._ext.linalg.microkernel cimport MAX_TILE, clear_tile, lanes_of, multiply_add, store_tile
from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport (
    Dense, Values, block, itemsize, submatrix, transposed, value, values_of,
)
from fastml._ext.simd cimport (
    LANES64, VECTOR_BYTES, load64, load64_first, not_inlined, prefetch, splat64, store64,
    store64_first, total64, vec, vec32, vec64,
)
from fastml._ext.svm.lanes cimport block_of, item, load_as64, matrix_of, minimum, set_item, splat
from fastml._ext.svm.tiles cimport (
    MAX_SCALED_NORM, RBF, VECTORS, WIDTH, Function, apply, exp, fill_panels, gather, pack,
    point_values, tile_width, unpack, zero,
)


cdef enum:
    STRIP = 2 + 2 * (VECTOR_BYTES // 64)
    GROUP = 6
    NORMS = 4 * GROUP
    SUMS = NORMS + 1
    LINES = SUMS + 1
    READ_TOGETHER = 4

TILE, STREAMS = <int>WIDTH, <int>READ_TOGETHER


cdef struct CsrRows:
    Values data
    const int32_t* indices
    const int64_t* indptr
    Py_ssize_t width


cdef struct Block:  # what dense and sparse rows have in common
    const int64_t* rows
    Py_ssize_t n_rows
    Dense norms
    Function function
    Dense coef
    Dense out  # from the first target's column on


cdef class Scratch:
    """Aligned tiles that are not zeroed. An array would hold the GIL for longer."""

    cdef char* memory
    cdef void* values
    cdef void* panel

    def __cinit__(self, Py_ssize_t panel_rows):
        self.memory = <char*>PyMem_Malloc((1 + LINES + panel_rows) * VECTORS * VECTOR_BYTES)
        if self.memory == NULL:
            raise MemoryError
        self.values = self.memory + -<size_t>self.memory % VECTOR_BYTES
        self.panel = <vec64*>self.values + LINES * VECTORS

    def __dealloc__(self):
        PyMem_Free(self.memory)


def dense_values(
    X, const int64_t[::1] rows, origin, sources, norms, function, coef, out, Py_ssize_t first
):
    cdef Block job = block_for(rows, norms, function, coef, out, first)
    cdef Dense targets = matrix_of(X), S = matrix_of(sources)
    cdef const void* centre = values_of(origin).start
    cdef Scratch scratch = Scratch(targets.n_columns)
    with nogil:
        if job.norms.values.is_float32:
            dense_block(job, targets, centre, S, <vec32*>scratch.panel, <vec32*>scratch.values)
        else:
            dense_block(job, targets, centre, S, <vec64*>scratch.panel, <vec64*>scratch.values)


def sparse_values(
    X, const int64_t[::1] rows, S, const int64_t[::1] sources, norms, function, coef, out,
    Py_ssize_t first, Py_ssize_t panel_rows,
):
    cdef Block job = block_for(rows, norms, function, coef, out, first)
    cdef CsrRows A = csr_rows_of(X), B = A if S is X else csr_rows_of(S)
    cdef Scratch scratch = Scratch(panel_rows)
    cdef int32_t[::1] slots = np.zeros(A.width, np.int32)
    with nogil:
        if job.norms.values.is_float32:
            sparse_block(
                job, A, B, &sources[0], &slots[0], <vec32*>scratch.panel, panel_rows,
                <vec32*>scratch.values,
            )
        else:
            sparse_block(
                job, A, B, &sources[0], &slots[0], <vec64*>scratch.panel, panel_rows,
                <vec64*>scratch.values,
            )


def mirror(floating[:, ::1] matrix, Py_ssize_t top, Py_ssize_t bottom, Py_ssize_t first):
    cdef Py_ssize_t width = VECTORS * VECTOR_BYTES // sizeof(floating), step = matrix.shape[1]
    cdef Py_ssize_t count = min(width, matrix.shape[0] - first)
    with nogil:
        transpose_rows(
            block(&matrix[top, first], bottom - top, count, step), &matrix[first, top],
            bottom - top, step, <const int64_t*>NULL, NULL, 1, 0,
        )


def add_cached_rows(
    const float[:, ::1] cache,
    const int64_t[::1] slots,
    const double[:, ::1] coef,
    double[:, ::1] out,
    Py_ssize_t start,
    Py_ssize_t stop,
):
    cdef Py_ssize_t last = slots.shape[0] - 1, low, t, s
    cdef vec64 first, second, values
    with nogil:
        for low from 0 <= low <= last by READ_TOGETHER:
            for t from start <= t < stop by LANES64:
                first, second = load64(&out[0, t]), load64(&out[1, t])
                for s in range(READ_TOGETHER):
                    prefetch(&cache[slots[min(low + READ_TOGETHER + s, last)], t])
                    values = load64(&cache[slots[low + s], t])
                    first += values * coef[low + s, 0]
                    second += values * coef[low + s, 1]
                store64(&out[0, t], first)
                store64(&out[1, t], second)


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
                product += value(A.data, p) * weights[A.indices[p]]
            out[t] = product


def sparse_norms(X, const int64_t[::1] rows, floating[::1] out):
    cdef CsrRows A = csr_rows_of(X)
    cdef Py_ssize_t t, p
    cdef double squares
    with nogil:
        for t in range(rows.shape[0]):
            squares = 0
            for p in range(A.indptr[rows[t]], A.indptr[rows[t] + 1]):
                squares += value(A.data, p) * value(A.data, p)
            out[t] = squares


def start_local_gram(X, const int64_t[::1] rows, origin, gram):
    cdef Function f = unpack(gram.function)
    cdef Dense table = matrix_of(X)
    cdef const void* centre = values_of(origin).start
    cdef const void* panels = values_of(gram.panels.ravel()).start
    cdef Values diagonal = values_of(gram.diagonal)
    table.n_rows = rows.shape[0]
    with nogil:
        if diagonal.is_float32:
            fill_panels(f, table, &rows[0], centre, <vec32*>panels, <vec32*>diagonal.start)
        else:
            fill_panels(f, table, &rows[0], centre, <vec64*>panels, <vec64*>diagonal.start)


def gather_local_gram(K, const int64_t[::1] rows, gram):
    cdef Dense source = matrix_of(K)
    cdef double[:, ::1] matrix = gram.matrix
    cdef double[::1] diagonal = gram.diagonal
    cdef int64_t[::1] slots = gram.slots
    cdef Py_ssize_t n = rows.shape[0]
    with nogil:
        gather(source, &rows[0], n, &matrix[0, 0], &slots[0], &diagonal[0])


cdef CsrRows csr_rows_of(X):
    """Return pointers into X, which the caller must keep alive."""
    cdef const int32_t[::1] indices = X.indices
    cdef const int64_t[::1] indptr = X.indptr
    return CsrRows(values_of(X.data), &indices[0], &indptr[0], X.width)


cdef Block block_for(const int64_t[::1] rows, norms, function, coef, out, Py_ssize_t first):
    cdef Dense sums = matrix_of(out)
    return Block(
        &rows[0], rows.shape[0], Dense(values_of(norms), len(norms), 1, 1, 1), unpack(function),
        matrix_of(coef), submatrix(sums, 0, first, sums.n_rows, rows.shape[0]),
    )


cdef not_inlined dense_block(
    Block job, Dense X, const void* origin, Dense sources, vec* panel, vec* values
) noexcept nogil:
    cdef Py_ssize_t m = sources.n_rows, d = X.n_columns, start = 0, count, low, size, s
    cdef Function f = job.function
    cdef double norm
    sources.values.is_float32 = vec is vec32  # as a constant, it costs the loops no test
    while start < job.n_rows:
        X.n_rows = job.n_rows - start
        count = pack(X, job.rows + start, origin, panel, values + NORMS * VECTORS)
        for low from 0 <= low < m by NORMS:
            size = min(<Py_ssize_t>NORMS, m - low)
            for s from 0 <= s < size by GROUP:
                group_products(
                    panel, submatrix(sources, low + s, 0, m - low - s, d), values + s * VECTORS
                )
            for s in range(size):
                norm = value(job.norms.values, low + s)
                if f.kind != RBF:
                    apply(f, values + s * VECTORS)
                elif f.gamma * norm <= MAX_SCALED_NORM:
                    rbf_of_products(f.gamma, norm, values + NORMS * VECTORS, values + s * VECTORS)
                else:
                    point_values(
                        f, panel, submatrix(sources, low + s, 0, 1, d), values + s * VECTORS
                    )
            write_values(values, size, job.coef, low, job.out, start, count)
        start += count


cdef not_inlined sparse_block(
    Block job, CsrRows X, CsrRows S, const int64_t* sources, int32_t* slots, vec* panel,
    Py_ssize_t panel_rows, vec* values,
) noexcept nogil:
    cdef Py_ssize_t m = job.norms.n_rows, start = 0, count, low, size, s, t, p
    cdef Function f = job.function
    cdef const int64_t* tile
    cdef vec* norms = values + NORMS * VECTORS
    cdef double norm, squares
    while start < job.n_rows:
        tile = job.rows + start
        count = scatter(X, tile, job.n_rows - start, slots, panel, panel_rows, norms)
        for low from 0 <= low < m by NORMS:
            size = min(<Py_ssize_t>NORMS, m - low)
            for s in range(size):
                sparse_products(panel, slots, S, sources[low + s], values + s * VECTORS)
            for s in range(size):
                norm = value(job.norms.values, low + s)
                if f.kind != RBF:
                    apply(f, values + s * VECTORS)
                elif f.gamma * norm <= MAX_SCALED_NORM:
                    rbf_of_products(f.gamma, norm, norms, values + s * VECTORS)
                else:
                    for t in range(count):
                        squares = sparse_distance(X, tile[t], S, sources[low + s])
                        set_item(values + s * VECTORS, t, squares)
                    apply(f, values + s * VECTORS)
            write_values(values, size, job.coef, low, job.out, start, count)
        for t in range(count):
            for p in range(X.indptr[tile[t]], X.indptr[tile[t] + 1]):
                slots[X.indices[p]] = 0
        start += count


cdef inline void group_products(vec* panel, Dense sources, vec* out) noexcept nogil:
    cdef vec[MAX_TILE] tile
    cdef Py_ssize_t d = sources.n_columns, width = STRIP * lanes_of(panel), v
    cdef Py_ssize_t step = tile_width(panel)
    for v from 0 <= v < VECTORS by STRIP:
        clear_tile(tile, GROUP, STRIP)
        multiply_add(tile, GROUP, STRIP, sources, block_of(panel + v, d, width, step), NULL)
        store_tile(tile, GROUP, STRIP, block_of(out + v, GROUP, width, step))


cdef Py_ssize_t scatter(
    CsrRows X, const int64_t* rows, Py_ssize_t n, int32_t* slots, vec* panel, Py_ssize_t panel_rows,
    vec* norms,
) noexcept nogil:
    cdef Py_ssize_t count = 0, used = 0, row, p
    cdef double x, squares
    zero(norms)
    zero(panel)
    while count < min(tile_width(panel), n):
        row, squares = rows[count], 0
        if min(used + X.indptr[row + 1] - X.indptr[row], X.width) >= panel_rows:
            break
        for p in range(X.indptr[row], X.indptr[row + 1]):
            if slots[X.indices[p]] == 0:
                used += 1
                slots[X.indices[p]] = used
                zero(panel + used * VECTORS)
            x = item(<vec*>X.data.start, p)
            set_item(panel + slots[X.indices[p]] * VECTORS, count, x)
            squares += x * x
        set_item(norms, count, squares)
        count += 1
    return count


cdef inline void sparse_products(
    vec* panel, const int32_t* slots, CsrRows S, Py_ssize_t source, vec* out
) noexcept nogil:
    cdef vec[VECTORS] sums
    cdef vec x
    cdef Py_ssize_t p, v, slot
    zero(sums)
    for p in range(S.indptr[source], S.indptr[source + 1]):
        slot, x = slots[S.indices[p]], splat(panel, item(<vec*>S.data.start, p))
        for v in range(VECTORS):
            sums[v] += panel[slot * VECTORS + v] * x
    for v in range(VECTORS):
        out[v] = sums[v]


cdef double sparse_distance(CsrRows A, Py_ssize_t a, CsrRows B, Py_ssize_t b) noexcept nogil:
    cdef Py_ssize_t p = A.indptr[a], q = B.indptr[b], left, right
    cdef double squares = 0, difference
    while p < A.indptr[a + 1] or q < B.indptr[b + 1]:
        left = A.indices[p] if p < A.indptr[a + 1] else A.width
        right = B.indices[q] if q < B.indptr[b + 1] else A.width
        difference = value(A.data, p) if left <= right else 0
        difference -= value(B.data, q) if right <= left else 0
        squares += difference * difference
        p, q = p + (left <= right), q + (right <= left)
    return squares


cdef inline void rbf_of_products(double gamma, double norm, vec* norms, vec* values) noexcept nogil:
    cdef vec once = splat(values, gamma), twice = once + once, own = splat(values, norm), exponent
    cdef Py_ssize_t v
    for v in range(VECTORS):
        exponent = values[v] * twice - (norms[v] + own) * once
        values[v] = exp(minimum(splat(values, 0), exponent))


cdef inline void write_values(
    vec* values, Py_ssize_t size, Dense coef, Py_ssize_t low, Dense out, Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    cdef vec[VECTORS] sums
    cdef Py_ssize_t width = tile_width(values), s, lane, output
    cdef double* place
    if coef.n_rows == 0:
        for s in range(size):
            memcpy(
                <void*>submatrix(out, low + s, first, 1, count).values.start, values + s * VECTORS,
                count * itemsize(out.values),
            )
        return
    coef.values.is_float32 = vec is vec32
    for output in range(coef.n_columns):
        zero(sums)
        multiply_add(
            sums, 1, VECTORS, transposed(submatrix(coef, low, output, size, 1)),
            block_of(values, size, width, width), NULL,
        )
        store_tile(sums, 1, VECTORS, block_of(values + SUMS * VECTORS, 1, width, width))
        for lane from 0 <= lane < count by LANES64:
            place = <double*>out.values.start + output * out.row_step + first + lane
            store64_first(
                place, load64_first(place, count - lane) + load_as64(values + SUMS * VECTORS, lane),
                count - lane,
            )
