"""The modules under which 0.1.0 pickled the results of solvers."""

import sys

FORMAT_1_MODULES = [
    "information",
    "kmeans_result",
    "lasso",
    "lasso_constrained",
    "lasso_cv",
    "least_squares",
    "logistic",
    "mixture_model",
    "mlp_descent",
    "mlp_network",
    "mlp_settings",
    "naive_bayes_counts",
    "naive_bayes_gaussian",
    "neighbors_radius",
    "nmf",
    "pca",
    "rl_learning",
    "rl_monte_carlo",
    "rl_planning",
    "rl_play",
    "signal",
    "svm_data",
    "svm_predict",
    "tree_prune",
]


def open_stored_results(package: str) -> None:
    """Let pickle find the classes of those modules among the package's public names."""
    for module in FORMAT_1_MODULES:
        sys.modules[f"{package}.{module}"] = sys.modules[package]
