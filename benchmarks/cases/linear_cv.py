"""Ridge and logistic regression with a cross-validated penalty."""

import numpy as np
from sklearn import linear_model as theirs

from benchmarks.case import Case
from benchmarks.data import curved_response
from fastml import linear_model as ours

ALPHAS = np.logspace(-2, 4, 13)


def numbers(n):
    return curved_response(n, 100)


def classes(n):
    X, y = curved_response(n, 50)
    return X, y + y.std() * np.random.default_rng(1).logistic(size=n) > 0


def ridge(library):
    def run(problem):
        model = library.RidgeCV(ALPHAS).fit(*problem)
        return np.append(model.coef_, model.best_score_)

    return run


def logistic(library, **options):
    def run(problem):
        shared = {"l1_ratios": (0.0,), "scoring": "neg_log_loss"}
        if "alphas" not in library.LogisticRegressionCV().get_params():  # scikit-learn 1.9
            shared["use_legacy_attributes"] = False
        return library.LogisticRegressionCV(**shared, **options).fit(*problem).scores_.mean(0)

    return run


def check(problem, answer, expected):
    np.testing.assert_allclose(answer, expected, atol=1e-3 * abs(expected).max())


# The smaller tol makes scikit-learn about as accurate as fastml's default.
RIDGE, LOGISTIC = ridge(theirs), logistic(theirs, tol=1e-5)
CASES = [
    Case("ridge-cv", numbers, 20_000, 300_000, ridge(ours), RIDGE, RIDGE, check),
    Case("logistic-cv", classes, 10_000, 100_000, logistic(ours), LOGISTIC, LOGISTIC, check),
]
