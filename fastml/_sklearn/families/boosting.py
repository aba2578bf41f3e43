"""The state of gradient boosting."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import check_random_state

from fastml._sklearn.families import tree
from fastml._sklearn.families.forest import tree_like
from fastml._sklearn.transfer import State, Transfer, shared
from fastml._typing import Array
from fastml.exceptions import UnsupportedOptionError

PUBLIC = "classes_", "n_classes_", "n_estimators_", "n_trees_per_iteration_", "max_features_"
SCORES = "train_score_", "oob_scores_", "oob_improvement_", "oob_score_"


def _exported(ours: Any, theirs: Any) -> State:
    if ours._categories is not None:
        raise UnsupportedOptionError("scikit-learn's gradient boosting takes no categories.")
    if any(ours._settings[name] != getattr(theirs, name) for name in ("loss", "learning_rate")):
        raise UnsupportedOptionError("Its loss or learning_rate was changed after the fit.")
    state, probe = shared(ours, *PUBLIC, *SCORES), clone(theirs)
    vars(probe).update(state)
    generator = clone(check_random_state(theirs.random_state), safe=False)
    trees = _trees_like(DecisionTreeRegressor(), ours, tree.exported)
    for own in trees.flat:
        own.random_state = generator
    return state | {
        "estimators_": trees,
        "init_": ours.init_,
        "_loss": probe._get_loss(sample_weight=None),
        "_rng": generator,
    }


def _imported(theirs: Any, ours: Any) -> State:
    start, n_classes = theirs.init_, vars(theirs).get("n_classes_", 1)
    prior = np.full(n_classes, 1 / n_classes)  # it goes unused beside an initial model
    if theirs.init is None:
        prior, start = np.ravel(start.class_prior_ if n_classes > 1 else start.constant_), None
    settings = shared(theirs, "loss", "learning_rate") | {"alpha": theirs.alpha, "prior": prior}
    return shared(theirs, *PUBLIC, *SCORES) | {
        "estimators_": _trees_like(ours._tree_class(), theirs, tree.imported),
        "_settings": settings,
        "_init": start,
    }


def _imported_slowly(theirs: Any, ours: Any) -> State:
    trees = _trees_like(ours._tree_class(), theirs, tree.imported_whole)
    for own in trees.flat:
        own.random_state = None  # scikit-learn's trees share its generator
    return {"estimators_": trees}


def _trees_like(template: Any, source: Any, state_of: Callable[[Any, Any], State]) -> Array:
    trees = (tree_like(template, own, state_of) for own in source.estimators_.flat)
    return np.fromiter(trees, object).reshape(source.estimators_.shape)


def _rounded_splits(ours: Any) -> set[int]:
    return set().union(*map(tree.rounded_splits, ours.estimators_.flat))


BOOSTING = Transfer(
    _exported, _imported, imported_slowly=_imported_slowly, rounded_splits=_rounded_splits
)
TRANSFERS = dict.fromkeys(["GradientBoostingClassifier", "GradientBoostingRegressor"], BOOSTING)
