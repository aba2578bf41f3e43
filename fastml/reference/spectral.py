"""The spectral embedding of a graph, by a full eigendecomposition."""

import numpy as np

from fastml._typing import Array


def embed(affinity: Array, k: int) -> tuple[Array, Array]:
    """Return the k lowest eigenpairs of (D - A) u = eigenvalue D u, without A's diagonal."""
    graph = affinity - np.diag(np.diag(affinity))
    roots = np.sqrt(graph.sum(axis=1))
    values, vectors = np.linalg.eigh(np.eye(len(graph)) - graph / np.outer(roots, roots))
    return values[:k], vectors[:, :k] / roots[:, None]
