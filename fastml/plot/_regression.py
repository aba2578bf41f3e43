"""Plots of regressions."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.inputs import target
from fastml._base.inputs.fitted_columns import time_converter, without_column_metadata
from fastml._base.inputs.numeric import read_numbers
from fastml._base.inputs.times import DURATIONS
from fastml._typing import Matrix
from fastml.inference import confidence_band
from fastml.plot._axes import LETTER_INCHES, Axes, axes, column_names, escape_mathtext, scatter

NAMED_PATHS = 10  # as many as matplotlib has colours by default
CURVE_POINTS = 400


def lasso_path(
    alphas: Any,
    coefs: Any,
    feature_names: Iterable[object] | None = None,
    *,
    chosen: float | None = None,
    ax: Axes = None,
) -> Axes:
    """Draw each coefficient against the penalty. The first ten to enter are named.

    Parameters
    ----------
    alphas : array of shape (n_alphas,)
        The penalties of the path.
    coefs : array of shape (n_features, n_alphas)
        The coefficients, as `lasso_path` and `enet_path` of `fastml.linear_model` return them.
    feature_names : sequence, optional
        The name of each column; by default x0, x1, ...
    chosen : float, optional
        An alpha to mark, such as `LassoCV.alpha_`.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    alphas = _checks.array("alphas", alphas, (None,))
    coefs = _checks.array("coefs", coefs, (None, len(alphas)))
    names = column_names(None, len(coefs), feature_names)
    if not (alphas > 0).any() or alphas.min() < 0:
        raise ValueError("alphas must not be negative, nor all zero.")
    chosen = None if chosen is None else _checks.real("chosen", chosen, 0)
    descending = np.argsort(-alphas)
    alphas, coefs = alphas[descending], coefs[:, descending]
    used = np.flatnonzero(coefs.any(axis=1))
    by_entry = used[np.argsort((coefs[used] != 0).argmax(axis=1), kind="stable")]
    named, others = by_entry[:NAMED_PATHS], by_entry[NAMED_PATHS:]

    labels = [names[j] for j in named]
    ax = axes(ax, (6.7 + LETTER_INCHES * max(map(len, labels), default=0), 4.5))
    ax.plot(alphas, coefs[others].T, color="0.8", linewidth=0.8)
    lines = ax.plot(alphas, coefs[named].T)
    ax.plot(alphas, np.zeros(len(alphas)), color="black", linewidth=0.8)
    if chosen is not None:
        lines.append(ax.axvline(chosen, color="black", linestyle="--", linewidth=1))
        labels.append(f"alpha = {chosen:.3g}")
    if alphas[-1] > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    ax.xaxis.set_inverted(True)
    ax.set(xlabel="alpha (the penalty falls to the right)", ylabel="coefficient")
    ax.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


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
