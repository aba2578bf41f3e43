"""Least squares by factorisation: of the Gram matrix where that is accurate, else of the rows.

`columns` are those that are not constant, and `ridges` holds each target's alpha over the total
weight. The normal equations square the condition number. Iterative refinement against the residuals
of the data recovers the lost digits (Bjorck, Numerical Methods for Least Squares Problems, 1996).
`memo` keeps the products and factors of `data` that no ridge changes.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml._data.blocks import MAX_VALUES
from fastml._data.memo import Memo
from fastml._linalg import lapack
from fastml._linalg.design_matrix import Design, Regression
from fastml._linalg.design_rows import Rows
from fastml._linalg.design_sizes import MAX_SKEW_RATIO
from fastml._runtime.config import config_context
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array

MAX_CONDITION = 1e10  # of the normal equations, at which a refinement still gains four digits
REFINEMENT_CONDITIONS = (
    1e2,
    1e6,
    1e8,
)  # each condition number passed calls for one more refinement
FACTORISATION_NOISE = 2.0**-44  # relative to the largest singular value
MAX_RESOLUTION = 1e-3  # no more than this fraction of a column's spread counts as rounding
SUMMED_ROUNDING = 4  # the rounding of a sum of a few hundred columns, relative to that of one
QR_VALUES = 1 << 16  # values that are merged into R at a time, inside the L2 cache
QR_PANEL = 16
SVD_COPIES = 6  # copies of a wide table that its SVD holds at once
COMBINATIONS = 16  # linear combinations of the columns that are evaluated at a time


class LeastSquaresSolution(NamedTuple):
    """The float64 coefficients that a route found, and the name of its method."""

    coef: Array  # (n_targets, n_columns)
    method: str
    root: Array | None  # as many rows as X has rank; root' root is the Gram matrix
    n_iter: Array | None = None


class Cholesky:
    """The Cholesky factorisation of matrix + diag(ridge), scaled to a unit diagonal.

    `condition` estimates its condition number, and is infinite if it is not positive definite.
    """

    def __init__(self, matrix: Array, ridge: Array | float = 0.0) -> None:
        self.scale = np.sqrt(np.maximum(matrix.diagonal() + ridge, np.finfo(float).tiny))
        unit = matrix / self.scale / self.scale[:, None]
        np.fill_diagonal(unit, 1)
        norm = np.abs(unit).sum(0).max()
        self.upper, failed = linalg.lapack.dpotrf(unit.T, overwrite_a=True)
        reciprocal = 0 if failed else linalg.lapack.dpocon(self.upper, norm)[0]
        self.condition: float = 1 / reciprocal if reciprocal else np.inf
        self.refinements = sum(self.condition > limit for limit in REFINEMENT_CONDITIONS)

    def solve(self, rows: Array) -> Array:
        """Apply the inverse to each row."""
        solution, _ = linalg.lapack.dpotrs(self.upper, (rows / self.scale).T)
        return np.asarray(solution.T / self.scale)


class _ColumnBands:
    """Bands of centred columns, whose rows are scaled by `roots` or dropped where that is zero."""

    def __init__(self, data: Regression, columns: Array, roots: Array) -> None:
        self.data, self.columns, self.roots = data, columns, roots
        self.whole: Array | None = None  # the one band of a table in memory
        if data.blocks.mapped is None:
            X = data.all_rows.dense(slice(None))
            self.whole = self._scaled(X if len(columns) == X.shape[1] else X[:, columns], columns)

    def __iter__(self) -> Iterator[Array]:
        X = self.data.blocks.mapped
        if X is None:
            yield np.asarray(self.whole)
            return
        for span in spans(len(self.columns), MAX_VALUES // len(X) + 1):
            some = self.columns[span]
            yield self._scaled(X[:, some] - self.data.origin[some], some)

    def _scaled(self, band: Array, columns: Array) -> Array:
        band -= self.data.mean_offset[columns]
        band *= self.roots[:, None]
        return band if self.roots.all() else band[self.roots > 0]


def solve_gram(
    data: Regression, columns: Array, ridges: Array, memo: Memo
) -> LeastSquaresSolution | None:
    """Solve a tall problem by its normal equations.

    Return None if the columns are too ill-conditioned for that, but not exactly dependent.
    """
    gram = memo.once("gram", lambda: data.gram(columns))
    # Without a ridge, a dependence that only the rounding of X blurs must not pass for full rank.
    limit = MAX_CONDITION if ridges.all() else _max_full_rank_condition(data, columns)
    if solved := _normal_equations(data, columns, ridges, gram, None, limit):
        return solved
    norms = data.norms[columns]
    squares, directions = lapack.eigh(gram / norms / norms[:, None])
    directions, singular = directions.T[::-1], np.sqrt(squares[::-1].clip(0))
    noise = _noise(data, columns, norms, singular, directions)
    suspect = singular < np.maximum(noise, singular[0] * MAX_CONDITION**-0.5)
    if (np.abs(directions[suspect][:, data.is_dominated[columns]]) > MAX_RESOLUTION).any():
        return None  # columns that share a huge value only look alike
    # The Gram matrix cannot tell a tiny singular value from zero, but the data can: regress each
    # suspect combination on the reliable directions, and see what is left of it.
    squares, correlations = _combination_moments(data, columns, directions[suspect] / norms)
    reliable = directions[~suspect] / singular[~suspect, None]
    explained = correlations / norms @ reliable.T
    if (squares - (explained**2).sum(1) > noise[suspect] ** 2).any():
        return None
    null = directions[suspect] - explained @ reliable
    basis = _row_space(null, norms, noise[suspect] / singular[~suspect].min())
    solved = _normal_equations(data, columns, ridges, gram, basis, MAX_CONDITION)
    root = (singular[:, None] * directions * norms)[~suspect]
    return solved and solved._replace(root=root)


def solve_qr(data: Regression, columns: Array, ridges: Array, memo: Memo) -> LeastSquaresSolution:
    """Solve a tall problem of any conditioning by a QR factorisation."""
    d, norms = len(columns), _units(data, columns)
    whole = memo.once("qr", lambda: triangular_factor(data, columns))
    upper, projected = whole[:d, :d], whole[:d, d:]
    _, singular, directions = lapack.svd(upper / norms)
    noise = _noise(data, columns, norms, singular, directions)
    null = singular < noise
    basis = _row_space(directions[null], norms, noise[null] / singular[~null].min())
    coef = np.zeros(data.y_correlations.shape)
    for ridge, targets in _groups(ridges):
        reduced = _stacked_solution(upper @ basis, ridge**0.5 * basis, projected[:, targets])
        coef[np.ix_(targets, columns)] = (basis @ reduced).T
    return LeastSquaresSolution(coef, "qr", (singular[:, None] * directions * norms)[~null])


def solve_dual(
    data: Regression, columns: Array, ridges: Array, memo: Memo
) -> LeastSquaresSolution | None:
    """Solve a wide problem in its dual form, where the solution is a combination of the rows.

    A memory map is read one band of columns at a time. If its rows are too ill-conditioned for
    that, it is copied for an SVD. Return None if that copy does not fit in memory.
    """
    roots = np.full(data.shape[0], data.weight**-0.5)
    if data.blocks.is_weighted:
        roots *= np.sqrt(data.blocks.collect(lambda block: block.weights, np.float64))
    Y = data.blocks.collect(lambda block: block.y, np.float64, len(ridges)) * roots[:, None]
    Y, bands = Y[roots > 0], memo.once("bands", lambda: _ColumnBands(data, columns, roots))
    products = memo.once("products", lambda: reduce(operator.iadd, (Z @ Z.T for Z in bands)))
    null_vector = roots[roots > 0] * data.centre  # centring makes the products singular along it
    regularised = products + np.outer(null_vector, null_vector) * products.trace() / len(Y)
    limit = MAX_CONDITION if ridges.all() else _max_full_rank_condition(data, columns)
    coef = np.zeros(data.y_correlations.shape)
    for ridge, targets in _groups(ridges):
        factor = Cholesky(regularised, ridge)
        if factor.condition > limit:
            if bands.whole is None and not data.has_room_for(SVD_COPIES):
                return None
            Z = np.hstack(list(bands)) if bands.whole is None else bands.whole
            return _solve_svd(data, columns, ridges, Z, Y)
        dual = factor.solve(Y.T[targets])
        for _ in range(factor.refinements):
            fitted = sum(dual @ Z @ Z.T for Z in bands)
            dual += factor.solve(Y.T[targets] - fitted - ridge * dual)
        coef[np.ix_(targets, columns)] = np.hstack([dual @ Z for Z in bands])
    if ridges.any():
        return LeastSquaresSolution(coef, "cholesky", None)
    lengths = np.sqrt(linalg.eigvalsh(products)[int(data.centre) :].clip(0))
    return LeastSquaresSolution(coef, "cholesky", np.diag(lengths))


def triangular_factor(data: Regression, columns: Array) -> Array:
    """Return R of the QR factorisation of some centred columns followed by the targets.

    R' R is their Gram matrix. Blocks are factorised apart and then merged (Demmel et al., 2012).
    """
    width = len(columns) + len(data.y_mean)

    def fold(upper: Array, rows: Array) -> Array:
        panel = min(QR_PANEL, width)
        return np.asarray(linalg.lapack.dtpqrt(0, panel, upper, rows, overwrite_a=True)[0])

    def task(rows: Rows) -> Array:
        upper = np.zeros((width, width), order="F")
        for span in spans(rows.n_rows, max(QR_VALUES // width, 8 * QR_PANEL)):
            checkpoint()
            upper = fold(upper, _centred(data, rows, span, columns))
        return upper

    with config_context(n_threads=1):  # LAPACK brings its own threads
        return np.asarray(data.reduce(task, fold) / data.weight**0.5)


def has_full_rank(data: Design, columns: Array, upper: Array) -> bool:
    """Return whether the columns, whose triangular factor is `upper`, are independent."""
    norms = _units(data, columns)
    _, singular, directions = lapack.svd(upper / norms)
    return bool((singular >= _noise(data, columns, norms, singular, directions)).all())


def redundant_columns(data: Design) -> Array:
    """Return the columns that the others explain to within X's rounding, by pivoted Cholesky."""
    columns = np.flatnonzero(data.norms)
    if not len(columns):
        return columns
    rounding = SUMMED_ROUNDING * _resolution(data, columns) * data.norms[columns]
    _, pivots, rank, _ = linalg.lapack.dpstrf(data.gram(columns) / rounding / rounding[:, None], 1)
    return np.asarray(columns[pivots[rank:] - 1])


def _normal_equations(
    data: Regression, columns: Array, ridges: Array, gram: Array, basis: Array | None, limit: float
) -> LeastSquaresSolution | None:
    """Solve and refine the normal equations, within the span of `basis` if one is given.

    Return None if their condition number is above `limit`.
    """
    coef = np.zeros(data.y_correlations.shape)
    for ridge, targets in _groups(ridges):
        if basis is None:
            factor = Cholesky(gram, ridge)
        else:
            factor = Cholesky(basis.T @ (gram @ basis + ridge * basis))
        if factor.condition > limit:
            return None
        neg_gradient = data.y_correlations[targets]
        for refinement in range(factor.refinements + 1):
            if refinement:
                neg_gradient = (
                    data.residual_moments(coef[targets], targets)[0] - ridge * coef[targets]
                )
            if basis is None:
                step = factor.solve(neg_gradient[:, columns])
            else:
                step = factor.solve(neg_gradient[:, columns] @ basis) @ basis.T
            coef[np.ix_(targets, columns)] += step
    return LeastSquaresSolution(coef, "cholesky", factor.upper * factor.scale)


def _solve_svd(
    data: Regression, columns: Array, ridges: Array, Z: Array, Y: Array
) -> LeastSquaresSolution:
    """Solve a wide problem by an SVD of the centred, weighted table Z.

    The rank is judged on columns of unit length, and the norm is minimised in their own units.
    """
    norms = _units(data, columns)
    left, singular, directions = lapack.svd(Z / norms)
    kept = singular >= _noise(data, columns, norms, singular, directions)
    root = (singular[:, None] * directions * norms)[kept]
    order = np.argsort(-norms)  # with pivoting, it keeps the small columns accurate too
    basis, upper, pivots = linalg.qr(root.T[order], mode="economic", pivoting=True)
    projected, coef = (left.T[kept] @ Y)[pivots], np.zeros(data.y_correlations.shape)
    for ridge, targets in _groups(ridges):
        reduced = _stacked_solution(upper.T, ridge**0.5 * np.eye(len(upper)), projected[:, targets])
        coef[np.ix_(targets, columns[order])] = (basis @ reduced).T
    return LeastSquaresSolution(coef, "svd", root)


def _stacked_solution(A: Array, B: Array, right: Array) -> Array:
    """Return the z that minimises |A z - right|^2 + |B z|^2."""
    stacked = np.block([[A, right], [B, np.zeros((len(B), right.shape[1]))]])
    (upper,), size = linalg.qr(stacked, mode="r"), A.shape[1]
    return np.asarray(linalg.solve_triangular(upper[:size, :size], upper[:size, size:]))


def _row_space(null: Array, norms: Array, errors: Array) -> Array:
    """Return a basis of the coefficients orthogonal to the `null` rows, in the user's units.

    `null` is in the units of `norms`. A change of units would magnify its rounding, so it is
    first brought to echelon form, where an entry within `errors` of zero is zero.
    """
    count, d = null.shape
    if count == 0:
        return np.eye(d)
    relations = _echelon(null.T)[0]
    relations[np.abs(relations) < min(errors.max(), MAX_RESOLUTION)] = 0
    relations, dependent = _echelon(relations / norms[:, None])
    independent = np.setdiff1d(np.arange(d), dependent)
    basis = np.eye(d)[:, independent]
    basis[dependent] = -relations[independent].T
    return basis


def _echelon(vectors: Array) -> tuple[Array, Array]:
    """Return the column echelon form of `vectors`, and the rows that hold its identity matrix."""
    places, lower, _ = linalg.lu(vectors, p_indices=True)
    count = vectors.shape[1]
    reduced = linalg.solve_triangular(lower[:count], lower.T, trans="T", lower=True).T
    return reduced[places], np.argsort(places)[:count]


def _resolution(data: Design, columns: Array, max_size: Array | float = np.inf) -> Array:
    """Return each column's rounding error relative to its spread, for values up to `max_size`."""
    norms, means = data.norms[columns], (data.origin + data.mean_offset)[columns]
    relative = (
        float(np.finfo(data.dtype).eps) * np.minimum(np.hypot(means, norms), max_size) / norms
    )
    return np.asarray(np.minimum(relative, MAX_RESOLUTION))


def _units(data: Design, columns: Array) -> Array:
    """Return the lengths in which the columns' rank is judged: in general, their norms.

    A few huge values would make the rest of their column smaller than the float32 rounding of
    other columns. Such a column gets a shorter unit, as far as float64 has digits to spare.
    """
    norms, spare = data.norms[columns], FACTORISATION_NOISE / float(np.finfo(data.dtype).eps)
    return np.asarray((MAX_SKEW_RATIO * data.usual_sizes[columns]).clip(spare * norms, norms))


def _noise(data: Design, columns: Array, units: Array, singular: Array, directions: Array) -> Array:
    """Return, for each direction, the singular value that rounding alone could give it.

    The rounding of a few huge values stays in their own rows, and hides nothing in the others.
    """
    resolution = _resolution(data, columns, MAX_SKEW_RATIO * data.usual_sizes[columns])
    stored = np.linalg.norm(directions * (resolution * data.norms[columns] / units), axis=1)
    return np.asarray(stored + FACTORISATION_NOISE * singular[0])


def _max_full_rank_condition(data: Design, columns: Array) -> float:
    return min(MAX_CONDITION, float(_resolution(data, columns).max()) ** -2)


def _combination_moments(data: Design, columns: Array, combinations: Array) -> tuple[Array, Array]:
    """Return each combination's mean square, and its correlations with the centred columns."""
    coef = np.zeros((len(combinations), data.shape[1]))
    coef[:, columns] = combinations

    def task(rows: Rows) -> tuple[Array, Array]:
        squares, correlations = np.empty(len(coef)), np.empty(coef.shape)
        for some in spans(len(coef), COMBINATIONS):
            checkpoint()
            scores = np.repeat(data.offsets(coef[some])[:, None], rows.n_rows, axis=1)
            correlations[some] = -rows.residual_correlations(coef[some], scores)
            weighted = rows.weighted(scores)
            correlations[some] += weighted.sum(1)[:, None] * data.mean_offset
            squares[some] = np.einsum("ki,ki->k", weighted, scores)
        return squares, correlations

    squares, correlations = data.means(task)
    return squares, correlations[:, columns]


def _centred(data: Regression, rows: Rows, span: slice, columns: Array) -> Array:
    """Return a copy of some rows' centred columns and targets, times the roots of the weights."""
    X = rows.dense(span)
    X = X if len(columns) == X.shape[1] else X[:, columns]
    whole = np.hstack([X, rows.y[span]])
    whole[:, : len(columns)] -= data.mean_offset[columns]
    if len(rows.weights):
        whole *= np.sqrt(rows.weights[span, None])
    return whole


def _groups(ridges: Array) -> Iterator[tuple[float, Array]]:
    """Yield each distinct ridge with the targets that have it."""
    return ((ridge, np.flatnonzero(ridges == ridge)) for ridge in np.unique(ridges).tolist())
