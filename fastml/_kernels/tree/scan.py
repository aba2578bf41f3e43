"""Find the best prefix of one run, for each criterion, at a constant cost for each row.

Every scan tries the prefixes of `shortest` to `longest` rows that end between two distinct values.
It returns the greatest gain above `gain_to_beat` with its prefix's length, or a length of zero.
After each improvement, `gain_to_beat` becomes that gain plus `margin`, whose sign decides which of
two tied prefixes wins. A prefix is skipped only where a bound shows that it cannot win. The gains
of several targets add up. The entries must be followed by PADDING more, for vectors to read.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import LANES32, bits, count_bits, item, load, lowest_bit
from fastml._layouts.tree import (
    CENTRE,
    ENTROPY,
    GINI_WEIGHTS,
    NEW_VALUE,
    POISSON,
    POSITIVES,
    REAL_SUMS,
    ROW_SHIFT,
    SECOND_CLASS,
    SHIFT,
    SplitWorkspace,
    TreeTarget,
)
from fastml._typing import Array

BLOCK = 32  # entries whose flags are read as one word
CORNERS = 4  # a block with more candidates than these is bounded before it is searched
# A node is cut into so many segments of at least so many rows. Longer segments can rarely be
# skipped, and shorter ones do not repay the test.
N_SEGMENTS, MIN_SEGMENT = 64, 12
EPSILON = 2.0**-52
BITS_PER_NAT = 1 / math.log(2)
SERIES_BELOW = 1e-4  # below this ratio, a three-term series is more exact than the formula

as_int64: Any = np.int64  # Numba's `int` keeps a shorter or unsigned type as it is


class ScanWindow(NamedTuple):
    """The part of a run to search, and what a prefix must achieve."""

    start: int
    length: int
    shortest: int
    longest: int
    gain_to_beat: float
    margin: float
    min_weight: float
    direction: int  # the required sign of the rest's value minus the prefix's; 0 if it is free


@inline
def row_at(entries: Array, index: int) -> Any:
    return as_int64(item(entries, index)) >> ROW_SHIFT


@inline
def weight_of(weights: Array, row: int) -> Any:
    return item(weights, row) if len(weights) else 1.0


@inline
def count_targets(target: TreeTarget) -> int:
    return (target.columns + (1,))[0]


@inline
def is_candidate(entries: Array, window: ScanWindow, size: int) -> Any:
    """Return whether the first `size` entries are long enough, and end between two values."""
    between_values = (size == window.length) | (item(entries, window.start + size) & NEW_VALUE != 0)
    return between_values & (size >= window.shortest)


@inline
def _candidates(entries: Array, window: ScanWindow, done: int) -> Any:
    """Return a bit for each entry of the block at `done`: whether a candidate ends with it.

    A block of equal values has none, so its rows are only added up. In other blocks a scan tests
    the bit together with its bound, since two branches would be mispredicted far more often.
    """
    ends = 1 << min(window.length - done - 1, BLOCK)
    for lane in range(0, BLOCK, LANES32):
        ends |= bits((load(entries, window.start + done + lane + 1) & NEW_VALUE) != 0) << lane
    ends &= (1 << min(window.longest - done, BLOCK)) - 1
    return ends & -1 << min(max(window.shortest - done - 1, 0), BLOCK)


@inline
def scan_two_classes(
    entries: Array, window: ScanWindow, node: Any, sums: Array, target: TreeTarget
) -> tuple[float, int]:
    """Scan unweighted rows of two classes, counting the labels of 32 entries at a time.

    The gain is convex in the prefix's class counts. So no prefix that ends among rows of one class
    is best (Fayyad and Irani, 1992), and none within a block beats the four corners of the box that
    the block's counts span.
    """
    n, second_class, xlogx = node.stop - node.start, int(sums[1]), target.xlogx
    gain_to_beat, best, best_size, count = window.gain_to_beat, 0.0, 0, as_int64(0)
    for done in range(0, window.longest, BLOCK):
        labels, ends = 0, _candidates(entries, window, done)
        for lane in range(0, BLOCK, LANES32):
            at = window.start + done + lane
            labels |= bits((load(entries, at) & SECOND_CLASS) != 0) << lane
        size = min(BLOCK, window.longest - done)
        labels &= (1 << size) - 1
        ends &= ~(ends << 1 & ends >> 1 & ~(labels ^ labels >> 1))
        added = count_bits(labels)
        if count_bits(ends) > CORNERS and done > 0 and done + size < n:
            min_loss = min(
                _two_class_loss(done, count, n, second_class, xlogx),
                _two_class_loss(done + added, count + added, n, second_class, xlogx),
                _two_class_loss(done + size - added, count, n, second_class, xlogx),
                _two_class_loss(done + size, count + added, n, second_class, xlogx),
            )
            if node.loss - min_loss <= gain_to_beat:
                ends = 0
        while ends:
            last = lowest_bit(ends)
            in_prefix = count + count_bits(labels & (2 << last) - 1)
            gain = node.loss - _two_class_loss(done + last + 1, in_prefix, n, second_class, xlogx)
            if gain > gain_to_beat:
                gain_to_beat, best, best_size = gain + window.margin, gain, done + last + 1
            ends &= ends - 1
        count += added
    return best, best_size


@inline
def _two_class_loss(size: int, in_prefix: int, n: int, second_class: int, xlogx: Array) -> Any:
    """Return both sides' loss, if `in_prefix` of the first `size` rows are of class two."""
    rest, in_rest = n - size, second_class - in_prefix
    if len(xlogx):
        prefix = item(xlogx, size) - item(xlogx, in_prefix) - item(xlogx, size - in_prefix)
        return prefix + (item(xlogx, rest) - item(xlogx, in_rest) - item(xlogx, rest - in_rest))
    impure = float(in_prefix * (size - in_prefix)) * rest + float(in_rest * (rest - in_rest)) * size
    return 2 * impure / (size * rest)


@inline
def scan_class_counts(
    entries: Array,
    window: ScanWindow,
    node: Any,
    n_present: int,
    target: TreeTarget,
    scratch: SplitWorkspace,
) -> tuple[float, int]:
    """Scan unweighted rows for entropy. Each row changes four n log n terms, read from a table.

    In a large node with up to 16 classes, each segment of rows is first only counted, and is
    skipped if no split within it can win.
    """
    in_prefix, totals, xlogx_steps = scratch.classes[1], scratch.classes[2], target.xlogx_steps
    for k in range(n_present):
        in_prefix[np.uint64(scratch.classes[0, k])] = 0
    n, gain_to_beat, best, best_size, gain = (
        node.stop - node.start,
        window.gain_to_beat,
        0.0,
        0,
        0.0,
    )
    done = as_int64(0)
    skips = n >= N_SEGMENTS * MIN_SEGMENT and len(target.small_labels) > 0
    while done < window.longest:
        first, done = done, min(done + (min(n // N_SEGMENTS, 255) if skips else n), window.longest)
        if skips:
            skipped = _skip_segment(
                entries, window.start, first, done, node, gain_to_beat, target, in_prefix, totals
            )
            if not np.isnan(skipped):
                gain = skipped
                continue
        for i in range(first, done):
            label = np.uint32(item(target.labels, row_at(entries, window.start + i)))
            count = as_int64(in_prefix[label])
            in_prefix[label] = count + 1
            within_class = item(xlogx_steps, count) - item(xlogx_steps, totals[label] - 1 - count)
            gain += within_class - (item(xlogx_steps, i) - item(xlogx_steps, n - 1 - i))
            if gain > gain_to_beat and is_candidate(entries, window, i + 1):
                gain_to_beat, best, best_size = gain + window.margin, gain, i + 1
    return best, best_size


@inline
def _skip_segment(
    entries: Array,
    start: int,
    first: int,
    stop: int,
    node: Any,
    gain_to_beat: float,
    target: TreeTarget,
    in_prefix: Array,
    totals: Array,
) -> Any:
    """Try to skip the entries from `first` to `stop`, and return NaN if they must be searched.

    Otherwise add their class counts to `in_prefix`, and return the gain of the prefix that ends at
    `stop`. More rows never lower a loss, so no split within the segment loses less than the rows on
    either side of it do. The counts are kept in the bytes of two words, because counting in memory
    would make each row wait for the last.
    """
    both = high = 0
    for i in range(first, stop):
        label = as_int64(item(target.small_labels, row_at(entries, start + i)))
        one = 1 << 8 * (label & 7)
        both += one
        high += one & -(label >> 3)
    xlogx, low = target.xlogx, both - high
    before, through = item(xlogx, first), item(xlogx, stop)
    behind = item(xlogx, node.stop - node.start - stop)
    for c in range(len(in_prefix)):
        count = in_prefix[c] + ((high if c >> 3 else low) >> 8 * (c & 7) & 255)
        before -= item(xlogx, in_prefix[c])
        through -= item(xlogx, count)
        behind -= item(xlogx, totals[c] - count)
    if node.loss - before - behind > gain_to_beat:
        return np.nan
    for c in range(len(in_prefix)):
        in_prefix[c] += (high if c >> 3 else low) >> 8 * (c & 7) & 255
    return node.loss - through - behind


@inline
def scan_two_weights(
    entries: Array, window: ScanWindow, node: Any, sums: Array, target: TreeTarget
) -> tuple[float, int]:
    """Scan two weighted classes for Gini, as in a forest. A weight's sign gives the row's class."""
    gain_to_beat, best, best_size, inverse = window.gain_to_beat, 0.0, 0, 1 / node.weight
    weight, second_class, all_second_class = 0.0, 0.0, sums[1]
    for done in range(0, window.longest, BLOCK):
        ends = _candidates(entries, window, done)
        for i in range(done, min(done + BLOCK, window.longest)):
            added = item(target.signed_weights, row_at(entries, window.start + i))
            weight += abs(added)
            second_class += (added + abs(added)) / 2
            if not ends:
                continue
            share, rest = weight * inverse, node.weight - weight
            excess = second_class - share * all_second_class
            may_win = 2 * excess * excess >= gain_to_beat * share * rest
            if may_win & ends >> i - done and meets_min_weight(weight, rest, window):
                gain = quotient(2 * excess * excess, share * rest)
                if gain > gain_to_beat:
                    gain_to_beat, best, best_size = gain + window.margin, gain, i + 1
    return best, best_size


@inline
def scan_class_weights(
    entries: Array,
    window: ScanWindow,
    node: Any,
    sums: Array,
    n_present: int,
    target: TreeTarget,
    scratch: Any,
) -> tuple[float, int]:
    """Scan classes with any weights and any number of targets, for Gini or entropy.

    A running chi-square screens the prefixes: it equals the Gini gain, and bounds the information
    gain from above. The few prefixes that pass are measured from their class weights.
    """
    present, lines = scratch.classes[0, :n_present], scratch.class_sums
    in_prefix, scales, stale, terms = lines[0], lines[1], lines[2], lines[3]
    whole, n_targets = 0.0, count_targets(target)
    for k in range(n_present):
        c = np.uint32(present[k])
        in_prefix[c] = stale[c] = terms[c] = 0
        whole += scales[c] * sums[c] * sums[c]
    rounding = 4 * EPSILON * (window.length * n_targets + n_present) * whole
    gain_to_beat, best, best_size, inverse = window.gain_to_beat, 0.0, 0, 1 / node.weight
    weight = square = cross = all_terms = 0.0
    # Where the type rules entropy out, no call of a logarithm drives the sums out of registers.
    entropy = len(target.scan) != GINI_WEIGHTS and target.criterion == ENTROPY
    changed, n_changed = scratch.classes[1], 0
    for done in range(0, window.longest, BLOCK):
        ends = _candidates(entries, window, done)
        for i in range(done, min(done + BLOCK, window.longest)):
            row = row_at(entries, window.start + i)
            added = weight_of(target.weights, row)
            for k in range(n_targets):
                label = np.uint32(item(target.labels, row * n_targets + k))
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
            may_win = bound >= gain_to_beat * share * rest
            if may_win & ends >> i - done and meets_min_weight(weight, rest, window):
                if window.direction and violates_monotonic(
                    in_prefix[1] / weight, (sums[1] - in_prefix[1]) / rest, window, node
                ):
                    continue
                gain = 0.0
                if entropy:
                    for k in range(n_changed):
                        c = np.uint32(changed[k])
                        term = binary_entropy(in_prefix[c], sums[c])
                        all_terms += term - terms[c]
                        stale[c], terms[c] = 0, term
                    gain, n_changed = n_targets * binary_entropy(weight, node.weight) - all_terms, 0
                else:
                    for k in range(n_present):
                        c = np.uint32(present[k])
                        gain += (in_prefix[c] - share * sums[c]) ** 2
                    gain = quotient(gain, share * rest)
                if gain > gain_to_beat:
                    gain_to_beat, best, best_size = gain + window.margin, gain, i + 1
    return best, best_size


@inline
def scan_means(
    entries: Array,
    window: ScanWindow,
    node: Any,
    sums: Array,
    target: TreeTarget,
    scratch: SplitWorkspace,
) -> tuple[float, int]:
    """Scan real targets for the squared error or the Poisson deviance.

    The sums run about the node's mean, so the target's origin does not matter. The Poisson gain is
    at most the squared error's gain divided by the mean, which screens the prefixes.
    """
    poisson, n_targets, lines = (
        target.criterion == POISSON,
        count_targets(target),
        scratch.class_sums,
    )
    excess, positives, scales = lines[0], lines[1], lines[2]
    for k in range(n_targets):
        excess[k], positives[k], scales[k] = 0, 0, 1 / mean_of(sums, k) if poisson else 1.0
    gain_to_beat, best, best_size, inverse = window.gain_to_beat, 0.0, 0, 1 / node.weight
    weight = moved = 0.0  # `moved` keeps `excess[0]` in a register
    for done in range(0, window.longest, BLOCK):
        ends = _candidates(entries, window, done)
        for i in range(done, min(done + BLOCK, window.longest)):
            row = row_at(entries, window.start + i)
            added, square = weight_of(target.weights, row), 0.0
            for k in range(n_targets):
                y, own = item(target.y, row * n_targets + k), REAL_SUMS * k
                error = y - item(sums, own + CENTRE) - item(sums, own + SHIFT)
                so_far = (item(excess, k) if k else moved) + added * error
                square += item(scales, k) * so_far * so_far
                if poisson:
                    positives[k] += y > 0
                excess[k], moved = so_far, moved if k else so_far
            weight += added
            if not ends:
                continue
            rest = node.weight - weight
            spread = weight * inverse * rest
            may_win = square >= gain_to_beat * spread
            if may_win & ends >> i - done and meets_min_weight(weight, rest, window):
                mean = mean_of(sums, as_int64(0))
                if window.direction and violates_monotonic(
                    mean + moved / weight, mean - moved / rest, window, node
                ):
                    continue
                if poisson:
                    gain = _poisson_gain(weight, rest, sums, excess, positives)
                else:
                    gain = quotient(square, spread)
                if gain > gain_to_beat:
                    gain_to_beat, best, best_size = gain + window.margin, gain, i + 1
    return best, best_size


@inline
def _poisson_gain(weight: float, rest: float, sums: Array, excess: Array, positives: Array) -> Any:
    gain = 0.0
    for k in range(len(sums) // REAL_SUMS):
        if not 0 < item(positives, k) < item(sums, REAL_SUMS * k + POSITIVES):
            return -np.inf  # no side may predict zero
        mean, moved = mean_of(sums, k), item(excess, k)
        gain += poisson_divergence(mean * weight, moved) + poisson_divergence(mean * rest, -moved)
    return gain


@inline
def mean_of(sums: Array, k: int) -> Any:
    return item(sums, REAL_SUMS * k + CENTRE) + item(sums, REAL_SUMS * k + SHIFT)


@inline
def meets_min_weight(weight: float, rest: float, window: ScanWindow) -> Any:
    return min(weight, max(rest, 0.0)) >= window.min_weight


@inline
def violates_monotonic(prefix: float, rest: float, window: ScanWindow, node: Any) -> Any:
    """Return whether a prefix and a rest of these values break the monotonic constraint."""
    low, high = (prefix, rest) if window.direction > 0 else (rest, prefix)
    return not (node.lower <= low) & (low <= high) & (high <= node.upper)


@inline
def quotient(numerator: float, denominator: float) -> float:
    """Divide, or return zero where a side's weight is lost in the rounding of the node's."""
    return numerator / denominator if denominator > 0 else 0.0


@inline
def entropy_term(part: float, whole: float) -> float:
    """Return -part * log2(part / whole), the term of one class in a weighted entropy."""
    share = part / whole
    return -part * math.log2(share) if share > 0 else 0.0


@helper
def binary_entropy(part: float, whole: float) -> float:
    """Return the entropy in bits of dividing `whole` into `part` and the rest, times `whole`."""
    return entropy_term(part, whole) + entropy_term(whole - part, whole)


@helper
def poisson_divergence(expected: float, excess: float) -> float:
    """Return half the Poisson deviance of a count that lies `excess` above what is `expected`."""
    ratio = quotient(excess, expected)
    if abs(ratio) < SERIES_BELOW:
        return excess * ratio * (1 / 2 - ratio * (1 / 6 - ratio / 12))
    return (expected + excess) * math.log1p(ratio) - excess if ratio > -1 else expected
