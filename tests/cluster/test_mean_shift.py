import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml.cluster import MeanShift, estimate_bandwidth
from fastml.exceptions import InvalidParameterError
from fastml.reference import neighbors as reference
from tests.support.helpers import EPOCH, blobs
from tests.support.interrupts import ended_by_ctrl_c
from tests.support.neighbors import assert_refused_on_loading, stored_copies


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([MeanShift()])
def test_protocol(estimator, check):
    check(estimator)


@pytest.mark.bounds
@pytest.mark.parametrize(("n", "d", "bandwidth"), [(1, 1, 1), (1030, 2, 2), (200, 35, 8.5)])
def test_against_the_textbook(n, d, bandwidth, dtype, backend):
    X = blobs(n, d, 4, dtype=dtype)[0]
    model, (centres, labels) = (
        MeanShift(bandwidth=bandwidth),
        reference.fit_mean_shift(X, bandwidth),
    )
    assert_array_equal(model.fit_predict(X), labels)
    assert_array_equal(model.predict(X), labels)
    assert_allclose(model.cluster_centers_, centres, rtol=1000 * np.finfo(dtype).eps)
    assert model.cluster_centers_.dtype == dtype


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"bandwidth": 0.35},
        {"bandwidth": 0.85, "cluster_all": False},
        {"bandwidth": 0.85, "bin_seeding": True, "min_bin_freq": 3},
        {"seeds": [[5, 3, 1, 0], [6, 3, 5, 2], [99, 0, 0, 0]], "bin_seeding": True},
    ],
    ids=str,
)
def test_against_sklearn(parameters):
    X = load_iris().data[::2]  # scikit-learn takes 10 ms a seed
    ours, theirs = MeanShift(**parameters).fit(X), sklearn.cluster.MeanShift(**parameters).fit(X)
    # Modes with the same count and first coordinate are ordered by their rounding.
    pairs = np.linalg.norm(ours.cluster_centers_[:, None] - theirs.cluster_centers_, axis=2).argmin(
        1
    )
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_[pairs])
    assert (len(pairs), ours.n_iter_) == (len(theirs.cluster_centers_), theirs.n_iter_)
    assert_array_equal(np.r_[pairs, -1][ours.labels_], theirs.labels_)


@pytest.mark.parametrize("max_iter", [0, 2])
def test_stopping_early_warns(max_iter):
    X = blobs(100, 2, 3)[0]
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        ours = MeanShift(max_iter=max_iter).fit(X)
    theirs = sklearn.cluster.MeanShift(max_iter=max_iter).fit(X)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.n_iter_ == max_iter


@pytest.mark.parametrize("scale", [2.0**-600, 1, 2.0**600])
@pytest.mark.parametrize("bin_seeding", [False, True])
def test_unit_and_origin_do_not_matter(scale, bin_seeding):
    X = blobs(300, 2, 3, spread=9)[0]
    plain = MeanShift(bandwidth=2, bin_seeding=bin_seeding).fit(X)
    moved = MeanShift(bandwidth=2 * scale, bin_seeding=bin_seeding).fit((X + EPOCH) * scale)
    assert_allclose(moved.cluster_centers_ / scale - EPOCH, plain.cluster_centers_, atol=1e-6)
    assert_array_equal(moved.labels_, plain.labels_)


@pytest.mark.parametrize("bandwidth", [None, 1e-30])
def test_a_vanishing_bandwidth_keeps_each_distinct_row(bandwidth):
    X = np.repeat([[0.1], [0.7], [1.3]], 3, axis=0)  # the estimate is then zero
    model = MeanShift(bandwidth=bandwidth).fit(X)
    assert_allclose(model.cluster_centers_[model.labels_], X)
    assert len(model.cluster_centers_) == 3


def test_failed_binning_warns():
    with pytest.warns(UserWarning, match="Binning"):
        assert len(MeanShift(bandwidth=0.1, bin_seeding=True).fit(np.eye(4)).cluster_centers_) == 4


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize("quantile", [0, 0.01, 0.3, 1])
@pytest.mark.parametrize("scale", [2.0**-600, 1])
def test_bandwidth(d, quantile, scale):
    X = blobs(400, d, 3)[0]
    X[:150] += EPOCH
    found = estimate_bandwidth(X * scale, quantile=quantile) / scale
    assert found == pytest.approx(reference.bandwidth(X, quantile), rel=1e-11)


def test_bandwidth_of_a_sample_is_sklearns():
    X, options = blobs(400, 3, 3)[0], {"n_samples": 90, "random_state": 4}
    expected = sklearn.cluster.estimate_bandwidth(X, **options)
    assert estimate_bandwidth(pd.DataFrame(X), **options) == pytest.approx(expected)


def test_threads_change_nothing(backend):
    X, results = blobs(4000, 2, 6, spread=9)[0], []
    for n_threads in 1, 2, 5:
        with fastml.config_context(n_threads=n_threads):
            results.append(MeanShift(bandwidth=1.5).fit(X).__getstate__())
    np.testing.assert_equal(results[1:], results[:1] * 2)


@pytest.mark.parametrize("bandwidth", [None, 3])
def test_ctrl_c_is_prompt(bandwidth, backend):
    X, model = blobs(60_000, 8, 3)[0], MeanShift(bandwidth=bandwidth, n_jobs=1)
    model.fit(X[:100])  # compiles
    with ended_by_ctrl_c(0.3):
        model.fit(X)
    assert len(model.labels_) == 100


def test_storage():
    X = blobs(100, 2, 3)[0]
    model = MeanShift().fit(X)
    for copy in stored_copies(model):
        assert_array_equal(copy.predict(X), model.labels_)
    assert_refused_on_loading(model, "cluster_centers_", lambda centres: centres[:1])
    assert_refused_on_loading(model, "cluster_centers_", lambda centres: centres[:, :1])
    assert_refused_on_loading(model, "cluster_centers_", lambda centres: centres * np.nan)
    assert_refused_on_loading(model, "labels_", None)


@pytest.mark.parametrize(
    "parameters",
    [{"bandwidth": 0}, {"bin_seeding": 1}, {"min_bin_freq": 0}, {"max_iter": -1}],
    ids=str,
)
def test_bad_parameters(parameters):
    with pytest.raises(InvalidParameterError, match=next(iter(parameters))):
        MeanShift(**parameters).fit(np.eye(3))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"seeds": [[0, 0]]}, "3 columns"),
        ({"seeds": [[0, 0, np.nan]]}, "NaN"),
        ({"seeds": [[9, 9, 9]]}, "No point"),
        ({"bin_seeding": True, "min_bin_freq": 5}, "No point"),
    ],
)
def test_bad_seeds(parameters, message):
    with pytest.raises(ValueError, match=message):
        MeanShift(bandwidth=1, **parameters).fit(np.eye(3))
