from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml.solvers.linear.least_squares import fit as least_squares
from fastml.solvers.linear.least_squares.fit import fit_least_squares
from tests.support.helpers import EPOCH
from tests.support.linear import FORMS, counts, linear_problem


def by_pseudo_inverse(X, y, alpha=0.0, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    x_mean, y_mean = (np.average(each, 0, weights) for each in (X, y))
    left, singular, right = np.linalg.svd((X - x_mean) * weights[:, None] ** 0.5, False)
    kept = singular > 1e-10 * max(singular[0], 1)
    projected = left.T[kept] @ ((y - y_mean) * weights**0.5)
    coef = (projected * singular[kept] / (singular[kept] ** 2 + alpha)) @ right[kept]
    return coef, y_mean - x_mean @ coef, singular, kept.sum()


def exactly(X, y, alpha):
    """The ridge solution in rational arithmetic; with a tiny alpha, the one of least norm."""
    A = np.vectorize(Fraction)(np.c_[X, y].astype(float))
    A, d = A - A.mean(0), X.shape[1]
    system = A.T[:d] @ A + np.eye(d, d + 1, dtype=int) * Fraction(alpha)
    for j in range(d):
        system[j] /= system[j, j]
        system -= np.outer(system[:, j] * (np.arange(d) != j), system[j])
    return system[:, d].astype(float)


@given(
    n=st.integers(1, 30),
    d=st.integers(1, 30),
    copies=st.integers(0, 2),
    alpha=st.sampled_from([0.0, 1e-12, 0.7]),
    form=st.sampled_from(list(FORMS)),
    seed=st.integers(0, 99),
)
def test_agrees_with_the_pseudo_inverse(backend, n, d, copies, alpha, form, seed):
    X, y = linear_problem(n, d, seed=seed)
    X, weights = np.c_[X, 3 * X[:, :copies], np.ones(n)], counts(n, seed)
    coef, intercept, singular, rank = by_pseudo_inverse(X, y, alpha, weights)
    fit = fit_least_squares(FORMS[form](X), y, alpha, sample_weight=weights)
    assert_allclose(fit.coef, coef, atol=1e-8)
    assert_allclose(fit.intercept, intercept, atol=1e-8)
    if alpha == 0:
        assert fit.rank == rank
        assert_allclose(fit.singular_values, singular, atol=1e-9)


@pytest.mark.parametrize(
    ("difference", "method", "digits"),
    [(1, "cholesky", 13), (1e-4, "cholesky", 9), (1e-8, "qr", 5)],
)
@pytest.mark.parametrize("form", FORMS)
def test_the_route_follows_the_conditioning_not_the_units(form, difference, method, digits, rng):
    u, v, w, noise = rng.standard_normal((4, 60))
    X = np.c_[u, u + difference * v, w] * [1e-30, 1e5, 1] + [0, 0, EPOCH]
    y = u + v + w + noise
    fit = fit_least_squares(FORMS[form](X), y)
    assert (fit.method, fit.rank) == (method, 3)
    assert_allclose(fit.coef, exactly(X, y, 0), rtol=10.0**-digits)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(("difference", "digits"), [(2**-1, 10), (2**-22, 5)])
def test_least_norm_with_dependences_in_very_different_units(alpha, difference, digits, rng):
    a, b, c, e, f = rng.integers(-9, 10, (5, 40)).astype(float)
    X = np.c_[np.c_[a, b, a + b] * 2.0**40, np.c_[c, 3 * c] * 2.0**-40, e, e + difference * f]
    y = rng.standard_normal(40)
    right = exactly(X, y, alpha or Fraction(1, 10**80))
    assert_allclose(fit_least_squares(X, y, alpha).coef, right, rtol=10.0**-digits)


def test_dummy_columns_of_a_tall_table_need_no_qr(rng):
    X = np.c_[np.eye(5)[rng.integers(5, size=20_000)], np.eye(3)[rng.integers(3, size=20_000)]]
    y = X @ np.arange(8.0) + rng.standard_normal(20_000)
    fit = fit_least_squares(X, y)
    assert (fit.method, fit.rank) == ("cholesky", 6)
    assert_allclose(fit.coef, by_pseudo_inverse(X, y)[0], atol=1e-10)


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_sum_rounded_to_float32_is_still_dependent(offset):
    X, y = linear_problem(500, 3)
    X = np.c_[X, X[:, 1] + X[:, 2]]
    fit = fit_least_squares((X + offset).astype(np.float32), y)
    assert (fit.rank, fit.coef.dtype) == (3, np.float32)
    assert_allclose(fit.coef, by_pseudo_inverse(X, y)[0], atol=1e-4)


def test_a_float32_column_of_two_adjacent_values_counts(rng):
    bit = rng.integers(2, size=100)
    assert fit_least_squares((1e7 + bit[:, None]).astype(np.float32), 3.0 * bit).coef == 3


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_a_wide_table_in_mixed_units(alpha, rng):
    X, y = rng.standard_normal((6, 9)) * np.logspace(-10, 10, 9), rng.standard_normal(6)
    fit = fit_least_squares(X, y, alpha)
    assert fit.method == "svd"
    assert_allclose(fit.coef, exactly(X, y, alpha or Fraction(1, 10**80)), rtol=1e-7)


@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
def test_each_target_may_have_its_own_alpha(shape):
    X, y = linear_problem(*shape)
    Y, alphas = np.c_[y, y**2, -y], [0.5, 0, 0.5]
    fit = fit_least_squares(X, Y, alphas)
    for k, alpha in enumerate(alphas):
        assert_allclose(fit.coef[k], by_pseudo_inverse(X, Y[:, k], alpha)[0], atol=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("alpha", [0, 3])
def test_positive_equals_nnls(form, alpha):
    X, y = linear_problem(80, 12)
    right = optimize.nnls(np.r_[X, alpha**0.5 * np.eye(12)], np.r_[y, np.zeros(12)])[0]
    fit = fit_least_squares(FORMS[form](X), y, alpha, positive=True, fit_intercept=False)
    assert_allclose(fit.coef, right, atol=1e-9)


@pytest.fixture
def iterating(monkeypatch):
    monkeypatch.setattr(least_squares, "choose_route", lambda *_: "sparse_cg")


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_conjugate_gradients_find_the_least_norm(backend, iterating, shape, alpha):
    X, y = linear_problem(*shape, density=0.2)
    X, weights = np.c_[X, 3 * X[:, 4], np.ones(len(X))], counts(len(X))
    fit = fit_least_squares(sparse.csr_array(X), y, alpha, sample_weight=weights, tol=1e-10)
    assert fit.method == "sparse_cg"
    assert_allclose(fit.coef, by_pseudo_inverse(X, y, alpha, weights)[0], atol=1e-7)


def test_conjugate_gradients_in_mixed_units(iterating):
    X, y = linear_problem(300, 40, density=0.2)
    units = np.logspace(-9, 9, 40)
    fit = fit_least_squares(sparse.csr_array(X * units), y)
    assert_allclose(fit.coef * units, by_pseudo_inverse(X, y)[0], atol=1e-5)
    with pytest.warns(ConvergenceWarning):
        fit_least_squares(sparse.csr_array(X), y, max_iter=2)


def test_same_bits_on_any_number_of_threads():
    X, y = linear_problem(40_000, 40)
    found = []
    for threads in 1, 2, 5:
        with fastml.config_context(n_threads=threads):
            found.append(fit_least_squares(X, y).coef)
    assert_array_equal(found, [found[0]] * 3)


def test_qr_over_several_blocks():
    X, y = linear_problem(40_000, 30)
    X[:, 2] = X[:, 1] + 1e-7 * X[:, 2]
    fit, weights = fit_least_squares(X, y, sample_weight=counts(40_000)), counts(40_000)
    assert fit.method == "qr"
    assert_allclose(fit.coef, by_pseudo_inverse(X, y, 0, weights)[0], rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("alpha", [-1, np.inf, [1, 2], "1", []])
def test_a_bad_alpha_is_named(alpha):
    with pytest.raises(ValueError, match="alpha"):
        fit_least_squares(*linear_problem(9, 3), alpha)
