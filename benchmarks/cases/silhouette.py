"""Silhouettes of one labelling in many columns, also of integers, and of six at once in a few."""

from typing import Any

import numpy as np
import sklearn.metrics

from benchmarks.case import Case
from benchmarks.data import clusters
from fastml.cluster import KMeans
from fastml.metrics import silhouette_samples
from fastml.reference.dbscan import distances
from fastml.reference.silhouette import silhouettes

Problem = tuple[Any, dict[int, Any]]  # the rows, and their labels for each number of clusters


def textbook(problem: Problem) -> Any:
    matrix = distances(problem[0], problem[0])
    return [silhouettes(matrix, labels) for labels in problem[1].values()]


def case(name: str, d: int, counts: range, large: int, integers: bool = False) -> Case:
    def make(n: int) -> Problem:
        X = clusters(n, d, 20, 1.0)
        X = np.rint(10 * X) if integers else X
        return X, {k: KMeans(k, random_state=0).fit_predict(X) for k in counts}

    return Case(
        name=name,
        make=make,
        rows=1500,
        large_rows=large,
        fastml=lambda problem: list(silhouette_samples(*problem).values()),
        reference=textbook,
        sklearn=lambda problem: [
            sklearn.metrics.silhouette_samples(problem[0], labels) for labels in problem[1].values()
        ],
        check=lambda _, found, expected: np.testing.assert_allclose(found, expected, atol=1e-9),
    )


CASES = [
    case("silhouette-64d", 64, range(10, 11), 20_000),
    case("silhouette-integers", 400, range(10, 11), 10_000, integers=True),
    case("silhouette-choose-k", 8, range(2, 8), 10_000),
]
