"""Gaussian mixtures by expectation-maximisation (Dempster, Laird and Rubin, 1977).

EM maximises the weighted mean log-likelihood of the rows. The E-step computes each component's
responsibility for each row. The M-step sets each component's weight, mean and covariance from the
moments of the rows under those responsibilities.

One pass over the data does both: it takes the E-step on a tile of a few hundred rows, and adds the
tile to the moments while it is still in the cache. With k components and d columns, a row costs
about k d^2 multiply-adds for "full", d^2 / 2 + 3 k d for "tied", 4 k d for "diag" and 2 k d for
"spherical". The sums skip a responsibility below 2^-73 of the largest in its row, far under their
rounding error, which halves the work for well separated clusters. Predicted responsibilities are
not rounded to zero.

Offsets and units cost no accuracy:

- Distances start from the differences between a row and a mean.
- Moments are taken about each component's previous mean. If the mean then moves by more than a
  thousand standard deviations, the pass is repeated about the new mean.
- A tied covariance is the scatter of all rows minus that of the means, and each row is whitened
  once for all components. Where either step would cancel, as with clusters a thousand standard
  deviations apart, it is done as for "full".

NaN marks a *gap*. EM then maximises the likelihood of the values that were observed (Ghahramani and
Jordan, 1994): the E-step also finds the conditional mean and covariance of each row's gaps under
each component, and the M-step takes the expected moments. With matrices, m gaps add about k m d
multiply-adds to a row and k m^3 to each pattern of gaps, and "tied" costs as much as "full".

Files
-----
- `em` has the entry point and the loop, `init` the starts, and `model` the parameters and their
  checks.
- `passes` runs the passes over the rows, in the workspace of `tiles`. The E-step itself is in
  `_kernels/mixture/`.
- `m_step` turns the moments into the next parameters.
- `gap_passes` and `incomplete` take the places of `passes` and `m_step` if X has gaps.
- `covariances` adds the variance floor, repairs singular matrices and computes the precision
  Cholesky factors. `collapse` keeps outliers out of the floor, and warns of collapsed components.
- `predict` applies a fitted mixture, with the help of `few_rows`.

Routes
------
`em.choose_route` picks how several runs share the threads. The results are the same:

- "side_by_side" gives each thread whole runs, if the fit is too small to keep them all busy and
  shows no progress bar.
- "in_turn" shares each pass among the threads.

`predict.choose_route` picks the route of a prediction. The two agree to rounding:

- "few_rows" reads the parameters in place, for a few unweighted rows of at least 64 columns. A few
  means up to 96, or up to d for "full" and "tied" if that is more, and fewer with very many
  components.
- "tiles" is the E-step of a fit.

Memory
------
Each thread has a tile of a few MB, or of at most about 400 rows if there are very many
columns or components. It also has its own sums, which are as large as the covariances of "full" or
"diag". Every start except "random" needs a few words for each row. With gaps, a start
fills them in a copy of a table that is in memory.
"""

from fastml.solvers.mixture.em import MixtureResult, fit_mixture
from fastml.solvers.mixture.model import (
    COVARIANCE_TYPES,
    Mixture,
    checked_mixture,
    count_parameters,
    covariance_shape,
    fits_float32,
)
from fastml.solvers.mixture.predict import (
    mixture_imputed,
    mixture_labels,
    mixture_log_densities,
    mixture_log_likelihood,
    mixture_responsibilities,
    sample_mixture,
)

__all__ = [
    "COVARIANCE_TYPES",
    "Mixture",
    "MixtureResult",
    "checked_mixture",
    "count_parameters",
    "covariance_shape",
    "fit_mixture",
    "fits_float32",
    "mixture_imputed",
    "mixture_labels",
    "mixture_log_densities",
    "mixture_log_likelihood",
    "mixture_responsibilities",
    "sample_mixture",
]
