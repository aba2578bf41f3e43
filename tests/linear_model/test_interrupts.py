"""Ctrl-C is seen between kernel calls, so no call may grow with the whole problem."""

import signal
import time

import numpy as np
import pytest
from scipy import sparse

from fastml import config_context
from fastml.linear_model import ElasticNet, LassoCV, LogisticRegression, Ridge

ENDLESS = {"tol": 0, "max_iter": 10**9}


def noise(n, d):
    return np.random.default_rng(0).random((n, d), np.float32)


def scattered(n, d):
    return sparse.random_array((n, d), density=30 / d, format="csc", rng=0)


@pytest.mark.parametrize(
    ("model", "make", "shape"),
    [
        (LassoCV(eps=1e-6, **ENDLESS), noise, (2000, 3000)),
        (ElasticNet(1e-7, l1_ratio=0.01, **ENDLESS), noise, (50, 50_000)),
        (Ridge(1e-9, **ENDLESS), scattered, (20_000, 20_000)),
        (LogisticRegression(C=1e6, l1_ratio=1, **ENDLESS), scattered, (20_000, 15_000)),
    ],
    ids=["gram", "residual", "conjugate gradients", "logistic"],
)
def test_a_signal_ends_a_long_fit(model, make, shape):
    """The signal comes after some processor time, so other load cannot upset the test."""
    X, y = make(*shape), np.random.default_rng(1).integers(2, size=shape[0])
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    with config_context(backend="cython"):
        LogisticRegression().fit(scattered(50, 40), y[:50])  # compiles
        try:
            signal.setitimer(signal.ITIMER_PROF, 0.4)
            start = time.process_time()
            with pytest.raises(KeyboardInterrupt):
                model.fit(X, y)
            assert time.process_time() - start < 0.4 + 0.5
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)
    assert not hasattr(model, "coef_")
