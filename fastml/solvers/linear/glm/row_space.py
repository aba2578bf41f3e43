"""A wide table under an L2 penalty alone, whose best coefficients are a combination of its rows.

A Cholesky factor of the rows' products is a square table with the same scores and the same penalty.
Products lose digits, so its solution is only a start, which the general rounds check and finish.
"""

import numpy as np
from scipy import linalg

from fastml._linalg.cholesky import factorise
from fastml._linalg.design_matrix import Design, design_blocks
from fastml.solvers.linear.glm.newton import KeptHessian, descend
from fastml.solvers.linear.glm.objective import GLMObjective, Point

MIN_COLUMNS_PER_ROW = 4
MAX_ROWS = 600  # their products then cost as much as the passes of an easy fit
SPARSE_PRODUCTS = 50  # for each stored value and column, these cost as much as that too
CUBE_WORK = (
    100  # the square table's fit takes as long as the cube of its size over this, in products
)
MIN_PIVOT = 2.0**-40  # of its diagonal entry: a row with a smaller one depends on the others
MAX_STEPS = 300
MARGIN = 0.1  # of the tolerances, which leaves room for the digits that are lost


def choose_route(objective: GLMObjective) -> str:
    """Return "rows" if a fit should start in the space of the rows, or else "columns"."""
    data, (n_rows, n_columns) = objective.data, objective.data.shape
    is_wide = n_rows <= min(MAX_ROWS, n_columns / MIN_COLUMNS_PER_ROW) and data.blocks.in_memory
    if not (is_wide and objective.is_smooth and objective.is_penalised and data.norms.any()):
        return "columns"
    if not data.is_sparse:
        return "rows"
    sizes = data.column_sizes(np.arange(n_columns))
    is_cheap = n_rows**3 / CUBE_WORK + (sizes**2).sum() <= SPARSE_PRODUCTS * (data.size + n_columns)
    return "rows" if is_cheap else "columns"


class RowSpace:
    """The square table of an objective, which also serves for multiples of its penalty."""

    def __init__(self, objective: GLMObjective) -> None:
        data, l2, self._rows = objective.data, objective.l2[:-1], objective.data.all_rows
        self._scales = np.divide(l2.max(), l2, out=np.zeros(len(l2)), where=data.norms > 0)
        is_present = self._rows.weighted(np.ones(data.shape[0])) > 0
        with np.errstate(over="ignore", invalid="ignore"):  # a row without weight may hold anything
            products = self._rows.row_products(np.sqrt(self._scales))
        upper = np.where(is_present & is_present[:, None], products.T, 0).copy()
        factorise(upper, MIN_PIVOT * upper.diagonal())
        self._pivots = np.flatnonzero(upper.diagonal())
        self._factor = np.triu(upper)[self._pivots]
        table = Design(design_blocks(self._factor.T, data.weights, self._rows.y), data.centre)
        self._part, self._kept = GLMObjective(table, objective.loss), KeptHessian()
        self._point = self._part.at(self._part.null_model())

    def solution(self, objective: GLMObjective, tol: float) -> Point:
        """Solve for this objective's penalty, from the last solution, and return its own point."""
        part = self._part.with_penalty(0.0, objective.l2.max())
        start = part.repenalised(self._point, self._part)
        found = descend(part, start, self._kept, MARGIN * tol**2, MARGIN * tol, MAX_STEPS)
        self._part, self._point, theta = part, found.point, found.point.theta
        multiples = np.zeros((len(theta), self._rows.n_rows))
        for row, coef in zip(multiples, theta[:, :-1], strict=True):
            row[self._pivots] = linalg.solve_triangular(self._factor[:, self._pivots], coef)
        coef = self._rows.correlations(multiples) * self._scales
        intercepts = theta[:, -1] - part.data.mean_scores(theta[:, :-1])
        return objective.at(np.column_stack([coef, intercepts + objective.data.offsets(coef)]))
