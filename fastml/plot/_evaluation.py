"""Plots of how well models did."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml.feature_selection import GeneticSelector, RecursiveEliminator, SequentialSelector
from fastml.metrics import DiagnosticReport
from fastml.plot._axes import LETTER_INCHES, Axes, axes, escape_mathtext

MAX_CLASSES = 60  # beyond them a cell has no room for its count
CELL_INCHES, CELL_LETTERS = 0.5, 5
ROTATED_LABELS = {
    "rotation": 35,
    "ha": "right",
    "rotation_mode": "anchor",
}  # for names wider than a cell


def confusion_matrix(report: Any, *, ax: Axes = None) -> Axes:
    """Draw a confusion matrix: the counts, each shaded by its share of the true class.

    Parameters
    ----------
    report : DiagnosticReport or CrossValidation
        The report of a classifier, with at most 60 classes.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    report = getattr(report, "report", report)
    if not isinstance(report, DiagnosticReport):
        raise TypeError(f"Pass the report of a classifier; got {type(report).__name__}.")
    names = [escape_mathtext(label) for label in report.labels]
    if len(names) > MAX_CLASSES:
        raise ValueError(
            f"The report has {len(names)} classes, and at most {MAX_CLASSES} are drawn: choose "
            "some with `labels`."
        )
    shares = report.confusion_matrix / np.maximum(report.support, 1)[:, None]

    form = ",.0f" if report.confusion_matrix.max() >= 100 else ".3g"  # weights need not be whole
    longest, digits = max(map(len, names)), len(f"{report.confusion_matrix.max():{form}}")
    cell = CELL_INCHES * max(digits / CELL_LETTERS, 1)
    side = 2.5 + cell * len(names) + LETTER_INCHES * longest
    ax = axes(ax, (side + 1, side))
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(report.confusion_matrix):
        text_color = "white" if shares[row, column] > 0.55 else "black"
        ax.text(column, row, f"{count:{form}}", ha="center", va="center", color=text_color)
    ax.set_xticks(range(len(names)), names, **(ROTATED_LABELS if longest > CELL_LETTERS else {}))
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="predicted", ylabel="true", title=f"accuracy {report.accuracy:.1%}")
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="share of the true class")
    return ax


def selection_history(selector: Any, *, ax: Axes = None) -> Axes:
    """Draw a selector's score at each step, with its spread over the folds, and mark the step kept.

    Parameters
    ----------
    selector : SequentialSelector, RecursiveEliminator or GeneticSelector
        A fitted selector. A genetic search is drawn by generation, and the others by their number
        of features.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not isinstance(selector, SequentialSelector | RecursiveEliminator | GeneticSelector):
        raise TypeError(f"Pass a selector that keeps a history; got {type(selector).__name__}.")
    check_is_fitted(selector)
    history, best_step = selector.history_, selector.best_step_
    sizes, scores, std = history["n_features"], history["score"], history["score_std"]
    is_genetic = isinstance(selector, GeneticSelector)
    steps = np.arange(len(scores)) if is_genetic else sizes

    ax = axes(ax)
    ax.plot(steps, scores, ".-", color="C0", label="mean over the folds")
    ends = scores - std, scores + std
    ax.fill_between(steps, *ends, color="C0", alpha=0.15, linewidth=0, label="standard deviation")
    ax.plot(
        steps[best_step],
        scores[best_step],
        "o",
        color="C1",
        label=f"features kept: {sizes[best_step]}",
    )
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="generation" if is_genetic else "features", ylabel="cross-validated score")
    ax.legend(frameon=False)
    return ax
