"""Rows so far from the rest, by a fill value such as 1e20, that float64 cannot resolve their loss.

Such a row has no loss on its own class's side of the boundary and a prohibitive one on the other,
so it acts only as a constraint on the coefficients. Moved towards the other rows, to a distance
that float64 can resolve, it imposes the same constraint.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastml._data.blocks import Block
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_matrix import Design
from fastml._linalg.design_rows import DenseRows, SparseRows
from fastml._linalg.factorisation import Cholesky
from fastml._typing import Array
from fastml.solvers.linear.glm.data import float32_redundant_columns
from fastml.solvers.linear.glm.objective import GLMObjective, Point
from fastml.solvers.linear.glm.passes import Predictor
from fastml.solvers.linear.lasso.descent import ROUNDING

# In spreads of a column; moving a row there changes the objective by about 1e-9.
MAX_DISTANCE = 1e10
# A row whose error probability is below this share of the objective may be far.
MAX_CERTAIN_ERROR = 1e-3
MIN_GAP = 1e-6  # relative to the objective: no smaller gap is proved once rows have been moved
MAX_MARGIN = 40  # the largest log odds of a row whose loss counts; it bounds entropy / loss


def shrink_far_rows(objective: GLMObjective, point: Point) -> tuple[GLMObjective, Point] | None:
    """Return the problem with its far rows moved towards the rest, and `point` in that problem.

    A float32 column that looked redundant only because of far rows is freed too. Return None if
    nothing changes.
    """
    data = objective.data
    negligible = MAX_CERTAIN_ERROR * min(point.value / objective.loss.scale, 1)
    model = data.origin, objective.predictor(point.theta), negligible
    uncertain = data.blocks.derived(partial(_without_certain_rows, *model), weighted=True)
    if not uncertain.reduce(lambda block: bool(block.weights.any()), max):
        return None
    rest = Design(uncertain, data.centre)
    max_deviation = np.where(rest.norms > 0, MAX_DISTANCE * rest.norms, np.inf)
    is_fixed = data.norms == 0
    if (is_freed := is_fixed & (rest.norms > 0)).any():
        is_freed[float32_redundant_columns(rest)] = False
    farthest = data.blocks.reduce(lambda b: _distances(rest.origin, max_deviation, b).max(), max)
    if farthest < 2 and not is_freed.any():
        return None
    near = Design(
        data.blocks.derived(partial(_shrunk_block, rest.origin, max_deviation)), data.centre
    )
    near.norms[is_fixed & ~is_freed] = 0
    moved = GLMObjective(near, objective.loss, objective.l1[:-1], objective.l2[:-1])
    moved.passes, moved.original = objective.passes, objective.original or objective
    return moved, moved.at(moved.converted(point.theta, objective))


def shrinkage_error(objective: GLMObjective, point: Point) -> float:
    """Return how far a gap after `shrink_far_rows` may be too small, less `MIN_GAP`."""
    if objective.original is None:
        return 0.0
    original = objective.original.about(objective.data.origin, objective.data.mean_offset)
    change = abs(original.at(point.theta).value - point.value)
    return max(MAX_MARGIN * change - MIN_GAP * point.value, 0.0)


def unresolved_columns(objective: GLMObjective, theta: Array) -> Array:
    """Return the columns that look parallel because they share huge values in rows with a loss.

    At the optimum those values must cancel in the scores, to more digits than float64 has.
    """
    columns = np.flatnonzero(objective.norms[:-1] / MAX_DISTANCE > objective.data.usual_sizes)
    if len(columns) > 1 and objective.hessian_cost(columns, 1) < np.inf:
        hessian = objective.hessian(theta, columns, np.arange(1))
        if Cholesky(hessian).condition > 1 / ROUNDING:
            return columns
    return columns[:0]


def _without_certain_rows(
    origin: Array, model: Predictor, negligible: float, block: Block
) -> Block:
    rows = (SparseRows if isinstance(block.X, Compressed) else DenseRows)(block, origin)
    is_uncertain = model.loss.uncertainty(model.scores(rows), rows.y, negligible) > 0
    return replace(block, weights=rows.weighted(np.asarray(is_uncertain, np.float64)))


def _distances(origin: Array, max_deviation: Array, block: Block) -> Array:
    """Return each row's largest deviation from `origin` over `max_deviation`, and at least one."""
    X = block.X
    if not isinstance(X, Compressed):
        return np.asarray((np.abs(X - origin) / max_deviation).max(1, initial=1))
    counts, distances = np.diff(X.indptr), np.ones(len(block))
    np.maximum.at(
        distances, X.indices, abs(X.data - origin.repeat(counts)) / max_deviation.repeat(counts)
    )
    return distances


def _shrunk_block(origin: Array, max_deviation: Array, block: Block) -> Block:
    X, distances = block.X, _distances(origin, max_deviation, block)
    if distances.max() == 1:
        return block
    if isinstance(X, Compressed):
        values, origin, distances = X.data, origin.repeat(np.diff(X.indptr)), distances[X.indices]
    else:
        values, distances = X, distances[:, None]
    values = np.where(distances > 1, origin + (values - origin) / distances, values).astype(
        values.dtype, "C"
    )
    return replace(block, X=X._replace(data=values) if isinstance(X, Compressed) else values)
