"""The smoothed variances of Gaussian naive Bayes, which depend on no column's unit or origin.

A value that is recorded in steps of h stands for an interval, whose variance is h^2 / 12. That is
the floor of every class's variance; otherwise a level that a class never had would outweigh all
other columns. The step is estimated from the four lowest and the four highest distinct values of
the column. Unlike the set of all its values, these take little memory, and they merge exactly
between blocks and batches.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Block
from fastml._typing import Array, Matrix
from fastml.solvers.naive_bayes.gaussian import (
    ClassMoments,
    block_moments,
    column_variances,
    gaussian_blocks,
    merge_moments,
)

N_EXTREMES = 4  # values at each end of a column, as in the kernel
ROUNDING = 2.0**-50  # relative to a value; a smaller gap or deviation is rounding error
GRID_TOLERANCE = 1e-3  # in steps: how far a gap may be from a whole multiple, allowing for float32
MIN_GRID_GAPS = 3  # of the six gaps, this many must be whole multiples of the step
# In the smoothing, a column's variance counts as at most this many times its smallest non-zero
# class variance. The default smoothing then adds at most a thousandth to that class.
MAX_VARIANCE_RATIO = 1e6


class Extremes(NamedTuple):
    """Each column's lowest and highest distinct values.

    Both arrays have N_EXTREMES rows in ascending order, padded with infinities.
    """

    lowest: Array
    negated: Array  # the lowest values of -X


class GaussianSums(NamedTuple):
    """The fields of `ClassMoments`, and the extremes of all classes together if they are known."""

    classes: Array
    weights: Array
    means: Array
    variances: Array
    extremes: Extremes | None


def gaussian_sums(X: Matrix, y: Any, sample_weight: Any = None) -> GaussianSums:
    """Return the moments and extremes that Gaussian naive Bayes needs, from one pass."""
    blocks = gaussian_blocks(X, y, sample_weight)
    return blocks.reduce(_block_sums, merge_sums)


def merge_sums(a: GaussianSums, b: GaussianSums) -> GaussianSums:
    """Return the moments and extremes of two sets of rows together."""
    moments = merge_moments(ClassMoments(*a[:4]), ClassMoments(*b[:4]))
    if a.extremes is None or b.extremes is None:
        return GaussianSums(*moments, None)
    merged = np.array(a.extremes)
    kernels.linalg.moments.merge_extremes(merged, np.array(b.extremes))
    return GaussianSums(*moments, Extremes(*merged))


def smoothed_variances(sums: GaussianSums, var_smoothing: float) -> tuple[Array, Array, Array]:
    """Return the smoothed variances, the amount added to each column's, and its resolution."""
    scales = column_variances(ClassMoments(*sums[:4]))
    steps = np.zeros(len(scales)) if sums.extremes is None else resolutions(sums.extremes)
    with np.errstate(over="ignore"):
        variances = (
            np.maximum(sums.variances, steps * (steps / 12)) if var_smoothing else sums.variances
        )
        # A huge value in one class must not widen all the others.
        spread = (variances > np.square(ROUNDING * sums.means)) & (sums.weights[:, None] > 0)
        min_variance = variances.min(0, where=spread, initial=np.inf)
        added = var_smoothing * np.minimum(scales, MAX_VARIANCE_RATIO * min_variance)
    return variances + added, added, steps


def resolutions(extremes: Extremes) -> Array:
    """Return the least gap between each column's extremes, or zero if it seems continuous.

    The gaps in the tails of a continuous column mean nothing. So they count only if the extremes
    are all of the column's values, or if they lie on a grid.
    """
    inner = np.vstack([end[1:] for end in extremes])
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = inner - np.vstack([end[:-1] for end in extremes])
        gaps[~(gaps > ROUNDING * np.abs(inner))] = np.inf
        steps = gaps.min(0)
        multiples = gaps / steps
        on_grid = (np.abs(multiples - multiples.round()) < GRID_TOLERANCE).sum(0) >= MIN_GRID_GAPS
    all_known = extremes.lowest[-1] >= -extremes.negated[-1]
    return np.where(np.isfinite(steps) & (on_grid | all_known), steps, 0)


def checked_extremes(stored: Any, n_columns: int) -> Extremes:
    """Return the extremes from the array in which a model stores them, after checking it."""
    ends = np.asarray(stored, np.float64)
    if ends.shape != (2, N_EXTREMES, n_columns) or not (ends[:, :-1] <= ends[:, 1:]).all():
        raise ValueError(f"The extremes must be sorted, and of shape {(2, N_EXTREMES, n_columns)}.")
    return Extremes(*ends)


def _block_sums(block: Block) -> GaussianSums:
    ends = np.full((2, N_EXTREMES, block.X.shape[1]), np.inf)
    return GaussianSums(*block_moments(block, ends), Extremes(*ends))
