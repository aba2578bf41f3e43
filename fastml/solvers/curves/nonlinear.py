"""Non-linear least squares on SciPy's trust regions, made blind to the units.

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
PROGRESS = 1e-9  # a run that lowers the error by less of itself is the last
NO_EFFECT = 1e-8  # on the fit, relative to y
FIRST_STEP = 6e-6  # the cube root of the precision, which is best for a central difference
MAX_BEND = 1e-4  # of a second difference beside the first: its square is the derivative's error
MIN_CHANGE = 1e-9  # of the values: a smaller one would be mostly rounding
STEP_FACTOR, STEP_TRIALS = 30.0, 12


class Descent(NamedTuple):
    error: float  # relative
    params: Array
    converged: bool


def descend(
    function: Function,
    y: Array,
    weights: Array,
    start: Array,
    bounds: Bounds,
    by_jacobian: bool,
    max_nfev: int,
) -> Descent:
    """Go down from `start`, in trust regions shaped by the Jacobian or by the start's sizes."""
    roots = np.sqrt(weights / weights.sum()) / (np.abs(y).max() or 1.0)

    def scaled(params: Array) -> Array:
        return np.asarray(function(params.clip(*bounds)) * roots)

    best, spent = Descent(np.inf, start, False), 0
    while spent < max_nfev:  # a parameter may end far from the size that its start gave it
        found, count = _run(scaled, y * roots, best.params, bounds, by_jacobian, max_nfev - spent)
        if found.error >= best.error * (1 - PROGRESS):
            break
        best, spent = found, spent + count
    return best


def idle_parameters(
    function: Function, y: Array, start: Array, end: Descent, bounds: Bounds
) -> Array:
    """Those that an inexact fit does not feel: no slope led them anywhere, as on a plateau."""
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
) -> tuple[Descent, int]:
    """One call of SciPy, on parameters that all start at one. Returns its evaluations too."""

    def derivatives(params: Array) -> Array:
        return jacobian(function, params.clip(*bounds), bounds)

    def params_of(scaled: Array) -> Array:
        return np.asarray(start + (scaled - 1) * units)

    # A start too small to matter gives no size: take the change that would move the fit by y.
    units, effects = np.abs(start), np.hypot.reduce(np.abs(derivatives(start)))
    sizeless = (units == 0) | (by_jacobian & (effects > 0) & (units * effects < NO_EFFECT))
    with np.errstate(all="ignore"):
        units[sizeless] = 1 / np.where(effects > np.finfo(float).tiny, effects, 1)[sizeless]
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
    return Descent(found.cost, params_of(found.x).clip(*bounds), found.status > 0), found.nfev


def jacobian(function: Function, params: Array, bounds: Bounds) -> Array:
    """The derivatives by each parameter, from values of the function within the bounds."""
    with np.errstate(all="ignore"):
        values = function(params)
        columns = [_derivative(function, params, values, j, bounds) for j in range(len(params))]
    return np.asarray(np.nan_to_num(np.array(columns).T, posinf=0, neginf=0))


def _derivative(function: Function, params: Array, values: Array, j: int, bounds: Bounds) -> Array:
    """A difference over a step that is short beside the curve's bends and long beside rounding."""
    low, high = bounds[0][j], bounds[1][j]

    def at(value: float) -> Array:
        return function(np.where(np.arange(len(params)) == j, value, params))

    step, trend = FIRST_STEP * (abs(params[j]) or 1.0), 0
    rounding = MIN_CHANGE * abs(values).max()
    for _ in range(STEP_TRIALS):
        left, right = max(params[j] - step, low), min(params[j] + step, high)
        before, after = at(left), at(right)
        central = left > low and right < high
        middle = values if central else at((left + right) / 2)
        change, bend = abs(after - before).max(), abs(after - 2 * middle + before).max()
        if change <= rounding and bend <= rounding:
            wanted = 1
        elif not bend <= MAX_BEND * change < np.inf:
            wanted = -1 if step > STEP_FACTOR * np.spacing(abs(params[j])) else 0
        else:
            wanted = 0
        if wanted in (0, -trend):
            break
        step, trend = step * STEP_FACTOR**wanted, wanted
    return np.asarray((after - before) / (right - left))
