import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.decomposition
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import config_context
from fastml.decomposition import NMF, PCA
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.decomposition.nmf import PLAIN_ITERATIONS
from tests.support.interrupts import ended_by_ctrl_c


def parts(n=75, d=21, k=4, noise=0.2):
    """Sums of k parts, with many zeros."""
    rng = np.random.default_rng(0)
    X = rng.gamma(0.4, size=(n, k)) @ rng.gamma(0.4, size=(k, d))
    return np.maximum(X + noise * rng.standard_normal((n, d)), 0)


@parametrize_with_checks([NMF(max_iter=500)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.bounds)])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("shape", [(75, 21), (9, 40)])
@pytest.mark.parametrize("options", [{}, {"alpha_W": 0.01, "alpha_H": 0.003, "l1_ratio": 0.3}])
def test_the_result_is_a_stationary_point(backend, options, shape, form, dtype):
    X, (n, d) = parts(*shape).astype(dtype), shape
    model = NMF(3, tol=1e-5, max_iter=2000, **options)
    W, H = model.fit_transform(form(X)), model.components_
    assert W.dtype == H.dtype == dtype
    W, H = W.astype(float), H.astype(float)
    residuals, share = W @ H - X, model.l1_ratio
    assert model.reconstruction_err_ == pytest.approx(np.linalg.norm(residuals), rel=1e-6)
    on_w, on_h = d * options.get("alpha_W", 0), n * options.get("alpha_H", 0)
    for factor, slope, alpha in (W, residuals @ H.T, on_w), (H, W.T @ residuals, on_h):
        assert factor.min() >= 0
        slope = slope + alpha * (share + (1 - share) * factor)
        assert np.abs(np.where(factor > 0, slope, slope.clip(max=0))).max() < 0.01


@pytest.mark.parametrize("init", ["random", "nndsvd", "nndsvda", "nndsvdar"])
@pytest.mark.parametrize("shape", [(75, 12), (12, 75)])
def test_the_start_and_the_first_iterations_are_scikit_learns(init, shape):
    X = parts(*shape)
    options = {"init": init, "random_state": 1, "tol": 0, "max_iter": PLAIN_ITERATIONS}
    X, options = X / X.max(), options | {"alpha_W": 1e-4, "l1_ratio": 0.5}
    expected = sklearn.decomposition.NMF(3, **options).fit(X).components_
    assert_allclose(NMF(3, **options).fit(X).components_, expected, atol=1e-8)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "random_state": 0}, {"solver": "mu"}])
def test_the_loss_is_no_higher_than_scikit_learns(form, options):
    X = form(parts(300, 60, 6))
    theirs = sklearn.decomposition.NMF(6, max_iter=1000, **options).fit(X)
    assert NMF(6, **options).fit(X).reconstruction_err_ <= theirs.reconstruction_err_ * (1 + 1e-6)


@pytest.mark.parametrize("unit", [2.0**-200, 2.0**200])
def test_a_unit_only_scales_the_factors(unit):
    plain, scaled = NMF(4).fit(parts()), NMF(4).fit(parts() * unit)
    assert scaled.n_iter_ == plain.n_iter_
    assert_allclose(scaled.components_ / unit**0.5, plain.components_, atol=1e-8)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_an_exact_factorisation_has_no_error_beyond_rounding(form, rng):
    W, H = rng.random((50, 3)), rng.random((3, 8))
    model = NMF(init="custom", tol=0, max_iter=1)
    assert_allclose(
        model.inverse_transform(form(model.fit_transform(form(W @ H), W=W, H=H))), W @ H
    )
    assert model.reconstruction_err_ < 1e-12


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_transform_solves_each_row_on_its_own(backend, form):
    X = parts()
    X[3], model = 0, NMF(4)
    fitted = model.fit_transform(X)
    assert_allclose(model.transform(form(X)), fitted, atol=1e-4)
    X[5] *= 1e-9
    found = model.transform(form(X))
    for row, coefficients in zip(X, found, strict=True):
        expected = optimize.nnls(model.components_.T, row)[0]
        assert_allclose(coefficients, expected, atol=1e-5 * expected.max())
        assert_allclose(model.transform(form(row[None]))[0], coefficients, rtol=1e-9)


@given(n=st.integers(1, 7), d=st.integers(1, 7), k=st.integers(1, 8), seed=st.integers(0, 99))
def test_any_small_table_is_fitted_no_worse_than_by_zeros(n, d, k, seed):
    X = (np.random.default_rng(seed).random((n, d)) < seed / 100).astype(float)
    model = NMF(k, tol=0, max_iter=20, random_state=0)
    error = np.linalg.norm(model.fit_transform(X) @ model.components_ - X)
    assert model.reconstruction_err_ == pytest.approx(error, abs=1e-9)
    assert error <= np.linalg.norm(X)


def test_a_strong_penalty_leaves_nothing(backend):
    model = NMF(3, alpha_W=100, l1_ratio=1)
    assert not model.fit_transform(parts()).any()
    assert not model.components_.any()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_same_bits_on_any_threads_and_no_write_to_the_input(backend, form, rng):
    X, start = form(parts(5000, 100, 9)), {"W": rng.random((5000, 9)), "H": rng.random((9, 100))}
    for values in getattr(X, "data" if sparse.issparse(X) else "T"), *start.values():
        values.flags.writeable = False
    found = []
    for n_threads in 1, 2, 5:
        with config_context(n_threads=n_threads):
            found.append(NMF(init="custom", tol=0, max_iter=9).fit_transform(X, **start))
    assert_array_equal(found[1:], found[:2])


def test_stopping_short_warns(capsys):
    with pytest.warns(ConvergenceWarning, match="Maximum number of iterations 3"):
        assert NMF(4, max_iter=3, verbose=1).fit(parts()).n_iter_ == 3
    assert "NMF" in capsys.readouterr().err
    model = NMF(2).fit(parts(d=2)).set_params(max_iter=1)
    model.components_ = np.array([[1, 0.9], [0.9, 1]])
    with pytest.warns(ConvergenceWarning, match="a row's violation"):
        model.transform([[1.0, 1]])


@pytest.mark.parametrize(("frame", "library"), [(pd.DataFrame, "pandas"), (pl.DataFrame, "polars")])
def test_frames_keep_their_names(frame, library):
    model = NMF(2).set_output(transform=library)
    W = model.fit_transform(frame(dict(zip("abc", parts(d=3).T, strict=True))))
    assert (list(model.feature_names_in_), list(W.columns)) == (list("abc"), ["nmf0", "nmf1"])


@pytest.mark.parametrize("loss", ["kullback-leibler", "itakura-saito", 1.5])
def test_other_losses_are_refused(loss):
    with pytest.raises(UnsupportedOptionError, match="beta_loss"):
        NMF(2, solver="mu", beta_loss=loss).fit(parts())


@pytest.mark.parametrize(
    ("options", "factor", "start", "message"),
    [
        ({}, -1, {}, "Negative values"),
        ({}, 1e200, {}, "too large"),
        ({}, 1e-200, {}, "too small"),
        ({"n_components": 0}, 1, {}, "n_components"),
        ({"n_components": 30, "init": "nndsvd"}, 1, {}, "no more components"),
        ({"alpha_H": "other"}, 1, {}, "alpha_H"),
        ({}, 1, {"H": np.ones((2, 21))}, "init='custom'"),
        ({"init": "custom"}, 1, {}, "init='custom'"),
        (
            {"init": "custom"},
            1,
            {"W": np.ones((75, 3)), "H": np.ones((2, 21))},
            "W must have shape",
        ),
        ({"init": "custom"}, 1, {"W": np.ones((75, 2)), "H": -np.ones((2, 21))}, "Negative"),
        ({"init": "custom"}, 1, {"W": np.zeros((75, 2)), "H": np.ones((2, 21))}, "full of zeros"),
        ({"init": "custom"}, 1, {"W": np.ones((75, 2)), "H": np.full((2, 21), 1e200)}, "overflow"),
    ],
)
def test_a_bad_fit_is_refused_and_changes_nothing(options, factor, start, message):
    model = NMF(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(parts() * factor, **start)
    assert vars(model).keys() == model.get_params().keys()


@pytest.mark.parametrize("damage", [lambda a: a[:, 1:], lambda a: a * np.nan, lambda a: -a])
def test_damaged_state_is_neither_loaded_nor_used(damage):
    model = NMF(2).fit(parts())
    model.components_ = damage(model.components_)
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match=r"shape|NaN|Negative"):
        model.transform(parts())


@pytest.mark.parametrize("model", [NMF(40, init="random", tol=0, max_iter=10**9), PCA(40)], ids=str)
def test_a_signal_ends_a_long_fit(model):
    X = sparse.random_array((40_000, 30_000), density=5e-4, format="csr", rng=0)
    NMF(40, init="random", tol=0, max_iter=1).fit(X[:2000, :2000])  # compiles
    with config_context(backend="cython"), ended_by_ctrl_c(0.4):
        model.fit(X)
    assert not hasattr(model, "components_")
