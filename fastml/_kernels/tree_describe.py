"""What a node's rows add up to: its weight, its loss and the sums from which it predicts."""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import item
from fastml._kernels.tree_scan import divergence, surprise, weight_of
from fastml._layouts.tree import (
    ABSOLUTE_ERROR,
    CENTRE,
    ENTROPY,
    POISSON,
    POSITIVES,
    SHIFT,
    TIE,
    Limits,
    Target,
)
from fastml._typing import Array


@helper
def describe_node(all_rows: Array, target: Target, limits: Limits, node: Any, sums: Array) -> None:
    rows = all_rows[node.start : node.stop]
    for k in range(len(sums)):
        sums[k] = 0
    if target.criterion <= ENTROPY:
        mixed = _describe_classes(rows, target, node, sums)
    elif target.criterion == ABSOLUTE_ERROR:
        mixed = _describe_median(rows, target, node, sums)
    else:
        mixed = _describe_mean(rows, target, node, sums)
    node.child, node.gain = 0, 0
    roomy = len(rows) >= limits.min_split and node.weight >= 2 * limits.min_weight
    node.open = mixed and roomy and node.depth < limits.max_depth


@inline
def _describe_classes(rows: Array, target: Target, node: Any, sums: Array) -> bool:
    if target.flagged:
        seconds = 0
        for row in rows:
            seconds += target.labels[np.uint32(row)]
        sums[0], sums[1] = len(rows) - seconds, seconds
    else:
        for row in rows:
            sums[np.uint32(target.labels[np.uint32(row)])] += weight_of(target.weights, row)
    weight, loss, n_present = 0.0, 0.0, 0
    for part in sums:
        weight += part
    for part in sums:
        if part > 0:
            n_present += 1
            entropy = target.criterion == ENTROPY
            loss += surprise(part, weight) if entropy else part * ((weight - part) / weight)
    node.weight, node.loss = weight, loss
    return n_present > 1


@inline
def _describe_mean(rows: Array, target: Target, node: Any, sums: Array) -> bool:
    first, mixed, weight, excess, positives = target.y[rows[0]], False, 0.0, 0.0, 0
    for row in rows:
        y, added = target.y[np.uint32(row)], weight_of(target.weights, row)
        weight += added
        excess += added * (y - first)
        positives += y > 0
        mixed |= y != first
    centre, excess, loss = first + excess / weight, 0.0, 0.0
    for row in rows:
        excess += weight_of(target.weights, row) * (target.y[np.uint32(row)] - centre)
    shift, poisson = excess / weight, target.criterion == POISSON
    for row in rows:
        error = target.y[np.uint32(row)] - centre - shift
        row_loss = divergence(centre + shift, error) if poisson else error * error
        loss += weight_of(target.weights, row) * row_loss
    sums[CENTRE], sums[SHIFT], sums[POSITIVES] = centre, shift, positives
    node.weight, node.loss = weight, loss
    return mixed


@inline
def _describe_median(rows: Array, target: Target, node: Any, sums: Array) -> bool:
    """Where half of the weight lies on either side of a gap, the median is the gap's middle."""
    y, weights, weight, loss = target.y, target.weights, 0.0, 0.0
    for i in range(len(rows)):
        weight += weight_of(weights, item(rows, i))
    place, reached = 0, weight_of(weights, item(rows, 0))
    while 2 * reached < weight * (1 - TIE):
        place += 1
        reached += weight_of(weights, item(rows, place))
    low = item(y, item(rows, place))
    high = item(y, item(rows, place + 1)) if 2 * reached <= weight * (1 + TIE) else low
    for i in range(len(rows)):
        loss += weight_of(weights, item(rows, i)) * abs(item(y, item(rows, i)) - low)
    sums[CENTRE], sums[SHIFT] = low, (high - low) / 2
    node.weight, node.loss = weight, loss
    return bool(y[rows[0]] != y[rows[-1]])


@inline
def value_of_node(target: Target, node: Any, sums: Array) -> Any:
    """What a monotonic constraint applies to: the second class's share, or the prediction."""
    return sums[1] / node.weight if target.criterion <= ENTROPY else sums[CENTRE] + sums[SHIFT]
