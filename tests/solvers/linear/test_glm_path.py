"""Paths of generalised linear models, against their optimality conditions in plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml.solvers.linear import fit_glm_path, fit_logistic
from fastml.solvers.linear.glm import objective, passes, small, working_set
from fastml.solvers.linear.glm.duality_gap import gradient_gap, newton_gap
from fastml.solvers.linear.glm.problem import GLMProblem
from tests.support.linear import FORMS, classes_problem, counts, kkt_violation, linear_problem

FAMILIES = "binomial", "multinomial", "poisson", "squared_hinge"


def problem(family, n, d, seed=0):
    if family != "poisson":
        return classes_problem(n, d, 3 if family == "multinomial" else 2, seed)
    X, signal = linear_problem(n, d, seed=seed)
    return X, np.random.default_rng(seed).poisson(np.exp((signal - signal.mean()) / signal.std()))


def losses_and_errors(family, X, y, coef, intercept, exposure=1.0):
    """Each row's loss, and its derivatives in the scores, which have a row for each class."""
    scores = np.atleast_2d((X @ coef.T.astype(float) + intercept).T)
    if family == "poisson":
        expected = exposure * np.exp(scores)
        return special.kl_div(y, expected[0]), expected - y
    if family == "squared_hinge":
        slack = (1 - (2 * y - 1) * scores).clip(0)
        return slack[0] ** 2, -2 * (2 * y - 1) * slack
    logs = special.log_softmax(np.r_[0 * scores, scores] if len(scores) == 1 else scores, 0)
    return -logs[y, range(len(y))], (np.exp(logs) - np.eye(len(logs))[y].T)[-len(scores) :]


def violation(family, X, y, path, l1_ratio=1, weights=None, factors=1, intercept=True, **options):
    weights, worst = np.ones(len(y)) if weights is None else weights, 0
    for alpha, coef, constant in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        errors = losses_and_errors(family, X, y, coef, constant, **options)[1]
        errors *= weights / weights.sum()
        l1, l2 = alpha * l1_ratio * factors, alpha * (1 - l1_ratio) * factors
        found = kkt_violation(-errors @ X, np.atleast_2d(coef), l1, l2)
        worst = max(worst, found, intercept * abs(errors.sum(1)).max())
    return worst


def values(family, X, y, path, l1_ratio):
    found = []
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        penalty = l1_ratio * abs(coef).sum() + (1 - l1_ratio) * (coef**2).sum() / 2
        found.append(losses_and_errors(family, X, y, coef, intercept)[0].mean() + alpha * penalty)
    return np.array(found)


@pytest.fixture(params=["all", "subset", "matrix-free"])
def route(request, monkeypatch):
    monkeypatch.setattr(small, "choose_route", lambda _: "general")
    if request.param == "matrix-free":
        monkeypatch.setattr(objective, "choose_route", lambda _: "matrix-free")
    else:
        monkeypatch.setattr(working_set, "choose_route", lambda *_: request.param)
        monkeypatch.setattr(working_set, "MIN_GROWTH", 2)


@pytest.mark.bounds
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("form", "l1_ratio"), [("C", 1), ("F", 0.5), ("sparse", 1), ("sparse", 0)])
def test_optimality_conditions_hold(backend, route, family, form, l1_ratio):
    (X, y), alphas = problem(family, 203, 21), np.geomspace(0.3, 0.003, 5)
    options = {"l1_ratio": l1_ratio, "sample_weight": counts(203), "tol": 1e-7}
    path = fit_glm_path(FORMS[form](X), y, alphas, family=family, **options)
    assert violation(family, X, y, path, l1_ratio, counts(203)) < 1e-5


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [0.3, 1])
def test_penalty_weights_and_the_first_alpha(route, family, intercept, l1_ratio):
    (X, y), factors = problem(family, 200, 12), np.arange(12) % 4 / 2
    options = {"l1_ratio": l1_ratio, "penalty_weights": factors, "fit_intercept": intercept}
    path = fit_glm_path(X, y, 4, family=family, eps=0.1, tol=1e-6, **options)
    assert violation(family, X, y, path, l1_ratio, None, factors, intercept) < 1e-4
    near = fit_glm_path(X, y, path.alphas[0] * np.array([1.01, 0.99]), family=family, **options)
    assert [coef[..., factors > 0].any() for coef in near.coefs] == [False, True]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("form", ["F", "sparse"])
def test_the_gaps_of_a_wide_path_bound_its_distance(family, l1_ratio, form):
    (X, y), alphas = problem(family, 40, 5000), np.geomspace(0.3, 0.01, 4)
    rough, best = (
        fit_glm_path(FORMS[form](X), y, alphas, family=family, l1_ratio=l1_ratio, tol=tol)
        for tol in (0.03, 1e-6)
    )
    assert violation(family, X, y, best, l1_ratio) < 1e-4
    reached, least = (values(family, X, y, path, l1_ratio) for path in (rough, best))
    assert (reached - least <= rough.dual_gaps + 1e-13).all()
    assert (rough.dual_gaps <= 0.0301 * reached).all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.02), (0.02, 0), (0.02, 0.02)])
def test_gaps_bound_the_distance_of_any_point(family, l1, l2, rng):
    X, y = problem(family, 100, 4)
    y = y * (50 if family == "poisson" else 1)
    l1_ratio, posed = l1 / (l1 + l2 or 1), GLMProblem(X, y, family)
    path = fit_glm_path(X, y, [l1 + l2], family=family, l1_ratio=l1_ratio, tol=1e-8)
    coef, least = np.atleast_2d(path.coefs[0]), values(family, X, y, path, l1_ratio)[0]
    best = np.c_[coef, path.intercepts[0] + posed.data.mean_scores(coef)]
    function = objective.GLMObjective(posed.data, posed.loss, l1, l2)
    for size in np.geomspace(1, 1e-8, 25):
        point = function.at(best * (1 + size * rng.standard_normal(best.shape)))
        gaps = newton_gap(function, point, np.arange(5), 0)[0], gradient_gap(function, point)
        assert min(gaps) >= point.value - least * (1 + 1e-12)
    assert gaps[0] < 1e-8 * least
    assert gaps[1] < 1e-3 * least or l1 + l2 == 0


@pytest.mark.parametrize("form", FORMS)
def test_an_exposure_is_an_offset(form, rng):
    (X, y), exposure = problem("poisson", 200, 6), rng.lognormal(1, 1, 200)
    options = {"sample_weight": counts(200), "exposure": exposure, "l1_ratio": 0.5, "tol": 1e-7}
    path = fit_glm_path(FORMS[form](X), y, [0.3, 0.01, 0], family="poisson", **options)
    assert violation("poisson", X, y, path, 0.5, counts(200), exposure=exposure) < 1e-6


@pytest.mark.parametrize("unit", [1e-12, 1e9])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_unit_of_counts_moves_only_the_intercept(unit, l1_ratio):
    (X, y), alphas = problem("poisson", 200, 6), np.array([0.1, 0])
    options = {"family": "poisson", "l1_ratio": l1_ratio, "tol": 1e-6}
    plain, scaled = (fit_glm_path(X, y * each, alphas * each, **options) for each in (1, unit))
    assert_allclose(scaled.coefs, plain.coefs, atol=1e-5)
    assert_allclose(scaled.intercepts, plain.intercepts + np.log(unit), atol=1e-4)


def test_categories_of_one_row_are_fitted_exactly(rng):
    groups = np.append(rng.integers(3, size=50), [3, 4])
    X, y = np.eye(5)[groups, 1:], 1 + rng.poisson(3, 52)
    path = fit_glm_path(X, y, [0], family="poisson")
    rates = np.exp(path.intercepts[0] + np.append(0, path.coefs[0]))
    assert_allclose(rates, np.bincount(groups, y) / np.bincount(groups), rtol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_rows_that_rest_on_the_margin_do_not_hide_an_unpenalised_minimum(seed):
    rng = np.random.default_rng(seed)
    X, y = np.c_[np.eye(5)[rng.integers(5, size=12)], rng.random(12)], np.arange(12) % 2
    path = fit_glm_path(X, y, [0], family="squared_hinge")
    assert violation("squared_hinge", X, y, path) < 1e-4


def test_counts_that_are_met_exactly_converge(rng):
    X = rng.standard_normal((30, 3))
    for coef in [0, 0, 0], [1, -2, 0.5]:
        path = fit_glm_path(X, 7 * np.exp(X @ coef), [0], family="poisson")
        assert_allclose(np.append(path.coefs, path.intercepts), [*coef, np.log(7)], atol=1e-5)


@pytest.mark.parametrize("size", [1e9, 1e20])
def test_a_far_row_without_events_only_bounds_its_column(size):
    X, y = problem("poisson", 200, 3)
    wanted = fit_glm_path(X[1:], y[1:], [0], family="poisson").coefs[0]
    X[0, 0], y[0] = -size * np.sign(wanted[0]), 0
    assert_allclose(fit_glm_path(X, y, [0], family="poisson").coefs[0], wanted, atol=1e-3)


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
@pytest.mark.parametrize(("alpha", "remedy"), [(0, "positive alpha"), (0.01, "penalty weight")])
def test_an_unpenalised_category_with_one_outcome_is_named(route, family, alpha, remedy):
    X, y = problem(family, 200, 4)
    X[:, 2] = (y == 0) & (np.arange(200) < 40)
    options = {"penalty_weights": [1, 1, 0, 0], "column_names": "abcd", "family": family}
    with pytest.warns(ConvergenceWarning, match=f"separable.* along column 'c'.*{remedy}"):
        assert not fit_glm_path(X, y, [alpha], **options).converged.any()
    assert fit_glm_path(X, y, [1e-3], penalty_weights=[1, 1, 1, 0], family=family).converged.all()


@pytest.mark.bounds
@pytest.mark.parametrize(("form", "dtype"), [("C", np.float64), ("F", np.float32)])
def test_many_classes(backend, form, dtype, monkeypatch):
    monkeypatch.setattr("fastml.solvers.linear.glm.newton.NEGLIGIBLE_COST", 0)
    monkeypatch.setattr(passes, "BAND_VALUES", 0)
    X, y = classes_problem(301, 5, 37)
    X, weights = np.c_[X, np.ones(301)].astype(dtype), counts(301) + 1.0
    options = {"family": "multinomial", "l1_ratio": 0, "sample_weight": weights, "tol": 1e-7}
    path = fit_glm_path(FORMS[form](X), y, [0.1, 1e-3], **options)
    assert violation("multinomial", X, y, path, 0, weights) < 1e-6


def test_class_weights_can_name_a_last_class_that_is_absent():
    X, y = classes_problem(100, 3, 2)
    path = fit_glm_path(X, y, [0.01], family="multinomial", class_weight=[1, 1, 1])
    assert path.coefs.shape == (1, 3, 3)
    assert path.intercepts[0, 2] == -1000


def test_a_path_meets_the_single_fits_with_a_penalised_intercept():
    X, y = classes_problem(200, 5, 2)
    options = {"l1_ratio": 0.5, "intercept_scaling": 3, "class_weight": "balanced", "tol": 1e-7}
    path = fit_glm_path(X, y.astype(float), [1e-3, 0.1], **options)
    for alpha, coef, intercept in zip([0.1, 1e-3], path.coefs, path.intercepts, strict=True):
        fit = fit_logistic(X, y, 1 / (200 * alpha), **options)
        assert_allclose([*coef, intercept], np.append(fit.coef, fit.intercept), atol=1e-5)
    start = path.coefs[1], path.intercepts[1]
    again = fit_glm_path(X, y, [1e-3], start=start, max_iter=0, **options | {"tol": 1e-4})
    assert_allclose(again.coefs[0], path.coefs[1], atol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("storage", ["mapped", "dask"])
def test_by_blocks(family, storage, tmp_path):
    X, y = problem(family, 300, 5)
    if storage == "dask":
        rows = pytest.importorskip("dask.array").from_array(X, (150, 5))
    else:
        np.save(tmp_path / "X.npy", X)
        rows = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert violation(family, X, y, fit_glm_path(rows, y, 3, family=family, tol=1e-7)) < 1e-6


def test_same_bits_on_any_number_of_threads():
    X, y = problem("poisson", 3000, 400)
    for table in X, sparse.csc_array(X):
        found = []
        for threads in 1, 3:
            with fastml.config_context(n_threads=threads):
                found.append(fit_glm_path(table, y, 3, eps=0.1, family="poisson").coefs)
        assert_array_equal(*found)


def test_too_few_rounds_give_one_warning():
    X, y = classes_problem(200, 5, 2)
    with pytest.warns(ConvergenceWarning, match="0 iterations.*2 of the alphas") as caught:
        path = fit_glm_path(X, y, [10, 0.01, 0.001], max_iter=0)
    assert (len(caught), path.converged.tolist()) == (1, [True, False, False])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gamma"}, "family"),
        ({"y": [0, 1, 2, 1]}, "classes 0 and 1"),
        ({"y": [0, 1, 0.5, 1]}, "fractions"),
        ({"y": [0, 0, 0, 0]}, "one class"),
        ({"family": "multinomial"}, "two classes"),
        ({"exposure": [1, 1, 1, 1]}, "exposure needs"),
        ({"penalty_weights": [1, 1, -1, 1]}, "negative"),
        ({"penalty_weights": [1]}, "shape"),
        ({"l1_ratio": 0}, "list of alphas"),
        ({"family": "poisson", "y": [0, 1, -2, 1]}, "negative count, -2"),
        ({"family": "poisson", "y": [0, 1, np.nan, 1]}, "NaN"),
        ({"family": "poisson", "sample_weight": [1, 0, 1, 0]}, "no event"),
        ({"family": "poisson", "exposure": [1, 1, 0, 1]}, "positive; row 2"),
        ({"family": "poisson", "class_weight": "balanced"}, "class_weight"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit_glm_path(**{"X": np.eye(4), "y": [0, 1, 0, 1]} | options)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", [(300, 8), (60, 40)])
def test_a_smooth_path_with_old_curvature_ends_as_near_as_promised(route, family, shape):
    (X, y), alphas = problem(family, *shape), np.geomspace(100, 1e-4, 8)
    path = fit_glm_path(X, y, alphas, family=family, l1_ratio=0)
    exact = fit_glm_path(X, y, alphas, family=family, l1_ratio=0, tol=1e-8, max_iter=1000)
    found, best = values(family, X, y, path, 0), values(family, X, y, exact, 0)
    assert (found - best <= path.dual_gaps + 1e-13).all()
    assert_allclose(found, best, rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_a_small_table_with_an_l1_term(family, l1_ratio):
    X, y = problem(family, 80, 7)
    X[:, 2], X[:, 5], factors = 3, X[:, 4], np.array([0, 1, 1, 2, 1, 1, 0.5])
    options = {"sample_weight": counts(80), "penalty_weights": factors, "tol": 1e-7}
    path = fit_glm_path(X, y, [0.1, 0.01], family=family, l1_ratio=l1_ratio, **options)
    assert violation(family, X, y, path, l1_ratio, counts(80), factors) < 1e-5
