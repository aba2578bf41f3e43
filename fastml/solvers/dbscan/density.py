"""The rule that makes a row a core point of DBSCAN, which all its routes share."""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array

# Fifty weights of 0.1 make 5 in some orders of addition and not in others. Here they always do.
SUM_TOLERANCE = 1e-12
MAX_SAMPLES = 10**308  # float64 holds no more


class Density(NamedTuple):
    """The sample weights and `min_samples`, which together decide the core points."""

    weights: Array | None
    min_samples: int

    @property
    def min_weight(self) -> float:
        """The total weight of neighbours that makes a row dense."""
        return float(min(self.min_samples, MAX_SAMPLES)) * (1 - SUM_TOLERANCE)

    def core(self, dense: Array, rows: Array | slice = np.s_[:]) -> Array:
        """Return which of these rows are core points: those that are dense and have weight."""
        return dense if self.weights is None else dense & (self.weights[rows] != 0)
