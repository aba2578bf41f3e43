"""The lowest eigenvectors of a graph's normalised Laplacian, L = I - D^-1/2 A D^-1/2.

Each connected component gives L a known eigenvector of eigenvalue 0. These are written down, and
kept out of the search for the others. That search is Lanczos's iteration: on the inverse of L where
factoring L is cheap, and otherwise on L itself. It stalls where eigenvalues crowd, as those of a
graph that is all but disconnected do; a slower method then takes over. A node without edges has the
eigenvalue 1.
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
FEW_NODES, MANY_VECTORS = 256, 1 / 8  # for so few nodes, or such a share, a direct method is faster
FACTOR_COST = 600  # see `_is_thin`; graphs of points in a plane lie far below it, in space near it
MAX_RESTARTS = 300  # of the iteration on L itself, before L is factored after all
MAX_INVERSE_RESTARTS = 20  # of that on the inverse, which as a rule needs a few
SPARE_VECTORS = 24  # in a basis, beyond twice those wanted
MIN_SHIFT = 1e-12  # the last resort: it sets tiny eigenvalues apart, and is still above rounding
MAX_SWEEPS, RESIDUAL = 200, 1e-12  # of that last resort
ROUGH = 1e-4  # the tolerance of the look for an eigenvalue that was passed over
DISTINCT = 1e-12  # an eigenvalue must be better by this share to replace another
NOISE = 1e-8  # a smaller entry of a unit eigenvector has lost half its digits
READ_VALUES = 1 << 20  # of a dense graph at once


def embed(graph: Any, k: int, tol: float, generator: np.random.RandomState) -> Eigenpairs:
    """The k lowest eigenvalues of L, and their eigenvectors divided by the roots of the degrees.

    `graph` is symmetric, not negative, and empty on its diagonal. A dense one is overwritten.
    """
    start = generator.uniform(-1, 1, graph.shape[0])
    with np.errstate(over="ignore"):
        degrees = graph.sum(axis=1)
        if not degrees.sum() < np.inf:
            raise ValueError("The affinities are too large: their sum overflows float64.")
    components = _components(graph)
    if components.any():
        warn("The graph is not fully connected, so its components decide some of the clusters.")
    roots = np.sqrt(np.where(degrees, degrees, degrees.max() or 1))
    values, vectors = np.zeros(0), _null_vectors(components, degrees, k)
    wanted = k - vectors.shape[1]
    if wanted:
        faint = np.flatnonzero(roots < np.sqrt(NOISE) * roots.max())
        walks = graph[faint] / roots[faint, None] / roots[faint, None]  # 1 / degree may overflow
        values, found = _lowest(_laplacian(graph, roots), vectors, wanted, tol, start)
        vectors = np.hstack([vectors, found])
    eigenvalues = np.r_[np.zeros(k - wanted), values]
    embedding = vectors / roots[:, None]
    if wanted and len(faint):
        _place_faint_nodes(embedding, eigenvalues, faint, walks, abs(vectors[faint]) < NOISE)
    signs = np.sign(embedding[abs(embedding).argmax(axis=0), np.arange(k)])
    return eigenvalues, embedding * signs


def _components(graph: Any) -> Array:
    """The number of each node's connected component."""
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


def _null_vectors(components: Array, degrees: Array, most: int) -> Array:
    """The unit eigenvectors of eigenvalue 0, for the components with the most nodes."""
    volumes = np.bincount(components, degrees)
    largest = np.argsort(-np.bincount(components), kind="stable")
    chosen = largest[volumes[largest] > 0][:most]
    members = components[:, None] == chosen
    return np.sqrt(np.where(members, degrees[:, None], 0)) / np.sqrt(volumes[chosen])


def _laplacian(graph: Any, roots: Array) -> Any:
    if sparse.issparse(graph):
        scaling = sparse.diags_array(1 / roots)
        return sparse.csr_array(sparse.eye_array(len(roots)) - scaling @ graph @ scaling)
    graph *= -1 / roots
    graph *= 1 / roots[:, None]
    np.fill_diagonal(graph, 1)
    return graph


def _lowest(laplacian: Any, known: Array, k: int, tol: float, start: Array) -> Eigenpairs:
    """The k lowest eigenpairs but the `known` ones, in ascending order."""
    n, is_sparse = len(start), sparse.issparse(laplacian)
    if n <= FEW_NODES or k + known.shape[1] > MANY_VECTORS * n:
        return _direct(laplacian, known, k)
    if is_sparse and not _is_thin(laplacian):
        with contextlib.suppress(ArpackNoConvergence):
            values, vectors = _all_highest(lambda v: 3 * v - laplacian @ v, known, k, tol, start)
            return 3 - values, vectors
    with contextlib.suppress(ArpackNoConvergence):
        inverse = _sparse_inverse(laplacian, SHIFT) if is_sparse else _dense_inverse(laplacian)
        values, vectors = _highest(inverse, known, k, tol, start, MAX_INVERSE_RESTARTS)
        return 1 / values - SHIFT, vectors
    if is_sparse:
        return _by_sweeps(laplacian, known, k, max(tol, RESIDUAL), start)
    np.fill_diagonal(laplacian, 1)
    return _direct(laplacian, known, k)


def _direct(laplacian: Any, known: Array, k: int) -> Eigenpairs:
    """It reads the lower triangle only."""
    lifted = laplacian + 3 * known @ known.T  # no eigenvalue of L is above 2
    values, vectors = linalg.eigh(lifted, subset_by_index=(0, k - 1), check_finite=False)
    return values, vectors


def _by_sweeps(laplacian: Any, known: Array, k: int, tol: float, start: Array) -> Eigenpairs:
    """Inverse iteration on a whole basis, which does not mind eigenvalues that are nearly equal."""
    inverse, size = _sparse_inverse(laplacian, MIN_SHIFT), _basis_size(k, known)
    basis = np.column_stack([np.roll(start, steps) for steps in range(size)])
    for _ in range(MAX_SWEEPS):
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


def _is_thin(laplacian: Any) -> bool:
    """Whether factoring is the cheaper route.

    With the nodes in levels of width w, factoring costs about w^3. Without it, the iteration needs
    steps in proportion to the n / w levels, each of which reads all edges.
    """
    n, edges = laplacian.shape[0], laplacian.tocoo()
    places = np.argsort(reverse_cuthill_mckee(laplacian, symmetric_mode=True))
    width = float(abs(places[edges.row] - places[edges.col]).max())
    return bool(width**4 <= FACTOR_COST * n * laplacian.nnz)


def _sparse_inverse(laplacian: Any, shift: float) -> Operator:
    """Of L + shift I, which is positive definite: it needs no pivoting."""
    shifted = sparse.csc_array(laplacian + shift * sparse.eye_array(laplacian.shape[0]))
    options = {"SymmetricMode": True}
    solve: Operator = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve
    return solve


def _dense_inverse(laplacian: Array) -> Operator:
    """Of L + SHIFT I. Its factor takes the place of L's diagonal and upper triangle."""
    np.fill_diagonal(laplacian, 1 + SHIFT)
    factor = linalg.cho_factor(laplacian.T, lower=True, overwrite_a=True, check_finite=False)[0]
    substitute = partial(linalg.blas.dtrsv, factor, lower=True)
    return lambda vector: substitute(substitute(vector), trans=1)


def _highest(
    operator: Operator, known: Array, k: int, tol: float, start: Array, restarts: int
) -> Eigenpairs:
    """The k highest eigenpairs of a positive operator but the `known` ones, the highest first."""
    n, basis = len(start), np.ascontiguousarray(known.T)

    def beside(vector: Array) -> Array:
        return np.asarray(vector - np.einsum("i,ij->j", np.einsum("ij,j->i", basis, vector), basis))

    deflated = LinearOperator((n, n), lambda vector: beside(operator(beside(vector))), dtype=float)
    # From SciPy 1.17 on, ARPACK restarts from unseeded noise unless it is given a seed.
    seed = {"rng": 0} if "rng" in inspect.signature(eigsh).parameters else {}
    size = _basis_size(k, known)
    values, vectors = eigsh(
        deflated, k, which="LA", v0=beside(start), ncv=size, maxiter=restarts, tol=tol, **seed
    )
    return values[::-1], vectors[:, ::-1]


def _all_highest(operator: Operator, known: Array, k: int, tol: float, start: Array) -> Eigenpairs:
    """`_highest`, with each repeated eigenvalue as often as it occurs.

    One start finds one copy. An inverse sets the copies apart by its rounding, but L does not.
    """
    values, vectors = _highest(operator, known, k, tol, start, MAX_RESTARTS)
    while True:
        start, found = np.roll(start, 1), np.hstack([known, vectors])
        value, vector = _highest(operator, found, 1, ROUGH, start, MAX_RESTARTS)
        if value[0] <= values[-1] * (1 + max(tol, DISTINCT)):
            return values, vectors
        value, vector = _highest(operator, found, 1, tol, vector[:, 0], MAX_RESTARTS)
        values, vectors = np.r_[values[:-1], value], np.hstack([vectors[:, :-1], vector])
        ranked = np.argsort(-values, kind="stable")
        values, vectors = values[ranked], vectors[:, ranked]


def _place_faint_nodes(
    embedding: Array, eigenvalues: Array, faint: Array, walks: Any, lost: Array
) -> None:
    """An outlier's entries are rounding noise, which its tiny degree blows up.

    So take them from its neighbours: u = (D^-1 A u) / (1 - eigenvalue), where D^-1 A is `walks`.
    """
    lost &= (eigenvalues != 0) & (abs(1 - eigenvalues) > NOISE)
    embedding[faint] = np.where(lost, 0, embedding[faint])
    placed = np.divide(walks @ embedding, 1 - eigenvalues, out=embedding[faint], where=lost)
    embedding[faint] = placed
