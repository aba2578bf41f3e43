"""Principal components (`pca`) and non-negative matrix factorisation (`nmf`).

PCA takes its singular vectors from `_linalg/svd.py`. NMF alternates coordinate descent on its two
factors (Cichocki and Phan, 2009).
"""

from fastml.solvers.decomposition.nmf import (
    NMFResult,
    Penalty,
    checked_factor,
    fit_nmf,
    nmf_coefficients,
)
from fastml.solvers.decomposition.nmf_init import INITS
from fastml.solvers.decomposition.pca import PCAResult, fit_pca
from fastml.solvers.decomposition.pca_transform import (
    checked_axes,
    pca_covariance,
    pca_log_densities,
    pca_rows,
    pca_scores,
)

__all__ = [
    "INITS",
    "NMFResult",
    "PCAResult",
    "Penalty",
    "checked_axes",
    "checked_factor",
    "fit_nmf",
    "fit_pca",
    "nmf_coefficients",
    "pca_covariance",
    "pca_log_densities",
    "pca_rows",
    "pca_scores",
]
