"""Silhouettes as Rousseeuw defines them, on the whole matrix of distances."""

import numpy as np

from fastml._typing import Array


def silhouettes(distances: Array, labels: Array) -> Array:
    """Return each row's silhouette. A row's distance to itself is not used."""
    found = np.zeros(len(labels))
    for row, own in enumerate(labels):
        mates = (labels == own) & (np.arange(len(labels)) != row)
        if mates.any():
            a = distances[row, mates].mean()
            b = min(distances[row, labels == other].mean() for other in set(labels) - {own})
            found[row] = (b - a) / max(a, b) if a or b else 0
    return found
