"""Applies a fitted mixture to rows, and draws rows from it. Each function checks its input."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.blocks import Block, Blocks, summarise_weights
from fastml._data.gaps import blocks_have_gaps
from fastml._data.sources import dense_table
from fastml._layouts.mixture import Tile
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.mixture.covariances import principal_axes
from fastml.solvers.mixture.few_rows import few_row_e_step, has_few_wide_rows
from fastml.solvers.mixture.gap_passes import GapPass
from fastml.solvers.mixture.model import (
    COVARIANCE_TYPES,
    Mixture,
    checked_mixture,
    checked_proportions,
    covariance_shape,
    diagonals,
    has_matrices,
)
from fastml.solvers.mixture.passes import (
    TOO_FAR,
    densities_of,
    e_step_blocks,
    e_step_seconds,
    e_step_task,
)


def mixture_log_densities(mixture: Mixture, X: Matrix) -> Array:
    """Return the logarithm of the mixture's density at each row.

    Parameters
    ----------
    mixture : Mixture
        The parameters, such as those of a `MixtureResult`.
    X : array, memory map or Dask array of shape (n_samples, n_features)
        The rows, which must be dense. NaN marks a missing value.

    Returns
    -------
    ndarray of shape (n_samples,)
        The log densities, in float64. One is -inf if the row's squared distance to every component
        overflows.
    """
    return _collect(mixture, X, _log_densities, np.float64)


def mixture_log_likelihood(
    mixture: Mixture, X: Matrix, sample_weight: Any = None
) -> tuple[float, float]:
    """Return the weighted mean log-likelihood of the rows, and their total weight.

    Parameters
    ----------
    mixture : Mixture
        The parameters, such as those of a `MixtureResult`.
    X : array, memory map or Dask array of shape (n_samples, n_features)
        The rows, which must be dense. NaN marks a missing value.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of k counts as k copies of the row.

    Returns
    -------
    mean : float
        The weighted mean of the rows' log densities.
    total_weight : float
        The sum of the weights, or the number of rows if there are none.
    """
    X = dense_table(X)
    is_few = sample_weight is None and choose_route(mixture, X) == "few_rows"
    if is_few and (tile := few_row_e_step(mixture, X)):
        return float(tile.log_densities.mean()), float(len(X))
    blocks, make_task = _prepared(mixture, X, sample_weight)
    log_densities, weights = make_task(_log_densities, np.float64), summarise_weights(blocks)

    def task(block: Block) -> Array:
        relative = block.weights / weights.maximum if len(block.weights) else np.ones(len(block))
        # a row of zero weight may give -inf
        terms = np.where(relative > 0, log_densities(block), 0)
        return np.array([(relative * terms).sum(), relative.sum()])

    with backend_for(_seconds(mixture, blocks)):
        total, count = blocks.reduce(task, operator.add)
    return float(total / count), weights.total


def mixture_labels(mixture: Mixture, X: Matrix) -> Array:
    """Return the most probable component of each row.

    Parameters
    ----------
    mixture : Mixture
        The parameters, such as those of a `MixtureResult`.
    X : array, memory map or Dask array of shape (n_samples, n_features)
        The rows, which must be dense. NaN marks a missing value.

    Returns
    -------
    ndarray of shape (n_samples,)
        The int64 labels. A tie goes to the first component.
    """
    return _collect(mixture, X, lambda tile, n: _checked_tile(tile, n).labels[:n], np.int64)


def mixture_responsibilities(mixture: Mixture, X: Matrix, dtype: Any = np.float64) -> Array:
    """Return the posterior probability of each component given each row.

    Parameters
    ----------
    mixture : Mixture
        The parameters, such as those of a `MixtureResult`.
    X : array, memory map or Dask array of shape (n_samples, n_features)
        The rows, which must be dense. NaN marks a missing value.
    dtype : dtype, default=np.float64
        The dtype of the result. The arithmetic is float64 in any case.

    Returns
    -------
    ndarray of shape (n_samples, n_components)
        The responsibilities, which sum to one in each row.
    """
    k = np.size(mixture.weights)
    return _collect(mixture, X, lambda tile, n: _checked_tile(tile, n).resp[:, :n].T, dtype, k)


def mixture_imputed(mixture: Mixture, X: Matrix) -> Array:
    """Return a copy of X in which each NaN is replaced by its mean, given the row's other values.

    Parameters
    ----------
    mixture : Mixture
        The parameters, such as those of a `MixtureResult`.
    X : array, memory map or Dask array of shape (n_samples, n_features)
        The rows, which must be dense. NaN marks a missing value.

    Returns
    -------
    ndarray of shape (n_samples, n_features)
        The filled rows. They are float32 if X is, and otherwise float64.
    """
    X = dense_table(X)
    return _collect_by_tiles(mixture, X, _filled_rows, _checks.float_type(X.dtype), X.shape[1])


def sample_mixture(
    mixture: Mixture, n_samples: int, random_state: Seed = None
) -> tuple[Array, Array]:
    """Draw random rows from a mixture.

    Parameters
    ----------
    mixture : Mixture
        The parameters, such as those of a `MixtureResult`.
    n_samples : int
        The number of rows.
    random_state : int, RandomState or None, default=None
        Seeds the draws.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The float64 rows, ordered by component.
    labels : ndarray of shape (n_samples,)
        The component that each row was drawn from.
    """
    n_samples = _checks.integer("n_samples", n_samples, 1)
    rng = _checks.random_state(random_state)
    kind, weights, means, covariances = _checked_for_sampling(mixture)
    _checks.check_memory(f"A sample of {n_samples:,} rows", 8 * n_samples * (means.shape[1] + 1))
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


def choose_route(mixture: Mixture, X: Matrix) -> str:
    """Return the name of the route that a prediction takes: "few_rows" or "tiles"."""
    return "few_rows" if has_few_wide_rows(mixture, X) else "tiles"


def _collect(
    mixture: Mixture, X: Matrix, read: Callable[[Tile, int], Array], dtype: Any, *shape: int
) -> Array:
    """Take the E-step, and return what `read` extracts for each row."""
    X = dense_table(X)
    if choose_route(mixture, X) == "few_rows" and (tile := few_row_e_step(mixture, X)):
        return np.array(read(tile, len(X)), dtype, order="C")
    return _collect_by_tiles(mixture, X, read, dtype, *shape)


def _collect_by_tiles(
    mixture: Mixture, X: Matrix, read: Callable[[Tile, int], Array], dtype: Any, *shape: int
) -> Array:
    blocks, make_task = _prepared(mixture, X)
    with backend_for(_seconds(mixture, blocks)):
        return blocks.collect(make_task(read, dtype, *shape), dtype, *shape)


def _prepared(
    mixture: Mixture, X: Matrix, sample_weight: Any = None
) -> tuple[Blocks, Callable[..., Callable[[Block], Array]]]:
    """Check the input. Return its blocks, and the `e_step_task` that suits them."""
    mixture = checked_mixture(mixture, X.shape[1])
    densities = densities_of(mixture)
    blocks = e_step_blocks(X, densities, sample_weight)
    if blocks_have_gaps(blocks):
        return blocks, GapPass(mixture).e_step_task
    return blocks, partial(e_step_task, densities)


def _seconds(mixture: Mixture, blocks: Blocks) -> float:
    return e_step_seconds(*blocks.shape, np.size(mixture.weights), mixture.covariance_type)


def _log_densities(tile: Tile, n: int) -> Array:
    return tile.log_densities[:n]


def _filled_rows(tile: Tile, n: int) -> Array:
    return _checked_tile(tile, n).columns[:, :n].T


def _checked_tile(tile: Tile, n: int) -> Tile:
    """Return the tile, or raise if a row is too far away to have responsibilities."""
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
    """Return an R for which `R.T @ R` is the covariance, equally accurate at any column scale."""
    scales, values, vectors = principal_axes(covariance, covariance.diagonal())
    if values[0] < -len(values) * np.finfo(np.float32).eps:
        raise ValueError("The covariances of a mixture must be positive definite.")
    root: Array = (vectors * np.sqrt(values.clip(0))).T * scales
    return root
