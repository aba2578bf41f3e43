"""Curves fitted by least squares: polynomials, broken lines and non-linear models."""

from fastml.curves._nonlinear import CurveRegressor
from fastml.curves._piecewise import PiecewiseLinearRegressor
from fastml.curves._polynomial import PolynomialRegressor

__all__ = ["CurveRegressor", "PiecewiseLinearRegressor", "PolynomialRegressor"]
