"""The state of Poisson regression and of the linear support vector classifier."""

from typing import Any

import numpy as np
from sklearn.linear_model import PoissonRegressor

from fastml._sklearn.families.linear import COEFFICIENTS, exported_coefficients
from fastml._sklearn.parameters import defaults
from fastml._sklearn.transfer import State, Transfer, shared, sharing

# scikit-learn 1.10 has an L1 term, more solvers, and one that it chooses by itself.
HAS_L1 = "l1_ratio" in defaults(PoissonRegressor)
L1_SOLVERS = "auto", "newton-cd", "newton-cd-gram"
OLDER_SOLVERS = "lbfgs", "newton-cholesky"


def _exported_poisson(ours: Any, theirs: Any) -> State:
    state = exported_coefficients(ours) | shared(ours, "n_iter_")
    state["_base_loss"] = PoissonRegressor()._get_loss()
    if not HAS_L1:
        return state
    if not ours.fit_intercept:
        state["intercept_"] = np.asarray(ours.intercept_, ours.coef_.dtype)
    chosen = "newton-cd-gram" if theirs.l1_ratio else "lbfgs"
    return state | {"solver_": chosen if theirs.solver == "auto" else theirs.solver}


def _poisson_overrides(ours: Any) -> State:
    """Name a solver that this release has, and that takes the penalty."""
    if not HAS_L1:
        return {} if ours.solver in OLDER_SOLVERS else {"solver": "lbfgs"}
    return {"solver": "auto"} if ours.l1_ratio and ours.solver not in L1_SOLVERS else {}


def _imported_poisson(theirs: Any, ours: Any) -> State:
    state = shared(theirs, *COEFFICIENTS, "n_iter_")
    return state | {"intercept_": float(np.asarray(theirs.intercept_))}


def _svc_overrides(ours: Any) -> State:
    """LIBLINEAR solves the plain hinge only in the dual, and an L1 penalty only in the primal."""
    is_refused = ours.penalty == "l1" if ours.dual else ours.loss == "hinge"
    return {"dual": "auto"} if is_refused else {}


SVC_STATE = sharing(*COEFFICIENTS, "classes_", "n_iter_")
TRANSFERS = {
    "LinearSVC": Transfer(SVC_STATE, SVC_STATE, _svc_overrides),
    "PoissonRegressor": Transfer(_exported_poisson, _imported_poisson, _poisson_overrides),
}
