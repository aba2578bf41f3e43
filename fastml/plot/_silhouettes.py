"""Plots of silhouettes."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.inputs import column
from fastml._base.inputs.columns import encode_values
from fastml.plot._axes import Axes, axes, escape_mathtext

GAP = 0.1  # the space between all clusters together, as a fraction of the rows
MAX_STEPS = 1000  # a larger cluster's outline goes through so many of its rows
MAX_NAMES = 25  # so many names fit along the axis


def silhouettes(values: Any, labels: Any, *, ax: Axes = None) -> Axes:
    """Draw the silhouettes of each cluster's rows, from the highest to the lowest, and their mean.

    A well separated cluster is a wide block. Rows left of zero are nearer to another cluster.

    Parameters
    ----------
    values : array of shape (n_samples,)
        What `fastml.metrics.silhouette_samples` returned.
    labels : array of shape (n_samples,)
        Each row's cluster. Names that would overlap are left out.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    values = _checks.array("values", values, (None,))
    names, clusters = encode_values("labels", column("labels", labels, len(values)))
    if abs(values).max() > 1:
        raise ValueError("values must be silhouettes, which lie between -1 and 1.")
    sizes, gap = np.bincount(clusters), GAP * len(values) / len(names)
    ranked = np.split(values[np.lexsort((-values, clusters))], sizes.cumsum()[:-1])
    ax, top, ticks = axes(ax), 0.0, dict[float, str]()
    for k, (name, own) in enumerate(zip(names, ranked, strict=True)):
        rows = np.linspace(0, len(own) - 1, min(len(own), MAX_STEPS)).round().astype(np.intp)
        ends, widths = top + np.append(rows, len(own)), own[np.append(rows, -1)]
        ax.fill_betweenx(ends, widths, step="post", color=f"C{k}", linewidth=0)
        middle = top + len(own) / 2
        if middle - max(ticks, default=-np.inf) >= len(values) / MAX_NAMES:
            ticks[middle] = f"{escape_mathtext(name)} ({len(own):,})"
        top += len(own) + gap
    mean = values.mean()
    ax.axvline(0, color="0.5", linewidth=0.5)
    ax.axvline(mean, color="black", linestyle="--", linewidth=1, label=f"mean = {mean:.2f}")
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.set(xlim=(min(values.min(), 0) - 0.05, 1), ylim=(top, -gap))
    ax.set(xlabel="silhouette", ylabel="cluster (rows)")
    _legend_above(ax)
    return ax


def silhouette_curve(scores: Mapping[Any, float], *, ax: Axes = None) -> Axes:
    """Draw the mean silhouettes of several clusterings, and mark the best.

    Parameters
    ----------
    scores : dict
        What `fastml.metrics.silhouette_score` returned for a dict of labellings. Keys that are all
        numbers, such as the numbers of clusters, give a curve. Other keys give a point each.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not isinstance(scores, Mapping) or not scores:
        raise TypeError("Pass what silhouette_score returned for a dict of labellings.")
    are_numbers = all(isinstance(key, Real) for key in scores)
    keys = sorted(scores) if are_numbers else list(scores)
    means = _checks.array("scores", [scores[key] for key in keys], (None,))
    places, best = keys if are_numbers else list(range(len(keys))), int(means.argmax())
    ax = axes(ax)
    ax.plot(places, means, "o-" if are_numbers else "o")
    label = f"best: {escape_mathtext(keys[best])} ({means[best]:.2f})"
    ax.plot(places[best], means[best], "o", color="C1", markersize=9, label=label)
    if not are_numbers:
        ax.set_xticks(places, [escape_mathtext(key) for key in keys], rotation=30, ha="right")
    ax.set(xlabel="clustering", ylabel="mean silhouette")
    if all(isinstance(key, Integral) for key in keys):
        ax.locator_params(axis="x", integer=True)
        ax.set(xlabel="k")
    _legend_above(ax)
    return ax


def _legend_above(ax: Axes) -> None:
    """Put the legend outside the axes, where its marker cannot pass for data."""
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
