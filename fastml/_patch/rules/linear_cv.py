"""The rules for ridge and logistic regression with a cross-validated penalty."""

import numpy as np
import sklearn
from scipy import sparse

from fastml._patch.call import Call, refuse_if
from fastml._patch.rules.common import cast, float_type, reject_if, reject_wide_indices
from fastml._patch.rules.linear import NARROW_SOLVERS, their_solver
from fastml._sklearn.families.linear import HAS_ALPHA

FOLD_WARNINGS = "is undefined on", "lack a class", "lacks a class"


def ridge(call: Call) -> None:
    _check_search(call)
    reject_if(sparse.issparse(call.X) and call.model.gcv_mode == "svd", "'svd' takes no sparse X.")
    is_single = np.shape(call.y)[1:] in ((), (1,))
    refuse_if(call.model.alpha_per_target and is_single, "alpha_per_target has only one target.")
    _search(call)


def logistic(call: Call) -> None:
    _check_search(call)
    model, X = call.model, call.X
    solver = their_solver(call)
    if solver in NARROW_SOLVERS:
        reject_wide_indices(X)
    reject_if(
        solver == "liblinear" and len(np.unique(call.y)) > 2, "'liblinear' takes two classes."
    )
    is_scaled = solver == "liblinear" and model.intercept_scaling not in (1, "deprecated")
    refuse_if(is_scaled and model.refit, "scikit-learn's refit ignores intercept_scaling.")
    is_named = vars(model).get("penalty") in ("l1", "l2")
    refuse_if(is_named and np.ndim(model.l1_ratios), "penalty overrules l1_ratios.")
    call.ours._scores_by_class_weight = HAS_ALPHA  # as scikit-learn does from 1.10 on
    _search(call)
    dtype, state = float_type(X) if HAS_ALPHA else np.float64, vars(call.fitted)
    cast(call, dtype, "coef_", "intercept_", "scores_", "coefs_paths_")
    if HAS_ALPHA:
        state["solver_"] = solver
        cast(call, dtype, "l1_ratios_", "alpha_", "alphas_")


def _check_search(call: Call) -> None:
    model, metadata = call.model, call.arguments.keys() - {"X", "y"}
    metadata = {name for name in metadata if call.arguments[name] is not None}
    is_routed = sklearn.get_config()["enable_metadata_routing"]
    refuse_if(metadata and is_routed, "Metadata is routed to its scorer or its splitter.")
    reject_if(metadata - {"sample_weight"}, "Metadata needs routing.")
    is_function = callable(model.scoring) and not hasattr(model.scoring, "get_metadata_routing")
    refuse_if(is_function, "scoring is a function, which expects scikit-learn's model.")


def _search(call: Call) -> None:
    call.run()
    is_odd = any(words in held.message for held in call.warnings for words in FOLD_WARNINGS)
    refuse_if(is_odd, "A fold lacks a class, or its score is undefined.")
