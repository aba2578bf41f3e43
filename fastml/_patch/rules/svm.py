"""The rule for support vector machines."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight

from fastml._patch.call import Call, refuse_if
from fastml._patch.rules.common import reject_if, reject_wide_indices
from fastml._sklearn.steps import shows_its_coefficients


def machine(call: Call) -> Any:
    refuse_if(callable(call.model.kernel), "The kernel is a function.")
    X = call.X
    reject_wide_indices(X)
    reject_if(sparse.issparse(X) and call.model.kernel == "precomputed", "The kernel is sparse.")
    if X.dtype != np.float64:
        X = X.astype(np.float64)
    if not call.fits:
        refuse_if(not shows_its_coefficients(call.model), "Its coefficients were edited.")
    elif call.sample_weight is not None:
        _without_weights(call, X)
    return call.run(X=X)


def _without_weights(call: Call, X: Any) -> None:
    """scikit-learn takes neither `gamma` nor the class weights from the sample weights."""
    ours, weights = call.ours, call.sample_weight
    reject_if(np.isscalar(call.arguments["sample_weight"]), "sample_weight is one number.")
    refuse_if(weights.min() < 0, "A sample weight is negative.")
    if isinstance(ours.gamma, str) and ours.gamma == "scale":
        variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        ours.gamma = 1 / (X.shape[1] * variance) if variance else 1.0
    if call.name != "SVC":
        return
    y = call.y.ravel()
    reject_if(y.shape != weights.shape, "sample_weight has another length than y.")
    classes = np.unique(y)
    refuse_if(len(np.unique(y[weights > 0])) < len(classes), "A class has no weight.")
    if isinstance(ours.class_weight, str):
        factors = compute_class_weight(ours.class_weight, classes=classes, y=y)
        ours.class_weight = dict(zip(classes, factors, strict=True))
