"""Continuous piecewise linear regression."""

from typing import Any, Self

import numpy as np

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve, Linearisation, require_distinct
from fastml.exceptions import InvalidParameterError
from fastml.solvers.curves import distinct_points, find_breakpoints, knot_values, knots_of

MAX_SEGMENTS = 50  # a search for this many takes minutes, and grows faster than their cube
MAX_BREAKPOINTS = 4000  # fixed ones, whose equations are solved as a dense matrix


class PiecewiseLinearRegressor(Curve):
    """Straight segments that meet, fitted by least squares to one column.

    Parameters
    ----------
    n_segments : int, optional
        How many segments to find the breakpoints for. The default is two, and the most is 50.
    breakpoints : array, optional
        Up to 4,000 fixed breakpoints instead, which must lie inside the range of x.

    Attributes
    ----------
    breakpoints_ : ndarray of shape (n_segments - 1,)
    slopes_, intercepts_ : ndarray of shape (n_segments,)
        The slope and intercept of each segment. The outer segments extend without end.
    knots_, values_ : ndarray of shape (n_segments + 1,)
        The least x, the breakpoints and the greatest x, and the curve's values there.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had a column name.

    References
    ----------
    D. J. Hudson, "Fitting segmented curves whose join points have to be estimated", Journal of the
    American Statistical Association 61, 1966.

    V. M. R. Muggeo, "Estimating regression models with unknown break-points", Statistics in
    Medicine 22, 2003.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.curves import PiecewiseLinearRegressor
    >>> x = np.arange(10.0)
    >>> model = PiecewiseLinearRegressor().fit(x, abs(x - 3.5))
    >>> model.breakpoints_.round(3), model.slopes_.round(3)
    (array([3.5]), array([-1.,  1.]))
    """

    def __init__(self, n_segments: int | None = None, breakpoints: Any = None) -> None:
        self.n_segments = n_segments
        self.breakpoints = breakpoints

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit the segments.

        Parameters
        ----------
        X : array of shape (n_samples, 1) or (n_samples,)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        n_segments, breakpoints = self._checked_layout()
        x, y, weights = self._training_points(X, y, sample_weight)
        require_distinct(x, n_segments + 1, f"A line of {n_segments} segment(s)")
        level = np.partition(y, len(y) // 2)[len(y) // 2]  # an outlier would round the others away
        spread = np.abs(y - level).max() or 1.0
        points = distinct_points(x, (y - level) / spread, weights / weights.max())
        if breakpoints is None:
            _checks.check_memory("The search for breakpoints", 32 * len(points.x) * n_segments)
            unit = 2.0 ** np.frexp(np.ptp(x))[1]  # a power of two, so that scaling is exact
            breakpoints = unit * find_breakpoints(
                points._replace(x=points.x / unit), n_segments - 1
            )
        knots = knots_of(points, breakpoints)
        if (np.diff(knots) <= 0).any():
            raise ValueError("breakpoints must be distinct, and lie inside the range of x.")
        values, rank = knot_values(points, knots)
        if rank < len(knots):
            raise ValueError("Too few values of x lie between the breakpoints to fix each segment.")
        self.breakpoints_, self.knots_, self.values_ = breakpoints, knots, level + spread * values
        self.slopes_ = spread * np.diff(values) / np.diff(knots)
        self.intercepts_ = self.values_[:-1] - self.slopes_ * knots[:-1]
        return self

    def predict(self, X: Matrix) -> Array:
        """Evaluate the curve.

        Parameters
        ----------
        X : array of shape (n_samples, 1) or (n_samples,)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        x = self._new_points(X)
        segment = np.searchsorted(self.breakpoints_, x)
        return np.asarray(
            self.values_[segment] + self.slopes_[segment] * (x - self.knots_[segment])
        )

    def _check_state(self) -> None:
        count = len(_checks.array("slopes_", self.slopes_, (None,)))
        _checks.array("intercepts_", self.intercepts_, (count,))
        _checks.array("values_", self.values_, (count + 1,))
        knots = _checks.array("knots_", self.knots_, (count + 1,))
        if (np.diff(knots) <= 0).any() or not np.array_equal(self.breakpoints_, knots[1:-1]):
            raise ValueError("knots_ must rise, and the inner ones must be breakpoints_.")

    def _checked_layout(self) -> tuple[int, Array | None]:
        """Return the number of segments, and their breakpoints unless those are to be found."""
        count = (
            None if self.n_segments is None else _checks.integer("n_segments", self.n_segments, 1)
        )
        if self.breakpoints is None:
            if count is not None and count > MAX_SEGMENTS:
                raise InvalidParameterError(
                    f"Breakpoints are found for up to {MAX_SEGMENTS} segments; got "
                    f"n_segments={count}. Give fixed breakpoints instead."
                )
            return count or 2, np.empty(0) if count == 1 else None
        breakpoints = np.sort(
            _checks.array("breakpoints", np.atleast_1d(self.breakpoints), (None,))
        )
        if len(breakpoints) > MAX_BREAKPOINTS:
            raise InvalidParameterError(
                f"breakpoints may hold up to {MAX_BREAKPOINTS:,} values; got {len(breakpoints):,}."
            )
        if count not in (None, len(breakpoints) + 1):
            raise InvalidParameterError(
                f"n_segments={count} contradicts the {len(breakpoints)} breakpoints: give only one."
            )
        return len(breakpoints) + 1, breakpoints

    def _linearise(self, X: Matrix) -> Linearisation:
        x, at = self._new_points(X)[:, None], self.breakpoints_
        columns = x.clip(np.append(-np.inf, at), np.append(at, np.inf)) - np.append(0, at)
        names = ["intercept", *(f"slope_{k + 1}" for k in range(len(self.slopes_)))]
        estimate = np.append(self.intercepts_[0], self.slopes_)
        if self.breakpoints is not None:
            return Linearisation(names, estimate, self.predict(X), columns, True)
        names += [f"breakpoint_{k + 1}" for k in range(len(at))]
        columns = np.hstack([columns, -np.diff(self.slopes_) * (x > at)])
        return Linearisation(
            names, np.append(estimate, at), self.predict(X), columns, True, None, False
        )
