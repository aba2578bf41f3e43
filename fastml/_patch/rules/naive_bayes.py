"""The rules for naive Bayes."""

from typing import Any

import numpy as np

from fastml._patch.call import Call, refuse_if
from fastml._patch.rules.common import cast, float_type, reject_if
from fastml.naive_bayes._counts import MIN_ALPHA
from fastml.solvers.naive_bayes import ClassMoments, class_moments, column_variances


def counting(call: Call) -> Any:
    model = call.model
    if call.fits:
        reject_if(np.min(model.alpha) < MIN_ALPHA, "alpha is too small to smooth.")
        reject_if(call.name == "BernoulliNB" and np.ndim(model.alpha), "alpha is an array.")
    else:
        logs = call.ours.feature_log_prob_
        refuse_if(np.isinf(logs).any(), "A probability is zero.")
        refuse_if(call.name == "BernoulliNB" and not np.all(logs), "A probability is one.")
    return _run(call)


def gaussian(call: Call) -> Any:
    """scikit-learn adds one variance to all columns: a share of the widest in the latest rows."""
    ours, X = call.ours, call.X
    if not call.fits:
        is_regular = ours.class_count_.all() and ours.var_.min() > 0
        refuse_if(not is_regular, "A class has no rows, or no variance.")
        result = call.run()
        dtype = np.result_type(X.dtype, call.model.theta_)
        return result if call.method == "predict" else result.astype(dtype, copy=False)
    ours.var_smoothing, epsilon = 0.0, None
    if call.resumes or call.sample_weight is not None:
        epsilon = _smoothing(call, class_moments(X, np.zeros(X.shape[0], np.uint8)))
    if call.resumes:
        ours._unsmoothed = call.model.var_ - epsilon
    _run(call)
    if epsilon is None:
        epsilon = _smoothing(
            call, ClassMoments(ours.classes_, ours.class_count_, ours.theta_, ours.var_)
        )
    call.fitted.epsilon_, call.fitted.var_ = epsilon, ours.var_ + epsilon
    dtype = call.model.theta_.dtype if call.resumes else float_type(X)
    cast(call, dtype, "epsilon_", "var_", "theta_", "class_count_", "class_prior_")
    return None


def _run(call: Call) -> Any:
    """scikit-learn keeps classes of text as NumPy's shortest strings, whatever y held."""
    result = call.run()
    if call.fits and call.fitted.classes_.dtype.kind in "OU":
        call.fitted.classes_ = np.array(call.fitted.classes_.tolist())
    return result


def _smoothing(call: Call, moments: ClassMoments) -> Any:
    return call.model.var_smoothing * column_variances(moments).max()
