"""Whole scikit-learn programs, for timing a user's first run. This module never imports fastml.

A program imports what it needs, takes a seeded table, and returns one figure of its result.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from benchmarks.data import clusters, curved_response

# A program's own imports are the same with any patch, so they are not timed.
IMPORTS = "cluster ensemble impute inspection linear_model mixture model_selection pipeline svm"


class Program(NamedTuple):
    """A program, its table, and how far its figure may lie from scikit-learn's."""

    run: Callable[..., float]
    make: Callable[[int], tuple[Any, ...]]
    rows: int
    tolerance: float


def _classes(n: int) -> tuple[Any, ...]:
    X, response = curved_response(n, 12)
    return X, response > 0


def _classes_with_gaps(n: int) -> tuple[Any, ...]:
    X, y = _classes(n)
    return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X), y


def _groups(d: int, k: int, spread: float) -> Callable[[int], tuple[Any, ...]]:
    return lambda n: (clusters(n, d, k, spread),)


def one_fit_of_kmeans(X: Any) -> float:
    from sklearn.cluster import KMeans

    return np.log(KMeans(50, random_state=0).fit(X).inertia_)


def k_by_silhouette(X: Any) -> float:
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    labellings = (KMeans(k, n_init=5, random_state=0).fit_predict(X) for k in (3, 4, 5, 6))
    return max(silhouette_score(X, labels) for labels in labellings)


def components_by_bic(X: Any) -> float:
    from sklearn.mixture import GaussianMixture

    models = (GaussianMixture(k, n_init=2, random_state=0).fit(X) for k in (2, 4, 6, 8))
    return min(model.bic(X) for model in models) / len(X)


def share_of_noise(X: Any) -> float:
    from sklearn.cluster import HDBSCAN

    return np.mean(HDBSCAN(min_cluster_size=40, copy=True, n_jobs=-1).fit(X).labels_ < 0)


def _tuned(model: Any, grid: dict[str, Any], X: Any, y: Any) -> float:
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    steps = Pipeline([("scale", StandardScaler()), ("model", model)])
    grid = {f"model__{name}": values for name, values in grid.items()}
    return GridSearchCV(steps, grid, n_jobs=-1).fit(X, y).best_score_


def tuned_svm(X: Any, y: Any) -> float:
    from sklearn.svm import SVC

    return _tuned(SVC(), {"C": [0.3, 3, 30], "gamma": [0.03, 0.1]}, X, y)


def tuned_tree(X: Any, y: Any) -> float:
    from sklearn.tree import DecisionTreeClassifier

    grid = {"max_depth": [5, 10, 20], "min_samples_split": [2, 50], "min_samples_leaf": [1, 10]}
    return _tuned(DecisionTreeClassifier(random_state=0), grid, X, y)


def tuned_forest(X: Any, y: Any) -> float:
    from sklearn.ensemble import RandomForestClassifier

    return _tuned(RandomForestClassifier(random_state=0), {"n_estimators": [20, 40, 80]}, X, y)


def tuned_neighbours(X: Any, y: Any) -> float:
    from sklearn.neighbors import KNeighborsClassifier

    return _tuned(KNeighborsClassifier(), {"n_neighbors": [3, 7, 15, 31, 63]}, X, y)


def tuned_logistic(X: Any, y: Any) -> float:
    from sklearn.linear_model import LogisticRegression

    return _tuned(LogisticRegression(), {"C": np.logspace(-5, 2, 8)}, X, y)


def _validated(model: Any, X: Any, y: Any) -> float:
    from sklearn.model_selection import cross_val_score

    return cross_val_score(model, X, y, scoring="roc_auc", n_jobs=-1).mean()


def validated_boosting(X: Any, y: Any) -> float:
    from sklearn.ensemble import GradientBoostingClassifier

    return _validated(GradientBoostingClassifier(n_estimators=50, random_state=0), X, y)


def validated_imputer(X: Any, y: Any) -> float:
    from sklearn.impute import KNNImputer
    from sklearn.naive_bayes import GaussianNB
    from sklearn.pipeline import make_pipeline

    return _validated(make_pipeline(KNNImputer(), GaussianNB()), X, y)


PROGRAMS = {
    "one fit of k-means": Program(one_fit_of_kmeans, _groups(20, 30, 1), 300_000, 0.01),
    "choose k by silhouettes": Program(k_by_silhouette, _groups(10, 5, 2), 15_000, 0.01),
    "choose components by BIC": Program(components_by_bic, _groups(8, 6, 1.5), 60_000, 0.05),
    "find dense regions": Program(share_of_noise, _groups(3, 12, 8), 25_000, 0.005),
    "tune an SVM": Program(tuned_svm, _classes, 5_000, 0.003),
    "tune a tree": Program(tuned_tree, _classes, 20_000, 0.005),
    "tune a forest": Program(tuned_forest, _classes, 6_000, 0.01),
    "tune neighbours": Program(tuned_neighbours, _classes, 15_000, 0.002),
    "tune logistic regression": Program(tuned_logistic, _classes, 200_000, 0.002),
    "validate boosting": Program(validated_boosting, _classes, 10_000, 0.002),
    "validate an imputer": Program(validated_imputer, _classes_with_gaps, 8_000, 0.002),
}


def prepared(name: str, rows: int, patch: str | None) -> Callable[[], float]:
    """Make a program's table. What is returned imports the library `patch`, and runs on it."""
    program = PROGRAMS[name]
    table = program.make(rows)
    for package in IMPORTS.split():
        import_module(f"sklearn.{package}")

    def run() -> float:
        if patch is not None:
            import_module(patch).patch_sklearn()
        return float(program.run(*table))

    return run
