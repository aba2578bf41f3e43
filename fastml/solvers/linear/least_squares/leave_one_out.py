"""The exact leave-one-out residuals of ridge regression, without a fit for each row.

A row's residual, divided by one minus its leverage, is its residual in the fit without it (Allen,
1974). In the dual form that quotient is the row's dual coefficient over the inverse's diagonal
(Rifkin and Lippert, 2007), where nothing cancels. Both functions return an array of shape
(n_ridges, n_rows, n_targets), with NaN for the rows that need a fit of their own.
"""

import numpy as np

from fastml._linalg.matmul import product
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.linear.least_squares.inverses import Inverses
from fastml.solvers.linear.least_squares.systems import DualSystem, PrimalSystem
from fastml.solvers.linear.validation import SCORED_VALUES, row_scorer

MIN_SLACK = 1e-9  # a leverage that is nearer to one leaves the quotient too few digits
MIN_ROWS = 64  # in a task, so that they repay reading the basis


def primal_residuals(system: PrimalSystem, inverses: Inverses) -> Array:
    """Return the residuals from one pass over the rows, which multiplies them by the basis."""
    data, gains = system.data, np.ascontiguousarray(inverses.gains.T)
    y, weights = data.all_rows.y, data.weights
    coordinates = gains[:, :, None] * (system.right @ inverses.basis).T[:, None]
    coordinates = coordinates.reshape(len(gains), gains.shape[1] * y.shape[1])
    project, row_values = row_scorer(data, system.columns, np.ascontiguousarray(inverses.basis))
    residuals = np.empty((gains.shape[1], *y.shape))

    def fill(rows: slice) -> None:
        projected = project(rows)
        fitted = product(projected, coordinates, in_task=True).reshape(-1, *residuals.shape[::2])
        slack = product(np.square(projected, out=projected), gains, in_task=True)
        slack += data.centre
        slack *= -(1 if weights is None else weights[rows, None]) / data.weight
        slack += 1
        slack[slack < MIN_SLACK] = np.nan
        np.subtract(y[rows, None], fitted, out=fitted)
        np.divide(fitted, slack[:, :, None], out=residuals[:, rows].swapaxes(0, 1))

    step = SCORED_VALUES // (row_values + coordinates.shape[1])
    run_tasks(fill, spans(len(y), max(step, MIN_ROWS)))
    return residuals


def dual_residuals(system: DualSystem, inverses: Inverses) -> Array:
    """Return the residuals of the rows that have weight. Those of the others are NaN."""
    basis, shape = system.free.removed_from(inverses.basis), system.data.all_rows.y.shape
    duals = inverses._replace(basis=basis).solve(system.right)
    diagonals = inverses.gains @ np.square(basis, out=basis).T * system.roots
    diagonals[:, (system.free.basis**2).sum(1) > 1 - MIN_SLACK] = np.nan
    residuals = np.full((len(diagonals), *shape), np.nan)
    quotients = duals.reshape(len(diagonals), shape[1], -1) / diagonals[:, None]
    residuals[:, system.rows] = quotients.swapaxes(1, 2)
    return residuals
