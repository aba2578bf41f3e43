"""Random forests on tall, wide and sparse tables."""

import numpy as np
from scipy import sparse
from sklearn import ensemble

from benchmarks.case import Case
from benchmarks.data import curved_response
from fastml.ensemble import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from fastml.reference.forest import forest_predictions

N_TREES = 16
HELD_OUT = 2_000  # rows at the end, which are predicted and not fitted


def two_classes(n):
    X, y = curved_response(n + HELD_OUT, 28, np.float32)
    return X, (y > 0) * 1


def pictures(n):
    """784 bytes a row, half of them zero: ten shapes, each with a few ways to vary, and noise."""
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=n + HELD_OUT)
    shapes, variations = rng.standard_normal((2, 10, 784), np.float32)
    X = rng.standard_normal((len(y), 784), np.float32) + 0.5 * shapes[y]
    X += rng.standard_normal((len(y), 10), np.float32) @ variations / 2
    return (50 * X).round().clip(0, 255), y


def texts(n):
    """Counts of 80 words from a vocabulary with Zipf's law. Twenty of them hint at the class."""
    rng, n, d = np.random.default_rng(0), n + HELD_OUT, 10_000
    y, words = rng.integers(4, size=n), (d ** rng.random((n, 80))).astype(np.int32)
    words[:, :20] = (4 * words[:, :20] + y[:, None]) % d
    places = np.arange(n, dtype=np.int32).repeat(80), words.ravel()
    return sparse.csr_array((np.ones(words.size, np.float32), places), shape=(n, d)), y


def ways(ours, theirs, criterion, max_features, n_trees=N_TREES):
    """Each way fits, and answers with its predictions of the rows held out."""

    def split(problem):
        X, y = problem
        return X[:-HELD_OUT], y[:-HELD_OUT], X[-HELD_OUT:]

    def run(estimator, **options):
        def predictions(problem):
            X, y, new = split(problem)
            model = estimator(max_features=max_features, random_state=0, **options)
            return model.fit(X, y).predict(new)

        return predictions

    def reference(problem):
        X, y, new = (part.toarray() if sparse.issparse(part) else part for part in split(problem))
        n_columns = int(np.sqrt(X.shape[1])) if max_features == "sqrt" else X.shape[1]
        return forest_predictions(X, y, new, criterion, n_trees, n_columns)

    def check(problem, answer, expected):
        """Other draws give other trees, so the two agree in their error and not row by row."""
        y = problem[1][-HELD_OUT:]
        ours, theirs = (
            np.mean(found != y) if criterion == "gini" else np.mean((found - y) ** 2) / y.var()
            for found in (answer, expected)
        )
        assert ours <= theirs + (0.02 if len(problem[1]) > 10 * HELD_OUT else 0.1)

    options = {"n_estimators": n_trees}  # fastml takes all of its threads unless told otherwise
    return run(ours, **options), reference, run(theirs, **options, n_jobs=-1), check


CLASSIFIERS = RandomForestClassifier, ensemble.RandomForestClassifier, "gini", "sqrt"
REGRESSORS = RandomForestRegressor, ensemble.RandomForestRegressor, "squared_error", 1.0
EXTRA_TREES = ExtraTreesClassifier, ensemble.ExtraTreesClassifier, "gini", "sqrt"
CASES = [
    Case("forest-extra-trees", two_classes, 400, 100_000, *ways(*EXTRA_TREES)),
    Case("forest-28-columns", two_classes, 400, 100_000, *ways(*CLASSIFIERS)),
    Case("forest-784-columns", pictures, 60, 15_000, *ways(*CLASSIFIERS, n_trees=50)),
    Case("forest-sparse", texts, 60, 10_000, *ways(*CLASSIFIERS)),
    Case(
        "forest-regression",
        lambda n: curved_response(n + HELD_OUT, 28, np.float32),
        500,
        30_000,
        *ways(*REGRESSORS, n_trees=4),
    ),
]
