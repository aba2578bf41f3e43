"""Mean shift in the plane, and spectral clustering of sparse and dense graphs."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn.cluster
from scipy.cluster.vq import kmeans2
from sklearn.metrics import adjusted_rand_score

import fastml.cluster
from benchmarks.case import Case
from benchmarks.data import clusters
from fastml.reference import neighbors, spectral
from fastml.reference.dbscan import distances

K = 5


def mean_shift(name: str, **parameters: Any) -> Case:
    def run(library: Any) -> Callable[[Any], Any]:
        return lambda X: library.MeanShift(n_jobs=-1, **parameters).fit_predict(X)

    def textbook(X: Any) -> Any:
        return neighbors.fit_mean_shift(X, parameters.get("bandwidth") or neighbors.bandwidth(X))[1]

    return Case(
        name=name,
        make=lambda n: clusters(n, 2, K, 12.0),
        rows=1000,
        large_rows=20_000,
        fastml=run(fastml.cluster),
        reference=textbook,
        sklearn=run(sklearn.cluster),
        check=check_clusters,
    )


def check_clusters(_: Any, labels: Any, expected: Any) -> None:
    assert adjusted_rand_score(labels, expected) > 0.98


def chain(d: int) -> Callable[[int], Any]:
    """Clusters in a row, each touching the next, so that their graph is connected."""
    return lambda n: clusters(n, d, 1, 0.0) + 4.5 / np.sqrt(d) * (np.arange(n) % K)[:, None]


def graph_cut(name: str, d: int, large_rows: int, **parameters: Any) -> Case:
    def run(library: Any) -> Callable[[Any], Any]:
        model = library.SpectralClustering(K, random_state=0, n_jobs=-1, **parameters)

        def fit(X: Any) -> Any:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                return model.fit_predict(X)

        return fit

    def textbook(X: Any) -> Any:
        matrix = distances(X, X)
        if "gamma" in parameters:
            affinity = np.exp(-parameters["gamma"] * matrix**2)
        else:
            affinity = 1.0 * (matrix <= np.sort(matrix)[:, 9:10])
        coordinates = spectral.embed(affinity + affinity.T, K)[1]
        starts = np.array([np.median(coordinates[cluster::K], axis=0) for cluster in range(K)])
        return kmeans2(coordinates, starts, 50, minit="matrix")[1]

    return Case(
        name=name,
        make=chain(d),
        rows=1000,
        large_rows=large_rows,
        fastml=run(fastml.cluster),
        reference=textbook,
        sklearn=run(sklearn.cluster),
        check=check_clusters,
    )


CASES = [
    mean_shift("mean-shift", bandwidth=2.0),
    mean_shift("mean-shift-binned", bin_seeding=True),
    graph_cut("spectral-2d", 2, 30_000, affinity="nearest_neighbors"),
    graph_cut("spectral-10d", 10, 4000, affinity="nearest_neighbors"),
    graph_cut("spectral-rbf", 10, 3000, gamma=0.2),
]
