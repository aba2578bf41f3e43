"""Plots of clusterings."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.inputs.fitted_columns import time_converter
from fastml._base.inputs.numeric import read_numbers
from fastml._typing import Array, Matrix
from fastml.cluster import EpsSuggestion
from fastml.plot._axes import Axes, axes, column_names, scatter

OUTLINE_POINTS = 200
LEGEND_LINES, LEGEND_INCHES = 16, 1.3  # the entries and the width of one column of the legend
MAX_LINEAR_RANGE = 20  # times eps: larger k-distances would flatten the knee on a linear scale


def mixture_ellipses(
    model: Any,
    X: Matrix = None,
    columns: tuple[int | str, int | str] = (0, 1),
    *,
    coverage: float = 0.95,
    ax: Axes = None,
) -> Axes:
    """Draw each component of a Gaussian mixture as an ellipse, in the plane of two columns.

    Parameters
    ----------
    model : GaussianMixture
        A fitted mixture, with any `covariance_type`.
    X : array of shape (n_samples, n_features), optional
        Rows to draw, each in the colour of its likeliest component.
    columns : pair of int or str, default=(0, 1)
        The indices or names of the two columns.
    coverage : float, default=0.95
        The share of a component's probability, in that plane, that its ellipse holds.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    check_is_fitted(model, "covariances_")
    pair = _column_indices(model, columns)
    radius = np.sqrt(-2 * np.log1p(-_checks.real("coverage", coverage, 0, 1, ends="()")))
    labels = None if X is None else model.predict(X)
    rows: Any = None if X is None else read_numbers(X, clock=time_converter(model, False)).values
    angles = np.linspace(0, 2 * np.pi, OUTLINE_POINTS)

    n_columns = -(-len(model.means_) // LEGEND_LINES)
    ax = axes(ax, (5.5 + LEGEND_INCHES * n_columns, 4.8))
    for k, mean in enumerate(model.means_[:, pair]):
        covariance = _marginal_covariance(model, k, pair)
        std = np.sqrt(covariance.diagonal())
        # The outline is two cosines out of phase. Unlike a matrix square root, that stays accurate
        # when the two columns have very different scales.
        phase = np.arccos(np.clip(covariance[0, 1] / std.prod(), -1, 1))
        outline = mean + radius * std * np.cos(angles[:, None] + [0, phase])
        if labels is not None and (labels == k).any():
            scatter(ax, *rows[labels == k][:, pair].T, color=f"C{k}")
        ax.plot(*outline.T, color=f"C{k}", label=f"{k}: {model.weights_[k]:.0%}")
        ax.text(*mean, str(k), ha="center", va="center", weight="bold")  # colours repeat after ten
    names = column_names(model, model.means_.shape[1])
    ax.set(xlabel=names[pair[0]], ylabel=names[pair[1]])
    ax.legend(
        title="weight", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=n_columns
    )
    return ax


def k_distance(suggestion: EpsSuggestion, *, ax: Axes = None) -> Axes:
    """Draw the sorted k-distances, and the `eps` at their knee.

    Far outliers are drawn on a logarithmic scale.

    Parameters
    ----------
    suggestion : EpsSuggestion
        What `fastml.cluster.suggest_eps` returned.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not isinstance(suggestion, EpsSuggestion):
        raise TypeError(f"Pass what suggest_eps returned; got {type(suggestion).__name__}.")
    eps, distances, knee = suggestion
    ax = axes(ax)
    ax.plot(distances)
    ax.axhline(eps, color="C1", linestyle="--", linewidth=1, label=f"eps = {eps:.3g}")
    ax.plot(knee, distances[knee], "o", color="C1")
    if distances[-1] > MAX_LINEAR_RANGE * eps > 0:
        ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(eps)), linscale=3)
        ax.set_ylim(bottom=0)
    ax.set(xlabel="rows, by rising k-distance", ylabel="k-distance")
    ax.legend(loc="upper left", frameon=False)
    return ax


def _column_indices(model: Any, columns: Any) -> list[int]:
    names, width = list(getattr(model, "feature_names_in_", [])), model.means_.shape[1]
    pair = [names.index(column) if column in names else column for column in columns]
    if len(pair) != 2 or pair[0] == pair[1] or any(column not in range(width) for column in pair):
        raise ValueError(f"columns must be two of the model's {width} columns; got {columns!r}.")
    return pair


def _marginal_covariance(model: Any, k: int, pair: list[int]) -> Array:
    """Return the 2 x 2 covariance of component `k` in the two columns of `pair`."""
    kind = model.covariance_type
    own = np.asarray(model.covariances_ if kind == "tied" else model.covariances_[k], float)
    if kind in ("full", "tied"):
        return own[np.ix_(pair, pair)]
    return np.diag(own[pair] if kind == "diag" else [own, own])
