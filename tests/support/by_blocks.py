"""The estimators that work by blocks, and how to compare two fits of one."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier, is_regressor

from fastml.cluster import KMeans
from fastml.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
from fastml.mixture import GaussianMixture
from tests.support.helpers import blobs

MODELS = {
    "kmeans": KMeans(4, random_state=0),
    "kmeans-random": KMeans(4, init="random", n_init=2, random_state=0),
    "mixture": GaussianMixture(3, random_state=0),
    "mixture-tied": GaussianMixture(
        3, covariance_type="tied", init_params="random", tol=0.1, random_state=0
    ),
    "mixture-diag": GaussianMixture(
        3, covariance_type="diag", init_params="random_from_data", random_state=0
    ),
    "least-squares": LinearRegression(),
    "positive": LinearRegression(positive=True),
    "ridge": Ridge(fit_intercept=False),
    "lasso": Lasso(0.05, tol=1e-10),
    "elastic-net": ElasticNet(0.05, tol=1e-10),
    "logistic": LogisticRegression(),
    "logistic-l1": LogisticRegression(l1_ratio=1, class_weight="balanced", tol=1e-10),
    "liblinear": LogisticRegression(solver="liblinear", class_weight={"ash": 2}),
}
METHODS = "predict", "predict_proba", "decision_function", "score_samples", "transform"
PARAMETERS = "cluster_centers_", "inertia_", "means_", "covariances_", "coef_", "intercept_"


def problem(model, n=900, d=5, dtype=np.float64):
    """Rows, a y that suits the model, and weights."""
    X, cluster = blobs(n, d, 3, spread=1.5)
    X, rng = (10 * X).astype(dtype), np.random.default_rng(1)
    y = None
    if is_classifier(model):
        y = np.array(["ash", "birch", "oak"])[np.where(rng.random(n) < 0.2, 1, cluster)]
    elif is_regressor(model):
        y = X @ np.cos(np.arange(d)) + rng.standard_normal(n) + 100
    return X, y, rng.integers(0, 4, n)


def assert_same_fit(found, expected, rtol=1e-7):
    names = [name for name in PARAMETERS if hasattr(expected, name)]
    assert names
    for name in names:
        wanted = getattr(expected, name)
        assert_allclose(getattr(found, name), wanted, atol=rtol * np.abs(wanted).max(), rtol=0)
        assert np.asarray(getattr(found, name)).dtype == np.asarray(wanted).dtype
    if hasattr(expected, "labels_"):
        assert_array_equal(found.labels_, expected.labels_)


def assert_same_rows(found, expected):
    assert found.dtype == expected.dtype
    if expected.dtype.kind == "f":
        assert_allclose(found, expected, rtol=1e-6, atol=1e-12)
    else:
        assert_array_equal(found, expected)
