"""Least squares, ridge and logistic regression on a tall table."""

import numpy as np
from scipy import special
from sklearn import linear_model as theirs

from benchmarks.case import Case
from benchmarks.data import curved_response
from fastml import linear_model as ours

COLUMNS = 100


def numbers(n):
    return curved_response(n, COLUMNS)


def classes(n):
    X, y = numbers(n)
    return X, y > 0


def solver(model):
    def run(problem):
        model.fit(*problem)
        return np.append(model.coef_, model.intercept_)

    return run


def ridge(alpha):
    def run(problem):
        X, y = problem
        A, penalty = np.c_[X, np.ones(len(X))], np.diag([alpha] * COLUMNS + [0])
        return np.linalg.solve(A.T @ A + penalty, A.T @ y)

    return run


def newton(problem):
    X, y = problem
    A, penalty = np.c_[X, np.ones(len(X))], np.diag([1.0] * COLUMNS + [0])
    theta = np.zeros(COLUMNS + 1)
    for _ in range(7):
        p = special.expit(A @ theta)
        theta -= np.linalg.solve(A.T * (p * (1 - p)) @ A + penalty, (p - y) @ A + penalty @ theta)
    return theta


def check(problem, answer, expected):
    np.testing.assert_allclose(answer, expected, atol=1e-3 * abs(expected).max())


def case(name, make, estimator, reference, **options):
    """`options` make scikit-learn as accurate as fastml's defaults."""
    fastml, sklearn = getattr(ours, estimator)(), getattr(theirs, estimator)(**options)
    return Case(name, make, 50_000, 500_000, solver(fastml), reference, solver(sklearn), check)


CASES = [
    case("least-squares", numbers, "LinearRegression", ridge(0.0)),
    case("ridge", numbers, "Ridge", ridge(1.0)),
    case("logistic", classes, "LogisticRegression", newton, tol=1e-5),
]
