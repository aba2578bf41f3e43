"""Polynomial regression in Chebyshev's basis, whose columns stay far from dependent."""

from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.polynomial import chebyshev

from fastml import _checks
from fastml._estimator import atomic
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve, Tangent, require_distinct
from fastml.solvers.least_squares import fit_least_squares

LARGEST = Fraction(float(np.finfo(float).max))


class PolynomialRegressor(Curve):
    """The least-squares polynomial in one column.

    Parameters
    ----------
    degree : int, default=2

    Attributes
    ----------
    intercept_ : float
    coef_ : ndarray of shape (degree,)
        The coefficients of x, x^2, ... in the units of X. Far from the origin, a sum of these
        terms cancels: `predict` uses the next three attributes instead.
    chebyshev_ : ndarray of shape (degree + 1,)
        The coefficients of Chebyshev's polynomials in (x - centre_) / half_width_.
    centre_, half_width_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had a column name.
    """

    def __init__(self, degree: int = 2) -> None:
        self.degree = degree

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit the polynomial.

        Parameters
        ----------
        X : array of shape (n_samples, 1) or (n_samples,)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        degree = _checks.integer("degree", self.degree, 0)
        x, y, weights = self._training_points(X, y, sample_weight)
        require_distinct(x, degree + 1, f"A polynomial of degree {degree}")
        low, high = float(x.min()) / 2, float(x.max()) / 2
        self.centre_, self.half_width_ = low + high, high - low or 1.0
        fit = fit_least_squares(
            chebyshev.chebvander(self._scaled(x), degree), y, sample_weight=weights
        )
        self.chebyshev_ = np.append(fit.intercept, fit.coef[1:])
        powers = _rounded(self._conversion() @ [Fraction(c) for c in self.chebyshev_])
        self.intercept_, self.coef_ = float(powers[0]), powers[1:]
        return self

    def predict(self, X: Matrix) -> Array:
        """The polynomial at each row of X, which has shape (n_samples, 1) or (n_samples,)."""
        x = self._new_points(X)
        return np.asarray(chebyshev.chebval(self._scaled(x), self.chebyshev_))

    def _scaled(self, x: Array) -> Array:
        return (x - self.centre_) / self.half_width_

    def _conversion(self) -> Array:
        """Column k holds the k-th basis polynomial by rising powers of x, as exact fractions."""
        size = len(self.chebyshev_)
        centre, half_width = Fraction(self.centre_), Fraction(self.half_width_)
        basis = np.zeros((size, size), object)
        basis[0, 0] = Fraction(1)
        for k in range(1, size):
            times_scaled = (np.roll(basis[k - 1], 1) - centre * basis[k - 1]) / half_width
            basis[k] = times_scaled if k == 1 else 2 * times_scaled - basis[k - 2]
        return basis.T

    def _tangent(self, X: Matrix) -> Tangent:
        degree, name = len(self.coef_), getattr(self, "feature_names_in_", ["x"])[0]
        columns = chebyshev.chebvander(self._scaled(self._new_points(X)), degree)[:, 1:]
        names = ["intercept", name, *(f"{name}^{power}" for power in range(2, degree + 1))]
        estimate, conversion = np.append(self.intercept_, self.coef_), _rounded(self._conversion())
        return Tangent(names[: degree + 1], estimate, self.predict(X), columns, True, conversion)


def _rounded(fractions: Array) -> Array:
    """The nearest floats, which are infinite beyond their range."""
    too_large = np.abs(fractions) > LARGEST
    signs = np.where(fractions > 0, np.inf, -np.inf)
    return np.where(too_large, signs, fractions).astype(float)
