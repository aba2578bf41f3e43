"""Gaussian naive Bayes: within a class, the columns are independent and normal.

A block takes each class's moments about one of its rows, so offsets do not cancel, and moments
merge by the pairwise update of Chan, Golub and LeVeque.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import numba_kernels
from fastml._data.blocks import Block, Blocks
from fastml._linalg.class_moments import row_totals
from fastml._typing import Array, Matrix
from fastml.solvers.naive_bayes.bayes_rule import (
    aligned,
    block_classes,
    checked_priors,
    logarithm,
    posterior,
    scoring_blocks,
    training_blocks,
)

SMALLEST_VARIANCE = 1e-280  # a smaller one, or its smoothing, loses digits to underflow


class ClassMoments(NamedTuple):
    """What `class_moments` found."""

    classes: Array  # sorted
    weights: Array  # of each class's rows together
    means: Array  # (n_classes, n_columns), as are the variances; zero for a class without weight
    variances: Array


class GaussianClasses(NamedTuple):
    """A Gaussian naive Bayes model."""

    priors: Array  # zero for a class without weight, which has no density
    means: Array
    variances: Array  # smoothed; zero only in a column that is the same in all rows


def class_moments(X: Matrix, y: Any, sample_weight: Any = None) -> ClassMoments:
    """The weighted mean and variance of each column of a dense X in each class of y."""
    return gaussian_blocks(X, y, sample_weight).reduce(block_moments, merge_moments)


def gaussian_blocks(X: Matrix, y: Any, sample_weight: Any) -> Blocks:
    """Blocks of dense labelled rows, whose finiteness `block_moments` checks."""
    _refuse_sparse(X)
    return training_blocks(X, y, sample_weight, scan=False)


def merge_moments(a: ClassMoments, b: ClassMoments) -> ClassMoments:
    """The moments of the rows of both."""
    a, b = aligned(a, b)
    with np.errstate(over="ignore", invalid="ignore"):
        weights, step = a.weights + b.weights, b.means - a.means
        share_a, share_b = _shares(a.weights, weights), _shares(b.weights, weights)
        between = (share_a * step) * (share_b * step)
        variances = share_a * a.variances + share_b * b.variances + between
        return ClassMoments(a.classes, weights, a.means + share_b * step, variances)


def column_variances(moments: ClassMoments) -> Array:
    """The variance of each column over the rows of all classes: exactly zero for a constant."""
    with np.errstate(over="ignore", invalid="ignore"):
        shares = _shares(moments.weights, moments.weights.sum())
        steps = (moments.means - moments.means[shares.argmax()]) * (shares > 0)
        variances = (shares * (moments.variances + (steps - (shares * steps).sum(0)) ** 2)).sum(0)
    if not np.isfinite(variances + moments.weights.sum()).all():
        raise ValueError("X or its weights are too large: their squares overflow float64.")
    if steps[:, variances < SMALLEST_VARIANCE].any():
        raise ValueError("A column of X is too small: its squares underflow float64.")
    return np.asarray(variances)


def gaussian_posterior(model: GaussianClasses, X: Matrix, output: str = "labels") -> Array:
    """For each row its "labels", "proba", "log_proba" or "joint_log_proba", in float64.

    A column that was the same in all training rows says nothing of the class, and is left out.
    """
    _refuse_sparse(X)
    priors, means, variances = checked_gaussians(model)
    possible = priors > 0
    varies = variances > 0
    if not varies.all():
        _refuse_spikes(means[possible], varies[possible])
    roots = np.sqrt(np.where(varies, variances, np.inf))
    constants = logarithm(priors) - np.log(roots * (2 * np.pi) ** 0.5).sum(1, where=varies)
    blocks = scoring_blocks(X, *means.shape, scan=False)
    return posterior(blocks, partial(_scores, means, 1 / roots, constants), len(means), output)


def checked_gaussians(model: GaussianClasses) -> GaussianClasses:
    """The model as finite float64 arrays of shapes that agree."""
    means = _checks.array("means", model.means, (None, None))
    variances = _checks.array("variances", model.variances, means.shape)
    if variances.min() < 0:
        raise ValueError("Variances must not be negative.")
    priors = checked_priors("priors", model.priors, len(means), normalised=False)
    return GaussianClasses(priors, means, variances)


def block_moments(block: Block) -> ClassMoments:
    """The moments of the classes that occur in one block."""
    X, (classes, labels, weights) = np.ascontiguousarray(block.X), block_classes(block)
    origins = np.zeros((len(classes), X.shape[1]))
    numba_kernels("naive_bayes.counts").copy_heaviest_rows(X, labels, block.weights, origins)
    sums, squares, _ = row_totals(X, labels, origins, weights=block.weights)
    if not np.isfinite(squares).all():
        _checks.finite("X", X)
    divisors = np.where(weights, weights, 1)[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = sums / divisors
        variances = np.maximum(squares / divisors - offsets**2, 0)
        return ClassMoments(classes, weights, origins + offsets, variances)


def _scores(means: Array, scales: Array, constants: Array, block: Block) -> Array:
    X, scores = np.ascontiguousarray(block.X), np.empty((len(means), len(block)))
    numba_kernels("naive_bayes.counts").gaussian_scores(X, means, scales, constants, scores)
    return scores


def _shares(weights: Array, totals: Any) -> Array:
    """A column of weights over totals, in which 0 / 0 is 0."""
    return np.asarray(weights / np.where(totals, totals, 1))[:, None]


def _refuse_spikes(means: Array, varies: Array) -> None:
    spikes = ~varies.all(0) & (varies.any(0) | (means != means[0]).any(0))
    if spikes.any():
        raise ValueError(
            f"Column {spikes.argmax()} has no variance in a class, which therefore has no "
            "density. Fit with a var_smoothing above zero."
        )


def _refuse_sparse(X: Matrix) -> None:
    if sparse.issparse(X):
        raise TypeError("X must be dense; got a sparse matrix.")
