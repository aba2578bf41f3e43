"""Spectral clustering (Shi and Malik, 2000; von Luxburg, 2007).

Each row is placed at its entries in the lowest eigenvectors of the graph's normalised Laplacian,
where groups that are weakly tied to each other lie apart. The places are then cut into clusters.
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
from fastml.solvers.neighbors import EUCLIDEAN, as_scipy, checked_table, each_block, row_lengths
from fastml.solvers.spectral.embedding import embed

ASSIGNMENTS = ("kmeans", "discretize", "cluster_qr")
ASYMMETRY = 1e-10  # as a share of the largest affinity, more than rounding would leave
MIRROR_ROWS = 256  # a square of these and its mirror image stay in the cache
MAX_ROTATIONS = 100  # the cut falls with each, and as a rule stands still after a few


class SpectralResult(NamedTuple):
    """What `fit_spectral` found."""

    labels: Array
    embedding: Array  # (n, n_components): the solutions u of (D - A) u = eigenvalue D u
    eigenvalues: Array  # in ascending order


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
    """Cluster the nodes of a graph, given as a square matrix of affinities, dense or sparse.

    The other parameters are those of `fastml.cluster.SpectralClustering`; an `eigen_tol` of 0 asks
    for full precision. The diagonal is not used. It warns if the graph is not connected, and if
    the matrix has to be made symmetric.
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
    """exp(-gamma |a - b|^2) for all rows a and b of X."""
    gamma, table = _checks.real("gamma", gamma, 0), checked_table("X", X, EUCLIDEAN)
    n = table.shape[0]
    check_dense_graph(n)
    affinity = np.empty((n, n))

    def fill(rows: slice, squares: Array) -> None:
        with np.errstate(over="ignore"):
            squares *= -gamma
        np.exp(squares, out=affinity[rows])

    each_block(table, fill)
    return affinity


def check_dense_graph(n: int) -> None:
    """Refuse one that could not be held, with its Laplacian."""
    _checks.affordable(
        f"The affinities among {n:,} rows (try affinity='nearest_neighbors')", 16 * n**2
    )


def _checked_graph(affinity: Matrix) -> Any:
    """A symmetric float64 copy, without its diagonal: a C-ordered array or a CSR one."""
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
        graph, asymmetry = _mirrored(table)
        lowest, highest = graph.min(), graph.max()
    if lowest < 0:
        raise UnsupportedOptionError(
            "Negative values in data passed as affinities: a graph has no such edges."
        )
    if asymmetry > ASYMMETRY * highest:
        warn("The affinities are not symmetric, so each is averaged with its mirror image.")
    return graph


def _mirrored(table: Array) -> tuple[Array, float]:
    """The mean of a matrix and its transpose, and the most that it differs from them."""
    check_dense_graph(n := len(table))
    graph = np.empty((n, n))

    def fill(rows: slice) -> float:
        asymmetry = 0.0
        for columns in spans(rows.stop, MIRROR_ROWS):
            ours = table[rows, columns].astype(np.float64)
            step = (table[columns, rows].T - ours) / 2
            graph[rows, columns] = ours = ours + step
            graph[columns, rows], asymmetry = ours.T, max(asymmetry, abs(step).max())
        return asymmetry

    asymmetry = max(run_tasks(fill, spans(n, MIRROR_ROWS)))
    np.fill_diagonal(graph, 0)
    return graph, asymmetry


def _nearest_rotation(matrix: Array) -> Array:
    """The orthogonal factor of its polar decomposition."""
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def _cluster_qr(embedding: Array) -> Array:
    """Turn the most independent rows onto the axes (Damle, Minden and Ying, 2019)."""
    pivots = linalg.qr(embedding.T, mode="r", pivoting=True)[1][: embedding.shape[1]]
    return np.asarray(abs(embedding @ _nearest_rotation(embedding[pivots].T)).argmax(axis=1))


def _discretize(embedding: Array, generator: np.random.RandomState) -> Array:
    """In turn, give each row its nearest axis, and turn the axes to fit (Yu and Shi, 2003)."""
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
    """A row of zeros stays as it is."""
    lengths = row_lengths(matrix)
    return np.asarray(matrix / np.where(lengths, lengths, 1)[:, None])
