"""Ridge regression with penalty weights, at many alphas, and with each row left out."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastml.solvers.linear import fit_least_squares
from fastml.solvers.linear.least_squares import fit
from fastml.solvers.linear.least_squares.path import RidgeProblem, fit_ridge_path
from tests.support.linear import FORMS, counts, kkt_violation, linear_problem

SHAPES = {"tall": (40, 7), "wide": (12, 30)}
FEW, MANY = np.array([3.0, 0.01, 3.0]), np.geomspace(1e-4, 1e10, 15)


def problem(shape):
    X, y = linear_problem(*SHAPES[shape], density=0.5)
    X[:, 3] = 2  # constant
    penalty = np.resize([0, 2.5, 1, 1, 0.1, 1, 1], X.shape[1]) + (np.arange(X.shape[1]) > 6)
    return X, np.c_[y, y**2], counts(len(y)).astype(float), penalty.astype(float)


def stacked_ridge(X, y, alpha, weights, penalty, centre=True):
    """Return the coefficients, then the intercept, from the rows stacked on the penalty."""
    A = np.c_[X, np.full(len(X), float(centre))] * weights[:, None] ** 0.5
    A = np.vstack([A, np.diag(np.append(alpha * penalty, 0) ** 0.5)])
    right = np.vstack([y * weights[:, None] ** 0.5, np.zeros((A.shape[1], y.shape[1]))])
    norms = np.linalg.norm(A, axis=0) + ~A.any(0)
    return np.linalg.lstsq(A / norms, right, rcond=None)[0] / norms[:, None]


def exact_ridge(X, y, alpha, penalty):
    """Return the coefficients, then the intercept, by elimination in rational numbers."""
    A = np.vectorize(Fraction, otypes=[object])(np.c_[X, np.ones(len(X)), y])
    system = A.T[:-1] @ A
    for j, weight in enumerate(penalty):
        system[j, j] += Fraction(alpha * weight)
    for j in range(len(system)):
        row = system[j] / system[j, j]
        system -= np.outer(system[:, j], row)
        system[j] = row
    return system[:, -1].astype(float)


def left_out(X, y, alphas, weights=None, penalty=None, centre=True, by_qr=False):
    found = np.full((len(alphas), *y.reshape(len(y), -1).shape), np.nan)
    shared = RidgeProblem.in_memory(X, y, weights, penalty, centre)
    for numbers, residuals in shared.leave_one_out(np.asarray(alphas), by_qr):
        found[numbers] = residuals
    return found


@pytest.mark.parametrize("alphas", [FEW, MANY], ids=["few", "many"])
@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_path_and_single_fits_solve_the_weighted_problem(shape, form, centre, alphas, backend):
    X, y, weights, penalty = problem(shape)
    for given in penalty, np.ones(len(penalty)):
        options = {"sample_weight": weights, "penalty_weights": given, "fit_intercept": centre}
        path = fit_ridge_path(FORMS[form](X), y, alphas, **options)
        for alpha, coef, intercept in zip(*path, strict=True):
            expected = stacked_ridge(X, y, alpha, weights, given, centre)
            assert_allclose(np.c_[coef, intercept].T, expected, atol=1e-7)
        single = fit_least_squares(FORMS[form](X), y, alphas[:2], **options)
        assert_allclose(single.coef, path.coefs[[0, 1], [0, 1]], atol=1e-7)


@pytest.mark.parametrize(("alphas", "by_qr"), [(FEW, False), (MANY, False), (MANY, True)])
@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", SHAPES)
def test_leave_one_out_equals_a_fit_without_each_row(shape, form, centre, alphas, by_qr, backend):
    X, y, weights, penalty = problem(shape)
    X[weights.argmin(), 0] = 0  # a row without weight lacks a value that all others have
    found = left_out(FORMS[form](X), y, alphas, weights, penalty, centre, by_qr)
    for k in 0, 1, -1:
        for i in range(len(X)):
            others = weights * (np.arange(len(X)) != i)
            coef = stacked_ridge(X, y, alphas[k], others, penalty, centre)
            assert_allclose(found[k, i], y[i] - np.append(X[i], 1) @ coef, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [(14, 5), (7, 9)])
@pytest.mark.parametrize("trouble", ["units", "twins", "outlier"])
def test_ill_conditioned_tables_keep_their_digits(shape, trouble):
    X, y = linear_problem(*shape, density=1)
    if trouble == "units":
        X *= np.resize([1, 1e8, 1e-4, 1, 1], shape[1]) ** (np.arange(shape[1]) < 5)
    elif trouble == "twins":
        X[:, 1] = X[:, 2] = 1e5 * X[:, 2]
    else:
        X[0, 1] = 1e8
    penalty, alphas = np.append(0, np.linspace(1, 2, shape[1] - 1)), np.geomspace(1e-3, 1e3, 10)
    path = fit_ridge_path(X, y, alphas, penalty_weights=penalty)
    residuals = left_out(X, y, alphas, penalty=penalty)
    for k in 0, -1:
        expected = exact_ridge(X, y, alphas[k], penalty)
        assert_allclose(path.coefs[k], expected[:-1], rtol=1e-7, atol=1e-9)
        assert_allclose(X @ (path.coefs[k] - expected[:-1]), 0, atol=1e-6)
        for i in 0, 1:
            coef = exact_ridge(np.delete(X, i, 0), np.delete(y, i), alphas[k], penalty)
            assert_allclose(residuals[k, i], y[i] - np.append(X[i], 1) @ coef, rtol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_dependent_and_singleton_free_columns(shape):
    X, y = linear_problem(*SHAPES[shape])
    rows = np.arange(len(X))
    X[:, :3] = np.c_[rows % 2, 1 - rows % 2, rows == 4]
    penalty, y = 1.0 * (np.arange(X.shape[1]) > 2), y[:, None]
    found, single = (
        left_out(X, y, [0.5], penalty=penalty)[0],
        fit_least_squares(X, y, 0.5, penalty_weights=penalty),
    )
    coef = stacked_ridge(X, y, 0.5, np.ones(len(X)), penalty)
    assert_allclose(X @ single.coef.T + single.intercept, X @ coef[:-1] + coef[-1], atol=1e-8)
    for i in 0, 4:
        coef = stacked_ridge(X, y, 0.5, 1.0 * (rows != i), penalty)
        assert_allclose(found[i], y[i] - np.append(X[i], 1) @ coef, atol=1e-6)


def test_very_sparse_rows_equal_dense_ones():
    X = sparse.random_array((60, 400), density=0.03, rng=0, format="csr")
    y, penalty = np.sin(np.arange(60.0)), np.linspace(0, 2, 400)
    found, expected = (left_out(A, y, FEW, counts(60), penalty) for A in (X, X.toarray()))
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_iterative_methods_take_penalty_weights(shape, positive, monkeypatch):
    monkeypatch.setattr(fit, "choose_route", lambda *_: "sparse_cg")
    X, y, _, penalty = problem(shape)
    options = {"penalty_weights": penalty, "positive": positive, "tol": 1e-10}
    found = fit_least_squares(sparse.csc_array(X), y[:, 0], 2.0, **options)
    gradient = X.T @ (y[:, 0] - X @ found.coef - found.intercept)
    assert kkt_violation(gradient, found.coef, 0, 2 * penalty, positive) < 1e-6


@pytest.mark.parametrize("shape", SHAPES)
def test_no_penalty_gives_the_least_norm(shape):
    X, y = linear_problem(*SHAPES[shape])
    expected = fit_least_squares(X, y).coef
    assert_allclose(fit_ridge_path(X, y, [1, 0]).coefs[1], expected)
    assert_allclose(fit_least_squares(X, y, 5, penalty_weights=0 * X[0]).coef, expected)


def test_constant_columns_leave_the_mean():
    y = np.array([1.0, 2, 6])
    assert_allclose(left_out(np.ones((3, 2)), y, [1.0]).ravel(), [-3, -1.5, 4.5])


@pytest.mark.parametrize("shape", [(60, 15), (30, 90)])
@pytest.mark.parametrize("unit", [1, 1e3])
def test_alphas_that_share_conjugate_gradients(monkeypatch, shape, unit):
    monkeypatch.setattr(fit, "choose_route", lambda *_: "sparse_cg")
    monkeypatch.setattr(fit, "MAX_SPARSE_COLUMNS", 0)
    (X, y), alphas = linear_problem(*shape, density=0.3), np.array([3, 0.01, 1e9, 3, 0.5])
    X[:, ::3] *= unit
    y, weights, penalty = np.c_[y, y**2], counts(len(y)) + 0.0, np.resize([1, 0.2, 3], shape[1])
    options = {"sample_weight": weights, "penalty_weights": penalty, "tol": 1e-9}
    path = fit_ridge_path(sparse.csr_array(X), y, alphas, **options)
    for alpha, coef, intercept in zip(*path, strict=True):
        expected = stacked_ridge(X, y, alpha, weights, penalty)
        assert_allclose(np.c_[coef, intercept].T, expected, atol=1e-6 * abs(expected).max())

    shared = RidgeProblem.in_memory(sparse.csr_array(X), y, weights, penalty, True, 1e-9)
    rows = np.arange(len(y))
    folds = [(rows[rows % 3 != k], rows[k::3]) for k in range(3)]
    for (train, test), (_, _, found) in zip(folds, shared.fold_paths(folds, alphas), strict=True):
        expected = stacked_ridge(X[train], y[train], alphas[-1], weights[train], penalty)
        predicted = X[test] @ expected[:-1] + expected[-1]
        assert_allclose(found[-1], y[test] - predicted, atol=1e-6 * abs(predicted).max())
