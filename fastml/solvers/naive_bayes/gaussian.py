"""Gaussian naive Bayes: within a class, the columns are independent and normal."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._linalg.moments import GroupMoments, fractions, merged, moments_of
from fastml._typing import Array, Matrix
from fastml.solvers.naive_bayes.bayes_rule import (
    align_classes,
    block_classes,
    checked_priors,
    logarithm,
    posterior,
    scoring_blocks,
    training_blocks,
)

MIN_VARIANCE = 1e-280  # a smaller one, or its smoothing, loses digits to underflow


class ClassMoments(NamedTuple):
    """The moments of the rows of each class, from `class_moments`.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The sorted labels.
    weights : ndarray of shape (n_classes,)
        The total weight of each class's rows.
    means, variances : ndarray of shape (n_classes, d)
        The weighted means and unsmoothed variances. They are zero for a class without weight.
    """

    classes: Array
    weights: Array
    means: Array
    variances: Array


class GaussianClasses(NamedTuple):
    """A Gaussian naive Bayes model.

    Attributes
    ----------
    priors : ndarray of shape (n_classes,)
        The prior of each class. It must be zero for a class without weight, which has no density.
    means : ndarray of shape (n_classes, d)
        The mean of each column in each class.
    variances : ndarray of shape (n_classes, d)
        The variances, after any smoothing. In a class with a prior above zero, they may be zero
        only in a column that is the same in all such classes.
    """

    priors: Array
    means: Array
    variances: Array


def class_moments(X: Matrix, y: Any, sample_weight: Any = None) -> ClassMoments:
    """Compute the weighted mean and variance of each column in each class.

    Parameters
    ----------
    X : array of shape (n, d)
        The rows, which must be dense.
    y : array of shape (n,)
        The labels.
    sample_weight : array of shape (n,), optional
        A weight of k counts as k copies of a row.

    Returns
    -------
    ClassMoments
        The classes, their weights, and their means and unsmoothed variances.
    """
    blocks = gaussian_blocks(X, y, sample_weight)
    return blocks.reduce(block_moments, merge_moments)


def gaussian_blocks(X: Matrix, y: Any, sample_weight: Any) -> Blocks:
    """Return blocks of dense labelled rows. `block_moments` checks that they are finite."""
    _refuse_sparse(X)
    return training_blocks(X, y, sample_weight, scan=False)


def merge_moments(a: ClassMoments, b: ClassMoments) -> ClassMoments:
    """Merge the moments of two sets of rows.

    Parameters
    ----------
    a, b : ClassMoments
        GroupMoments over the same columns. Their classes may differ.

    Returns
    -------
    ClassMoments
        The moments of all the rows together.
    """
    a, b = align_classes(a, b)
    return ClassMoments(a.classes, *merged(GroupMoments(*a[1:]), GroupMoments(*b[1:])))


def column_variances(moments: ClassMoments) -> Array:
    """Return each column's variance over all classes, which is exactly zero for a constant."""
    with np.errstate(over="ignore", invalid="ignore"):
        priors = fractions(moments.weights, moments.weights.sum())
        steps = (moments.means - moments.means[priors.argmax()]) * (priors > 0)
        variances = (priors * (moments.variances + (steps - (priors * steps).sum(0)) ** 2)).sum(0)
    if not np.isfinite(variances + moments.weights.sum()).all():
        raise ValueError("X or its weights are too large: their squares overflow float64.")
    if steps[:, variances < MIN_VARIANCE].any():
        raise ValueError("A column of X is too small: its squares underflow float64.")
    return np.asarray(variances)


def gaussian_posterior(model: GaussianClasses, X: Matrix, output: str = "labels") -> Array:
    """Predict with Gaussian naive Bayes.

    A column that was the same in all training rows says nothing about the class, and is left out.

    Parameters
    ----------
    model : GaussianClasses
        The priors, means and variances.
    X : array of shape (n, d)
        The new rows, which must be dense.
    output : {"labels", "proba", "log_proba", "joint_log_proba"}
        What to return for each row.

    Returns
    -------
    ndarray of shape (n,) or (n, n_classes)
        For "labels", the index of the most probable class. Otherwise a float64 for each class.
    """
    _refuse_sparse(X)
    priors, means, variances = checked_gaussians(model)
    possible = priors > 0
    varies = variances > 0
    if not varies.all():
        _check_zero_variances(means[possible], varies[possible])
    deviations = np.sqrt(np.where(varies, variances, np.inf))
    constants = logarithm(priors) - np.log(deviations * (2 * np.pi) ** 0.5).sum(1, where=varies)
    blocks = scoring_blocks(X, *means.shape, scan=False)
    score = partial(_scores, means, 1 / deviations, constants)
    return posterior(blocks, score, len(means), output)


def checked_gaussians(model: GaussianClasses) -> GaussianClasses:
    """Return the model as finite float64 arrays whose shapes agree."""
    means = _checks.array("means", model.means, (None, None))
    variances = _checks.array("variances", model.variances, means.shape)
    if variances.min() < 0:
        raise ValueError("Variances must not be negative.")
    priors = checked_priors("priors", model.priors, len(means), normalised=False)
    return GaussianClasses(priors, means, variances)


def block_moments(block: Block, extremes: Array | None = None) -> ClassMoments:
    """Return the moments of the classes that occur in one block, and update any `extremes`."""
    X, (classes, labels, weights) = np.ascontiguousarray(block.X), block_classes(block)
    moments = moments_of(X, labels, block.weights, weights, extremes)
    if not np.isfinite(moments.variances).all():
        _checks.finite("X", X)
    return ClassMoments(classes, *moments)


def _scores(means: Array, scales: Array, constants: Array, block: Block) -> Array:
    X, scores = np.ascontiguousarray(block.X), np.empty((len(means), len(block)))
    kernels.naive_bayes.counts.gaussian_scores(X, means, scales, constants, scores)
    return scores


def _check_zero_variances(means: Array, varies: Array) -> None:
    """Raise if a column has no variance in some class, unless it is one constant in all."""
    degenerate = ~varies.all(0) & (varies.any(0) | (means != means[0]).any(0))
    if degenerate.any():
        raise ValueError(
            f"Column {degenerate.argmax()} has no variance in a class, which therefore has no "
            "density. Fit with a var_smoothing above zero."
        )


def _refuse_sparse(X: Matrix) -> None:
    if sparse.issparse(X):
        raise TypeError("X must be dense; got a sparse matrix.")
