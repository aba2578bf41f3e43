"""Poisson regression and the linear support vector classifier, on a tall table."""

import numpy as np
import sklearn.linear_model
import sklearn.svm

import fastml.linear_model
import fastml.svm
from benchmarks.case import Case
from benchmarks.cases.regression import COLUMNS, check, classes, numbers, solver


def counts(n):
    X, y = numbers(n)
    return X, np.random.default_rng(0).poisson(np.exp(y / y.std()))


def poisson_newton(problem):
    X, y = problem
    A, penalty = np.c_[X, np.ones(len(X))], np.diag([float(len(X))] * COLUMNS + [0])
    theta = np.append(np.zeros(COLUMNS), np.log(y.mean()))
    for _ in range(5):
        rates = np.exp(A @ theta)
        theta -= np.linalg.solve(A.T * rates @ A + penalty, (rates - y) @ A + penalty @ theta)
    return theta


def squared_hinge_newton(problem):
    X, y = problem
    A, theta = np.c_[X, np.ones(len(X))] * (2.0 * y - 1)[:, None], np.zeros(COLUMNS + 1)
    for _ in range(7):
        inside = A[A @ theta < 1]
        theta = np.linalg.solve(inside.T @ inside + np.eye(COLUMNS + 1) / 2, inside.sum(0))
    return theta


def case(name, make, ours, reference, theirs):
    return Case(name, make, 50_000, 300_000, solver(ours), reference, solver(theirs), check)


CASES = [
    case(
        "poisson",
        counts,
        fastml.linear_model.PoissonRegressor(),
        poisson_newton,
        sklearn.linear_model.PoissonRegressor(),
    ),
    case(
        "linear-svc", classes, fastml.svm.LinearSVC(), squared_hinge_newton, sklearn.svm.LinearSVC()
    ),
]
