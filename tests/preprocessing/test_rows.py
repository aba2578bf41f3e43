import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml.preprocessing import RowStandardizer
from tests.support.helpers import EPOCH


def standardised(X):
    return RowStandardizer().fit_transform(X)


@parametrize_with_checks([RowStandardizer()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.bounds
@pytest.mark.parametrize("width", [2, 7, 8, 33])
def test_rows_become_their_z_scores(rng, dtype, width):
    X = rng.normal(3, 5, (11, width)).astype(dtype, order="F")
    before, scores = X.copy(), standardised(X)
    assert scores.dtype == dtype
    assert_allclose(scores, stats.zscore(X.astype(float), axis=1), atol=20 * np.finfo(dtype).eps)
    assert_array_equal(X, before)


@pytest.mark.parametrize(("unit", "origin"), [(1, EPOCH), (1e-300, 0), (1e300, 0)])
def test_unit_and_origin_change_nothing(rng, unit, origin):
    X = rng.integers(100, size=(5, 13)).astype(float)
    assert_allclose(standardised(X * unit + origin), standardised(X), atol=1e-14)


@pytest.mark.parametrize("width", [1, 3, 50])
def test_a_constant_row_becomes_zeros(dtype, width):
    assert not standardised(np.full((2, width), 0.1, dtype)).any()


@pytest.mark.parametrize(
    ("row", "message"),
    [([1, np.nan], "NaN"), ([1, np.inf], "infinity"), ([-1.7e308, 1.7e308], "overflows")],
)
def test_bad_values_are_named(row, message):
    with pytest.raises(ValueError, match=message):
        RowStandardizer().transform(np.array([[0, 1], row]))


def test_sparse_rows_are_refused():
    with pytest.raises(TypeError, match="dense"):
        standardised(sparse.eye_array(3).tocsr())


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_frames_keep_their_names(library):
    model = RowStandardizer().set_output(transform=library.__name__)
    scores = model.fit_transform(library.DataFrame({"a": [1.0, 5.0], "b": [3.0, 2.0]}))
    assert list(scores.columns) == ["a", "b"]
    assert_array_equal(scores.to_numpy(), [[-1, 1], [1, -1]])


def test_threads_change_no_bit(rng):
    X, results = rng.normal(size=(20_000, 50)), set()
    for threads in 1, 2, 5:
        with fastml.config_context(n_threads=threads):
            results.add(standardised(X).tobytes())
    assert len(results) == 1


def test_damaged_state_does_not_load():
    model = RowStandardizer().fit(pd.DataFrame({"a": [1.0], "b": [3.0]}))
    model.n_features_in_ = 3
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))
