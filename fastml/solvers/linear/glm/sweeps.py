"""A proximal Newton step without a Hessian, by the lasso's sweeps over sparse columns.

The loss's quadratic model is a weighted least-squares problem, whose weights are the curvatures
(Friedman, Hastie and Tibshirani, 2010). Centring by those weights removes the intercept.
"""

import numpy as np

from fastml._backend import kernels
from fastml._linalg.matmul import dot
from fastml._runtime.pool import checkpoint, even_spans
from fastml._typing import Array
from fastml.solvers.linear.glm.objective import GLMObjective, Point
from fastml.solvers.linear.lasso.descent import ROUNDING, SWEEP_VALUES

MAX_SWEEPS = 30  # the passes that they count as then pay for a Hessian
LAST_MOVE = 1e-3  # the sweeps end when one makes up no more of the step's squared length
NEAR_THRESHOLD = 0.9  # a column at this fraction of its L1 threshold may enter during the step


def can_sweep(objective: GLMObjective) -> bool:
    return objective.data.is_sparse and objective.n_scores == 1 and not objective.is_smooth


def swept_direction(objective: GLMObjective, point: Point) -> Array:
    """Return the step towards the minimum of the quadratic model plus the penalty."""
    data, loss, rows = objective.data, objective.loss, objective.data.all_rows
    is_near = np.abs(point.gradient[0]) >= NEAR_THRESHOLD * objective.l1
    columns = np.flatnonzero((is_near | (point.theta[0] != 0))[:-1] & (objective.norms[:-1] > 0))
    scores = objective.predictor(point.theta).scores(rows)
    curvatures, errors = loss.curvatures(scores, rows.y, 0)[0][0], loss.errors(scores, rows.y)[0]
    curvatures = np.maximum(curvatures, ROUNDING * (np.abs(errors) + loss.null_curvature))
    residual, weights, squares = -errors / curvatures, rows.weighted(curvatures), 0 * rows.origin
    total = weights.sum()
    weights /= total
    means = rows.correlations(weights[None], squares)[0, columns] * data.centre
    variances = np.maximum(squares[columns] - means**2, ROUNDING * squares[columns])
    level = dot(weights, residual) * data.centre
    residual -= level

    l1, l2 = (each[columns] * (data.weight / total) for each in (objective.l1, objective.l2))
    start, origin, norms = point.theta[0, columns], rows.origin[columns], np.sqrt(variances)
    coef, correlations, offset = start.copy(), np.empty(len(columns)), 0.0
    parts = even_spans(data.column_sizes(columns), SWEEP_VALUES)
    for _ in range(MAX_SWEEPS if len(columns) else 0):
        objective.passes, before = objective.passes + 1, coef.copy()
        for part in parts:
            checkpoint()
            offset = kernels.linear.coordinate_descent.sweep_sparse(
                *(rows.X, columns[part], origin[part], means[part], norms[part]),
                *(l1[part], l2[part], False, weights, offset),
                *(coef[part], correlations[part], residual),
            )
        if dot(variances, (coef - before) ** 2) <= LAST_MOVE * dot(variances, (coef - start) ** 2):
            break
    direction = np.zeros_like(point.theta)
    direction[0, columns] = coef - start
    direction[0, -1] = level - offset + data.offsets(direction[0, :-1])
    return direction
