import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fastml import linear_model, svm
from tests.support.linear import classes_problem

MODELS = [
    getattr(linear_model, name)
    for name in linear_model.__all__
    if hasattr(getattr(linear_model, name), "fit")
    and "penalty_weights" in getattr(linear_model, name)._get_param_names()
]


@pytest.mark.parametrize("model", [*MODELS, svm.LinearSVC])
def test_a_series_of_penalty_weights_is_matched_to_the_columns_by_name(model):
    (X, y), weights = classes_problem(90, 4, 2), np.array([0, 30, 1, 0.01])
    frame = pd.DataFrame(X, columns=list("abcd"))
    wanted = model(penalty_weights=weights).fit(frame, y).coef_
    for given in pd.Series(weights, frame.columns).iloc[::-1], pd.Series(weights):
        assert_array_equal(model(penalty_weights=given).fit(frame, y).coef_, wanted)
