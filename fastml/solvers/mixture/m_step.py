"""The M-step: weights, means and covariances from the moments of one pass over the rows.

Moments are taken about each component's previous mean, which the new mean is usually near. Where
it is not, and a variance would be the difference of two far larger numbers, the pass is repeated
about the new means. So no covariance loses more than a bounded number of digits.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml._backend import minor_step
from fastml._data.blocks import Blocks
from fastml._layouts.mixture import Moments
from fastml._runtime.locks import cached_property
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.kmeans import checked_moments
from fastml.solvers.mixture.collapse import NEGLIGIBLE, trimmed_variances
from fastml.solvers.mixture.covariances import (
    Floor,
    factor_precisions,
    inflations,
    inverse_factors,
    variance_floor,
)
from fastml.solvers.mixture.e_step import assigned_moments
from fastml.solvers.mixture.model import Mixture, diagonals, groups_of

# One pass under fixed responsibilities: (origins, all products or only squares) -> moments.
Gather: TypeAlias = Callable[[Array, bool], Moments]

MAX_CANCELLATION = 1e6  # of what is subtracted to what remains: ten digits are kept
MAX_PASSES = 32  # each gains 15 digits on a mean, so these cover the range of float64
MIRRORED_ROWS = 64  # of a matrix at a time, so that reading across them stays in the cache
MIN_WEIGHT = 2.0**-104  # of a component without rows: its logarithm is finite, in float32 too


class Maximiser:
    """The M-step for some rows, a covariance type and a regularisation."""

    def __init__(self, blocks: Blocks, covariance_type: str, reg_covar: float | str) -> None:
        self.blocks, self.kind = blocks, covariance_type
        self.columns = checked_moments(blocks)
        self.floor = variance_floor(reg_covar, covariance_type, self.columns.variance)
        self.is_automatic = reg_covar == "auto"

    @cached_property
    def trimmed_floor(self) -> Floor:
        """The automatic floor, free of outliers. It takes a pass, so it waits until it matters."""
        return variance_floor("auto", self.kind, trimmed_variances(self.blocks, self.columns))

    def __call__(self, gather: Gather, origins: Array) -> tuple[Mixture, float]:
        """The likeliest mixture under the responsibilities, and the pass's mean log-likelihood."""
        for _ in range(MAX_PASSES):
            moments = gather(origins, self.kind == "full")
            shifts, spreads = _about_means(moments)
            means, taken_about = origins + shifts, origins
            variances = diagonals(spreads) if self.kind == "full" else spreads[:, 0]
            if self.is_automatic and self._floor_matters(variances):
                self.floor = self.trimmed_floor
            floors = self.floor.at(means)
            variances = variances + floors
            if (np.square(shifts) / MAX_CANCELLATION <= variances).all():
                break
            origins = means

        weights = moments.counts / self.columns.weight
        factors = None
        if self.kind == "full":
            covariances = _symmetric(spreads, floors)
        elif self.kind == "tied":
            floors = floors.min(0)  # the rounding of one far mean must not widen them all
            offsets = (taken_about - self.columns.mean) + shifts
            covariances, factors = self._pooled(gather, weights, means, offsets, floors)
        else:
            covariances = variances if self.kind == "diag" else variances.mean(1)
        factors = factor_precisions(self.kind, covariances, floors, self.columns.variance, factors)
        mixture = Mixture(self.kind, np.maximum(weights, MIN_WEIGHT), means, covariances, factors)
        return mixture, float(moments.log_likelihood[0]) / self.columns.weight

    def _floor_matters(self, variances: Array) -> bool:
        """Whether the floor would visibly widen a component, in a column that varies."""
        widened = NEGLIGIBLE * variances < self.floor.by_column
        return bool(widened.any(where=self.columns.variance > 0))

    def _pooled(
        self, gather: Gather, weights: Array, means: Array, offsets: Array, floor: Array
    ) -> tuple[Array, Array | None]:
        """The scatter of all rows less that of the means, or by a further pass if that cancels.

        With the first come its `inverse_factors`, which it takes to tell.
        """
        total = self._total_scatter
        between = np.einsum("ca,cb->ab", weights[:, None] * offsets, offsets)
        pooled = _symmetric(np.subtract(total, between, out=between)[None], floor)
        factors = inverse_factors(pooled)
        if inflations(total.diagonal(), factors).max() <= MAX_CANCELLATION:
            return pooled[0], factors
        _, spreads = _about_means(gather(means, True))
        return _symmetric(np.einsum("c,cab->ab", weights, spreads)[None], floor)[0], None

    @cached_property
    def _total_scatter(self) -> Array:
        """About the columns' means, for a row of weight one."""
        with minor_step():
            moments = assigned_moments(
                self.blocks,
                lambda _, pieces: (np.ones((1, rows.stop - rows.start)) for rows in pieces),
                self.columns.mean[None],
                products=True,
            )
        scatter: Array = moments.squares[0] / self.columns.weight
        return scatter


def _about_means(moments: Moments) -> tuple[Array, Array]:
    """The steps from the origins to the means, and `moments.squares` moved to the means in place.

    A component without rows stays where it is, and has no spread.
    """
    counts = np.where(moments.counts > 0, moments.counts, 1.0)[:, None]
    shifts, spreads = moments.sums / counts, moments.squares
    if spreads.shape[2] < shifts.shape[1]:  # one sum for all columns, which each get their part
        spreads[:, 0] = spreads[:, 0] / counts - np.square(shifts).sum(1, keepdims=True)
        return shifts, spreads / shifts.shape[1]

    def move(group: slice) -> None:
        across = shifts[group, None]
        spreads[group] /= counts[group, None]
        spreads[group] -= across * (across if spreads.shape[1] == 1 else across.mT)

    run_tasks(move, groups_of(spreads))
    return shifts, spreads


def _symmetric(matrices: Array, floors: Array) -> Array:
    """In place, mirror the lower triangles and add `floors` to the diagonals."""

    def mirror(group: slice) -> None:
        for rows in spans(matrices.shape[1], MIRRORED_ROWS):
            corner = matrices[group, rows, rows]
            corner[...] = np.where(np.tri(corner.shape[1], dtype=bool), corner, corner.mT)
            matrices[group, : rows.start, rows] = matrices[group, rows, : rows.start].mT

    run_tasks(mirror, groups_of(matrices))
    diagonals(matrices)[...] += floors
    return matrices
