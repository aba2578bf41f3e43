"""How much each column matters to an estimator: by its coefficients, or by shuffling the column."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from fastml._base.inputs import numeric_table
from fastml._base.inputs.tables import take_rows, with_column_of
from fastml._crossval.nested import fit_clone
from fastml._crossval.splits import Fold, most_folds
from fastml._crossval.study import Study
from fastml._linalg.class_moments import class_spreads
from fastml._typing import Array, Matrix
from fastml.feature_selection._engine import Score, SubsetScorer, check_defined

INNER_FOLDS = 3  # of a fold's training rows, on which shuffles are judged


class Ranking(NamedTuple):
    """The `importance` and `n_repeats` of a `RecursiveEliminator`."""

    source: str
    n_repeats: int


def in_each_fold(
    engine: SubsetScorer,
    subsets: Sequence[Array],
    ranking: Ranking | None,
    seeds: Sequence[int],
) -> tuple[Array, Sequence[Array]]:
    """Each fold's score of its own subset, and the importances that its training rows show."""
    tasks = (
        task
        for subset, fold, seed in zip(subsets, engine.folds, seeds, strict=True)
        for task in engine.tasks(_score_and_rank, subset, [(fold, ranking, seed)])
    )
    scores, importances = zip(*engine.parallel(tasks), strict=True)
    return np.array(scores, float), importances


def on_all_rows(
    engine: SubsetScorer, subset: Array, ranking: Ranking, seeds: Sequence[int]
) -> tuple[Array, str]:
    """The importances that all rows show, and the source to ask from now on."""
    if ranking.source != "permutation":
        (found,) = engine.parallel(engine.tasks(_fit_and_read, subset, [(ranking.source,)]))
        if found is not None:
            return found, ranking.source
    calls = [
        (fold, ranking.n_repeats, seed) for fold, seed in zip(engine.folds, seeds, strict=True)
    ]
    return _mean_losses(engine.parallel(engine.tasks(_losses, subset, calls))), "permutation"


def _score_and_rank(
    study: Study, scorer: Any, fold: Fold, ranking: Ranking | None, seed: int
) -> tuple[float, Array | None]:
    """The test rows give the score and nothing else."""
    model, X, y = study.fit(fold)
    score = float(scorer(model, X, y))
    if ranking is None:
        return score, None
    training = study.on_rows(fold.train)
    found = _read_off(model, training.X, ranking.source)
    if found is None:
        losses = [_losses(training, scorer, f, ranking.n_repeats, seed) for f in _inner(training)]
        found = _mean_losses(losses)
    return score, found


def _inner(training: Study) -> list[Fold]:
    units = np.arange(len(training.y)) if training.groups is None else training.groups
    stratify = is_classifier(training.estimator)
    try:
        return training.folds(most_folds(INNER_FOLDS, training.y, units, stratify=stratify))
    except ValueError as fault:
        fault.add_note("Permutation importance splits each fold's training rows again.")
        raise


def _losses(study: Study, scorer: Any, fold: Fold, n_repeats: int, seed: int) -> Array:
    """The fold's score that is lost when each column is shuffled, as a mean over the repeats.

    Shuffling within one row would change nothing, nor would a subject's age within that subject.
    So a fold that holds only one of either takes its new values from all rows.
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


def _mean_losses(by_fold: Sequence[Array]) -> Array:
    """Over the folds where they are defined. A column whose loss never is stays to the last."""
    losses = np.array(by_fold, float)
    check_defined(losses)
    return np.array([-Score.of(-column).mean for column in losses.T])


def _fit_and_read(study: Study, scorer: Any, source: str) -> Array | None:
    return _read_off(fit_clone(*study), study.X, source)


def _read_off(fitted: Any, X: Matrix, source: str) -> Array | None:
    """The importances in a model that was fitted on X. None asks for permutation."""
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
    spreads = np.sqrt(class_spreads(numeric_table(X), np.zeros(n_rows, int)).squares[0])
    return np.asarray(np.linalg.norm(coefficients.reshape(-1, n_columns) * spreads, axis=0))


def _last_step(model: Any, X: Matrix) -> tuple[Any, Matrix]:
    """A pipeline's model and the X that it sees, as long as each column stays itself."""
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
