"""The state of the support vector machines, which scikit-learn keeps as LIBSVM reads it."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._sklearn.transfer import State, Transfer, shared
from fastml.exceptions import UnsupportedOptionError

PUBLIC = "support_", "support_vectors_", "dual_coef_", "intercept_", "fit_status_", "shape_fit_"
CLASSES = "classes_", "class_weight_"
FITTED_ROWS = "_BaseLibSVM__Xfit"  # kept only for a callable kernel


def _kernel_name(model: Any) -> str:
    return "precomputed" if callable(model.kernel) else str(model.kernel)


def _exported(ours: Any, theirs: Any) -> State:
    name, is_classifier = _kernel_name(theirs), "classes_" in vars(ours)
    if (name, theirs.degree, theirs.coef0) != (ours._kernel, ours._degree, ours._coef0):
        raise UnsupportedOptionError("Its kernel has changed since the fit. Fit it again.")
    vectors, dual = ours.support_vectors_, ours.dual_coef_
    is_sparse = sparse.issparse(vectors)
    if is_sparse:
        vectors = _libsvm_rows(vectors)
        dual = _with_every_entry(dual)
    else:
        vectors = np.ascontiguousarray(vectors, np.float64)
        dual = np.ascontiguousarray(dual, np.float64)
    # LIBSVM's first class is the positive one, and scikit-learn's second.
    is_binary = is_classifier and len(ours.classes_) == 2
    n_iter = np.atleast_1d(ours.n_iter_).astype(np.int32)
    state = shared(ours, *PUBLIC, *CLASSES) | {
        "support_vectors_": vectors,
        "dual_coef_": dual,
        "n_iter_": n_iter if is_classifier else ours.n_iter_,
        "_dual_coef_": -dual if is_binary else dual,
        "_intercept_": -ours.intercept_ if is_binary else ours.intercept_.copy(),
        "_n_support": ours._n_support if is_classifier else ours._n_support.repeat(2),
        "_num_iter": n_iter,
        "_sparse": is_sparse,
        "_gamma": 0.0 if name == "precomputed" else _gamma(theirs.gamma, ours._gamma),
        "_effective_probability": False,
        "_probA": np.empty(0),
        "_probB": np.empty(0),
    }
    return state | {FITTED_ROWS: ours._fitted_X} if callable(theirs.kernel) else state


def _gamma(given: Any, fitted: float) -> Any:
    return given if given == fitted else np.float64(fitted) if given == "scale" else fitted


def _libsvm_rows(rows: Any) -> Any:
    """Return sparse rows with float64 values, and sorted indices of 32 bits."""
    if max(rows.nnz, *rows.shape) > np.iinfo(np.int32).max:
        raise UnsupportedOptionError("scikit-learn takes no support vectors with 64-bit indices.")
    indices = (part.astype(np.int32, copy=False) for part in (rows.indices, rows.indptr))
    rows = type(rows)((rows.data.astype(np.float64, copy=False), *indices), rows.shape)
    return rows if rows.has_sorted_indices else rows.sorted_indices()


def _with_every_entry(dual: Any) -> Any:
    """Return sparse coefficients with their zeros written out, since LIBSVM reads only `data`."""
    n_rows, n_columns = dual.shape
    if dual.nnz == n_rows * n_columns:
        return dual
    columns = np.tile(np.arange(n_columns, dtype=np.int32), n_rows)
    starts = np.arange(n_rows + 1, dtype=np.int32) * n_columns
    return type(dual)((dual.toarray().ravel(), columns, starts), dual.shape)


def _imported(theirs: Any, ours: Any) -> State:
    state, name = shared(theirs, *PUBLIC, *CLASSES, "n_iter_"), _kernel_name(theirs)
    if theirs._probA.size:
        raise UnsupportedOptionError(
            "It was fitted with probability=True, and fastml's SVC gives no probabilities."
        )
    n_support = theirs._n_support if "classes_" in state else np.array([len(theirs.support_)], "i4")
    if "classes_" in state and len(n_support) != len(theirs.classes_):
        raise UnsupportedOptionError("One of its classes had no weight, and so has no machine.")
    return state | {
        "_kernel": name,
        "_gamma": float(theirs._gamma),
        "_degree": theirs.degree,
        "_coef0": theirs.coef0,
        "_n_support": n_support,
        "_coef": _normals(theirs, ours) if name == "linear" else None,
        "_fitted_X": vars(theirs)[FITTED_ROWS] if callable(theirs.kernel) else None,
    }


def _normals(theirs: Any, ours: Any) -> Any:
    """Return the coefficients of a linear kernel, which scikit-learn computes at each request."""
    state = vars(ours)
    unchanged = all(state.get(name) is vars(theirs)[name] for name in PUBLIC[:3])
    return state["_coef"] if unchanged and state["_coef"] is not None else theirs.coef_


TRANSFERS = dict.fromkeys(["SVC", "SVR"], Transfer(_exported, _imported))
