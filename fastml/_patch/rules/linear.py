"""The rules for least squares, the lasso and logistic regression."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._patch.call import Call, refuse_if, shallow_copy
from fastml._patch.listed import NothingToGain
from fastml._patch.rules.common import cast, float_type, reject_if, reject_wide_indices
from fastml._sklearn.parameters import defaults, is_same
from fastml._sklearn.steps import run_until_rows

COUNTING_SOLVERS = "lsqr", "sag", "saga"  # those of `Ridge` that set `n_iter_`
MIN_VALUES = 500  # scikit-learn is faster on smaller least-squares problems
LIBLINEAR_MAX = 1e30  # scikit-learn refuses a larger value
# The default solver of logistic regression takes any value of these.
UNRESTRICTED = {"C", "alpha", "class_weight", "fit_intercept", "max_iter", "random_state", "tol"}
NARROW_SOLVERS = "liblinear", "newton-cd", "sag", "saga"  # they take only 32-bit indices


def least_squares(call: Call) -> Any:
    if not call.fits:
        return predict(call)
    if call.X.size < MIN_VALUES:
        raise NothingToGain("The table is small.")
    is_sparse = sparse.issparse(call.X)
    reject_if(is_sparse and call.model.positive, "positive=True takes no sparse X.")
    call.run()
    if call.model.positive and not call.model.fit_intercept:
        cast(call, np.float64, "coef_")
    if is_sparse or call.model.positive:
        for name in "rank_", "singular_":
            vars(call.fitted).pop(name, None)
    else:
        singular = call.ours.singular_
        kept = np.count_nonzero(singular > call.model.tol * singular.max())
        refuse_if(kept != call.ours.rank_, "tol cuts off a singular value that fastml would keep.")
    return None


def ridge(call: Call) -> Any:
    if not call.fits:
        return predict(call)
    solver, positive = call.model.solver, call.model.positive
    reject_if(solver != "auto" and positive != (solver == "lbfgs"), "positive needs 'lbfgs'.")
    if sparse.issparse(call.X):
        is_fit = solver in ("auto", "lbfgs", "lsqr", "sparse_cg")
        reject_if(not is_fit and (call.model.fit_intercept or solver == "svd"), "X is sparse.")
    call.run()
    fitted = call.fitted
    if solver != "auto":
        fitted.solver_ = solver
    elif positive or sparse.issparse(call.X):
        fitted.solver_ = "lbfgs" if positive else "sparse_cg"
    if solver not in COUNTING_SOLVERS:
        fitted.n_iter_ = None
    elif fitted.n_iter_ is None:  # a factorisation is one step
        fitted.n_iter_ = np.ones(len(np.atleast_2d(fitted.coef_)), np.int32)
    return None


def lasso(call: Call) -> Any:
    if not call.fits:
        return predict(call)
    _check_caller(call)
    reject_if(call.model.alpha == 0, "alpha=0 is least squares.")
    return lasso_cv(call)


def lasso_cv(call: Call) -> Any:
    if not call.fits:
        return predict(call)
    for_splitter = call.arguments.keys() - {"X", "y", "sample_weight", "check_input"}
    refuse_if(for_splitter, "It is given metadata for its splitter.")
    refuse_if(np.ndim(call.model.precompute), "It is given a Gram matrix.")
    refuse_if(vars(call.model).get("eps", 0) > 1, "eps above one gives a rising path.")
    reject_wide_indices(call.X)
    call.run()
    cast(call, float_type(call.X), "dual_gap_")
    cast(call, np.float64, "mse_path_")
    return None


def path(call: Call) -> Any:
    arguments = call.arguments
    _check_caller(call)
    is_given = np.ndim(arguments.get("precompute", False)) or arguments.get("Xy") is not None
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
        if np.ndim(vars(call.model).get("coef_")) == 1:  # as LogisticRegressionCV sets it
            raise NothingToGain("It is a step of scikit-learn's own fit.")
        return predict(call)
    model, X = call.model, call.X
    refuse_if(model.max_iter == 0, "max_iter=0 asks for scikit-learn's start.")
    solver = _checked_solver(call)
    if solver in NARROW_SOLVERS:
        reject_wide_indices(X)
    if solver == "liblinear":
        reject_if(len(np.unique(call.y)) > 2, "'liblinear' takes two classes.")
        reject_if(np.isinf(call.ours._strength()[0]), "'liblinear' needs a penalty.")
        reject_if(X.max() > LIBLINEAR_MAX, "X is too large for 'liblinear'.")
        call.ours.warm_start = False
    call.run()
    call.drop_warnings("has no effect")  # scikit-learn has said so
    if solver == "liblinear":
        cast(call, np.float64, "coef_", "intercept_")
    if solver != "auto" and hasattr(call.fitted, "solver_"):
        call.fitted.solver_ = solver
    return None


def _checked_solver(call: Call) -> str:
    """Do as `their_solver`, but skip the checks for parameters that are known to pass them."""
    model, given = call.model, vars(call.model)
    is_usual = all(
        is_same(given[name], default) or (name in UNRESTRICTED and default != "deprecated")
        for name, default in defaults(call.pair.theirs).items()
    )
    if is_usual:
        return str(model.solver)
    return their_solver(call)


def their_solver(call: Call) -> str:
    """Return the solver that scikit-learn would take, after its errors and warnings."""
    checked = shallow_copy(call.model)
    for stale in "solver_", "feature_names_in_":
        vars(checked).pop(stale, None)
    run_until_rows(call.original, checked, call.X.shape, call.y)
    return str(getattr(checked, "solver_", call.model.solver))


def _check_caller(call: Call) -> None:
    if not call.arguments.get("check_input", True):  # as scikit-learn's own estimators call it
        raise NothingToGain("It is a step of scikit-learn's own fit.")


def predict(call: Call) -> Any:
    """Predict in the common type of X, the coefficients and the intercept, as scikit-learn does."""
    coef, intercept = call.model.coef_, call.model.intercept_
    refuse_if(not isinstance(coef, np.ndarray), "coef_ is not a dense array.")
    return call.run().astype(np.result_type(call.X.dtype, coef, intercept), copy=False)
