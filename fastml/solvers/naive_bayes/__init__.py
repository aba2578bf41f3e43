"""Gaussian, multinomial and Bernoulli naive Bayes.

The columns are taken to be independent within each class, so a model is a function of sums over the
rows of each class. A fit is one pass over blocks of rows, whose sums are merged, and `partial_fit`
merges batches in the same way. A prediction adds each class's log prior to its log likelihood, and
normalises by Bayes' rule.

Sources: Duda and Hart, "Pattern classification and scene analysis", 1973, and McCallum and Nigam,
"A comparison of event models for naive Bayes text classification", 1998.

Files
-----
- `bayes_rule`: the blocks, the merging of classes, the priors and Bayes' rule.
- `gaussian`: each class's means and variances, and the Gaussian likelihood.
- `smoothing`: a floor and a smoothing for those variances that do not depend on units.
- `counts`: each class's counts, and the multinomial and Bernoulli likelihoods.

Routes
------
Each model has one route. Dense and sparse counts differ only in their kernels.
"""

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
    column_variances,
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
    "column_variances",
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
