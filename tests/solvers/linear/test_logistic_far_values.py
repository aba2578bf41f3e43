"""Logistic fits beside huge values, against SciPy's SLSQP on the problem that they tend to.

As a row moves away its loss becomes a constraint: its class must score highest in its direction.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special
from sklearn.exceptions import ConvergenceWarning

from fastml.solvers.linear.glm import objective as logistic_objective
from fastml.solvers.linear.glm import small
from fastml.solvers.linear.glm.data import classification
from fastml.solvers.linear.glm.duality_gap import gradient_gap, newton_gap
from fastml.solvers.linear.glm.logistic import fit_logistic
from fastml.solvers.linear.glm.losses import LogisticLoss
from tests.support.linear import classes_problem, counts

CELLS = {
    "right": [(-1, [1, 0, 0, 0])],
    "wrong": [(0, [1, 0, 0, 0])],
    "middle": [(1, [1, 0, 0, 0])],
    "both": [(-1, [1, 0, 0, 0]), (0, [0, 1, 0, 0])],
    "right row": [(-1, [1, 1, 0, 0])],
    "wrong row": [(0, [1, 1, 0, 0])],
    "many sizes": [(-1, [1, 0, 0, 0]), (0, [-100, 0, 0, 0]), (-1, [0, 0, -1e4, 0])],
}
PENALTIES = [(1, 0), (np.inf, 0), (1, 1), (0.1, 0.5)]


def problem(n_classes, cells, size, n=200, seed=0):
    """`cells` gives the first rows a class and a direction. Higher classes have a higher x0."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4)) * (rng.random((n, 4)) < 0.9)
    cuts = [0] if n_classes == 2 else np.linspace(-1, 1, n_classes - 1)
    labels = np.digitize(X @ [2, 1, -1, 0] + rng.logistic(size=n), cuts)
    for row, (label, direction) in enumerate(cells):
        labels[row] = label % n_classes
        X[row] = np.where(direction, size * np.array(direction, float), X[row])
    return X, labels


def limit(X, labels, cells, C, l1_ratio=0.0, weights=None, intercept=True):
    """The probabilities of the ordinary rows at the constrained optimum."""
    far, k, d = len(cells), labels.max() + 1, X.shape[1]
    weights = np.ones(len(X)) if weights is None else weights
    A, y, weights, m = X[far:], labels[far:], weights[far:], 1 if k == 2 else k

    def unpacked(v):
        return v[: m * d].reshape(m, d) - v[m * d : 2 * m * d].reshape(m, d), v[-m:] * intercept

    def padded(scores):
        return np.c_[0 * scores, scores] if m == 1 else scores

    def log_p(v):
        w, b = unpacked(v)
        return special.log_softmax(padded(A @ w.T + b), axis=1)

    def value_and_gradient(v):
        w, logs = unpacked(v)[0], log_p(v)
        errors = ((np.exp(logs) - np.eye(k)[y]) * weights[:, None])[:, -m:]
        slope, l1 = (errors.T @ A + (1 - l1_ratio) * w / C).ravel(), l1_ratio / C
        value = -weights @ logs[np.arange(len(y)), y]
        value += l1 * v[:-m].sum() + (1 - l1_ratio) * (w**2).sum() / 2 / C
        return value / len(y), np.r_[l1 + slope, l1 - slope, errors.sum(0) * intercept] / len(y)

    def margins(v):
        scores = padded(np.array([np.sign(each) for _, each in cells]) @ unpacked(v)[0].T)
        return (scores[np.arange(far), labels[:far], None] - scores)[np.eye(k)[labels[:far]] == 0]

    found = optimize.minimize(
        value_and_gradient,
        np.zeros(2 * m * d + m),
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * (2 * m * d) + [(None, None)] * m,
        constraints={"type": "ineq", "fun": margins},
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    return np.exp(log_p(found.x))


def probabilities(X, fit):
    scores = X @ fit.coef.T.astype(float) + fit.intercept
    return special.softmax(np.c_[0 * scores, scores] if len(fit.coef) == 1 else scores, axis=1)


def assert_optimal(fit, X, labels, cells, *options, **named):
    wanted = limit(X, labels, cells, *options, **named)
    assert_allclose(probabilities(X[len(cells) :], fit), wanted, atol=1e-3)
    assert fit.converged


@pytest.fixture
def no_hessian(monkeypatch):
    monkeypatch.setattr(logistic_objective, "choose_route", lambda _: "matrix-free")
    monkeypatch.setattr(small, "choose_route", lambda _: "general")


@pytest.mark.parametrize("cells", CELLS.values(), ids=CELLS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("C", "l1_ratio"), PENALTIES)
def test_far_rows_act_as_constraints(cells, n_classes, C, l1_ratio):
    for size in 1e6, 999_999_999, 1e15, 3e38, 1e100:
        X, labels = problem(n_classes, cells, size)
        fit = fit_logistic(X, labels, C, l1_ratio=l1_ratio)
        assert_optimal(fit, X, labels, cells, C, l1_ratio)
        assert (probabilities(X, fit)[range(len(cells)), labels[: len(cells)]] > 0.99).all()


@pytest.mark.parametrize("size", [1e9, 1e20])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("C", "l1_ratio"), PENALTIES)
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_and_weighted(size, n_classes, C, l1_ratio, intercept):
    X, labels = problem(n_classes, CELLS["both"], size)
    weights = counts(200) + (np.arange(200) < 2)
    options = {"l1_ratio": l1_ratio, "sample_weight": weights, "fit_intercept": intercept}
    fit = fit_logistic(sparse.csr_array(X), labels, C, **options)
    assert_optimal(fit, X, labels, CELLS["both"], C, l1_ratio, weights, intercept)


@pytest.mark.parametrize("size", [1e9, 1e20])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_without_a_hessian(no_hessian, size, n_classes, l1_ratio):
    X, labels = problem(n_classes, CELLS["both"], size)
    fit = fit_logistic(X, labels, l1_ratio=l1_ratio)
    assert_optimal(fit, X, labels, CELLS["both"], 1, l1_ratio)


@pytest.mark.parametrize("size", [1e9, 1e30])
@pytest.mark.parametrize("C", [1, np.inf])
def test_far_cells_of_float32_do_not_make_columns_redundant(size, C):
    X, labels = problem(2, CELLS["right row"], size)
    assert_optimal(fit_logistic(X.astype(np.float32), labels, C), X, labels, CELLS["right row"], C)


@pytest.mark.parametrize("size", [1e9, 1e20])
@pytest.mark.parametrize("C", [1, np.inf])
def test_a_far_row_without_weight_is_absent(size, C):
    X, labels = problem(2, CELLS["wrong"], size)
    fit = fit_logistic(X, labels, C, sample_weight=np.arange(200) > 0)
    assert_allclose(fit.coef, fit_logistic(X[1:], labels[1:], C).coef, atol=1e-6)


@pytest.mark.parametrize("side", ["right", "wrong"])
@pytest.mark.parametrize("size", [1e9, 1e20])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_warm_starts(side, size, n_classes):
    X, labels = problem(n_classes, CELLS[side], size)
    for earlier in fit_logistic(X[1:], labels[1:]), fit_logistic(X, labels, 0.01):
        assert_optimal(fit_logistic(X, labels, start=earlier[:2]), X, labels, CELLS[side], 1)


@pytest.mark.parametrize("storage", ["mapped", "dask"])
def test_by_blocks(storage, tmp_path):
    X, labels = problem(3, CELLS["both"], 1e20)
    if storage == "dask":
        rows = pytest.importorskip("dask.array").from_array(X, (100, 4))
    else:
        np.save(tmp_path / "X.npy", X)
        rows = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_optimal(fit_logistic(rows, labels), X, labels, CELLS["both"], 1)


@pytest.mark.parametrize("C", [1, np.inf])
def test_gradient_descent_does_not_take_a_plateau_for_the_minimum(C):
    X, labels = problem(2, CELLS["right"], 1e12)
    with pytest.warns(ConvergenceWarning, match="did not reach"):
        fit_logistic(X, labels, C, method="gd", tol=1e-2, max_iter=300)


@pytest.mark.parametrize("size", [1e9, 1e20])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_separation_beside_a_far_row_is_laid_to_its_own_column(size, n_classes):
    X, labels = problem(n_classes, CELLS["right"], size)
    X[:, 3] = (labels == 0) & (np.arange(200) < 30)
    with pytest.warns(ConvergenceWarning, match="separable.* along column 3[.]"):
        fit = fit_logistic(X, labels, np.inf)
    assert np.ptp(np.append(fit.coef[:, 0], 0)) > 1


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.01), (0.01, 0), (0.01, 0.01)])
@pytest.mark.parametrize("intercept", [True, False])
def test_gaps_bound_the_distance_and_vanish_with_it(n_classes, l1, l2, intercept, rng):
    X, labels = classes_problem(100, 3, n_classes)
    C, l1_ratio = (0.01 / (l1 + l2), l1 / (l1 + l2)) if l1 + l2 else (np.inf, 0)
    fit = fit_logistic(X, labels, C, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-9)
    data, priors = classification(X, labels, None, intercept)
    objective = logistic_objective.GLMObjective(data, LogisticLoss(priors), l1, l2)
    best = np.c_[fit.coef, fit.intercept + data.mean_scores(fit.coef)]
    for size in np.geomspace(1, 1e-7, 15):
        point = objective.at(best * (1 + size * rng.standard_normal(best.shape)))
        free = np.flatnonzero(objective.norms)
        gaps = newton_gap(objective, point, free, 0)[0], gradient_gap(objective, point)
        assert min(gaps) >= point.value - fit.loss_curve[-1] - 1e-13
    assert gaps[0] < 1e-9
    assert gaps[1] < 1e-4 or np.inf == C


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_wide_skewed_table_reaches_the_optimum_of_its_row_space(n_classes, rng):
    groups = 1.5 * rng.standard_normal((6, 5000))
    X = np.exp(1.5 * (groups[rng.integers(6, size=40)] + rng.standard_normal((40, 5000))))
    labels = np.arange(40) % n_classes
    left, singular, _ = np.linalg.svd(X, full_matrices=False)
    wanted = fit_logistic(left * singular, labels, tol=1e-7).loss_curve[-1]
    assert fit_logistic(X, labels).loss_curve[-1] == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_separating_column_is_found_without_a_hessian(no_hessian, form, n_classes):
    X, labels = classes_problem(200, 3, n_classes)
    X[:, 1] = (labels != 1) & (np.arange(200) < 30)
    with pytest.warns(ConvergenceWarning, match="separable.* along column 1[.]"):
        fit_logistic(form(X), labels, np.inf)


@pytest.mark.parametrize(("C", "largest"), [(1, 1e9), (np.inf, 1e8)])
def test_a_fill_value_in_rows_of_both_classes(C, largest):
    X, labels = problem(2, [], 1)
    losses = []
    for size in 1e6, largest:
        X[:20, :2] = size
        losses.append(fit_logistic(X, labels, C).loss_curve[-1])
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
    X[:20, :2] = 1e20
    with pytest.warns(ConvergenceWarning, match="columns 0 and 1 hold huge values"):
        fit_logistic(X, labels, C)
    # In one column, it is an indicator of its rows.
    indicator = fit_logistic(np.c_[np.arange(200) < 20, X[:, 2:]], labels, np.inf)
    alone = fit_logistic(X[:, 1:], labels, np.inf)
    assert alone.loss_curve[-1] == pytest.approx(indicator.loss_curve[-1])


@pytest.mark.parametrize("weight", [1e-200, 1e200])
@pytest.mark.parametrize("tol", [0, 1e-4])
def test_the_proof_holds_at_any_total_weight_and_tolerance(weight, tol):
    X, labels = problem(2, CELLS["both"], 1e20)
    fit = fit_logistic(X, labels, np.inf, sample_weight=np.full(200, weight), tol=tol)
    assert_optimal(fit, X, labels, CELLS["both"], np.inf)


def test_a_float32_intercept_suits_the_usual_rows(rng):
    """Two classes share a huge value, so the column's mean is far from every row."""
    X = rng.normal(size=(600, 3)).astype(np.float32)
    labels = (X @ rng.normal(size=(3, 4)) + rng.gumbel(size=(600, 4))).argmax(1)
    X[:2, 0], labels[:2] = 1e12, np.argsort([X[labels == k, 0].mean() for k in range(4)])[-2:]
    with pytest.warns(ConvergenceWarning, match="huge values in column 0"):
        fit = fit_logistic(X, labels)
    shares = special.softmax(X[2:] @ fit.coef.T.astype(float) + fit.intercept, 1).mean(0)
    assert_allclose(shares, np.bincount(labels[2:]) / 598, atol=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_a_fill_value_with_an_l1_term_is_certified_as_an_indicator(seed):
    X, labels = classes_problem(200, 4, 2, seed)
    X[:5, 0], labels[:2] = 1e30, [0, 1]
    found = fit_logistic(X, labels, 1, l1_ratio=1).loss_curve[-1]
    X[:, 0] = np.arange(200) < 5
    wanted = fit_logistic(X, labels, 1, l1_ratio=1, penalty_weights=[0, 1, 1, 1]).loss_curve[-1]
    assert found == pytest.approx(wanted, rel=1e-6)
