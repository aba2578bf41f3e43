"""C4.5's best test on each column, and the descent of cases through a tree.

Thresholds are found by CART's scan for weighted entropy, over the cases whose value is known.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._kernels.tree.scan import (
    BITS_PER_NAT,
    ScanWindow,
    as_int64,
    entropy_term,
    scan_class_weights,
)
from fastml._layouts.c45 import MISSING, PLACE_BITS, C45Tree, Cases
from fastml._layouts.tree import ENTROPY, NEW_VALUE, PADDING, ROW_SHIFT, TIE, TreeTarget
from fastml._typing import Array, Read, Write

MIN_SIDE_CAP = 25.0  # `side_share` never asks more weight than this of a threshold's side


class _KnownCases(NamedTuple):
    """The cases of known value, with the node and workspace fields that a scan reads."""

    weight: float
    lower: float
    upper: float
    classes: Array
    class_sums: Array


@kernel
def measure_categories(
    codes: Read, cases: Cases, n_values: int, n_classes: int, min_weight: float, tests: Write
) -> None:
    """Measure the test with a branch for each value, for each column in `codes`, into `tests`."""
    n, total = len(cases.rows), cases.weights.sum()
    slots, seen = np.full(n_values + 1, -1), np.empty(min(n, n_values + 1), np.int64)
    table, known = np.empty((len(seen), n_classes)), np.empty(n_classes)
    for j in range(len(codes)):
        count = 0
        for i in range(n):
            value = np.uint32(codes[j, np.uint64(cases.rows[i])] - MISSING)
            if slots[value] < 0:
                slots[value], seen[count], table[count] = count, value, 0
                count += 1
            table[np.uint64(slots[value]), np.uint32(cases.labels[i])] += cases.weights[i]
        known[:] = 0
        loss, information, branches, n_large = 0.0, 0.0, 0, 0
        for slot in range(count):
            weight = _total(table[slot])
            information += entropy_term(weight, total)
            slots[seen[slot]] = -1
            if seen[slot] > 0:
                for c in range(n_classes):
                    known[c] += table[slot, c]
                loss += _entropy(table[slot])
                branches += 1
                n_large += weight >= min_weight * (1 - TIE)
        test = tests[j]
        test.gain, test.information = max(_entropy(known) - loss, 0.0) / total, information / total
        test.branches = branches if n_large >= 2 else 0


@kernel
def measure_thresholds(
    keys: Read, cases: Cases, n_classes: int, min_weight: float, side_share: float, tests: Write
) -> None:
    """Find the threshold of greatest gain, for each column's sorted `keys`, and write `tests`.

    Each side must hold `side_share` of the known weight. Zero also lifts the penalty on the gain,
    which is log2 of the number of candidate thresholds.
    """
    penalise = side_share > 0
    n, total, none = len(cases.rows), cases.weights.sum(), np.empty(0)
    target = TreeTarget(
        ENTROPY, (), cases.labels, none, cases.weights, none, none, none, none, (), False
    )
    entries, sums = np.zeros(n + PADDING, np.uint32), np.empty(n_classes)
    classes, class_sums = np.empty((2, n_classes), np.int32), np.empty((4, n_classes))
    for j in range(len(keys)):
        sums[:] = 0
        length, previous, test = 0, MISSING, tests[j]
        for key in keys[j]:
            code, place = key >> PLACE_BITS, key & (1 << PLACE_BITS) - 1
            if code != MISSING:
                sums[np.uint32(cases.labels[place])] += cases.weights[place]
                entries[length] = place << ROW_SHIFT | NEW_VALUE * (code != previous)
                length, previous = length + 1, code
        known, n_present = _KnownCases(_total(sums), -np.inf, np.inf, classes, class_sums), 0
        for c in range(n_classes):
            if sums[c] > 0:
                classes[0, n_present], class_sums[1, c] = c, BITS_PER_NAT * known.weight / sums[c]
                n_present += 1
        min_side = max(min_weight, min(side_share * known.weight, MIN_SIDE_CAP)) * (1 - TIE)
        window = ScanWindow(0, length, 1, length - 1, -1.0, TIE * _entropy(sums), min_side, 0)
        gain, size = scan_class_weights(entries, window, known, sums, n_present, target, known)
        below, weight, choices = 0.0, 0.0, 0
        for i in range(length):
            below = weight if i == size else below
            choices += (entries[i] & NEW_VALUE != 0) & (
                min_side <= min(weight, known.weight - weight)
            )
            weight += cases.weights[entries[i] >> ROW_SHIFT]
        gain -= math.log2(max(choices, 1)) if penalise else 0.0
        test.branches = 2 if size > 0 and (gain > TIE * total or not penalise) else 0
        if test.branches:
            parts = below, known.weight - below, total - known.weight
            test.gain, test.information = max(gain, 0.0) / total, 0
            for part in parts:
                test.information += entropy_term(part, total) / total
            test.low = keys[j, n - length + size - 1] >> PLACE_BITS
            test.high = keys[j, n - length + size] >> PLACE_BITS


@helper
def _total(weights: Array) -> float:
    total = 0.0
    for weight in weights:
        total += weight
    return total


@helper
def _entropy(class_weights: Array) -> float:
    """Return the entropy of the class weights in bits, times their total."""
    total, bits = _total(class_weights), 0.0
    for weight in class_weights:
        bits += entropy_term(weight, total)
    return bits


@kernel
def send_cases(
    tree: C45Tree, X: Read, root: int, cases: Cases, arrived: Write, leaves: Write, n_leaves: int
) -> int:
    """Send cases down from `root`, and add their weights to the class weights `arrived` at leaves.

    Leaves that had none before are listed behind the first `n_leaves`. Returns the new count.
    """
    nodes, parts = np.empty(len(tree.feature), np.int64), np.empty(len(tree.feature))
    for i in range(len(cases.rows)):
        for k in range(_descend(tree, X[cases.rows[i]], root, nodes, parts)):
            weight = cases.weights[i] * parts[k]
            if weight > 0 and _total(arrived[nodes[k]]) == 0:
                leaves[n_leaves] = nodes[k]
                n_leaves += 1
            arrived[nodes[k], cases.labels[i]] += weight
    return n_leaves


@kernel
def add_probabilities(tree: C45Tree, X: Read, probabilities: Write) -> None:
    """Add the class shares of each row's leaves, in the parts of the row that reach them."""
    nodes, parts = np.empty(len(tree.feature), np.int64), np.empty(len(tree.feature))
    for i in range(len(X)):
        for k in range(_descend(tree, X[i], as_int64(0), nodes, parts)):
            weights = tree.class_weights[nodes[k]]
            total = _total(weights)
            for c in range(len(weights)):
                probabilities[i, c] += parts[k] * (weights[c] / total)


@helper
def _descend(tree: C45Tree, row: Array, root: int, nodes: Array, parts: Array) -> int:
    """List the leaves that a row reaches from `root`, with its part in each, and count them."""
    nodes[0], parts[0] = root, 1.0
    done, count = 0, 1
    while done < count:
        node = nodes[done]
        if tree.feature[node] < 0:
            done += 1
            continue
        first, part = tree.first_child[node], parts[done]
        child = _child(tree, node, row[tree.feature[node]])
        if child >= 0:
            nodes[done] = child
            continue
        nodes[done], parts[done] = first, part * tree.share[first]
        for other in range(first + 1, first + tree.n_children[node]):
            nodes[count], parts[count] = other, part * tree.share[other]
            count += 1
    return count


@helper
def _child(tree: C45Tree, node: int, value: float) -> Any:
    """Return the child for a value, or -1 if it is missing or is a category without a branch."""
    low, high = tree.first_child[node], tree.first_child[node] + tree.n_children[node]
    if np.isnan(value):
        return -1
    if not np.isnan(tree.threshold[node]):
        return low + (value > tree.threshold[node])
    while low < high:
        middle = (low + high) // 2
        if tree.category[middle] == value:
            return middle
        low, high = (middle + 1, high) if tree.category[middle] < value else (low, middle)
    return -1
