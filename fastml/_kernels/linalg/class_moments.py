"""Sums over the rows of each class, about an origin for each class and column, in float64."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._layouts.sparse import Compressed
from fastml._typing import Read, Write


@kernel
def add_rows(
    X: Read, labels: Read, weights: Read, target: Read, origins: Read, totals: Write
) -> None:
    """Add x - origin, its square and its product with the target to the class's three totals.

    Empty `weights` mean ones. With an empty `target` the third total is left alone.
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
    """Add the unweighted totals of `add_rows` for one class of a table stored by columns.

    `rows` lists the members of the class. An empty list means all rows, since no class is empty.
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
def add_stored(X: Compressed, labels: Read, target: Read, origins: Read, totals: Write) -> None:
    """Add the unweighted totals of `add_rows` for the stored values of a sparse table.

    Two more totals count those values and sum their rows' targets, so that the caller can add the
    implicit zeros.
    """
    for i in range(len(labels)):
        c, value = np.uint32(labels[i]), target[i] if len(target) else 0.0
        for at in range(np.uint64(X.indptr[i]), np.uint64(X.indptr[i + 1])):
            j = np.uint64(X.indices[at])
            offset = X.data[at] - origins[c, j]
            totals[c, j, 0] += offset
            totals[c, j, 1] += offset * offset
            totals[c, j, 2] += offset * value
            totals[c, j, 3] += 1
            totals[c, j, 4] += value
