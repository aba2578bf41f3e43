"""The leading singular values and vectors of a table Z, from the eigenpairs of its scatter Z'Z.

The scatter squares the condition number, so its small eigenvalues are lost in the rounding of the
large ones. Each round therefore keeps only the eigenpairs that are well above that rounding. The
others are refined: the scatter is computed again from the rows, in a basis that leaves the kept
ones out. That is about as accurate as a factorisation of the rows, and costs nothing where they are
well conditioned.

`choose_route` compares the estimated costs of two routes:

- "eigh" sums the scatter matrix in float64 and calls LAPACK's eigensolver.
- "lanczos" runs block Lanczos, on the rows or on the scatter matrix. It gives way to "eigh" once it
  has cost twice as much.
"""

import numpy as np

from fastml import _checks
from fastml._linalg.design_rows import EMPTY
from fastml._linalg.eigen import (
    DEFAULT_TOL,
    EPS,
    Eigenpairs,
    LanczosPlan,
    eigenpairs,
    eigh_cost,
    lanczos_plan,
    leading_eigenpairs,
    n_complete,
    product_cost,
)
from fastml._linalg.lapack import check_eigh
from fastml._linalg.matmul import product
from fastml._linalg.operators import DenseOperator, TableOperator
from fastml._runtime.pool import spans
from fastml._typing import Array

# By item size. An eigenvalue at this ratio to the largest keeps 8 digits, or all of float32's.
MIN_ACCURATE_RATIO = {8: 1e-8, 4: 1e-10}
DEFAULT_TOLS = {8: DEFAULT_TOL, 4: 1e-6}  # of a residual; the value's error is about its square
MAX_REFINEMENTS = 2  # each gains eight digits, and a third would see only the rows' rounding
MAX_ROTATION = 1e-6  # a first-order rotation by more would cost orthogonality, and undo only noise
MIN_ORTHOGONAL_RATIO = 1e-4  # below it, left vectors lose over 4 digits of orthogonality
PROBES = 8  # random vectors in a trace estimate, which is seldom under a tenth of the truth
MIN_PROBED_DIRECTIONS = 4 * PROBES  # to refine fewer takes about as long as to probe them
NULL_RATIO = 1e-25  # a value below this ratio to the scale of its columns is their rounding
COLUMNS = 96  # directions whose products with the rows are held at a time
FACTORISATION_COPIES = 5  # of the scatter matrix, counting LAPACK's workspace


class Scatter:
    """The scatter Z'Z, where Z is a table minus a `residual_mean` or minus the mean of each row.

    The subtraction finishes a centring that the table's own origin has begun, or that sparse values
    do not allow. `squares` sets the scale of the rounding errors in `matrix`.
    """

    def __init__(
        self, table: TableOperator, residual_mean: Array = EMPTY, centres_rows: bool = False
    ) -> None:
        self.table, self.residual_mean = table, residual_mean
        self.centres_rows = centres_rows
        self.size = table.shape[1]
        self._matrix: Array | None = None
        self.squares = EMPTY  # the larger of the diagonal before and after centring

    def times(self, B: Array) -> Array:
        """Return Z'Z @ B, by a pass over the rows."""
        if not len(self.residual_mean):
            return self._centred(self.table.normal_product(self._centred(B), None))
        offsets = np.einsum("j,jk", self.residual_mean, B)
        if isinstance(self.table, DenseOperator):  # its residual mean is only rounding
            return self.table.normal_product(B, lambda _, P: np.subtract(P, offsets, out=P))
        sums = {}

        def centre(rows: slice, P: Array) -> None:
            sums[rows.start] = np.einsum("ik->k", np.subtract(P, offsets, out=P))

        # Those sums are zero but for rounding, which the columns' means would turn into variance.
        images = self.table.normal_product(B, centre)
        images -= np.outer(self.residual_mean, sum(sums[start] for start in sorted(sums)))
        return images

    def scores(self, B: Array) -> Array:
        """Return Z @ B."""
        scores = self.table.times(self._centred(B))
        if len(self.residual_mean):
            scores = scores - np.einsum("j,jk", self.residual_mean, B)
        return scores

    def matrix(self) -> Array:
        """Return Z'Z, which is computed on the first call."""
        if self._matrix is None:
            gram = self.table.gram()
            uncentred = gram.diagonal().copy()
            if len(self.residual_mean):
                gram -= np.outer(self.table.shape[0] * self.residual_mean, self.residual_mean)
            self._matrix = self._centred(self._centred(gram).T)
            self.squares = np.maximum(uncentred, self._matrix.diagonal())
        return self._matrix

    def _centred(self, B: Array) -> Array:
        return B - np.einsum("jk->k", B) / len(B) if self.centres_rows else B


def choose_route(scatter: Scatter, count: int) -> str:
    """Return "lanczos" if its basis fits the space and it is expected to be faster, else "eigh"."""
    table, size, plan = scatter.table, scatter.size, lanczos_plan(count)
    if plan.capacity + plan.width > size:
        return "eigh"
    gram_cost = table.gram_cost()
    expected = min(_product_costs(plan, size, gram_cost, table.pass_cost(plan.width)))
    return "eigh" if expected + plan.cost(size) > gram_cost + eigh_cost(size) else "lanczos"


def lanczos_budget(size: int, gram_cost: float) -> float:
    """Return the nanoseconds after which an iteration gives up: twice the cost of "eigh"."""
    return 2 * (gram_cost + eigh_cost(size))


def right_vectors(scatter: Scatter, count: int, tol: float = 0.0) -> Eigenpairs:
    """Return the `count` largest squared singular values, with their right vectors.

    All the others follow if they came at no cost, but only their sum is then accurate. Lanczos
    stops at a relative residual of `tol`, where zero means the default for the table's type.
    """
    tol = tol or DEFAULT_TOLS[scatter.table.dtype.itemsize]
    found = _by_lanczos(scatter, count, tol) if choose_route(scatter, count) == "lanczos" else None
    values, vectors = found or _by_eigh(scatter, count)
    order = np.argsort(-values, kind="stable")
    return Eigenpairs(values[order].clip(0), vectors[:, order])


def left_vectors(scatter: Scatter, right: Eigenpairs) -> Array:
    """Return the orthonormal left vectors of `right`. Those of a zero value are arbitrary."""
    values, rng = right.values, np.random.default_rng(0)
    _checks.check_memory(f"{len(values):,} components", 16 * scatter.table.shape[0] * len(values))
    n_accurate = np.count_nonzero(values > MIN_ORTHOGONAL_RATIO * values.max(initial=0))
    norms = np.sqrt(values.clip(EPS**2 * values.max(initial=0)))
    left = scatter.scores(right.vectors / np.where(norms, norms, 1))
    if n_accurate < len(values):
        head, tail = left[:, :n_accurate], left[:, n_accurate:]
        tail = tail + EPS * rng.standard_normal(tail.shape)  # gives a column of zeros a direction
        for _ in range(2):  # twice is enough, as Kahan showed
            tail, upper = np.linalg.qr(tail - product(head, product(head.T, tail)))
            tail *= np.copysign(1, upper.diagonal())
        left[:, n_accurate:] = tail
    return left


def _by_eigh(scatter: Scatter, count: int) -> Eigenpairs:
    """Decompose the scatter matrix, and refine on the rows the wanted pairs that are inaccurate.

    Many such directions are probed first. If they hold only rounding, the table has a low rank and
    needs no refinement.
    """
    size, ratio = scatter.size, MIN_ACCURATE_RATIO[scatter.table.dtype.itemsize]
    _checks.check_memory(
        f"A covariance matrix of side {size:,}", 8 * FACTORISATION_COPIES * size**2
    )
    check_eigh(size)
    matrix = scatter.matrix()
    varies = matrix.diagonal() > 0
    n_varying = int(varies.sum())
    values, vectors, n_accurate = _graded_eigenpairs(
        matrix[np.ix_(varies, varies)], scatter.squares[varies], count + 1, ratio
    )
    if n_varying < size:  # a constant column is an axis of its own, with a value of exactly zero
        vectors, reduced = np.zeros((size, size)), vectors
        vectors[varies, :n_varying], vectors[~varies, np.arange(n_varying, size)] = reduced, 1
        values = np.append(values, np.zeros(size - n_varying))
    if n_accurate < count and n_varying - n_accurate >= MIN_PROBED_DIRECTIONS:
        scales = _scales(matrix.diagonal(), vectors[:, n_accurate:n_varying])
        level = _mean_rayleigh_quotient(scatter, vectors[:, n_accurate:n_varying] / np.sqrt(scales))
        if abs(level) * len(scales) < NULL_RATIO:  # the rank is `n_accurate`, so any basis will do
            values[n_accurate:n_varying], n_accurate = abs(level) * scales, n_varying
    for _ in range(MAX_REFINEMENTS):
        if n_accurate >= min(count, n_varying):
            break
        head, tail = Eigenpairs(values, vectors).first(n_accurate), vectors[:, n_accurate:n_varying]
        projected = _projected_scatter(scatter, head, tail)
        values[n_accurate:n_varying], rotation, gained = _graded_eigenpairs(
            projected, projected.diagonal(), count - n_accurate, ratio
        )
        vectors[:, n_accurate:n_varying], n_accurate = tail @ rotation, n_accurate + gained
    keeps_all = n_accurate > count or n_accurate == n_varying
    return Eigenpairs(values, vectors).first(size if keeps_all else count)


def _mean_rayleigh_quotient(scatter: Scatter, directions: Array) -> float:
    """Return the mean of |Zv|^2 over the directions, by Hutchinson's trace estimate (1989)."""
    count = directions.shape[1]
    probes = directions @ np.random.default_rng(0).standard_normal((count, PROBES))
    return float(np.einsum("jk,jk", probes, scatter.times(probes)) / PROBES / count)


def _scales(diagonal: Array, vectors: Array) -> Array:
    """Return what each vector's eigenvalue would be if nothing cancelled between the columns."""
    return np.asarray(np.einsum("j,jk,jk->k", np.abs(diagonal), vectors, vectors))


def _projected_scatter(scatter: Scatter, head: Eigenpairs, tail: Array) -> Array:
    """Return the scatter in the basis `tail`, computed from the rows.

    `head` and `tail` are rotated in place, to first order, so that the scatter does not couple
    them.
    """
    images = np.hstack([scatter.times(tail[:, some]) for some in spans(tail.shape[1], COLUMNS)])
    coupling = head.vectors.T @ images
    angles = coupling / head.values[:, None]
    angles[np.abs(angles) > MAX_ROTATION] = 0
    projected: Array = tail.T @ images - coupling.T @ angles
    tail[:], head.vectors[:] = tail - head.vectors @ angles, head.vectors + tail @ angles.T
    return projected


def _graded_eigenpairs(
    matrix: Array, diagonal: Array, count: int, ratio: float
) -> tuple[Array, Array, int]:
    """Return all eigenvalues and vectors, and how many leading ones are accurate.

    An entry's rounding error follows the `diagonal` of its own row and column. So a graded matrix,
    whose diagonal varies widely, determines its small eigenvalues better than one decomposition
    finds them. The inaccurate part is decomposed again until `count` are accurate, or none is
    gained.
    """
    (values, vectors), n_accurate = eigenpairs(matrix), 0
    while n_accurate < len(values):
        scales = _scales(diagonal, vectors[:, n_accurate:])
        gained = _n_leading_true(
            values[n_accurate:] > ratio * np.maximum(scales, values[n_accurate])
        )
        n_accurate += gained
        if not gained or n_accurate >= min(count, len(values)):
            break
        tail = vectors[:, n_accurate:]
        values[n_accurate:], rotation = eigenpairs(tail.T @ matrix @ tail)
        vectors[:, n_accurate:] = tail @ rotation
    return values, vectors, n_accurate


def _product_costs(
    plan: LanczosPlan, size: int, gram_cost: float, pass_cost: float
) -> tuple[float, float]:
    """Estimate the cost of all products of an iteration: on the rows, and on the scatter matrix."""
    return plan.passes * pass_cost, gram_cost + plan.passes * product_cost(size, plan.width)


def _by_lanczos(scatter: Scatter, count: int, tol: float) -> Eigenpairs | None:
    """Return the leading pairs by block Lanczos, or None if an iteration exceeds its budget."""
    table, size, plan = scatter.table, scatter.size, lanczos_plan(count)
    gram_cost, pass_cost = table.gram_cost(), table.pass_cost(plan.width)
    budget, matrix_cost = lanczos_budget(size, gram_cost), product_cost(size, plan.width)
    by_rows, by_matrix = _product_costs(plan, size, gram_cost, pass_cost)
    _checks.check_memory(f"A search for {count:,} components", 16 * size * plan.capacity)
    # Passes over the rows go on until they have cost as much as the matrix that replaces them.
    passes_left = 0 if by_matrix < by_rows else gram_cost / max(pass_cost - matrix_cost, 1)
    if matrix_cost > pass_cost / 2:
        passes_left = np.inf

    def times(B: Array) -> Array:
        nonlocal passes_left
        passes_left -= 1
        return product(scatter.matrix(), B) if passes_left < 0 else scatter.times(B)

    found = Eigenpairs(np.empty(0), np.empty((size, 0)))
    while wanted := count - len(found.values):
        cost = min(pass_cost, matrix_cost) if passes_left < plan.passes else pass_cost
        more = leading_eigenpairs(times, found, wanted, tol, cost, budget)
        if more is None:
            return None
        ratio = MIN_ACCURATE_RATIO[table.dtype.itemsize]
        kept = _n_accepted(more.values, found.values, tol, ratio)
        if passes_left < 0:  # the matrix was used
            kept = min(kept, _n_leading_true(more.values > ratio * scatter.squares.max()))
        vectors = np.hstack([found.vectors, more.vectors[:, :kept]])
        found = Eigenpairs(np.append(found.values, more.values[:kept]), vectors)
        passes_left = np.inf
    return found


def _n_accepted(values: Array, earlier: Array, tol: float, ratio: float) -> int:
    """Return how many values of one iteration are accurate and follow no missed eigenvalue."""
    if values[0] <= ratio ** (MAX_REFINEMENTS + 1) * earlier.max(initial=0):
        return len(values)
    return min(_n_leading_true(values > ratio * values[0]), n_complete(values, tol))


def _n_leading_true(flags: Array) -> int:
    """Return how many flags are true before the first that is false."""
    return int(np.append(flags, False).argmin())
