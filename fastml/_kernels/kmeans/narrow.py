"""Labels for rows of a few columns and a few centres, which would not repay the float32 screen."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._kernels.kmeans.distances import nearest_centre
from fastml._kernels.simd import LANES64, item, load, maximum, minimum, select, splat, store
from fastml._typing import Read, Write

STRETCH = 256  # rows that are turned into columns at a time
# Distances that differ by less might change places if they were summed in `row_distance`'s order.
TIE, TINY = 1e-13, 1e-300


@kernel
def label_narrow_rows(X: Read, centres: Read, labels: Write) -> int:
    """Measure a row to a lane. Counts the near ties, which include rows that are not finite."""
    n, d = X.shape
    columns, found, ties = np.zeros((d, STRETCH)), np.empty(STRETCH), 0
    for first in range(0, n, STRETCH):
        count = min(STRETCH, n - first)
        for j in range(d):
            for i in range(count):
                columns[j, i] = item(X, (first + i, j))
        for lane in range(0, count, LANES64):
            label, nearest, second = splat(0.0), splat(np.inf), splat(np.inf)
            for c in range(len(centres)):
                distance = splat(0.0)
                for j in range(d):
                    gap = load(columns, (j, lane)) - item(centres, (c, j))
                    distance += gap * gap
                label = select(distance < nearest, splat(np.float64(c)), label)
                second = minimum(maximum(distance, nearest), second)
                nearest = minimum(distance, nearest)
            store(found, lane, select(nearest * (1 + TIE) + TINY < second, label, -1.0))
        for i in range(count):
            label_found = np.int32(found[i])
            if label_found < 0:
                label_found, ties = np.int32(nearest_centre(X, first + i, centres)[0]), ties + 1
            labels[np.uint64(first + i)] = label_found
    return ties
