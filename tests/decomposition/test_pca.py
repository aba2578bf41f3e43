import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.decomposition
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import config_context
from fastml._linalg import eigen as lanczos
from fastml._linalg import svd
from fastml.decomposition import PCA
from tests.support.helpers import EPOCH

FIGURES = "explained_variance_", "explained_variance_ratio_", "singular_values_", "noise_variance_"


def with_spectrum(n, d, singular_values, seed=0):
    """Centred rows with these singular values."""
    rng, rank = np.random.default_rng(seed), len(singular_values)
    noise = rng.standard_normal((n, rank))
    left, right = (
        np.linalg.qr(noise - noise.mean(0))[0],
        np.linalg.qr(rng.normal(size=(d, rank)))[0],
    )
    return left * singular_values @ right.T


def falling(n, d):
    return with_spectrum(n, d, 10 / np.arange(1, min(n - 1, d) + 1)) + np.arange(d) / d


def assert_is_the_svd(model, X, atol=1e-12):
    """A certificate that holds where singular values are equal or zero too."""
    centred = X - X.mean(0)
    centred -= centred.mean(0)
    expected, k = np.linalg.svd(centred, compute_uv=False), model.n_components_
    assert_allclose(model.singular_values_, expected[:k], rtol=1e-7, atol=atol * expected[0])
    assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=1e-7)
    along = np.linalg.norm(centred @ model.components_.T, axis=0)
    assert_allclose(along, expected[:k], rtol=1e-6, atol=1e3 * atol * expected[0])
    if k < len(expected):
        noise = (model.noise_variance_ * (len(X) - 1)) ** 0.5
        rest = (expected[k:] ** 2).mean() ** 0.5
        assert_allclose(noise, rest, rtol=1e-5, atol=1e3 * atol * expected[0])


def force_lanczos(monkeypatch):
    monkeypatch.setattr(svd, "choose_route", lambda *_: "lanczos")
    monkeypatch.setattr(svd, "lanczos_budget", lambda *_: np.inf)


@pytest.fixture
def by_lanczos(monkeypatch):
    """Run Lanczos on small tables too, with no fallback that could hide its failure."""
    force_lanczos(monkeypatch)
    monkeypatch.setattr(svd, "_by_eigh", None)


@parametrize_with_checks([PCA(), PCA(1, whiten=True)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize(
    ("n", "d", "wanted"),
    [(900, 9, 9), (900, 9, 0), (50, 1, 1), (60, 50, 0.9), (20, 70, 19), (20, 70, 3), (2, 3, 1)],
)
def test_agrees_with_scikit_learn(n, d, wanted, form, dtype):
    X = falling(n, d).astype(dtype)
    exact, atol = X.astype(float), 1e3 * np.finfo(dtype).eps
    ours = PCA(wanted).fit(form(X))
    theirs = sklearn.decomposition.PCA(wanted, svd_solver="full").fit(exact)
    for name in (*FIGURES, "mean_", "components_", "n_components_", "n_samples_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=10 * atol, err_msg=name)
    scores = ours.transform(form(X))
    assert scores.dtype == ours.components_.dtype == dtype
    assert_allclose(scores, theirs.transform(exact), atol=10 * atol)
    expected = scores @ theirs.components_ + theirs.mean_
    assert_allclose(ours.inverse_transform(scores), expected, atol=10 * atol)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_each_backend_gives_the_moments(form):
    X = falling(9000, 9)
    assert_is_the_svd(PCA(4).fit(form(X)), X)


@given(n=st.integers(2, 12), d=st.integers(1, 12), seed=st.integers(0, 99))
def test_any_small_table_with_ties_and_constants(n, d, seed):
    X = (np.random.default_rng(seed).random((n, d)) < seed / 100).astype(float)
    assert_is_the_svd(PCA().fit(X), X)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("shape", [(3000, 12), (30, 200)])
@pytest.mark.parametrize("wanted", [3, 12])
def test_an_offset_changes_nothing(shape, wanted, form, rng):
    X = rng.integers(1, 50, size=shape) * np.linspace(1, 4, shape[1]).round()
    X[:, -1] = X[:, 0] + X[:, 1]
    moved = PCA(wanted).fit(form(X + EPOCH))
    assert_is_the_svd(moved, X)
    assert_allclose(moved.transform(form(X + EPOCH)), PCA(wanted).fit_transform(X), atol=1e-5)


@pytest.mark.parametrize("shape", [(5000, 30), (31, 400), (40, 40)])
@pytest.mark.parametrize("wanted", [None, 12])
def test_singular_values_over_fourteen_orders(shape, wanted):
    X = with_spectrum(*shape, np.logspace(0, -14, 30))
    assert_is_the_svd(PCA(wanted).fit(X), X, atol=1e-13)


@pytest.mark.parametrize("form", [np.array, np.transpose])
@pytest.mark.parametrize("hidden", [0, 1e-10])
def test_a_probe_tells_a_low_rank_from_a_faint_direction(form, hidden, monkeypatch):
    X = form(with_spectrum(300, 70, [3, 2, 1, hidden]))
    if not hidden:
        monkeypatch.setattr(svd, "_projected_scatter", None)
    assert_is_the_svd(PCA().fit(X), X, atol=1e-13)


def test_a_probe_sees_what_only_narrow_columns_hold(rng):
    X = np.c_[rng.standard_normal(300), 1e-6 * with_spectrum(300, 70, [1, 1e-6])]
    centred = X - X.mean(0)
    narrow = centred[:, 1:] - centred[:, :1] @ np.linalg.lstsq(centred[:, :1], centred[:, 1:])[0]
    expected = np.linalg.svd(narrow, compute_uv=False)[:2]
    assert_allclose(PCA().fit(X).singular_values_[1:3], expected, rtol=1e-3)


def test_columns_in_mixed_units_need_no_further_pass(monkeypatch, rng):
    X = (
        rng.standard_normal((500, 40))
        @ (np.eye(40) + 0.1)
        * rng.permutation(np.logspace(-5, 5, 40))
    )
    monkeypatch.setattr(svd.Scatter, "times", None)
    for wanted in None, 25:
        assert_is_the_svd(PCA(wanted).fit(X), X, atol=1e-15)


@pytest.mark.usefixtures("by_lanczos")
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("shape", [(500, 260), (260, 500)])
@pytest.mark.parametrize(
    "spectrum",
    [
        1 / np.arange(1, 250),
        np.linspace(2, 1, 250),
        np.r_[np.full(19, 3.0), np.linspace(2, 1, 100)],
        np.r_[1e9, 1e8, 1 / np.arange(1, 100)],
        np.array([3.0, 2, 1]),
    ],
    ids=["falling", "flat", "repeated", "graded", "low rank"],
)
def test_iteration_finds_the_leading_components(spectrum, shape, form):
    X = with_spectrum(*shape, spectrum) + 1
    assert_is_the_svd(PCA(20).fit(form(X)), X)


def test_lanczos_that_does_not_converge_gives_way_to_a_factorisation(monkeypatch):
    force_lanczos(monkeypatch)
    monkeypatch.setattr(lanczos, "MAX_PASSES", 2)
    X = falling(300, 200)
    assert_is_the_svd(PCA(4).fit(X), X)


@pytest.mark.usefixtures("by_lanczos")
def test_a_table_of_constants_and_a_loose_tolerance():
    assert not PCA(3).fit(np.ones((300, 200))).explained_variance_.any()
    X = with_spectrum(300, 200, np.linspace(2, 1, 200))
    assert 1e-9 < abs(PCA(3, tol=0.1).fit(X).singular_values_[0] - 2) < 0.1


@pytest.mark.usefixtures("by_lanczos")
@pytest.mark.parametrize("copies", [1, 11])
@pytest.mark.parametrize("tol", [1e-13, 1e-300])
def test_a_tight_tolerance_is_honoured(tol, copies):
    X = with_spectrum(300, 240, np.r_[np.full(copies, 2.1), np.linspace(2, 1, 220)])
    model = PCA(12, tol=tol).fit(X)
    assert_is_the_svd(model, X)
    V = model.components_.T
    assert_allclose(X.T @ (X @ V), V * model.singular_values_**2, atol=1e-12, rtol=0)


@pytest.mark.parametrize(("shape", "wanted"), [((9000, 40), None), ((1200, 1100), 3)])
def test_the_same_bits_on_any_threads_and_no_write_to_x(shape, wanted, dtype, rng):
    X = (rng.standard_normal(shape) / np.arange(1, shape[1] + 1)).astype(dtype)
    X.flags.writeable = False
    scores = []
    for n_threads in 1, 2, 5:
        with config_context(n_threads=n_threads, backend="cython"):
            scores.append(PCA(wanted, copy=False).fit_transform(X))
    assert_array_equal(scores[1:], scores[:2])


@pytest.mark.parametrize("rank", [1, 4, 11])
@pytest.mark.parametrize("noise", [0, 0.02, 0.1])
def test_minkas_choice_in_any_unit(rank, noise, rng):
    X = with_spectrum(80, 12, np.linspace(3, 1, rank)) + noise * rng.standard_normal((80, 12))
    expected = sklearn.decomposition.PCA("mle", svd_solver="full").fit(X).n_components_
    assert [PCA("mle").fit(X * unit).n_components_ for unit in (1, 1e-20)] == [expected] * 2


@pytest.mark.parametrize("wanted", [0, 2, 6])
@pytest.mark.parametrize("whiten", [False, True])
def test_the_density_is_the_normal_one_whether_whitened_or_not(wanted, whiten):
    X = falling(100, 6)
    model = PCA(wanted, whiten=whiten).fit(X)
    covariance = sklearn.decomposition.PCA(wanted, svd_solver="full").fit(X).get_covariance()
    assert_allclose(model.get_covariance(), covariance, atol=1e-14)
    assert_allclose(model.get_precision() @ covariance, np.eye(6), atol=1e-12)
    expected = stats.multivariate_normal(X.mean(0), covariance).logpdf(X)
    assert_allclose(model.score_samples(sparse.csr_array(X)), expected)
    assert model.score(X) == pytest.approx(expected.mean())


def test_whitening_in_any_unit_and_beside_a_constant():
    X = np.c_[falling(100, 3), np.ones(100)] * 1e-30
    model = PCA(whiten=True).fit(X)
    assert_allclose(np.cov(model.transform(X).T), np.diag([1, 1, 1, 0]), atol=1e-12)
    assert_allclose(model.inverse_transform(model.transform(X)), X)
    with pytest.raises(ValueError, match="no density"):
        model.score(X)


@pytest.mark.parametrize(("form", "solver"), [(sparse.csr_array, "auto"), (np.array, "arpack")])
def test_none_keeps_one_fewer_where_scikit_learn_does(form, solver):
    X = form(falling(30, 5))
    ours, theirs = (kind(svd_solver=solver).fit(X) for kind in (PCA, sklearn.decomposition.PCA))
    for name in (*FIGURES, "components_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10)


def test_the_first_of_tied_entries_sets_the_sign():
    for seed in range(10):
        X = stats.zscore(with_spectrum(50, 2, [2, 1], seed))
        assert (PCA().fit(X).components_[:, 0] > 0).all()
        X = with_spectrum(50, 1, [1], seed) * [1, -1, 1, -1, 1, -1]
        assert PCA(1).fit(X).components_[0, 0] > 0


@pytest.mark.parametrize("offset", [0, EPOCH])
@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_sparse_rows_may_be_unsorted_and_hold_duplicates(shape, offset, rng):
    (n, d), X = shape, rng.integers(1, 9, shape) + float(offset)
    columns = np.tile(np.arange(d)[::-1], 2 * n)
    halves = np.tile(X[:, ::-1] / 2, 2).ravel()
    stored = sparse.csr_array((halves.copy(), columns, 2 * d * np.arange(n + 1)))
    assert_is_the_svd(PCA(3).fit(stored), X)
    assert_array_equal(stored.data, halves)


@pytest.mark.parametrize(("frame", "library"), [(pd.DataFrame, "pandas"), (pl.DataFrame, "polars")])
def test_frames_keep_their_names(frame, library):
    X = falling(40, 3)
    model = PCA(2).set_output(transform=library)
    scores = model.fit_transform(frame(dict(zip("abc", X.T, strict=True))))
    assert (list(model.feature_names_in_), list(scores.columns)) == (list("abc"), ["pca0", "pca1"])
    assert_allclose(scores.to_numpy(), PCA(2).fit_transform(X), atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        *({"n_components": wanted} for wanted in (-1, 5, 1.0, True, "all", "mle", [1])),
        {"svd_solver": "lobpcg"},
        {"whiten": "yes"},
        {"tol": -1},
        {"iterated_power": -1},
    ],
    ids=str,
)
def test_bad_parameters_are_refused_and_change_nothing(options):
    model = PCA(**options)
    with pytest.raises(ValueError, match=next(iter(options))):
        model.fit(falling(4, 6))
    assert vars(model).keys() == model.get_params().keys()


def test_what_cannot_be_held_is_refused():
    with pytest.raises(MemoryError, match="GB"):
        PCA().fit(sparse.eye_array(400_000, format="csr"))
    with pytest.raises(ValueError, match="too large"):
        PCA().fit(falling(9, 3) * 1e200)
    with pytest.raises(ValueError, match="too large"):
        PCA().fit(np.float32([[0, 0], [1, 1]])).transform(np.float32([[3e38, 3e38]]))


@pytest.mark.parametrize("damage", [lambda a: a[..., 1:], lambda a: a * np.nan, lambda a: None])
@pytest.mark.parametrize("name", ["mean_", "components_", "explained_variance_"])
def test_damaged_state_is_neither_loaded_nor_used(name, damage):
    X = falling(20, 4)
    model = PCA(2).fit(X)
    setattr(model, name, damage(getattr(model, name)))
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match=r"shape|NaN|damaged|2D"):
        model.transform(X)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("offset", [0, 1000])
def test_dependent_columns_never_get_a_density_made_of_rounding(seed, offset, dtype):
    rng = np.random.default_rng(seed)
    free = rng.standard_normal((300, 3))
    for table in np.eye(4)[rng.integers(4, size=300)], np.c_[free, free.sum(axis=1)]:
        X = (table + offset).astype(dtype)
        assert np.isfinite(PCA(2).fit(X).score(X))
        for wanted in 3, 4:
            with pytest.raises(ValueError, match="no density"):
                PCA(wanted).fit(X).score(X)


def test_a_column_in_small_units_keeps_its_density(dtype, rng):
    X = rng.standard_normal((300, 3))
    small = (X * [1, 1, 1e-9]).astype(dtype)
    expected = PCA().fit(X).score(X) - np.log(1e-9)
    assert PCA().fit(small).score(small) == pytest.approx(expected, abs=1e-3)
