"""The rule for gradient boosting."""

from typing import Any

import numpy as np
from sklearn.dummy import DummyRegressor

from fastml._patch.call import Call, refuse_if
from fastml._patch.listed import NothingToGain
from fastml._patch.rules.common import reject_if
from fastml._patch.rules.tree import float32_rows

MIN_ROWS = 1500  # scikit-learn answers fewer before fastml has read the trees


def boosting(call: Call) -> Any:
    model = call.model
    if not call.fits and getattr(call.arguments.get("X"), "shape", (0,))[:1] < (MIN_ROWS,):
        raise NothingToGain("scikit-learn predicts so few rows just as fast.")
    X = float32_rows(call)
    reject_if(isinstance(X, np.ndarray) and np.isnan(X.min(initial=0)), "X holds NaN.")
    if not call.fits:
        return call.run(X=X)
    refuse_if(call.resumes, "A warm start goes on with scikit-learn's generator.")
    refuse_if(call.arguments.get("monitor") is not None, "monitor reads scikit-learn's variables.")
    refuse_if(hasattr(model.init, "fit"), "scikit-learn fits init in place.")
    if model.n_iter_no_change is not None and call.sample_weight is not None:
        refuse_if(not np.all(call.sample_weight), "It may hold out rows of weight zero.")
    reject_if(model.criterion != "deprecated", "criterion is deprecated.")
    reject_if(np.ndim(call.y) != 1, "y is no vector.")
    if model.init is None and model.loss in ("absolute_error", "huber", "quantile"):
        level = model.alpha if model.loss == "quantile" else 0.5
        call.ours.init = DummyRegressor(strategy="quantile", quantile=level)  # which interpolates
    for stale in "oob_scores_", "oob_improvement_", "oob_score_":
        vars(call.fitted).pop(stale, None)
    return call.run(X=X)
