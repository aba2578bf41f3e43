"""Naive Bayes for real columns (`gaussian`) and for `counts`, from one pass of sums by class."""

from fastml.solvers.naive_bayes.bayes_rule import checked_priors, logarithm, over_classes
from fastml.solvers.naive_bayes.counts import (
    ClassCounts,
    bernoulli_log_probabilities,
    bernoulli_posterior,
    checked_logarithms,
    class_counts,
    merge_counts,
    multinomial_log_probabilities,
    multinomial_posterior,
)
from fastml.solvers.naive_bayes.gaussian import (
    ClassMoments,
    GaussianClasses,
    checked_gaussians,
    class_moments,
    gaussian_posterior,
    merge_moments,
)
from fastml.solvers.naive_bayes.smoothing import (
    Extremes,
    GaussianSums,
    checked_extremes,
    gaussian_sums,
    merge_sums,
    smoothed_variances,
)

__all__ = [
    "ClassCounts",
    "ClassMoments",
    "Extremes",
    "GaussianClasses",
    "GaussianSums",
    "bernoulli_log_probabilities",
    "bernoulli_posterior",
    "checked_extremes",
    "checked_gaussians",
    "checked_logarithms",
    "checked_priors",
    "class_counts",
    "class_moments",
    "gaussian_posterior",
    "gaussian_sums",
    "logarithm",
    "merge_counts",
    "merge_moments",
    "merge_sums",
    "multinomial_log_probabilities",
    "multinomial_posterior",
    "over_classes",
    "smoothed_variances",
]
