"""Rows so far from the rest, by a fill value such as 1e20, that float64 cannot resolve their loss.

Such a row costs nothing on its own class's side and too much on the other, so it only constrains
the coefficients. It imposes the same constraint from a distance at which sums still show it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastml._backend import kernels_for
from fastml._data.blocks import Block
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_matrix import Design
from fastml._linalg.design_rows import DenseRows, SparseRows
from fastml._linalg.factorisation import Cholesky
from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import ROUNDING
from fastml.solvers.linear.logistic.data import float32_redundant_columns
from fastml.solvers.linear.logistic.objective import Objective, Point, wrong_class_probabilities

FARTHEST = 1e10  # in spreads of a column. Moving a row there costs about 1e-9 of the objective
CERTAIN = 1e-3  # of the objective: a row that errs with a smaller probability may be a far one
MIN_GAP = 1e-6  # of the objective: no smaller gap is proved once rows have been moved
MAX_MARGIN = 40  # in log odds, of a row whose loss counts: its entropy is this times that loss


def drawn_in(objective: Objective, point: Point) -> tuple[Objective, Point] | None:
    """The problem with its far rows moved towards the rest, and `point` in it; None if unchanged.

    A float32 column that only far rows made look redundant is set free as well.
    """
    data = objective.data
    model = data.origin, *objective.uncentred(point.theta), CERTAIN * min(point.value, 1)
    uncertain = data.blocks.derived(partial(_without_certain_rows, *model), weighted=True)
    if not uncertain.reduce(lambda block: bool(block.weights.any()), max):
        return None
    rest = Design(uncertain, data.centre)
    reach = np.where(rest.norms > 0, FARTHEST * rest.norms, np.inf)
    is_held = data.norms == 0
    if (is_freed := is_held & (rest.norms > 0)).any():
        is_freed[float32_redundant_columns(rest)] = False
    farthest = data.blocks.reduce(lambda b: _distances(rest.origin, reach, b).max(), max)
    if farthest < 2 and not is_freed.any():
        return None
    near = Design(data.blocks.derived(partial(_drawn_in, rest.origin, reach)), data.centre)
    near.norms[is_held & ~is_freed] = 0
    moved = Objective(near, objective.priors, objective.l1[0], objective.l2[0])
    moved.passes, moved.original = objective.passes, objective.original or objective
    return moved, moved.at(moved.converted(point.theta, objective))


def drawing_error(objective: Objective, point: Point) -> float:
    """What the gap of a problem from `drawn_in` may lack of the original's, beyond `MIN_GAP`."""
    if objective.original is None:
        return 0.0
    original = objective.original.about(objective.data.origin, objective.data.drift)
    change = abs(original.at(point.theta).value - point.value)
    return max(MAX_MARGIN * change - MIN_GAP * point.value, 0.0)


def swamped_columns(objective: Objective, theta: Array) -> Array:
    """Columns that share huge values in rows that keep a loss, and so look alike to float64.

    The optimum needs those values to cancel in the scores, to more digits than there are.
    """
    columns = np.flatnonzero(objective.norms[:-1] / FARTHEST > objective.data.usual_sizes)
    if len(columns) > 1 and objective.hessian_cost(columns, 1) < np.inf:
        hessian = objective.hessian(theta, columns, np.arange(1))
        if Cholesky(hessian).condition > 1 / ROUNDING:
            return columns
    return columns[:0]


def _without_certain_rows(
    origin: Array, coef: Array, intercepts: Array, least: float, block: Block
) -> Block:
    is_sparse = isinstance(block.X, Compressed)
    size = block.X.data.size if is_sparse else block.X.size
    rows = (SparseRows if is_sparse else DenseRows)(
        block, origin, kernels_for("linalg.design_matrix", size), size
    )
    is_uncertain = wrong_class_probabilities(coef, intercepts, least, rows)[0].any(0)
    return replace(block, weights=rows.weighted(np.asarray(is_uncertain, np.float64)))


def _distances(origin: Array, reach: Array, block: Block) -> Array:
    """For each row, its largest deviation from `origin` as a multiple of `reach`, or else one."""
    X = block.X
    if not isinstance(X, Compressed):
        return np.asarray((np.abs(X - origin) / reach).max(1, initial=1))
    counts, distances = np.diff(X.indptr), np.ones(len(block))
    np.maximum.at(distances, X.indices, abs(X.data - origin.repeat(counts)) / reach.repeat(counts))
    return distances


def _drawn_in(origin: Array, reach: Array, block: Block) -> Block:
    X, distances = block.X, _distances(origin, reach, block)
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
