"""The tasks that the objective runs on each block of rows. All return sums over those rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._linalg.design_rows import DenseRows, Rows
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.linear.glm.losses import Loss

MANY_SCORES = 8  # from so many on, dense rows are read through matrix products
BAND_VALUES = 1 << 16  # of a band of rows and its scores, which should stay in the L2 cache
BAND_ROWS = 24  # a band has a multiple of these, which fills the product's tiles
MIN_BAND_ROWS = 72  # a shorter band would spend its time on adding its sums


class Predictor(NamedTuple):
    """A loss, and the coefficients and intercepts that apply to X - origin."""

    loss: Loss
    coef: Array
    intercepts: Array

    def scores(self, rows: Rows) -> Array:
        return rows.add_scores(self.coef, np.repeat(self.intercepts[:, None], rows.n_rows, axis=1))


def choose_route(n_scores: int, is_sparse: bool) -> str:
    """Return how the scores are computed: by matrix "products", or as separate "vectors"."""
    return "products" if n_scores >= MANY_SCORES and not is_sparse else "vectors"


def gradient_sums(model: Predictor, rows: Rows) -> tuple[float, float, Array, Array]:
    """Return the loss, Pearson's statistic, and the gradients in coefficients and intercepts."""
    losses, kind, totals = kernels.linear.losses, model.loss.kind, np.zeros(len(model.coef))
    if not isinstance(rows, DenseRows):
        errors = model.scores(rows)
        found = losses.scores_to_errors(kind, rows.y, rows.weights, errors, totals)
        return *found, rows.correlations(errors), totals
    if choose_route(len(totals), False) == "products":
        return _gradient_by_products(model, rows)
    sums, table = np.zeros(model.coef.shape), (rows.view, rows.origin)
    found = losses.add_gradient(kind, *table, *model[1:], rows.y, rows.weights, sums, totals)
    return *found, sums, totals


def error_moments(
    loss: Loss, scores: Array, errors: Array, mean_weight: float, rows: Rows
) -> tuple[Array, ...]:
    """Return the gradient's sums, then the column moments weighted by its squared terms.

    The moments bound the gradient's rounding.
    """
    squares = np.zeros(len(rows.origin))
    sizes = rows.weighted(rows.weighted(loss.squared_terms(scores, errors, rows.y)) / mean_weight)
    errors = rows.weighted(errors)
    sums = rows.correlations(np.vstack([sizes, errors]), squares)
    return sums[1:], errors.sum(1), sums[0], squares, sizes.sum()


def own_error_moments(model: Predictor, mean_weight: float, rows: Rows) -> tuple[Array, ...]:
    """Return the `error_moments` of the model's own errors."""
    scores = model.scores(rows)
    errors = model.loss.errors(scores.copy(), rows.y)
    return error_moments(model.loss, scores, errors, mean_weight, rows)


def moments_by_uncertainty(model: Predictor, negligible: float, rows: Rows) -> tuple[Array, ...]:
    """Return the rows' total uncertainty, and the column moments that are weighted by it."""
    weights = rows.weighted(model.loss.uncertainty(model.scores(rows), rows.y, negligible))
    squares = np.zeros(len(rows.origin))
    return weights.sum(), rows.correlations(weights[None], squares)[0], squares


def hessian_blocks(
    model: Predictor, negligible: float, columns: Array, pairs: Array, rows: Rows
) -> tuple[Array, ...]:
    """Return the lower triangle of the Hessian's block for each pair of scores, without its sign.

    A block is a weighted Gram matrix of the columns followed by a constant.
    """
    curvatures, p = model.loss.curvatures(model.scores(rows), rows.y, negligible)
    blocks = np.zeros((len(pairs), len(columns) + 1, len(columns) + 1))
    for block, (a, b) in zip(blocks, pairs, strict=True):
        weights = rows.weighted(curvatures[a] if a == b else p[a] * p[b])
        if len(columns):
            block[:-1, :-1] = rows.gram(columns, weights)
            block[-1, :-1] = rows.correlations(weights[None])[0, columns]
        block[-1, -1] = weights.sum()
    return tuple(blocks)


def class_triangles(model: Predictor, rows: Rows) -> tuple[Array]:
    """Return, in a row for each class, the upper triangle of its own block of the Hessian.

    One matrix product gives them all: that of the curvatures and the products of two columns.
    """
    first, second = np.triu_indices(len(rows.origin) + 1)
    sums, part = np.zeros((2, len(model.coef), len(first)))
    for span, band, scores in _scored_bands(model, rows):
        # An error is the probability, or that less one, so it gives the curvature too.
        errors = np.abs(model.loss.errors(scores, rows.y[span]), out=scores)
        errors *= 1 - errors
        weighted = band * rows.weights[span, None] if len(rows.weights) else band
        sums += _product(errors, weighted.take(first, 1) * band.take(second, 1), False, part)
    return (sums,)


def _gradient_by_products(model: Predictor, rows: Rows) -> tuple[float, float, Array, Array]:
    to_errors, found = kernels.linear.losses.scores_to_errors, np.zeros(2)
    sums, part = np.zeros((2, len(model.coef), len(rows.origin) + 1))
    for span, band, scores in _scored_bands(model, rows):
        found += to_errors(model.loss.kind, rows.y[span], rows.weights[span], scores, np.empty(0))
        sums += _product(scores, band, False, part)
    return found[0], found[1], sums[:, :-1], sums[:, -1]


def _scored_bands(model: Predictor, rows: Rows) -> Iterator[tuple[slice, Array, Array]]:
    """Yield the span of each band of dense rows, its rows followed by ones, and its scores."""
    theta = np.column_stack(model[1:])
    count = max(BAND_VALUES // sum(theta.shape) // BAND_ROWS * BAND_ROWS, MIN_BAND_ROWS)
    count = min(count, rows.n_rows)
    band, memory = np.ones((count, theta.shape[1])), np.empty(len(theta) * count)
    for span in spans(rows.n_rows, count):
        checkpoint()
        band = band[: span.stop - span.start]
        np.subtract(rows.X[span], rows.origin, out=band[:, :-1])
        scores = memory[: len(theta) * len(band)].reshape(len(theta), -1)
        yield span, band, _product(theta, band, True, scores)


def _product(A: Array, B: Array, transpose: bool, out: Array) -> Array:
    kernels.linalg.matmul.write_product(A, False, B, transpose, out, (0, len(A), 0, out.shape[1]))
    return out
