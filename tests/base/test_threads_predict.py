"""One model answers many threads at once, each with its own rows."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from threading import Barrier

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml._patch.listed import PACKAGE_OF
from tests.support.helpers import blobs

THREADS = 8
METHODS = ["predict", "predict_proba", "decision_function", "transform", "score_samples"]
CLASSES = [getattr(import_module(f"fastml.{PACKAGE_OF[name]}"), name) for name in PACKAGE_OF]


@pytest.fixture
def restless_interpreter():
    """Threads change places every few instructions, so that shared scratch space would show."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [c for c in CLASSES if set(METHODS) & set(dir(c))])
def test_many_threads_get_the_answers_of_one(estimator, restless_interpreter):
    X, y = blobs(120, 5, 3, spread=1)
    X = abs(X)
    model = estimator().fit(X, y)
    methods = [getattr(model, name) for name in METHODS if hasattr(model, name)]
    start = Barrier(THREADS)

    def answers(share):
        batches = [*share[:, None], share]
        return [method(rows) for rows in batches for method in methods]

    def together(share):
        start.wait()
        return answers(share)

    # The threads come first, so that they also meet whatever a model builds on first use.
    shares = np.split(X, THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        found = list(pool.map(together, shares))
    for share, results in zip(shares, found, strict=True):
        for result, expected in zip(results, answers(share), strict=True):
            assert_array_equal(result, expected)
