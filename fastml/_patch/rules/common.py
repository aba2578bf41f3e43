"""What several rules need."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._patch.call import Call


def reject_if(condition: object, fault: str) -> None:
    """Leave to scikit-learn a call that it refuses or warns of, so that it does so in its words."""
    if condition:
        raise ValueError(fault)


def reject_wide_indices(X: Any) -> None:
    """Many of scikit-learn's solvers refuse sparse matrices with 64-bit indices."""
    reject_if(sparse.issparse(X) and X.indices.dtype != np.int32, "X has 64-bit indices.")


def float_type(X: Any) -> Any:
    """Return the type in which most of scikit-learn's estimators work on X."""
    return np.float32 if X.dtype == np.float32 else np.float64


def cast(call: Call, dtype: Any, *names: str) -> None:
    """Give those of these fitted attributes that are NumPy's, or dicts of arrays, another type."""
    state = vars(call.fitted)
    for name in names:
        if isinstance(state.get(name), np.ndarray | np.generic):
            state[name] = state[name].astype(dtype, copy=False)
        elif isinstance(state.get(name), dict):
            state[name] = {key: part.astype(dtype, copy=False) for key, part in state[name].items()}
