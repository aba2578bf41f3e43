"""GaussianMixture as a user of scikit-learn's meets it."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml.mixture import GaussianMixture
from fastml.solvers.mixture.init import STARTS
from tests.support.helpers import blobs
from tests.support.mixture import as_matrices, each_kind, each_start, may_stop_early

FITTED = "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"
X, _ = blobs(300, 3, 4, spread=2)


@parametrize_with_checks([GaussianMixture()])
def test_estimator_checks(estimator, check, backend):
    check(estimator)


def test_has_scikit_learns_parameters():
    theirs = sklearn.mixture.GaussianMixture().get_params()
    assert GaussianMixture().get_params() == theirs | {"reg_covar": "auto"}


@pytest.mark.parametrize(
    ("kind", "init"),
    [
        (kind, init)
        for kind in ("full", "tied", "diag", "spherical")
        for init in STARTS
        # From chosen rows, scikit-learn's tied covariance depends on where the origin is.
        if kind != "tied" or init in ("kmeans", "random")
    ],
)
def test_a_seed_gives_scikit_learns_fit(backend, kind, init):
    options = {"covariance_type": kind, "init_params": init, "random_state": 3, "tol": 1e-4}
    ours = GaussianMixture(4, max_iter=500, **options).fit(X)
    theirs = sklearn.mixture.GaussianMixture(4, max_iter=500, **options).fit(X)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)
    for name in *FITTED, "lower_bound_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-7, strict=True)
    assert_allclose(ours.lower_bounds_[1:], theirs.lower_bounds_[1:])
    for method in "predict", "predict_proba", "score_samples", "score", "bic", "aic":
        assert_allclose(
            getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6, strict=True
        )
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))


@each_kind
@pytest.mark.parametrize("name", ["weights_init", "means_init", "precisions_init"])
def test_a_given_parameter_replaces_that_of_the_start(backend, kind, name):
    fitted = GaussianMixture(4, covariance_type=kind, random_state=1).fit(X)
    given = getattr(fitted, name.removesuffix("init"))
    options = {"covariance_type": kind, "random_state": 0, name: given}
    ours, theirs = GaussianMixture(4, **options), sklearn.mixture.GaussianMixture(4, **options)
    assert_allclose(ours.fit(X).lower_bounds_, theirs.fit(X).lower_bounds_)

    start = ours.set_params(max_iter=0).fit(X)
    assert (start.n_iter_, start.converged_, start.lower_bounds_) == (0, False, [])
    assert_allclose(getattr(start, name.removesuffix("init")), given)
    assert not np.shares_memory(getattr(start, name.removesuffix("init")), given)
    product = as_matrices(kind, start.covariances_, 4, 3) @ as_matrices(
        kind, start.precisions_, 4, 3
    )
    assert_allclose(product, [np.eye(3)] * 4, atol=1e-12)


@each_start
def test_the_best_run_is_kept(backend, init):
    options = {"init_params": init, "tol": 1e-2}
    rng = np.random.RandomState(0)
    runs = [GaussianMixture(7, random_state=rng, **options).fit(X) for _ in range(5)]
    best = GaussianMixture(7, n_init=5, random_state=0, **options).fit(X)
    assert len({run.lower_bound_ for run in runs}) > 1
    assert best.lower_bounds_ == max(runs, key=lambda run: run.lower_bound_).lower_bounds_


@may_stop_early
@each_kind
def test_warm_starts_add_up_to_one_fit(backend, kind):
    whole = GaussianMixture(4, covariance_type=kind, random_state=0).fit(X)
    model = GaussianMixture(4, covariance_type=kind, random_state=0, warm_start=True, max_iter=1)
    assert [model.fit(X).converged_ for _ in range(whole.n_iter_)][-2:] == [False, True]
    assert_array_equal(model.covariances_, whole.covariances_)


@pytest.mark.parametrize(
    ("change", "columns"), [({"n_components": 2}, 3), ({"covariance_type": "tied"}, 3), ({}, 2)]
)
def test_a_warm_start_needs_the_same_shapes(change, columns):
    model = GaussianMixture(4, warm_start=True, random_state=0).fit(X)
    with pytest.raises(ValueError, match="warm start"):
        model.set_params(**change).fit(X[:, :columns])
    assert model.n_features_in_ == 3


@pytest.mark.parametrize(("before", "after"), [("diag", "tied"), ("tied", "diag")])
def test_a_warm_start_tells_types_of_the_same_shape_apart(before, after):
    model = GaussianMixture(3, covariance_type=before, warm_start=True, random_state=0).fit(X)
    with pytest.raises(ValueError, match="warm start"):
        model.set_params(covariance_type=after).fit(X)


def test_stopping_early_warns_at_the_callers_line():
    with pytest.warns(ConvergenceWarning, match="did not converge") as caught:
        model = GaussianMixture(4, max_iter=3, tol=0, random_state=0).fit(X)
    assert (caught[0].filename, model.n_iter_, model.converged_) == (__file__, 3, False)


def test_weighted_scores_equal_those_of_repeats(backend, rng):
    model, counts = GaussianMixture(4, random_state=0).fit(X), rng.integers(4, size=len(X))
    for method in model.score, model.bic, model.aic:
        assert method(X, sample_weight=counts) == pytest.approx(method(X.repeat(counts, 0)))


@each_kind
def test_samples_follow_the_mixture(kind):
    model = GaussianMixture(4, covariance_type=kind, random_state=0).fit(X)
    rows, components = model.sample(100_000)
    assert_allclose(np.bincount(components) / 100_000, model.weights_, atol=0.01)
    for c, covariance in enumerate(as_matrices(kind, model.covariances_, 4, 3)):
        assert_allclose(rows[components == c].mean(0), model.means_[c], atol=0.04)
        assert_allclose(np.cov(rows[components == c].T), covariance, atol=0.06)
    assert_array_equal(model.sample(3)[0], model.sample(3)[0])
    assert model.sample()[0].shape == (1, 3)
    with pytest.raises(ValueError, match="n_samples"):
        model.sample(0)
    with pytest.raises(NotFittedError):
        GaussianMixture().sample()


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_a_model_put_together_by_hand(backend, kind):
    fitted = GaussianMixture(4, covariance_type=kind, random_state=0).fit(X)
    model = GaussianMixture(4, covariance_type=kind)
    model.weights_, model.means_ = fitted.weights_.tolist(), fitted.means_.tolist()
    model.precisions_cholesky_ = np.linalg.cholesky(fitted.precisions_)
    assert_allclose(model.score_samples(X), fitted.score_samples(X))


def test_any_container_gives_the_same_fit_and_is_not_changed(backend, tmp_path):
    whole = np.round(X * 8)
    np.save(tmp_path / "X.npy", whole)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = GaussianMixture(4, random_state=0).fit(whole)
    strided = whole.repeat(2, 1)[:, ::2]
    for table in mapped, np.asfortranarray(whole), strided, whole.astype(int), pd.DataFrame(whole):
        assert_array_equal(GaussianMixture(4, random_state=0).fit(table).means_, expected.means_)
        assert_array_equal(table, np.round(X * 8))
    stored = pickle.dumps(expected)
    assert b"_gaussian" not in stored
    assert_array_equal(pickle.loads(stored).predict_proba(mapped), expected.predict_proba(whole))


@each_start
def test_no_matrix_of_rows_by_components(backend, init):
    rows, _ = blobs(100_000, 2, 5)
    model = GaussianMixture(100, init_params=init, max_iter=2, tol=1e9, random_state=0)
    model.fit(rows[:200])
    tracemalloc.start()
    try:
        with fastml.config_context(n_threads=2):
            model.fit(rows).predict(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100_000 * 100 * 8 / 4


def test_verbose_shows_a_bar(capsys):
    GaussianMixture(4, random_state=0).fit(X)
    assert capsys.readouterr() == ("", "")
    GaussianMixture(4, random_state=0, verbose=1).fit(X)
    assert "lower_bound" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 2.0}, "n_components"),
        ({"n_components": 301}, "n_samples >= n_components"),
        ({"covariance_type": "banded"}, "covariance_type"),
        ({"tol": -1}, "tol"),
        ({"reg_covar": -1e-9}, "reg_covar"),
        ({"reg_covar": np.nan}, "reg_covar"),
        ({"reg_covar": "scale"}, "reg_covar"),
        ({"max_iter": -1}, "max_iter"),
        ({"n_init": 0}, "n_init"),
        ({"init_params": None}, "init_params"),
        ({"random_state": "seed"}, "random_state"),
        ({"warm_start": 1}, "warm_start"),
        ({"verbose": -1}, "verbose"),
        ({"verbose_interval": 0}, "verbose_interval"),
        ({"weights_init": [1]}, "weights_init must have shape"),
        ({"weights_init": [1.5, -0.5]}, "range"),
        ({"weights_init": [0.5, 0.4]}, "normalized"),
        ({"means_init": np.zeros((2, 2))}, "means_init must have shape"),
        ({"means_init": np.full((2, 3), np.inf)}, "means_init contains infinity"),
        ({"precisions_init": np.eye(3)}, "precisions_init must have shape"),
        ({"precisions_init": np.ones((2, 3, 3))}, "positive-definite"),
        ({"precisions_init": [np.eye(3) + np.tri(3) / 4] * 2}, "symmetric"),
        ({"precisions_init": [1, 0], "covariance_type": "spherical"}, "positive"),
    ],
)
def test_a_wrong_parameter_is_named_and_changes_nothing(options, message):
    model = GaussianMixture(2, random_state=0).fit(X[:, :2])
    means = model.means_
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X)
    assert model.means_ is means
    assert model.n_features_in_ == 2


@pytest.mark.parametrize(
    ("table", "weights", "message"),
    [
        (np.r_[X, [[0, np.nan, -np.inf]]], None, "infinity"),
        (np.r_[X, [[0, np.inf, 0]]], None, "infinity"),
        (X[:0], None, "0 sample"),
        (X[:, 0], None, "2D"),
        (sparse.csr_array(X), None, "dense"),
        (X, np.ones(5), "sample_weight must have shape"),
        (X, -np.ones(len(X)), "Negative"),
        (X, np.zeros(len(X)), "non-zero"),
    ],
)
def test_bad_data_is_refused(table, weights, message):
    model = GaussianMixture(2, random_state=0).fit(X)
    for method in model.fit, model.score, model.bic:
        with pytest.raises((ValueError, TypeError), match=message):
            method(table, sample_weight=weights)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_one_row_gets_what_it_gets_among_many(kind, dtype, rng):
    X = (rng.standard_normal((90, 4)) * [1, 2, 3, 4] + 1000).astype(dtype)
    model = GaussianMixture(4, covariance_type=kind, random_state=0).fit(X)
    model.weights_[0], X[1] = 0, 0
    for method in model.predict, model.predict_proba, model.score_samples:
        alone = np.concatenate([method(row[None]) for row in X[:9]])
        assert_allclose(alone, method(X[:9]), rtol=1e-6, atol=1e-30, strict=True)
    for value, message in (np.inf, "infinity"), (1e200, "too far"):
        with pytest.raises(ValueError, match=message):
            model.predict(np.full((1, 4), value))
