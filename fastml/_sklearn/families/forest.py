"""The state of a forest.

Both libraries draw a tree's rows again from its seed when they are asked for `estimators_samples_`.
They draw the same rows, with a few exceptions. Then the converted forest does not know its rows,
and raises an error if it is asked for them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from fastml._sklearn.families import categories, tree
from fastml._sklearn.parameters import defaults
from fastml._sklearn.transfer import State, Transfer, shared
from fastml.solvers.forest import DRAWS_PER_ROW, Bagging

PUBLIC = "n_outputs_", "classes_", "n_classes_"
OUT_OF_BAG = "oob_score_", "oob_prediction_", "oob_decision_function_"


def _exported(ours: Any, theirs: Any) -> State:
    template = clone(theirs.estimator)
    n_rows, weights, n_draws = bagging = Bagging(**ours._fits[-1]["bagging"])
    if weights is not None and weights.min() == weights.max():
        weights = None  # fastml then draws as if there were none
    known = _draws_alike(bagging._replace(weights=weights)) and _one_bagging(ours)
    return {
        **shared(ours, *PUBLIC, *OUT_OF_BAG),
        **categories.exported(ours, theirs),
        "estimator_": template,
        "estimators_": [tree_like(template, own, tree.exported) for own in ours.estimators_],
        "_n_samples": n_rows,
        "_sample_weight": weights,
        "_n_samples_bootstrap": n_draws if known else None,
    }


def _draws_alike(bagging: Bagging) -> bool:
    """Return whether a seed gives the same rows in both libraries."""
    n_rows, weights, n_draws = bagging
    if n_draws is None:
        return True
    if weights is None:
        return n_draws <= DRAWS_PER_ROW * n_rows
    present = weights[weights > 0]
    return bool(present.min() < present.max() and n_draws <= DRAWS_PER_ROW * len(present))


def _one_bagging(ours: Any) -> bool:
    """Return whether all warm starts drew from the same rows, as scikit-learn assumes."""
    *earlier, last = (fit["bagging"] for fit in ours._fits)
    return all(np.array_equal(each[name], last[name]) for each in earlier for name in last)


def tree_like(template: Any, source: Any, state_of: Callable[[Any, Any], State]) -> Any:
    """Return a tree of the template's class, with the parameters and the state of `source`."""
    kind: type = type(template)
    target: Any = object.__new__(kind)
    state = vars(target)
    state.update(vars(template))
    state.update(shared(source, *defaults(kind), "n_features_in_"))
    state.update(state_of(source, target))
    return target


def _imported(theirs: Any, ours: Any) -> State:
    template = ours.estimator
    trees = [tree_like(template, own, tree.imported) for own in theirs.estimators_]
    return (
        shared(theirs, *PUBLIC, *OUT_OF_BAG) | {"estimators_": trees} | categories.imported(theirs)
    )


def _imported_slowly(theirs: Any, ours: Any) -> State:
    trees = [tree_like(ours.estimator, own, tree.imported_whole) for own in theirs.estimators_]
    for own in trees:
        vars(own).update(categories.imported(theirs))
    bagging = Bagging(theirs._n_samples, theirs._sample_weight, theirs._n_samples_bootstrap)
    known = _draws_alike(bagging) and bool(theirs.bootstrap) == (bagging.n_draws is not None)
    seeds = np.array([own.random_state if known else 0 for own in trees])  # zero is no tree's
    return {"estimators_": trees, "_fits": [{"seeds": seeds, "bagging": bagging._asdict()}]}


def _rounded_splits(ours: Any) -> set[int]:
    return set().union(*map(tree.rounded_splits, ours.estimators_))


FOREST = Transfer(
    _exported, _imported, imported_slowly=_imported_slowly, rounded_splits=_rounded_splits
)
TRANSFERS = dict.fromkeys(
    [
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
        "RandomForestClassifier",
        "RandomForestRegressor",
    ],
    FOREST,
)
