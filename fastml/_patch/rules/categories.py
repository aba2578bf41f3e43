"""The rules for trees and forests that may be given `categorical_features`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from fastml._patch.call import Call, refuse_if, shallow_copy
from fastml._patch.rules import tree as numeric
from fastml._patch.rules.common import reject_if
from fastml._sklearn.families.categories import categorical_columns, encode_for_fit


def tree(call: Call) -> Any:
    return _on_codes(call, numeric.tree)


def forest(call: Call) -> Any:
    return _on_codes(call, numeric.forest)


def _on_codes(call: Call, rule: Callable[[Call], Any]) -> Any:
    """Let scikit-learn's own encoder number the categories, and fit on those numbers."""
    model, X = call.model, call.arguments.get("X")
    if not call.fits or call.resumes:
        refuse_if(vars(model).get("is_categorical_") is not None, "It was fitted on categories.")
    if not call.fits or getattr(model, "categorical_features", None) is None:
        return rule(call)
    mask, fitted = categorical_columns(model, X), call.fitted
    encoder: dict[str, Any] = {}
    if mask is not None:
        reject_if(sparse.issparse(X) or call.resumes, "Categories need a new fit on dense rows.")
        is_ordered = call.y.ndim == 1 and not (is_classifier(model) and len(np.unique(call.y)) > 2)
        is_random = getattr(getattr(model, "estimator", model), "splitter", None) == "random"
        reject_if(not (is_ordered or is_random), "Categories need two classes or one target.")
        call.X, encoder = encode_for_fit(fitted, X, mask)
    call.model = shallow_copy(model)
    call.model.categorical_features = mask
    result = rule(call)
    vars(fitted).update(encoder)
    return result
