"""Passes over the rows of a tree's leaves. Leaf k has `rows[bounds[k]:bounds[k + 1]]`."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._kernels.simd import item
from fastml._typing import Read, Write


@kernel
def sum_leaves(rows: Read, bounds: Read, values: Read, sums: Write) -> None:
    """Write the sum of `values` over each leaf's rows."""
    for leaf in range(len(bounds) - 1):
        total = 0.0
        for i in range(bounds[leaf], bounds[leaf + 1]):
            total += item(values, item(rows, i))
        sums[leaf] = total


@kernel
def add_steps(rows: Read, bounds: Read, steps: Read, scores: Write) -> None:
    """Add each leaf's step to the scores of its rows."""
    for leaf in range(len(bounds) - 1):
        step = steps[leaf]
        for i in range(bounds[leaf], bounds[leaf + 1]):
            scores[np.uint32(item(rows, i))] += step
