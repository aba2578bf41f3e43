"""HDBSCAN in the plane, and in many columns."""

from typing import Any

import sklearn.cluster
from sklearn.metrics import adjusted_rand_score

from benchmarks.case import Case
from benchmarks.data import clusters
from fastml.cluster import HDBSCAN
from fastml.reference.dbscan import distances
from fastml.reference.hdbscan import fit_hdbscan

MIN_CLUSTER_SIZE, MIN_SAMPLES = 30, 10


def check(_: Any, labels: Any, expected: Any) -> None:
    """scikit-learn breaks ties in no fixed order, so a few rows may differ."""
    assert adjusted_rand_score(labels, expected) > 0.99


def case(name: str, d: int, spread: float, large: int) -> Case:
    def fit(estimator: Any) -> Any:
        return lambda X: estimator(MIN_CLUSTER_SIZE, MIN_SAMPLES, n_jobs=-1, copy=True).fit_predict(
            X
        )

    return Case(
        name=name,
        make=lambda n: clusters(n, d, 20, spread),
        rows=1500,
        large_rows=large,
        fastml=fit(HDBSCAN),
        reference=lambda X: fit_hdbscan(distances(X, X), MIN_CLUSTER_SIZE, MIN_SAMPLES),
        sklearn=fit(sklearn.cluster.HDBSCAN),
        check=check,
    )


CASES = [case("hdbscan-2d", 2, 40.0, 30_000), case("hdbscan-64d", 64, 1.0, 10_000)]
