# The micro-kernel: the twin of _kernels/linalg/microkernel.py. A tile is an array of `rows` times
# `vectors` vectors. Pass both as constants, so that the compiler keeps the tile in registers.
# `upcoming` loses its first rows as they are prefetched.

from fastml._ext.linalg.tables cimport (
    Dense, Values, itemsize, submatrix, value, vector, vector_first,
)
from fastml._ext.simd cimport (
    LANES32, LANES64, inlined, load32, load32_first, prefetch, splat32, splat64, store32,
    store32_first, store64, store64_first, vec, vec32,
)


cdef enum:
    MAX_TILE_VECTORS = 8  # in a row of a tile
    MAX_TILE = 24


cdef inline inlined multiply_add(
    vec* tile, int rows, int vectors, Dense A, Dense B, Dense* upcoming
) noexcept nogil:
    # GCC keeps the tile in memory around a masked load. So the rows of a narrow B are read past
    # their ends, and only the last few, where that would leave the block, have masks.
    cdef Py_ssize_t surplus = vectors * lanes_of(tile) - B.n_columns, depth = A.n_columns
    cdef Py_ssize_t n_masked = min((surplus - 1) // B.row_step + 1, depth) if surplus > 0 else 0
    add_outer_products(tile, rows, vectors, A, B, upcoming, 0, depth - n_masked, True)
    if surplus > 0:
        add_outer_products(tile, rows, vectors, A, B, NULL, depth - n_masked, depth, False)


cdef inline inlined add_outer_products(
    vec* tile, int rows, int vectors, Dense A, Dense B, Dense* upcoming, Py_ssize_t first,
    Py_ssize_t last, bint is_whole,
) noexcept nogil:
    cdef vec[MAX_TILE_VECTORS] row_of_b
    cdef vec a
    cdef Py_ssize_t lanes = lanes_of(tile), p, at
    cdef int r, v
    cdef Py_ssize_t fetched = 0, size = itemsize(upcoming.values) if upcoming != NULL else 0
    for p in range(first, last):
        if upcoming != NULL:
            prefetch(<const char*>upcoming.values.start + fetched * size)
            fetched += LANES64
            if fetched >= upcoming.n_columns and upcoming.n_rows > 1:
                upcoming[0] = submatrix(upcoming[0], 1, 0, upcoming.n_rows - 1, upcoming.n_columns)
                fetched = 0
            elif fetched >= upcoming.n_columns:
                fetched = 0
        for v in range(vectors):
            at = p * B.row_step + v * lanes
            row_of_b[v] = load_like(tile, B.values, at, B.n_columns - v * lanes, is_whole)
        for r in range(rows):
            at = min(r, A.n_rows - 1) * A.row_step + p * A.column_step
            if vec is vec32:
                a = splat32((<const float*>A.values.start)[at])
            else:
                a = splat64(value(A.values, at))
            for v in range(vectors):
                tile[r * vectors + v] += row_of_b[v] * a


cdef inline inlined clear_tile(vec* tile, int rows, int vectors) noexcept nogil:
    cdef int r, v
    for r in range(rows):
        for v in range(vectors):
            if vec is vec32:
                tile[r * vectors + v] = splat32(0)
            else:
                tile[r * vectors + v] = splat64(0)


cdef inline inlined store_tile(vec* tile, int rows, int vectors, Dense C) noexcept nogil:
    write_tile(tile, rows, vectors, C, 0)


cdef inline inlined add_tile(
    vec* tile, int rows, int vectors, Dense C, int sign
) noexcept nogil:
    write_tile(tile, rows, vectors, C, sign)


cdef inline inlined write_tile(
    vec* tile, int rows, int vectors, Dense C, int sign
) noexcept nogil:
    # The loops have constant lengths, or the tile would have to be in memory.
    cdef Py_ssize_t lanes = lanes_of(tile), at, count
    cdef int r, v
    cdef vec sums, old
    for v in range(vectors):
        count = C.n_columns - v * lanes
        for r in range(rows):
            if r < C.n_rows:
                sums, at = tile[r * vectors + v], r * C.row_step + v * lanes
                if sign:
                    old = load_like(tile, C.values, at, count, count >= lanes)
                    sums = old + sums if sign > 0 else old - sums
                store_like(C.values, at, sums, count)


cdef inline Py_ssize_t lanes_of(vec* like) noexcept nogil:
    if vec is vec32:
        return LANES32
    else:
        return LANES64


# Masks are slow before AVX-512, so whole vectors are loaded and stored without them.
cdef inline vec load_like(
    vec* like, Values values, Py_ssize_t at, Py_ssize_t count, bint is_whole
) noexcept nogil:
    if vec is vec32:
        if is_whole:
            return load32(<const float*>values.start + at)
        return load32_first(<const float*>values.start + at, count)
    else:
        return vector(values, at) if is_whole else vector_first(values, at, count)


cdef inline inlined store_like(
    Values values, Py_ssize_t at, vec x, Py_ssize_t count
) noexcept nogil:
    if vec is vec32:
        if count >= LANES32:
            store32(<float*>values.start + at, x)
        else:
            store32_first(<float*>values.start + at, x, count)
    elif count >= LANES64:
        store64(<double*>values.start + at, x)
    else:
        store64_first(<double*>values.start + at, x, count)
