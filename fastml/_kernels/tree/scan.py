"""The best prefix of one run, for each criterion, at a constant cost for each row.

Every scan tries the prefixes of `shortest` to `longest` rows that end between two values, and
returns the greatest gain above `bar` with its prefix's length, or a length of zero. After each
find the bar moves to that gain plus `margin`, whose sign decides which of two tied prefixes wins.
The gains of several targets add up.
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
    Scratch,
    Target,
)
from fastml._typing import Array

BLOCK = 32  # entries whose flags are read as one word
CORNERS = 4  # a block with more candidates than these is bounded before it is searched
STRETCHES, MIN_STRETCH = 64, 12  # in a node; longer ones rarely pass, shorter ones do not pay
EPSILON = 2.0**-52
BITS_PER_NAT = 1 / math.log(2)
SERIES_BELOW = 1e-4  # where three terms of the Poisson divergence are more exact than its formula

wide: Any = np.int64  # Numba's `int` keeps a narrow or unsigned type as it is


class Window(NamedTuple):
    """The part of a run to search, and what a prefix must achieve."""

    start: int
    length: int
    shortest: int
    longest: int
    bar: float
    margin: float
    min_weight: float
    trend: int  # the sign that the rest's value less the prefix's must have; 0 if it is free


@inline
def row_at(entries: Array, index: int) -> Any:
    return wide(item(entries, index)) >> ROW_SHIFT


@inline
def weight_of(weights: Array, row: int) -> Any:
    return item(weights, row) if len(weights) else 1.0


@inline
def count_targets(target: Target) -> int:
    return (target.columns + (1,))[0]


@inline
def may_end(entries: Array, window: Window, size: int) -> Any:
    """Whether the first `size` entries are a prefix to try."""
    between_values = (size == window.length) | (item(entries, window.start + size) & NEW_VALUE != 0)
    return between_values & (size >= window.shortest)


@inline
def scan_two_classes(
    entries: Array, window: Window, node: Any, sums: Array, target: Target
) -> tuple[float, int]:
    """Unweighted rows of two classes, by blocks of flags.

    The gain is convex in the prefix's class counts. So no prefix within a stretch of one class is
    best (Fayyad and Irani), and none within a block beats the corners of the block's box.
    """
    n, seconds, table = node.stop - node.start, int(sums[1]), target.table
    bar, best, best_size, count = window.bar, 0.0, 0, wide(0)
    for done in range(0, window.longest, BLOCK):
        labels = ends = 0
        for lane in range(0, BLOCK, LANES32):
            at = window.start + done + lane
            labels |= bits((load(entries, at) & SECOND_CLASS) != 0) << lane
            ends |= bits((load(entries, at + 1) & NEW_VALUE) != 0) << lane
        size = min(BLOCK, window.longest - done)
        labels &= (1 << size) - 1
        ends |= 1 << min(window.length - done - 1, BLOCK)
        ends &= (1 << size) - 1 & -1 << min(max(window.shortest - done - 1, 0), BLOCK)
        ends &= ~(ends << 1 & ends >> 1 & ~(labels ^ labels >> 1))
        added = count_bits(labels)
        if count_bits(ends) > CORNERS and done > 0 and done + size < n:
            least = min(
                _two_class_loss(done, count, n, seconds, table),
                _two_class_loss(done + added, count + added, n, seconds, table),
                _two_class_loss(done + size - added, count, n, seconds, table),
                _two_class_loss(done + size, count + added, n, seconds, table),
            )
            if node.loss - least <= bar:
                ends = 0
        while ends:
            last = lowest_bit(ends)
            inside = count + count_bits(labels & (2 << last) - 1)
            gain = node.loss - _two_class_loss(done + last + 1, inside, n, seconds, table)
            if gain > bar:
                bar, best, best_size = gain + window.margin, gain, done + last + 1
            ends &= ends - 1
        count += added
    return best, best_size


@inline
def _two_class_loss(size: int, inside: int, n: int, seconds: int, table: Array) -> Any:
    """The loss of both sides, if `inside` of a prefix's `size` rows are of the second class."""
    rest, outside = n - size, seconds - inside
    if len(table):
        prefix = item(table, size) - item(table, inside) - item(table, size - inside)
        return prefix + (item(table, rest) - item(table, outside) - item(table, rest - outside))
    mixed = float(inside * (size - inside)) * rest + float(outside * (rest - outside)) * size
    return 2 * mixed / (size * rest)


@inline
def scan_class_counts(
    entries: Array, window: Window, node: Any, n_present: int, target: Target, scratch: Scratch
) -> tuple[float, int]:
    """Entropy of unweighted rows: each row changes four terms of the form n log n by one step.

    In a large node a stretch of rows is first only counted, and is skipped if it cannot win.
    """
    inside, totals, steps = scratch.classes[1], scratch.classes[2], target.steps
    for k in range(n_present):
        inside[np.uint64(scratch.classes[0, k])] = 0
    n, bar, best, best_size, gain = node.stop - node.start, window.bar, 0.0, 0, 0.0
    done = wide(0)
    skips = n >= STRETCHES * MIN_STRETCH and len(target.small_labels) > 0
    while done < window.longest:
        first, done = done, min(done + (min(n // STRETCHES, 255) if skips else n), window.longest)
        if skips:
            skipped = _skip(entries, window.start, first, done, node, bar, target, inside, totals)
            if not np.isnan(skipped):
                gain = skipped
                continue
        for i in range(first, done):
            label = np.uint32(item(target.labels, row_at(entries, window.start + i)))
            count = wide(inside[label])
            inside[label] = count + 1
            within_class = item(steps, count) - item(steps, totals[label] - 1 - count)
            gain += within_class - (item(steps, i) - item(steps, n - 1 - i))
            if gain > bar and may_end(entries, window, i + 1):
                bar, best, best_size = gain + window.margin, gain, i + 1
    return best, best_size


@inline
def _skip(
    entries: Array,
    start: int,
    first: int,
    stop: int,
    node: Any,
    bar: float,
    target: Target,
    inside: Array,
    totals: Array,
) -> Any:
    """Count a stretch into `inside` and return the gain behind it; NaN if it must be searched.

    More rows never lower a loss, so no split within it loses less than the rows on either side.
    Its counts are the bytes of two words, as counting in memory makes each row wait for the last.
    """
    both = high = 0
    for i in range(first, stop):
        label = wide(item(target.small_labels, row_at(entries, start + i)))
        one = 1 << 8 * (label & 7)
        both += one
        high += one & -(label >> 3)
    table, low = target.table, both - high
    before, through = item(table, first), item(table, stop)
    behind = item(table, node.stop - node.start - stop)
    for c in range(len(inside)):
        count = inside[c] + ((high if c >> 3 else low) >> 8 * (c & 7) & 255)
        before -= item(table, inside[c])
        through -= item(table, count)
        behind -= item(table, totals[c] - count)
    if node.loss - before - behind > bar:
        return np.nan
    for c in range(len(inside)):
        inside[c] += (high if c >> 3 else low) >> 8 * (c & 7) & 255
    return node.loss - through - behind


@inline
def scan_two_weights(
    entries: Array, window: Window, node: Any, sums: Array, target: Target
) -> tuple[float, int]:
    """Gini of two weighted classes, as in a forest. One number tells a row's weight and class."""
    bar, best, best_size, inverse = window.bar, 0.0, 0, 1 / node.weight
    weight, seconds, all_seconds = 0.0, 0.0, sums[1]
    for i in range(window.longest):
        added = item(target.signed_weights, row_at(entries, window.start + i))
        weight += abs(added)
        seconds += (added + abs(added)) / 2
        share, rest = weight * inverse, node.weight - weight
        excess = seconds - share * all_seconds
        if 2 * excess * excess < bar * share * rest:
            continue
        if may_end(entries, window, i + 1) and heavy_enough(weight, rest, window):
            gain = _quotient(2 * excess * excess, share * rest)
            if gain > bar:
                bar, best, best_size = gain + window.margin, gain, i + 1
    return best, best_size


@inline
def scan_class_weights(
    entries: Array,
    window: Window,
    node: Any,
    sums: Array,
    n_present: int,
    target: Target,
    scratch: Any,
) -> tuple[float, int]:
    """Any weights, classes and targets. A running chi-square screens the prefixes, and the few that
    pass are measured afresh: it equals the Gini gain, and bounds the information gain from above.
    """
    present, lines = scratch.classes[0, :n_present], scratch.class_sums
    inside, scales, stale, terms = lines[0], lines[1], lines[2], lines[3]
    whole, n_targets = 0.0, count_targets(target)
    for k in range(n_present):
        c = np.uint32(present[k])
        inside[c] = stale[c] = terms[c] = 0
        whole += scales[c] * sums[c] * sums[c]
    rounding = 4 * EPSILON * (window.length * n_targets + n_present) * whole
    bar, best, best_size, inverse = window.bar, 0.0, 0, 1 / node.weight
    weight = square = cross = all_terms = 0.0
    # Where the type rules entropy out, no call of a logarithm drives the sums out of registers.
    entropy = len(target.scan) != GINI_WEIGHTS and target.criterion == ENTROPY
    changed, n_changed = scratch.classes[1], 0
    for i in range(window.longest):
        row = row_at(entries, window.start + i)
        added = weight_of(target.weights, row)
        for k in range(n_targets):
            label = np.uint32(item(target.labels, row * n_targets + k))
            scaled = scales[label] * added
            square += scaled * (2 * inside[label] + added)
            cross += scaled * sums[label]
            inside[label] += added
            if entropy and not stale[label]:
                stale[label], changed[n_changed] = 1, label
                n_changed += 1
        weight += added
        share, rest = weight * inverse, node.weight - weight
        if square + share * (share * whole - 2 * cross) + rounding < bar * share * rest:
            continue
        if may_end(entries, window, i + 1) and heavy_enough(weight, rest, window):
            if window.trend and against(
                inside[1] / weight, (sums[1] - inside[1]) / rest, window, node
            ):
                continue
            gain = 0.0
            if entropy:
                for k in range(n_changed):
                    c = np.uint32(changed[k])
                    term = information(inside[c], sums[c])
                    all_terms += term - terms[c]
                    stale[c], terms[c] = 0, term
                gain, n_changed = n_targets * information(weight, node.weight) - all_terms, 0
            else:
                for k in range(n_present):
                    c = np.uint32(present[k])
                    gain += (inside[c] - share * sums[c]) ** 2
                gain = _quotient(gain, share * rest)
            if gain > bar:
                bar, best, best_size = gain + window.margin, gain, i + 1
    return best, best_size


@inline
def scan_means(
    entries: Array, window: Window, node: Any, sums: Array, target: Target, scratch: Scratch
) -> tuple[float, int]:
    """Squared error, or the Poisson deviance, whose gain is at most the former's over the mean."""
    poisson, n_targets, lines = (
        target.criterion == POISSON,
        count_targets(target),
        scratch.class_sums,
    )
    excess, positives, scales = lines[0], lines[1], lines[2]
    for k in range(n_targets):
        excess[k], positives[k], scales[k] = 0, 0, 1 / mean_of(sums, k) if poisson else 1.0
    bar, best, best_size, weight, inverse = window.bar, 0.0, 0, 0.0, 1 / node.weight
    for i in range(window.longest):
        row = row_at(entries, window.start + i)
        added, square = weight_of(target.weights, row), 0.0
        for k in range(n_targets):
            y, own = item(target.y, row * n_targets + k), REAL_SUMS * k
            error = y - item(sums, own + CENTRE) - item(sums, own + SHIFT)
            so_far = item(excess, k) + added * error
            square += item(scales, k) * so_far * so_far
            if poisson:
                positives[k] += y > 0
            excess[k] = so_far
        weight += added
        rest = node.weight - weight
        spread = weight * inverse * rest
        if square < bar * spread:
            continue
        if may_end(entries, window, i + 1) and heavy_enough(weight, rest, window):
            mean, moved = mean_of(sums, wide(0)), item(excess, 0)
            if window.trend and against(mean + moved / weight, mean - moved / rest, window, node):
                continue
            if poisson:
                gain = _poisson_gain(weight, rest, sums, excess, positives)
            else:
                gain = _quotient(square, spread)
            if gain > bar:
                bar, best, best_size = gain + window.margin, gain, i + 1
    return best, best_size


@inline
def _poisson_gain(weight: float, rest: float, sums: Array, excess: Array, positives: Array) -> Any:
    gain = 0.0
    for k in range(len(sums) // REAL_SUMS):
        if not 0 < item(positives, k) < item(sums, REAL_SUMS * k + POSITIVES):
            return -np.inf  # no side may predict zero
        mean, moved = mean_of(sums, k), item(excess, k)
        gain += divergence(mean * weight, moved) + divergence(mean * rest, -moved)
    return gain


@inline
def mean_of(sums: Array, k: int) -> Any:
    return item(sums, REAL_SUMS * k + CENTRE) + item(sums, REAL_SUMS * k + SHIFT)


@inline
def heavy_enough(weight: float, rest: float, window: Window) -> Any:
    return min(weight, max(rest, 0.0)) >= window.min_weight


@inline
def against(prefix: float, rest: float, window: Window, node: Any) -> Any:
    """Whether sides of these values break a monotonic constraint."""
    low, high = (prefix, rest) if window.trend > 0 else (rest, prefix)
    return not (node.lower <= low) & (low <= high) & (high <= node.upper)


@inline
def _quotient(numerator: float, denominator: float) -> float:
    """Zero where a side's weight is lost in the rounding of the node's."""
    return numerator / denominator if denominator > 0 else 0.0


@inline
def surprise(part: float, whole: float) -> float:
    """The term of `part` in the entropy of `whole`, in bits and times the weight of the whole."""
    share = part / whole
    return -part * math.log2(share) if share > 0 else 0.0


@helper
def information(part: float, whole: float) -> float:
    """The bits that tell `part` from the rest of `whole`."""
    return surprise(part, whole) + surprise(whole - part, whole)


@helper
def divergence(expected: float, excess: float) -> float:
    """Half the Poisson deviance of a count that lies `excess` above what is expected."""
    ratio = _quotient(excess, expected)
    if abs(ratio) < SERIES_BELOW:
        return excess * ratio * (1 / 2 - ratio * (1 / 6 - ratio / 12))
    return (expected + excess) * math.log1p(ratio) - excess if ratio > -1 else expected
