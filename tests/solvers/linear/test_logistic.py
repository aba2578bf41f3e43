import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml.solvers.linear.glm import newton as logistic_newton
from fastml.solvers.linear.glm import objective, small
from fastml.solvers.linear.glm.logistic import fit_logistic
from tests.support.helpers import EPOCH
from tests.support.linear import FORMS, classes_problem, counts, kkt_violation


def probabilities(X, fit):
    scores = X @ fit.coef.T.astype(float) + fit.intercept
    return special.softmax(np.c_[0 * scores, scores] if len(fit.coef) == 1 else scores, axis=1)


def violation(X, labels, fit, C, l1_ratio=0.0, weights=None, intercept=True):
    weights = np.ones(len(X)) if weights is None else weights
    p = probabilities(X, fit)
    errors = ((np.eye(p.shape[1])[labels] - p).T * weights / weights.sum())[-len(fit.coef) :]
    strength = 1 / C / weights.sum()
    worst = kkt_violation(errors @ X, fit.coef, strength * l1_ratio, strength * (1 - l1_ratio))
    return max(worst, intercept * abs(errors.sum(1)).max())


@pytest.fixture(params=["hessian", "diagonal blocks", "diagonal hessian", "no room for a Hessian"])
def route(request, monkeypatch):
    """Take the named routes in turn, round by round, or form no Hessian at all."""
    monkeypatch.setattr(small, "choose_route", lambda _: "general")
    if request.param == "no room for a Hessian":
        monkeypatch.setattr(objective, "choose_route", lambda _: "matrix-free")
    else:
        routes = itertools.cycle(request.param.split())
        monkeypatch.setattr(logistic_newton, "choose_route", lambda *_: next(routes))


@pytest.mark.bounds
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("C", "l1_ratio"), [(np.inf, 0), (1, 0), (0.3, 0.5), (0.1, 1)])
def test_optimality_conditions_hold(backend, route, form, n_classes, C, l1_ratio):
    X, labels = classes_problem(403, 11, n_classes)
    options = {"l1_ratio": l1_ratio, "sample_weight": counts(403)}
    fit = fit_logistic(FORMS[form](X), labels, C, tol=1e-7, **options)
    assert violation(X, labels, fit, C, l1_ratio, counts(403)) < 1e-6
    assert (np.diff(fit.loss_curve) <= 1e-13).all()


@given(
    n=st.integers(4, 60),
    d=st.integers(1, 50),
    n_classes=st.integers(2, 4),
    log_C=st.floats(-3, 4),
    l1_ratio=st.sampled_from([0.0, 0.5, 1.0]),
    intercept=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_small_problem_converges(backend, n, d, n_classes, log_C, l1_ratio, intercept, seed):
    X, labels = classes_problem(n, d, n_classes, seed)
    X = np.c_[X, X[:, 0], np.ones(n)]
    fit = fit_logistic(X, labels, 10**log_C, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-6)
    assert violation(X, labels, fit, 10**log_C, l1_ratio, intercept=intercept) < 1e-5


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_units_and_origins_do_not_matter_without_a_penalty(route, form, n_classes):
    X, labels = classes_problem(500, 4, n_classes)
    moved = X * [1, 1e-9, 1e9, 1] + [EPOCH, 0, 0, 0]
    plain, fit = fit_logistic(X, labels, np.inf), fit_logistic(FORMS[form](moved), labels, np.inf)
    assert_allclose(probabilities(moved, fit), probabilities(X, plain), atol=1e-3)


def test_a_signal_in_the_difference_of_nearly_equal_columns_is_found(rng):
    u, v = rng.standard_normal((2, 50_000))
    labels = rng.random(50_000) < special.expit(2 * v)
    fit = fit_logistic(1e6 * np.c_[u, u + 1e-5 * v], labels)
    assert_allclose(fit.coef, [[-0.2, 0.2]], rtol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_wide_margins_do_not_stall_a_weakly_penalised_fit(backend, seed):
    X, labels = classes_problem(16, 20, 4, seed)
    X = X * np.logspace(-3, 3, 20)
    fit = fit_logistic(X, labels, 1e4, tol=1e-8)
    assert violation(X, labels, fit, 1e4) < 1e-10


def test_float32_is_summed_in_float64(backend):
    X, labels = classes_problem(300, 5, 3)
    X = X.astype(np.float32)
    fit = fit_logistic(X, labels)
    assert fit.coef.dtype == np.float32
    assert_allclose(fit.coef, fit_logistic(X.astype(float), labels).coef, atol=1e-6)


@pytest.mark.parametrize("method", ["newton", "gd"])
def test_separable_classes_warn_and_are_separated(route, method, rng):
    X = rng.standard_normal((60, 3))
    labels = X[:, 0] > 0
    X[:, 0] += labels
    with pytest.warns(ConvergenceWarning, match="separable"):
        fit = fit_logistic(X, labels, np.inf, method=method)
    assert_array_equal(probabilities(X, fit).argmax(1), labels)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-12])
@pytest.mark.parametrize(("n", "n_classes"), [(200, 2), (200, 3), (60_000, 2)])
def test_a_category_with_one_outcome_warns(n, n_classes, tol):
    X, labels = classes_problem(n, 8, n_classes)
    rare = np.zeros(n)
    rare[np.flatnonzero(labels == 1)[:2]] = 1
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert not fit_logistic(np.c_[X, rare], labels, np.inf, tol=tol).converged


def test_a_far_row_on_the_right_side_is_no_separation(rng):
    x = np.append(rng.standard_normal(200), 1e6)
    assert fit_logistic(x[:, None], rng.random(201) < special.expit(x), np.inf).converged


@pytest.mark.parametrize("n_classes", [3, 4])
def test_weights_equal_repeated_rows_even_if_a_class_has_none(n_classes):
    X, labels = classes_problem(120, 5, n_classes)
    weights = counts(120) * (labels != 1)
    weighted = probabilities(X, fit_logistic(X, labels, sample_weight=weights))
    renumbered = labels - (labels > 1)
    repeated = probabilities(X, fit_logistic(X.repeat(weights, 0), renumbered.repeat(weights)))
    assert_allclose(weighted, np.insert(repeated, 1, 0, axis=1), atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.7])
def test_gradient_descent_falls_to_the_same_optimum(n_classes, l1_ratio):
    X, labels = classes_problem(300, 4, n_classes)
    X *= [1, 100, 0.01, 1]
    fit = fit_logistic(X, labels, l1_ratio=l1_ratio, method="gd", tol=1e-6, max_iter=5000)
    newton = fit_logistic(X, labels, l1_ratio=l1_ratio, tol=1e-7)
    assert len(fit.loss_curve) == fit.n_iter
    assert (np.diff(fit.loss_curve) <= 0).all()
    assert fit.loss_curve[-1] == pytest.approx(newton.loss_curve[-1], rel=1e-9)


def test_a_fixed_rate_takes_the_textbook_steps():
    X, labels = classes_problem(100, 3, 2)
    X, w = X / np.sqrt((X**2).mean(0)), np.zeros(3)
    for _ in range(5):
        w -= 0.5 * X.T @ (special.expit(X @ w) - labels) / 100
    options = {"method": "gd", "learning_rate": 0.5, "fit_intercept": False}
    with pytest.warns(ConvergenceWarning, match="5 iterations"):
        assert_allclose(fit_logistic(X, labels, np.inf, max_iter=5, **options).coef[0], w)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_starts_near_and_far(route, n_classes):
    X, labels = classes_problem(200, 4, n_classes)
    fit = fit_logistic(X, labels, tol=1e-7)
    assert len(fit_logistic(X, labels, start=fit[:2]).loss_curve) == 1
    far = fit_logistic(X, labels, start=(-300 * fit.coef, fit.intercept))
    assert_allclose(far.coef, fit.coef, atol=2e-3)


def test_no_tolerance_ends_at_rounding(route):
    X, labels = classes_problem(200, 4, 3)
    assert violation(X, labels, fit_logistic(X, labels, tol=0), 1) < 1e-9


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_columns_without_information(intercept, l1_ratio):
    fit = fit_logistic(np.zeros((4, 2)), [0, 1, 1, 1], l1_ratio=l1_ratio, fit_intercept=intercept)
    assert not fit.coef.any()
    assert_allclose(fit.intercept, np.log(3) * intercept)


@pytest.mark.parametrize("form", FORMS)
def test_same_bits_on_any_number_of_threads(backend, form):
    X, labels = classes_problem(40_000, 30, 3)
    X, found = FORMS[form](X), []
    for threads in 1, 2, 5:
        with fastml.config_context(n_threads=threads):
            found.append(fit_logistic(X, labels).coef)
    assert_array_equal(found, [found[0]] * 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must"),
        ({"labels": [0, 0, 0, 0]}, "one class"),
        ({"labels": [0, 1, -1, 0]}, "from zero"),
        ({"labels": [0, 1, 0.5, 0]}, "integers"),
        ({"sample_weight": [1, 0, 1, 0]}, "one class"),
        ({"method": "sgd"}, "method"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"start": (np.ones((1, 3)), [0])}, "shape"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit_logistic(**{"X": np.eye(4), "labels": [0, 1, 0, 1]} | options)


@pytest.mark.parametrize("likeness", [1e-4, 1e-6])
@pytest.mark.parametrize(("C", "l1_ratio"), [(1, 0), (1, 1), (np.inf, 0)])
def test_a_duration_between_timestamps_is_found_among_many_columns(C, l1_ratio, likeness, rng):
    X = rng.standard_normal((6000, 250))
    labels = rng.random(6000) < special.expit(2 * X[:, 1] + X[:, 2])
    X[:, 0] = EPOCH + 1e3 / likeness * X[:, 0]
    X[:, 1] = X[:, 0] + 1e3 * X[:, 1]
    fit = fit_logistic(X, labels, C, l1_ratio=l1_ratio)
    assert_allclose(fit.coef[0, :2], [-2e-3, 2e-3], rtol=0.2)


@pytest.mark.parametrize("offset", [-1e6, 1e6])
def test_a_class_without_weight_is_improbable_far_from_the_origin(offset):
    X, labels = classes_problem(400, 2, 4)
    fit = fit_logistic(X + offset, labels, l1_ratio=1, sample_weight=labels != 1)
    assert not probabilities(X + offset, fit)[:, 1].any()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [4, 60])
def test_the_rounding_of_float32_shares_is_not_fitted(form, count, rng):
    X = rng.dirichlet(np.ones(count), 2000)
    labels = rng.random(2000) < special.expit(4 * X[:, 0] - 1)
    fit = fit_logistic(FORMS[form](X.astype(np.float32)), labels, np.inf, tol=1e-6)
    right = probabilities(X, fit_logistic(X, labels, np.inf, tol=1e-6))
    assert_allclose(probabilities(X, fit), right, atol=1e-5)
