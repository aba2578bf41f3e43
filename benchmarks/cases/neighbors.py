"""Nearest neighbours, fit and query together: in space, in many columns, and among texts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn.neighbors
from scipy import sparse

import fastml.neighbors
from benchmarks.case import Case
from benchmarks.cases.dbscan import documents
from benchmarks.data import clusters, curved_response
from fastml.reference.dbscan import distances
from fastml.reference.neighbors import nearest

K = 10
FLOAT32_ERROR = 1e-6  # the absolute error of a cosine distance
Problem = tuple[Any, Any]  # the table and the queries


def split(X: Any) -> Problem:
    """Split the rows into a table and queries, which are a fifth of them."""
    return X[X.shape[0] // 5 :], X[: X.shape[0] // 5]


def all_distances(problem: Problem, metric: str = "minkowski") -> Any:
    table, queries = (rows.toarray() if sparse.issparse(rows) else rows for rows in problem)
    return distances(queries, table, metric)


def same_neighbours(_: Problem, found: Any, expected: Any) -> None:
    """scikit-learn measures float32 rows in float32, and so swaps those that are nearly tied."""
    if expected[0].dtype == np.float64:
        np.testing.assert_allclose(found, expected, rtol=1e-9)
        return
    np.testing.assert_allclose(found[0], expected[0], rtol=0, atol=FLOAT32_ERROR)
    is_close = np.diff(expected[0], prepend=-1, append=expected[0][:, -1:]) < 2 * FLOAT32_ERROR
    is_clear = ~(is_close[:, :-1] | is_close[:, 1:])  # the last may be tied with a row left out
    np.testing.assert_array_equal(found[1][is_clear], expected[1][is_clear])


def search(name: str, make: Callable[[int], Any], metric: str, rows: int, large: int) -> Case:
    def run(library: Any) -> Callable[[Problem], Any]:
        model = library.NearestNeighbors(n_neighbors=K, metric=metric, n_jobs=-1)
        return lambda problem: model.fit(problem[0]).kneighbors(problem[1])

    return Case(
        name=name,
        make=lambda n: split(make(n)),
        rows=rows,
        large_rows=large,
        fastml=run(fastml.neighbors),
        reference=lambda problem: nearest(all_distances(problem, metric), K),
        sklearn=run(sklearn.neighbors),
        check=same_neighbours,
    )


def radius_of(problem: Problem) -> float:
    """Return a radius that shrinks as rows are added, so that neighbourhoods keep their size."""
    return float(12 * len(problem[0]) ** (-1 / 3))


def radius_graph(library: Any) -> Callable[[Problem], Any]:
    def run(problem: Problem) -> Any:
        model = library.NearestNeighbors(radius=radius_of(problem), n_jobs=-1).fit(problem[0])
        return model.radius_neighbors_graph(problem[1], mode="distance")

    return run


def textbook_graph(problem: Problem) -> Any:
    matrix = all_distances(problem)
    return sparse.csr_array(matrix * (matrix <= radius_of(problem)))


def classes(problem: Problem) -> Any:
    return (problem[0][:, 0] > problem[0][:, 1]).astype(int)


def classify(library: Any) -> Callable[[Problem], Any]:
    model = library.KNeighborsClassifier(K, n_jobs=-1)
    return lambda problem: model.fit(problem[0], classes(problem)).predict(problem[1])


def textbook_vote(problem: Problem) -> Any:
    return classes(problem)[nearest(all_distances(problem), K)[1]].mean(axis=1) > 0.5


CASES = [
    search("neighbors-3d", lambda n: clusters(n, 3, 20, 8.0), "minkowski", 5000, 400_000),
    # One cloud, in which a tree prunes nothing.
    search("neighbors-64d", lambda n: curved_response(n, 64)[0], "minkowski", 3000, 40_000),
    # Embeddings: long rows of float32, compared by their directions.
    search(
        "neighbors-768d", lambda n: clusters(n, 768, 20, 0.3).astype("f4"), "cosine", 500, 20_000
    ),
    search("neighbors-sparse", lambda n: documents(n)[0], "cosine", 1000, 15_000),
    Case(
        name="neighbors-radius",
        make=lambda n: split(clusters(n, 3, 20, 8.0)),
        rows=5000,
        large_rows=250_000,
        fastml=radius_graph(fastml.neighbors),
        reference=textbook_graph,
        sklearn=radius_graph(sklearn.neighbors),
        check=lambda _, graph, expected: np.testing.assert_array_less(
            abs(graph - expected).max(), 1e-12
        ),
    ),
    Case(
        name="neighbors-classifier-8d",
        make=lambda n: split(clusters(n, 8, 20, 3.0)),
        rows=5000,
        large_rows=75_000,
        fastml=classify(fastml.neighbors),
        reference=textbook_vote,
        sklearn=classify(sklearn.neighbors),
        check=lambda _, labels, expected: np.testing.assert_array_equal(labels, expected),
    ),
]
