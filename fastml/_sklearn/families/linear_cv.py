"""The state of ridge and logistic regression with a cross-validated penalty."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegressionCV

from fastml._sklearn.families.linear import (
    COEFFICIENTS,
    HAS_ALPHA,
    exported_coefficients,
    logistic_solver,
)
from fastml._sklearn.parameters import defaults, is_same
from fastml._sklearn.transfer import State, Transfer, as_numpy, shared, sharing

RIDGE = "alpha_", "best_score_", "cv_results_"
LOGISTIC = (
    *COEFFICIENTS,
    "classes_",
    "coefs_paths_",
    "scores_",
    "n_iter_",
    "l1_ratio_",
    "l1_ratios_",
)


def _exported_ridge(ours: Any, theirs: Any) -> State:
    numbers = as_numpy(ours, "best_score_", *(() if theirs.cv is None else ("alpha_",)))
    return shared(ours, *RIDGE) | exported_coefficients(ours) | numbers


def _exported_logistic(ours: Any, theirs: Any) -> State:
    state = shared(ours, *LOGISTIC) | exported_coefficients(ours)
    if HAS_ALPHA:
        chosen = "newton-cd-gram" if ours.l1_ratios_.any() else "lbfgs"
        state["solver_"] = chosen if theirs.solver == "auto" else theirs.solver
        return state | shared(ours, "alpha_", "alphas_") | {"_C_": ours.C_, "_Cs_": ours.Cs_}
    if theirs.l1_ratios is None or is_same(theirs.l1_ratios, "warn"):
        state["l1_ratios_"] = np.array([None])
        if theirs.refit and np.ndim(ours.l1_ratio_):
            state["l1_ratio_"] = np.full(len(ours.l1_ratio_), None)
    return state | shared(ours, "C_", "Cs_")


def _imported_logistic(theirs: Any, ours: Any) -> State:
    state = shared(theirs, *LOGISTIC) | {"solver_": "newton"}
    if HAS_ALPHA:
        return state | shared(theirs, "alpha_", "alphas_") | {"C_": theirs._C_, "Cs_": theirs._Cs_}
    if theirs.l1_ratios_[0] is None:
        state["l1_ratios_"] = np.array([ratio := float(theirs.penalty == "l1")])
        state["l1_ratio_"] = np.full(np.shape(theirs.C_), ratio)[()]
    Cs = np.asarray(theirs.Cs_, np.float64)
    return state | {"C_": theirs.C_, "Cs_": Cs, "alpha_": 1 / theirs.C_, "alphas_": 1 / Cs}


def _their_logistic_overrides(ours: Any) -> State:
    """Name the penalties without a deprecated parameter, and choose a solver for them all."""
    (alphas, Cs), ratios, theirs = ours._grid(), ours._ratios(), defaults(LogisticRegressionCV)
    hardest = max(ratios, key=lambda ratio: (0 < ratio < 1, ratio))
    solver, is_legacy = logistic_solver(ours.solver, hardest, Cs.max()), ours._is_legacy()
    overrides = {"penalty": "deprecated", "solver": solver, "dual": theirs["dual"], "alphas": 10}
    overrides |= {"l1_ratios": tuple(ratios.tolist()), "scoring": ours._scoring()}
    if HAS_ALPHA and (ours.refit or ours._averages_alphas):
        overrides |= {"alphas": alphas, "Cs": "deprecated"}
    else:
        overrides["Cs"] = Cs
    overrides["use_legacy_attributes"] = is_legacy or ("deprecated" if HAS_ALPHA else False)
    if solver != "liblinear" or ours.intercept_scaling in (1, "deprecated"):
        overrides["intercept_scaling"] = theirs["intercept_scaling"]
    return overrides


def _our_logistic_overrides(theirs: Any) -> State:
    """Without a refit, the mean of the best Cs is wanted even if their number is the default."""
    if theirs.refit or not isinstance(theirs.Cs, Integral):
        return {}
    return {"Cs": np.logspace(-4, 4, int(theirs.Cs))}


TRANSFERS = {
    "RidgeCV": Transfer(_exported_ridge, sharing(*COEFFICIENTS, *RIDGE)),
    "LogisticRegressionCV": Transfer(
        _exported_logistic, _imported_logistic, _their_logistic_overrides, _our_logistic_overrides
    ),
}
