# The best prefix of one run, for each criterion. See _kernels/tree/scan.py.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isnan, log1p, log2
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from fastml._ext.simd cimport LANES32, count_bits, lowest_bit
from fastml._ext.tree.layout cimport (
    CENTRE, NEW_VALUE, POSITIVES, REAL_SUMS, ROW_SHIFT, SECOND_CLASS, SHIFT,
    NodeRecord, SplitWorkspace, TreeTarget, lanes_with, load_words,
)

cdef enum:
    BLOCK = 32
    CORNERS = 4
    N_SEGMENTS = 64
    MIN_SEGMENT = 12

cdef extern from *:
    const double SERIES_BELOW "1e-4"
    const int64_t ONE "INT64_C(1)"

# It holds the scan's result too: the `gain` and the `size` of the best prefix so far.
cdef struct ScanWindow:
    const uint32_t* entries
    int64_t length, shortest, longest, direction
    double gain_to_beat, margin, min_weight, gain
    int64_t size


cdef inline double weight_of(const TreeTarget* target, int64_t row) noexcept nogil:
    return target.weights[row] if target.weights else 1.0


cdef inline bint is_candidate(const ScanWindow* window, int64_t size) noexcept nogil:
    cdef bint between_values = (size == window.length) | (window.entries[size] & NEW_VALUE)
    return between_values & (size >= window.shortest)


cdef inline int64_t candidates(const ScanWindow* window, int64_t done) noexcept nogil:
    cdef int64_t ends = ONE << min(window.length - done - 1, BLOCK), lane
    for lane from 0 <= lane < BLOCK by LANES32:
        ends |= lanes_with(load_words(window.entries + done + lane + 1), NEW_VALUE) << lane
    ends &= (ONE << min(window.longest - done, BLOCK)) - 1
    return ends & -(ONE << min(max(window.shortest - done - 1, 0), BLOCK))


cdef inline void update_best(ScanWindow* window, double gain, int64_t size) noexcept nogil:
    if gain > window.gain_to_beat:
        window.gain_to_beat, window.gain, window.size = gain + window.margin, gain, size


cdef inline ScanWindow scan_two_classes(
    ScanWindow window, const NodeRecord* node, const double* sums, const double* xlogx
) noexcept nogil:
    cdef int64_t n = node.stop - node.start, second_class = <int64_t>sums[1], count = 0
    cdef int64_t done, lane, labels, ends, size, added, last, in_prefix
    cdef double min_loss, loss
    for done from 0 <= done < window.longest by BLOCK:
        labels, ends = 0, candidates(&window, done)
        for lane from 0 <= lane < BLOCK by LANES32:
            labels |= lanes_with(load_words(window.entries + done + lane), SECOND_CLASS) << lane
        size = min(BLOCK, window.longest - done)
        labels &= (ONE << size) - 1
        ends &= ~(ends << 1 & ends >> 1 & ~(labels ^ labels >> 1))
        added = count_bits(labels)
        if count_bits(ends) > CORNERS and done > 0 and done + size < n:
            min_loss = min(
                two_class_loss(done, count, n, second_class, xlogx),
                two_class_loss(done + added, count + added, n, second_class, xlogx),
                two_class_loss(done + size - added, count, n, second_class, xlogx),
                two_class_loss(done + size, count + added, n, second_class, xlogx),
            )
            if node.loss - min_loss <= window.gain_to_beat:
                ends = 0
        while ends:
            last = lowest_bit(ends)
            in_prefix = count + count_bits(labels & (2 * ONE << last) - 1)
            loss = two_class_loss(done + last + 1, in_prefix, n, second_class, xlogx)
            update_best(&window, node.loss - loss, done + last + 1)
            ends &= ends - 1
        count += added
    return window


cdef inline double two_class_loss(
    int64_t size, int64_t in_prefix, int64_t n, int64_t second_class, const double* xlogx
) noexcept nogil:
    cdef int64_t rest = n - size, in_rest = second_class - in_prefix
    cdef double prefix, impure
    if xlogx:
        prefix = xlogx[size] - xlogx[in_prefix] - xlogx[size - in_prefix]
        return prefix + (xlogx[rest] - xlogx[in_rest] - xlogx[rest - in_rest])
    impure = (
        <double>(in_prefix * (size - in_prefix)) * rest
        + <double>(in_rest * (rest - in_rest)) * size
    )
    return 2 * impure / (size * rest)


cdef inline ScanWindow scan_class_counts(
    ScanWindow window,
    const NodeRecord* node,
    int64_t n_present,
    const TreeTarget* target,
    SplitWorkspace* scratch,
) noexcept nogil:
    cdef int32_t* in_prefix = scratch.classes[1]
    cdef const int32_t* totals = scratch.classes[2]
    cdef const double* xlogx_steps = target.xlogx_steps
    cdef int64_t n = node.stop - node.start, done = 0, first, i, k, label, count
    cdef bint skips = n >= N_SEGMENTS * MIN_SEGMENT and target.small_labels != NULL
    cdef double gain = 0, skipped
    for k in range(n_present):
        in_prefix[scratch.classes[0][k]] = 0
    while done < window.longest:
        first, done = done, min(done + (min(n // N_SEGMENTS, 255) if skips else n), window.longest)
        if skips:
            skipped = skip_segment(
                window.entries, first, done, node, window.gain_to_beat, target, in_prefix, totals
            )
            if not isnan(skipped):
                gain = skipped
                continue
        for i in range(first, done):
            label = target.labels[window.entries[i] >> ROW_SHIFT]
            count = in_prefix[label]
            in_prefix[label] = count + 1
            gain += (
                xlogx_steps[count] - xlogx_steps[totals[label] - 1 - count]
                - (xlogx_steps[i] - xlogx_steps[n - 1 - i])
            )
            if gain > window.gain_to_beat and is_candidate(&window, i + 1):
                update_best(&window, gain, i + 1)
    return window


cdef inline double skip_segment(
    const uint32_t* entries,
    int64_t first,
    int64_t stop,
    const NodeRecord* node,
    double gain_to_beat,
    const TreeTarget* target,
    int32_t* in_prefix,
    const int32_t* totals,
) noexcept nogil:
    cdef const double* xlogx = target.xlogx
    cdef uint64_t both = 0, high = 0, low, one, label
    cdef int64_t i, c, count
    cdef double before = xlogx[first], through = xlogx[stop]
    cdef double behind = xlogx[node.stop - node.start - stop]
    for i in range(first, stop):
        label = target.small_labels[entries[i] >> ROW_SHIFT]
        one = <uint64_t>1 << 8 * (label & 7)
        both += one
        high += one & -(label >> 3)
    low = both - high
    for c in range(target.n_sums):
        count = in_prefix[c] + ((high if c >> 3 else low) >> 8 * (c & 7) & 255)
        before -= xlogx[in_prefix[c]]
        through -= xlogx[count]
        behind -= xlogx[totals[c] - count]
    if node.loss - before - behind > gain_to_beat:
        return NAN
    for c in range(target.n_sums):
        in_prefix[c] += (high if c >> 3 else low) >> 8 * (c & 7) & 255
    return node.loss - through - behind


cdef inline ScanWindow scan_two_weights(
    ScanWindow window, const NodeRecord* node, const double* sums, const TreeTarget* target
) noexcept nogil:
    cdef double weight = 0, second_class = 0, inverse = 1 / node.weight, added, share, rest, excess
    cdef int64_t done, ends, i
    cdef bint may_win
    for done from 0 <= done < window.longest by BLOCK:
        ends = candidates(&window, done)
        for i in range(done, min(done + BLOCK, window.longest)):
            added = target.signed_weights[window.entries[i] >> ROW_SHIFT]
            weight += fabs(added)
            second_class += (added + fabs(added)) / 2
            if not ends:
                continue
            share, rest = weight * inverse, node.weight - weight
            excess = second_class - share * sums[1]
            may_win = 2 * excess * excess >= window.gain_to_beat * share * rest
            if may_win & ends >> i - done and meets_min_weight(weight, rest, &window):
                update_best(&window, quotient(2 * excess * excess, share * rest), i + 1)
    return window


cdef inline ScanWindow scan_class_weights(
    ScanWindow window,
    const NodeRecord* node,
    const double* sums,
    int64_t n_present,
    const TreeTarget* target,
    int64_t n_targets,
    bint entropy,
    SplitWorkspace* scratch,
) noexcept nogil:
    cdef const int32_t* present = scratch.classes[0]
    cdef double* in_prefix = scratch.class_sums[0]
    cdef const double* scales = scratch.class_sums[1]
    cdef double* stale = scratch.class_sums[2]
    cdef double* terms = scratch.class_sums[3]
    cdef double whole = 0, weight = 0, square = 0, cross = 0, inverse = 1 / node.weight
    cdef int32_t* changed = scratch.classes[1]
    cdef double all_terms = 0, rounding, added, scaled, share, rest, bound, gain, term
    cdef bint may_win
    cdef int64_t n_changed = 0, done, ends, i, k, c, row, label
    for k in range(n_present):
        c = present[k]
        in_prefix[c] = stale[c] = terms[c] = 0
        whole += scales[c] * sums[c] * sums[c]
    rounding = 4 * DBL_EPSILON * (window.length * n_targets + n_present) * whole
    for done from 0 <= done < window.longest by BLOCK:
        ends = candidates(&window, done)
        for i in range(done, min(done + BLOCK, window.longest)):
            row = window.entries[i] >> ROW_SHIFT
            added = weight_of(target, row)
            for k in range(n_targets):
                label = target.labels[row * n_targets + k]
                scaled = scales[label] * added
                square += scaled * (2 * in_prefix[label] + added)
                cross += scaled * sums[label]
                in_prefix[label] += added
                if entropy and not stale[label]:
                    stale[label], changed[n_changed] = 1, label
                    n_changed += 1
            weight += added
            if not ends:
                continue
            share, rest = weight * inverse, node.weight - weight
            bound = square + share * (share * whole - 2 * cross) + rounding
            may_win = bound >= window.gain_to_beat * share * rest
            if may_win & ends >> i - done and meets_min_weight(weight, rest, &window):
                if window.direction and violates_monotonic(
                    in_prefix[1] / weight, (sums[1] - in_prefix[1]) / rest, &window, node
                ):
                    continue
                gain = 0
                if entropy:
                    for k in range(n_changed):
                        c = changed[k]
                        term = binary_entropy(in_prefix[c], sums[c])
                        all_terms += term - terms[c]
                        stale[c], terms[c] = 0, term
                    gain = n_targets * binary_entropy(weight, node.weight) - all_terms
                    n_changed = 0
                else:
                    for k in range(n_present):
                        c = present[k]
                        term = in_prefix[c] - share * sums[c]
                        gain += term * term
                    gain = quotient(gain, share * rest)
                update_best(&window, gain, i + 1)
    return window


cdef inline ScanWindow scan_means(
    ScanWindow window,
    const NodeRecord* node,
    const double* sums,
    const TreeTarget* target,
    int64_t n_targets,
    bint poisson,
    SplitWorkspace* scratch,
) noexcept nogil:
    cdef bint may_win
    cdef double* excess = scratch.class_sums[0]
    cdef double* positives = scratch.class_sums[1]
    cdef double* scales = scratch.class_sums[2]
    cdef double weight = 0, inverse = 1 / node.weight
    cdef double centre = sums[CENTRE], shift = sums[SHIFT], total = node.weight  # kept in registers
    cdef double y, error, added, so_far, square, rest, spread, mean, gain
    cdef int64_t done, ends, i, k, row, own
    for k in range(n_targets):
        excess[k], positives[k], scales[k] = 0, 0, 1 / mean_of(sums, k) if poisson else 1.0
    for done from 0 <= done < window.longest by BLOCK:
        ends = candidates(&window, done)
        for i in range(done, min(done + BLOCK, window.longest)):
            row = window.entries[i] >> ROW_SHIFT
            added, square = weight_of(target, row), 0
            for k in range(n_targets):
                y, own = target.y[row * n_targets + k], REAL_SUMS * k
                error = y - sums[own + CENTRE] - sums[own + SHIFT] if k else y - centre - shift
                so_far = excess[k] + added * error
                square += (scales[k] if poisson else 1) * so_far * so_far
                if poisson:
                    positives[k] += y > 0
                excess[k] = so_far
            weight += added
            if not ends:
                continue
            rest = total - weight
            spread = weight * inverse * rest
            may_win = square >= window.gain_to_beat * spread
            if may_win & ends >> i - done and meets_min_weight(weight, rest, &window):
                mean = mean_of(sums, 0)
                if window.direction and violates_monotonic(
                    mean + excess[0] / weight, mean - excess[0] / rest, &window, node
                ):
                    continue
                if poisson:
                    gain = poisson_gain(weight, rest, sums, n_targets, excess, positives)
                else:
                    gain = quotient(square, spread)
                update_best(&window, gain, i + 1)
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
        gain += (
            poisson_divergence(mean * weight, excess[k])
            + poisson_divergence(mean * rest, -excess[k])
        )
    return gain


cdef inline double mean_of(const double* sums, int64_t k) noexcept nogil:
    return sums[REAL_SUMS * k + CENTRE] + sums[REAL_SUMS * k + SHIFT]


cdef inline bint meets_min_weight(
    double weight, double rest, const ScanWindow* window
) noexcept nogil:
    return min(weight, max(rest, 0.0)) >= window.min_weight


cdef inline bint violates_monotonic(
    double prefix, double rest, const ScanWindow* window, const NodeRecord* node
) noexcept nogil:
    if window.direction > 0:
        return not node.lower <= prefix <= rest <= node.upper
    return not node.lower <= rest <= prefix <= node.upper


cdef inline double quotient(double numerator, double denominator) noexcept nogil:
    return numerator / denominator if denominator > 0 else 0.0


cdef inline double entropy_term(double part, double whole) noexcept nogil:
    cdef double share = part / whole
    return -part * log2(share) if share > 0 else 0.0


cdef inline double binary_entropy(double part, double whole) noexcept nogil:
    return entropy_term(part, whole) + entropy_term(whole - part, whole)


cdef inline double poisson_divergence(double expected, double excess) noexcept nogil:
    cdef double ratio = quotient(excess, expected)
    if fabs(ratio) < SERIES_BELOW:
        return excess * ratio * (1.0 / 2 - ratio * (1.0 / 6 - ratio / 12))
    return (expected + excess) * log1p(ratio) - excess if ratio > -1 else expected
