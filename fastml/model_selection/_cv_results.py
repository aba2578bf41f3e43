"""Turns the trials of a search into scikit-learn's table `cv_results_`, and reports failed fits."""

from collections import Counter
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from fastml._crossval.trials import Trial
from fastml._typing import Array
from fastml.exceptions import warn


def report_failures(trials: list[list[Trial]], error_score: Any) -> None:
    """Warn if some fits failed, and raise if all did."""
    errors = Counter(trial.fit_error for row in trials for trial in row)
    n_fits, n_failed = errors.total(), errors.total() - errors.pop(None, 0)
    details = "".join(f"\n{count} fits failed with:\n{error}" for error, count in errors.items())
    if n_failed == n_fits:
        raise ValueError(f"All the {n_fits} fits failed.{details}")
    if n_failed:
        summary = f"{n_failed} fits failed out of a total of {n_fits}, and score {error_score}."
        warn(f"{summary} Set error_score='raise' to stop at the first.{details}", FitFailedWarning)


def metric_names(trials: list[list[Trial]]) -> list[str] | None:
    """Return the names of the metrics, or None if the scorer gave single numbers."""
    scores = (trial.scores["test"] for row in trials for trial in row)
    return next((list(score) for score in scores if isinstance(score, dict)), None)


def results_table(settings: list[dict[str, Any]], trials: list[list[Trial]]) -> dict[str, Any]:
    """Return the columns of `cv_results_`, in scikit-learn's order."""
    table: dict[str, Any] = {}
    for name in "fit_time", "score_time":
        table |= _summary(name, np.array([[getattr(one, name) for one in row] for row in trials]))
    for name in dict.fromkeys(name for setting in settings for name in setting):
        table[f"param_{name}"] = _parameter_column(settings, name)
    table["params"] = settings
    for metric in metric_names(trials) or ["score"]:
        for side in trials[0][0].scores:
            scores = [[_named(one.scores[side], metric) for one in row] for row in trials]
            table |= _score_columns(side, metric, np.array(scores, np.float64))
    return table


def _named(score: Any, metric: str) -> Any:
    """Return one metric's score. A trial that failed has one number for all metrics."""
    return score[metric] if isinstance(score, dict) else score


def _summary(name: str, by_fold: Array) -> dict[str, Array]:
    with np.errstate(invalid="ignore"):  # a score may be infinite
        return {f"mean_{name}": by_fold.mean(1), f"std_{name}": by_fold.std(1)}


def _score_columns(side: str, metric: str, by_fold: Array) -> dict[str, Array]:
    name = f"{side}_{metric}"
    columns = {f"split{fold}_{name}": scores for fold, scores in enumerate(by_fold.T)}
    columns |= _summary(name, by_fold)
    means = columns[f"mean_{name}"]
    if not np.isfinite(means).all():
        warn(f"One or more of the {side} scores are non-finite: {means}")
    if side == "test":  # ties take the better rank, and NaN sorts last
        columns[f"rank_{name}"] = (np.sort(-means).searchsorted(-means) + 1).astype(np.int32)
    return columns


def _parameter_column(settings: list[dict[str, Any]], name: str) -> Any:
    """Return a parameter's values, masked for the candidates that do not set it."""
    values = {row: setting[name] for row, setting in enumerate(settings) if name in setting}
    are_numbers = all(isinstance(x, int | float | np.number | np.bool_) for x in values.values())
    dtype = np.array(list(values.values())).dtype if are_numbers else object
    column: Any = np.ma.MaskedArray(np.empty(len(settings), dtype), mask=True)
    for row, value in values.items():
        column[row] = value
    return column
