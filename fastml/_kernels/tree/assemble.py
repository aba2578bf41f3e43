"""Write grown nodes to their places in a fitted tree, in preorder and in the user's units.

A node's rows begin with its left child's. So in preorder a node follows all nodes of a lower
`start`, and its ancestors of the same one. Open records are skipped: they recur in another part.

A threshold sends a row and its float32 cast the same way, because SHAP, ONNX and scikit-learn's
`Tree` cast rows to float32, and ONNX casts thresholds too. The last float64 that rounds to some
float32 survives both: a value is at most that threshold exactly if its cast is, and exactly if its
cast is at most the threshold's cast.
"""

import math
from typing import Any

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import prefetch
from fastml._kernels.tree.draw import value_at
from fastml._layouts.tree import CENTRE, LEAF, SHIFT, UNDEFINED, Assembly, FeatureValues
from fastml._typing import Array, Read, Write

# A threshold moves by at most this share of the gap between the two values. So it can always move
# if the gap spans two steps of float32, and stays central in a column that is too fine for float32.
MAX_MOVEMENT = 0.25
LOOKAHEAD = 16  # nodes that are written while a split's values arrive from memory


@kernel
def count_nodes(records: Read, counts: Write) -> None:
    """Count each node in `counts[start]`."""
    for record in records:
        counts[record.start] += not record.open


@kernel
def write_nodes(records: Read, sums: Read, values: FeatureValues, tree: Assembly) -> None:
    """Write these nodes to the tree."""
    n_targets, (_, weight_exponent, impurity_exponent) = tree.value.shape[1], tree.exponents
    for index, record in enumerate(records):
        _prefetch_gap(records[min(index + LOOKAHEAD, len(records) - 1)], values)
        if record.open:
            continue
        place = tree.firsts[record.start] + record.left_turns
        node = tree.nodes[place]
        if record.child:
            node.left_child, node.right_child = place + 1, tree.firsts[record.middle]
            node.feature, node.threshold = record.column, _threshold(record, values)
            node.missing_go_to_left = record.missing_left
            tree.gain[place] = record.gain / tree.root_loss
        else:
            node.left_child = node.right_child = LEAF
            node.feature = node.threshold = UNDEFINED
            tree.gain[place] = 0
        node.impurity = _unscaled(record.loss / (record.weight * n_targets), impurity_exponent)
        node.n_node_samples = record.stop - record.start
        node.weighted_n_node_samples = _unscaled(record.weight, weight_exponent)
        tree.depth[place] = record.depth
        _write_value(record, sums, index, tree, place)


@kernel
def write_categories(
    nodes: Write,
    splits: Read,
    starts: Read,
    rows: Read,
    values: FeatureValues,
    n_categories: Read,
    left_categories: Write,
) -> None:
    """Read the categories that go left at these splits from their rows, which begin at `starts`.

    A category that a node has not met follows the heavier child. The code after the column's last
    category stands for missing values, and the bits behind it are the same as its own.
    """
    for k, index in enumerate(splits):
        node, words = nodes[index], left_categories[index]
        left, right = nodes[node.left_child], nodes[node.right_child]
        by_default = left.weighted_n_node_samples > right.weighted_n_node_samples
        first = starts[k] + left.n_node_samples * by_default
        words[:] = 0xFFFF_FFFF * by_default
        for row in rows[first : first + (right if by_default else left).n_node_samples]:
            _set_bit(words, np.int64(value_at(values, row, node.feature)), not by_default)
        missing = np.int64(n_categories[node.feature])
        node.threshold = np.nan
        node.missing_go_to_left = np.int64(words[missing >> 5]) >> (missing & 31) & 1
        for code in range(missing, 32 * len(words)):
            _set_bit(words, code, node.missing_go_to_left != 0)


@inline
def _set_bit(words: Array, code: Any, bit: bool) -> None:
    words[code >> 5] = np.int64(words[code >> 5]) & ~(1 << (code & 31)) | bit << (code & 31)


@inline
def _prefetch_gap(record: Any, values: FeatureValues) -> None:
    """Start to load the dense values on either side of a split."""
    if record.child and not len(values.indptr):
        for row in record.last_row, record.next_row:
            prefetch(
                values.data, max(row, 0) * values.row_step + record.column * values.column_step
            )


@inline
def _write_value(record: Any, sums: Array, index: int, tree: Assembly, place: int) -> None:
    """Write the predictions or the classes' shares, within the bounds of monotonic constraints."""
    value, (_, n_targets, width) = tree.value, tree.value.shape
    for k in range(n_targets):
        first = k * (sums.shape[1] // n_targets)
        if tree.regression:
            mean = sums[index, first + CENTRE] + sums[index, first + SHIFT]
            mean = min(max(mean, record.lower), record.upper)
            value[place, k, 0] = _unscaled(mean, tree.exponents[0])
            continue
        # Each target's classes add up to the weight with a rounding of their own.
        own, weight = sums[index, first : first + width], record.weight
        if n_targets > 1:
            weight = 0.0
            for part in own:
                weight += part
        for c in range(width):
            value[place, k, c] = own[c] / weight
    if tree.constrained and not tree.regression and width == 2:
        value[place, 0, 1] = min(max(value[place, 0, 1], record.lower), record.upper)
        value[place, 0, 0] = 1 - value[place, 0, 1]


@inline
def _unscaled(value: float, exponent: int) -> Any:
    if abs(exponent) < 1023:  # a normal float holds this power of two
        return value * np.int64(1023 - exponent << 52).view(np.float64)
    return math.ldexp(value, -exponent)


@inline
def _threshold(record: Any, values: FeatureValues) -> float:
    """Return the drawn threshold or the middle of the split's gap, on a boundary of float32."""
    last, following = value_at(values, record.last_row, record.column), values.common[record.column]
    if record.next_row >= 0:
        following = value_at(values, record.next_row, record.column)
    elif record.descending and np.isinf(following):  # only missing values lie beyond
        following = -np.inf
    low, high, threshold = min(last, following), max(last, following), record.threshold
    if np.isnan(threshold):
        middle = low / 2 + high / 2
        threshold = middle if low <= middle < high or np.isinf(middle) else low
    rounded = np.float32(threshold)
    # The boundary above keeps a value on the threshold to the left. But between two float32 values,
    # it matters more that no float32 changes sides.
    are_float32 = (np.float32(low) == low) & (np.float32(high) == high)
    down = are_float32 & (rounded > threshold)
    for step in range(down, 2):
        boundary = _last_rounding_to(_float32_after(rounded, -step))
        is_near = abs(boundary - threshold) <= MAX_MOVEMENT * (high - low)
        if low <= boundary < high and (is_near or are_float32):
            return float(boundary if np.isfinite(rounded) else threshold)
    return float(threshold)


@inline
def _float32_after(value: Any, steps: int) -> Any:
    """Return the float32 that lies so many places higher. Beyond an infinity lies NaN."""
    word = np.int64(np.float32(value).view(np.int32))
    word = (-(word & 0x7FFF_FFFF) if word < 0 else word) + steps
    return np.uint32(0x8000_0000 - word if word < 0 else word).view(np.float32)


@inline
def _last_rounding_to(value: Any) -> Any:
    """Return the greatest float64 whose cast to float32 is this value."""
    halfway = (np.float64(value) + _float32_after(value, 1)) / 2
    rounds_up = np.float32(halfway) != value
    word = np.float64(halfway).view(np.int64)
    return np.int64(word - rounds_up * (1 if word > 0 else -1)).view(np.float64)
