"""The rules for Poisson regression and the linear support vector classifier."""

from typing import Any

import numpy as np

from fastml._patch.call import Call, refuse_if
from fastml._patch.rules.common import cast, float_type, reject_if, reject_wide_indices
from fastml._patch.rules.linear import predict, their_solver
from fastml._sklearn.families.glm import HAS_L1


def poisson(call: Call) -> None:
    refuse_if(not isinstance(call.model.solver, str), "The solver is a class.")
    is_undetermined = call.model.alpha == 0 and call.X.shape[0] <= call.X.shape[1]
    refuse_if(is_undetermined, "Many fits are exact, and they predict new rows differently.")
    if (solver := their_solver(call)) == "newton-cd":
        reject_wide_indices(call.X)
    call.run()
    cast(call, float_type(call.X), "intercept_")
    if HAS_L1:  # that release reports its solver
        call.fitted.solver_ = solver


def linear_svc(call: Call) -> Any:
    if not call.fits:
        return predict(call)
    model, weights = call.model, call.sample_weight
    reject_wide_indices(call.X)
    if not isinstance(model.dual, str):
        is_refused = model.penalty == "l1" if model.dual else model.loss == "hinge"
        reject_if(is_refused, "LIBLINEAR has no solver for these parameters.")
    call.run()
    if weights is not None:
        y = call.y.ravel()
        refuse_if(
            len(np.unique(y[weights > 0])) < len(call.ours.classes_), "A class has no weight."
        )
    if isinstance(model.class_weight, dict):
        refuse_if(0 in model.class_weight.values(), "A class has no weight.")
    return None
