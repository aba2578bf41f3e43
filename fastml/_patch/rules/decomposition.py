"""The rules for PCA and NMF. PCA's scores and covariances stay with scikit-learn."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._patch.call import Call, refuse_if
from fastml._patch.listed import NothingToGain
from fastml._patch.rules.common import cast, float_type, reject_if
from fastml.solvers.decomposition import nndsvd_factors

MIN_PCA_VALUES = 500_000  # scikit-learn fits fewer just as fast, unless it needs a full SVD
MIN_NMF_VALUES = 500
NMF_ZERO = 1e-6  # scikit-learn fills the entries of a start that are below this, in any unit


def pca(call: Call) -> Any:
    model, X = call.model, call.X
    if call.fits:
        if model.svd_solver == "auto" and _is_small(X, model.n_components):
            raise NothingToGain("The table is small.")
        _check_pca_solver(model.svd_solver, model.n_components, X)
    result = call.run()
    if call.fits:
        refuse_if(not call.ours.explained_variance_.any(), "X has no variance.")
        cast(call, float_type(X), "mean_")
        if call.fitted.noise_variance_:
            call.fitted.noise_variance_ = float_type(X)(call.fitted.noise_variance_)
    if model.whiten and call.method != "fit":
        variances = call.ours.explained_variance_
        lowest = variances.max(initial=0) * np.finfo(float_type(X)).eps
        refuse_if((variances <= lowest).any(), "It whitens a component that has no variance.")
    return result


def _is_small(X: Any, wanted: Any) -> bool:
    if sparse.issparse(X) or X.size >= MIN_PCA_VALUES:
        return False
    # The conditions under which scikit-learn takes a Gram matrix, or randomises.
    is_tall = X.shape[0] >= 10 * X.shape[1]
    wants_few = isinstance(wanted, Integral) and int(wanted) < min(X.shape) // 10
    return bool(is_tall or (max(X.shape) > 500 and wants_few))


def _check_pca_solver(solver: str, wanted: Any, X: Any) -> None:
    if sparse.issparse(X):
        reject_if(solver in ("full", "randomized"), f"{solver!r} takes no sparse X.")
        solver = "arpack" if solver == "auto" else solver
    reject_if(solver == "arpack" and min(X.shape) == 1, "ARPACK needs two rows and two columns.")
    if solver in ("arpack", "randomized") and wanted is not None:
        most = min(X.shape) - (solver == "arpack")
        reject_if(not (isinstance(wanted, Integral) and 1 <= int(wanted) <= most), "n_components")


def nmf(call: Call) -> Any:
    model, X = call.model, call.X
    refuse_if(model.solver != "cd", "Multiplicative updates can end at another minimum.")
    if not call.fits:
        reject_if(call.ours.components_.dtype != float_type(X), "X has another type than the fit.")
        reject_if(not call.ours.components_.any(), "All components are zero.")
        return call.run()
    if X.size < MIN_NMF_VALUES:
        raise NothingToGain("The table is small.")
    given = [call.arguments.get(name) for name in "WH"]
    if any(factor is not None for factor in given):
        types = {getattr(factor, "dtype", None) for factor in given}
        reject_if(types != {np.dtype(float_type(X))}, "W and H must have the type of X.")
        return call.run()
    k = X.shape[1] if model.n_components in (None, "auto") else model.n_components
    if model.init not in (None, "nndsvd", "nndsvda", "nndsvdar") or k > min(X.shape):
        return call.run()
    ours = call.ours
    W, H = _nmf_start(X, k, model.init or "nndsvda", model.random_state)
    ours.init = "custom"
    return call.run(W=W, H=H)


def _nmf_start(X: Any, k: int, init: str, seed: Any) -> tuple[Any, Any]:
    """scikit-learn fills the zeros by the mean of X, although the factors have another unit."""
    *factors, mean = nndsvd_factors(X, k)
    generator = _checks.random_state(seed)
    for factor in factors:
        zeros = factor < NMF_ZERO
        if init == "nndsvdar":
            factor[zeros] = np.abs(mean * generator.standard_normal(zeros.sum()) / 100)
        else:
            np.putmask(factor, zeros, mean if init == "nndsvda" else 0)
    return factors[0], factors[1]
