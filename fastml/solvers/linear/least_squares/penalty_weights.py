"""Ridge regression with a penalty weight for each column.

A well-conditioned problem is solved by Cholesky. Any other is reduced to plain ridge regression:
the unpenalised columns are projected out of the rest and of y (the Frisch-Waugh-Lovell theorem),
and the rest are divided by the roots of their weights. A tall X is first replaced by the triangular
factor of its QR factorisation, which has the same solutions.
"""

from collections.abc import Callable

import numpy as np

from fastml import _checks
from fastml._linalg.design_matrix import Regression, regression
from fastml._linalg.factorisation import (
    SVD_COPIES,
    Cholesky,
    LeastSquaresSolution,
    triangular_factor,
)
from fastml._typing import Array
from fastml.solvers.linear.least_squares.systems import DualSystem, FreeColumns, PrimalSystem

MAX_CONDITION = 1e7  # of a system that is solved without refinement, to nine digits

PlainSolver = Callable[[Regression, Array], LeastSquaresSolution | None]


def solve_weighted(
    system: PrimalSystem | DualSystem, ridges: Array, weights: Array, solve_plain: PlainSolver
) -> LeastSquaresSolution | None:
    """Solve for each target at its own ridge. Return None if X is too large to factorise."""
    coef, method = np.empty(system.data.y_correlations.shape), "cholesky"
    for ridge in np.unique(ridges).tolist():
        if not ridge:
            solved = solve_plain(system.data, np.zeros(len(ridges)))
        elif (factor := Cholesky(system.matrix, ridge * system.penalty)).condition <= MAX_CONDITION:
            found = system.coefficients(factor.solve(system.right))
            solved = LeastSquaresSolution(found, method, None)
        else:
            solved = _solve_reduced(system, ridge, weights, solve_plain)
        if solved is None:
            return None
        coef[ridges == ridge], method = solved.coef[ridges == ridge], solved.method
    return LeastSquaresSolution(coef, method, None)


def _solve_reduced(
    system: PrimalSystem | DualSystem, ridge: float, weights: Array, solve_plain: PlainSolver
) -> LeastSquaresSolution:
    data, columns = system.data, np.flatnonzero(system.data.norms)
    if isinstance(system, DualSystem):
        _checks.check_memory("An SVD of X", 8 * SVD_COPIES * len(system.rows) * len(columns))
        X, Y, method = system.dense(columns), system.targets, "svd"
    else:
        (X, Y), method = np.hsplit(triangular_factor(data, columns), [len(columns)]), "qr"
    is_free, coef = weights[columns] == 0, np.zeros(data.y_correlations.shape)
    free, penalised = FreeColumns.of(X[:, is_free], data.dtype), columns[~is_free]
    if len(penalised):
        units = np.sqrt(weights[penalised])
        rest = free.removed_from(X[:, ~is_free]) / units
        reduced = regression(rest, free.removed_from(Y), None, False)
        solved = solve_plain(reduced, np.full(len(coef), ridge / reduced.weight))
        assert solved is not None  # a dense table in memory always has a route
        coef[:, penalised] = solved.coef / units
    coef[:, columns[is_free]] = free.coefficients(Y.T - coef[:, columns] @ X.T)
    return LeastSquaresSolution(coef, method, None)
