"""Multinomial and Bernoulli naive Bayes, on dense or sparse counts (McCallum and Nigam, 1998).

Both are linear in a row. Without smoothing a probability may be zero: its logarithm is then minus
infinity, which rules out the class for the rows that it concerns and leaves the others alone.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import Block
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Matrix
from fastml.solvers.naive_bayes.bayes_rule import (
    align_classes,
    block_classes,
    logarithm,
    posterior,
    scoring_blocks,
    training_blocks,
)


class ClassCounts(NamedTuple):
    """The sums of the rows of each class, from `class_counts`.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The sorted labels.
    weights : ndarray of shape (n_classes,)
        The total weight of each class's rows.
    counts : ndarray of shape (n_classes, d)
        The weighted sum of those rows.
    """

    classes: Array
    weights: Array
    counts: Array


def class_counts(
    X: Matrix, y: Any, sample_weight: Any = None, *, binarize: float | None = None
) -> ClassCounts:
    """Sum the rows of each class.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
        The counts, which must not be negative unless they are binarised.
    y : array of shape (n,)
        The labels.
    sample_weight : array of shape (n,), optional
        A weight of k counts as k copies of a row.
    binarize : float, optional
        If given, a value above it counts as 1, and any other as 0.

    Returns
    -------
    ClassCounts
        The classes, their weights and their counts.
    """
    threshold, blocks = _threshold(binarize, X), training_blocks(X, y, sample_weight, scan=True)
    return blocks.reduce(partial(_block_counts, threshold), merge_counts)


def merge_counts(a: ClassCounts, b: ClassCounts) -> ClassCounts:
    """Merge the counts of two sets of rows.

    Parameters
    ----------
    a, b : ClassCounts
        Counts over the same columns. Their classes may differ.

    Returns
    -------
    ClassCounts
        The counts of all the rows together.
    """
    a, b = align_classes(a, b)
    with np.errstate(over="ignore"):
        return ClassCounts(a.classes, a.weights + b.weights, a.counts + b.counts)


def multinomial_log_probabilities(sums: ClassCounts, alpha: Array | float) -> Array:
    """Estimate the parameters of multinomial naive Bayes.

    Parameters
    ----------
    sums : ClassCounts
        The counts of each class.
    alpha : float or ndarray of shape (d,)
        The additive smoothing of each count.

    Returns
    -------
    ndarray of shape (n_classes, d)
        log P(column | class) for a single count. It is minus infinity throughout for a class with
        neither counts nor smoothing.
    """
    smoothed = sums.counts + alpha
    totals = _finite_row_sums(smoothed)
    return logarithm(smoothed / np.where(totals, totals, 1))


def bernoulli_log_probabilities(sums: ClassCounts, alpha: Array | float) -> Array:
    """Estimate the parameters of Bernoulli naive Bayes.

    Parameters
    ----------
    sums : ClassCounts
        The counts of each class, from values between 0 and 1.
    alpha : float or ndarray of shape (d,)
        The additive smoothing of the counts of ones and of zeros.

    Returns
    -------
    ndarray of shape (n_classes, d)
        log P(column is 1 | class), computed so that the probability of a 0 stays accurate too.
    """
    ones, zeros = sums.counts + alpha, sums.weights[:, None] - sums.counts
    _finite_row_sums(ones + zeros)
    if (zeros < 0).any():
        raise ValueError("With binarize=None, the values of X must lie between 0 and 1.")
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(ones, -np.log1p((zeros + alpha) / ones), -np.inf)


def multinomial_posterior(
    log_priors: Array, log_probabilities: Array, X: Matrix, output: str = "labels"
) -> Array:
    """Predict with multinomial naive Bayes.

    Parameters
    ----------
    log_priors : array of shape (n_classes,)
        The logarithm of each class's prior.
    log_probabilities : array of shape (n_classes, d)
        The result of `multinomial_log_probabilities`.
    X : array or sparse matrix of shape (n, d)
        The new rows.
    output : {"labels", "proba", "log_proba", "joint_log_proba"}
        What to return for each row.

    Returns
    -------
    ndarray of shape (n,) or (n, n_classes)
        For "labels", the index of the most probable class. Otherwise a float64 for each class.
    """
    log_priors, coef = checked_logarithms(log_priors, log_probabilities)
    blocks = scoring_blocks(X, *coef.shape, scan=True)
    score = partial(_multinomial_scores, coef, log_priors)
    return posterior(blocks, score, len(coef), output)


def bernoulli_posterior(
    log_priors: Array,
    log_probabilities: Array,
    X: Matrix,
    output: str = "labels",
    *,
    binarize: float | None = 0.0,
) -> Array:
    """Predict with Bernoulli naive Bayes, in which a row's zeros are evidence too.

    Parameters
    ----------
    log_priors : array of shape (n_classes,)
        The logarithm of each class's prior.
    log_probabilities : array of shape (n_classes, d)
        The result of `bernoulli_log_probabilities`.
    X : array or sparse matrix of shape (n, d)
        The new rows.
    output : {"labels", "proba", "log_proba", "joint_log_proba"}
        What to return for each row.
    binarize : float or None
        A value above it counts as 1, and any other as 0. None uses the values as they are.

    Returns
    -------
    ndarray of shape (n,) or (n, n_classes)
        For "labels", the index of the most probable class. Otherwise a float64 for each class.
    """
    log_priors, log_p_one = checked_logarithms(log_priors, log_probabilities)
    certain = log_p_one == 0
    log_p_zero = np.log(np.where(certain, 1, -np.expm1(log_p_one)))
    threshold, blocks = _threshold(binarize, X), scoring_blocks(X, *log_p_one.shape, scan=True)
    score = partial(
        _bernoulli_scores,
        threshold,
        log_p_one - log_p_zero,
        log_priors + log_p_zero.sum(1),
        certain.astype(np.float64) if certain.any() else None,
    )
    return posterior(blocks, score, len(log_p_one), output)


def checked_logarithms(log_priors: Any, log_probabilities: Any) -> tuple[Array, Array]:
    """Return the log priors and log probabilities as float64 arrays whose shapes agree."""
    priors = np.asarray(log_priors, np.float64)
    coef = np.ascontiguousarray(log_probabilities, np.float64)
    if coef.ndim != 2 or priors.shape != coef.shape[:1]:
        raise ValueError(f"Priors of shape {priors.shape} do not fit a table of {coef.shape}.")
    if not (priors.max() < np.inf and coef.max() <= 0):
        raise ValueError("The logarithms of probabilities must be neither positive nor NaN.")
    return priors, coef


def _block_counts(threshold: float, block: Block) -> ClassCounts:
    X = block.X
    values = X.data[X.indptr[0] : X.indptr[-1]] if isinstance(X, Compressed) else X
    if np.isnan(threshold) and values.min(initial=0) < 0:
        raise ValueError("Negative values in data passed to X, which must hold counts.")
    classes, labels, weights = block_classes(block)
    counts = np.zeros((len(classes), X.shape[1]))
    arguments = threshold, labels, block.weights, counts
    if isinstance(X, Compressed):
        kernels.naive_bayes.counts.add_sparse_counts(X, *arguments)
    else:
        kernels.naive_bayes.counts.add_counts(np.ascontiguousarray(X), *arguments)
    return ClassCounts(classes, weights, counts)


def _multinomial_scores(coef: Array, constants: Array, block: Block) -> Array:
    return np.asarray(_products(np.nan, coef, block) + constants[:, None])


def _bernoulli_scores(
    threshold: float,
    coef: Array,
    constants: Array,
    certain: Array | None,
    block: Block,
) -> Array:
    """Return log P(class, row), with a row for each class.

    `certain` marks the columns that are 1 with probability one. A row that lacks any of a class's
    is impossible in that class.
    """
    scores: Array = _products(threshold, coef, block) + constants[:, None]
    if certain is not None:
        scores[_products(threshold, certain, block) < certain.sum(1, keepdims=True)] = -np.inf
    return scores


def _products(threshold: float, coef: Array, block: Block) -> Array:
    """Return `coef @ X.T` for a block, after binarising X at the threshold."""
    scores = np.empty((len(coef), len(block)))
    if isinstance(block.X, Compressed):
        kernels.naive_bayes.counts.sparse_linear_scores(block.X, threshold, coef, scores)
    else:
        kernels.naive_bayes.counts.linear_scores(
            np.ascontiguousarray(block.X), threshold, coef, scores
        )
    return scores


def _threshold(binarize: object, X: Matrix) -> float:
    """Return `binarize` as the kernels take it, with NaN for None."""
    if binarize is None:
        return np.nan
    threshold = _checks.real("binarize", binarize, 0)
    # As in NumPy, a float32 value is compared with the float32 that is nearest to the threshold.
    dtype = getattr(X, "dtype", None)
    with np.errstate(over="ignore"):
        return float(np.float32(threshold)) if dtype == np.float32 else threshold


def _finite_row_sums(table: Array) -> Array:
    with np.errstate(over="ignore"):
        totals: Array = table.sum(1, keepdims=True)
    if not np.isfinite(totals).all():
        raise ValueError("X or its weights are too large: their sums overflow float64.")
    return totals
