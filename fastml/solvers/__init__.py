"""The algorithms at the level of arrays: arrays in, a named tuple out.

The names listed here are public. Each checks all that it is given, and none needs scikit-learn.
"""

from fastml._layouts.c45 import C45Tree
from fastml._layouts.rl import Process
from fastml.solvers.c45 import c45_probabilities, fit_c45
from fastml.solvers.dbscan import DBSCANResult, dbscan_predictor, fit_dbscan, predict_dbscan
from fastml.solvers.forest import Forest, fit_forest
from fastml.solvers.forest_apply import forest_values
from fastml.solvers.information import SplitGains, split_gains
from fastml.solvers.kmeans import fit_kmeans, seed_kmeans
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
from fastml.solvers.mean_shift import MeanShiftResult, fit_mean_shift, mean_radius
from fastml.solvers.mixture import MixtureResult, fit_mixture
from fastml.solvers.mixture_apply import (
    mixture_labels,
    mixture_log_densities,
    mixture_log_likelihood,
    mixture_responsibilities,
    sample_mixture,
)
from fastml.solvers.mixture_model import Mixture
from fastml.solvers.mlp import MLPResult, fit_mlp, update_mlp
from fastml.solvers.mlp_descent import DescentState
from fastml.solvers.mlp_network import Network, initial_network, network_scores
from fastml.solvers.mlp_settings import Training
from fastml.solvers.moments import correlations
from fastml.solvers.naive_bayes_counts import (
    ClassCounts,
    bernoulli_log_probabilities,
    bernoulli_posterior,
    class_counts,
    merge_counts,
    multinomial_log_probabilities,
    multinomial_posterior,
)
from fastml.solvers.naive_bayes_gaussian import (
    ClassMoments,
    GaussianClasses,
    class_moments,
    gaussian_posterior,
    merge_moments,
)
from fastml.solvers.neighbors import Nearest, NeighborIndex
from fastml.solvers.neighbors_radius import Neighborhoods
from fastml.solvers.nmf import NMFResult, Penalty, fit_nmf, nmf_coefficients
from fastml.solvers.pca import PCAResult, fit_pca
from fastml.solvers.pca_apply import pca_covariance, pca_log_densities, pca_rows, pca_scores
from fastml.solvers.rl_build import process_from_arrays, process_from_outcomes
from fastml.solvers.rl_learning import Learned, fit_monte_carlo_control, fit_q_learning
from fastml.solvers.rl_monte_carlo import Estimates, fit_monte_carlo_evaluation
from fastml.solvers.rl_planning import Plan, fit_policy_iteration, fit_value_iteration
from fastml.solvers.rl_play import Environment
from fastml.solvers.rl_values import policy_values
from fastml.solvers.rows import standardise_rows
from fastml.solvers.signal import SignalPlan, plan_features, window_features
from fastml.solvers.spectral import SpectralResult, fit_spectral, rbf_affinity
from fastml.solvers.svm import SupportVectorMachine, fit_svm, fit_svr
from fastml.solvers.svm_data import Kernel
from fastml.solvers.svm_predict import Votes, svm_decision, svm_votes
from fastml.solvers.tree import Tree, fit_tree
from fastml.solvers.tree_apply import apply_tree, decision_paths
from fastml.solvers.tree_prune import PruningPath, prune_tree, pruning_path

__all__ = [
    "C45Tree",
    "ClassCounts",
    "ClassMoments",
    "ConstrainedLassoResult",
    "DBSCANResult",
    "DescentState",
    "Environment",
    "Estimates",
    "Forest",
    "GaussianClasses",
    "KMeansResult",
    "Kernel",
    "LassoCVResult",
    "LassoPath",
    "LassoResult",
    "Learned",
    "LeastSquaresResult",
    "LogisticResult",
    "MLPResult",
    "MeanShiftResult",
    "Mixture",
    "MixtureResult",
    "NMFResult",
    "Nearest",
    "NeighborIndex",
    "Neighborhoods",
    "Network",
    "PCAResult",
    "Penalty",
    "Plan",
    "Process",
    "PruningPath",
    "SignalPlan",
    "SpectralResult",
    "SplitGains",
    "SupportVectorMachine",
    "Training",
    "Tree",
    "Votes",
    "apply_tree",
    "bernoulli_log_probabilities",
    "bernoulli_posterior",
    "c45_probabilities",
    "centre_distances",
    "class_counts",
    "class_moments",
    "correlations",
    "dbscan_predictor",
    "decision_paths",
    "fit_c45",
    "fit_constrained_lasso",
    "fit_dbscan",
    "fit_forest",
    "fit_kmeans",
    "fit_lasso",
    "fit_lasso_cv",
    "fit_lasso_path",
    "fit_least_squares",
    "fit_logistic",
    "fit_mean_shift",
    "fit_mixture",
    "fit_mlp",
    "fit_monte_carlo_control",
    "fit_monte_carlo_evaluation",
    "fit_nmf",
    "fit_pca",
    "fit_policy_iteration",
    "fit_q_learning",
    "fit_spectral",
    "fit_svm",
    "fit_svr",
    "fit_tree",
    "fit_value_iteration",
    "forest_values",
    "gaussian_posterior",
    "initial_network",
    "kmeans_inertia",
    "mean_radius",
    "merge_counts",
    "merge_moments",
    "mixture_labels",
    "mixture_log_densities",
    "mixture_log_likelihood",
    "mixture_responsibilities",
    "multinomial_log_probabilities",
    "multinomial_posterior",
    "nearest_centres",
    "network_scores",
    "nmf_coefficients",
    "pca_covariance",
    "pca_log_densities",
    "pca_rows",
    "pca_scores",
    "plan_features",
    "policy_values",
    "predict_dbscan",
    "process_from_arrays",
    "process_from_outcomes",
    "prune_tree",
    "pruning_path",
    "rbf_affinity",
    "sample_mixture",
    "seed_kmeans",
    "split_gains",
    "standardise_rows",
    "svm_decision",
    "svm_votes",
    "update_kmeans",
    "update_mlp",
    "window_features",
]
