"""Compute a node's statistics: its weight, its loss and the sums from which it predicts."""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import item
from fastml._kernels.tree.scan import (
    as_int64,
    count_targets,
    entropy_term,
    poisson_divergence,
    weight_of,
)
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
    TWO_WEIGHTS,
    GrowthLimits,
    Scan,
    TreeTarget,
)
from fastml._typing import Array

MAX_CANCELLATION = 8  # a difference may lose three bits
MAX_PASSES = 3  # each finds about 50 more bits of the mean


@helper
def describe_node(
    all_rows: Array, target: TreeTarget, scan: Scan, limits: GrowthLimits, node: Any, sums: Array
) -> None:
    """Fill in a node's weight and loss, and mark it open if it is impure and may be split.

    Class weights must be in `sums` already. The sums of real targets are filled in here.
    """
    n_targets, impure = count_targets(target), False
    width = len(sums) // n_targets
    node.loss, node.child, node.gain = 0, 0, 0
    for k in range(n_targets):
        first, own = first_listed(all_rows, target, node, k), sums[k * width : (k + 1) * width]
        rows = all_rows[first : first + node.stop - node.start]
        if len(scan) < MEANS:
            impure |= _describe_classes(target, node, own)
        elif len(scan) == MEDIANS:
            impure |= _describe_median(rows, target, k, node, own)
        else:
            impure |= _describe_mean(rows, target, k, node, own)
    large_enough = (
        node.stop - node.start >= limits.min_split and node.weight >= 2 * limits.min_weight
    )
    node.open = impure and large_enough and node.depth < limits.max_depth


@inline
def first_listed(all_rows: Array, target: TreeTarget, node: Any, k: int) -> Any:
    """Return where the node's rows begin in `all_rows`, in the list that serves target `k`."""
    lists_each = len(target.scan) == MEDIANS
    return node.start + lists_each * k * (len(all_rows) // count_targets(target))


@inline
def y_of(target: TreeTarget, rows: Array, place: int, k: int) -> Any:
    return item(target.y, item(rows, place) * count_targets(target) + k)


@inline
def sum_children(
    all_rows: Array, target: TreeTarget, nodes: Array, sums: Array, parent: int, child: int
) -> None:
    """Fill in the class weights of two children. If sums are exact, only the smaller is read."""
    left, right = nodes[child], nodes[child + 1]
    smaller = child + (right.stop - right.start < left.stop - left.start)
    larger = 2 * child + 1 - smaller
    sum_class_weights(all_rows, target, target.scan, nodes[smaller], sums[smaller])
    if target.exact_sums:
        for c in range(sums.shape[1]):
            sums[larger, c] = sums[parent, c] - sums[smaller, c]
    else:
        sum_class_weights(all_rows, target, target.scan, nodes[larger], sums[larger])


@helper
def sum_class_weights(
    all_rows: Array, target: TreeTarget, scan: Scan, node: Any, sums: Array
) -> None:
    """Fill in the weight of each class among a node's rows."""
    rows, n_targets = all_rows[node.start : node.stop], count_targets(target)
    if len(scan) == TWO_CLASSES:
        second_class = 0
        for row in rows:
            second_class += target.labels[np.uint32(row)]
        sums[0], sums[1] = len(rows) - second_class, second_class
    elif len(scan) == TWO_WEIGHTS:
        negative = positive = 0.0
        for row in rows:
            added = target.signed_weights[np.uint32(row)]
            negative += (abs(added) - added) / 2
            positive += (abs(added) + added) / 2
        sums[0], sums[1] = negative, positive
    else:
        for c in range(len(sums)):
            sums[c] = 0
        for row in rows:
            for at in range(row * n_targets, (row + 1) * n_targets):
                sums[np.uint32(item(target.labels, at))] += weight_of(target.weights, row)


@inline
def _describe_classes(target: TreeTarget, node: Any, sums: Array) -> bool:
    """Add one target's Gini or entropy loss to the node's, and return whether it is impure."""
    weight, loss, n_present = 0.0, 0.0, 0
    for part in sums:
        weight += part
        n_present += part > 0
    if n_present > 1:
        entropy = target.criterion == ENTROPY
        for part in sums:
            loss += entropy_term(part, weight) if entropy else part * ((weight - part) / weight)
    node.weight, node.loss = weight, node.loss + loss
    return n_present > 1


@inline
def _describe_mean(rows: Array, target: TreeTarget, k: int, node: Any, sums: Array) -> bool:
    """Add target `k`'s loss about its mean to the node's, and return whether the target varies.

    The sums run about the first row's target. If that lies so far out that the loss would cancel,
    they are taken again about the mean.
    """
    first = y_of(target, rows, as_int64(0), k)
    centre, shift = first, 0.0
    for _ in range(MAX_PASSES):
        centre += shift
        impure, positives, weight, excess, square = False, 0, 0.0, 0.0, 0.0
        for i in range(len(rows)):
            y, added = y_of(target, rows, i, k), weight_of(target.weights, item(rows, i))
            weight += added
            excess += added * (y - centre)
            square += added * (y - centre) * (y - centre)
            positives += y > 0
            impure |= y != first
        shift = excess / weight
        loss = max(square - shift * excess, 0.0)
        if square <= MAX_CANCELLATION * loss:
            break
    if target.criterion == POISSON:
        loss = 0.0
        for i in range(len(rows)):
            divergence = poisson_divergence(
                centre + shift, y_of(target, rows, i, k) - centre - shift
            )
            loss += weight_of(target.weights, item(rows, i)) * divergence
    sums[CENTRE], sums[SHIFT], sums[POSITIVES] = centre, shift, positives
    node.weight, node.loss = weight, node.loss + loss
    return impure


@inline
def _describe_median(rows: Array, target: TreeTarget, k: int, node: Any, sums: Array) -> bool:
    """Add target `k`'s loss about its median to the node's, and return whether the target varies.

    `rows` are sorted by the target. Where half of the weight lies on either side of a gap, the
    median is the gap's middle.
    """
    weights, weight, loss = target.weights, 0.0, 0.0
    for i in range(len(rows)):
        weight += weight_of(weights, item(rows, i))
    place, reached = as_int64(0), weight_of(weights, item(rows, 0))
    while 2 * reached < weight * (1 - TIE):
        place += 1
        reached += weight_of(weights, item(rows, place))
    low = y_of(target, rows, place, k)
    high = y_of(target, rows, place + 1, k) if 2 * reached <= weight * (1 + TIE) else low
    for i in range(len(rows)):
        loss += weight_of(weights, item(rows, i)) * abs(y_of(target, rows, i, k) - low)
    sums[CENTRE], sums[SHIFT], sums[POSITIVES] = low, (high - low) / 2, 0
    node.weight, node.loss = weight, node.loss + loss
    return bool(y_of(target, rows, as_int64(0), k) != y_of(target, rows, len(rows) - 1, k))


@inline
def value_of_node(target: TreeTarget, node: Any, sums: Array) -> Any:
    """Return what a monotonic constraint bounds: the second class's share, or the prediction."""
    return sums[1] / node.weight if target.criterion <= ENTROPY else sums[CENTRE] + sums[SHIFT]
