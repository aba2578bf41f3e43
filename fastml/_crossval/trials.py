"""The engine of the searches: fit every candidate on every fold, and score it.

Within a fold, candidates form a tree. Those with the same first step of a pipeline share its fit
and its output, and so on to the last step, where a family shares what its estimator offers.
Held-out rows only ever meet fitted steps, and all that was shared is dropped with the fold.
"""

import copy
import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count, groupby
from typing import Any, NamedTuple

from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.utils import get_tags

from fastml._base.inputs.tables import take_rows
from fastml._base.shared_work import SharedWork, sharing
from fastml._crossval.candidates import (
    Candidate,
    addressed_to,
    groups_of,
    is_skipped,
    may_change_input,
    shared_parameters,
)
from fastml._crossval.error_scores import failed_score, must_raise, score_model
from fastml._crossval.fold_data import check_square, fold_tables, metadata_on_rows
from fastml._crossval.nested import keeping_subjects_apart
from fastml._crossval.parallel import FitRunner, own_estimator
from fastml._crossval.splits import Fold, n_rows_of
from fastml._data.memo import Memo
from fastml._runtime.pool import checkpoint
from fastml._runtime.progress import Advance, no_progress
from fastml._sklearn.scorers import only_predicts
from fastml._typing import Array, Matrix

Guard = Callable[[Any], Any]  # returns a table, or a copy of it

MIN_BUSY_SHARE = 0.8  # of joblib's workers, if all tasks took the same time


class TrialSetup(NamedTuple):
    """How each candidate is fitted and scored. The metadata may have an entry for each row."""

    scorer: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    error_score: Any  # "raise", or the score of a fit or a scorer that fails
    sides: tuple[str, ...] = ("test",)  # which rows are scored: "test" and perhaps "train"
    keeps_models: bool = False
    score: Callable[..., Any] = score_model  # under the patch scikit-learn's, for its warnings


class Trial(NamedTuple):
    """One candidate's result on one fold. The first to need shared work is charged its time."""

    scores: dict[str, Any]  # by side: a number, or a dict of several
    fit_time: float
    score_time: float = 0.0
    fit_error: str | None = None  # the traceback of a fit that failed
    model: Any = None


def run_trials(
    candidates: list[Candidate],
    data: tuple[Matrix, Any, Array | None],
    folds: list[Fold],
    setup: TrialSetup,
    runner: FitRunner,
    advance: Advance = no_progress,
) -> list[list[Trial]]:
    """Return each candidate's trial on each fold. `data` is X, y and the rows' subjects."""
    batches = _batches(candidates, len(folds), runner)
    inside = runner.inside_task(), advance if runner.on_pool else no_progress
    places = [(number, batch) for number in range(len(folds)) for batch in batches]
    # Dask sends a large array to a worker just once, if it is an argument of its own.
    calls = (partial(_try_batch, batch, folds[i], setup, *inside, *data) for i, batch in places)
    results = runner(calls, None if runner.on_pool else lambda found: advance(len(found)))
    trials = {
        (number, fold): trial
        for (fold, _), found in zip(places, results, strict=True)
        for number, trial in found.items()
    }
    return [[trials[each.number, fold] for fold in range(len(folds))] for each in candidates]


def fit_candidate(
    candidate: Candidate, X: Matrix, y: Any, groups: Array | None, params: dict[str, Any]
) -> Any:
    """Fit a candidate's own model on all rows, in the way of its trials, and return it."""
    *earlier, (name, last, _) = candidate.steps
    for step in earlier:
        if not is_skipped(step.estimator):
            X = _fit_transform(step.estimator, X, y, groups, addressed_to(step.name, params))
    _fit(last, name, X, y, groups, addressed_to(name, params))
    return candidate.model


def _fit_transform(step: Any, X: Matrix, y: Any, groups: Any, params: dict[str, Any]) -> Matrix:
    with keeping_subjects_apart(step, groups, params) as params:
        if hasattr(step, "fit_transform"):
            return step.fit_transform(X, y, **params)
        return step.fit(X, y, **params).transform(X)


def _fit(model: Any, name: str | None, X: Matrix, y: Any, groups: Any, params: Any) -> None:
    """Fit a whole model, or the last step `name`, to which a pipeline gives even a y of None."""
    with keeping_subjects_apart(model, groups, params) as params:
        model.fit(*([X] if y is None and name is None else [X, y]), **params)


def _batches(candidates: list[Candidate], n_folds: int, runner: FitRunner) -> list[list[Candidate]]:
    """Return the candidates that are fitted on one copy of a fold's rows, in one task."""
    batches = [list(run) for _, run in groupby(sorted(candidates, key=_is_pairwise), _is_pairwise)]
    if runner.on_pool:
        return batches
    groups = [group for batch in batches for group in groups_of(batch, 0)]
    parts = _n_parts(n_folds * len(groups), effective_n_jobs(runner.n_jobs))
    return [group[first::parts] for group in groups for first in range(min(parts, len(group)))]


def _n_parts(n_tasks: int, n_workers: int) -> int:
    """Return into how many parts to cut each task, so that few workers are idle in the last round.

    Each part repeats the work that its candidates share, so the fewest are best.
    """

    def busy_share(n: int) -> float:
        return n / (n_workers * math.ceil(n / n_workers))

    return next(parts for parts in count(1) if busy_share(parts * n_tasks) >= MIN_BUSY_SHARE)


def _is_pairwise(candidate: Candidate) -> bool:
    return bool(get_tags(candidate.model).input_tags.pairwise)


def _try_batch(
    candidates: list[Candidate],
    fold: Fold,
    setup: TrialSetup,
    runner: FitRunner,
    advance: Advance,
    X: Matrix,
    y: Any,
    groups: Array | None,
) -> dict[int, Trial]:
    n, rows = n_rows_of(X), {"train": fold.train, "test": fold.test}
    if is_pairwise := _is_pairwise(candidates[0]):
        check_square(X)
    tables = dict(zip(rows, fold_tables(X, rows["train"], rows["test"], is_pairwise), strict=True))
    run = _FoldRun(
        setup,
        runner,
        advance,
        rows,
        n,
        {side: None if y is None else take_rows(y, own) for side, own in rows.items()},
        None if groups is None else groups[rows["train"]],
        _Stage(tables["train"], tables.__getitem__),
        len(candidates) > 1,
    )
    return run.try_all(candidates, run.first_stage)


@dataclass
class _Stage:
    """A fold's rows as they reach one step, after the fitted `steps` before it."""

    X: Matrix  # to fit on
    make_query: Callable[[str], Matrix]  # returns the rows of a side, to score on
    steps: list[tuple[str | None, Any]] = field(default_factory=list)
    results: Memo = field(default_factory=Memo)

    def query(self, side: str) -> Matrix:
        return self.results.once(("query", side), partial(self.make_query, side))


@dataclass
class _FoldRun:
    """Fits and scores candidates on one fold."""

    setup: TrialSetup
    runner: FitRunner
    advance: Advance
    rows: dict[str, Array]  # by side
    n_rows: int  # of the whole table
    y: dict[str, Any]  # by side
    groups: Array | None
    first_stage: _Stage
    shares_tables: bool

    def try_all(self, candidates: list[Candidate], stage: _Stage) -> dict[int, Trial]:
        """Return the trials of candidates whose earlier steps gave `stage`, by their numbers."""
        depth = len(stage.steps)
        is_last = depth == len(candidates[0].steps) - 1
        groups = groups_of(candidates, depth)
        attempt = partial(self._try_family, Memo(len(groups))) if is_last else self._try_from_step
        found = self.runner(partial(attempt, each, stage) for each in groups)
        return {number: trial for trials in found for number, trial in trials.items()}

    def _try_from_step(self, candidates: list[Candidate], stage: _Stage) -> dict[int, Trial]:
        """Fit the step that these candidates have in common, and go on to their next steps."""
        start = time.perf_counter()
        try:
            after = self._transformed(stage, *candidates[0].steps[len(stage.steps)][:2])
        except Exception:
            if must_raise(self.setup.error_score):
                raise
            return {each.number: self._failure(each, start) for each in candidates}
        each_time = (time.perf_counter() - start) / len(candidates)
        trials = self.try_all(candidates, after).items()
        return {key: one._replace(fit_time=one.fit_time + each_time) for key, one in trials}

    def _transformed(self, stage: _Stage, name: str | None, step: Any) -> _Stage:
        if is_skipped(step):
            return _Stage(stage.X, stage.query, [*stage.steps, (name, step)])
        step, guard = clone(step), self._guard(may_change_input(step))
        X, y = guard(stage.X), guard(self.y["train"])
        X = _fit_transform(step, X, y, self.groups, self._fit_params(name))
        steps = [*stage.steps, (name, step)]
        return _Stage(X, lambda side: step.transform(guard(stage.query(side))), steps)

    def _try_family(
        self, of_all_families: Memo, family: list[Candidate], stage: _Stage
    ) -> dict[int, Trial]:
        estimators = [candidate.steps[-1].estimator for candidate in family]
        work: dict[str, SharedWork] = {}
        if shared_parameters(estimators[0]):
            own = list(map(own_estimator, estimators))
            of_family = partial(SharedWork, type(own[0]), list(map(vars, own)))
            work = {side: of_family(Memo()) for side in self.setup.sides}
            work["fit"] = of_family(of_all_families)
        return {candidate.number: self._try(candidate, stage, work) for candidate in family}

    def _try(self, candidate: Candidate, stage: _Stage, work: dict[str, SharedWork]) -> Trial:
        """Fit a candidate's last step, and score it."""
        checkpoint()
        (name, last, _), start = candidate.steps[-1], time.perf_counter()
        last, guard = clone(last), self._guard(may_change_input(last))
        try:
            X, y = guard(stage.X), guard(self.y["train"])
            with sharing(work.get("fit")):
                _fit(last, name, X, y, self.groups, self._fit_params(name))
        except Exception:
            if must_raise(self.setup.error_score):
                raise
            return self._failure(candidate, start)
        fitted, model = time.perf_counter(), last
        if name is not None:
            model = copy.copy(candidate.model)
            model.steps = [*stage.steps, (name, last)]
        if only_predicts(self.setup.scorer):  # so the earlier steps' output can be shared too
            score = partial(self._score, last, stage, guard, work)
        else:
            score = partial(self._score, model, self.first_stage, self._guard(True), {})
        scores = {side: score(side) for side in self.setup.sides}
        kept = model if self.setup.keeps_models else None
        return self._done(Trial(scores, fitted - start, time.perf_counter() - fitted, None, kept))

    def _score(
        self, model: Any, stage: _Stage, guard: Guard, work: dict[str, SharedWork], side: str
    ) -> Any:
        setup = self.setup
        try:
            X = guard(stage.query(side))
        except Exception:
            if must_raise(setup.error_score):
                raise
            return failed_score(setup.error_score, traceback.format_exc())
        params = metadata_on_rows(setup.score_params, self.rows[side], self.n_rows)
        with sharing(work.get(side)):
            return setup.score(
                model, X, guard(self.y[side]), setup.scorer, params, setup.error_score
            )

    def _guard(self, may_write: bool) -> Guard:
        """Return a function that copies a table if one candidate could spoil it for the next."""
        return copy.deepcopy if may_write and self.shares_tables else lambda table: table

    def _fit_params(self, step: str | None) -> dict[str, Any]:
        """Return a step's metadata. It is cut anew for each fit, which may write to it."""
        params = addressed_to(step, self.setup.fit_params)
        return metadata_on_rows(params, self.rows["train"], self.n_rows)

    def _failure(self, candidate: Candidate, start: float) -> Trial:
        scores = dict.fromkeys(self.setup.sides, self.setup.error_score)
        kept = clone(candidate.model) if self.setup.keeps_models else None
        seconds = time.perf_counter() - start
        return self._done(Trial(scores, seconds, 0.0, traceback.format_exc(), kept))

    def _done(self, trial: Trial) -> Trial:
        self.advance()
        return trial
