"""The rule for searches and cross-validations: scikit-learn's code runs, but fastml's engine fits.

scikit-learn still checks the arguments, draws the folds and builds the results. Only the batch of
tasks that it would hand to joblib goes to `run_trials` instead.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, Self

import sklearn
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel

from fastml._crossval.candidates import candidates_of
from fastml._crossval.parallel import FitRunner, fit_runner, own_estimator, parts_of
from fastml._crossval.splits import Fold, n_rows_of
from fastml._crossval.trials import TrialSetup, run_trials
from fastml._patch.call import refuse_if
from fastml._patch.listed import NothingToGain
from fastml._sklearn.fit_tasks import (
    FitTask,
    prediction_call,
    read_task,
    score_as_in_task,
    task_result,
    with_parallel,
)
from fastml.exceptions import UnsupportedOptionError

Refused = Callable[[UnsupportedOptionError], None]


def on_engine(original: Any, refused: Refused) -> Any:
    """Return scikit-learn's function with its fits on the engine. `refused` is told if not."""
    return with_parallel(original, partial(_EngineParallel, refused))


def predictions_on_threads(original: Any, refused: Refused) -> Any:
    """Do the same for `cross_val_predict`, whose folds have nothing to share."""
    return with_parallel(original, partial(_PredictingParallel, refused))


class _EngineParallel:
    """Takes the place of joblib's `Parallel` for one call."""

    def __init__(self, refused: Refused, **options: Any) -> None:
        self.refused, self.options = refused, options

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __call__(self, tasks: Iterable[Any]) -> Any:
        tasks = iter(tasks)
        if (first := next(tasks, None)) is None:
            return []
        try:
            refuse_if(sklearn.get_config()["array_api_dispatch"], "array_api_dispatch is on.")
            self._check(first)
        except UnsupportedOptionError as refusal:
            self.refused(refusal)
        else:
            return self._run(first, chain([first], tasks))
        return Parallel(**self.options)(chain([first], tasks))

    def _check(self, task: Any) -> None:
        """Refuse a batch, by its first task, if the engine is not to run it."""
        first = read_task(task)
        if not (type(first.estimator) is Pipeline and first.setting):  # whose steps can be shared
            _require_fastml([*parts_of(first.estimator), *first.setting.values()])

    def _runner(self, estimators: list[Any], scorer: Any, X: Any, n_fits: int) -> FitRunner:
        n_jobs, pre_dispatch = self.options["n_jobs"], self.options["pre_dispatch"]
        return fit_runner(estimators, scorer, X, n_jobs, pre_dispatch, n_fits)

    def _run(self, first: Any, tasks: Iterator[Any]) -> list[Any]:
        first = read_task(first)
        settings, folds, places = _as_grid(map(read_task, tasks))
        candidates = candidates_of(first.estimator, settings, first.fit_params | first.score_params)
        setup = TrialSetup(
            first.scorer,
            first.fit_params,
            first.score_params,
            first.error_score,
            ("test", "train") if first.scores_training_rows else ("test",),
            first.keeps_model,
            score_as_in_task,
        )
        models = [candidate.model for candidate in candidates]
        runner = self._runner(models, first.scorer, first.X, len(places))
        trials = run_trials(candidates, (first.X, first.y, None), folds, setup, runner)
        return [task_result(trials[i][fold], first, len(folds[fold].test)) for i, fold in places]


class _PredictingParallel(_EngineParallel):
    """Runs scikit-learn's own tasks, where the engine would run its fits."""

    def _check(self, task: Any) -> None:
        _require_fastml(parts_of(prediction_call(task).args[0]))
        refuse_if(self.options["verbose"], "verbose asks for scikit-learn's own messages.")

    def _run(self, first: Any, tasks: Iterator[Any]) -> list[Any]:
        calls = list(map(prediction_call, tasks))
        estimator, X, *_ = calls[0].args
        return self._runner([estimator], None, X, len(calls))(calls)


def _require_fastml(parts: list[Any]) -> None:
    if all(own_estimator(part) is None for part in parts):
        raise NothingToGain("The estimator does not run on fastml.")


def _as_grid(tasks: Iterator[FitTask]) -> tuple[list[Any], list[Fold], list[tuple[int, int]]]:
    """Return the settings, the folds, and the numbers of each task's setting and fold."""
    settings, folds, places = list[Any](), list[Fold](), list[tuple[int, int]]()
    tasks_so_far, last = Counter[int](), None
    for task in tasks:
        if (fold := task.fold_number) is None:  # then the tasks of a fold come together
            is_same = last is not None and task.train is last.train and task.test is last.test
            fold = len(folds) - (is_same and bool(task.setting))
        if fold == len(folds):
            folds.append(Fold.of(task.train, task.test, n_rows_of(task.X)))
        if tasks_so_far[fold] == len(settings):
            settings.append(task.setting)
        places.append((tasks_so_far[fold], fold))
        tasks_so_far[fold], last = tasks_so_far[fold] + 1, task
    return settings, folds, places
