"""The state of PCA and NMF."""

from typing import Any

import numpy as np

from fastml._sklearn.transfer import State, Transfer, as_numpy, shared, sharing
from fastml.exceptions import UnsupportedOptionError

PCA = "components_", "n_components_", "n_samples_"
PCA_FLOATS = "mean_", "noise_variance_", "singular_values_"
PCA_VARIANCES = "explained_variance_", "explained_variance_ratio_"
NMF = "components_", "n_components_", "n_iter_", "reconstruction_err_"
FROBENIUS = 2
NOISE = 1e-13  # a standard deviation below this share of the largest is only rounding


def _exported_pca(ours: Any, theirs: Any) -> State:
    solver = "full" if ours.svd_solver == "auto" else ours.svd_solver  # fastml never randomises
    floats = as_numpy(ours, *PCA_FLOATS, *PCA_VARIANCES, dtype=ours.components_.dtype)
    return shared(ours, *PCA) | floats | {"_fit_svd_solver": solver}


def _checked_whitening(source: Any, target: Any) -> State:
    """The two libraries put different floors under the standard deviations that they divide by."""
    deviations = np.sqrt(source.explained_variance_)
    floor = max(np.finfo(source.components_.dtype).eps, NOISE * deviations.max(initial=0))
    if source.whiten and (deviations < floor).any():
        raise UnsupportedOptionError(
            "It whitens a component with next to no variance, which the two libraries scale "
            "differently. Fit it with fewer components, or on standardised columns."
        )
    return {}


def _exported_nmf(ours: Any, theirs: Any) -> State:
    error = as_numpy(ours, "reconstruction_err_", dtype=ours.components_.dtype)
    private = {"_n_components": ours.n_components_, "_beta_loss": FROBENIUS}
    return shared(ours, *NMF) | error | private


def _imported_nmf(theirs: Any, ours: Any) -> State:
    if theirs.beta_loss not in ("frobenius", FROBENIUS):
        raise UnsupportedOptionError(
            f"It has beta_loss={theirs.beta_loss!r}, and fastml transforms by the Frobenius loss."
        )
    return shared(theirs, *NMF)


TRANSFERS = {
    "PCA": Transfer(
        _exported_pca,
        sharing(*PCA, *PCA_FLOATS, *PCA_VARIANCES),
        exported_slowly=_checked_whitening,
        imported_slowly=_checked_whitening,
    ),
    "NMF": Transfer(_exported_nmf, _imported_nmf),
}
