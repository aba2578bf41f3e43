"""One huge cell, row or target must not end a solver before it has fitted the other values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from fastml.cluster import KMeans, MeanShift
from fastml.decomposition import NMF
from fastml.solvers import Kernel, fit_lasso, fit_svr

FILL = 999_999_999.0
forms = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


@forms
@pytest.mark.parametrize("fill", [FILL, 1e20, 1e100])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_kmeans_ends_at_the_means_of_its_clusters(backend, form, fill, init, rng):
    X, weights = rng.normal(size=(3000, 6)) * (rng.random((3000, 6)) < 0.4), rng.random(3000)
    X[:200, 0], X[150:300, 1] = fill, -fill / 7
    model = KMeans(12, init=init, n_init=1, random_state=0).fit(form(X), sample_weight=weights)
    distances = cdist(X, model.cluster_centers_)
    assert_allclose(model.transform(form(X)), distances, rtol=1e-10)
    assert_array_equal(model.predict(form(X)), distances.argmin(1))
    assert_array_equal(model.labels_, distances.argmin(1))
    assert -model.score(form(X)) == pytest.approx((distances.min(1) ** 2).sum())
    least = 0
    for members in model.labels_ == np.arange(12)[:, None]:
        offsets = X[members] - X[members][0]
        least += (
            weights[members] @ (offsets - np.average(offsets, 0, weights[members])) ** 2
        ).sum()
    assert model.inertia_ == pytest.approx(least, rel=1e-3)


def test_a_sparse_stream_keeps_a_fill_value_exact(backend, rng):
    X = rng.normal(size=(900, 4)) * (rng.random((900, 4)) < 0.5)
    X[::3, 0], model = 1e20 / 3, KMeans(3, random_state=0)
    for batch in np.split(X, 3):
        model.partial_fit(sparse.csr_array(batch), sample_weight=rng.random(300))
    assert model.cluster_centers_.max() == 1e20 / 3


def linear_table(rng, n=300):
    X = rng.normal(size=(n, 6)) + rng.normal(size=(n, 1))
    return X, X[:, :3] @ [3, -2, 1] + rng.normal(size=n)


@forms
@pytest.mark.parametrize("fill", [1e7, FILL, 1e12])
@pytest.mark.parametrize("positive", [False, True])
def test_lasso_with_a_row_of_fill_values(backend, form, fill, positive, rng):
    """Such a row, with its target, only asks that the coefficients sum to one."""
    X, y = linear_table(rng)
    A, b, both = X[1:] - X[1:].mean(0), y[1:] - y[1:].mean(), np.hstack([np.eye(6), -np.eye(6)])

    def objective(parts):
        residual = b - A @ both @ parts
        value = residual @ residual / 600 + 0.1 * parts.sum()
        return value, 0.1 - residual @ A @ both / 300

    right = optimize.minimize(
        objective,
        np.zeros(12),
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * 6 + [(0, 0 if positive else None)] * 6,
        constraints=optimize.LinearConstraint(both.sum(0), 1, 1),
        tol=1e-14,
    )
    X[0] = y[0] = fill
    assert_allclose(fit_lasso(form(X), y, 0.1, positive=positive).coef, both @ right.x, atol=1e-4)


@pytest.mark.parametrize("columns", [slice(None), slice(1)])
def test_lasso_warns_where_float64_cannot_hold_the_fit(backend, columns, rng):
    X, y = linear_table(rng)
    X[0, columns] = y[0] = 1e20
    with pytest.warns(ConvergenceWarning):
        fit_lasso(X, y, 0.1)


def test_equal_columns_are_not_taken_for_fill_values(backend, rng):
    X, y = linear_table(rng)
    coef = fit_lasso(np.c_[X, X[:, 0]], y, 1e-15).coef
    assert coef[0] + coef[6] == pytest.approx(fit_lasso(X, y, 0).coef[0])


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize("n", [300, 1200])
@pytest.mark.parametrize("columns", [slice(None), slice(1)])
def test_linear_svr_with_a_record_of_fill_values(backend, n, columns, rng):
    """The record asks that some coefficients sum to one, so the last follows from the others."""
    X, y = linear_table(rng, n)
    share = np.zeros(6)
    share[columns] = 1

    def cost(coef, intercept):
        return coef @ coef / 2 + (abs(y[1:] - X[1:] @ coef - intercept) - 0.1).clip(0).sum()

    def cost_of_free(free):
        return cost(np.append(1 - share[1:] @ free[:5], free[:5]), free[5])

    right = optimize.minimize(cost_of_free, np.zeros(6))
    X[0, columns] = y[0] = FILL
    model = fit_svr(X, y, kernel=Kernel("linear"))
    assert model.coef[0] @ share == pytest.approx(1)
    assert cost(model.coef[0], model.intercept[0]) <= 1.002 * right.fun


def of_rank_three(rng):
    return rng.random((200, 3)) @ rng.random((3, 12)) + 0.01 * rng.random((200, 12))


@forms
@pytest.mark.filterwarnings("ignore:Maximum number of iterations")
@pytest.mark.parametrize("place", [np.s_[0, 0], np.s_[0], np.s_[:30, 0]])
def test_nmf_fits_the_values_beside_a_fill_value(form, place, rng):
    X, model = of_rank_three(rng), NMF(5, random_state=0)
    X[place] = FILL
    noise = 0.01 * (X.size / 12) ** 0.5
    for W in model.fit_transform(form(X)), model.transform(form(X)):
        assert np.linalg.norm(X - W @ model.components_) < 1.5 * noise


def test_nmf_warns_where_rounding_hides_the_other_values(rng):
    X = of_rank_three(rng)
    X[0] = 1e20
    with pytest.warns(ConvergenceWarning, match="hides its typical"):
        NMF(5, random_state=0).fit(X)


@pytest.mark.parametrize("fill", [FILL, -1e20])
def test_a_fill_value_does_not_set_the_bandwidth(fill, rng):
    X = rng.normal(size=(300, 2)) + 8 * rng.integers(3, size=(300, 1))
    clean, filled = MeanShift().fit(X), MeanShift().fit(np.vstack([X, [fill, 0]]))
    assert filled.bandwidth_ == pytest.approx(clean.bandwidth_)
    assert_array_equal(filled.labels_, np.append(clean.labels_, 3))
