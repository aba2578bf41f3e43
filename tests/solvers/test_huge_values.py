"""Huge values and offsets must fool no stopping rule and no decision about the rank."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastml.decomposition import PCA
from fastml.linear_model import LinearRegression, Ridge

FILL = 999_999_999.0


def problem(n=200, d=6):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n, d))
    X = (Z + 2 * Z[:, :1]) * (rng.random((n, d)) < 0.5)
    return X, X @ rng.normal(size=d) + 0.1 * rng.normal(size=n) + 3


def exact_predictions(X, y, alpha):
    """Solve the normal equations in rational numbers."""
    A = np.vectorize(Fraction, "O")(np.c_[X.astype(float), np.ones(len(X)), y])
    M = A[:, :-1].T @ A
    M[np.diag_indices(X.shape[1])] += Fraction(alpha or 1e-30)
    for j in range(len(M)):
        row = M[j] / M[j, j]
        M -= np.outer(M[:, j], row)
        M[j] = row
    return (A[:, :-1] @ M[:, -1]).astype(float)


def spoiled(kind, X, y, value=FILL):
    X[0, {"cell": 1, "both": 1, "row": slice(3), "target": slice(0)}[kind]] = value
    y[0] = value if kind in ("both", "target") else y[0]
    return X, y


@pytest.fixture(params=["float64", "float32", "sparse", "iterated"])
def form(request, monkeypatch):
    if request.param == "iterated":
        chooser = "fastml.solvers.linear.least_squares.fit.choose_route"
        monkeypatch.setattr(chooser, lambda *_: "sparse_cg")
    return getattr(np, request.param, sparse.csr_array)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(
    ("kind", "shape", "value"),
    [
        *((kind, (200, 6), FILL) for kind in ("cell", "target", "both", "row")),
        *((kind, (200, 6), 1e20) for kind in ("cell", "target")),
        ("both", (8, 12), FILL),
    ],
)
def test_least_squares_fits_the_other_rows(form, kind, shape, value, alpha):
    X, y = spoiled(kind, *problem(*shape), value)
    X = X.astype(np.float32).astype(float)
    model = (Ridge(alpha) if alpha else LinearRegression()).fit(form(X), y)
    expected = exact_predictions(X, y, alpha)[1:]
    assert_allclose(model.predict(X[1:]), expected, atol=1e-3 * expected.std(), rtol=0)


def test_float32_keeps_its_rank_beside_many_rows_of_fill_values():
    X, y = problem()
    X[::10, :3] = FILL
    assert LinearRegression().fit(np.float32(X), y).rank_ == 6
    X[:, 5] = np.float32(X[:, 3]) + np.float32(X[:, 4])
    assert LinearRegression().fit(np.float32(X), y).rank_ == 5


@pytest.mark.parametrize("value", [FILL, 1e20])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge()], ids=repr)
def test_the_target_of_an_empty_row_ends_no_iteration(form, model, value):
    X, y = problem()
    X[0], y[0] = 0, value
    expected = model.set_params(fit_intercept=False).fit(X[1:], y[1:]).coef_
    assert_allclose(model.fit(form(X), y).coef_, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "message"), [("both", r"\[1\] of X, and in y"), ("row", "0, 1, 2")]
)
def test_values_that_drown_the_others_are_refused(form, kind, message):
    X, y = spoiled(kind, *problem(), 1e20)
    with pytest.raises(ValueError, match=message):
        Ridge().fit(form(X), y)


def test_positive_coefficients_refuse_what_a_gram_matrix_cannot_hold():
    with pytest.raises(ValueError, match=r"columns \[0, 1, 2\]"):
        LinearRegression(positive=True).fit(*spoiled("row", *problem()))


@pytest.mark.parametrize("table", [np.float64, np.float32, sparse.csr_array])
@pytest.mark.parametrize(
    "values", [[FILL], [1e20], [1e20, -1e20], [1e36, 1e20], [1e18, 1e10]], ids=str
)
@pytest.mark.parametrize("shape", [(200, 8), (20, 60)])
def test_pca_finds_the_components_beside_huge_cells(table, values, shape):
    """Each takes a component of its own, and leaves those of the other rows and columns."""
    X, m = problem(*shape)[0].astype(np.float32).astype(float), len(values)
    X[range(m), range(m)] = values
    found, expected = PCA(m + 3).fit(table(X)), PCA(3).fit(X[m:, m:])
    assert_allclose(found.singular_values_[:m], np.abs(values), rtol=0.06)
    assert_allclose(found.singular_values_[m:], expected.singular_values_, rtol=1e-6)
    assert_allclose(found.transform(X)[m:, m:], expected.transform(X[m:, m:]), atol=1e-4)
    n, d = shape
    left_out = expected.noise_variance_ * (n - m - 1) * (min(n, d) - m - 3)
    assert_allclose(found.noise_variance_ * (n - 1) * (min(n, d) - m - 3), left_out, rtol=1e-6)
    fewer = PCA(1).fit(table(X))
    rest = fewer.noise_variance_ * (min(n, d) - 1)
    assert_allclose(rest, found.explained_variance_[1:].sum() + left_out / (n - 1), rtol=1e-6)


def test_sparse_pca_is_as_accurate_as_dense(rng):
    """The means of columns with implicit zeros are taken out only after the products."""
    indicators = np.hstack([np.eye(7)[rng.integers(7, size=700)] for _ in range(5)])
    offset = np.c_[1 + 1e-5 * rng.normal(size=(20_000, 3)), rng.normal(size=(20_000, 3))]
    offset[0] = 0
    for X in indicators, indicators.T, offset:
        expected = np.linalg.svdvals(X - X.mean(0))[:-1]
        found = PCA(len(expected)).fit(sparse.csr_array(X)).singular_values_
        assert_allclose(found, expected, rtol=1e-8, atol=1e-12 * expected[0])


def test_sparse_pca_does_not_trust_a_stale_flag(rng):
    X = sparse.random_array((200, 12), density=0.4, format="csr", rng=rng)
    assert X.has_canonical_format
    X.indices = rng.integers(12, size=X.nnz, dtype=np.int32)  # unsorted, and with duplicates
    assert_allclose(PCA(3).fit(X).components_, PCA(3).fit(X.toarray()).components_, atol=1e-9)
