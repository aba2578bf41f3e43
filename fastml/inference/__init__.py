"""Standard errors, tests and confidence intervals for fitted coefficients."""

from fastml.inference._coefficients import coefficient_table
from fastml.inference._table import CoefficientTable

__all__ = ["CoefficientTable", "coefficient_table"]
