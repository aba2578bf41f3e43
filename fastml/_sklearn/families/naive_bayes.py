"""The state of the naive Bayes classifiers."""

from typing import Any

import numpy as np

from fastml._sklearn.transfer import State, Transfer, shared, sharing
from fastml.exceptions import UnsupportedOptionError

COUNTS = "classes_", "class_count_", "feature_count_", "feature_log_prob_", "class_log_prior_"
GAUSSIANS = "classes_", "class_count_", "class_prior_", "theta_", "var_"


def _exported_counts(ours: Any, theirs: Any) -> State:
    if not np.isfinite(ours.feature_log_prob_.min()):
        raise UnsupportedOptionError(
            "Without smoothing, some of its probabilities are zero, and scikit-learn would answer "
            "with NaN. Fit it with an alpha above zero."
        )
    return shared(ours, *COUNTS)


def _gaussians(model: Any) -> State:
    if model.priors is not None and model.class_prior_[model.class_count_ == 0].any():
        raise UnsupportedOptionError(
            "One of its classes has a prior but no rows. fastml never predicts such a class, and "
            "scikit-learn may."
        )
    return shared(model, *GAUSSIANS)


def _exported_gaussians(ours: Any, theirs: Any) -> State:
    """`var_` includes the smoothing of each column. scikit-learn reports that of the widest."""
    return _gaussians(ours) | {"epsilon_": np.max(ours.epsilon_)}


def _imported_gaussians(theirs: Any, ours: Any) -> State:
    n_columns = theirs.theta_.shape[1]
    return _gaussians(theirs) | {
        "epsilon_": np.full(n_columns, theirs.epsilon_, np.float64),
        "_unsmoothed": np.maximum(theirs.var_ - theirs.epsilon_, 0, dtype=np.float64),
        "resolution_": np.zeros(n_columns),
        "_extremes": np.empty(0),
    }


TRANSFERS = {
    "BernoulliNB": Transfer(_exported_counts, sharing(*COUNTS)),
    "MultinomialNB": Transfer(_exported_counts, sharing(*COUNTS)),
    "GaussianNB": Transfer(_exported_gaussians, _imported_gaussians),
}
