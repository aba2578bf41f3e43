"""The lasso on tall, wide and sparse tables."""

import numpy as np
from scipy import sparse
from sklearn import linear_model

from benchmarks.case import Case
from fastml.linear_model import Lasso
from fastml.reference.lasso import lasso

SHARE = 0.02  # alpha, relative to the smallest that zeroes all coefficients


def with_signal(X):
    rng = np.random.default_rng(1)
    signal = X[:, :40] @ rng.standard_normal(40)
    y = signal + signal.std() / 2 * rng.standard_normal(X.shape[0])
    return X, y, SHARE * abs(X.T @ (y - y.mean())).max() / len(y)


def dense(n, d):
    """Columns that share five factors."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    X += rng.standard_normal((n, 5)) @ rng.standard_normal((5, d)) / 3
    return with_signal(X)


def scattered(n):
    return with_signal(sparse.random_array((n, n // 2), density=60 / n, format="csc", rng=0))


def solver(estimator):
    def run(problem):
        X, y, alpha = problem
        model = estimator(alpha, tol=1e-6, max_iter=100_000).fit(X, y)
        return model.coef_, model.intercept_

    return run


def reference(problem):
    X, y, alpha = problem
    return lasso(X.toarray() if sparse.issparse(X) else X, y, alpha, tol=1e-6)


def check(problem, answer, expected):
    X, y, alpha = problem
    found, wanted = (
        np.mean((y - X @ coef - intercept) ** 2) / 2 + alpha * abs(coef).sum()
        for coef, intercept in (answer, expected)
    )
    assert abs(found - wanted) <= 1e-5 * wanted


WAYS = solver(Lasso), reference, solver(linear_model.Lasso), check
CASES = [
    Case("lasso-tall", lambda n: dense(n, 200), 10_000, 300_000, *WAYS),
    Case("lasso-wide", lambda n: dense(n, 10 * n), 150, 1_000, *WAYS),
    Case("lasso-sparse", scattered, 2_000, 80_000, *WAYS),
]
