"""The tasks that scikit-learn's cross-validations hand to joblib, and their results."""

from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from sklearn.model_selection import _validation

from fastml._sklearn.scorers import has_callbacks, named_scorers
from fastml.exceptions import UnsupportedOptionError

KNOWN_OPTIONS = {
    *("scorer", "train", "test", "parameters", "fit_params", "score_params", "error_score"),
    *("return_train_score", "return_n_test_samples", "return_times", "return_estimator"),
    *("return_parameters", "verbose", "split_progress", "candidate_progress"),
    *("caller", "callback_ctx", "callback_params"),
}


class FitTask(NamedTuple):
    """One candidate on one fold. All tasks of a batch agree in the fields from X on."""

    setting: dict[str, Any]
    train: Any
    test: Any
    fold_number: int | None  # only a search says it
    estimator: Any
    X: Any
    y: Any
    scorer: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    error_score: Any
    scores_training_rows: bool
    keeps_model: bool


def read_task(task: Any) -> FitTask:
    """Return what a task asks for. Refuse one that does more than fit and score."""
    function, data, options = task
    if function.__name__ != "_fit_and_score" or len(data) != 3 or options.keys() - KNOWN_OPTIONS:
        raise UnsupportedOptionError("Its tasks are not plain fits and scores.")
    if options["verbose"] > ("caller" in options):  # at 1, a search has printed its one line
        raise UnsupportedOptionError("verbose asks for scikit-learn's own messages.")
    if has_callbacks(options.get("caller") or data[0]):
        raise UnsupportedOptionError("It has callbacks.")
    estimator, X, y = data
    return FitTask(
        options["parameters"] or {},
        options["train"],
        options["test"],
        options.get("split_progress", [None])[0],
        estimator,
        X,
        y,
        options["scorer"],
        dict(options["fit_params"] or {}),
        dict(options["score_params"] or {}),
        options["error_score"],
        options["return_train_score"],
        options.get("return_estimator", False),
    )


def prediction_call(task: Any) -> "partial[Any]":
    """Return a task of `cross_val_predict` as a call whose arguments start with estimator and X."""
    function, data, options = task
    if function.__name__ != "_fit_and_predict" or options:
        raise UnsupportedOptionError("Its tasks are not plain fits and predictions.")
    return partial(function.__wrapped__, *data)


def score_as_in_task(*arguments: Any) -> Any:
    """Score a model with scikit-learn's own warnings and errors."""
    return _validation._score(*arguments)


def task_result(trial: Any, task: FitTask, n_test_rows: int) -> dict[str, Any]:
    """Return a `Trial` as scikit-learn's task would have."""
    result = {
        "fit_error": trial.fit_error,
        "fit_time": trial.fit_time,
        "score_time": trial.score_time,
        "n_test_samples": n_test_rows,
    }
    names = named_scorers(task.scorer)
    for side, score in trial.scores.items():
        is_lacking_names = names is not None and not isinstance(score, dict)
        result[f"{side}_scores"] = dict.fromkeys(names or (), score) if is_lacking_names else score
    return result | ({"estimator": trial.model} if task.keeps_model else {})


def with_parallel(function: Any, parallel: Any) -> Any:
    """Return a copy of one of scikit-learn's functions that takes `parallel` for `Parallel`."""
    names = function.__globals__ | {"Parallel": parallel}
    copy = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
