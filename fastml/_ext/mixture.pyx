"""One sweep of EM for Gaussian mixtures: the twin of _kernels/mixture.py and of its parts."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY, M_LN2, M_SQRT1_2
from libc.stdint cimport int64_t

from fastml._ext.simd cimport (
    LANES64, bits64, both64, count_bits, exp64, less64, load64, load64_first, lowest_bit,
    maximum64, prefetch, select64, splat64, sqrt64, store64, total64, vec64,
)

from fastml._layouts import mixture as layout


cdef extern from "mixture.h" nogil:
    enum:
        VECTORS
        BAND
        PANEL_ROWS
    vec64 interleave_low(vec64, vec64)
    vec64 interleave_high(vec64, vec64)

cdef enum:
    GROUP = 4
    MOST_LANES = 8
    MOST_VECTORS = 4
    MOST_SUMS = 16
    PREFETCHED = 1024
    LOG_TERMS = 10
    GATHER_WORK = 16

PANEL = PANEL_ROWS
cdef int SCORE = layout.SCORE, NORMALISE = layout.NORMALISE, SUM = layout.SUM
cdef double NEGLIGIBLE_SHARE = layout.NEGLIGIBLE_SHARE

# The named tuples of the layout, as pointers. An empty array is NULL.
cdef struct Densities:
    double* heights
    double* means
    double* scales
    double* triangles
    double* centre
    Py_ssize_t n_triangles

cdef struct Moments:
    double* counts
    double* sums
    double* squares
    bint diagonal

cdef struct Tile:
    double* panels
    double* spare
    double* centred
    double* shares
    double* log_densities
    double* labels
    double* weights
    double* picked
    Py_ssize_t k, d, room


def sweep(
    int steps,
    const floating[:, ::1] X,
    const double[::1] weights,
    densities,
    const double[:, ::1] origins,
    tile,
    moments,
):
    cdef Densities model = Densities(
        start(densities.heights), start(densities.means), start(densities.scales),
        start(densities.triangles), start(densities.centre), len(densities.triangles),
    )
    cdef Moments sums = Moments(
        start(moments.counts), start(moments.sums), start(moments.squares),
        moments.squares.shape[1] == 1,
    )
    cdef Tile t = Tile(
        start(tile.panels), start(tile.spare), start(tile.centred), start(tile.shares),
        start(tile.log_densities), start(tile.labels), start(tile.weights), start(tile.picked),
        len(tile.shares), X.shape[1], len(tile.weights),
    )
    cdef double* log_likelihood = start(moments.log_likelihood)
    cdef int64_t[::1] rows = np.empty(t.room, np.int64)
    cdef signed char[::1] crowded = np.empty(t.k, np.int8)
    cdef Py_ssize_t first, n, length, i
    with nogil:
        for first from 0 <= first < X.shape[0] by t.room:
            n = min(t.room, X.shape[0] - first)
            length = whole_panels(n)
            for i in range(length):
                rows[i] = min(i, n - 1)
                t.weights[i] = 0.0 if i >= n else weights[first + i] if weights.shape[0] else 1.0
            pack(&X[first, 0], t.d, &rows[0], length, t.panels)
            if steps & SCORE:
                score(model, length, t)
            if steps & NORMALISE:
                log_likelihood[0] += normalise(length, t)
            if steps & SUM:
                add_moments(&X[first, 0], n, &origins[0, 0], t, &rows[0], &crowded[0], sums)


cdef double* start(array) except? NULL:
    cdef double[::1] flat = array.reshape(-1)
    return &flat[0] if flat.shape[0] else NULL


# ---- Panels

cdef inline Py_ssize_t whole_panels(Py_ssize_t rows) noexcept nogil:
    return (rows + PANEL_ROWS - 1) // PANEL_ROWS * PANEL_ROWS


cdef void pack(
    const floating* X, Py_ssize_t d, const int64_t* rows, Py_ssize_t length, double* panels
) noexcept nogil:
    cdef Py_ssize_t ahead = d * max(<Py_ssize_t>LANES64, PREFETCHED // d), first, a, i, _
    cdef vec64[MOST_LANES] square, shuffled
    cdef const floating* values
    cdef double* lanes
    for first from 0 <= first < length by LANES64:
        lanes = panels + first // PANEL_ROWS * PANEL_ROWS * d + first % PANEL_ROWS
        for a from 0 <= a < d by LANES64:
            for i in range(LANES64):
                values = X + rows[first + i] * d + a
                square[i] = load64_first(values, d - a)
                prefetch(values + ahead)
            for _ in range(lowest_bit(LANES64)):
                for i in range(LANES64 // 2):
                    shuffled[2 * i] = interleave_low(square[i], square[LANES64 // 2 + i])
                    shuffled[2 * i + 1] = interleave_high(square[i], square[LANES64 // 2 + i])
                for i in range(LANES64):
                    square[i] = shuffled[i]
            for i in range(LANES64):
                if a + i < d:
                    store64(lanes + (a + i) * PANEL_ROWS, square[i])


cdef inline void fill(vec64* vectors, int count, double value) noexcept nogil:
    cdef int i
    for i in range(count):
        vectors[i] = splat64(value)


# ---- The E-step

cdef void score(Densities model, Py_ssize_t length, Tile t) noexcept nogil:
    cdef Py_ssize_t d = t.d, c, row
    cdef double* triangle
    cdef double* panel
    cdef double* out
    if model.scales == NULL:
        for c in range(t.k):
            triangle = model.triangles + c % model.n_triangles * d * d
            for row from 0 <= row < length by PANEL_ROWS:
                panel, out = t.panels + row * d, t.shares + c * t.room + row
                whiten(panel, d, model.means + c * d, triangle, model.heights[c], out, NULL)
        return
    for row from 0 <= row < length by PANEL_ROWS:
        panel = t.panels + row * d
        if model.triangles != NULL:
            whiten(panel, d, model.centre, model.triangles, 0.0, t.picked, t.spare)
            panel = t.spare
        for c from 0 <= c <= t.k - GROUP by GROUP:
            score_diagonal(panel, d, &model, c, GROUP, t.shares + row, t.room)
        for c in range(t.k - t.k % GROUP, t.k):
            score_diagonal(panel, d, &model, c, 1, t.shares + row, t.room)


cdef inline void whiten(
    const double* panel, Py_ssize_t d, const double* origin, const double* triangle,
    double height, double* out, double* whitened,
) noexcept nogil:
    cdef vec64[MOST_VECTORS] lengths
    cdef Py_ssize_t j, v
    fill(lengths, VECTORS, 0)
    for j in range(d % GROUP):
        whiten_columns(panel, d, origin, triangle + j * d, j, 1, lengths, whitened)
    for j from d % GROUP <= j < d by GROUP:
        whiten_columns(panel, d, origin, triangle + j * d, j, GROUP, lengths, whitened)
    for v in range(VECTORS):
        store64(out + v * LANES64, height - 0.5 * lengths[v])


cdef inline void whiten_columns(
    const double* panel, Py_ssize_t d, const double* origin, const double* lines,
    Py_ssize_t first, int width, vec64* lengths, double* whitened,
) noexcept nogil:
    cdef vec64[MOST_SUMS] z
    cdef Py_ssize_t a, i
    fill(z, width * VECTORS, 0)
    for a in range(first + 1):
        add_column(panel, d, origin, lines, a, 0, width, z)
    if width == GROUP:  # spelled out, as GCC would not unroll a loop this large
        add_column(panel, d, origin, lines, first + 1, 1, GROUP, z)
        add_column(panel, d, origin, lines, first + 2, 2, GROUP, z)
        add_column(panel, d, origin, lines, first + 3, 3, GROUP, z)
    for i in range(width * VECTORS):
        lengths[i % VECTORS] += z[i] * z[i]
    if whitened != NULL:
        for i in range(width * VECTORS):
            store64(whitened + first * PANEL_ROWS + i * LANES64, z[i])


cdef inline void add_column(
    const double* panel, Py_ssize_t d, const double* origin, const double* lines, Py_ssize_t a,
    int first_line, int width, vec64* z,
) noexcept nogil:
    cdef vec64 offset
    cdef int j, v
    for v in range(VECTORS):
        offset = load64(panel + a * PANEL_ROWS + v * LANES64) - origin[a]
        for j in range(first_line, width):
            z[j * VECTORS + v] += offset * lines[j * d + a]


cdef inline void score_diagonal(
    const double* panel, Py_ssize_t d, const Densities* model, Py_ssize_t first, int width,
    double* shares, Py_ssize_t room,
) noexcept nogil:
    cdef vec64[MOST_SUMS] lengths
    cdef vec64 z
    cdef Py_ssize_t a, j, v
    cdef double mean, scale
    fill(lengths, width * VECTORS, 0)
    for a in range(d):
        for j in range(width):
            mean, scale = model.means[(first + j) * d + a], model.scales[(first + j) * d + a]
            for v in range(VECTORS):
                z = (load64(panel + a * PANEL_ROWS + v * LANES64) - mean) * scale
                lengths[j * VECTORS + v] += z * z
    for j in range(width):
        for v in range(VECTORS):
            z = model.heights[first + j] - 0.5 * lengths[j * VECTORS + v]
            store64(shares + (first + j) * room + v * LANES64, z)


cdef double normalise(Py_ssize_t length, Tile t) noexcept nogil:
    cdef vec64[MOST_VECTORS] peaks, labels, sums
    cdef vec64 zero = splat64(0), likelihood = zero, value, weight
    cdef Py_ssize_t row, c, v, lane
    cdef double* at
    for row from 0 <= row < length by PANEL_ROWS:
        fill(peaks, VECTORS, -INFINITY)
        fill(labels, VECTORS, 0)
        fill(sums, VECTORS, 0)
        for c in range(t.k):
            for v in range(VECTORS):
                value = load64(t.shares + c * t.room + row + v * LANES64)
                labels[v] = select64(less64(peaks[v], value), splat64(c), labels[v])
                peaks[v] = maximum64(value, peaks[v])
        for c in range(t.k):
            for v in range(VECTORS):
                at = t.shares + c * t.room + row + v * LANES64
                value = exp64(maximum64(load64(at) - peaks[v], splat64(-INFINITY)))
                store64(at, value)
                sums[v] += value
        for v in range(VECTORS):
            lane = row + v * LANES64
            value, weight = peaks[v] + logarithm(sums[v]), load64(t.weights + lane)
            store64(t.labels + lane, labels[v])
            store64(t.log_densities + lane, value)
            likelihood += select64(less64(zero, weight), weight * value, zero)
            sums[v] = splat64(1) / sums[v]
        for c in range(t.k):
            for v in range(VECTORS):
                at = t.shares + c * t.room + row + v * LANES64
                store64(at, load64(at) * sums[v])
    return total64(likelihood)


cdef inline vec64 logarithm(vec64 x) noexcept nogil:
    cdef vec64 halvings = splat64(0), series = splat64(0), large, t
    cdef int step, power, term
    for step in range(5):
        power = 16 >> step
        large = less64(splat64((1 << power) * M_SQRT1_2), x)
        x = select64(large, x * (1.0 / (1 << power)), x)
        halvings = select64(large, halvings + <double>power, halvings)
    t = (x - 1.0) / (x + 1.0)
    for term in range(LOG_TERMS):
        series = series * (t * t) + 2.0 / (2 * (LOG_TERMS - term) - 1)
    return series * t + halvings * M_LN2


# ---- The sums of the M-step

cdef void add_moments(
    const floating* X, Py_ssize_t n, const double* origins, Tile t, int64_t* rows,
    signed char* crowded, Moments moments,
) noexcept nogil:
    cdef Py_ssize_t d = t.d, work = 2 if moments.diagonal else (d + 5) // 2, c, a, taken, length
    cdef double* shares
    cdef double* panels
    for c in range(t.k):
        panels, shares, length = t.panels, t.shares + c * t.room, whole_panels(n)
        taken = weigh(shares, t.weights, length, moments.counts + c)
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
    double* shares, const double* weights, Py_ssize_t length, double* count
) noexcept nogil:
    cdef vec64 zero = splat64(0), least = splat64(NEGLIGIBLE_SHARE), sum_ = zero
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


cdef void add_squares(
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


cdef void centre(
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


cdef void add_products(const Tile* t, Py_ssize_t length, double* products) noexcept nogil:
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
