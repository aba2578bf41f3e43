import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastml._backend
from fastml._data.blocks import LocalBlocks
from fastml._linalg import design_matrix as design
from fastml._linalg import design_rows
from fastml._linalg.design_matrix import regression
from fastml._linalg.design_quantised import correlation_bounds, quantised
from fastml.solvers.linear.lasso.fit import fit_lasso
from tests.support.helpers import EPOCH
from tests.support.linear import FORMS, counts, lasso_violation, linear_problem


def check_products(X, y, form, weights):
    n, d = X.shape
    Y = np.c_[y, -(y**2)]
    data = regression(FORMS[form](X), Y, weights, True)
    shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    Xc, Yc = X - shares @ X, Y - shares @ Y
    gram = (Xc.T * shares) @ Xc
    assert_allclose(data.norms**2, gram.diagonal(), atol=1e-11)
    assert_allclose(data.y_correlations, (Yc.T * shares) @ Xc, atol=1e-10)
    assert_allclose(data.gram(np.arange(d)), gram, atol=1e-11)
    columns = np.random.default_rng(0).permutation(d)[: d // 2 + 1]
    known = 2 * len(columns) // 3
    assert_allclose(data.gram(columns, known), gram[np.ix_(columns[known:], columns)], atol=1e-11)
    for used in np.arange(d) % 3 != 1, np.arange(d) % 23 == [[5], [6]]:  # most columns, or a few
        coef = np.cos(np.arange(2 * d)).reshape(2, d) * used
        residuals = Yc.T - coef @ Xc.T
        correlations, squares = data.residual_moments(coef)
        assert_allclose(correlations, (residuals * shares) @ Xc, atol=1e-9)
        assert_allclose(squares, residuals**2 @ shares, atol=1e-9)


@pytest.mark.bounds
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 1), (131, 3), (37, 70), (2100, 17)])
def test_products_equal_those_of_a_centred_copy(backend, form, shape):
    X, y = linear_problem(*shape)
    check_products(X, y, form, None)
    check_products(X, y, form, counts(len(X)))


@pytest.mark.parametrize("form", FORMS)
def test_float32_is_summed_in_float64(backend, form):
    check_products(*linear_problem(700, 19, dtype=np.float32), form, counts(700))


@pytest.mark.parametrize("form", FORMS)
def test_products_over_several_blocks(backend, form):
    check_products(*linear_problem(30_000, 45), form, counts(30_000))


@pytest.mark.bounds
def test_products_of_a_wide_fortran_table_in_parts(backend, monkeypatch):
    for module in design, design_rows:
        monkeypatch.setattr(module, "WIDE_TASK", 37 * 22)  # the last part has a single column
    X, y = linear_problem(37, 70)
    check_products(X, y, "F", None)
    check_products(X, y, "F", counts(37))


@pytest.mark.bounds
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 9), (7, 1), (131, 70), (64, 129)])
def test_products_with_chosen_columns(backend, order, shape, rng):
    X, y = linear_problem(*shape)
    rows = regression(np.asarray(X, order=order), y, None, True).all_rows
    columns = rng.permutation(shape[1])[: shape[1] // 2 + 1]
    chosen, coef = (X - rows.origin)[:, columns], rng.standard_normal(len(columns))
    assert_allclose(rows.chosen_scores(columns, coef), chosen @ coef, atol=1e-11)
    assert_allclose(rows.chosen_correlations(columns, y), y @ chosen, atol=1e-10)


@pytest.mark.bounds
@pytest.mark.parametrize(("order", "dtype"), [("C", "f8"), ("F", "f8"), ("C", "f4"), ("F", "f4")])
@pytest.mark.parametrize("shape", [(1, 9), (7, 1), (131, 70), (64, 129), (4100, 140)])
def test_a_quantised_table_bounds_even_the_worst_correlation(backend, order, dtype, shape, rng):
    X = rng.standard_normal(shape) * np.logspace(-20, 20, shape[1])
    X = np.asarray(X + 100 * X[0], dtype, order)
    table, origin = quantised(X), X.mean(0, float)
    errors = (X - table.lows) / table.steps - table.levels[:, : len(X)].T
    assert abs(errors).max() <= 0.5 + 1e-9
    for r in 1e100 * np.sign(errors[:, -1]), 1e-100 * rng.standard_normal(len(X)):
        exact, width = r @ (X - origin), 1.1 * table.steps * abs(r).sum() + 1e-300
        for one_sided, bounded in (True, exact), (False, abs(exact)):
            slack = correlation_bounds(table, origin, r, one_sided) - bounded
            assert ((slack >= 0) & (slack <= width)).all()


@pytest.mark.parametrize("level", ["baseline", "v3"])
def test_narrower_cython_modules_agree(monkeypatch, level):
    if level not in pytest.importorskip("fastml._ext.cpu").levels():
        pytest.skip("this processor lacks the instructions")
    monkeypatch.setattr(fastml._backend, "cython_level", lambda: level)
    X, y = linear_problem(150, 77)
    with fastml.config_context(backend="cython"):
        for form in FORMS:
            check_products(X, y, form, counts(150))
        assert lasso_violation(X, y, *fit_lasso(X, y, 1e-3, tol=1e-10)[:2], 1e-3) < 1e-10


@pytest.mark.parametrize("form", FORMS)
def test_an_offset_does_not_cancel(backend, form, rng):
    Z = rng.integers(-3, 4, (500, 3)).astype(float)
    data = regression(FORMS[form](Z + [EPOCH, 0, 2.0**50]), Z[:, 0] + EPOCH, None, True)
    assert_allclose(data.gram(np.arange(3)), np.cov(Z.T, bias=True), atol=1e-13)
    assert_allclose(data.y_correlations[0], np.cov(Z.T, bias=True)[0], atol=1e-13)


@pytest.mark.parametrize("form", FORMS)
def test_a_column_that_is_constant_where_rows_have_weight_has_no_norm(backend, form):
    X = np.array([[0.0, 1], [0.1, 2], [0.1, 4], [0.1, 3]])
    assert regression(FORMS[form](X), np.arange(4), [0, 1, 2, 0.3], True).norms[0] == 0


def test_blocks_of_a_fortran_table_are_views():
    X = np.asfortranarray(np.ones((3000, 400)))
    blocks = LocalBlocks(X, work_per_value=1000, min_rows=700, any_order=True)
    assert all(blocks.map(lambda block: np.shares_memory(block.X, X)))
    assert_array_equal(blocks.map(len), [640] * 4 + [440])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(40_000, 50), (200, 10_000)])
def test_a_dense_table_is_not_copied(order, shape):
    X, y = linear_problem(*shape)
    X = np.asarray(X, order=order)
    with fastml.config_context(backend="cython", n_threads=1):
        tracemalloc.start()
        fit_lasso(X, y, 0.1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "too large")],
)
@pytest.mark.parametrize("form", FORMS)
def test_values_out_of_range_are_named(backend, form, value, message):
    X, y = linear_problem(20, 3)
    X[5, 1] = value
    with pytest.raises(ValueError, match=message):
        regression(FORMS[form](X), y, None, True)


def test_nan_is_found_in_a_row_without_weight(backend):
    with pytest.raises(ValueError, match="NaN"):
        regression([[1.0], [np.nan], [2.0]], [1, 2, 3], [1, 0, 1], True)


def test_a_column_whose_squares_underflow_is_refused(backend):
    X, y = linear_problem(20, 3)
    with pytest.raises(ValueError, match="too small"):
        regression(X * [1, 1e-200, 1], y, None, True)


def test_a_sparse_table_without_values(backend):
    fit = fit_lasso(sparse.csr_array((4, 3)), np.arange(4.0))
    assert not fit.coef.any()
    assert fit.intercept == 1.5


@pytest.mark.bounds
@pytest.mark.parametrize(("dtype", "index_type"), [("f8", "i8"), ("f4", "i4")])
def test_a_sparse_gram_matrix_in_tasks(backend, monkeypatch, dtype, index_type):
    monkeypatch.setattr(design_rows, "SPARSE_PRODUCTS", 500)

    def stored(X):
        X = sparse.csc_array(X)
        X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
        return X

    monkeypatch.setitem(FORMS, "stored", stored)
    X, y = linear_problem(131, 23, density=0.2, dtype=dtype)
    X[:, 7], X[:, -1] = 0, X[:, 0] ** 2  # an empty column, and a full one at the end
    check_products(X, y, "stored", counts(131))
