"""The short cuts that plain input takes give what scikit-learn's checks give."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.utils import check_X_y

from fastml._base.estimator import Estimator


class Bare(Estimator):
    def fit(self, X):
        self._training_data(X)
        return self


COLUMNS = {"a": [0.5, np.nan], "b": [1, 2]}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("b", [[1.0, 2.0], [1, 2], [True, False], np.float32([1, 2])])
@pytest.mark.parametrize("a", [[0.5, np.nan], [3, 4], np.float32([3, 4])])
def test_a_frame_gives_the_same_array(a, b, frame):
    table = frame({"a": a, "b": b})
    model = Bare().fit(table)
    assert_array_equal(model._new_data(table), model._training_data(table), strict=True)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_names_are_still_checked(frame):
    named, unnamed = Bare().fit(frame(COLUMNS)), Bare().fit(np.eye(2))
    with pytest.raises(ValueError, match="same order"):
        named._new_data(frame(COLUMNS)[["b", "a"]])
    with pytest.raises(ValueError, match="0 sample"):
        named._new_data(frame(COLUMNS)[:0])
    for model, rows in (named, np.eye(2)), (unnamed, frame(COLUMNS)):
        with pytest.warns(UserWarning, match="feature names"):
            model._new_data(rows)


def test_sparse_rows_pass_only_in_a_format_that_is_accepted():
    model, rows = Bare().fit(np.eye(2)), sparse.csr_array(np.eye(2))
    for accepted in True, "csr", ["csc", "csr"]:
        assert model._new_data(rows, accept_sparse=accepted) is rows
    assert model._new_data(rows, accept_sparse="csc").format == "csc"
    with pytest.raises(TypeError, match="dense"):
        model._new_data(rows)
    with pytest.raises(ValueError, match="1 features"):
        model._new_data(rows[:, :1], accept_sparse=True)


@pytest.mark.parametrize("y", [[0.5, 2], [1, 0], [True, False], np.arange(4.0)[::2], ["a", "b"]])
def test_training_data_is_what_scikit_learn_makes_of_it(y):
    model, X, y = Bare().fit(pd.DataFrame(COLUMNS)), np.eye(2, 3), np.asarray(y)
    for found, expected in zip(model._training_data(X, y), check_X_y(X, y), strict=True):
        assert_array_equal(found, expected, strict=True)
        assert found.flags.c_contiguous
    assert vars(model) == {"n_features_in_": 3}


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, np.nan], {}, "NaN"),
        ([-np.inf, 0], {}, "infinity"),
        ([0, 1, 2], {}, "inconsistent"),
        ([0, 1], {"ensure_min_samples": 3}, "minimum of 3"),
    ],
)
def test_training_data_is_still_checked(y, options, message):
    with pytest.raises(ValueError, match=message):
        Bare()._training_data(np.eye(2), np.array(y), **options)
