"""Gaussian mixtures by expectation-maximisation (Dempster, Laird and Rubin, 1977).

`em` holds the loop, and starts from `init`. One pass over the rows (`e_step`) finds the
responsibilities and sums their moments, from which `m_step` takes the next parameters.

Routes: a prediction for a few wide rows reads the parameters in place (`few_rows`).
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
    "mixture_labels",
    "mixture_log_densities",
    "mixture_log_likelihood",
    "mixture_responsibilities",
    "sample_mixture",
]
