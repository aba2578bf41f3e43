"""Helpers for the tests of Gaussian mixtures."""

import numpy as np
import pytest

from fastml.solvers.mixture.init import STARTS
from fastml.solvers.mixture.model import COVARIANCE_TYPES

each_kind = pytest.mark.parametrize("kind", COVARIANCE_TYPES)
each_start = pytest.mark.parametrize("init", STARTS)
may_stop_early = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def as_matrices(kind, values, k, d):
    """Return covariances or precisions of any type as k matrices."""
    if kind in ("full", "tied"):
        return np.broadcast_to(values, (k, d, d))
    return np.reshape(values, (k, -1, 1)) * np.eye(d)


def start_on_rows(X, kind, k, variance=1.0):
    """Return the arguments that start equal, spherical components on the first rows."""
    d = X.shape[1]
    unit = {"full": [np.eye(d)] * k, "tied": np.eye(d), "diag": np.ones((k, d))}.get(kind, [1] * k)
    return {
        "covariance_type": kind,
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k].astype(float),
        "precisions_init": np.divide(unit, variance),
    }
