"""Gradient boosting, with its predictions of the training rows."""

import numpy as np
from sklearn import ensemble

from benchmarks.case import Case
from benchmarks.data import curved_response
from fastml.ensemble import GradientBoostingRegressor
from fastml.reference.boosting import boosted_predictions


def ways(n_rounds, depth):
    def run(estimator):
        def predictions(problem):
            model = estimator(n_estimators=n_rounds, max_depth=depth, random_state=0)
            return model.fit(*problem).predict(problem[0])

        return predictions

    def reference(problem):
        return boosted_predictions(problem[0], problem[1].astype(np.float64), n_rounds, depth)

    def check(problem, answer, expected):
        """Ties may fall differently, so the two agree in their error."""
        errors = [np.mean((found - problem[1]) ** 2) for found in (answer, expected)]
        np.testing.assert_allclose(*errors, rtol=1e-2)

    return run(GradientBoostingRegressor), reference, run(ensemble.GradientBoostingRegressor), check


CASES = [
    Case(
        "boosting-depth-3", lambda n: curved_response(n, 28, np.float32), 200, 20_000, *ways(20, 3)
    ),
    Case(
        "boosting-depth-6", lambda n: curved_response(n, 28, np.float32), 200, 60_000, *ways(4, 6)
    ),
]
