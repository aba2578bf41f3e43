"""The reduction of the distance engine that finds the donors of each gap."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml._backend import kernels
from fastml._layouts.neighbors import Heaps
from fastml._typing import Array
from fastml.solvers.neighbors import DistanceTile, NanEuclideanTile, empty_heaps, sorted_lowest

# Takes the rows and the columns of some gaps, and their donors in ascending order.
Fill: TypeAlias = Callable[[Array, Array, Heaps], None]


class NearestDonors:
    """Keeps a heap of the k nearest donors for each gap in a batch of queries.

    `gaps` is a mask of the values of all queries that are to be filled, and `has_value` marks those
    of the table's rows in a column. A donor at an infinite distance stands for none.
    """

    def __init__(
        self,
        k: int,
        gaps: Array,
        has_value: Callable[[slice, int], Array],
        fill: Fill,
        queries: Array,
    ) -> None:
        self.k, self.has_value, self.fill, self.queries = k, has_value, fill, queries
        self.owners, self.columns = np.divmod(np.flatnonzero(gaps[queries]), gaps.shape[1])
        self.starts = self.owners.searchsorted(np.arange(len(queries) + 1))
        self.heaps = empty_heaps(len(self.columns), k)

    def update(self, tile: DistanceTile) -> None:
        if isinstance(tile, NanEuclideanTile):
            tile.push_nearest(self.starts, self.columns, self.heaps)
            return
        distances = tile.distances()
        for gap, (owner, column) in enumerate(zip(self.owners, self.columns, strict=True)):
            to_donors = np.where(self.has_value(tile.rows, column), distances[[owner]], np.inf)
            heap = Heaps(*(part[gap : gap + 1] for part in self.heaps))
            kernels.neighbors.knn.push_distances(to_donors, tile.rows.start, heap)

    def result(self) -> None:
        self.fill(self.queries[self.owners], self.columns, sorted_lowest(self.heaps, self.k))
