"""Newton's method for a small dense table, on a copy with its constant.

A step then takes a few calls of NumPy, where the general route spends most of its time on cutting
the rows into blocks. That route takes over if a step fails.
"""

from collections.abc import Generator

import numpy as np

from fastml._backend import kernels
from fastml._linalg.design_rows import EMPTY
from fastml._linalg.matmul import SMALL_PRODUCT
from fastml._typing import Array
from fastml.solvers.linear.glm.curvature import QuadraticModel
from fastml.solvers.linear.glm.line_search import SUFFICIENT_DECREASE
from fastml.solvers.linear.glm.newton import Iterate
from fastml.solvers.linear.glm.objective import GLMObjective, Point
from fastml.solvers.linear.lasso.descent import DampedFactor

MAX_PARAMETERS = 100  # with more, the Hessian's own cost outweighs that of the calls
MAX_WORK = 8 * SMALL_PRODUCT  # multiply-adds of a Hessian
MAX_ROUNDS = 20
LENGTHS = 1, 0.5, 0.25, 0.1  # of a step, in the order in which they are tried


def choose_route(objective: GLMObjective) -> str:
    """Return "small" if calls would take longer than the arithmetic, or else "general"."""
    data, size = objective.data, objective.n_scores * len(objective.norms)
    is_small = size <= MAX_PARAMETERS and data.shape[0] * size**2 <= MAX_WORK
    is_plain = data.blocks.in_memory and not data.is_sparse
    return "small" if is_small and is_plain and objective.norms.any() else "general"


def small_steps(
    objective: GLMObjective, point: Point
) -> Generator[Iterate, None, tuple[Point, int]]:
    """Yield the start and Newton's iterates. Return the last point and the next round's number."""
    data, loss, rows, l2 = objective.data, objective.loss, objective.data.all_rows, objective.l2
    A = np.ones((len(l2), rows.n_rows))
    A[:-1] = (rows.X - data.origin - data.mean_offset).T
    A[objective.norms == 0] = 0
    weights = rows.weighted(np.full(rows.n_rows, 1 / data.weight))
    count, to_errors = objective.n_scores, kernels.linear.losses.scores_to_errors
    free, diagonal = objective.norms.nonzero()[0], objective.inverse_diagonal()
    varying, scores = A[free], point.theta @ A
    floor = np.concatenate([objective.min_curvature()[free]] * count)
    for number in range(1, MAX_ROUNDS + 1):
        gradient = objective.pseudo_gradient(point)
        hessian = _hessian(varying, weights, *loss.curvatures(scores, rows.y, 0))
        if objective.is_smooth:
            factor, step = DampedFactor(hessian, floor, np.arange(len(floor))), 0 * gradient
            step[:, free] = factor.solve(-gradient[:, free].ravel()).reshape(count, -1)
            step = step - step.mean(0) if count > 1 else step
        else:
            step = QuadraticModel(objective, hessian, free).direction(objective, point)
        promised = -float(np.vdot(gradient, step))
        remaining = max(promised, float(np.vdot(gradient, gradient * diagonal)))
        yield Iterate(objective, point, number, remaining, step)
        for length in LENGTHS:
            theta = point.theta + length * step
            errors, shrinkage = (scores := theta @ A).copy(), l2 * theta
            mean, pearson = to_errors(loss.kind, rows.y, weights, errors, EMPTY)
            penalty = float(np.vdot(shrinkage, theta) / 2 + (np.abs(theta) @ objective.l1).sum())
            value = max(mean + loss.constant, 0.0) + penalty
            if value < point.value - SUFFICIENT_DECREASE * length * max(promised, 0):
                break
        else:
            break
        point = Point(theta, value, errors @ A.T + shrinkage, penalty, pearson)
    return point, number + 1


def _hessian(A: Array, weights: Array, curvatures: Array, p: Array) -> Array:
    """Return the loss's Hessian, for a table whose columns are A's rows."""
    count, size = len(p), len(A)
    hessian = np.zeros((count, size, count, size))
    for a in range(count):
        for b in range(a, count):
            weighted = A * (weights * (curvatures[a] if a == b else -p[a] * p[b]))
            for first in range(0, A.shape[1], step := SMALL_PRODUCT // size**2):
                hessian[a, :, b] += weighted[:, first : first + step] @ A[:, first : first + step].T
            hessian[b, :, a] = hessian[a, :, b]
    return hessian.reshape(count * size, -1)
