"""The state of least squares, the lasso and logistic regression."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from fastml._sklearn.parameters import defaults, is_same
from fastml._sklearn.transfer import State, Transfer, as_numpy, shared, sharing

COEFFICIENTS = "coef_", "intercept_"
LASSO = *COEFFICIENTS, "dual_gap_", "n_iter_"
SEARCH = "alpha_", "alphas_", "l1_ratio_", "mse_path_"
LOGISTIC = *COEFFICIENTS, "classes_", "n_iter_"
# scikit-learn's nearest names for the methods that only fastml has.
RIDGE_SOLVERS = {"qr": "svd", "coordinate_descent": "lbfgs"}

# scikit-learn 1.10 takes `alpha` for 1 / C, has more solvers, and reports the one that it chose.
HAS_ALPHA = "alpha" in defaults(LogisticRegression)
L2_SOLVERS = "lbfgs", "newton-cg", "newton-cholesky", "sag"
NEWER_SOLVERS = "auto", "newton-cd", "newton-cd-gram"


def exported_coefficients(ours: Any) -> State:
    """Return the coefficients and the intercept, which scikit-learn keeps in one type."""
    state = shared(ours, *COEFFICIENTS)
    if type(ours.intercept_) is not float or ours.fit_intercept:
        state |= as_numpy(ours, "intercept_", dtype=np.result_type(ours.coef_.dtype, np.float32))
    return state


def _exported_least_squares(ours: Any, theirs: Any) -> State:
    return exported_coefficients(ours) | shared(ours, "rank_", "singular_")


def _imported_least_squares(theirs: Any, ours: Any) -> State:
    """scikit-learn has no rank or singular values for sparse X, or with `positive=True`."""
    return shared(theirs, *COEFFICIENTS, "rank_", "singular_")


def _exported_ridge(ours: Any, theirs: Any) -> State:
    state = exported_coefficients(ours) | shared(ours, "n_iter_", "solver_")
    if state.get("solver_") in RIDGE_SOLVERS:
        state["solver_"] = RIDGE_SOLVERS[ours.solver_]
    return state


def _ridge_overrides(ours: Any) -> State:
    """In scikit-learn, "lbfgs" is the solver for positive coefficients, and for nothing else."""
    return {} if bool(ours.positive) == (ours.solver == "lbfgs") else {"solver": "auto"}


def _exported_lasso(ours: Any, theirs: Any) -> State:
    numbers = as_numpy(ours, "alpha_", "l1_ratio_")
    numbers |= as_numpy(ours, "dual_gap_", "mse_path_", dtype=ours.coef_.dtype)
    return shared(ours, *LASSO, *SEARCH) | exported_coefficients(ours) | numbers


def _exported_logistic(ours: Any, theirs: Any) -> State:
    state = shared(ours, *LOGISTIC) | exported_coefficients(ours)
    if not HAS_ALPHA:
        return state
    if theirs.solver != "auto":
        return state | {"solver_": theirs.solver}
    return state | {"solver_": "newton-cd-gram" if theirs.l1_ratio else "lbfgs"}


def _imported_logistic(theirs: Any, ours: Any) -> State:
    """scikit-learn keeps no curve of the loss."""
    return shared(theirs, *LOGISTIC) | {"solver_": "newton", "loss_curve_": np.empty(0)}


def _their_logistic_overrides(ours: Any) -> State:
    """Name the penalty without a deprecated parameter, and choose a solver for it."""
    C, l1_ratio = ours._strength()
    solver = logistic_solver(ours.solver, l1_ratio if np.inf > C else 0, C)
    overrides = {"penalty": "deprecated", "l1_ratio": l1_ratio, "solver": solver, "n_jobs": None}
    overrides["alpha"] = ours.alpha if ours.alpha != 1 and np.inf > C else 1 / C
    overrides["C"] = "deprecated" if HAS_ALPHA else C
    theirs = defaults(LogisticRegression)
    overrides["dual"] = theirs["dual"]  # a way to the same answer
    if solver != "liblinear" or ours.intercept_scaling in (1, "deprecated"):
        overrides["intercept_scaling"] = theirs["intercept_scaling"]
    return overrides


def logistic_solver(given: str, l1_ratio: float, C: float) -> str:
    """Return the given solver if scikit-learn's takes this penalty, or else one that does."""
    unsuited = (
        given == "gd"
        or (given in L2_SOLVERS and l1_ratio > 0)
        or (given in NEWER_SOLVERS and not HAS_ALPHA)
        or (given == "liblinear" and (0 < l1_ratio < 1 or np.inf == C))
    )
    if not unsuited:
        return given
    return "auto" if HAS_ALPHA else "saga" if l1_ratio else "lbfgs"


def _our_logistic_overrides(theirs: Any) -> State:
    """scikit-learn 1.9 lets a named penalty overrule `l1_ratio`, where fastml refuses the two."""
    penalty = vars(theirs).get("penalty")
    return {"l1_ratio": 0.0} if is_same(penalty, "l1") or is_same(penalty, "l2") else {}


LASSOS = Transfer(_exported_lasso, sharing(*LASSO, *SEARCH))
TRANSFERS = {
    "LinearRegression": Transfer(_exported_least_squares, _imported_least_squares),
    "Ridge": Transfer(
        _exported_ridge, sharing(*COEFFICIENTS, "n_iter_", "solver_"), _ridge_overrides
    ),
    "LogisticRegression": Transfer(
        _exported_logistic, _imported_logistic, _their_logistic_overrides, _our_logistic_overrides
    ),
    **dict.fromkeys(["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV"], LASSOS),
}
