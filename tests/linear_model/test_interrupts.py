"""Ctrl-C is seen between kernel calls, so no call may grow with the whole problem."""

import numpy as np
import pytest
from scipy import sparse

from fastml import config_context
from fastml.linear_model import ElasticNet, LassoCV, LogisticRegression, Ridge
from tests.support.interrupts import ended_by_ctrl_c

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
    X, y = make(*shape), np.random.default_rng(1).integers(2, size=shape[0])
    with config_context(backend="cython"):
        LogisticRegression().fit(scattered(50, 40), y[:50])  # compiles
        with ended_by_ctrl_c(0.4):
            model.fit(X, y)
    assert not hasattr(model, "coef_")
