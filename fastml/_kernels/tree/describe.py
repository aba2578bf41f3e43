"""What a node's rows add up to: its weight, its loss and the sums from which it predicts."""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import item
from fastml._kernels.tree.scan import count_targets, divergence, surprise, weight_of, wide
from fastml._layouts.tree import (
    CENTRE,
    ENTROPY,
    MEANS,
    MEDIANS,
    POISSON,
    POSITIVES,
    SHIFT,
    TIE,
    TWO_CLASSES,
    Limits,
    Scan,
    Target,
)
from fastml._typing import Array


@helper
def describe_node(
    all_rows: Array, target: Target, scan: Scan, limits: Limits, node: Any, sums: Array
) -> None:
    n_targets, mixed = count_targets(target), False
    width = len(sums) // n_targets
    for c in range(len(sums)):
        sums[c] = 0
    node.loss, node.child, node.gain = 0, 0, 0
    if len(scan) < MEANS:
        _weigh_classes(all_rows[node.start : node.stop], target, scan, sums)
    for k in range(n_targets):
        first, own = first_listed(all_rows, target, node, k), sums[k * width : (k + 1) * width]
        rows = all_rows[first : first + node.stop - node.start]
        if len(scan) < MEANS:
            mixed |= _describe_classes(target, node, own)
        elif len(scan) == MEDIANS:
            mixed |= _describe_median(rows, target, k, node, own)
        else:
            mixed |= _describe_mean(rows, target, k, node, own)
    roomy = node.stop - node.start >= limits.min_split and node.weight >= 2 * limits.min_weight
    node.open = mixed and roomy and node.depth < limits.max_depth


@inline
def first_listed(all_rows: Array, target: Target, node: Any, k: int) -> Any:
    """Where the node's rows begin, in the list that serves target `k`."""
    lists_each = len(target.scan) == MEDIANS
    return node.start + lists_each * k * (len(all_rows) // count_targets(target))


@inline
def y_of(target: Target, rows: Array, place: int, k: int) -> Any:
    return item(target.y, item(rows, place) * count_targets(target) + k)


@inline
def _weigh_classes(rows: Array, target: Target, scan: Scan, sums: Array) -> None:
    n_targets = count_targets(target)
    if len(scan) == TWO_CLASSES:
        seconds = 0
        for row in rows:
            seconds += target.labels[np.uint32(row)]
        sums[0], sums[1] = len(rows) - seconds, seconds
    else:
        for row in rows:
            for at in range(row * n_targets, (row + 1) * n_targets):
                sums[np.uint32(item(target.labels, at))] += weight_of(target.weights, row)


@inline
def _describe_classes(target: Target, node: Any, sums: Array) -> bool:
    """Like the two below, it adds one target's loss to the node's, and says if that varies."""
    weight, loss, n_present = 0.0, 0.0, 0
    for part in sums:
        weight += part
    for part in sums:
        if part > 0:
            n_present += 1
            entropy = target.criterion == ENTROPY
            loss += surprise(part, weight) if entropy else part * ((weight - part) / weight)
    node.weight, node.loss = weight, node.loss + loss
    return n_present > 1


@inline
def _describe_mean(rows: Array, target: Target, k: int, node: Any, sums: Array) -> bool:
    first, mixed, weight, excess, positives = y_of(target, rows, wide(0), k), False, 0.0, 0.0, 0
    for i in range(len(rows)):
        y, added = y_of(target, rows, i, k), weight_of(target.weights, item(rows, i))
        weight += added
        excess += added * (y - first)
        positives += y > 0
        mixed |= y != first
    centre, excess, loss = first + excess / weight, 0.0, 0.0
    for i in range(len(rows)):
        excess += weight_of(target.weights, item(rows, i)) * (y_of(target, rows, i, k) - centre)
    shift, poisson = excess / weight, target.criterion == POISSON
    for i in range(len(rows)):
        error = y_of(target, rows, i, k) - centre - shift
        row_loss = divergence(centre + shift, error) if poisson else error * error
        loss += weight_of(target.weights, item(rows, i)) * row_loss
    sums[CENTRE], sums[SHIFT], sums[POSITIVES] = centre, shift, positives
    node.weight, node.loss = weight, node.loss + loss
    return mixed


@inline
def _describe_median(rows: Array, target: Target, k: int, node: Any, sums: Array) -> bool:
    """Where half of the weight lies on either side of a gap, the median is the gap's middle."""
    weights, weight, loss = target.weights, 0.0, 0.0
    for i in range(len(rows)):
        weight += weight_of(weights, item(rows, i))
    place, reached = wide(0), weight_of(weights, item(rows, 0))
    while 2 * reached < weight * (1 - TIE):
        place += 1
        reached += weight_of(weights, item(rows, place))
    low = y_of(target, rows, place, k)
    high = y_of(target, rows, place + 1, k) if 2 * reached <= weight * (1 + TIE) else low
    for i in range(len(rows)):
        loss += weight_of(weights, item(rows, i)) * abs(y_of(target, rows, i, k) - low)
    sums[CENTRE], sums[SHIFT] = low, (high - low) / 2
    node.weight, node.loss = weight, node.loss + loss
    return bool(y_of(target, rows, wide(0), k) != y_of(target, rows, len(rows) - 1, k))


@inline
def value_of_node(target: Target, node: Any, sums: Array) -> Any:
    """What a monotonic constraint applies to: the second class's share, or the prediction."""
    return sums[1] / node.weight if target.criterion <= ENTROPY else sums[CENTRE] + sums[SHIFT]
