"""The rule for `KNNImputer`. Its `fit` only keeps the rows, so scikit-learn's runs."""

from numbers import Real
from typing import Any

from fastml import _checks
from fastml._patch.call import Call, refuse_if
from fastml._patch.listed import NothingToGain
from fastml.solvers.impute import find_gaps


def knn_imputer(call: Call) -> Any:
    model = call.model
    refuse_if(callable(model.metric) or callable(model.weights), "It calls a function of yours.")
    refuse_if(not model.copy, "With copy=False, scikit-learn may fill the rows of its own fit.")
    refuse_if(not isinstance(model.missing_values, Real), "missing_values is not a number.")
    if not find_gaps(_checks.matrix("X", call.X, scan=False), model.missing_values).any():
        raise NothingToGain("X has no gaps.")
    return call.run()
