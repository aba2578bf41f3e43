import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml._linalg.design_matrix import regression
from fastml.reference.lasso import lasso
from fastml.solvers.linear.lasso import descent, gram_sweeps, screening, targets, working_set
from fastml.solvers.linear.lasso.constrained import fit_constrained_lasso
from fastml.solvers.linear.lasso.cv import fit_lasso_cv
from fastml.solvers.linear.lasso.fit import (
    checked_settings,
    fit_lasso,
    fit_lasso_path,
    largest_alpha,
)
from fastml.solvers.linear.lasso.gram_cache import GramCache
from fastml.solvers.linear.lasso.multitask import fit_multitask_path
from tests.support.helpers import EPOCH
from tests.support.linear import FORMS, counts, lasso_objective, lasso_violation, linear_problem


@pytest.fixture(params=["gram", "residual"])
def route(request, monkeypatch):
    monkeypatch.setattr(working_set, "choose_route", lambda *_: request.param)


def quantise_small_tables(monkeypatch):
    monkeypatch.setattr(
        screening, "choose_route", lambda data: "reference" if data.is_sparse else "quantised"
    )


@pytest.fixture(params=["reference", "quantised"])
def screen(request, monkeypatch):
    if request.param == "quantised":
        quantise_small_tables(monkeypatch)


@pytest.fixture
def quantised_rounds(monkeypatch):
    """Take the quantised route wherever it is open, and list the route of each round."""
    routes = []

    def choose_route(*arguments):
        routes.append("quantised" if arguments[-1] else "gram" if routes else "residual")
        return routes[-1]

    quantise_small_tables(monkeypatch)
    monkeypatch.setattr(working_set, "choose_route", choose_route)
    return routes


@pytest.mark.bounds
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(101, 13), (37, 301)])
@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 0.8, "fit_intercept": False}, {"positive": True}, {"weighted": True}],
    ids=str,
)
def test_agrees_with_the_reference(backend, route, form, shape, options):
    X, y = linear_problem(*shape)
    if "weighted" in options:
        options = {"sample_weight": counts(len(y)), "penalty_weights": counts(shape[1]) + 1.0}
        options["penalty_weights"][2] = 0
    coef, intercept = lasso(X, y, 0.15, **options)
    fit = fit_lasso(FORMS[form](X), y, 0.15, tol=1e-10, **options)
    assert_allclose(fit.coef, coef, atol=1e-7)
    assert_allclose(fit.intercept, intercept, atol=1e-6)


@pytest.mark.bounds
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.8, "positive": True},
        {"fit_intercept": False},
        {"sample_weight": counts(131), "penalty_weights": np.arange(603) % 300 > 0},
    ],
    ids=["plain", "positive", "uncentred", "weighted"],
)
def test_quantised_rounds_reach_the_exact_optimum(backend, quantised_rounds, order, options):
    X, y = linear_problem(131, 603)
    X = np.asarray(X, order=order)
    fit = fit_lasso(X, y, 0.3, tol=1e-10, **options)
    assert quantised_rounds[-1] == "quantised"
    assert_allclose(fit.coef, lasso(X, y, 0.3, **options)[0], atol=1e-7)


def test_quantised_rounds_do_not_depend_on_units_or_origins(backend, quantised_rounds):
    X, y = linear_problem(70, 500)
    X, units = (8 * X).round(), 2.0 ** np.arange(-250, 250)
    moved = (X + EPOCH) * units
    fit = fit_lasso(moved, y * 1e-80, 1e-80, penalty_weights=units, tol=1e-10)
    assert quantised_rounds[-1] == "quantised"
    assert_allclose(fit.coef * units * 1e80, lasso(X, y, 1.0)[0], atol=1e-7)


def test_a_quantised_round_that_misleads_is_the_last(backend, quantised_rounds, monkeypatch):
    def overshoot(self, limits):
        self.coef += 10
        return 1

    monkeypatch.setattr(descent.QuantisedDescent, "run", overshoot)
    X, y = linear_problem(70, 500)
    fit = fit_lasso(X, y, 0.1, tol=1e-10)
    assert quantised_rounds.count("quantised") == 1
    assert lasso_violation(X, y, *fit[:2], 0.1) < 1e-9


@pytest.mark.parametrize("n_rows", [3, 65, 129])
def test_the_quantised_copy_is_much_smaller_than_the_table(n_rows):
    X = np.zeros((n_rows, screening.MIN_VALUES // n_rows + 1), np.float32, "F")
    data = regression(X, np.arange(n_rows), None, True)
    is_made = screening.choose_route(data) == "quantised"
    assert is_made == (n_rows == 129)
    assert not is_made or data.quantised.levels.nbytes < 1.5 * X.size


def test_unpenalised_columns_set_the_first_alpha_exactly(backend, quantised_rounds):
    X, y = linear_problem(60, 900)
    free = np.arange(900) < 20
    design = np.c_[X[:, free], np.ones(60)]
    residual = y - design @ np.linalg.lstsq(design, y)[0]
    path = fit_lasso_path(X, y, 1, penalty_weights=~free, tol=1e-10)
    assert path.alphas[0] == pytest.approx(abs(residual @ X).max() / 60, rel=1e-8)


@pytest.mark.bounds
@pytest.mark.parametrize("positive", [False, True])
def test_newton_steps_are_the_same_in_one_call_and_in_parts(backend, monkeypatch, positive):
    (X, y), fits = linear_problem(45, 70), []
    options = {"l1_ratio": 0.9, "penalty_weights": np.arange(70) > 1, "positive": positive}
    for route in "one call", "in parts":
        monkeypatch.setattr(descent, "choose_route", lambda _, route=route: route)
        fits.append(fit_lasso(X, y, 1e-3, **options))
    assert fits[0].n_iter == fits[1].n_iter
    assert_allclose(fits[0].coef, fits[1].coef, atol=1e-9)


@pytest.mark.bounds
@pytest.mark.parametrize("positive", [False, True])
def test_a_sweep_in_blocks_takes_the_steps_of_a_plain_one(backend, monkeypatch, positive):
    (X, y), found = linear_problem(90, 47), []
    penalty = descent.ElasticNetPenalty(np.full(45, 2.0), np.ones(45), positive)
    monkeypatch.setattr(gram_sweeps, "BLOCK", 11)
    for route in "plain", "blocks":
        monkeypatch.setattr(gram_sweeps, "choose_route", lambda *_, route=route: route)
        sweeper = descent.GramDescent(X.T @ X, np.zeros(45), y @ X[:, :45], y @ y, penalty)
        assert sweeper.run(descent.DescentLimits(0, 0, 0, 2, 0)) == 2
        found.append(np.r_[sweeper.coef, sweeper.state])
    assert_allclose(*found, rtol=1e-12, atol=1e-11)


def test_a_tiny_alpha_on_a_wide_table_needs_no_more_than_the_default_sweeps(backend, rng):
    X, y = rng.standard_normal((250, 2000)), rng.standard_normal(250)
    fit = fit_lasso(X, y, 1e-7, tol=1e-8)
    assert np.count_nonzero(fit.coef) == 249
    assert lasso_violation(X, y, *fit[:2], 1e-7) < 1e-11


@pytest.mark.parametrize("form", FORMS)
def test_a_working_set_that_outgrows_the_rows_and_sheds_columns(backend, form):
    X, y = linear_problem(300, 6000, noise=3)
    fit = fit_lasso(FORMS[form](X), y, 0.02, tol=1e-9)
    assert lasso_violation(X, y, *fit[:2], 0.02) < 1e-8


@pytest.mark.parametrize("form", FORMS)
def test_float32_stays_float32(backend, route, form):
    X, y = linear_problem(200, 30, dtype=np.float32)
    fit = fit_lasso(FORMS[form](X), y, 0.05, tol=1e-9)
    assert fit.coef.dtype == np.float32
    assert_allclose(fit.coef, lasso(X.astype(float), y, 0.05)[0], atol=1e-6)


@given(
    n=st.integers(1, 40),
    d=st.integers(1, 60),
    log_alpha=st.floats(-7, 1),
    l1_ratio=st.sampled_from([0.0, 0.5, 1.0]),
    positive=st.booleans(),
    form=st.sampled_from(list(FORMS)),
    seed=st.integers(0, 99),
)
def test_optimality_conditions_hold(backend, n, d, log_alpha, l1_ratio, positive, form, seed):
    X, y = linear_problem(n, d, seed=seed)
    X = np.c_[X, X[:, :2], np.ones(n)]  # copies and a constant
    alpha, weights = 10**log_alpha, counts(n, seed)
    options = {"l1_ratio": l1_ratio, "positive": positive}
    fit = fit_lasso(FORMS[form](X), y, alpha, sample_weight=weights, tol=1e-10, **options)
    assert lasso_violation(X, y, *fit[:2], alpha, weights=weights, **options) < 1e-8


@pytest.mark.parametrize("tol", [1e-1, 1e-3])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_the_gap_bounds_the_excess(backend, route, tol, l1_ratio):
    X, y = linear_problem(60, 400)
    fit = fit_lasso(X, y, 0.05, l1_ratio=l1_ratio, tol=tol)
    best = fit_lasso(X, y, 0.05, l1_ratio=l1_ratio, tol=1e-11, max_iter=10_000)
    found, least = (lasso_objective(X, y, *each[:2], 0.05, l1_ratio) for each in (fit, best))
    assert found - least <= fit.dual_gap + 1e-13
    assert fit.dual_gap <= tol * found <= tol * y.var()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("alpha", [1e-5, 1e-9])
def test_a_tiny_alpha_recovers_a_sparse_signal(backend, form, alpha, rng):
    X, truth = rng.standard_normal((50, 300)), np.r_[3.0, -2, 1.5, np.zeros(297)]
    assert_allclose(fit_lasso(FORMS[form](X), X @ truth, alpha).coef, truth, atol=1e-4)


def test_an_alpha_below_rounding_warns(backend, rng):
    X = rng.standard_normal((20, 50))
    with pytest.warns(ConvergenceWarning):
        fit_lasso(X, X[:, 0] - X[:, 1], 1e-19, coef_init=np.ones(50))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("difference", [1e-2, 1e-5])
def test_nearly_equal_columns(backend, form, difference):
    u, v = np.tile([1.0, -1], 50), np.tile([1.0, 1, -1, -1], 25)
    X, alpha = np.c_[u, u + difference * v], difference**2
    right = [10, -8] - np.linalg.solve(X.T @ X / 100, [alpha, -alpha])
    y = X @ [10.0, -8]
    found = lasso_objective(X, y, *fit_lasso(FORMS[form](X), y, alpha)[:2], alpha)
    assert found == pytest.approx(lasso_objective(X, y, right, 0, alpha), rel=1e-4, abs=0)


def test_columns_too_alike_for_a_gram_matrix(backend):
    u, v = np.tile([1.0, -1], 50), np.tile([1.0, 1, -1, -1], 25)
    X, alpha, difference = np.c_[u, u + 2.0**-27 * v], 1e-12, 2.0**-27
    size = 1 / difference - 2 * alpha / difference**2
    assert fit_lasso(X, v, alpha).coef == pytest.approx([-size, size], rel=1e-6)
    too_wide_for_qr = np.c_[X, np.zeros((100, 1999))]
    with pytest.warns(ConvergenceWarning, match="nearly dependent"):
        fit_lasso(too_wide_for_qr, v, alpha)


@pytest.mark.parametrize("form", FORMS)
def test_units_and_origins_change_only_what_they_must(backend, route, form):
    X, y = linear_problem(80, 5)
    X, units = X.round(), np.array([1, 1e-9, 1e9, 1e-40, 1e40])
    moved = FORMS[form](X * units + [EPOCH, 0, 0, 0, 0])
    fit = fit_lasso(moved, y * 1e-20, 1e-21, penalty_weights=units, tol=1e-9)
    assert_allclose(fit.coef * units * 1e20, lasso(X, y, 0.1)[0], atol=1e-7)


def test_weights_equal_repeated_rows(backend):
    X, y = linear_problem(60, 90)
    weights = counts(60)
    repeated = fit_lasso(X.repeat(weights, 0), y.repeat(weights), 0.02, tol=1e-10)
    weighted = fit_lasso(X, y, 0.02, sample_weight=weights, tol=1e-10)
    assert_allclose(weighted.coef, repeated.coef, atol=1e-8)


def test_targets_are_fitted_one_by_one(backend):
    X, y = linear_problem(40, 200)
    Y = np.c_[y, X[:, 100], np.ones(40)]
    together = fit_lasso(X, Y, 0.1, tol=1e-10)
    for k, target in enumerate(Y.T):
        assert lasso_violation(X, target, together.coef[k], together.intercept[k], 0.1) < 1e-9


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(300, 40), (60, 300)])
def test_targets_side_by_side_are_optimal_and_keep_their_bits(
    backend, screen, monkeypatch, form, shape
):
    monkeypatch.setattr(targets, "choose_route", lambda _: "side by side")
    (X, y), found = linear_problem(*shape), []
    Y = y[:, None] * np.arange(5) + X[:, 10:15]
    for threads in 1, 3:
        with fastml.config_context(n_threads=threads):
            found.append(fit_lasso(FORMS[form](X), Y, 0.1, tol=1e-10))
    assert_array_equal(found[0].coef, found[1].coef)
    for target, coef, intercept in zip(Y.T, *found[1][:2], strict=True):
        assert lasso_violation(X, target, coef, intercept, 0.1) < 1e-7


def test_a_table_of_few_long_rows_is_read_in_short_blocks(backend):
    (X, y), weights = linear_problem(300, 2050), counts(300)
    fit = fit_lasso(X, y, 0.1, sample_weight=weights, tol=1e-10)
    assert lasso_violation(X, y, *fit[:2], 0.1, weights=weights) < 1e-8


def test_a_start_at_the_optimum_takes_no_sweep(backend, route):
    X, y = linear_problem(40, 200)
    assert fit_lasso(X, y, 0.1, coef_init=fit_lasso(X, y, 0.1).coef).n_iter == 0


def test_too_few_sweeps_warn(backend, route):
    X, y = linear_problem(40, 200)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        assert fit_lasso(X, y, 1e-3, max_iter=2).n_iter == 2


def test_no_tolerance_ends_at_rounding(backend):
    X, y = linear_problem(100, 150)
    assert lasso_violation(X, y, *fit_lasso(X, y, 0.01, tol=0)[:2], 0.01) < 1e-11


@pytest.mark.parametrize("form", FORMS)
def test_same_bits_on_any_number_of_threads(backend, form):
    X, y = linear_problem(1500, 900)
    X, found = FORMS[form](X), []
    for threads in 1, 2, 5:
        with fastml.config_context(n_threads=threads):
            found.append(fit_lasso(X, y, 0.02).coef)
    assert_array_equal(found[0], found[1])
    assert_array_equal(found[0], found[2])


def test_verbose_shows_a_bar(capsys):
    fit_lasso_path(*linear_problem(20, 3), 4, verbose=1)
    assert "4/4" in capsys.readouterr().err


def test_read_only_input_with_wide_indices(backend, route):
    X, y = linear_problem(50, 20)
    wide = sparse.csc_array(X)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    start = np.ones(20)
    for array in X, y, wide.data, start:
        array.flags.writeable = False
    dense, stored = (fit_lasso(each, y, 0.1, coef_init=start, tol=1e-10) for each in (X, wide))
    assert_allclose(stored.coef, dense.coef, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"alpha": np.inf}, "alpha"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"tol": np.nan}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"positive": "yes"}, "positive"),
        ({"penalty_weights": [1, -1, 1]}, "penalty_weights"),
        ({"penalty_weights": [1, 1]}, "penalty_weights"),
        ({"coef_init": [1, np.nan, 1]}, "NaN"),
        ({"coef_init": [1, 1]}, "shape"),
        ({"sample_weight": np.zeros(9)}, "sample_weight"),
        ({"y": np.ones(8)}, "y must have shape"),
        ({"y": np.ones((9, 0))}, "empty"),
        ({"y": np.arange(9) * 1e200}, "too large"),
        ({"y": np.arange(9) * 1e-200}, "too small"),
        ({"X": np.eye(9, 3, dtype=np.float32), "y": np.arange(9) * 1e50}, "overflows float32"),
        ({"X": np.ones((9, 0))}, "empty"),
    ],
)
def test_bad_input_is_named(options, message):
    X, y = linear_problem(9, 3)
    with pytest.raises(ValueError, match=message):
        fit_lasso(**{"X": X, "y": y} | options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(100, 20), (40, 500)])
def test_a_path_starts_where_penalised_columns_enter_and_is_optimal(backend, form, shape):
    X, y = linear_problem(*shape)
    factors = np.r_[0, 0, np.linspace(0.5, 2, shape[1] - 2)]
    path = fit_lasso_path(FORMS[form](X), y, 30, l1_ratio=0.9, penalty_weights=factors, tol=1e-9)
    assert abs(path.coefs[0, 2:]).max() < 1e-9 < abs(path.coefs[1, 2:]).max()
    for alpha, coef, intercept in zip(*path[:3], strict=True):
        assert lasso_violation(X, y, coef, intercept, alpha * factors, 0.9) < 1e-7


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("l1_ratio", "positive"), [(1.0, False), (0.7, True)])
def test_what_a_path_keeps_for_a_column_bounds_its_correlation(
    backend, screen, form, l1_ratio, positive
):
    (X, y), weights = linear_problem(30, 600), counts(30)
    data = regression(FORMS[form](X), y, weights, True)
    settings = checked_settings(data, np.linspace(0.5, 2, 600), positive, 1e-8, 1000)
    solver = working_set.WorkingSetSolver(GramCache(data), 0, on_path=True)
    magnitude, bounded_steps = np.asarray if positive else np.abs, 0
    for alpha in largest_alpha(data, settings) * np.geomspace(1, 0.05, 40):
        settings.solve(solver, alpha, l1_ratio)
        residual = y - X @ solver.coef - data.intercepts(solver.coef)
        slack = magnitude(solver.correlations) - magnitude((weights * residual) @ X / weights.sum())
        assert slack.min() > -1e-11
        assert abs(slack[solver.cache.is_cached]).max(initial=0) < 1e-11
        bounded_steps += slack.max() > 1e-6
    assert bounded_steps > 0


@pytest.mark.bounds
@pytest.mark.parametrize("form", FORMS)
def test_validation_errors_are_those_of_separate_fits(backend, form):
    X, y = linear_problem(45, 12)
    X[44, 0] = 0  # the first fold's rows all have this column, and one of its test rows lacks it
    weights, alphas = counts(45), [50, 0.3, 0.02]
    folds = [(np.arange(30), np.arange(30, 45)), (np.r_[15:45, 20:25], np.arange(45) < 15)]
    found = fit_lasso_cv(FORMS[form](X), y, folds, alphas, sample_weight=weights, tol=1e-10)
    for fold, (train, test) in enumerate(folds):
        for step, alpha in enumerate(alphas):
            coef, intercept = lasso(X[train], y[train], alpha, sample_weight=weights[train])
            error = np.average((y - X @ coef - intercept)[test] ** 2, weights=weights[test])
            assert found.errors[0, step, fold] == pytest.approx(error, rel=1e-6)
    assert found.alpha == alphas[found.errors[0].mean(1).argmin()]
    assert lasso_violation(X, y, *found.best[:2], found.alpha, weights=weights) < 1e-9


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1800, 33), (45, 400)])
@pytest.mark.parametrize("far", [0, 1e9])
def test_folds_that_share_their_work_equal_separate_paths(backend, screen, order, shape, far):
    X, y = linear_problem(*shape)
    X[:, 1], X[4, 2] = np.arange(len(y)) == 3, far  # one fold lacks the first, and one the second
    X, weights, owners = np.asarray(X, order=order), counts(len(y)) + 1, np.arange(len(y)) % 3
    folds = [(owners != k, owners == k) for k in range(3)]
    alphas, options = np.geomspace(1, 0.05, 6), {"tol": 1e-10}
    found = fit_lasso_cv(X, y, folds, alphas, l1_ratio=[1, 0.5], sample_weight=weights, **options)
    for fold, (train, test) in enumerate(folds):
        path = fit_lasso_path(
            X[train], y[train], alphas, l1_ratio=0.5, sample_weight=weights[train], **options
        )
        squares = (y[test, None] - X[test] @ path.coefs.T - path.intercepts) ** 2
        assert_allclose(found.errors[1, :, fold], np.average(squares, 0, weights[test]), rtol=1e-5)
    best = fit_lasso(X, y, found.alpha, l1_ratio=found.l1_ratio, sample_weight=weights, **options)
    assert_allclose(found.best.coef, best.coef, atol=1e-6)


@pytest.mark.parametrize("shape", [(30_000, 40), (220, 10_000)])
def test_validation_has_the_same_bits_on_any_number_of_threads(backend, shape):
    (X, y), owners, found = linear_problem(*shape), np.arange(shape[0]) % 3, []
    folds = [(owners != k, owners == k) for k in range(3)]
    for threads in 1, 2:
        with fastml.config_context(n_threads=threads):
            found.append(fit_lasso_cv(X, y, folds, 5, eps=0.03).errors)
    assert_array_equal(*found)


@pytest.mark.parametrize("folds", [[], [([0, 1], [])], [([0, 99], [1])], [([0.5], [1])]])
def test_bad_folds_are_refused(folds):
    with pytest.raises(ValueError, match="fold"):
        fit_lasso_cv(*linear_problem(9, 3), folds)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(100, 20), (30, 200)])
@pytest.mark.parametrize("alpha", [0.5, 0.003])
def test_the_constrained_form_finds_the_lasso_of_its_radius(backend, form, shape, alpha):
    X, y = linear_problem(*shape)
    coef = fit_lasso(X, y, alpha, tol=1e-12).coef
    fit = fit_constrained_lasso(FORMS[form](X), y, abs(coef).sum(), tol=1e-8)
    assert fit.alpha == pytest.approx(alpha, rel=1e-5)
    assert abs(fit.coef).sum() == pytest.approx(abs(coef).sum(), rel=1e-12)
    assert_allclose(fit.coef, coef, atol=1e-6)


def test_a_radius_that_does_not_bind_gives_least_squares(backend):
    X, y = linear_problem(50, 6)
    fit = fit_constrained_lasso(X, y, 1e3)
    assert fit.alpha == 0
    assert_allclose(fit.coef, np.linalg.lstsq(X - X.mean(0), y)[0], atol=1e-8)


@pytest.mark.parametrize("radius", [0.1, 1, 100])
def test_a_radius_beyond_an_exact_fit_does_not_bind(backend, radius, rng):
    X, y = rng.standard_normal((30, 100)) * np.logspace(-8, 8, 100), rng.standard_normal(30)
    fit = fit_constrained_lasso(X, y, radius)
    assert fit.alpha == 0
    assert abs(fit.coef).sum() <= radius
    assert_allclose(X @ fit.coef + fit.intercept, y, atol=1e-6)


def test_a_radius_of_zero_leaves_the_unpenalised_columns(backend):
    X, y = linear_problem(50, 3)
    fit = fit_constrained_lasso(X, y, 0, penalty_weights=[0, 1, 1])
    assert_allclose(fit.coef, [np.polyfit(X[:, 0], y, 1)[0], 0, 0], atol=1e-9)


@pytest.mark.bounds
@pytest.mark.parametrize("shape", [(60, 9), (30, 200)])
def test_a_multitask_path_is_optimal(backend, shape):
    X, y = linear_problem(*shape)
    Y = np.c_[y, X[:, 3] - y, X[:, 5]]
    path = fit_multitask_path(X, Y, 6, eps=0.02, l1_ratio=0.8, tol=1e-9)
    assert abs(path.coefs[0]).max() < 1e-12
    for alpha, coef, intercept in zip(*path[:3], strict=True):
        neg_gradient = (Y - X @ coef.T - intercept).T @ X / len(X) - 0.2 * alpha * coef
        active = coef.any(0)
        directions = coef[:, active] / np.linalg.norm(coef[:, active], axis=0)
        assert_allclose(neg_gradient[:, active], 0.8 * alpha * directions, atol=1e-7)
        assert np.linalg.norm(neg_gradient, axis=0).max() <= 0.8 * alpha + 1e-7
