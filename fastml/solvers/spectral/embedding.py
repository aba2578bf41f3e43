"""The lowest eigenvectors of a graph's normalised Laplacian, L = I - D^-1/2 A D^-1/2.

Each connected component gives L a known eigenvector of eigenvalue 0. These are deflated from the
search for the others. That search is Lanczos iteration: on the inverse of L where factoring L is
cheap, and otherwise on L itself. It stalls where eigenvalues crowd, as those of a nearly
disconnected graph do, and a slower method then takes over. A node without edges has the eigenvalue
1.
"""

import contextlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, splu

from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.exceptions import warn, warn_unconverged

Operator: TypeAlias = Callable[[Array], Array]
Eigenpairs: TypeAlias = tuple[Array, Array]

SHIFT = 1e-5  # makes L invertible, and keeps its inverse well within float64
# For so few nodes, or so large a fraction of eigenvectors, a direct method is faster.
FEW_NODES, MANY_VECTORS = 256, 1 / 8
# The threshold of `_has_small_bandwidth`. Graphs of points in a plane lie far below it, and those
# of points in space near it.
FACTOR_COST = 600
MAX_RESTARTS = 300  # restarts of the iteration on L itself, before L is factored after all
MAX_INVERSE_RESTARTS = 20  # restarts of the iteration on the inverse, which usually needs few
SPARE_VECTORS = 24  # a basis has this many vectors beyond twice those wanted
MIN_SHIFT = 1e-12  # for subspace iteration: it separates tiny eigenvalues, and is above rounding
MAX_SUBSPACE_ITERATIONS, MAX_RESIDUAL = 200, 1e-12
LOOSE_TOL = 1e-4  # the tolerance of the check for a missed eigenvalue
MIN_IMPROVEMENT = 1e-12  # an eigenvalue must be better by this fraction to replace another
NOISE = 1e-8  # a smaller entry of a unit eigenvector has lost half its digits
READ_VALUES = 1 << 20  # the values of a dense graph that are read at once


def embed(graph: Any, k: int, tol: float, generator: np.random.RandomState) -> Eigenpairs:
    """Return the k lowest eigenvalues of L, and their eigenvectors multiplied by D^-1/2.

    `graph` must be symmetric, not negative, and empty on its diagonal. A dense one is overwritten.
    """
    start = generator.uniform(-1, 1, graph.shape[0])
    with np.errstate(over="ignore"):
        degrees = graph.sum(axis=1)
        if not degrees.sum() < np.inf:
            raise ValueError("The affinities are too large: their sum overflows float64.")
    components = _components(graph)
    if components.any():
        warn("The graph is not fully connected, so its components decide some of the clusters.")
    sqrt_degrees = np.sqrt(np.where(degrees, degrees, degrees.max() or 1))
    values, vectors = np.zeros(0), _null_vectors(components, degrees, k)
    wanted = k - vectors.shape[1]
    if wanted:
        low_degree = np.flatnonzero(sqrt_degrees < np.sqrt(NOISE) * sqrt_degrees.max())
        transitions = (
            graph[low_degree] / sqrt_degrees[low_degree, None] / sqrt_degrees[low_degree, None]
        )  # 1 / degree may overflow
        values, found = _lowest(_laplacian(graph, sqrt_degrees), vectors, wanted, tol, start)
        vectors = np.hstack([vectors, found])
    eigenvalues = np.r_[np.zeros(k - wanted), values]
    embedding = vectors / sqrt_degrees[:, None]
    if wanted and len(low_degree):
        _recompute_low_degree_nodes(
            embedding, eigenvalues, low_degree, transitions, abs(vectors[low_degree]) < NOISE
        )
    signs = np.sign(embedding[abs(embedding).argmax(axis=0), np.arange(k)])
    return eigenvalues, embedding * signs


def choose_route(laplacian: Any, n_vectors: int) -> str:
    """Return "direct", "lanczos" or "shift_invert". The package's docstring describes each."""
    n = laplacian.shape[0]
    if n <= FEW_NODES or n_vectors > MANY_VECTORS * n:
        return "direct"
    if sparse.issparse(laplacian) and not _has_small_bandwidth(laplacian):
        return "lanczos"
    return "shift_invert"


def _components(graph: Any) -> Array:
    """Return the number of each node's connected component."""
    if sparse.issparse(graph):
        return np.asarray(connected_components(graph, directed=False)[1])
    components = np.full(len(graph), -1)
    for number in range(len(graph)):
        frontier = np.flatnonzero(components < 0)[:1]
        while len(frontier) and components.min() < 0:
            components[frontier] = number
            reached = np.zeros(len(graph), bool)
            for some in spans(len(frontier), READ_VALUES // len(graph) + 1):
                reached |= graph[frontier[some]].any(axis=0)
            frontier = np.flatnonzero(reached & (components < 0))
        if components.min() >= 0:
            break
    return components


def _null_vectors(components: Array, degrees: Array, max_vectors: int) -> Array:
    """Return the unit eigenvectors of eigenvalue 0, for the components with the most nodes."""
    volumes = np.bincount(components, degrees)
    largest = np.argsort(-np.bincount(components), kind="stable")
    chosen = largest[volumes[largest] > 0][:max_vectors]
    members = components[:, None] == chosen
    return np.sqrt(np.where(members, degrees[:, None], 0)) / np.sqrt(volumes[chosen])


def _laplacian(graph: Any, sqrt_degrees: Array) -> Any:
    """Return the normalised Laplacian. A dense graph is overwritten with it."""
    if sparse.issparse(graph):
        scaling = sparse.diags_array(1 / sqrt_degrees)
        return sparse.csr_array(sparse.eye_array(len(sqrt_degrees)) - scaling @ graph @ scaling)
    graph *= -1 / sqrt_degrees
    graph *= 1 / sqrt_degrees[:, None]
    np.fill_diagonal(graph, 1)
    return graph


def _lowest(laplacian: Any, known: Array, k: int, tol: float, start: Array) -> Eigenpairs:
    """Return the k lowest eigenpairs other than the `known` ones, in ascending order."""
    route, is_sparse = choose_route(laplacian, k + known.shape[1]), sparse.issparse(laplacian)
    if route == "direct":
        return _direct(laplacian, known, k)
    if route == "lanczos":
        with contextlib.suppress(ArpackNoConvergence):
            values, vectors = _all_highest(lambda v: 3 * v - laplacian @ v, known, k, tol, start)
            return 3 - values, vectors
    with contextlib.suppress(ArpackNoConvergence):
        inverse = _sparse_inverse(laplacian, SHIFT) if is_sparse else _dense_inverse(laplacian)
        values, vectors = _highest(inverse, known, k, tol, start, MAX_INVERSE_RESTARTS)
        return 1 / values - SHIFT, vectors
    if is_sparse:
        return _subspace_iteration(laplacian, known, k, max(tol, MAX_RESIDUAL), start)
    np.fill_diagonal(laplacian, 1)
    return _direct(laplacian, known, k)


def _direct(laplacian: Any, known: Array, k: int) -> Eigenpairs:
    """Do as `_lowest` does, by a dense decomposition that reads only the lower triangle."""
    deflated = laplacian + 3 * known @ known.T  # no eigenvalue of L is above 2
    values, vectors = linalg.eigh(deflated, subset_by_index=(0, k - 1), check_finite=False)
    return values, vectors


def _subspace_iteration(
    laplacian: Any, known: Array, k: int, tol: float, start: Array
) -> Eigenpairs:
    """Do as `_lowest` does, by inverse subspace iteration, which copes with crowded eigenvalues."""
    inverse, size = _sparse_inverse(laplacian, MIN_SHIFT), _basis_size(k, known)
    basis = np.column_stack([np.roll(start, steps) for steps in range(size)])
    for _ in range(MAX_SUBSPACE_ITERATIONS):
        basis = inverse(basis - known @ (known.T @ basis))
        basis = np.linalg.qr(np.hstack([known, basis]))[0][:, known.shape[1] :]
        values, rotation = np.linalg.eigh(basis.T @ (laplacian @ basis))
        basis = basis @ rotation
        values, vectors = values[:k], basis[:, :k]
        if (residual := abs(laplacian @ vectors - vectors * values).max()) <= tol:
            break
    else:
        warn_unconverged(f"The graph's eigenvectors did not converge: residual {residual:.1g}.")
    return values, vectors


def _basis_size(k: int, known: Array) -> int:
    return int(min(2 * k + SPARE_VECTORS, len(known) - known.shape[1]))


def _has_small_bandwidth(laplacian: Any) -> bool:
    """Return whether factoring the Laplacian is cheaper than iterating on it.

    With the nodes in levels of width w, factoring costs about w^3. Without it, the iteration needs
    steps in proportion to the n / w levels, and each step reads all edges.
    """
    n, edges = laplacian.shape[0], laplacian.tocoo()
    positions = np.argsort(reverse_cuthill_mckee(laplacian, symmetric_mode=True))
    width = float(abs(positions[edges.row] - positions[edges.col]).max())
    return bool(width**4 <= FACTOR_COST * n * laplacian.nnz)


def _sparse_inverse(laplacian: Any, shift: float) -> Operator:
    """Return a solver for L + shift I, which is positive definite and so needs no pivoting."""
    shifted = sparse.csc_array(laplacian + shift * sparse.eye_array(laplacian.shape[0]))
    options = {"SymmetricMode": True}
    solve: Operator = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve
    return solve


def _dense_inverse(laplacian: Array) -> Operator:
    """Return a solver for L + SHIFT I. Its factor overwrites L's diagonal and upper triangle."""
    np.fill_diagonal(laplacian, 1 + SHIFT)
    factor = linalg.cho_factor(laplacian.T, lower=True, overwrite_a=True, check_finite=False)[0]
    substitute = partial(linalg.blas.dtrsv, factor, lower=True)
    return lambda vector: substitute(substitute(vector), trans=1)


def _highest(
    operator: Operator, known: Array, k: int, tol: float, start: Array, restarts: int
) -> Eigenpairs:
    """Return a positive operator's k highest eigenpairs other than the `known`, highest first."""
    n, basis = len(start), np.ascontiguousarray(known.T)

    def deflate(vector: Array) -> Array:
        return np.asarray(vector - np.einsum("i,ij->j", np.einsum("ij,j->i", basis, vector), basis))

    deflated = LinearOperator(
        (n, n), lambda vector: deflate(operator(deflate(vector))), dtype=float
    )
    # From SciPy 1.17 on, ARPACK restarts from unseeded noise unless it is given a seed.
    seed = {"rng": 0} if "rng" in inspect.signature(eigsh).parameters else {}
    size = _basis_size(k, known)
    values, vectors = eigsh(
        deflated, k, which="LA", v0=deflate(start), ncv=size, maxiter=restarts, tol=tol, **seed
    )
    return values[::-1], vectors[:, ::-1]


def _all_highest(operator: Operator, known: Array, k: int, tol: float, start: Array) -> Eigenpairs:
    """Do as `_highest` does, but return a repeated eigenvalue as often as it occurs.

    Lanczos iteration from one start finds one copy. The rounding errors of an inverse separate the
    copies, but those of L do not, so the search is repeated from new starts until it finds no more.
    """
    values, vectors = _highest(operator, known, k, tol, start, MAX_RESTARTS)
    while True:
        start, found = np.roll(start, 1), np.hstack([known, vectors])
        value, vector = _highest(operator, found, 1, LOOSE_TOL, start, MAX_RESTARTS)
        if value[0] <= values[-1] * (1 + max(tol, MIN_IMPROVEMENT)):
            return values, vectors
        value, vector = _highest(operator, found, 1, tol, vector[:, 0], MAX_RESTARTS)
        values, vectors = np.r_[values[:-1], value], np.hstack([vectors[:, :-1], vector])
        ranked = np.argsort(-values, kind="stable")
        values, vectors = values[ranked], vectors[:, ranked]


def _recompute_low_degree_nodes(
    embedding: Array, eigenvalues: Array, low_degree: Array, transitions: Any, is_noise: Array
) -> None:
    """Recompute from its neighbours each entry of the embedding that is rounding noise.

    An outlier's tiny degree amplifies that noise. The eigenvalue equation gives u = (D^-1 A u) / (1
    - eigenvalue), and `transitions` holds these nodes' rows of D^-1 A.
    """
    is_noise &= (eigenvalues != 0) & (abs(1 - eigenvalues) > NOISE)
    embedding[low_degree] = np.where(is_noise, 0, embedding[low_degree])
    recomputed = np.divide(
        transitions @ embedding, 1 - eigenvalues, out=embedding[low_degree], where=is_noise
    )
    embedding[low_degree] = recomputed
