"""Missing values under the patch."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import KNNImputer
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsRegressor

from tests.patch.checks import check_same, ran, reasons

RNG = np.random.default_rng(0)
COMPLETE = RNG.normal(size=(60, 8))
X = np.where(RNG.random(COMPLETE.shape) < 0.1, np.nan, COMPLETE)


@pytest.mark.parametrize(
    ("options", "is_served"),
    [({}, True), ({"add_indicator": True, "weights": "distance"}, True), ({"copy": False}, False)],
)
def test_the_imputer(options, is_served):
    frame = pd.DataFrame(X, columns=list("abcdefgh"), index=range(5, 65)).assign(c=np.nan)
    model = KNNImputer(**options).set_output(transform="pandas")
    expected = model.fit_transform(frame.copy())
    with ran() as calls:
        pd.testing.assert_frame_equal(model.fit_transform(frame.copy()), expected)
    assert (reasons(calls, "KNNImputer.transform") == {None}) == is_served


def test_neighbours():
    check_same(KNeighborsRegressor(metric="nan_euclidean"), X, COMPLETE[:, 0])


@pytest.mark.parametrize("method", ["fit", "fit_predict", "predict", "predict_proba", "score"])
def test_a_mixture_refuses_nan_as_scikit_learn_does(method):
    with ran(), pytest.raises(ValueError, match="does not accept missing values"):
        getattr(GaussianMixture().fit(COMPLETE), method)(X)
