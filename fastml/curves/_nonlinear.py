"""Regression on a curve that is not linear in its parameters."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve, Linearisation, require_distinct
from fastml.curves._models import MODELS, Start, moved_exponential
from fastml.exceptions import InvalidParameterError, warn, warn_unconverged
from fastml.solvers.curves import (
    Bounds,
    Function,
    distinct_points,
    fit_curve,
    ineffective_parameters,
    jacobian,
)

ON_BOUND = 1e-8  # relative to the fitted range; the solver stays just inside the bounds
TIE = 1e-9  # errors this close are equal, and the fit that converged wins


class CurveRegressor(Curve):
    """The least-squares fit of a named curve, or of any function f(x, *params).

    Parameters
    ----------
    model : str or callable
        One of these, which find their own start:

        - "michaelis_menten": vmax x / (km + x)
        - "exponential": a exp(b x)
        - "logarithmic": a + b ln(x)
        - "gaussian": amplitude exp(-(x - mean)^2 / (2 sigma^2))

        A named curve scans its non-linear parameters at every scale, from the spacing of x to its
        range, so it finds a narrow peak or a quick decay in a long record. "michaelis_menten" needs
        x >= 0, and "logarithmic" x > 0.

        A function is called as by `scipy.optimize.curve_fit`: x is 1-D for one column, else X.T.
    p0 : array of shape (n_params,), optional
        The start. For a function the default is all ones, as many as its signature names.
    bounds : (low, high), optional
        Each is a number, or has one for each parameter. Bounds on a "gaussian" choose among its
        peaks. If an exponential's `a` lies beyond float64, only its sign can be bounded.
    max_nfev : int, default=5000
        The most trial steps from each start. A fit that needs more warns.

    Attributes
    ----------
    params_ : ndarray of shape (n_params,)
        In the order of the function's arguments.
    origin_ : float
    shifted_params_ : ndarray of shape (n_params,)
        The same curve as a function of x - `origin_`, which `predict` uses. The origin is zero but
        for an exponential, whose `a` can lie beyond float64 when x holds years or timestamps. Its
        origin is the end of x at which it is largest. If `a` is out of range, the fit warns, and
        `params_` has zero or infinity for it.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    References
    ----------
    M. A. Branch, T. F. Coleman and Y. Li, "A subspace, interior, and conjugate gradient method for
    large-scale bound-constrained minimization problems", SIAM Journal on Scientific Computing 21,
    1999.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.curves import CurveRegressor
    >>> x = np.arange(1.0, 9.0)
    >>> CurveRegressor("michaelis_menten").fit(x, 5 * x / (2 + x)).params_.round(3)
    array([5., 2.])
    """

    def __init__(
        self,
        model: str | Callable[..., Any],
        p0: Any = None,
        bounds: Any = None,
        *,
        max_nfev: int = 5000,
    ) -> None:
        self.model = model
        self.p0 = p0
        self.bounds = bounds
        self.max_nfev = max_nfev

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit the parameters.

        Parameters
        ----------
        X : array of shape (n_samples, n_features) or (n_samples,)
            The named curves take one column.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        count, max_nfev = len(self._names()), _checks.integer("max_nfev", self.max_nfev, 1)
        bounds = self._checked_bounds(count)
        x, y, weights = self._training_points(X, y, sample_weight)
        require_distinct(x, count, f"A curve of {count} parameter(s)")
        found = self._starts(x, y, weights, bounds)
        self.origin_ = found[0].origin
        function = self._function_of_params(x)
        with np.errstate(all="ignore"):
            starts = [start for start, _ in found if np.isfinite(function(start)).all()]
        if not starts:
            raise ValueError("The model is not finite at its start: give another p0.")
        # From a start that may be far off, each shape of trust region has curves that defeat it.
        is_guess = self.p0 is not None or callable(self.model)
        shapes = (True, False) if is_guess else (True,)
        fits = [
            fit_curve(function, y, weights, start, bounds, by_jacobian, max_nfev)
            for start in starts
            for by_jacobian in shapes
        ]
        best = min(fits, key=lambda found: found.error * (1 + TIE * (not found.converged)))
        if not best.converged:
            warn_unconverged(f"The curve did not converge in {max_nfev} steps: try another p0.")
        elif is_guess and len(
            ineffective := ineffective_parameters(function, y, starts[0], best, bounds)
        ):
            names = ", ".join(self._names()[j] for j in ineffective)
            warn_unconverged(
                f"The curve ended where it does not depend on {names}: try another p0."
            )
        self.shifted_params_ = params = best.params
        if self.model == "gaussian" and -params[2] <= bounds[1][2]:
            params[2] = abs(params[2])
        self.params_ = self._unshifted_params()
        if self.origin_ and params[0] and not np.finfo(float).tiny < abs(self.params_[0]) < np.inf:
            warn(
                f"The `a` of a exp(b x) is beyond float64, and params_ has {self.params_[0]:g} for "
                f"it. Predictions are right: they use {params[0]:.6g} exp(b (x - origin_))."
            )
        return self

    def predict(self, X: Matrix) -> Array:
        """Evaluate the curve.

        Parameters
        ----------
        X : array of shape (n_samples, n_features) or (n_samples,)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        x = self._new_points(X)
        return self._function_of_params(x)(self.shifted_params_)

    def _migrate(self, version: int) -> None:
        super()._migrate(version)
        if version < 2 and hasattr(self, "params_"):
            self.origin_, self.shifted_params_ = 0.0, self.params_.copy()

    def _check_state(self) -> None:
        _checks.array("shifted_params_", self.shifted_params_, (len(self._names()),))
        if _checks.real("origin_", self.origin_) and self.model != "exponential":
            raise ValueError("origin_ must be zero for this curve.")
        params = self._unshifted_params()
        if np.shape(self.params_) != params.shape or not np.allclose(self.params_, params, atol=0):
            raise ValueError("params_ and shifted_params_ must describe the same curve.")

    def _unshifted_params(self) -> Array:
        params = self.shifted_params_
        return moved_exponential(params, -self.origin_) if self.origin_ else params.copy()

    def _abscissa(self, X: Array) -> Array:
        x = super()._abscissa(X) if X.shape[1] == 1 or not callable(self.model) else X.T
        x = _checks.array("X", x, x.shape).view()
        x.flags.writeable = False  # the user's function sees it
        return x

    def _function(self) -> Callable[..., Any]:
        if callable(self.model):
            return self.model
        return MODELS[_checks.choice("model", self.model, MODELS)].function

    def _function_of_params(self, x: Array) -> Function:
        """Return the curve at x, as a function of the parameters about `origin_`."""
        function, shape = self._function(), x.shape[-1:]
        x = x - self.origin_ if self.origin_ else x

        def values(params: Array) -> Array:
            found = np.asarray(function(x, *params))
            if found.shape not in (shape, ()) or found.dtype.kind not in "biuf":
                raise ValueError(
                    f"The model must return a real number for each of {shape[0]} rows; "
                    f"got {found.dtype} of shape {found.shape}."
                )
            return np.full(shape, found, float)

        return values

    def _names(self) -> list[str]:
        """Return the parameters' names, from the function's signature where it has them."""
        function = self._function()
        try:
            arguments = list(inspect.signature(function).parameters.values())[1:]
        except ValueError:  # a compiled function has no signature
            arguments = []
        named = [each.name for each in arguments if each.kind < inspect.Parameter.VAR_POSITIONAL]
        if self.p0 is None:
            if not named:
                raise InvalidParameterError("Give p0: the model names no parameters after x.")
            return named
        length = None if callable(self.model) else len(named)
        count = len(_checks.array("p0", np.atleast_1d(self.p0), (length,)))
        if count == 0:
            raise InvalidParameterError("p0 must not be empty.")
        return named[:count] + [f"p{j}" for j in range(len(named), count)]

    def _checked_bounds(self, count: int) -> Bounds:
        given: Any = (-np.inf, np.inf) if self.bounds is None else self.bounds
        try:
            ends = (given.lb, given.ub) if hasattr(given, "lb") else given
            low, high = (np.broadcast_to(np.asarray(end, float), count) for end in ends)
        except (TypeError, ValueError) as error:
            message = f"bounds must be (low, high), each a number or {count} numbers."
            raise InvalidParameterError(message) from error
        if not (low < high).all():
            raise InvalidParameterError("Each of the low bounds must be below its high one.")
        return low, high

    def _starts(self, x: Array, y: Array, weights: Array, bounds: Bounds) -> list[Start]:
        """Return the starts, which lie within the bounds and all have the same origin."""
        low, high = bounds
        if self.p0 is not None:
            starts = [Start(np.atleast_1d(np.asarray(self.p0, float)))]
            if (starts[0].params < low).any() or (starts[0].params > high).any():
                raise InvalidParameterError("p0 must lie within the bounds.")
        elif callable(self.model):
            starts = [Start(np.ones(len(low)))]
        else:
            points = distinct_points(x, y, weights / weights.max())
            starts = MODELS[self.model].starts(points, bounds)
        if self.model == "exponential":
            starts = [_exponential_start(starts[0], x, bounds)]
        return [Start(params.clip(low, high), origin) for params, origin in starts]

    def _linearise(self, X: Matrix) -> Linearisation:
        function, params = self._function_of_params(self._new_points(X)), self.shifted_params_
        bounds, fitted = self._checked_bounds(len(params)), function(params)
        columns, conversion = jacobian(function, params, bounds), None
        room = np.minimum(params - bounds[0], bounds[1] - params)
        if (room * np.abs(columns).max(0).clip(1e-300) < ON_BOUND * np.ptp(fitted)).any():
            raise ValueError("A parameter lies on its bound, where its estimate is not normal.")
        if self.origin_:
            factor = moved_exponential(np.array([1, params[1]]), -self.origin_)[0]
            conversion = np.array([[factor, -self.origin_ * float(self.params_[0])], [0, 1]])
        return Linearisation(self._names(), self.params_, fitted, columns, False, conversion)


def _exponential_start(start: Start, x: Array, bounds: Bounds) -> Start:
    """Return the same curve about its larger end, or about zero if the size of `a` is bounded."""
    if not np.isin([abs(side[0]) for side in bounds], [0, np.inf]).all():
        params = moved_exponential(start.params, -start.origin)
        if start.params[0] and not np.finfo(float).tiny < abs(params[0]) < np.inf:
            raise ValueError(
                "a exp(b x) needs an `a` beyond float64, so only its sign can be bounded. Drop "
                "its other bounds, or subtract an origin from x."
            )
        return Start(params)
    origin = float(x.max() if start.params[1] > 0 else x.min())
    return Start(moved_exponential(start.params, origin - start.origin), origin)
