"""The EM solver against the reference, its fixed point, and itself on other routes."""

import signal
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastml
from fastml import _backend
from fastml.reference import mixture as reference
from fastml.solvers.mixture import em, passes
from fastml.solvers.mixture.em import fit_mixture
from fastml.solvers.mixture.model import COVARIANCE_TYPES, Mixture
from fastml.solvers.mixture.predict import (
    mixture_labels,
    mixture_log_densities,
    mixture_responsibilities,
    sample_mixture,
)
from tests.support.helpers import blobs, run_python, start_python
from tests.support.mixture import as_matrices, each_kind, each_start, may_stop_early, start_on_rows

pytestmark = may_stop_early


def assert_follows_reference(X, kind, k, weights=None):
    d, start = X.shape[1], start_on_rows(X, kind, k, variance=X.shape[1])
    found = fit_mixture(X, k, **start, sample_weight=weights, max_iter=3, tol=0, reg_covar=1e-2)
    matrices = start["weights_init"], start["means_init"], np.tile(d * np.eye(d), (k, 1, 1))
    expected, likelihoods = reference.em(X, matrices, 3, kind, 1e-2, weights)
    mixture = found.mixture
    assert_allclose(found.lower_bounds, likelihoods, rtol=1e-10)
    covariances = as_matrices(kind, mixture.covariances, k, d)
    for ours, theirs in zip((mixture.weights, mixture.means, covariances), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)

    log_densities, resp = reference.e_step(X, mixture.weights, mixture.means, covariances)
    assert_allclose(mixture_log_densities(mixture, X), log_densities, rtol=1e-10, atol=1e-10)
    assert_allclose(mixture_responsibilities(mixture, X), resp, rtol=1e-7, atol=1e-290)
    assert_array_equal(mixture_labels(mixture, X), resp.argmax(1))


def assert_same_bits(a, b):
    assert a.lower_bounds == b.lower_bounds
    for first, second in zip(a.mixture, b.mixture, strict=True):
        assert_array_equal(first, second)


@pytest.mark.bounds
@each_kind
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(5, 1, 2), (33, 2, 1), (289, 3, 5), (700, 9, 13), (601, 18, 4), (450, 13, 6), (1100, 23, 3)],
)
@pytest.mark.parametrize("spread", [0.3, 20], ids=["overlapping", "apart"])
def test_follows_the_reference(backend, dtype, kind, n, d, k, spread, rng):
    X, _ = blobs(n, d, k, spread, dtype)
    assert_follows_reference(X, kind, k)
    assert_follows_reference(X, kind, k, np.where(rng.random(n) < 0.9, rng.random(n), 0))


@given(
    st.integers(20, 700),
    st.integers(1, 20),
    st.integers(1, 9),
    st.sampled_from(COVARIANCE_TYPES),
    st.floats(0, 10),
)
def test_follows_the_reference_on_any_shape(backend, n, d, k, kind, spread):
    assert_follows_reference(blobs(n, d, k, spread)[0], kind, k)


@each_kind
@pytest.mark.parametrize("level", ["baseline", "v3"])
def test_narrower_vectors(kind, level, monkeypatch):
    if level not in pytest.importorskip("fastml._ext.cpu").levels():
        pytest.skip(f"this processor does not run {level}")
    monkeypatch.setattr(_backend, "cython_level", lambda: level)
    with fastml.config_context(backend="cython"):
        for d, spread, dtype in (7, 0.3, np.float32), (11, 20, np.float64), (6, 3, np.float64):
            assert_follows_reference(blobs(601, d, 13, spread, dtype)[0], kind, 13)


@pytest.mark.bounds
@pytest.mark.parametrize("d", [24, 65, 130])
def test_wide_matrices_follow_the_reference(backend, d):
    assert_follows_reference(blobs(2 * d, d, 1)[0], "full", 2)


@pytest.mark.bounds
@each_kind
def test_calls_split_for_ctrl_c_give_the_same_fit(backend, kind, monkeypatch):
    X, _ = blobs(700, 5, 7)
    options = {"covariance_type": kind, "init_params": "random", "random_state": 0, "max_iter": 3}
    whole = fit_mixture(X, 7, **options)
    monkeypatch.setattr(passes, "CALL_WORK", 50_000)
    assert_same_bits(fit_mixture(X, 7, **options), whole)


@pytest.mark.bounds
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_the_short_tiles_of_very_wide_rows(backend, kind, monkeypatch):
    monkeypatch.setattr(passes, "MATRIX_WORK", 1)
    monkeypatch.setattr(passes, "CALL_WORK", 1)
    assert_follows_reference(blobs(150, 5, 3)[0], kind, 3)


@each_kind
@each_start
def test_threads_do_not_change_a_bit(backend, kind, init):
    X, _ = blobs(30_000, 24, 14, spread=1)
    assert len(passes.mixture_blocks(X, kind, 14, None).map(len)) > 2
    fits = []
    for n_threads in 1, 2, 5:
        with fastml.config_context(n_threads=n_threads):
            options = {"covariance_type": kind, "init_params": init, "max_iter": 2}
            fits.append(fit_mixture(X, 14, **options, random_state=0))
    assert_same_bits(fits[0], fits[1])
    assert_same_bits(fits[0], fits[2])


@each_start
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_runs_side_by_side_give_the_best_of_the_single_runs(backend, kind, init, monkeypatch):
    X, _ = blobs(3000, 5, 6, spread=1)
    X[0, 0], X[:, 1] = 1e9, X[:, 1] / 1e3  # the floor has to leave out the outlier
    options, rng = (
        {"covariance_type": kind, "init_params": init, "max_iter": 4},
        np.random.RandomState(0),
    )
    singles = [fit_mixture(X, 6, **options, random_state=rng) for _ in range(4)]
    for route in "in_turn", "side_by_side":
        monkeypatch.setattr(em, "choose_route", lambda *_, route=route: route)
        with fastml.config_context(n_threads=3):
            found = fit_mixture(X, 6, **options, n_init=4, random_state=0)
        assert_same_bits(found, max(singles, key=lambda fit: fit.lower_bound))


@each_start
@pytest.mark.parametrize("k", [1, 2, 3])
def test_every_run_has_the_floor_without_outliers(backend, init, k):
    """In a constant column the floor decides the likelihood, by which the runs are compared."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(0, 0.1, (600, 3)), np.ones(600)]
    X[:6, :3] = rng.normal(1e4, 1, (6, 3))  # they vary, so a component of them is not narrow
    for seed in range(4):
        fit = fit_mixture(X, k, covariance_type="diag", init_params=init, random_state=seed)
        assert_allclose(fit.mixture.covariances[:, 3], 1e-6 * X[6:].var(0).max(), rtol=1e-6)


def test_only_small_fits_run_side_by_side():
    def route(n, n_runs):
        return em.choose_route(
            passes.mixture_blocks(np.zeros((n, 4)), "full", 8, None), "full", 8, n_runs
        )

    with fastml.config_context(n_threads=4):
        assert route(20_000, 4) == "side_by_side"
        assert route(20_000, 1) == route(200, 4) == route(500_000, 4) == "in_turn"


@each_kind
def test_likelihood_rises_to_a_fixed_point(backend, kind):
    X, _ = blobs(600, 3, 3, spread=1.5)
    options = {"reg_covar": 0, "tol": 1e-13, "max_iter": 5000, "random_state": 0}
    result = fit_mixture(X, 3, covariance_type=kind, **options)
    assert result.converged
    assert np.diff(result.lower_bounds).min() > -1e-14
    _, weights, means, covariances, _ = result.mixture
    parameters = weights, means, as_matrices(kind, covariances, 3, 3)
    again = reference.m_step(X, reference.e_step(X, *parameters)[1], kind, 0)
    for before, after in zip(parameters, again, strict=True):
        assert_allclose(after, before, atol=1e-5)


@each_kind
@pytest.mark.parametrize("unit", [1, 1e-300, 1e300])
def test_weights_equal_repeats(backend, kind, unit, rng):
    X, _ = blobs(500, 3, 3, spread=1)
    X *= 0.01  # the floor then depends on the weighted variances
    counts, start = rng.integers(4, size=500), start_on_rows(X, kind, 3, 1e-4)
    repeated = fit_mixture(X.repeat(counts, 0), 3, **start)
    X[counts == 0] = 1e200
    weighted = fit_mixture(X, 3, **start, sample_weight=counts * unit)
    assert_allclose(weighted.lower_bounds, repeated.lower_bounds, rtol=1e-11)
    for ours, theirs in zip(weighted.mixture[1:], repeated.mixture[1:], strict=True):
        assert_allclose(ours, theirs, rtol=1e-9)


@each_start
def test_no_start_rests_on_rows_without_weight(backend, init):
    X, _ = blobs(300, 2, 3)
    X[100:] += 1000
    options = {"init_params": init, "max_iter": 0, "random_state": 0}
    start = fit_mixture(X, 5, sample_weight=np.arange(300) < 100, **options).mixture
    assert start.means.max() < 100
    assert start.weights.sum() == pytest.approx(1)


def test_densities_are_scipys(backend):
    X, _ = blobs(300, 4, 40, spread=0.3)
    mixture = fit_mixture(X, 40, init_params="random", max_iter=2, random_state=0).mixture
    components = zip(mixture.means, mixture.covariances, strict=True)
    each = [stats.multivariate_normal(*component).logpdf(X) for component in components]
    expected = special.logsumexp(each, 0, mixture.weights[:, None])
    assert_allclose(mixture_log_densities(mixture, X), expected, rtol=1e-13)


@pytest.mark.bounds
def test_responsibilities_are_accurate_until_they_underflow(backend):
    X, ones = np.linspace(-760, 0, 1521)[:, None], np.ones(3)
    mixture = Mixture("spherical", ones / 3, np.array([[0.0], [0.0], [1.0]]), ones, ones)
    ratios = np.exp(X[:, 0] - 0.5)  # of the last component's density to that of the others
    expected = np.c_[np.ones((len(X), 2)), ratios] / (2 + ratios[:, None])
    assert_allclose(mixture_responsibilities(mixture, X), expected, rtol=1e-10, atol=1e-307)
    assert not mixture_labels(mixture, X).any()  # a tie goes to the first


@each_kind
def test_a_resumed_fit_goes_on(backend, kind):
    X, _ = blobs(400, 3, 3, spread=1)
    options = {"covariance_type": kind, "tol": 0, "random_state": 0}
    first = fit_mixture(X, 3, max_iter=2, **options)
    second = fit_mixture(X, 3, max_iter=3, resume=first, **options)
    whole = fit_mixture(X, 3, max_iter=5, **options)
    assert_same_bits(second, whole._replace(lower_bounds=whole.lower_bounds[2:]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"covariance_type": "banded"}, "covariance_type"),
        ({"covariance_type": "diag"}, "must have shape"),
        ({"weights": np.ones(3)}, "weights must have shape"),
        ({"weights": np.array([1.5, -0.5])}, "negative"),
        ({"means": np.zeros((2, 5))}, "must have shape"),
        ({"means": np.full((2, 3), np.nan)}, "NaN"),
        (dict.fromkeys(["covariances", "precisions_cholesky"], np.zeros((2, 3, 3))), "positive"),
    ],
)
def test_a_damaged_mixture_is_refused(damage, message):
    X, _ = blobs(50, 3, 2)
    mixture = fit_mixture(X, 2, random_state=0).mixture._replace(**damage)
    for use in mixture_labels, mixture_log_densities, mixture_responsibilities:
        with pytest.raises(ValueError, match=message):
            use(mixture, X)
    with pytest.raises(ValueError, match=message):
        sample_mixture(mixture, 5)


def test_cython_does_without_numba():
    code = """
        import sys, numpy as np
        from fastml.mixture import GaussianMixture
        X = np.random.default_rng(0).random((100, 3))
        GaussianMixture(2).fit(X).predict(X)
        print("numba" in sys.modules)
    """
    assert run_python(code, FASTML_BACKEND="cython") == "False"


@pytest.mark.parametrize(
    ("name", "n", "d", "k"), [("numba", 200_000, 4, 500), ("cython", 4000, 900, 12)]
)
def test_ctrl_c_ends_a_fit(name, n, d, k):
    code = f"""
        import numpy as np
        from fastml.solvers.mixture.em import fit_mixture
        X = np.random.default_rng(0).random(({n}, {d}))
        fit_mixture(X[:99, :2], 2, init_params="random_from_data")
        try:
            print("fitting", flush=True)
            fit_mixture(X, {k}, init_params="random_from_data", tol=0, max_iter=10**6)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
    """
    with start_python(code, FASTML_BACKEND=name) as process:
        try:
            assert process.stdout.readline() == "fitting\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "interrupted\n"
        finally:
            process.kill()


def test_a_start_with_many_wide_components(backend):
    X, _ = blobs(2000, 700, 100, spread=1)
    options = {"covariance_type": "spherical", "random_state": 0}
    start = fit_mixture(X, 100, max_iter=0, **options).mixture
    assert_allclose(start.weights @ start.means, X.mean(0), atol=1e-12)
