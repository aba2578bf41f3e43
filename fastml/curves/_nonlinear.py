"""Regression on a curve that is not linear in its parameters."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml import _checks
from fastml._estimator import atomic
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve, Tangent, require_distinct
from fastml.curves._models import MODELS
from fastml.exceptions import InvalidParameterError, warn_unconverged
from fastml.solvers.breakpoints import distinct_points
from fastml.solvers.nonlinear import Bounds, Function, descend, idle_parameters, jacobian

ON_BOUND = 1e-8  # of the fitted range; the solver keeps just inside the bounds
TIE = 1e-9  # errors this close are equal, and the descent that converged wins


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

        A function is called as by `scipy.optimize.curve_fit`: x is 1-D for one column, else X.T.
    p0 : array of shape (n_params,), optional
        The start. For a function the default is all ones, as many as its signature names.
    bounds : (low, high), optional
        Each is a number, or has one for each parameter.
    max_nfev : int, default=5000
        The most trial steps from each start. A fit that needs more warns.

    Attributes
    ----------
    params_ : ndarray of shape (n_params,)
        In the order of the function's arguments.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.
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
        function, starts = self._function_of_params(x), self._starts(x, y, weights, bounds)
        with np.errstate(all="ignore"):
            starts = [start for start in starts if np.isfinite(function(start)).all()]
        if not starts:
            raise ValueError("The model is not finite at its start: give another p0.")
        # From a start that may be far off, each shape of trust region has curves that defeat it.
        is_guess = self.p0 is not None or callable(self.model)
        shapes = (True, False) if is_guess else (True,)
        descents = [
            descend(function, y, weights, start, bounds, by_jacobian, max_nfev)
            for start in starts
            for by_jacobian in shapes
        ]
        best = min(descents, key=lambda found: found.error * (1 + TIE * (not found.converged)))
        if not best.converged:
            warn_unconverged(f"The curve did not converge in {max_nfev} steps: try another p0.")
        elif is_guess and len(idle := idle_parameters(function, y, starts[0], best, bounds)):
            names = ", ".join(self._names()[j] for j in idle)
            warn_unconverged(
                f"The curve ended where it does not depend on {names}: try another p0."
            )
        self.params_ = best.params
        if self.model == "gaussian" and -self.params_[2] <= bounds[1][2]:
            self.params_[2] = abs(self.params_[2])
        return self

    def predict(self, X: Matrix) -> Array:
        """The curve at each row of X."""
        x = self._new_points(X)
        return self._function_of_params(x)(self.params_)

    def _check_state(self) -> None:
        _checks.array("params_", self.params_, (len(self._names()),))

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
        function, shape = self._function(), x.shape[-1:]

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
        """Those of the parameters, from the function's signature where it has them."""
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

    def _starts(self, x: Array, y: Array, weights: Array, bounds: Bounds) -> list[Array]:
        low, high = bounds
        if self.p0 is not None:
            start = np.atleast_1d(np.asarray(self.p0, float))
            if (start < low).any() or (start > high).any():
                raise InvalidParameterError("p0 must lie within the bounds.")
            return [start]
        if callable(self.model):
            return [np.ones(len(low)).clip(low, high)]
        starts = MODELS[self.model].starts(distinct_points(x, y, weights / weights.max()), bounds)
        return [start.clip(low, high) for start in starts]

    def _tangent(self, X: Matrix) -> Tangent:
        function, params = self._function_of_params(self._new_points(X)), self.params_
        bounds, fitted = self._checked_bounds(len(params)), function(params)
        columns = jacobian(function, params, bounds)
        room = np.minimum(params - bounds[0], bounds[1] - params)
        if (room * np.abs(columns).max(0).clip(1e-300) < ON_BOUND * np.ptp(fitted)).any():
            raise ValueError("A parameter lies on its bound, where its estimate is not normal.")
        return Tangent(self._names(), params, fitted, columns, False)
