# The sums of the M-step on one tile: the twin of _kernels/mixture_moments.py.

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.mixture_panels cimport (
    BAND, MOST_SUMS, MOST_VECTORS, PANEL_ROWS, VECTORS, Moments, Tile, fill, pack, whole_panels,
)
from fastml._ext.simd cimport (
    LANES64, bits64, both64, count_bits, less64, load64, lowest_bit, select64, splat64, sqrt64,
    store64, total64, vec64,
)


cdef enum:
    GATHER_WORK = 16


cdef inline void add_moments(
    const floating* X, Py_ssize_t n, const double* origins, Tile t, int64_t* rows,
    signed char* crowded, Moments moments,
) noexcept nogil:
    cdef Py_ssize_t d = t.d, work = 2 if moments.diagonal else (d + 5) // 2, c, a, taken, length
    cdef double* shares
    cdef double* panels
    for c in range(t.k):
        panels, shares, length = t.panels, t.shares + c * t.room, whole_panels(n)
        taken = weigh(shares, t.weights, length, moments.negligible_share, moments.counts + c)
        crowded[c] = taken * (GATHER_WORK + work) > n * work
        if taken == 0 or (moments.diagonal and crowded[c]):
            continue
        if not crowded[c]:
            length = pick(shares, length, rows, t.picked)
            panels, shares = t.spare, t.picked
            pack(X, d, rows, length, panels)
        if moments.diagonal:
            for a from 0 <= a < d by BAND:
                add_squares(panels, shares, length, d, origins, c, a, &moments)
        else:
            centre(panels, shares, length, origins + c * d, &t, moments.sums + c * d)
            add_products(&t, length, moments.squares + c * d * d)
    if moments.diagonal:
        for a from 0 <= a < d by BAND:
            for c in range(t.k):
                if crowded[c]:
                    shares = t.shares + c * t.room
                    add_squares(t.panels, shares, whole_panels(n), d, origins, c, a, &moments)


cdef inline Py_ssize_t weigh(
    double* shares, const double* weights, Py_ssize_t length, double negligible, double* count
) noexcept nogil:
    cdef vec64 zero = splat64(0), least = splat64(negligible), sum_ = zero
    cdef vec64 share, weight, matters
    cdef Py_ssize_t i, taken = 0
    for i from 0 <= i < length by LANES64:
        share, weight = load64(shares + i), load64(weights + i)
        matters = both64(less64(least, share), less64(zero, weight))
        share = select64(matters, share * weight, zero)
        store64(shares + i, share)
        sum_ += share
        taken += count_bits(bits64(matters))
    count[0] += total64(sum_)
    return taken


cdef inline Py_ssize_t pick(
    const double* shares, Py_ssize_t length, int64_t* rows, double* picked
) noexcept nogil:
    cdef Py_ssize_t count = 0, first, v, row
    cdef int64_t word
    for first from 0 <= first < length by PANEL_ROWS:
        word = 0
        for v in range(VECTORS):
            word |= bits64(less64(splat64(0), load64(shares + first + v * LANES64))) << v * LANES64
        while word:
            row = first + lowest_bit(word)
            rows[count], picked[count] = row, shares[row]
            count += 1
            word &= word - 1
    while count % PANEL_ROWS:
        rows[count], picked[count] = 0, 0.0
        count += 1
    return count


cdef inline void add_squares(
    const double* panels, const double* shares, Py_ssize_t length, Py_ssize_t d,
    const double* origins, Py_ssize_t c, Py_ssize_t first, Moments* moments,
) noexcept nogil:
    cdef Py_ssize_t a
    if first + BAND <= d:
        add_squares_of(panels, shares, length, d, origins, c, first, BAND, moments)
    else:
        for a in range(first, d):
            add_squares_of(panels, shares, length, d, origins, c, a, 1, moments)


cdef inline void add_squares_of(
    const double* panels, const double* shares, Py_ssize_t length, Py_ssize_t d,
    const double* origins, Py_ssize_t c, Py_ssize_t first, int width, Moments* moments,
) noexcept nogil:
    cdef vec64[MOST_SUMS] linear, quadratic
    cdef vec64 share, offset, weighted
    cdef Py_ssize_t at = c * d + first, row, v, j
    fill(linear, width, 0)
    fill(quadratic, 2 * width, 0)
    for row from 0 <= row < length by PANEL_ROWS:
        for v in range(VECTORS):
            share = load64(shares + row + v * LANES64)
            for j in range(width):
                offset = load64(panels + row * d + (first + j) * PANEL_ROWS + v * LANES64)
                offset -= origins[at + j]
                weighted = offset * share
                linear[j] += weighted
                quadratic[2 * j + v % 2] += weighted * offset
    for j in range(width):
        moments.sums[at + j] += total64(linear[j])
        moments.squares[at + j] += total64(quadratic[2 * j] + quadratic[2 * j + 1])


cdef inline void centre(
    const double* panels, double* shares, Py_ssize_t length, const double* origin, const Tile* t,
    double* sums,
) noexcept nogil:
    cdef vec64[MOST_VECTORS] linear
    cdef vec64 root, scaled
    cdef Py_ssize_t d = t.d, a, row, v
    cdef double* centred
    cdef double shift
    for row from 0 <= row < length by LANES64:
        store64(shares + row, sqrt64(load64(shares + row)))
    for a in range(d):
        shift, centred = origin[a], t.centred + a * t.room
        fill(linear, VECTORS, 0)
        for row from 0 <= row < length by PANEL_ROWS:
            for v in range(VECTORS):
                root = load64(shares + row + v * LANES64)
                scaled = (load64(panels + row * d + a * PANEL_ROWS + v * LANES64) - shift) * root
                store64(centred + row + v * LANES64, scaled)
                linear[v] += scaled * root
        for v in range(1, VECTORS):
            linear[0] += linear[v]
        sums[a] += total64(linear[0])


cdef inline void add_products(const Tile* t, Py_ssize_t length, double* products) noexcept nogil:
    cdef Py_ssize_t d = t.d, rest = d % BAND, a
    for a from 0 <= a < d - rest by BAND:
        add_band(t, length, a, BAND, products)
    if rest == 1:
        add_band(t, length, d - 1, 1, products)
    elif rest == 2:
        add_band(t, length, d - 2, 2, products)
    elif rest == 3:
        add_band(t, length, d - 3, 3, products)


cdef inline void add_band(
    const Tile* t, Py_ssize_t length, Py_ssize_t a, int height, double* products
) noexcept nogil:
    cdef Py_ssize_t b
    for b from 0 <= b < a by BAND:
        add_square(t, length, a, height, b, False, products)
    add_square(t, length, a, height, a, True, products)


cdef inline void add_square(
    const Tile* t, Py_ssize_t length, Py_ssize_t a, int height, Py_ssize_t b, bint corner,
    double* products,
) noexcept nogil:
    cdef vec64[MOST_SUMS] sums
    cdef Py_ssize_t room = t.room, row, i, j
    cdef const double* left = t.centred + a * room
    cdef const double* right = t.centred + b * room
    fill(sums, height * BAND, 0)
    for row from 0 <= row < length by LANES64:
        for i in range(height):
            for j in range(BAND):
                if j <= i or not corner:
                    sums[i * BAND + j] += (
                        load64(left + i * room + row) * load64(right + j * room + row)
                    )
    for i in range(height):
        for j in range(BAND):
            if j <= i or not corner:
                products[(a + i) * t.d + b + j] += total64(sums[i * BAND + j])
