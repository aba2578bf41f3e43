"""The searches, which keep the same state. The conversion goes on to the models inside them."""

from typing import Any

from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

from fastml._sklearn.transfer import State, Transfer, shared

RESULTS = (
    *("cv_results_", "n_splits_", "scorer_", "multimetric_", "refit_time_"),
    *("best_index_", "best_score_", "best_params_", "best_estimator_"),
)


def _exported(ours: Any, theirs: Any) -> State:
    classes = getattr(ours, "classes_", None)
    splitter = check_cv(ours.cv, classes, classifier=is_classifier(ours.estimator))
    return shared(ours, *RESULTS) | {"_checked_cv_orig": splitter}


SEARCH = Transfer(_exported, lambda theirs, ours: shared(theirs, *RESULTS))
TRANSFERS = {"GridSearchCV": SEARCH, "RandomizedSearchCV": SEARCH}
