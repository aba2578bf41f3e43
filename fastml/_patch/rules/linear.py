"""The rules for least squares, the lasso and logistic regression."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._patch.call import Call, refuse_if, shallow_copy
from fastml._patch.listed import NothingToGain
from fastml._patch.rules.common import cast, float_type, reject_if, reject_wide_indices
from fastml._sklearn.steps import run_until_rows

NARROW_SOLVERS = "liblinear", "newton-cd", "sag", "saga"  # they take only 32-bit indices


def least_squares(call: Call) -> Any:
    if not call.fits:
        return _predict(call)
    is_sparse = sparse.issparse(call.X)
    reject_if(is_sparse and call.model.positive, "positive=True takes no sparse X.")
    call.run()
    if not (is_sparse or call.model.positive):
        singular = call.ours.singular_
        kept = np.count_nonzero(singular > call.model.tol * singular.max())
        refuse_if(kept != call.ours.rank_, "tol cuts off a singular value that fastml would keep.")
    return None


def ridge(call: Call) -> Any:
    if not call.fits:
        return _predict(call)
    solver, positive = call.model.solver, call.model.positive
    reject_if(solver != "auto" and positive != (solver == "lbfgs"), "positive needs 'lbfgs'.")
    if sparse.issparse(call.X):
        is_fit = solver in ("auto", "lbfgs", "lsqr", "sparse_cg")
        reject_if(not is_fit and (call.model.fit_intercept or solver == "svd"), "X is sparse.")
    refuse_if(solver in ("lsqr", "sag", "saga"), f"n_iter_ counts the steps of {solver!r}.")
    return call.run()


def lasso(call: Call) -> Any:
    if not call.fits:
        return _predict(call)
    reject_if(call.model.alpha == 0, "alpha=0 is least squares.")
    return lasso_cv(call)


def lasso_cv(call: Call) -> Any:
    if not call.fits:
        return _predict(call)
    refuse_if(np.ndim(call.model.precompute), "It is given a Gram matrix.")
    reject_wide_indices(call.X)
    call.run()
    cast(call, float_type(call.X), "dual_gap_")
    return None


def path(call: Call) -> Any:
    arguments = call.arguments
    if not arguments.get("check_input", True):  # as scikit-learn's own estimators call it
        raise NothingToGain("It is a step of scikit-learn's own fit.")
    is_given = np.ndim(arguments.get("precompute")) or arguments.get("Xy") is not None
    refuse_if(is_given, "It is given a Gram matrix.")
    for name in "sample_weight", "penalty_weights":
        reject_if(name in arguments, f"{name} means something else to fastml.")
    defaults = {"n_alphas": "deprecated", "alphas": "warn"}
    call.arguments = {
        name: value
        for name, value in arguments.items()
        if not (isinstance(value, str) and value == defaults.get(name))
    }
    is_old = "n_alphas" in call.arguments or call.arguments.get("alphas", 100) is None
    reject_if(is_old, "n_alphas and alphas=None are deprecated.")
    return call.run()


def logistic(call: Call) -> Any:
    if not call.fits:
        return _predict(call)
    model, X = call.model, call.X
    checked = shallow_copy(model)
    vars(checked).pop("feature_names_in_", None)
    run_until_rows(call.original, checked, X.shape, call.y)
    solver = getattr(checked, "solver_", model.solver)
    if solver in NARROW_SOLVERS:
        reject_wide_indices(X)
    if solver == "liblinear":
        reject_if(len(np.unique(call.y)) > 2, "'liblinear' takes two classes.")
        reject_if(np.isinf(call.ours._strength()[0]), "'liblinear' needs a penalty.")
        call.ours.warm_start = False
    call.run()
    call.drop_warnings("has no effect")  # scikit-learn has said so
    if solver == "liblinear":
        cast(call, np.float64, "coef_", "intercept_")
    if hasattr(checked, "solver_"):
        call.fitted.solver_ = solver
    return None


def _predict(call: Call) -> Any:
    """scikit-learn's result has the type that X, the coefficients and the intercept share."""
    coef, intercept = call.model.coef_, call.model.intercept_
    refuse_if(not isinstance(coef, np.ndarray), "coef_ is not a dense array.")
    return call.run().astype(np.result_type(call.X.dtype, coef, intercept), copy=False)
