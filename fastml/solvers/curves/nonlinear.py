"""Non-linear least squares on SciPy's trust regions, independent of the units.

SciPy's differences and stopping rules assume parameters and residuals of order one. Here both are
rescaled, and each derivative finds a step that suits its own parameter.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from fastml._typing import Array

Function = Callable[[Array], Array]  # from the parameters to the fitted values
Bounds = tuple[Array, Array]  # the lowest parameters, and the highest

TOLERANCE = 1e-14  # on the relative changes of the error and the parameters
MIN_IMPROVEMENT = 1e-9  # a run that lowers the error by a smaller fraction is the last
NO_EFFECT = 1e-8  # a smaller change of the fitted values, relative to y, counts as none
FIRST_STEP = 6e-6  # the cube root of the precision, which is best for a central difference
# Relative to the first difference; its square is the derivative's error.
MAX_SECOND_DIFFERENCE = 1e-4
MIN_CHANGE = 1e-9  # relative to the values: a smaller difference would be mostly rounding
STEP_FACTOR, STEP_TRIALS = 30.0, 12


class CurveFit(NamedTuple):
    """The result of a fit from one start."""

    error: float  # half the weighted mean squared residual, with y scaled to at most one
    params: Array
    converged: bool


def fit_curve(
    function: Function,
    y: Array,
    weights: Array,
    start: Array,
    bounds: Bounds,
    by_jacobian: bool,
    max_nfev: int,
) -> CurveFit:
    """Minimise the weighted squared error from `start`, restarting SciPy while that helps.

    The trust region is scaled by the Jacobian if `by_jacobian`, or else by the sizes of the start.
    """
    roots = np.sqrt(weights / weights.sum()) / (np.abs(y).max() or 1.0)

    def scaled(params: Array) -> Array:
        return np.asarray(function(params.clip(*bounds)) * roots)

    best, spent = CurveFit(np.inf, start, False), 0
    while spent < max_nfev:  # a parameter may end far from the size that its start gave it
        found, count = _run(scaled, y * roots, best.params, bounds, by_jacobian, max_nfev - spent)
        if found.error >= best.error * (1 - MIN_IMPROVEMENT):
            break
        best, spent = found, spent + count
    return best


def ineffective_parameters(
    function: Function, y: Array, start: Array, end: CurveFit, bounds: Bounds
) -> Array:
    """Return the parameters that have no effect on an inexact fit, as happens on a plateau."""
    sizes = np.maximum(np.abs(end.params), np.where(start == 0, 1, np.abs(start)))
    effects = sizes * np.abs(jacobian(function, end.params, bounds)).max(0)
    return np.flatnonzero((effects < NO_EFFECT * np.ptp(y)) & (end.error > NO_EFFECT**2))


def _run(
    function: Function,
    y: Array,
    start: Array,
    bounds: Bounds,
    by_jacobian: bool,
    max_nfev: int,
) -> tuple[CurveFit, int]:
    """Call SciPy once, on parameters scaled to start at one. Return the fit and its evaluations."""

    def derivatives(params: Array) -> Array:
        return jacobian(function, params.clip(*bounds), bounds)

    def params_of(scaled: Array) -> Array:
        return np.asarray(start + (scaled - 1) * units)

    # A start too small to matter gives no size: take the change that would move the fit by y.
    units, effects = np.abs(start), np.hypot.reduce(np.abs(derivatives(start)))
    lacks_scale = (units == 0) | (by_jacobian & (effects > 0) & (units * effects < NO_EFFECT))
    with np.errstate(all="ignore"):
        units[lacks_scale] = 1 / np.where(effects > np.finfo(float).tiny, effects, 1)[lacks_scale]
        units = np.minimum(units, bounds[1] - bounds[0])  # or the scaled bounds could round to one
        found = optimize.least_squares(
            lambda scaled: function(params_of(scaled)) - y,
            np.ones(len(start)),
            lambda scaled: derivatives(params_of(scaled)) * units,
            bounds=[1 + (end - start) / units for end in bounds],
            x_scale="jac" if by_jacobian else 1.0,
            ftol=TOLERANCE,
            xtol=TOLERANCE,
            gtol=np.finfo(float).eps,
            max_nfev=max_nfev,
        )
    return CurveFit(found.cost, params_of(found.x).clip(*bounds), found.status > 0), found.nfev


def jacobian(function: Function, params: Array, bounds: Bounds) -> Array:
    """Return the derivatives by each parameter, from values of the function within the bounds."""
    with np.errstate(all="ignore"):
        values = function(params)
        columns = [_derivative(function, params, values, j, bounds) for j in range(len(params))]
    return np.asarray(np.nan_to_num(np.array(columns).T, posinf=0, neginf=0))


def _derivative(function: Function, params: Array, values: Array, j: int, bounds: Bounds) -> Array:
    """Return a finite difference, with a step that suits both the curvature and the rounding."""
    low, high = bounds[0][j], bounds[1][j]

    def at(value: float) -> Array:
        return function(np.where(np.arange(len(params)) == j, value, params))

    step, last_adjustment = FIRST_STEP * (abs(params[j]) or 1.0), 0
    rounding = MIN_CHANGE * abs(values).max()
    for _ in range(STEP_TRIALS):
        left, right = max(params[j] - step, low), min(params[j] + step, high)
        before, after = at(left), at(right)
        central = left > low and right < high
        middle = values if central else at((left + right) / 2)
        change, second_difference = (
            abs(after - before).max(),
            abs(after - 2 * middle + before).max(),
        )
        if change <= rounding and second_difference <= rounding:
            adjustment = 1
        elif not second_difference <= MAX_SECOND_DIFFERENCE * change < np.inf:
            adjustment = -1 if step > STEP_FACTOR * np.spacing(abs(params[j])) else 0
        else:
            adjustment = 0
        if adjustment in (0, -last_adjustment):
            break
        step, last_adjustment = step * STEP_FACTOR**adjustment, adjustment
    return np.asarray((after - before) / (right - left))
