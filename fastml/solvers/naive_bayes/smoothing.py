"""The smoothed variances of Gaussian naive Bayes, which depend on no column's unit or origin.

A value that is recorded in steps of h stands for an interval, whose variance is h^2 / 12. No class
is taken to be narrower, or a level that it never had would outvote all other columns. The step is
read from the four lowest and the four highest distinct values of the column. Unlike the set of all
its values these take little room, and they merge exactly between blocks and batches.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastml._backend import numba_kernels
from fastml._data.blocks import UNWEIGHTED, Block
from fastml._typing import Array, Matrix
from fastml.solvers.naive_bayes.gaussian import (
    ClassMoments,
    block_moments,
    column_variances,
    gaussian_blocks,
    merge_moments,
)

KEPT = 4  # values at each end of a column, as in the kernel
ROUNDING = 2.0**-50  # of a value: a smaller gap or spread is an error of arithmetic
GRID_SLACK = 1e-3  # in steps: how far a gap may be from a whole number of them, as in float32
GRID_GAPS = 3  # of the six, so many must be whole numbers of steps
MAX_WIDENING = 1e6  # of the narrowest class's variance; by default it then gains a thousandth


class Extremes(NamedTuple):
    """Each column's outermost distinct values, in KEPT rising rows that end in infinities."""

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
    """All that a Gaussian naive Bayes model needs of these rows, from one pass."""
    return gaussian_blocks(X, y, sample_weight).reduce(_block_sums, merge_sums)


def merge_sums(a: GaussianSums, b: GaussianSums) -> GaussianSums:
    """The sums of the rows of both."""
    moments = merge_moments(ClassMoments(*a[:4]), ClassMoments(*b[:4]))
    if a.extremes is None or b.extremes is None:
        return GaussianSums(*moments, None)
    rows, merged = np.vstack([b.extremes.lowest, -b.extremes.negated]), np.array(a.extremes)
    rows[np.isinf(rows)] = np.nan
    numba_kernels("naive_bayes.counts").keep_extremes(rows, UNWEIGHTED, *merged)
    return GaussianSums(*moments, Extremes(*merged))


def smoothed_variances(sums: GaussianSums, share: float) -> tuple[Array, Array, Array]:
    """The variances, what `share` has added to each column's, and each column's resolution."""
    scales = column_variances(ClassMoments(*sums[:4]))
    steps = np.zeros(len(scales)) if sums.extremes is None else resolutions(sums.extremes)
    with np.errstate(over="ignore"):
        variances = np.maximum(sums.variances, steps * (steps / 12)) if share else sums.variances
        # A huge value in one class must not widen all the others.
        spread = (variances > np.square(ROUNDING * sums.means)) & (sums.weights[:, None] > 0)
        narrowest = variances.min(0, where=spread, initial=np.inf)
        added = share * np.minimum(scales, MAX_WIDENING * narrowest)
    return variances + added, added, steps


def resolutions(extremes: Extremes) -> Array:
    """The least gap between each column's extremes; zero if the column seems to be continuous.

    Gaps in the tails say nothing of a continuous column. So they count only if they are all the
    gaps that there are, or if they lie on a grid.
    """
    inner = np.vstack([end[1:] for end in extremes])
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = inner - np.vstack([end[:-1] for end in extremes])
        gaps[~(gaps > ROUNDING * np.abs(inner))] = np.inf
        steps = gaps.min(0)
        multiples = gaps / steps
        on_grid = (np.abs(multiples - multiples.round()) < GRID_SLACK).sum(0) >= GRID_GAPS
    all_known = extremes.lowest[-1] >= -extremes.negated[-1]
    return np.where(np.isfinite(steps) & (on_grid | all_known), steps, 0)


def checked_extremes(stored: Any, n_columns: int) -> Extremes:
    """The extremes, from the array in which a model keeps them."""
    ends = np.asarray(stored, np.float64)
    if ends.shape != (2, KEPT, n_columns) or not (ends[:, :-1] <= ends[:, 1:]).all():
        raise ValueError(f"The extremes must be sorted, and of shape {(2, KEPT, n_columns)}.")
    return Extremes(*ends)


def _block_sums(block: Block) -> GaussianSums:
    block = replace(block, X=np.ascontiguousarray(block.X))
    ends = np.full((2, KEPT, block.X.shape[1]), np.inf)
    numba_kernels("naive_bayes.counts").keep_extremes(block.X, block.weights, *ends)
    return GaussianSums(*block_moments(block), Extremes(*ends))
