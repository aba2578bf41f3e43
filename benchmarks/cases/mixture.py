"""Ten iterations of EM from a fixed start, for each covariance type and for a table with gaps."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import sklearn.mixture
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import fastml.mixture
from benchmarks.case import Case
from benchmarks.cases.impute import with_gaps
from benchmarks.data import clusters
from fastml._typing import Array
from fastml.reference.mixture import em, em_with_gaps

ITERATIONS = 10
REG_COVAR = 1e-6


def fitted(estimator: type, kind: str, k: int, X: Array) -> Any:
    d = X.shape[1]
    unit = {"full": [np.eye(d)] * k, "tied": np.eye(d), "diag": np.ones((k, d))}
    model = estimator(
        k,
        covariance_type=kind,
        tol=0,
        reg_covar=REG_COVAR,
        max_iter=ITERATIONS,
        weights_init=np.full(k, 1 / k),
        means_init=np.nan_to_num(X[:k]),
        precisions_init=unit.get(kind, np.ones(k)),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X)


def fit(estimator: type, kind: str, k: int, X: Array) -> tuple[Array, list[float]]:
    model = fitted(estimator, kind, k, X)
    return model.means_, model.lower_bounds_


def reference(kind: str, k: int, X: Array) -> tuple[Array, list[float]]:
    start = np.full(k, 1 / k), np.nan_to_num(X[:k]), np.tile(np.eye(X.shape[1]), (k, 1, 1))
    iterate = em_with_gaps if np.isnan(X).any() else em
    (_, means, _), likelihoods = iterate(X, start, ITERATIONS, kind, REG_COVAR)
    return means, likelihoods


def check(X: Array, answer: tuple[Array, list[float]], expected: tuple[Array, list[float]]) -> None:
    for found, right in zip(answer, expected, strict=True):
        assert_allclose(found, right, atol=1e-7)


CASES = [
    Case(
        f"mixture-{kind}",
        make=partial(clusters, d=d, k=k, spread=1.0),
        rows=8000,
        large_rows=100_000,
        fastml=partial(fit, fastml.mixture.GaussianMixture, kind, k),
        reference=partial(reference, kind, k),
        sklearn=partial(fit, sklearn.mixture.GaussianMixture, kind, k),
        check=check,
    )
    for kind, d, k in [("full", 12, 8), ("tied", 20, 8), ("diag", 30, 20), ("spherical", 6, 25)]
]
CASES.append(
    Case(
        "mixture-gaps",
        make=partial(with_gaps, d=12, k=4, fraction=0.2),
        rows=400,
        large_rows=100_000,
        fastml=partial(fit, fastml.mixture.GaussianMixture, "full", 4),
        reference=partial(reference, "full", 4),
        sklearn=None,
        check=check,
    )
)
