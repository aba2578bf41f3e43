"""The leading singular values and vectors of a table Z, from the eigenpairs of its scatter Z'Z.

The scatter squares the condition number, so its small eigenvalues drown in the rounding of the
large ones. Each round therefore keeps only the eigenpairs that stand clear of that rounding, and
measures the rest again on the rows, in a basis that leaves the kept ones out. That is about as
accurate as a factorisation of the rows, and costs nothing where they are well conditioned.
"""

import numpy as np

from fastml import _checks
from fastml._linalg.design_rows import NOTHING
from fastml._linalg.eigen import (
    EPS,
    USUAL_RESIDUAL,
    Eigenpairs,
    eigenpairs,
    eigh_cost,
    leading_eigenpairs,
    plan_for,
    product_cost,
    uncopied,
)
from fastml._linalg.lapack import check_eigh
from fastml._linalg.matmul import product
from fastml._linalg.operators import DenseTable, Table
from fastml._runtime.pool import spans
from fastml._typing import Array

# By the table's item size. An eigenvalue of this share of the largest keeps 8 digits, or float32's.
SOUND_SHARE = {8: 1e-8, 4: 1e-10}
RESIDUAL = {8: USUAL_RESIDUAL, 4: 1e-6}  # of an iterated pair; its value errs by about the square
MEASUREMENTS = 2  # each gains eight digits, and a third would measure the rounding of the rows
LARGEST_TURN = 1e-6  # a first-order rotation by more would cost orthogonality, and undo only noise
ORTHOGONAL_SHARE = 1e-4  # left vectors of smaller eigenvalues lose over 4 digits of orthogonality
PROBES = 8  # random mixtures of directions; they seldom show under a tenth of what these hold
PROBED_DIRECTIONS = 4 * PROBES  # fewer are measured in about the time of a probe
NULL_SHARE = 1e-25  # of the scale of its columns: a direction's value below it is their rounding
COLUMNS = 96  # whose products with the rows are held at a time
FACTORISATION_COPIES = 5  # of the scatter, with LAPACK's work space


class Scatter:
    """Z'Z, where Z is a table less the `drift` of its columns, or less the mean of each row.

    These finish a centring that the table's own origin has begun, or sparse values do not allow.
    """

    def __init__(self, table: Table, drift: Array = NOTHING, centres_rows: bool = False) -> None:
        self.table, self.drift, self.centres_rows = table, drift, centres_rows
        self.size = table.shape[1]
        self._matrix: Array | None = None
        self.squares = NOTHING  # the most that `matrix`'s diagonal held, which sets its rounding

    def times(self, B: Array) -> Array:
        """Z'Z @ B, by a pass over the rows."""
        if not len(self.drift):
            return self._centred(self.table.through(self._centred(B), None))
        offsets = np.einsum("j,jk", self.drift, B)
        if isinstance(self.table, DenseTable):  # whose drift is a mere rounding error
            return self.table.through(B, lambda _, P: np.subtract(P, offsets, out=P))
        sums = {}

        def centre(rows: slice, P: Array) -> None:
            sums[rows.start] = np.einsum("ik->k", np.subtract(P, offsets, out=P))

        # Those sums are zero but for rounding, which the columns' means would turn into variance.
        images = self.table.through(B, centre)
        images -= np.outer(self.drift, sum(sums[start] for start in sorted(sums)))
        return images

    def scores(self, B: Array) -> Array:
        """Z @ B."""
        scores = self.table.times(self._centred(B))
        return scores - np.einsum("j,jk", self.drift, B) if len(self.drift) else scores

    def matrix(self) -> Array:
        if self._matrix is None:
            gram = self.table.gram()
            uncentred = gram.diagonal().copy()
            if len(self.drift):
                gram -= np.outer(self.table.shape[0] * self.drift, self.drift)
            self._matrix = self._centred(self._centred(gram).T)
            self.squares = np.maximum(uncentred, self._matrix.diagonal())
        return self._matrix

    def _centred(self, B: Array) -> Array:
        return B - np.einsum("jk->k", B) / len(B) if self.centres_rows else B


def right_vectors(scatter: Scatter, count: int, tol: float = 0.0) -> Eigenpairs:
    """The `count` largest squared singular values, with their right vectors.

    All the others follow where they came at no cost. Only their sum is then accurate.
    If the route is an iteration, it ends at a relative residual of `tol`; zero is the usual one.
    """
    tol = tol or RESIDUAL[scatter.table.dtype.itemsize]
    values, vectors = _by_lanczos(scatter, count, tol) or _by_factorisation(scatter, count)
    order = np.argsort(-values, kind="stable")
    return Eigenpairs(values[order].clip(0), vectors[:, order])


def left_vectors(scatter: Scatter, right: Eigenpairs) -> Array:
    """The orthonormal columns that go with `right`. Those of a zero value are arbitrary."""
    values, rng = right.values, np.random.default_rng(0)
    _checks.affordable(f"{len(values):,} components", 16 * scatter.table.shape[0] * len(values))
    sound = np.count_nonzero(values > ORTHOGONAL_SHARE * values.max(initial=0))
    lengths = np.sqrt(values.clip(EPS**2 * values.max(initial=0)))
    left = scatter.scores(right.vectors / np.where(lengths, lengths, 1))
    if sound < len(values):
        head, tail = left[:, :sound], left[:, sound:]
        tail = tail + EPS * rng.standard_normal(tail.shape)  # gives a column of zeros a direction
        for _ in range(2):  # twice is enough, as Kahan showed
            tail, upper = np.linalg.qr(tail - product(head, product(head.T, tail)))
            tail *= np.copysign(1, upper.diagonal())
        left[:, sound:] = tail
    return left


def _by_factorisation(scatter: Scatter, count: int) -> Eigenpairs:
    size, share = scatter.size, SOUND_SHARE[scatter.table.dtype.itemsize]
    _checks.affordable(f"A covariance matrix of side {size:,}", 8 * FACTORISATION_COPIES * size**2)
    check_eigh(size)
    matrix = scatter.matrix()
    varies = matrix.diagonal() > 0
    live = int(varies.sum())
    values, vectors, sound = _graded(
        matrix[np.ix_(varies, varies)], scatter.squares[varies], count + 1, share
    )
    if live < size:  # a constant column is an axis of its own, with a value of exactly zero
        vectors, narrow = np.zeros((size, size)), vectors
        vectors[varies, :live], vectors[~varies, np.arange(live, size)] = narrow, 1
        values = np.append(values, np.zeros(size - live))
    if sound < count and live - sound >= PROBED_DIRECTIONS:
        scales = _scales(matrix.diagonal(), vectors[:, sound:live])
        level = _mean_value(scatter, vectors[:, sound:live] / np.sqrt(scales))
        if abs(level) * len(scales) < NULL_SHARE:  # the rank is `sound`, so any basis will do
            values[sound:live], sound = abs(level) * scales, live
    for _ in range(MEASUREMENTS):
        if sound >= min(count, live):
            break
        head, tail = Eigenpairs(values, vectors).first(sound), vectors[:, sound:live]
        measured = _measured(scatter, head, tail)
        values[sound:live], rotation, gained = _graded(
            measured, measured.diagonal(), count - sound, share
        )
        vectors[:, sound:live], sound = tail @ rotation, sound + gained
    return Eigenpairs(values, vectors).first(size if sound > count or sound == live else count)


def _mean_value(scatter: Scatter, directions: Array) -> float:
    """The mean of |Zv|^2 over the directions, by Hutchinson's estimate of a trace (1989)."""
    count = directions.shape[1]
    probes = directions @ np.random.default_rng(0).standard_normal((count, PROBES))
    return float(np.einsum("jk,jk", probes, scatter.times(probes)) / PROBES / count)


def _scales(diagonal: Array, vectors: Array) -> Array:
    """What each vector's value would be if nothing cancelled between the columns."""
    return np.asarray(np.einsum("j,jk,jk->k", np.abs(diagonal), vectors, vectors))


def _measured(scatter: Scatter, head: Eigenpairs, tail: Array) -> Array:
    """The scatter in the basis `tail`. Both bases turn a little, in place, to uncouple them."""
    images = np.hstack([scatter.times(tail[:, some]) for some in spans(tail.shape[1], COLUMNS)])
    coupling = head.vectors.T @ images
    angles = coupling / head.values[:, None]
    angles[np.abs(angles) > LARGEST_TURN] = 0
    measured: Array = tail.T @ images - coupling.T @ angles
    tail[:], head.vectors[:] = tail - head.vectors @ angles, head.vectors + tail @ angles.T
    return measured


def _graded(matrix: Array, diagonal: Array, count: int, share: float) -> tuple[Array, Array, int]:
    """All eigenpairs, and how many of the first are sound: `count`, if the matrix holds so many.

    An entry's rounding follows the `diagonal` of its own row and column. So where that varies
    widely, the matrix knows more of its small eigenvalues than one factorisation brings out.
    """
    (values, vectors), sound = eigenpairs(matrix), 0
    while sound < len(values):
        scales = _scales(diagonal, vectors[:, sound:])
        gained = _leading(values[sound:] > share * np.maximum(scales, values[sound]))
        sound += gained
        if not gained or sound >= min(count, len(values)):
            break
        tail = vectors[:, sound:]
        values[sound:], rotation = eigenpairs(tail.T @ matrix @ tail)
        vectors[:, sound:] = tail @ rotation
    return values, vectors, sound


def _by_lanczos(scatter: Scatter, count: int, tol: float) -> Eigenpairs | None:
    """None where a factorisation promises to be cheaper, or proves so."""
    table, size, plan = scatter.table, scatter.size, plan_for(count)
    gram_cost, pass_cost = table.gram_cost(), table.pass_cost(plan.width)
    budget, matrix_cost = gram_cost + eigh_cost(size), product_cost(size, plan.width)
    by_rows, by_matrix = plan.passes * pass_cost, gram_cost + plan.passes * matrix_cost
    expected = min(by_rows, by_matrix) + plan.cost(size)
    if plan.capacity + plan.width > size or expected > budget:
        return None
    _checks.affordable(f"A search for {count:,} components", 16 * size * plan.capacity)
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
        more = leading_eigenpairs(times, found, wanted, tol, cost, 2 * budget)
        if more is None:
            return None
        share = SOUND_SHARE[table.dtype.itemsize]
        kept = _trusted(more.values, found.values, tol, share)
        if passes_left < 0:  # the matrix was used
            kept = min(kept, _leading(more.values > share * scatter.squares.max()))
        vectors = np.hstack([found.vectors, more.vectors[:, :kept]])
        found = Eigenpairs(np.append(found.values, more.values[:kept]), vectors)
        passes_left = np.inf
    return found


def _trusted(values: Array, earlier: Array, tol: float, share: float) -> int:
    """How many of the values of one search are sound, and have no missed copies before them."""
    if values[0] <= share ** (MEASUREMENTS + 1) * earlier.max(initial=0):
        return len(values)
    return min(_leading(values > share * values[0]), uncopied(values, tol))


def _leading(flags: Array) -> int:
    """How many are true before the first that is false."""
    return int(np.append(flags, False).argmin())
