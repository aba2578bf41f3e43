"""Multinomial and Bernoulli naive Bayes, on dense or sparse counts (McCallum and Nigam, 1998).

Both are linear in a row. Without smoothing a probability may be zero: its logarithm is then minus
infinity, which rules out the class for the rows that it concerns and leaves the others alone.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import numba_kernels
from fastml._data.blocks import Block
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Matrix
from fastml.solvers.naive_bayes.bayes_rule import (
    aligned,
    block_classes,
    logarithm,
    posterior,
    scoring_blocks,
    training_blocks,
)


class ClassCounts(NamedTuple):
    """What `class_counts` found."""

    classes: Array  # sorted
    weights: Array  # of each class's rows together
    counts: Array  # (n_classes, n_columns): the weighted sum of those rows


def class_counts(
    X: Matrix, y: Any, sample_weight: Any = None, *, binarize: float | None = None
) -> ClassCounts:
    """Sum the rows of each class. With `binarize`, a value above it counts 1 and any other 0."""
    task = partial(_block_counts, _threshold(binarize, X))
    return training_blocks(X, y, sample_weight, scan=True).reduce(task, merge_counts)


def merge_counts(a: ClassCounts, b: ClassCounts) -> ClassCounts:
    """The counts of the rows of both."""
    a, b = aligned(a, b)
    with np.errstate(over="ignore"):
        return ClassCounts(a.classes, a.weights + b.weights, a.counts + b.counts)


def multinomial_log_probabilities(sums: ClassCounts, alpha: Array | float) -> Array:
    """log P(column | class), for one count. A class with neither counts nor smoothing has none."""
    smoothed = sums.counts + alpha
    totals = _bounded_sum(smoothed)
    return logarithm(smoothed / np.where(totals, totals, 1))


def bernoulli_log_probabilities(sums: ClassCounts, alpha: Array | float) -> Array:
    """log P(column is 1 | class), in a form that keeps the digits of its complement too."""
    ones, zeros = sums.counts + alpha, sums.weights[:, None] - sums.counts
    _bounded_sum(ones + zeros)
    if (zeros < 0).any():
        raise ValueError("With binarize=None, the values of X must lie between 0 and 1.")
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(ones, -np.log1p((zeros + alpha) / ones), -np.inf)


def multinomial_posterior(
    log_priors: Array, log_probabilities: Array, X: Matrix, output: str = "labels"
) -> Array:
    """For each row its "labels", "proba", "log_proba" or "joint_log_proba", in float64."""
    log_priors, coef = checked_logarithms(log_priors, log_probabilities)
    score = partial(_multinomial_scores, coef, log_priors)
    return posterior(scoring_blocks(X, *coef.shape, scan=True), score, len(coef), output)


def bernoulli_posterior(
    log_priors: Array,
    log_probabilities: Array,
    X: Matrix,
    output: str = "labels",
    *,
    binarize: float | None = 0.0,
) -> Array:
    """As `multinomial_posterior`, for rows of which the zeros are evidence too."""
    log_priors, of_one = checked_logarithms(log_priors, log_probabilities)
    certain = of_one == 0
    of_zero = np.log(np.where(certain, 1, -np.expm1(of_one)))
    score = partial(
        _bernoulli_scores,
        _threshold(binarize, X),
        of_one - of_zero,
        log_priors + of_zero.sum(1),
        certain.astype(np.float64) if certain.any() else None,
    )
    return posterior(scoring_blocks(X, *of_one.shape, scan=True), score, len(of_one), output)


def checked_logarithms(log_priors: Any, log_probabilities: Any) -> tuple[Array, Array]:
    """Logarithms of priors and of probabilities, as float64 arrays of shapes that agree."""
    priors = np.asarray(log_priors, np.float64)
    coef = np.ascontiguousarray(log_probabilities, np.float64)
    if coef.ndim != 2 or priors.shape != coef.shape[:1]:
        raise ValueError(f"Priors of shape {priors.shape} do not fit a table of {coef.shape}.")
    if not (priors.max() < np.inf and coef.max() <= 0):
        raise ValueError("The logarithms of probabilities must be neither positive nor NaN.")
    return priors, coef


def _block_counts(threshold: float, block: Block) -> ClassCounts:
    X, kernels = block.X, numba_kernels("naive_bayes.counts")
    if isinstance(X, Compressed):
        add, values = kernels.add_sparse_counts, X.data[X.indptr[0] : X.indptr[-1]]
    else:
        add, X, values = kernels.add_counts, np.ascontiguousarray(X), X
    if np.isnan(threshold) and values.min(initial=0) < 0:
        raise ValueError("Negative values in data passed to X, which must hold counts.")
    classes, labels, weights = block_classes(block)
    counts = np.zeros((len(classes), X.shape[1]))
    add(X, threshold, labels, block.weights, counts)
    return ClassCounts(classes, weights, counts)


def _multinomial_scores(coef: Array, constants: Array, block: Block) -> Array:
    return np.asarray(_products(np.nan, coef, block) + constants[:, None])


def _bernoulli_scores(
    threshold: float, coef: Array, constants: Array, certain: Array | None, block: Block
) -> Array:
    """`certain` marks the columns that a class always has."""
    scores: Array = _products(threshold, coef, block) + constants[:, None]
    if certain is not None:
        scores[_products(threshold, certain, block) < certain.sum(1, keepdims=True)] = -np.inf
    return scores


def _products(threshold: float, coef: Array, block: Block) -> Array:
    kernels, scores = numba_kernels("naive_bayes.counts"), np.empty((len(coef), len(block)))
    if isinstance(block.X, Compressed):
        kernels.sparse_linear_scores(block.X, threshold, coef, scores)
    else:
        kernels.linear_scores(np.ascontiguousarray(block.X), threshold, coef, scores)
    return scores


def _threshold(binarize: object, X: Matrix) -> float:
    """As kernels take it: NaN for none."""
    if binarize is None:
        return np.nan
    threshold = _checks.real("binarize", binarize, 0)
    # As in NumPy, a float32 value is compared with the float32 that is nearest to the threshold.
    dtype = getattr(X, "dtype", None)
    with np.errstate(over="ignore"):
        return float(np.float32(threshold)) if dtype == np.float32 else threshold


def _bounded_sum(table: Array) -> Array:
    with np.errstate(over="ignore"):
        totals: Array = table.sum(1, keepdims=True)
    if not np.isfinite(totals).all():
        raise ValueError("X or its weights are too large: their sums overflow float64.")
    return totals
