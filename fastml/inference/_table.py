"""The table of coefficients, as text and as a frame."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from fastml._typing import Array
from fastml.inference._terms import Term
from fastml.metrics._cells import Cells, as_text, format_count, format_p_value, printable

COLUMNS = "estimate", "std_error", "statistic", "p_value", "low", "high"
ODDS_COLUMNS = "odds_ratio", "odds_low", "odds_high"
RATE_COLUMNS = "rate_ratio", "rate_low", "rate_high"
LINE_WIDTH = 100
MIN_SINGULAR_VALUE = 1e-7  # of a root of the correlations; a sandwich's is known to about 1e-8


class JointTest(NamedTuple):
    """Wald's test that several coefficients are all zero.

    Attributes
    ----------
    statistic : float
        The chi-squared statistic. If the table has t tests, it is divided by `degrees_of_freedom`
        and referred to the F distribution. It is NaN if there are too few groups for the test.
    degrees_of_freedom : int
        The number of coefficients.
    p_value : float
    """

    statistic: float
    degrees_of_freedom: int
    p_value: float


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
        Those of Student's t; infinite where the statistic is normal.
    odds_ratio, odds_low, odds_high : ndarray or None
        For a logistic model, the exponentials of `estimate`, `low` and `high`.
    odds_of : list or None
        For a logistic model, the class whose odds each row describes.
    odds_against : label or None
        The class that they are the odds against.
    rate_ratio, rate_low, rate_high : ndarray or None
        For a Poisson model, the exponentials of `estimate`, `low` and `high`.
    covariance_type : {"model", "robust", "cluster"}
    n_samples : int
        The number of rows that have weight.
    n_events : float or None
        The unweighted number of rows in the classes of `odds_of`, or the sum of the counts.
    n_groups : int or None
    log_likelihood : float
        The weighted sum over the rows. For least squares it is that of normal errors.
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
    rate_ratio: Array | None = None
    rate_low: Array | None = None
    rate_high: Array | None = None
    covariance_type: str = "model"
    n_samples: int = 0
    n_events: float | None = None
    n_groups: int | None = None
    log_likelihood: float = np.nan
    _terms: list[Term] = field(kw_only=True)
    _root: Array | None = field(kw_only=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also open a table of release 0.1.0, which kept no terms and no covariance."""
        vars(self).update({"_terms": list(map(Term, state["names"])), "_root": None} | state)

    @property
    def covariance(self) -> Array:
        """The covariance matrix of the estimates."""
        root = self._covariance_root()
        return np.asarray(root @ root.T)

    @property
    def units(self) -> Array:
        """The change of the original column that each row is for: 1, unless a scaler changed it."""
        return np.array([term.unit for term in self._terms])

    @property
    def joint_tests(self) -> dict[str, JointTest]:
        """The test of each column that a pipeline encodes as indicators or splines, by its name."""
        rows: dict[str, list[int]] = {}
        for row, term in enumerate(self._terms):
            if term.factor is not None:
                rows.setdefault(term.factor, []).append(row)
        return {factor: self._test(own) for factor, own in rows.items()}

    def joint_test(self, names: Iterable[str]) -> JointTest:
        """Test that several coefficients are all zero.

        Parameters
        ----------
        names : list of str
            Some of the table's `names`, such as the indicators of one factor.

        Returns
        -------
        JointTest
        """
        return self._test(self._rows(names))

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
        if len(columns) > len(COLUMNS):  # the ratio's interval stands for that of the estimate
            del columns["low"], columns["high"]
        cells = [["", *columns]]
        for row, label in enumerate(self._labels()):
            cells.append([label, *(_format(name, each[row]) for name, each in columns.items())])
        lines = [_as_narrow_text(cells)]
        if tests := self.joint_tests:
            references = {term.factor: term.reference for term in self._terms}
            law = "chi2" if np.isinf(self.degrees_of_freedom) else "F"
            cells = [["joint test", law, "df", "p_value"]]
            for factor, (statistic, df, p_value) in tests.items():
                against = "" if references[factor] is None else f" (against {references[factor]})"
                name = printable(factor + against)
                cells.append([name, f"{statistic:.2f}", str(df), format_p_value(p_value)])
            lines += ["", _as_narrow_text(cells), ""]
        return "\n".join([*lines, *(textwrap.fill(note, LINE_WIDTH) for note in self._notes())])

    def _covariance_root(self) -> Array:
        if self._root is None:
            raise AttributeError("fastml 0.1.0 stored no covariance. Compute this table again.")
        return self._root

    def _rows(self, names: Iterable[str]) -> list[int]:
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        if (unknown := [name for name in names if name not in self.names]) or not names:
            raise ValueError(f"names must list rows of the table; got {unknown}.")
        return [self.names.index(name) for name in names]

    def _labels(self) -> list[str]:
        """Return the names, with the unit of each column that a scaler changed."""
        return [
            printable(term.name) + f" (per {term.unit:.3g})" * bool(term.unit != 1)
            for term in self._terms
        ]

    def _notes(self) -> list[str]:
        dof = self.degrees_of_freedom
        tests = "z tests" if np.isinf(dof) else f"t tests on {dof:g} degrees of freedom"
        errors = {
            "robust": "; robust errors",
            "cluster": f"; errors clustered by {self.n_groups} groups",
        }
        events = "" if self.n_events is None else f", {format_count(self.n_events)} events"
        notes = [
            f"{100 * self.confidence:g}% intervals; {tests}{errors.get(self.covariance_type, '')}"
        ]
        if self.n_samples:
            notes.append(f"{self.n_samples} rows{events}; log-likelihood {self.log_likelihood:.2f}")
        if self.odds_of is not None:
            outcomes = ", ".join(map(repr, dict.fromkeys(self.odds_of)))
            each = "each of " if len(set(self.odds_of)) > 1 else ""
            notes.append(f"Odds of {each}{outcomes} against {self.odds_against!r}")
        if not self.std_error.any():
            notes.append("The fit is exact but for rounding, so there is no noise to test against.")
        return notes

    def _columns(self) -> dict[str, Array]:
        columns = {title: getattr(self, title) for title in COLUMNS + ODDS_COLUMNS + RATE_COLUMNS}
        return {title: values for title, values in columns.items() if values is not None}

    def _test(self, rows: list[int]) -> JointTest:
        df, dof = len(rows), self.degrees_of_freedom
        if np.isnan(self.statistic[rows]).any():
            return JointTest(np.nan, df, np.nan)
        root = self._covariance_root()[rows] / self.std_error[rows, None]
        whitened, _, rank, _ = linalg.lstsq(root, self.statistic[rows], cond=MIN_SINGULAR_VALUE)
        is_singular = rank < df or (self.n_groups is not None and df > dof)
        chi2 = np.nan if is_singular else float(whitened @ whitened)
        if np.isinf(dof):
            return JointTest(chi2, df, float(stats.chi2.sf(chi2, df)))
        return JointTest(chi2 / df, df, float(stats.f.sf(chi2 / df, df, dof)))


def _format(title: str, value: float) -> str:
    if title == "p_value":
        return format_p_value(value)
    if title == "statistic" and abs(value) < 1e4:
        return f"{value:.2f}"
    return f"{value:.4g}" if title in ODDS_COLUMNS + RATE_COLUMNS else f"{value:.5g}"


def _as_narrow_text(cells: Cells) -> str:
    """Return a table as text, with a name that leaves no room for its row on lines above it."""
    room = LINE_WIDTH - len(as_text([["", *row[1:]] for row in cells]).partition("\n")[0])
    fitting = as_text([[name if len(name) <= room else "", *row] for name, *row in cells])
    return "\n".join(
        line if len(name) <= room else f"{textwrap.fill(name, LINE_WIDTH)}\n{line}"
        for (name, *_), line in zip(cells, fitting.split("\n"), strict=True)
    )
