"""The state of the naive Bayes classifiers."""

from typing import Any

import numpy as np

from fastml._sklearn.transfer import State, Transfer, shared, sharing
from fastml.exceptions import UnsupportedOptionError

COUNTS = "classes_", "class_count_", "feature_count_", "feature_log_prob_", "class_log_prior_"
GAUSSIANS = "classes_", "class_count_", "class_prior_", "theta_", "var_"
WIDE = 1e20  # a variance with which no value of a column favours a class


def _exported_counts(ours: Any, theirs: Any) -> State:
    logs = ours.feature_log_prob_
    if not np.isfinite(logs.min()) or ("binarize" in vars(ours) and logs.max() >= 0):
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


def _without_zero_variances(ours: Any, theirs: Any) -> State:
    """fastml passes over a constant column, where scikit-learn would divide by its variance."""
    variances = np.where(ours.var_.any(axis=0), ours.var_, WIDE)
    if not variances.all():
        raise UnsupportedOptionError(
            "Without smoothing, some of its variances are zero, and scikit-learn would answer "
            "with NaN. Fit it with a var_smoothing above zero."
        )
    return {"var_": variances}


def _with_zero_variances(theirs: Any, ours: Any) -> State:
    """Undo `_without_zero_variances`, so that a later `partial_fit` can learn such a column."""
    varies = (theirs.var_ != WIDE).any(axis=0)
    state = _imported_gaussians(theirs, ours)
    return {name: state[name] * varies for name in ("var_", "epsilon_", "_unsmoothed")}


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
    "GaussianNB": Transfer(
        _exported_gaussians,
        _imported_gaussians,
        exported_slowly=_without_zero_variances,
        imported_slowly=_with_zero_variances,
    ),
}
