"""The importance of each column to an estimator: from its fitted attributes, or by permutation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from fastml._base.inputs import numeric_table
from fastml._base.inputs.tables import take_rows, with_column_of
from fastml._crossval.nested import fit_clone
from fastml._crossval.splits import Fold, feasible_n_folds
from fastml._crossval.study import Study
from fastml._linalg.class_moments import within_class_moments
from fastml._typing import Array, Matrix
from fastml.feature_selection._engine import ScoreSummary, SubsetScorer, check_defined

INNER_FOLDS = 3  # permutation importance splits a fold's training rows into this many folds


class ImportanceMethod(NamedTuple):
    """The `importance` and `n_repeats` of a `RecursiveEliminator`."""

    source: str
    n_repeats: int


def in_each_fold(
    engine: SubsetScorer,
    subsets: Sequence[Array],
    method: ImportanceMethod | None,
    seeds: Sequence[int],
) -> tuple[Array, Sequence[Array]]:
    """Return each fold's score of its own subset, and the importances in its training rows."""
    tasks = (
        task
        for subset, fold, seed in zip(subsets, engine.folds, seeds, strict=True)
        for task in engine.tasks(_score_and_rank, subset, [(fold, method, seed)])
    )
    scores, importances = zip(*engine.run(tasks), strict=True)
    return np.array(scores, float), importances


def on_all_rows(
    engine: SubsetScorer, subset: Array, method: ImportanceMethod, seeds: Sequence[int]
) -> tuple[Array, str]:
    """Return the importances in all rows, and the source of importances for later steps.

    The source changes from "auto" to "permutation" if the model has no coefficient for each column.
    """
    if method.source != "permutation":
        (found,) = engine.run(engine.tasks(_fit_importances, subset, [(method.source,)]))
        if found is not None:
            return found, method.source
    calls = [(fold, method.n_repeats, seed) for fold, seed in zip(engine.folds, seeds, strict=True)]
    return _mean_importances(
        engine.run(engine.tasks(_permutation_importances, subset, calls))
    ), "permutation"


def _score_and_rank(
    study: Study, scorer: Any, fold: Fold, method: ImportanceMethod | None, seed: int
) -> tuple[float, Array | None]:
    """Return a fold's test score, and importances that come from its training rows alone."""
    model, X, y = study.fit(fold)
    score = float(scorer(model, X, y))
    if method is None:
        return score, None
    training = study.on_rows(fold.train)
    found = _model_importances(model, training.X, method.source)
    if found is None:
        importances = [
            _permutation_importances(training, scorer, f, method.n_repeats, seed)
            for f in _inner_folds(training)
        ]
        found = _mean_importances(importances)
    return score, found


def _inner_folds(training: Study) -> list[Fold]:
    units = np.arange(len(training.y)) if training.groups is None else training.groups
    stratify = is_classifier(training.estimator)
    try:
        return training.folds(feasible_n_folds(INNER_FOLDS, training.y, units, stratify=stratify))
    except ValueError as fault:
        fault.add_note("Permutation importance splits each fold's training rows again.")
        raise


def _permutation_importances(
    study: Study, scorer: Any, fold: Fold, n_repeats: int, seed: int
) -> Array:
    """Return the fall in the fold's score when each column is shuffled, averaged over repeats.

    Shuffling within one row would change nothing, nor would shuffling a subject's age within that
    subject. So a fold that holds only one row or subject draws its new values from all rows.
    """
    model, X, y = study.fit(fold)
    units = fold.test if study.groups is None else study.groups[fold.test]
    pool = np.arange(len(study.y)) if (units == units[0]).all() else fold.test
    rng, shuffled = np.random.default_rng(seed), np.empty((n_repeats, X.shape[1]))
    for scores in shuffled:
        donors = take_rows(study.X, rng.choice(pool, len(y), replace=False))
        scores[:] = [scorer(model, with_column_of(X, donors, j), y) for j in range(len(scores))]
    with np.errstate(invalid="ignore"):
        return np.asarray(scorer(model, X, y) - shuffled.mean(axis=0))


def _mean_importances(by_fold: Sequence[Array]) -> Array:
    """Return each column's mean importance over the folds where it is defined.

    A column whose importance is defined on no fold gets infinity, so it is dropped last.
    """
    importances = np.array(by_fold, float)
    check_defined(importances)
    return np.array([-ScoreSummary.of(-column).mean for column in importances.T])


def _fit_importances(study: Study, scorer: Any, source: str) -> Array | None:
    return _model_importances(fit_clone(*study), study.X, source)


def _model_importances(fitted: Any, X: Matrix, source: str) -> Array | None:
    """Return the importances in a model that was fitted on X, or None to ask for permutation.

    A coefficient is scaled by the spread of its column, so that units do not matter.
    """
    if source == "permutation":
        return None
    n_rows, n_columns = X.shape
    model, X = _last_step(fitted, X)
    values = getattr(model, "coef_" if source == "auto" else source, None)
    if values is None or np.shape(values)[-1:] != (n_columns,):
        if source == "auto":
            return None
        raise ValueError(
            f"{type(fitted).__name__} has no {source} for each column of X. "
            "Use importance='permutation'."
        )
    if source == "feature_importances_":
        return np.asarray(values, np.float64)
    coefficients = values.toarray() if sparse.issparse(values) else np.asarray(values, np.float64)
    spreads = np.sqrt(within_class_moments(numeric_table(X), np.zeros(n_rows, int)).squares[0])
    return np.asarray(np.linalg.norm(coefficients.reshape(-1, n_columns) * spreads, axis=0))


def _last_step(model: Any, X: Matrix) -> tuple[Any, Matrix]:
    """Return a pipeline's final model and its input, if the earlier steps keep every column.

    Otherwise return `model` and X unchanged.
    """
    if not isinstance(model, Pipeline):
        return model, X
    if len(model) > 1:
        names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        try:
            same_columns = np.array_equal(model[:-1].get_feature_names_out(names), names)
        except AttributeError:  # a step does not say what it makes
            same_columns = False
        if not same_columns:
            return model, X
        X = model[:-1].transform(X)
    return _last_step(model[-1], X)
