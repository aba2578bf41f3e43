"""Plots of regressions."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.inputs import target
from fastml._base.inputs.fitted_columns import time_converter, without_column_metadata
from fastml._base.inputs.numeric import read_numbers
from fastml._base.inputs.times import DURATIONS
from fastml._typing import Matrix
from fastml.inference import confidence_band
from fastml.plot._axes import Axes, axes, escape_mathtext, scatter

CURVE_POINTS = 400


def fitted_curve(
    model: Any,
    X: Matrix,
    y: Any,
    confidence: float = 0.95,
    *,
    prediction: bool = False,
    sample_weight: Any = None,
    ax: Axes = None,
) -> Axes:
    """Draw the data, a curve fitted to them, and its `fastml.inference.confidence_band`.

    Parameters
    ----------
    model : estimator
        A curve of `fastml.curves`, or a `LinearRegression`, fitted to one column.
    X, y : arrays
        The data that it was fitted to.
    confidence : float, default=0.95
        The confidence level of the bands.
    prediction : bool, default=False
        Also draw the wider band in which a new observation should fall.
    sample_weight : array of shape (n_samples,), optional
        The weights that it was fitted with. Rows of weight zero are not drawn.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    prediction = _checks.boolean("prediction", prediction)
    rows, times = read_numbers(X, clock=time_converter(model, False))
    if rows.shape[1:] not in ((), (1,)):
        raise ValueError(f"A curve is drawn over one column; X has shape {rows.shape}.")
    confidence_band(model, X, y, sample_weight=sample_weight)  # compares X with the fit's column
    x = _checks.array("X", rows.ravel(), (None,))
    grid = np.linspace(x.min(), x.max(), CURVE_POINTS)
    band = confidence_band(
        without_column_metadata(model),
        x[:, None],
        y,
        grid[:, None],
        confidence,
        sample_weight=sample_weight,
    )
    if vars(model).get("_time_columns") and times[0] != DURATIONS:
        x, grid = ((1e6 * seconds).round().astype("datetime64[us]") for seconds in (x, grid))
    ax, level = axes(ax), f"{100 * confidence:g}%"
    weights = _checks.sample_weight(sample_weight, len(x))
    counted = slice(None) if weights is None else weights > 0
    scatter(ax, x[counted], target("y", y, numeric=True).ravel()[counted], color="0.35")
    ax.plot(grid, band.fitted, color="C0", label="fit")
    shade = {"color": "C0", "linewidth": 0}
    ax.fill_between(grid, band.low, band.high, alpha=0.35, label=f"{level} confidence", **shade)
    if prediction:
        ends = band.prediction_low, band.prediction_high
        ax.fill_between(grid, *ends, alpha=0.12, label=f"{level} prediction", **shade)
    x_name = getattr(model, "feature_names_in_", ["x"])[0]
    ax.set(xlabel=escape_mathtext(x_name), ylabel=escape_mathtext(getattr(y, "name", None) or "y"))
    ax.legend(frameon=False)
    return ax
