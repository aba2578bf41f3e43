"""The algorithms at the level of arrays: arrays in, a named tuple out.

The names listed here are public. Each checks all that it is given, and none needs scikit-learn.
"""

from fastml._layouts.c45 import C45Tree
from fastml.solvers.c45 import c45_probabilities, fit_c45
from fastml.solvers.dbscan import DBSCANResult, fit_dbscan, predict_dbscan
from fastml.solvers.kmeans import fit_kmeans
from fastml.solvers.kmeans_apply import (
    centre_distances,
    kmeans_inertia,
    nearest_centres,
    update_kmeans,
)
from fastml.solvers.kmeans_result import KMeansResult
from fastml.solvers.lasso import LassoPath, LassoResult, fit_lasso, fit_lasso_path
from fastml.solvers.lasso_constrained import ConstrainedLassoResult, fit_constrained_lasso
from fastml.solvers.lasso_cv import LassoCVResult, fit_lasso_cv
from fastml.solvers.least_squares import LeastSquaresResult, fit_least_squares
from fastml.solvers.logistic import LogisticResult, fit_logistic
from fastml.solvers.mixture import MixtureResult, fit_mixture
from fastml.solvers.mixture_apply import (
    mixture_labels,
    mixture_log_densities,
    mixture_responsibilities,
    sample_mixture,
)
from fastml.solvers.mixture_model import Mixture
from fastml.solvers.svm import SupportVectorMachine, fit_svm, fit_svr
from fastml.solvers.svm_data import Kernel
from fastml.solvers.svm_predict import Votes, svm_decision, svm_votes
from fastml.solvers.tree import Tree, fit_tree
from fastml.solvers.tree_apply import apply_tree, decision_paths
from fastml.solvers.tree_prune import PruningPath, prune_tree, pruning_path

__all__ = [
    "C45Tree",
    "ConstrainedLassoResult",
    "DBSCANResult",
    "KMeansResult",
    "Kernel",
    "LassoCVResult",
    "LassoPath",
    "LassoResult",
    "LeastSquaresResult",
    "LogisticResult",
    "Mixture",
    "MixtureResult",
    "PruningPath",
    "SupportVectorMachine",
    "Tree",
    "Votes",
    "apply_tree",
    "c45_probabilities",
    "centre_distances",
    "decision_paths",
    "fit_c45",
    "fit_constrained_lasso",
    "fit_dbscan",
    "fit_kmeans",
    "fit_lasso",
    "fit_lasso_cv",
    "fit_lasso_path",
    "fit_least_squares",
    "fit_logistic",
    "fit_mixture",
    "fit_svm",
    "fit_svr",
    "fit_tree",
    "kmeans_inertia",
    "mixture_labels",
    "mixture_log_densities",
    "mixture_responsibilities",
    "nearest_centres",
    "predict_dbscan",
    "prune_tree",
    "pruning_path",
    "sample_mixture",
    "svm_decision",
    "svm_votes",
    "update_kmeans",
]
