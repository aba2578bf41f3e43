# The best prefix of one run, for each criterion. See _kernels/tree/scan.py.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isnan, log1p, log2
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from fastml._ext.simd cimport LANES32, count_bits, lowest_bit
from fastml._ext.tree.layout cimport (
    CENTRE, ENTROPY, NEW_VALUE, POISSON, POSITIVES, REAL_SUMS, ROW_SHIFT, SECOND_CLASS, SHIFT, Bud,
    Scratch, Target, lanes_with, load_words,
)

cdef enum:
    BLOCK = 32
    CORNERS = 4
    STRETCHES = 64
    MIN_STRETCH = 12

cdef extern from *:
    const double SERIES_BELOW "1e-4"
    const int64_t ONE "INT64_C(1)"

# It holds the scan's result too: the `gain` and the `size` of the best prefix so far.
cdef struct Window:
    const uint32_t* entries
    int64_t length, shortest, longest, trend
    double bar, margin, min_weight, gain
    int64_t size


cdef inline double weight_of(const Target* target, int64_t row) noexcept nogil:
    return target.weights[row] if target.weights else 1.0


cdef inline bint may_end(const Window* window, int64_t size) noexcept nogil:
    cdef bint between_values = (size == window.length) | (window.entries[size] & NEW_VALUE)
    return between_values & (size >= window.shortest)


cdef inline void offer(Window* window, double gain, int64_t size) noexcept nogil:
    if gain > window.bar:
        window.bar, window.gain, window.size = gain + window.margin, gain, size


cdef inline Window scan_two_classes(
    Window window, const Bud* node, const double* sums, const double* table
) noexcept nogil:
    cdef int64_t n = node.stop - node.start, seconds = <int64_t>sums[1], count = 0
    cdef int64_t done, lane, labels, ends, size, added, last, inside
    cdef double least, loss
    for done from 0 <= done < window.longest by BLOCK:
        labels = ends = 0
        for lane from 0 <= lane < BLOCK by LANES32:
            labels |= lanes_with(load_words(window.entries + done + lane), SECOND_CLASS) << lane
            ends |= lanes_with(load_words(window.entries + done + lane + 1), NEW_VALUE) << lane
        size = min(BLOCK, window.longest - done)
        labels &= (ONE << size) - 1
        ends |= ONE << min(window.length - done - 1, BLOCK)
        ends &= (ONE << size) - 1 & -(ONE << min(max(window.shortest - done - 1, 0), BLOCK))
        ends &= ~(ends << 1 & ends >> 1 & ~(labels ^ labels >> 1))
        added = count_bits(labels)
        if count_bits(ends) > CORNERS and done > 0 and done + size < n:
            least = min(
                two_class_loss(done, count, n, seconds, table),
                two_class_loss(done + added, count + added, n, seconds, table),
                two_class_loss(done + size - added, count, n, seconds, table),
                two_class_loss(done + size, count + added, n, seconds, table),
            )
            if node.loss - least <= window.bar:
                ends = 0
        while ends:
            last = lowest_bit(ends)
            inside = count + count_bits(labels & (2 * ONE << last) - 1)
            loss = two_class_loss(done + last + 1, inside, n, seconds, table)
            offer(&window, node.loss - loss, done + last + 1)
            ends &= ends - 1
        count += added
    return window


cdef inline double two_class_loss(
    int64_t size, int64_t inside, int64_t n, int64_t seconds, const double* table
) noexcept nogil:
    cdef int64_t rest = n - size, outside = seconds - inside
    cdef double prefix, mixed
    if table:
        prefix = table[size] - table[inside] - table[size - inside]
        return prefix + (table[rest] - table[outside] - table[rest - outside])
    mixed = <double>(inside * (size - inside)) * rest + <double>(outside * (rest - outside)) * size
    return 2 * mixed / (size * rest)


cdef inline Window scan_class_counts(
    Window window, const Bud* node, int64_t n_present, const Target* target, Scratch* scratch
) noexcept nogil:
    cdef int32_t* inside = scratch.classes[1]
    cdef const int32_t* totals = scratch.classes[2]
    cdef const double* steps = target.steps
    cdef int64_t n = node.stop - node.start, done = 0, first, i, k, label, count
    cdef bint skips = n >= STRETCHES * MIN_STRETCH and target.small_labels != NULL
    cdef double gain = 0, skipped
    for k in range(n_present):
        inside[scratch.classes[0][k]] = 0
    while done < window.longest:
        first, done = done, min(done + (min(n // STRETCHES, 255) if skips else n), window.longest)
        if skips:
            skipped = skip(window.entries, first, done, node, window.bar, target, inside, totals)
            if not isnan(skipped):
                gain = skipped
                continue
        for i in range(first, done):
            label = target.labels[window.entries[i] >> ROW_SHIFT]
            count = inside[label]
            inside[label] = count + 1
            gain += steps[count] - steps[totals[label] - 1 - count] - (steps[i] - steps[n - 1 - i])
            if gain > window.bar and may_end(&window, i + 1):
                offer(&window, gain, i + 1)
    return window


cdef inline double skip(
    const uint32_t* entries,
    int64_t first,
    int64_t stop,
    const Bud* node,
    double bar,
    const Target* target,
    int32_t* inside,
    const int32_t* totals,
) noexcept nogil:
    cdef const double* table = target.table
    cdef uint64_t both = 0, high = 0, low, one, label
    cdef int64_t i, c, count
    cdef double before = table[first], through = table[stop]
    cdef double behind = table[node.stop - node.start - stop]
    for i in range(first, stop):
        label = target.small_labels[entries[i] >> ROW_SHIFT]
        one = <uint64_t>1 << 8 * (label & 7)
        both += one
        high += one & -(label >> 3)
    low = both - high
    for c in range(target.n_sums):
        count = inside[c] + ((high if c >> 3 else low) >> 8 * (c & 7) & 255)
        before -= table[inside[c]]
        through -= table[count]
        behind -= table[totals[c] - count]
    if node.loss - before - behind > bar:
        return NAN
    for c in range(target.n_sums):
        inside[c] += (high if c >> 3 else low) >> 8 * (c & 7) & 255
    return node.loss - through - behind


cdef inline Window scan_two_weights(
    Window window, const Bud* node, const double* sums, const Target* target
) noexcept nogil:
    cdef double weight = 0, seconds = 0, inverse = 1 / node.weight, added, share, rest, excess
    cdef int64_t i
    for i in range(window.longest):
        added = target.signed_weights[window.entries[i] >> ROW_SHIFT]
        weight += fabs(added)
        seconds += (added + fabs(added)) / 2
        share, rest = weight * inverse, node.weight - weight
        excess = seconds - share * sums[1]
        if 2 * excess * excess < window.bar * share * rest:
            continue
        if may_end(&window, i + 1) and heavy_enough(weight, rest, &window):
            offer(&window, quotient(2 * excess * excess, share * rest), i + 1)
    return window


cdef inline Window scan_class_weights(
    Window window,
    const Bud* node,
    const double* sums,
    int64_t n_present,
    const Target* target,
    int64_t n_targets,
    Scratch* scratch,
) noexcept nogil:
    cdef const int32_t* present = scratch.classes[0]
    cdef double* inside = scratch.class_sums[0]
    cdef const double* scales = scratch.class_sums[1]
    cdef double* stale = scratch.class_sums[2]
    cdef double* terms = scratch.class_sums[3]
    cdef double whole = 0, weight = 0, square = 0, cross = 0, inverse = 1 / node.weight
    cdef int32_t* changed = scratch.classes[1]
    cdef double all_terms = 0, rounding, added, scaled, share, rest, gain, term
    cdef int64_t n_changed = 0, i, k, c, row, label
    cdef bint entropy = target.criterion == ENTROPY
    for k in range(n_present):
        c = present[k]
        inside[c] = stale[c] = terms[c] = 0
        whole += scales[c] * sums[c] * sums[c]
    rounding = 4 * DBL_EPSILON * (window.length * n_targets + n_present) * whole
    for i in range(window.longest):
        row = window.entries[i] >> ROW_SHIFT
        added = weight_of(target, row)
        for k in range(n_targets):
            label = target.labels[row * n_targets + k]
            scaled = scales[label] * added
            square += scaled * (2 * inside[label] + added)
            cross += scaled * sums[label]
            inside[label] += added
            if entropy and not stale[label]:
                stale[label], changed[n_changed] = 1, label
                n_changed += 1
        weight += added
        share, rest = weight * inverse, node.weight - weight
        if square + share * (share * whole - 2 * cross) + rounding < window.bar * share * rest:
            continue
        if may_end(&window, i + 1) and heavy_enough(weight, rest, &window):
            if window.trend and against(
                inside[1] / weight, (sums[1] - inside[1]) / rest, &window, node
            ):
                continue
            gain = 0
            if entropy:
                for k in range(n_changed):
                    c = changed[k]
                    term = information(inside[c], sums[c])
                    all_terms += term - terms[c]
                    stale[c], terms[c] = 0, term
                gain, n_changed = n_targets * information(weight, node.weight) - all_terms, 0
            else:
                for k in range(n_present):
                    c = present[k]
                    gain += (inside[c] - share * sums[c]) * (inside[c] - share * sums[c])
                gain = quotient(gain, share * rest)
            offer(&window, gain, i + 1)
    return window


cdef inline Window scan_means(
    Window window,
    const Bud* node,
    const double* sums,
    const Target* target,
    int64_t n_targets,
    Scratch* scratch,
) noexcept nogil:
    cdef bint poisson = target.criterion == POISSON
    cdef double* excess = scratch.class_sums[0]
    cdef double* positives = scratch.class_sums[1]
    cdef double* scales = scratch.class_sums[2]
    cdef double weight = 0, inverse = 1 / node.weight
    cdef double y, added, so_far, square, rest, spread, mean, gain
    cdef int64_t i, k, row, own
    for k in range(n_targets):
        excess[k], positives[k], scales[k] = 0, 0, 1 / mean_of(sums, k) if poisson else 1.0
    for i in range(window.longest):
        row = window.entries[i] >> ROW_SHIFT
        added, square = weight_of(target, row), 0
        for k in range(n_targets):
            y, own = target.y[row * n_targets + k], REAL_SUMS * k
            so_far = excess[k] + added * (y - sums[own + CENTRE] - sums[own + SHIFT])
            square += scales[k] * so_far * so_far
            if poisson:
                positives[k] += y > 0
            excess[k] = so_far
        weight += added
        rest = node.weight - weight
        spread = weight * inverse * rest
        if square < window.bar * spread:
            continue
        if may_end(&window, i + 1) and heavy_enough(weight, rest, &window):
            mean = mean_of(sums, 0)
            if window.trend and against(
                mean + excess[0] / weight, mean - excess[0] / rest, &window, node
            ):
                continue
            if poisson:
                gain = poisson_gain(weight, rest, sums, n_targets, excess, positives)
            else:
                gain = quotient(square, spread)
            offer(&window, gain, i + 1)
    return window


cdef inline double poisson_gain(
    double weight,
    double rest,
    const double* sums,
    int64_t n_targets,
    const double* excess,
    const double* positives,
) noexcept nogil:
    cdef double gain = 0, mean
    cdef int64_t k
    for k in range(n_targets):
        if not 0 < positives[k] < sums[REAL_SUMS * k + POSITIVES]:
            return -INFINITY
        mean = mean_of(sums, k)
        gain += divergence(mean * weight, excess[k]) + divergence(mean * rest, -excess[k])
    return gain


cdef inline double mean_of(const double* sums, int64_t k) noexcept nogil:
    return sums[REAL_SUMS * k + CENTRE] + sums[REAL_SUMS * k + SHIFT]


cdef inline bint heavy_enough(double weight, double rest, const Window* window) noexcept nogil:
    return min(weight, max(rest, 0.0)) >= window.min_weight


cdef inline bint against(
    double prefix, double rest, const Window* window, const Bud* node
) noexcept nogil:
    if window.trend > 0:
        return not node.lower <= prefix <= rest <= node.upper
    return not node.lower <= rest <= prefix <= node.upper


cdef inline double quotient(double numerator, double denominator) noexcept nogil:
    return numerator / denominator if denominator > 0 else 0.0


cdef inline double surprise(double part, double whole) noexcept nogil:
    cdef double share = part / whole
    return -part * log2(share) if share > 0 else 0.0


cdef inline double information(double part, double whole) noexcept nogil:
    return surprise(part, whole) + surprise(whole - part, whole)


cdef inline double divergence(double expected, double excess) noexcept nogil:
    cdef double ratio = quotient(excess, expected)
    if fabs(ratio) < SERIES_BELOW:
        return excess * ratio * (1.0 / 2 - ratio * (1.0 / 6 - ratio / 12))
    return (expected + excess) * log1p(ratio) - excess if ratio > -1 else expected
