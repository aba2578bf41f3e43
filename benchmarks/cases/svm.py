"""Support vector machines. An answer is the decision values of the first rows."""

import numpy as np
import sklearn.svm

import fastml.svm
from benchmarks.case import Case
from benchmarks.data import curved_response
from fastml.reference import svm as reference

SHOWN = 200  # rows whose decisions are compared
COLUMNS, GAMMA, EPSILON = 20, 0.05, 0.1


def classification(n):
    X, y = curved_response(n, COLUMNS)
    return X, np.where(y > 0, 1.0, -1.0)


def check(problem, answer, expected):
    np.testing.assert_allclose(answer, expected, atol=2e-2)


def classifier_case(kernel, C, rows, large_rows):
    def with_package(package):
        def run(problem):
            model = package.SVC(kernel=kernel, C=C, gamma=GAMMA).fit(*problem)
            return model.decision_function(problem[0][:SHOWN])

        return run

    def plain(problem):
        K = reference.kernel_matrix(problem[0], problem[0], kernel, GAMMA)
        coef, intercept = reference.fit_svm(K, problem[1], C)
        return K[:SHOWN] @ coef + intercept

    ways = with_package(fastml.svm), plain, with_package(sklearn.svm)
    return Case(f"svc-{kernel}", classification, rows, large_rows, *ways, check)


def regression_case(rows, large_rows):
    def with_package(package):
        def run(problem):
            model = package.SVR(gamma=GAMMA, epsilon=EPSILON).fit(*problem)
            return model.predict(problem[0][:SHOWN])

        return run

    def plain(problem):
        K = reference.kernel_matrix(problem[0], problem[0], "rbf", GAMMA)
        coef, intercept = reference.fit_svr(K, problem[1], 1.0, EPSILON)
        return K[:SHOWN] @ coef + intercept

    ways = with_package(fastml.svm), plain, with_package(sklearn.svm)
    return Case("svr-rbf", lambda n: curved_response(n, COLUMNS), rows, large_rows, *ways, check)


CASES = [
    classifier_case("rbf", 1.0, 5000, 16_000),
    classifier_case("linear", 0.1, 3000, 14_000),
    regression_case(3000, 8_000),
]
