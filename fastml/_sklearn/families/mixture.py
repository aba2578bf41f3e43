"""The state of a Gaussian mixture."""

from typing import Any

import numpy as np

from fastml._sklearn.transfer import State, Transfer, as_numpy, shared, sharing

PARAMETERS = "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"
REPORT = "converged_", "n_iter_", "lower_bound_", "lower_bounds_"
AUTO_FLOOR = 1e-6  # what reg_covar="auto" is for columns with a variance of one or more


def _exported(ours: Any, theirs: Any) -> State:
    dtype = np.asarray(ours.means_).dtype
    state = shared(ours, *PARAMETERS, *REPORT) | as_numpy(ours, "lower_bound_", dtype=dtype)
    if "lower_bounds_" in state:  # a model that was put together by hand has none
        state["lower_bounds_"] = list(np.asarray(ours.lower_bounds_, dtype))
    return state


def _their_overrides(ours: Any) -> State:
    return {"reg_covar": AUTO_FLOOR} if isinstance(ours.reg_covar, str) else {}


TRANSFERS = {
    "GaussianMixture": Transfer(_exported, sharing(*PARAMETERS, *REPORT), _their_overrides)
}
