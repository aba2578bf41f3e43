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
    """A model's coefficients with their standard errors, tests and confidence intervals.

    Each array has an entry for each of `names`, with the intercept first.

    Attributes
    ----------
    names : list of str
    estimate, std_error : ndarray
    statistic, p_value : ndarray
        Of the two-sided test that the coefficient is zero. NaN if the fit is exact.
    low, high : ndarray
        The ends of the confidence interval.
    confidence : float
    degrees_of_freedom : float
        Those of Student's t; infinite for a logistic model, whose statistic is normal.
    odds_ratio, odds_low, odds_high : ndarray or None
        For a logistic model, the exponentials of `estimate`, `low` and `high`.
    odds_of : list or None
        For a logistic model, the class whose odds each row describes.
    odds_against : label or None
        The class that they are the odds against, which is the first of the model's `classes_`.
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
    odds_of: list[Any] | None = None
    odds_against: Any = None

    def to_frame(self) -> Any:
        """Convert the table to a pandas DataFrame, which needs pandas.

        Returns
        -------
        pandas.DataFrame
            It is indexed by name. For a logistic model it ends with `odds_of` and `odds_against`.
        """
        import pandas

        frame = pandas.DataFrame(self._columns(), index=self.names)
        if self.odds_of is None:
            return frame
        return frame.assign(odds_of=self.odds_of, odds_against=self.odds_against)

    def __repr__(self) -> str:
        columns = self._columns()
        cells = [["", *columns]]
        for name, *values in zip(self.names, *columns.values(), strict=True):
            cells.append([printable(name), *(f"{value:.5g}" for value in values)])
        dof = self.degrees_of_freedom
        distribution = "z tests" if np.isinf(dof) else f"t tests on {dof:g} degrees of freedom"
        lines = [as_text(cells), f"{100 * self.confidence:g}% intervals; {distribution}"]
        if self.odds_of is not None:
            outcomes = ", ".join(map(repr, dict.fromkeys(self.odds_of)))
            each = "each of " if len(set(self.odds_of)) > 1 else ""
            lines.append(f"Odds of {each}{outcomes} against {self.odds_against!r}")
        if not self.std_error.any():
            lines.append("The fit is exact but for rounding, so there is no noise to test against.")
        return "\n".join(lines)

    def _columns(self) -> dict[str, Array]:
        titles = COLUMNS if self.odds_ratio is None else COLUMNS + ODDS_COLUMNS
        return {title: getattr(self, title) for title in titles}
