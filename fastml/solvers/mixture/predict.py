"""What a fitted mixture says about rows, and rows drawn from it. Each function checks its input."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml import _checks
from fastml._data.blocks import Block, Blocks, weigh
from fastml._data.sources import dense_table
from fastml._layouts.mixture import Densities, Tile
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.mixture.covariances import principal_axes
from fastml.solvers.mixture.e_step import TOO_FAR, densities_of, posterior_blocks, posteriors
from fastml.solvers.mixture.few_rows import few_posteriors
from fastml.solvers.mixture.model import (
    COVARIANCE_TYPES,
    Mixture,
    checked_mixture,
    checked_proportions,
    covariance_shape,
    diagonals,
    has_matrices,
)


def mixture_log_densities(mixture: Mixture, X: Matrix) -> Array:
    """The logarithm of the mixture's density at each row, in float64."""
    return _collect(mixture, X, _log_densities, np.float64)


def mixture_log_likelihood(
    mixture: Mixture, X: Matrix, sample_weight: Any = None
) -> tuple[float, float]:
    """The weighted mean of the rows' log densities, and their number or total weight."""
    X = dense_table(X)
    if sample_weight is None and (tile := few_posteriors(mixture, X)):
        return float(tile.log_densities.mean()), float(len(X))
    blocks, densities = _laid_out(mixture, X, sample_weight)
    measure, weights = posteriors(blocks, densities, _log_densities, np.float64), weigh(blocks)

    def task(block: Block) -> Array:
        shares = block.weights / weights.most if len(block.weights) else np.ones(len(block))
        terms = np.where(shares > 0, measure(block), 0)  # an absent row's density may underflow
        return np.array([(shares * terms).sum(), shares.sum()])

    total, count = blocks.reduce(task, operator.add)
    return float(total / count), weights.total


def mixture_labels(mixture: Mixture, X: Matrix) -> Array:
    """The likeliest component of each row, and the first of equally likely ones."""
    return _collect(mixture, X, lambda tile, n: _decided(tile, n).labels[:n], np.int64)


def mixture_responsibilities(mixture: Mixture, X: Matrix, dtype: Any = np.float64) -> Array:
    """The probability of each component given each row, as a (rows, k) array of `dtype`."""
    k = np.size(mixture.weights)
    return _collect(mixture, X, lambda tile, n: _decided(tile, n).shares[:, :n].T, dtype, k)


def sample_mixture(
    mixture: Mixture, n_samples: int, random_state: Seed = None
) -> tuple[Array, Array]:
    """Float64 rows drawn from the mixture, in the order of their components, and those."""
    n_samples = _checks.integer("n_samples", n_samples, 1)
    rng = _checks.random_state(random_state)
    kind, weights, means, covariances = _checked_for_sampling(mixture)
    _checks.affordable(f"A sample of {n_samples:,} rows", 8 * n_samples * (means.shape[1] + 1))
    counts = rng.multinomial(n_samples, weights / weights.sum())
    X = rng.standard_normal((n_samples, means.shape[1]))
    if kind == "tied":
        X = X @ _root(covariances)
    for c, rows in enumerate(np.split(X, counts.cumsum()[:-1])):
        if kind == "full":
            rows[:] = rows @ _root(covariances[c])
        elif kind != "tied":
            rows *= np.sqrt(covariances[c])
        rows += means[c]
    return X, np.repeat(np.arange(len(counts)), counts)


def _collect(
    mixture: Mixture, X: Matrix, read: Callable[[Tile, int], Array], dtype: Any, *shape: int
) -> Array:
    X = dense_table(X)
    if tile := few_posteriors(mixture, X):
        return np.array(read(tile, len(X)), dtype, order="C")
    blocks, densities = _laid_out(mixture, X)
    return blocks.collect(posteriors(blocks, densities, read, dtype, *shape), dtype, *shape)


def _laid_out(mixture: Mixture, X: Matrix, sample_weight: Any = None) -> tuple[Blocks, Densities]:
    densities = densities_of(checked_mixture(mixture, X.shape[1]))
    return posterior_blocks(X, densities, sample_weight), densities


def _log_densities(tile: Tile, n: int) -> Array:
    return tile.log_densities[:n]


def _decided(tile: Tile, n: int) -> Tile:
    if tile.log_densities[:n].min() == -np.inf:
        raise ValueError(TOO_FAR)
    return tile


def _checked_for_sampling(mixture: Mixture) -> tuple[str, Array, Array, Array]:
    kind = _checks.choice("covariance_type", mixture.covariance_type, COVARIANCE_TYPES)
    means = _checks.array("means", mixture.means, (None, None))
    weights = checked_proportions(mixture.weights, len(means))
    covariances = _checks.array(
        "covariances", mixture.covariances, covariance_shape(kind, *means.shape)
    )
    if (diagonals(covariances) if has_matrices(kind) else covariances).min() <= 0:
        raise ValueError("The variances of a mixture must be positive.")
    return kind, weights, means, covariances


def _root(covariance: Array) -> Array:
    """R with `R.T @ R` the covariance, as accurate in a narrow column as in a wide one."""
    scales, values, vectors = principal_axes(covariance, covariance.diagonal())
    if values[0] < -len(values) * np.finfo(np.float32).eps:
        raise ValueError("The covariances of a mixture must be positive definite.")
    root: Array = (vectors * np.sqrt(values.clip(0))).T * scales
    return root
