"""k-means: from given centres for a fixed number of iterations, and from k-means++."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster
from sklearn.exceptions import ConvergenceWarning

from benchmarks.case import Case
from benchmarks.data import clusters
from fastml.cluster import KMeans
from fastml.reference.kmeans import kmeans

ITERATIONS = 30


def from_given(estimator: Any, k: int, X: np.ndarray) -> float:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator(k, init=X[:k], max_iter=ITERATIONS, tol=0).fit(X).inertia_


def same_inertia(X: np.ndarray, found: float, expected: float) -> None:
    np.testing.assert_allclose(found, expected, rtol=1e-3 if X.dtype == np.float32 else 1e-9)


def given(d: int, k: int, dtype: type, rows: int, large_rows: int) -> Case:
    return Case(
        name=f"kmeans-d{d}-k{k}-{dtype.__name__}",
        make=lambda n: clusters(n, d, k // 2, 4 / np.sqrt(d), dtype),
        rows=rows,
        large_rows=large_rows,
        fastml=partial(from_given, KMeans, k),
        reference=lambda X: kmeans(X, X[:k], max_iter=ITERATIONS, tol=0)[2],
        sklearn=partial(from_given, sklearn.cluster.KMeans, k),
        check=same_inertia,
    )


CASES = [
    given(4, 32, np.float64, 20_000, 2_000_000),
    given(32, 100, np.float32, 4_000, 500_000),
    given(512, 100, np.float32, 500, 60_000),
    Case(
        name="kmeans-seeded",
        make=lambda n: clusters(n, 16, 20, 1.0),
        rows=10_000,
        large_rows=300_000,
        fastml=lambda X: KMeans(32, random_state=0).fit(X).inertia_,
        reference=lambda X: kmeans(X, sklearn.cluster.kmeans_plusplus(X, 32, random_state=0)[0])[2],
        sklearn=lambda X: sklearn.cluster.KMeans(32, random_state=0).fit(X).inertia_,
        check=same_inertia,
    ),
]
