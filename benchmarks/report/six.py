"""The case that stands for each of the six hot loops, with a model to time predictions on."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.cases import dbscan, mixture, svm

TRAINING_SHARE = 10  # a model learns from one row in so many, and predicts them all


def _kmeans(library: str, X: Any) -> Any:
    model = import_module(f"{library}.cluster").KMeans(100, init=X[:100], max_iter=1)
    return model.fit(X[::TRAINING_SHARE]).predict, X


def _mixture(library: str, X: Any) -> Any:
    estimator = import_module(f"{library}.mixture").GaussianMixture
    return mixture.fitted(estimator, "full", 8, X[::TRAINING_SHARE]).predict, X


def _dbscan(library: str, problem: Any) -> Any:
    """scikit-learn's has no `predict`, so there a row takes the label of a core row in reach."""
    X, eps = problem[0], problem[1] * np.sqrt(TRAINING_SHARE)
    model = import_module(f"{library}.cluster").DBSCAN(eps, min_samples=dbscan.MIN_SAMPLES)
    model.fit(X[::TRAINING_SHARE])
    if library == "fastml":
        return model.predict, X
    search = import_module("sklearn.neighbors").NearestNeighbors(n_neighbors=1, n_jobs=-1)
    search.fit(model.components_)

    def predict(X: Any) -> Any:
        distances, cores = (column.ravel() for column in search.kneighbors(X))
        return np.where(distances <= eps, model.labels_[model.core_sample_indices_[cores]], -1)

    return predict, X


def _tree(library: str, problem: Any) -> Any:
    return _supervised(
        import_module(f"{library}.tree").DecisionTreeClassifier(max_depth=8, min_samples_leaf=50),
        problem,
    )


def _svm(library: str, problem: Any) -> Any:
    return _supervised(import_module(f"{library}.svm").SVC(gamma=svm.GAMMA), problem)


def _lasso(library: str, problem: Any) -> Any:
    model = import_module(f"{library}.linear_model").Lasso(problem[2], tol=1e-8)
    return _supervised(model, problem)


def _supervised(model: Any, problem: Any) -> Any:
    X, y = problem[:2]
    return model.fit(X[::TRAINING_SHARE], y[::TRAINING_SHARE]).predict, X


def same_predictions(_: Any, found: Any, expected: Any) -> None:
    """Ties in the fit may fall either way."""
    assert np.isclose(found, expected, rtol=0, atol=1e-2).mean() > 0.98


# Each takes "fastml" or "sklearn" and the problem, and gives a fitted `predict` and its rows.
SIX: dict[str, Callable[[str, Any], tuple[Callable[[Any], Any], Any]]] = {
    "kmeans-d32-k100-float32": _kmeans,
    "mixture-full": _mixture,
    "dbscan-2d": _dbscan,
    "tree-entropy": _tree,
    "svc-rbf": _svm,
    "lasso-tall": _lasso,
}
