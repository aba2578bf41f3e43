"""Standard errors, tests and confidence intervals for fitted coefficients and curves."""

from fastml.inference._band import Band, confidence_band
from fastml.inference._coefficients import coefficient_table
from fastml.inference._table import CoefficientTable, JointTest

__all__ = ["Band", "CoefficientTable", "JointTest", "coefficient_table", "confidence_band"]
