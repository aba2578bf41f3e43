"""The forest plot of a table of coefficients."""

from collections.abc import Iterable

import numpy as np

from fastml.inference import CoefficientTable
from fastml.inference._coefficients import INTERCEPT
from fastml.plot._axes import LETTER_INCHES, Axes, axes, escape_mathtext

MAX_ROWS = 200
ROW_INCHES = 0.26
MAX_RATIO = 1e6  # the axis ends here, however wide an interval is


def forest_plot(
    table: CoefficientTable, names: Iterable[str] | None = None, *, ax: Axes = None
) -> Axes:
    """Draw odds ratios or rate ratios on a log scale, or else coefficients, with their intervals.

    Parameters
    ----------
    table : CoefficientTable
        The result of `coefficient_table`.
    names : list of str, optional
        The rows to draw, at most 200; by default all but the intercept.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure that is large enough for the text.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not isinstance(table, CoefficientTable):
        raise TypeError(f"Pass the result of coefficient_table; got {type(table).__name__}.")
    if names is None:
        rows = [i for i, name in enumerate(table.names) if name.split(": ")[-1] != INTERCEPT.name]
    else:
        rows = table._rows(names)
    if not 0 < len(rows) <= MAX_ROWS:
        raise ValueError(f"From 1 to {MAX_ROWS} rows are drawn, not {len(rows)}: choose `names`.")
    every_label = table._labels()
    labels = [escape_mathtext(every_label[row] + _against(table, row)) for row in rows]
    is_ratio = table.odds_ratio is not None or table.rate_ratio is not None
    values = np.array([table.estimate, table.low, table.high])[:, rows]
    with np.errstate(over="ignore"):
        values = np.exp(values) if is_ratio else values
    figures = ["{} ({} to {})".format(*map(_three_digits, row)) for row in values.T]
    middle, low, high = values.clip(1 / MAX_RATIO, MAX_RATIO) if is_ratio else values

    letters = max(map(len, labels)) + max(map(len, figures))
    ax = axes(ax, (3.6 + LETTER_INCHES * letters, 0.9 + ROW_INCHES * len(rows)))
    places = np.arange(len(rows))
    ax.axvline(float(is_ratio), color="0.55", linewidth=0.8)
    ax.hlines(places, low, high, color="black", linewidth=1)
    ax.plot(middle, places, "s", color="black", markersize=4)
    ax.set_yticks(places, labels)
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"{_title(table)} ({100 * table.confidence:g}% CI)")
    if is_ratio:
        _set_log_scale(ax)
    right = ax.secondary_yaxis("right")
    right.set_yticks(places, figures)
    for side in ax, right:
        side.tick_params(axis="y", length=0)
        side.spines[["top", "left", "right"]].set_visible(False)
    return ax


def _three_digits(value: float) -> str:
    return f"{value:#.3g}".removesuffix(".").replace("-", "\N{MINUS SIGN}")


def _against(table: CoefficientTable, row: int) -> str:
    reference = table._terms[row].reference
    return "" if reference is None else f" (vs {reference})"


def _title(table: CoefficientTable) -> str:
    if table.odds_ratio is None:
        return "coefficient" if table.rate_ratio is None else "rate ratio"
    if table.odds_of is None:
        return "odds ratio"
    event = f", {table.odds_of[0]}" if len(set(table.odds_of)) == 1 else ""
    return escape_mathtext(f"odds ratio{event} vs {table.odds_against}")


def _set_log_scale(ax: Axes) -> None:
    """Use a log scale with plain numbers, and as many ticks as suit its range."""
    from matplotlib import ticker

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high < 3 * low:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5))
    else:
        steps = (1, 1.5, 2, 3, 5, 7) if high < 8 * low else (1, 2, 5) if high < 300 * low else (1,)
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=9))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
