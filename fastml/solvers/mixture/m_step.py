"""The M-step: weights, means and covariances from the moments of one pass over the rows.

Moments are taken about each component's previous mean, which the new mean is usually near. Where
it is not, and a variance would be the difference of two far larger numbers, the pass is repeated
about the new means. So no covariance loses more than a bounded number of digits.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from fastml._data.blocks import Blocks
from fastml._layouts.mixture import Moments
from fastml._linalg.column_moments import ColumnMoments
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.kmeans import checked_moments
from fastml.solvers.mixture.collapse import trimmed_variances
from fastml.solvers.mixture.covariances import (
    VarianceFloor,
    factor_precisions,
    inverse_factors,
    variance_floor,
    variance_inflation,
)
from fastml.solvers.mixture.model import Mixture, diagonals, groups_of
from fastml.solvers.mixture.passes import assigned_moments, densities_of, expected_moments
from fastml.solvers.mixture.tiles import Tiles

# A pass under fixed responsibilities. It takes the origins and `products`, as in
# `expected_moments`.
MomentPass: TypeAlias = Callable[[Array, bool], Moments]

MAX_CANCELLATION = 1e6  # the largest ratio of a term to a difference, which keeps ten digits
MAX_PASSES = 32  # each gains 15 digits on a mean, so these cover the range of float64
MIRRORED_ROWS = 64  # rows mirrored at a time, so that the transposed reads stay in the cache
LOWER = np.tri(MIRRORED_ROWS, dtype=bool)
MIN_WEIGHT = 2.0**-104  # for a component without rows; its logarithm is finite, in float32 too


class MStep:
    """The M-step for given rows, covariance type and regularisation.

    All runs share one floor. In a direction without spread it decides the likelihood, so runs with
    floors of their own could not be compared.
    """

    sums_tied_matrices = False  # whether each pass of a tied mixture sums a matrix by component
    observed: Array | float = 1.0  # the fraction of each column that is not gaps

    def __init__(
        self,
        blocks: Blocks,
        covariance_type: str,
        reg_covar: float | str,
        columns: ColumnMoments | None = None,
    ) -> None:
        self.blocks, self.kind = blocks, covariance_type
        self.columns = columns or checked_moments(blocks)
        # These can cost a pass each, so they are computed on demand, and once for all runs.
        self.automatic_floor = cache(partial(_automatic_floor, blocks, self.kind, self.columns))
        self.total_scatter = cache(partial(_total_scatter, blocks, self.columns))
        if reg_covar == "auto":
            self.floor = self.automatic_floor()
        else:
            self.floor = variance_floor(reg_covar, covariance_type, self.columns.variance)

    def e_step(self, mixture: Mixture, tiles: Tiles) -> MomentPass:
        """Return the pass that takes the E-step under a mixture, and sums the moments."""
        return partial(expected_moments, self.blocks, tiles, densities_of(mixture))

    def for_starts(self, k: int, rng: np.random.RandomState) -> "MStep":
        """Return the M-step of the rows without gaps from which runs of k components start."""
        return self

    def __call__(self, moment_pass: MomentPass, origins: Array) -> tuple[Mixture, float]:
        """Return the maximum-likelihood mixture, and the mean log-likelihood of the pass."""
        products = self.kind == "full" or (self.kind == "tied" and self.sums_tied_matrices)
        for _ in range(MAX_PASSES):
            moments = moment_pass(origins, products)
            shifts, scatters = _about_means(moments)
            means, taken_about = origins + shifts, origins
            variances = diagonals(scatters) if products else scatters[:, 0]
            floors = self.floor.at(means)
            variances = variances + floors
            if (np.square(shifts) / MAX_CANCELLATION <= variances).all():
                break
            origins = means

        weights = moments.counts / self.columns.weight
        factors = None
        if self.kind == "full":
            covariances = _symmetric(scatters, floors)
        elif self.kind == "tied":
            floors = floors.min(0)  # the rounding of one far mean must not widen them all
            if products:
                covariances = _averaged(scatters, weights, floors)
            else:
                offsets = (taken_about - self.columns.mean) + shifts
                covariances, factors = self._pooled(moment_pass, weights, means, offsets, floors)
        else:
            covariances = variances if self.kind == "diag" else variances.mean(1)
        factors = factor_precisions(self.kind, covariances, floors, self.columns.variance, factors)
        mixture = Mixture(self.kind, np.maximum(weights, MIN_WEIGHT), means, covariances, factors)
        return mixture, float(moments.log_likelihood[0]) / self.columns.weight

    def _pooled(
        self, moment_pass: MomentPass, weights: Array, means: Array, offsets: Array, floor: Array
    ) -> tuple[Array, Array | None]:
        """Return the tied covariance, and its `inverse_factors` if they were computed.

        It is the scatter of all rows minus that of the means. The factors show whether that
        difference cancels. If it does, a further pass sums each component's own scatter, and the
        factors are None.
        """
        total = self.total_scatter()
        between = np.einsum("ca,cb->ab", weights[:, None] * offsets, offsets)
        pooled = _symmetric(np.subtract(total, between, out=between)[None], floor)
        factors = inverse_factors(pooled)
        if variance_inflation(total.diagonal(), factors).max() <= MAX_CANCELLATION:
            return pooled[0], factors
        _, scatters = _about_means(moment_pass(means, True))
        return _averaged(scatters, weights, floor), None


def _averaged(scatters: Array, weights: Array, floor: Array) -> Array:
    """Return the tied covariance, from the lower triangle of each component's own."""
    covariance: Array = _symmetric(np.einsum("c,cab->ab", weights, scatters)[None], floor)[0]
    return covariance


def _automatic_floor(blocks: Blocks, kind: str, columns: ColumnMoments) -> VarianceFloor:
    """Return the floor of `reg_covar="auto"`, which outliers do not raise."""
    return variance_floor("auto", kind, trimmed_variances(blocks, columns))


def _total_scatter(blocks: Blocks, columns: ColumnMoments) -> Array:
    """Return the lower triangle of the weighted covariance matrix of all rows."""
    moments = assigned_moments(
        blocks,
        lambda _, chunks: (np.ones((1, rows.stop - rows.start)) for rows in chunks),
        columns.mean[None],
        products=True,
    )
    scatter: Array = moments.squares[0] / columns.weight
    return scatter


def _about_means(moments: Moments) -> tuple[Array, Array]:
    """Return the shifts from the origins to the means, and the covariances about the means.

    `moments.squares` is overwritten. A component without rows keeps its origin, and has zero
    covariance.
    """
    counts = np.where(moments.counts > 0, moments.counts, 1.0)[:, None]
    shifts, scatters = moments.sums / counts, moments.squares
    if scatters.shape[2] < shifts.shape[1]:  # one sum over all columns, divided equally among them
        scatters[:, 0] = scatters[:, 0] / counts - np.square(shifts).sum(1, keepdims=True)
        return shifts, scatters / shifts.shape[1]

    def move(group: slice) -> None:
        across = shifts[group, None]
        scatters[group] /= counts[group, None]
        scatters[group] -= across * (across if scatters.shape[1] == 1 else across.mT)

    run_tasks(move, groups_of(scatters))
    return shifts, scatters


def _symmetric(matrices: Array, floors: Array) -> Array:
    """In place, mirror the lower triangles and add `floors` to the diagonals."""

    def mirror(group: slice) -> None:
        for rows in spans(matrices.shape[1], MIRRORED_ROWS):
            corner = matrices[group, rows, rows]
            size = corner.shape[1]
            corner[...] = np.where(LOWER[:size, :size], corner, corner.mT)
            matrices[group, : rows.start, rows] = matrices[group, rows, : rows.start].mT

    run_tasks(mirror, groups_of(matrices))
    diagonals(matrices)[...] += floors
    return matrices
