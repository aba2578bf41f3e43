"""DBSCAN in the plane, in a few columns and in many, on the sphere, and on sparse rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn.cluster
import sklearn.neighbors
from scipy import sparse

from benchmarks.case import Case
from benchmarks.data import clusters
from fastml.cluster import DBSCAN, suggest_eps
from fastml.reference import dbscan as reference

MIN_SAMPLES = 10
Problem = tuple[Any, float]  # the rows and eps


def blobs(d: int, spread: float, scale: float) -> Callable[[int], Problem]:
    """eps shrinks as rows are added, so that neighbourhoods keep their size."""
    return lambda n: (clusters(n, d, 20, spread), scale * n ** (-1 / d))


def places(n: int) -> Problem:
    return clusters(n, 2, 20, 8.0) / 25, 0.8 / np.sqrt(n)


def documents(n: int) -> Problem:
    """Forty words a row, each drawn from the 200 of one of many topics."""
    rng = np.random.default_rng(0)
    topics = rng.integers(20_000, size=(n // 100 + 1, 200), dtype=np.int32)
    words = topics[rng.integers(len(topics), size=(n, 1)), rng.integers(200, size=(n, 40))]
    rows = np.arange(n, dtype=np.int32).repeat(40)
    return sparse.csr_array((rng.random(40 * n), (rows, words.ravel())), (n, 20_000)), 0.77


def all_distances(X: Any, metric: str = "euclidean") -> Any:
    rows = X.toarray() if sparse.issparse(X) else X
    return reference.distances(rows, rows, metric)


def case(name: str, make: Callable[[int], Problem], metric: str, rows: int, large: int) -> Case:
    def fit(estimator: Any) -> Callable[[Problem], Any]:
        return lambda problem: estimator(
            problem[1], min_samples=MIN_SAMPLES, metric=metric, n_jobs=-1
        ).fit_predict(problem[0])

    def textbook(problem: Problem) -> Any:
        return reference.fit_dbscan(all_distances(problem[0], metric), problem[1], MIN_SAMPLES)[0]

    return Case(
        name=name,
        make=make,
        rows=rows,
        large_rows=large,
        fastml=fit(DBSCAN),
        reference=textbook,
        sklearn=fit(sklearn.cluster.DBSCAN),
        check=lambda _, labels, expected: np.testing.assert_array_equal(labels, expected),
    )


def sklearn_curve(X: Any) -> Any:
    search = sklearn.neighbors.NearestNeighbors(n_neighbors=MIN_SAMPLES, n_jobs=-1).fit(X)
    return np.sort(search.kneighbors(X)[0][:, -1])


CASES = [
    case("dbscan-2d", blobs(2, 8.0, 30), "euclidean", 4000, 500_000),
    case("dbscan-8d", blobs(8, 3.0, 5.5), "euclidean", 3000, 60_000),
    case("dbscan-64d", blobs(64, 1.0, 10.2), "euclidean", 2000, 30_000),
    case("dbscan-haversine", places, "haversine", 3000, 100_000),
    case("dbscan-sparse", documents, "cosine", 1000, 12_000),
    Case(
        name="suggest-eps",
        make=lambda n: clusters(n, 3, 20, 8.0),
        rows=3000,
        large_rows=150_000,
        fastml=lambda X: suggest_eps(X, MIN_SAMPLES).distances,
        reference=lambda X: np.sort(np.sort(all_distances(X))[:, MIN_SAMPLES - 1]),
        sklearn=sklearn_curve,
        check=lambda _, curve, expected: np.testing.assert_allclose(curve, expected),
    ),
]
