"""Principal component analysis and non-negative matrix factorisation.

PCA is the singular value decomposition of the centred table, which `_linalg/svd.py` finds on the
table's shorter side. Its densities are those of probabilistic PCA (Tipping and Bishop, 1999). NMF
alternates coordinate descent on its two factors (Cichocki and Phan, 2009), with repeated sweeps
(Gillis and Glineur, 2012) and extrapolation (Ang and Gillis, 2019).

Files
-----
- `pca.py` fits the components, and chooses their number.
- `pca_dominant.py` rescales columns that are far larger than the others.
- `pca_transform.py` gives scores, reconstructions, densities and the covariance.
- `nmf.py` has the iteration, its stopping rule, and the solve of W for a fixed H.
- `nmf_data.py` checks and summarises X, and `nmf_init.py` gives the starting factors.

Routes of PCA
-------------
`_linalg.svd.choose_route` takes the route with the lower estimated cost:

- "eigh", for many components or a short side, sums the centred Gram matrix in float64 and calls
  LAPACK. It takes two passes over the rows, and at most three more over ill-conditioned columns.
- "lanczos", for few components of a large table, runs block Lanczos on the rows or on their Gram
  matrix. A component's error is its residual over the relative gap to the next variance.

On both, directions with a variance below 1e-8 of the largest (float32: 1e-10) are computed again
from the rows, without the larger ones. Where "eigh" has 32 or more of them, it first probes eight
fixed mixtures, and stops if these hold only rounding. Where the columns' norms span more than 2^32,
the largest are scaled by powers of two, which changes the result by known factors.

The mean is subtracted from each value before any product. In a sparse matrix this is done for the
columns without implicit zeros, the only ones that can have a large offset.

NMF has one route. After five plain iterations, each update of a factor sweeps up to ten times for
one pass over X, and extrapolates while that lowers the objective.
"""

from fastml.solvers.decomposition.nmf import (
    NMFResult,
    Penalty,
    checked_factor,
    fit_nmf,
    nmf_coefficients,
)
from fastml.solvers.decomposition.nmf_init import INITS, nndsvd_factors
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
    "nndsvd_factors",
    "pca_covariance",
    "pca_log_densities",
    "pca_rows",
    "pca_scores",
]
