"""Plots of regularisation paths, and of the validation curves along them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._typing import Array
from fastml.linear_model._cross_validated import CrossValidated
from fastml.plot._axes import LETTER_INCHES, Axes, axes, column_names, escape_mathtext
from fastml.solvers.linear import ValidationCurve

NAMED_PATHS = 10  # as many as matplotlib has colours by default
SCORE_NAMES = {"r2": "R²", "roc_auc": "ROC AUC"}

Mark = tuple[float, str, str]  # an alpha, its label and its style of line


def coefficient_path(
    path: Any,
    feature_names: Iterable[object] | None = None,
    *,
    output: int | None = None,
    ax: Axes = None,
) -> Axes:
    """Draw each coefficient of a lasso, ridge or GLM path against the penalty.

    The first ten coefficients to enter are named, or the ten largest if all enter at once.

    Parameters
    ----------
    path : LassoPath, RidgePath, GLMPath or LogisticRegressionCV
        A result of `fit_lasso_path`, `fit_ridge_path` or `fit_glm_path`. Of a fitted
        `LogisticRegressionCV` it draws the folds' mean at the best ratio, and marks the best alpha
        and that of the one-standard-error rule.
    feature_names : sequence, optional
        The name of each column; by default those of the fit, or x0, x1, ...
    output : int, optional
        The number of the target or class to draw, if there are several.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    marks = []
    if hasattr(path, "_mean_path"):
        check_is_fitted(path)
        curve = path._validation_curve()[0]
        alphas, coefs, marks = curve.alphas, path._mean_path(), _choices(curve)
    elif hasattr(path, "coefs"):
        alphas, coefs = path.alphas, np.asarray(path.coefs)
    else:
        raise TypeError(
            "path must be a LogisticRegressionCV, or a result of fit_lasso_path, fit_ridge_path or "
            f"fit_glm_path; got a {type(path).__name__}."
        )
    coefs = coefs.reshape(len(coefs), -1, coefs.shape[-1])
    if output is None and coefs.shape[1] > 1:
        raise ValueError(f"The path has {coefs.shape[1]} targets or classes: choose one as output.")
    place = 0 if output is None else _checks.integer("output", output, 0, coefs.shape[1] - 1)
    names = column_names(path, coefs.shape[-1], feature_names)
    return _draw_path(alphas, coefs[:, place].T, names, marks, ax)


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
    marks = [] if chosen is None else [(_checks.real("chosen", chosen, 0), "alpha", "--")]
    return _draw_path(alphas, coefs, column_names(None, len(coefs), feature_names), marks, ax)


def validation_curve(model: Any, *, ax: Axes = None) -> Axes:
    """Draw a cross-validated linear model's score against the penalty, with its standard error.

    It marks the best alpha, and the largest whose score is within one standard error of the best.

    Parameters
    ----------
    model : LassoCV, ElasticNetCV, RidgeCV or LogisticRegressionCV
        A fitted model. If it tried several L1 ratios, the curve is that of the best.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not isinstance(model, CrossValidated):
        raise TypeError(
            "model must be fastml's LassoCV, ElasticNetCV, RidgeCV or LogisticRegressionCV; got a "
            f"{type(model).__name__}."
        )
    check_is_fitted(model)
    curve, name = model._validation_curve()
    _check_alphas(curve.alphas)
    sign, order = -1 if name.startswith("neg_") else 1, np.argsort(-curve.alphas)
    alphas, means, errors = (each[order] for each in curve._replace(means=sign * curve.means))
    ax, marks = axes(ax, (8.5, 4.5)), _choices(curve)
    shown = ax.plot(alphas, means, color="C0", marker=".", label="mean")
    if len(marks) > 1:
        shade = {"color": "C0", "alpha": 0.2, "linewidth": 0, "label": "± one standard error"}
        shown.append(ax.fill_between(alphas, means - errors, means + errors, **shade))
        best = curve.choice(False)
        limit = sign * (curve.means[best] - curve.standard_errors[best])
        ax.axhline(limit, color="0.6", linewidth=0.8)
    name = SCORE_NAMES.get(name, name.removeprefix("neg_").replace("_", " "))
    ax.set_ylabel(f"{escape_mathtext(name)} on held-out rows")
    return _finish(ax, alphas, shown, [each.get_label() for each in shown], marks)


def _choices(curve: ValidationCurve) -> list[Mark]:
    best = curve.choice(False)
    marks = [(curve.alphas[best], "best alpha", "--")]
    if not np.isnan(curve.standard_errors[best]):
        marks.append((curve.alphas[curve.choice(True)], "one-standard-error alpha", ":"))
    return marks


def _check_alphas(alphas: Array) -> None:
    if not (alphas > 0).any() or alphas.min() < 0:
        raise ValueError("alphas must not be negative, nor all zero.")


def _draw_path(alphas: Array, coefs: Array, names: list[str], marks: list[Mark], ax: Axes) -> Axes:
    _check_alphas(alphas)
    descending = np.argsort(-alphas)
    alphas, coefs = alphas[descending], coefs[:, descending]
    used = np.flatnonzero(coefs.any(axis=1))
    by_entry = used[np.lexsort((-np.abs(coefs[used]).max(1), (coefs[used] != 0).argmax(1)))]
    named, others = by_entry[:NAMED_PATHS], by_entry[NAMED_PATHS:]

    labels = [names[j] for j in named]
    letters = max([*map(len, labels), *(len(label) for _, label, _ in marks)], default=0)
    ax = axes(ax, (6.7 + LETTER_INCHES * letters, 4.5))
    ax.plot(alphas, coefs[others].T, color="0.8", linewidth=0.8)
    lines = ax.plot(alphas, coefs[named].T)
    ax.plot(alphas, np.zeros(len(alphas)), color="black", linewidth=0.8)
    ax.set_ylabel("coefficient")
    return _finish(ax, alphas, lines, labels, marks)


def _finish(
    ax: Axes, alphas: Array, shown: list[Any], labels: list[str], marks: list[Mark]
) -> Axes:
    """Mark some of the descending alphas, and add their axis and the legend."""
    for alpha, label, style in marks:
        shown.append(ax.axvline(alpha, color="black", linestyle=style, linewidth=1))
        labels.append(f"{label} = {alpha:.3g}")
    if alphas[-1] > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("alpha (the penalty falls to the right)")
    ax.legend(shown, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
