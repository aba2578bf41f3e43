"""Polynomial regression in Newton's basis, on nodes that are rows of x in Leja's order.

Each basis polynomial is zero at the nodes before it and largest at its own. So the columns stay far
from dependent however x is spread, where a basis for its range fails on a cluster and an outlier.
"""

from fractions import Fraction
from typing import Any, Self

import numpy as np

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve, Linearisation, require_distinct
from fastml.solvers.linear import fit_least_squares

MAX_FLOAT = Fraction(float(np.finfo(float).max))
MAX_DEGREE = 200  # the exact conversion to powers then takes a second, and grows with the cube


class PolynomialRegressor(Curve):
    """The least-squares polynomial in one column.

    The fit uses Newton's basis on nodes chosen from x, which stays well conditioned on clustered
    or skewed x, and holds an n_samples x degree array. It is converted to powers in exact
    arithmetic.

    Parameters
    ----------
    degree : int, default=2
        At most 200, and less than the number of distinct values of x.

    Attributes
    ----------
    intercept_ : float
    coef_ : ndarray of shape (degree,)
        The coefficients of x, x^2, ... in the units of X. Far from the origin, a sum of these
        terms cancels: `predict` uses the next three attributes instead.
    newton_ : ndarray of shape (degree + 1,)
        The coefficients of p[0] = 1 and p[k + 1] = p[k] (x - nodes_[k]) / scales_[k].
    nodes_, scales_ : ndarray of shape (degree,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had a column name.

    References
    ----------
    L. Reichel, "Newton interpolation at Leja points", BIT 30, 1990.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.curves import PolynomialRegressor
    >>> x = np.arange(5.0)
    >>> PolynomialRegressor(degree=2).fit(x, 1 + 2 * x + 3 * x**2).coef_.round(3)
    array([2., 3.])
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
        degree = _checks.integer("degree", self.degree, 0, MAX_DEGREE)
        x, y, weights = self._training_points(X, y, sample_weight)
        require_distinct(x, degree + 1, f"A polynomial of degree {degree}")
        _checks.check_memory(f"{degree} powers of {len(x):,} rows", 8 * len(x) * (degree + 1))
        self.nodes_, self.scales_ = _leja_nodes(x, degree)
        fit = fit_least_squares(self._basis(x), y, sample_weight=weights)
        self.newton_ = np.append(fit.intercept, fit.coef[1:])
        powers = _rounded(self._conversion() @ [Fraction(c) for c in self.newton_])
        self.intercept_, self.coef_ = float(powers[0]), powers[1:]
        return self

    def predict(self, X: Matrix) -> Array:
        """Evaluate the polynomial.

        Parameters
        ----------
        X : array of shape (n_samples, 1) or (n_samples,)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        x = self._new_points(X)
        values = np.full(len(x), self.newton_[-1])
        for k in reversed(range(len(self.nodes_))):
            values = self.newton_[k] + values * ((x - self.nodes_[k]) / self.scales_[k])
        return values

    def _check_state(self) -> None:
        degree = len(_checks.array("nodes_", self.nodes_, (None,)))
        _checks.array("newton_", self.newton_, (degree + 1,))
        if not _checks.array("scales_", self.scales_, (degree,)).all():
            raise ValueError("scales_ must not be zero.")
        if np.shape(np.append(self.intercept_, self.coef_)) != (degree + 1,):
            raise ValueError(f"coef_ must have {degree} entries.")

    def _basis(self, x: Array) -> Array:
        basis = np.ones((len(x), len(self.nodes_) + 1), order="F")
        for k, (node, scale) in enumerate(zip(self.nodes_, self.scales_, strict=True)):
            basis[:, k + 1] = basis[:, k] * ((x - node) / scale)
        return basis

    def _conversion(self) -> Array:
        """Return exact fractions whose column k is basis polynomial k by rising powers of x."""
        basis = np.zeros((len(self.newton_),) * 2, object)
        basis[0, 0] = Fraction(1)
        for k, (node, scale) in enumerate(zip(self.nodes_, self.scales_, strict=True)):
            basis[k + 1] = (np.roll(basis[k], 1) - Fraction(node) * basis[k]) / Fraction(scale)
        return basis.T

    def _linearise(self, X: Matrix) -> Linearisation:
        degree, name = len(self.coef_), getattr(self, "feature_names_in_", ["x"])[0]
        columns = self._basis(self._new_points(X))[:, 1:]
        names = ["intercept", name, *(f"{name}^{power}" for power in range(2, degree + 1))]
        estimate, conversion = np.append(self.intercept_, self.coef_), _rounded(self._conversion())
        return Linearisation(
            names[: degree + 1], estimate, self.predict(X), columns, True, conversion
        )


def _leja_nodes(x: Array, count: int) -> tuple[Array, Array]:
    """Return the nodes, and the powers of two that bring each basis polynomial's peak near one."""
    nodes, scales, heights, peak = np.empty(count), np.empty(count), np.ones(len(x)), x.argmin()
    for k in range(count):
        nodes[k] = x[peak]
        heights *= np.abs(x - nodes[k])
        peak = heights.argmax()
        scales[k] = 2.0 ** (np.frexp(heights[peak])[1] - 1)
        heights /= scales[k]
    return nodes, scales


def _rounded(fractions: Array) -> Array:
    """Return the nearest floats, or infinities for fractions beyond the range of float64."""
    too_large = np.abs(fractions) > MAX_FLOAT
    signs = np.where(fractions > 0, np.inf, -np.inf)
    return np.where(too_large, signs, fractions).astype(float)
