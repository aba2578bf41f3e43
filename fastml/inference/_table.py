"""The table of coefficients, as text and as a frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml._typing import Array
from fastml.metrics._cells import as_text, printable

COLUMNS = "estimate", "std_error", "statistic", "p_value", "low", "high"
ODDS_COLUMNS = "odds_ratio", "odds_low", "odds_high"


@dataclass(frozen=True, eq=False, repr=False)
class CoefficientTable:
    """Each array has an entry for each of `names`, the intercept first.

    Attributes
    ----------
    names : list of str
    estimate, std_error : ndarray
    statistic, p_value : ndarray
        Of the two-sided test that the coefficient is zero.
    low, high : ndarray
        The ends of the confidence interval.
    confidence : float
    degrees_of_freedom : float
        Those of Student's t; infinite for a logistic model, whose statistic is normal.
    odds_ratio, odds_low, odds_high : ndarray or None
        For a logistic model, the exponentials of `estimate`, `low` and `high`.
    """

    names: list[str]
    estimate: Array
    std_error: Array
    statistic: Array
    p_value: Array
    low: Array
    high: Array
    confidence: float
    degrees_of_freedom: float
    odds_ratio: Array | None = None
    odds_low: Array | None = None
    odds_high: Array | None = None

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, indexed by name."""
        import pandas

        return pandas.DataFrame(self._columns(), index=self.names)

    def __repr__(self) -> str:
        columns = self._columns()
        cells = [["", *columns]]
        for name, *values in zip(self.names, *columns.values(), strict=True):
            cells.append([printable(name), *(f"{value:.5g}" for value in values)])
        freedom = self.degrees_of_freedom
        law = "z tests" if np.isinf(freedom) else f"t tests on {freedom:g} degrees of freedom"
        return f"{as_text(cells)}\n{100 * self.confidence:g}% intervals; {law}"

    def _columns(self) -> dict[str, Array]:
        titles = COLUMNS if self.odds_ratio is None else COLUMNS + ODDS_COLUMNS
        return {title: getattr(self, title) for title in titles}
