"""Filling in a twentieth of a table's values from the nearest rows."""

from functools import partial

import numpy as np
import sklearn.impute
from numpy.testing import assert_allclose

import fastml.impute
from benchmarks.case import Case
from benchmarks.data import clusters
from fastml._typing import Array
from fastml.reference.impute import knn_impute

K = 5


def with_gaps(n: int, d: int, k: int = 8, fraction: float = 0.05) -> Array:
    X = clusters(n, d=d, k=k, spread=1.0)
    return np.where(np.random.default_rng(0).random(X.shape) < fraction, np.nan, X)


CASES = [
    Case(
        "knn-imputer",
        make=partial(with_gaps, d=12),
        rows=2500,
        large_rows=10_000,
        fastml=lambda X: fastml.impute.KNNImputer(n_neighbors=K).fit_transform(X),
        reference=lambda X: knn_impute(X, X, K),
        sklearn=lambda X: sklearn.impute.KNNImputer(n_neighbors=K).fit_transform(X),
        check=lambda _, found, expected: assert_allclose(found, expected, atol=1e-9),
    )
]
