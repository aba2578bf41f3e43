"""Separation: a ray along which no row's loss rises and some fall, so that there is no minimum.

Near the infimum, Newton's step still widens the margins of the separated rows by one or more. It
does the same for a row with one huge value, though. Only a part of the step that leaves the other
rows unmoved is a proof (Albert and Anderson, 1984). With counts, the separated rows are those
without events, whose rate falls towards zero.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fastml._data.column_names import listed
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_rows import Rows
from fastml._typing import Array
from fastml.solvers.linear.glm.losses import LogisticLoss, PoissonLoss
from fastml.solvers.linear.glm.objective import GLMObjective, Point, inner
from fastml.solvers.linear.glm.passes import Predictor
from fastml.solvers.linear.lasso.descent import DampedFactor

UNBOUNDED_STEP = 0.9  # in log odds. If Newton's step is below one in all rows, a minimum exists
UNDERFLOW = -700.0  # the log odds of a class that adds nothing to any sum
NEGLIGIBLE = 1e-6, 0.05  # limits on the probability below which a class is ruled out
MIN_CURVATURE = 1e-11  # relative to the Hessian's diagonal: a direction with less is flat
PROJECTION_ERROR = 1e-4  # the share of a step that rounding may leave in its projection
MIN_PART = 1e-3  # a column is named if its part in a ray is this share of the largest part
MAIN_PART = 0.25  # the same share, where the ray is a whole model


def widens_margins(objective: GLMObjective, theta: Array, step: Array) -> bool:
    """Return whether Newton's `step` is too long to show that a minimum exists."""
    return bool(_margin_changes(objective, theta, step, step)[0] >= UNBOUNDED_STEP)


def separating_ray(objective: GLMObjective, point: Point, step: Array) -> Array | None:
    """Return the part of Newton's `step` that separates classes, or None if it has no such part."""
    data, step = objective.data, step - step.mean(0) if len(step) > 1 else step
    # A class whose log odds the step lowers by one is no more probable than the decrement allows.
    most_probable = -inner(point.gradient, step) * data.weight / data.min_weight
    negligible = float(np.clip(10 * most_probable / objective.loss.scale, *NEGLIGIBLE))
    rest, theta = objective.with_negligible(negligible).recentred(point.theta)
    free, count = np.flatnonzero(objective.norms), objective.n_scores
    hessian = rest.hessian(theta, free, np.arange(count))
    step = rest.converted(step, objective)
    # A constant column's curvature is the rounding of its mean_offset's, which was taken off.
    damping = MIN_CURVATURE * (
        hessian.diagonal() + np.tile(np.append(rest.data.mean_offset, 0)[free] ** 2, count)
    )
    factor, ray = DampedFactor(hessian, damping, np.arange(len(damping))), 0 * step
    ray[:, free] = step[:, free]
    for _ in range(2):
        ray[:, free] -= factor.solve(hessian @ ray[:, free].ravel()).reshape(count, -1)
    if (np.abs(ray) * rest.norms).max() < PROJECTION_ERROR * (np.abs(step) * rest.norms).max():
        return None
    gain, loss = _margin_changes(rest, theta, step, ray)
    ray = objective.converted(ray, rest)
    return ray if gain >= UNBOUNDED_STEP / 2 and loss <= PROJECTION_ERROR else None


def separating_columns(objective: GLMObjective) -> Array:
    """Return the columns that each separate a class, allowing ties. This needs no Hessian."""
    data, count = objective.data, max(objective.n_scores, 2)
    highest = data.reduce(partial(_extremes, count), _greater)  # of X, and of -X
    # What the other classes reach is the greatest value, or for its own class the runner-up.
    ranked = np.sort(highest, axis=1)
    first, second, own = ranked[:, -1:], ranked[:, -2:-1], -highest[::-1]
    others: Array = np.where(highest == first, second, first)
    is_apart = others <= own if data.centre else (others <= 0) & (own >= 0)
    if isinstance(objective.loss, PoissonLoss):  # the rows with events must all keep their scores
        is_apart &= highest[0, 1] == -highest[1, 1]
        is_apart &= data.centre | (highest[0, 1] == 0)
    return np.flatnonzero(is_apart.any((0, 1)) & (data.norms > 0))


def ray_columns(objective: GLMObjective, ray: Array, min_part: float = MIN_PART) -> Array:
    """Return the columns with at least `min_part` of the largest part in `ray`, largest first."""
    slopes = np.abs(ray[0, :-1]) if len(ray) == 1 else np.ptp(ray[:, :-1], axis=0)
    parts = slopes * objective.data.norms
    return np.argsort(-parts, kind="stable")[: np.count_nonzero(parts >= min_part * parts.max())]


def columns_to_name(objective: GLMObjective, ray: Array) -> Array:
    """Return the columns that separate a class alone, or else the columns of `ray`.

    The former are preferred because a ray may also include a harmless linear dependence.
    """
    alone = separating_columns(objective)
    return alone if len(alone) else ray_columns(objective, ray)


def separation_message(columns: Array, names: Sequence[object] | None, counts: bool = False) -> str:
    if counts:
        finding = "Some rows without events are separable from the others"
    else:
        finding = "The classes are separable, wholly or in part,"
    return (
        f"{finding} along {listed(columns, names)}. So the likelihood has no maximum, and some "
        "coefficients are arbitrary."
    )


def separates_all_rows(objective: GLMObjective, point: Point) -> bool:
    """Return whether the loss is so small that no row can be misclassified."""
    is_small = point.value * objective.data.weight < objective.data.min_weight * np.log(2) / 2
    return isinstance(objective.loss, LogisticLoss) and bool(is_small)


def _extremes(n_classes: int, rows: Rows) -> Array:
    """Return, for each class, each column's maximum and the maximum of its negative.

    Counts form two classes: zero, and the rest.
    """
    X, highest = rows.X, np.full((2, n_classes + 1, len(rows.origin)), -np.inf)
    labels = (rows.y > 0 if n_classes == 2 else rows.y).astype(np.intp)
    if len(rows.weights):
        labels[rows.weights == 0] = n_classes
    if isinstance(X, Compressed):
        places = labels[X.indices], np.arange(len(rows.origin)).repeat(np.diff(X.indptr))
        stored = np.zeros(highest.shape[1:], np.intp)
        np.add.at(stored, places, 1)
        highest[:, stored < np.bincount(labels, minlength=n_classes + 1)[:, None]] = 0
        np.maximum.at(highest[0], places, X.data)
        np.maximum.at(highest[1], places, -X.data)
    else:
        for label in np.unique(labels):
            members = X[labels == label]
            highest[:, label] = members.max(0), -members.min(0)
    return highest[:, :-1]


def _margin_changes(objective: GLMObjective, theta: Array, step: Array, ray: Array) -> Array:
    """Return the most that `ray` widens a margin as `step` does, and the most it narrows any.

    Where `step` changes a margin by more than one, the second is relative to that change.
    """
    task = partial(_changes_in_rows, objective.predictor(np.vstack([theta, step, ray])))
    return np.asarray(objective.data.reduce(task, _greater))


def _changes_in_rows(all_three: Predictor, rows: Rows) -> Array:
    scores = np.split(all_three.scores(rows), 3)
    model, step, ray = (all_three.loss.relative_scores(each, rows.y) for each in scores)
    counted = rows.weights > 0 if len(rows.weights) else True
    matters = counted & (model > UNDERFLOW) & (np.abs(ray - step) <= np.abs(step) / 2)
    narrowing = ray / np.abs(step).clip(1)
    return np.array([(-ray).max(where=matters, initial=0), narrowing.max(where=counted, initial=0)])


def _greater(a: Array, b: Array) -> Array:
    return np.asarray(np.maximum(a, b))
