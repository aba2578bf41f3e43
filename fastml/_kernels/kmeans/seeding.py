"""The rounds of greedy k-means++: the potentials of some trial centres, and draws by mass.

The points of a round are the centre last chosen and then the trials. `closest` is each row's
squared distance to the closest centre, and is lowered by the first point. An entry of `potentials`
is the weighted sum, over one chunk of rows, of that distance if the column's point were added. Its
last row has the totals.
"""

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._kernels.kmeans.distances import TILE, measure_rows
from fastml._kernels.simd import LANES64, item, load, minimum, splat, store
from fastml._typing import Array, Read, Write


@kernel
def dense_potentials(
    X: Read, weights: Read, panels: Read, chunk: int, closest: Write, potentials: Write
) -> None:
    """Compute a round for dense rows, whose points are packed in `panels`."""
    tile = np.empty((TILE, X.shape[1] + LANES64))
    distances = np.empty((chunk, potentials.shape[1]))
    potentials[-1] = 0
    for index in range(len(potentials) - 1):
        start, stop = index * chunk, min((index + 1) * chunk, len(X))
        measure_rows(X, start, stop, panels, tile, distances)
        _add_chunk(distances, weights, start, stop, closest, potentials, index)


@kernel
def potentials_from_distances(
    distances: Read, weights: Read, chunk: int, closest: Write, potentials: Write
) -> None:
    """Compute a round, given the squared distances from all rows to the points."""
    potentials[-1] = 0
    for index in range(len(potentials) - 1):
        start, stop = index * chunk, min((index + 1) * chunk, len(closest))
        _add_chunk(distances[start:], weights, start, stop, closest, potentials, index)


@helper
def _add_chunk(
    distances: Array,
    weights: Array,
    start: int,
    stop: int,
    closest: Array,
    potentials: Array,
    index: int,
) -> None:
    last = len(potentials) - 1
    for column in range(0, potentials.shape[1], LANES64):
        potential = splat(0.0)
        for row in range(start, stop):
            nearest = min(item(closest, row), item(distances, (row - start, 0)))
            closest[np.uint64(row)] = nearest
            masses = minimum(load(distances, (row - start, column)), nearest)
            potential += masses * (item(weights, row) if len(weights) else 1.0)
        store(potentials, (index, column), potential)
        store(potentials, (last, column), load(potentials, (last, column)) + potential)


@kernel
def locate(masses: Read, target: float) -> tuple[int, float]:
    """Return where the running sum of `masses` passes the target, and what is left of that there.

    Rounding never selects a mass of zero.
    """
    found, before, total = 0, 0.0, 0.0
    for i in range(len(masses)):
        if masses[i] > 0:
            found, before, total = i, total, total + masses[i]
            if total > target:
                break
    return found, target - before
