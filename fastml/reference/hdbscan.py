"""HDBSCAN as Campello, Moulavi and Sander state it, on the whole matrix of distances."""

import numpy as np

from fastml._typing import Array

Split = tuple[float, "Node", "Node"]
Node = tuple[list[int], Split | None]  # its rows, and the distance at which they part


def spanning_tree(
    distances: Array, min_samples: int, alpha: float = 1
) -> list[tuple[float, int, int]]:
    """Return the edges of Kruskal's algorithm, in order, as a weight and two rows.

    Edges of equal weight are taken by their distances, and then by their rows.
    """
    cores = np.sort(distances, axis=1)[:, min_samples - 1]
    a, b = np.triu_indices(len(distances), 1)
    weights = np.maximum(np.maximum(cores[a], cores[b]), distances[a, b] / alpha)
    components, edges = np.arange(len(distances)), []
    for edge in np.lexsort((distances[a, b], weights)):
        ours, theirs = components[a[edge]], components[b[edge]]
        if ours != theirs:
            components[components == theirs] = ours
            edges.append((weights[edge], a[edge], b[edge]))
    return edges


def fit_hdbscan(distances: Array, min_cluster_size: int, min_samples: int) -> Array:
    """Return each row's cluster by excess of mass, numbered by first rows, or -1 for noise."""
    nodes: list[Node] = [([row], None) for row in range(len(distances))]
    for weight, a, b in spanning_tree(distances, min_samples):
        merged = nodes[a][0] + nodes[b][0], (weight, nodes[a], nodes[b])
        for row in merged[0]:
            nodes[row] = merged
    labels = np.full(len(distances), -1)
    for label, rows in enumerate(sorted(_best(nodes[0], None, min_cluster_size)[1], key=min)):
        labels[rows] = label
    return labels


def _best(node: Node, birth: float | None, min_size: int) -> tuple[float, list[list[int]]]:
    """Return the stability of the best clusters within one, and those. The root has no birth."""
    members, stability, parts, density = node[0], 0.0, [node], 0.0
    while len(parts) == 1 and (split := parts[0][1]):
        size, density = len(parts[0][0]), 1 / split[0] if split[0] else np.inf
        parts = [part for part in split[1:] if len(part[0]) >= min_size]
        leaving = size - len(parts[0][0]) if len(parts) == 1 else size
        stability += leaving * (density - (birth or 0))
    below = [_best(part, density, min_size) for part in parts]
    total = sum(stability for stability, _ in below)
    if birth is None or total > stability:
        return total, [rows for _, clusters in below for rows in clusters]
    return stability, [members]
