# The packer: the twin of _kernels/linalg/packing.py. An absent argument is NULL.

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from fastml._ext.linalg.tables cimport Dense, fetch, value, vector, vector_first
from fastml._ext.simd cimport (
    LANES32, LANES64, inlined, load32_first, load64, load64_first, load_centred, store32, store64,
    transpose32, transpose64, vec32, vec64,
)


ctypedef fused row_index:
    int32_t
    int64_t


cdef inline inlined copy_rows(
    Dense X, floating* panel, Py_ssize_t step, const int64_t* rows, const double* origin,
    const double* row_origin, const double* row_scales, Py_ssize_t ahead,
) noexcept nogil:
    cdef Py_ssize_t left = X.n_columns % LANES64, whole = X.n_columns - left, i, j, source
    cdef double shift, scale
    cdef vec64 x
    for i in range(X.n_rows):
        source = row_start(X, rows, i)
        shift = row_origin[i] if row_origin != NULL else 0
        scale = row_scales[i] if row_scales != NULL else 1
        for j from 0 <= j < whole by LANES64:
            if ahead:
                fetch(X.values, source + j + ahead)
            x = vector(X.values, source + j) - shift
            if origin != NULL:
                x -= load64(origin + j)
            store64(panel + i * step + j, x * scale)
        if left:
            x = vector_first(X.values, source + whole, left) - shift
            if origin != NULL:
                x -= load64_first(origin + whole, left)
            store64(panel + i * step + whole, x * scale)


# The panel has `width` columns, and `step` values from one row to the next. For a float32 panel,
# `origin` has the type of X, and must be given unless that is float32. Otherwise it is float64.
cdef inline inlined transpose_rows(
    Dense X, floating* panel, Py_ssize_t width, Py_ssize_t step, const row_index* rows,
    const void* origin, double scale, Py_ssize_t ahead,
) noexcept nogil:
    cdef Py_ssize_t lanes = LANES32 if floating is float else LANES64
    cdef Py_ssize_t d = X.n_columns, last = X.n_rows - 1, first, j, r
    cdef bint has_few_left = floating is float and d % lanes <= lanes // 2
    cdef Py_ssize_t by_vector = d - d % lanes if has_few_left else d
    cdef Py_ssize_t starts[LANES32]
    cdef Py_ssize_t upcoming[LANES32]
    for first from 0 <= first < width by lanes:
        for r in range(lanes):
            starts[r] = row_start(X, rows, min(first + r, last))
            if ahead:
                upcoming[r] = row_start(X, rows, min(first + r + ahead, last))
        for j from 0 <= j < by_vector by lanes:
            if ahead:
                for r in range(lanes):
                    fetch(X.values, upcoming[r] + j)
            if floating is float:
                transpose_square32(X, starts, j, origin, scale, panel + first, step)
            else:
                transpose_square64(X, starts, j, <const double*>origin, scale, panel + first, step)
        for j in range(by_vector, d):
            for r in range(lanes):
                if origin == NULL:
                    panel[j * step + first + r] = value(X.values, starts[r] + j)
                elif X.values.is_float32:  # and so is the origin, as only float32 has leftovers
                    panel[j * step + first + r] = scale * (
                        (<const float*>X.values.start)[starts[r] + j] - (<const float*>origin)[j]
                    )
                else:
                    panel[j * step + first + r] = scale * (
                        value(X.values, starts[r] + j) - (<const double*>origin)[j]
                    )


cdef inline inlined transpose_square32(
    Dense X, const Py_ssize_t* starts, Py_ssize_t j, const void* origin, double scale, float* panel,
    Py_ssize_t step,
) noexcept nogil:
    cdef vec32 square[LANES32]
    cdef Py_ssize_t left = X.n_columns - j, r
    cdef const float* floats = <const float*>X.values.start + j
    cdef const double* doubles = <const double*>X.values.start + j
    if origin == NULL:
        for r in range(LANES32):
            square[r] = load32_first(floats + starts[r], left)
    elif X.values.is_float32:
        for r in range(LANES32):
            square[r] = load_centred(floats + starts[r], <const float*>origin + j, scale, left)
    else:
        for r in range(LANES32):
            square[r] = load_centred(doubles + starts[r], <const double*>origin + j, scale, left)
    transpose32(square)
    for r in range(LANES32):
        if r < left:
            store32(panel + (j + r) * step, square[r])


cdef inline inlined transpose_square64(
    Dense X, const Py_ssize_t* starts, Py_ssize_t j, const double* origin, double scale,
    double* panel, Py_ssize_t step,
) noexcept nogil:
    cdef vec64 square[LANES64]
    cdef Py_ssize_t left = X.n_columns - j, r
    for r in range(LANES64):
        square[r] = vector_first(X.values, starts[r] + j, left)
        if origin != NULL:
            square[r] = (square[r] - load64_first(origin + j, left)) * scale
    transpose64(square)
    for r in range(LANES64):
        if r < left:
            store64(panel + (j + r) * step, square[r])


cdef inline Py_ssize_t row_start(Dense X, const row_index* rows, Py_ssize_t i) noexcept nogil:
    return (rows[i] if rows != NULL else i) * X.row_step
