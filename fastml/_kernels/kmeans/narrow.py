"""Labels for rows of few columns and few centres, where the float32 screen would not pay."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._kernels.kmeans.distances import nearest_centre
from fastml._kernels.simd import LANES64, item, load, maximum, minimum, select, splat, store
from fastml._typing import Read, Write

CHUNK_ROWS = 256  # rows that are transposed at a time
# Distances that differ by less might change places if they were summed in `row_distance`'s order.
TIE_RTOL, TIE_ATOL = 1e-13, 1e-300


@kernel
def label_directly(X: Read, centres: Read, labels: Write) -> int:
    """Label the rows from all their distances, with one row in each vector lane.

    Near ties are decided by `nearest_centre`. Return their number, which includes the rows that are
    not finite.
    """
    n, d = X.shape
    columns, found, ties = np.zeros((d, CHUNK_ROWS)), np.empty(CHUNK_ROWS), 0
    for first in range(0, n, CHUNK_ROWS):
        count = min(CHUNK_ROWS, n - first)
        for j in range(d):  # with so few columns, the shared packer costs 30% more in all
            for i in range(count):
                columns[j, i] = item(X, (first + i, j))
        for lane in range(0, count, LANES64):
            label, nearest, second = splat(0.0), splat(np.inf), splat(np.inf)
            for c in range(len(centres)):
                distance = splat(0.0)
                for j in range(d):
                    diff = load(columns, (j, lane)) - item(centres, (c, j))
                    distance += diff * diff
                label = select(distance < nearest, splat(np.float64(c)), label)
                second = minimum(maximum(distance, nearest), second)
                nearest = minimum(distance, nearest)
            store(found, lane, select(nearest * (1 + TIE_RTOL) + TIE_ATOL < second, label, -1.0))
        for i in range(count):
            label_found = np.int32(found[i])
            if label_found < 0:
                label_found, ties = np.int32(nearest_centre(X, first + i, centres)[0]), ties + 1
            labels[np.uint64(first + i)] = label_found
    return ties
