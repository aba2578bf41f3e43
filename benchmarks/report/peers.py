"""Other libraries that are faster than scikit-learn at some case. Each is used if installed."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.case import Case, Run
from benchmarks.cases import dbscan, kmeans, lasso, load_cases, mixture, neighbors

# The distributions, for their versions.
DISTRIBUTIONS = "scikit-learn-intelex", "faiss-cpu", "skglm", "celer", "dbscan"


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    prefixes: tuple[str, ...]  # of the cases for which it has code of its own
    load: Callable[[Case], Run]  # called in a process of its own
    check: Callable[[Any, Any, Any], None] | None = None  # where the case's asks too much


def peers_of(case: Case) -> list[Peer]:
    return [p for p in PEERS if case.name.startswith(p.prefixes) and find_spec(p.module)]


def patched(case: Case) -> Run:
    """The case's own code for scikit-learn, imported anew under sklearnex's patch."""
    import sklearnex

    sklearnex.patch_sklearn(verbose=False)
    for name in [name for name in sys.modules if name.startswith("benchmarks.cases.")]:
        del sys.modules[name]
    return load_cases()[case.name].sklearn


def faiss_kmeans(case: Case) -> Run:
    import faiss

    def run(X: Any) -> float:
        k = case.fastml.args[-1]
        # Left to itself, it would train on a sample.
        model = faiss.Kmeans(X.shape[1], k, niter=kmeans.ITERATIONS, max_points_per_centroid=len(X))
        model.train(X, init_centroids=X[:k])
        return model.assign(X)[0].sum(dtype=float)

    return run


def faiss_neighbors(case: Case) -> Run:
    import faiss

    def run(problem: Any) -> Any:
        table, queries = (rows.astype(np.float32) for rows in problem)
        squares, found = faiss.knn(queries, table, neighbors.K)
        return np.sqrt(squares), found

    return run


def celer_lasso(case: Case) -> Run:
    import celer

    return lasso.solver(celer.Lasso)


def skglm_lasso(case: Case) -> Run:
    import skglm

    # Its tolerance bounds the gradient's error, not the duality gap.
    return lasso.solver(lambda alpha, **_: skglm.Lasso(alpha, tol=1e-3 * alpha))


def grid_dbscan(case: Case) -> Run:
    from dbscan import DBSCAN

    return lambda problem: DBSCAN(*problem, dbscan.MIN_SAMPLES)[0]


def daal_mixture(case: Case) -> Run:
    import daal4py

    def run(X: Any) -> Any:
        k, d = case.fastml.args[-1], X.shape[1]
        steps = daal4py.em_gmm(k, maxIterations=mixture.ITERATIONS, accuracyThreshold=0.0)
        return steps.compute(X, np.full((1, k), 1 / k), X[:k], [np.eye(d)] * k).means

    return run


def same_clusters(_: Any, labels: Any, expected: Any) -> None:
    """Clusters may have other numbers, and a border row may join any cluster in reach."""
    np.testing.assert_array_equal(labels < 0, expected < 0)
    assert labels.max() == expected.max()
    assert adjusted_rand_score(labels, expected) > 0.99


def as_tight(_: Any, inertia: float, expected: float) -> None:
    """Another k-means++ draws other centres."""
    assert inertia <= 1.02 * expected


def same_means(_: Any, means: Any, expected: Any) -> None:
    """oneDAL adds nothing to a covariance that is well conditioned."""
    np.testing.assert_allclose(means, expected[0], atol=1e-3)


oneDAL = partial(Peer, "oneDAL", "sklearnex")
PEERS = [
    oneDAL(("kmeans-d", "least-squares", "ridge", "logistic", "svc", "svr"), patched),
    oneDAL(("forest-28", "forest-784", "forest-regression", "pca-tall"), patched),
    oneDAL(("neighbors-3d", "neighbors-64d", "neighbors-classifier"), patched),
    oneDAL(("kmeans-seeded",), patched, as_tight),
    oneDAL(("dbscan-64d",), patched, same_clusters),  # it compares all pairs of rows
    oneDAL(("mixture-full",), daal_mixture, same_means),
    Peer("faiss", "faiss", ("kmeans-d32", "kmeans-d512"), faiss_kmeans),
    Peer("faiss", "faiss", ("neighbors-64d",), faiss_neighbors),
    Peer("celer", "celer", ("lasso",), celer_lasso),
    Peer("skglm", "skglm", ("lasso-wide", "lasso-sparse"), skglm_lasso),
    Peer("dbscan", "dbscan", ("dbscan-2d", "dbscan-8d"), grid_dbscan, same_clusters),
]
