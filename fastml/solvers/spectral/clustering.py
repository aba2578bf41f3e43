"""Spectral clustering (Shi and Malik, 2000; von Luxburg, 2007).

Each row is embedded at its entries in the lowest eigenvectors of the graph's normalised Laplacian,
where weakly connected groups lie apart. The embedding is then cut into clusters.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from fastml import _checks
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import UnsupportedOptionError, warn
from fastml.solvers.kmeans import fit_kmeans
from fastml.solvers.neighbors import (
    EUCLIDEAN,
    DistanceTile,
    as_scipy,
    checked_table,
    for_each_tile,
    row_lengths,
    squared_distances,
)
from fastml.solvers.spectral.embedding import embed

ASSIGNMENTS = ("kmeans", "discretize", "cluster_qr")
MAX_ASYMMETRY = 1e-10  # a fraction of the largest affinity that is more than rounding would leave
BLOCK_ROWS = 256  # a square block of this side and its transpose stay in the cache
MAX_ROTATIONS = 100  # each rotation improves the fit, which as a rule converges after a few


class SpectralResult(NamedTuple):
    """The result of `fit_spectral`.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        The cluster of each node.
    embedding : ndarray of shape (n_samples, n_components)
        The solutions u of (D - A) u = eigenvalue D u, for the affinities A and the degrees D.
    eigenvalues : ndarray of shape (n_components,)
        Their eigenvalues, in ascending order.
    """

    labels: Array
    embedding: Array
    eigenvalues: Array


def fit_spectral(
    affinity: Matrix,
    n_clusters: int = 8,
    *,
    n_components: int | None = None,
    assign_labels: str = "kmeans",
    n_init: int = 10,
    eigen_tol: float = 0,
    random_state: Seed = None,
    verbose: int = 0,
) -> SpectralResult:
    """Cluster the nodes of a graph.

    It warns if the graph is not connected, and if the matrix has to be made symmetric.

    Parameters
    ----------
    affinity : array or sparse matrix of shape (n_samples, n_samples)
        The weights of the edges, none of them negative. The diagonal is not used.
    n_clusters, n_components, assign_labels, n_init, random_state, verbose
        As for `fastml.cluster.SpectralClustering`.
    eigen_tol : float, default=0
        The relative tolerance of the eigenpairs. 0 asks for full precision.

    Returns
    -------
    SpectralResult
    """
    assign_labels = _checks.choice("assign_labels", assign_labels, ASSIGNMENTS)
    n_init, verbose = _checks.integer("n_init", n_init, 1), _checks.verbosity(verbose)
    eigen_tol = _checks.real("eigen_tol", eigen_tol, 0)
    generator, graph = _checks.random_state(random_state), _checked_graph(affinity)
    n_clusters = _checks.integer("n_clusters", n_clusters, 1, graph.shape[0])
    k = n_clusters if n_components is None else n_components
    k = _checks.integer("n_components", k, 1, graph.shape[0])

    eigenvalues, embedding = embed(graph, k, eigen_tol, generator)
    if assign_labels == "kmeans":
        options: dict[str, Any] = {"n_init": n_init, "random_state": generator, "verbose": verbose}
        labels = fit_kmeans(embedding / abs(embedding).max(), n_clusters, **options).labels
    elif assign_labels == "discretize":
        labels = _discretize(embedding, generator)
    else:
        labels = _cluster_qr(embedding)
    return SpectralResult(labels, embedding, eigenvalues)


def rbf_affinity(X: Matrix, gamma: float) -> Array:
    """Compute exp(-gamma |a - b|^2) for all rows a and b of X.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows. The result is accurate even if they lie far from the origin.
    gamma : float
        The kernel's coefficient, which must not be negative.

    Returns
    -------
    ndarray of shape (n_samples, n_samples)
    """
    gamma, table = _checks.real("gamma", gamma, 0), checked_table("X", X, EUCLIDEAN)
    n = table.shape[0]
    check_dense_graph(n)
    affinity = np.empty((n, n))

    def fill(tile: DistanceTile) -> None:
        squares = tile.distances()
        with np.errstate(over="ignore"):
            squares *= -gamma
        affinity[tile.queries] = np.exp(squares, out=squares)

    for_each_tile(squared_distances(table), fill)
    return affinity


def check_dense_graph(n: int) -> None:
    """Refuse a dense graph of n nodes if it and its Laplacian would not fit in memory."""
    _checks.check_memory(
        f"The affinities among {n:,} rows (try affinity='nearest_neighbors')", 16 * n**2
    )


def _checked_graph(affinity: Matrix) -> Any:
    """Return a symmetric float64 copy without its diagonal, as a C-ordered or CSR array."""
    table: Array | Compressed
    if sparse.issparse(affinity):
        table = _checks.compressed("affinity", affinity)
    else:
        table = _checks.matrix("affinity", affinity)
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"The matrix of affinities must be square; got shape {table.shape}.")
    if isinstance(table, Compressed):
        given = sparse.triu(as_scipy(table), 1) + sparse.tril(as_scipy(table), -1)
        halves = sparse.csr_array(given, dtype=np.float64) / 2
        graph, asymmetry = halves + halves.T, abs(halves - halves.T).data.max(initial=0)
        lowest, highest = halves.data.min(initial=0), graph.data.max(initial=0)
    else:
        graph, asymmetry = _symmetrised(table)
        lowest, highest = graph.min(), graph.max()
    if lowest < 0:
        raise UnsupportedOptionError(
            "Negative values in data passed as affinities: a graph has no such edges."
        )
    if asymmetry > MAX_ASYMMETRY * highest:
        warn("The affinities are not symmetric, so each is averaged with its mirror image.")
    return graph


def _symmetrised(table: Array) -> tuple[Array, float]:
    """Return the mean of a matrix and its transpose, and its largest difference from them."""
    check_dense_graph(n := len(table))
    graph = np.empty((n, n))

    def fill(rows: slice) -> float:
        asymmetry = 0.0
        for columns in spans(rows.stop, BLOCK_ROWS):
            ours = table[rows, columns].astype(np.float64)
            step = (table[columns, rows].T - ours) / 2
            graph[rows, columns] = ours = ours + step
            graph[columns, rows], asymmetry = ours.T, max(asymmetry, abs(step).max())
        return asymmetry

    asymmetry = max(run_tasks(fill, spans(n, BLOCK_ROWS)))
    np.fill_diagonal(graph, 0)
    return graph, asymmetry


def _nearest_rotation(matrix: Array) -> Array:
    """Return the orthogonal factor of the matrix's polar decomposition."""
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def _cluster_qr(embedding: Array) -> Array:
    """Label rows by pivoted QR (Damle, Minden and Ying, 2019).

    The most independent rows are rotated onto the axes, and each row takes its nearest axis.
    """
    pivots = linalg.qr(embedding.T, mode="r", pivoting=True)[1][: embedding.shape[1]]
    return np.asarray(abs(embedding @ _nearest_rotation(embedding[pivots].T)).argmax(axis=1))


def _discretize(embedding: Array, generator: np.random.RandomState) -> Array:
    """Label rows by Yu and Shi's discretisation (2003).

    It alternates between giving each row its nearest axis and rotating the axes to fit the rows.
    """
    n, k = embedding.shape
    directions = _unit_rows(_unit_rows(embedding.T).T)
    axes, overlaps = [directions[generator.randint(n)]], np.where(directions.any(axis=1), 0, np.inf)
    while len(axes) < k:
        overlaps += abs(directions @ axes[-1])
        axes.append(directions[overlaps.argmin()])
    labels: Array = (directions @ np.transpose(axes)).argmax(axis=1)
    for _ in range(MAX_ROTATIONS):
        sums = np.array([np.bincount(labels, column, k) for column in directions.T])
        labels, before = (directions @ _nearest_rotation(sums)).argmax(axis=1), labels
        if np.array_equal(labels, before):
            break
    return labels


def _unit_rows(matrix: Array) -> Array:
    """Scale each row to unit length. A row of zeros stays as it is."""
    lengths = row_lengths(matrix)
    return np.asarray(matrix / np.where(lengths, lengths, 1)[:, None])
