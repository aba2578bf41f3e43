"""Sums over the rows of each class, about an origin for each class and column, in float64."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._layouts.sparse import Compressed
from fastml._typing import Read, Write


@kernel
def add_rows(
    X: Read, labels: Read, weights: Read, target: Read, origins: Read, totals: Write
) -> None:
    """Add each offset, its square and (if there is a target) their product to the three totals.

    No weights means ones.
    """
    for i in range(len(X)):
        row, c, weight = X[i], np.uint32(labels[i]), weights[i] if len(weights) else 1.0
        origin, sums, squares, products = origins[c], totals[0, c], totals[1, c], totals[2, c]
        for j in range(len(row)):
            offset = row[j] - origin[j]
            sums[j] += weight * offset
            squares[j] += weight * offset * offset
        if len(target):
            value = weight * target[i]
            for j in range(len(row)):
                products[j] += (row[j] - origin[j]) * value


@kernel
def add_columns(columns: Read, rows: Read, target: Read, origin: Read, totals: Write) -> None:
    """The same, unweighted, for these `rows`, all of one class, of a table stored by columns.

    No class is empty, so no `rows` stand for all of them.
    """
    for j in range(len(columns)):
        column, shift = columns[j], origin[j]
        sum_, square, product = 0.0, 0.0, 0.0
        for i in range(len(rows) if len(rows) else len(column)):
            row = np.uint64(rows[i] if len(rows) else i)
            offset = column[row] - shift
            sum_ += offset
            square += offset * offset
            if len(target):
                product += offset * target[row]
        totals[0, j] += sum_
        totals[1, j] += square
        totals[2, j] += product


@kernel
def add_stored(X: Compressed, labels: Read, target: Read, origins: Read, tallies: Write) -> None:
    """The same for stored values, followed in each tally by their count and their rows' targets."""
    for i in range(len(labels)):
        c, value = np.uint32(labels[i]), target[i] if len(target) else 0.0
        for at in range(np.uint64(X.indptr[i]), np.uint64(X.indptr[i + 1])):
            j = np.uint64(X.indices[at])
            offset = X.data[at] - origins[c, j]
            tallies[c, j, 0] += offset
            tallies[c, j, 1] += offset * offset
            tallies[c, j, 2] += offset * value
            tallies[c, j, 3] += 1
            tallies[c, j, 4] += value
