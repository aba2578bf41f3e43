import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm as theirs
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml.solvers.linear.svm import fit
from fastml.svm import LinearSVC
from tests.support.linear import FORMS, classes_problem, counts

EXACT = {"tol": 1e-9, "max_iter": 1_000_000, "random_state": 0}


def words(n_classes, dtype=np.float64):
    """Sparse rows, the first of them empty, with more columns than rows."""
    X = sparse.random_array((90, 601), density=0.02, format="csr", rng=np.random.default_rng(0))
    X = sparse.csr_array(X.multiply(np.arange(90)[:, None] > 0), dtype=dtype)
    return X, np.arange(90) % n_classes


def assert_same_hyperplanes(X, y, weights=None, atol=1e-4, **options):
    model = LinearSVC(tol=1e-7, **options).fit(X, y, weights)
    wanted = theirs.LinearSVC(**EXACT, **options).fit(X, y, weights)
    assert np.shape(model.intercept_) == np.shape(wanted.intercept_)
    assert_allclose(model.coef_, wanted.coef_, atol=atol)
    assert_allclose(model.intercept_, wanted.intercept_, atol=atol)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced", "intercept_scaling": 0.3},
        {"fit_intercept": False},
        {"penalty": "l1", "class_weight": {0: 3}},
        {"loss": "hinge", "class_weight": {0: 3}, "intercept_scaling": 2},
        {"loss": "hinge", "fit_intercept": False},
    ],
)
def test_it_solves_the_problem_of_liblinear(form, n_classes, options):
    X, y = classes_problem(80, 4, n_classes)
    assert_same_hyperplanes(FORMS[form](X), y, counts(80), C=0.1, **options)


@pytest.mark.bounds
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize(("n_classes", "dtype"), [(2, np.float64), (3, np.float32)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("is_sparse", [True, False])
def test_the_dual_of_a_wide_table(backend, is_sparse, loss, n_classes, dtype, intercept):
    options = {"loss": loss, "fit_intercept": intercept, "class_weight": {1: 2}, "C": 0.3}
    X, y = words(n_classes, dtype)
    assert_same_hyperplanes(X if is_sparse else X.toarray(), y, counts(90), 1e-3, **options)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_another_method_finishes_a_slow_dual(monkeypatch, loss):
    monkeypatch.setattr(fit, "MAX_DUAL_WORK", 1)
    X, y = words(2)
    assert_same_hyperplanes(X.toarray() + 0.1, y, loss=loss)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_separable_rows_in_large_units_reach_the_hard_margin(penalty, rng):
    X, y = np.exp(2 * rng.standard_normal((60, 80))), np.arange(60) % 2
    model = LinearSVC(penalty, C=100, max_iter=20).fit(X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(1, abs=0.01)


def test_unsorted_and_repeated_indices_mean_their_sum():
    X, y = words(2)
    wanted = LinearSVC(tol=1e-6).fit(X, y).coef_
    backwards = sparse.csr_array((X.data[::-1], X.indices[::-1], X.nnz - X.indptr[::-1]), X.shape)
    eighths = sparse.csr_array(((X.data / 8).repeat(8), X.indices.repeat(8), 8 * X.indptr), X.shape)
    assert_allclose(LinearSVC(tol=1e-6).fit(backwards, y[::-1]).coef_, wanted, atol=1e-4)
    assert_allclose(LinearSVC(tol=1e-6).fit(eighths, y).coef_, wanted, atol=1e-4)
    assert eighths.nnz == 8 * X.nnz


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_penalty_weight_is_a_change_of_unit(loss):
    (X, y), factors = classes_problem(80, 4, 2), np.array([1, 4, 0.25, 9])
    model = LinearSVC(loss=loss, C=0.1, penalty_weights=factors, tol=1e-7).fit(X, y)
    wanted = LinearSVC(loss=loss, C=0.1, tol=1e-7).fit(X / factors**0.5, y)
    assert_allclose(model.coef_ * factors**0.5, wanted.coef_, atol=1e-5)


def test_a_class_without_weight_is_never_predicted():
    X, y = classes_problem(90, 4, 4)
    model, wanted = LinearSVC().fit(X, y, y != 1), LinearSVC().fit(X[y != 1], y[y != 1])
    assert_array_equal(model.predict(X), wanted.predict(X))


def test_same_bits_on_any_number_of_threads():
    found = []
    for threads in 1, 3:
        with fastml.config_context(n_threads=threads):
            found.append(LinearSVC().fit(*words(4)).coef_)
    assert_array_equal(*found)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("is_wide", [True, False])
def test_too_few_iterations_warn(loss, is_wide):
    with pytest.warns(ConvergenceWarning):
        model = LinearSVC(loss=loss, C=100, max_iter=1).fit(
            *(words(2) if is_wide else classes_problem(200, 9, 2))
        )
    assert model.n_iter_ == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "l1", "loss": "hinge"}, "not supported"),
        ({"multi_class": "crammer_singer"}, "not supported"),
        ({"loss": "hinge", "penalty_weights": np.arange(601)}, "must be positive"),
        ({"class_weight": {0: 0}}, "one class"),
        ({"C": np.inf}, "C must"),
        ({"dual": "yes"}, "dual"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LinearSVC(**options).fit(*words(2))


@pytest.mark.parametrize("is_sparse", [True, False])
def test_a_missing_value_in_a_wide_table_is_refused(is_sparse):
    X, y = words(2)
    X.data[7] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        LinearSVC().fit(X if is_sparse else X.toarray(), y)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("C", "origin"), [(1e-14, 0), (1, 0), (1e4, 0), (1, 1e6)])
def test_a_small_table_gets_the_general_route_s_hyperplanes(monkeypatch, n_classes, C, origin):
    X, y = classes_problem(300, 30, n_classes)
    model = LinearSVC(C=C, class_weight={0: 2}, tol=1e-6)
    found = model.fit(X + origin, y, counts(300)).decision_function(X + origin)
    monkeypatch.setattr(fit, "choose_start", lambda *_: "general")
    wanted = model.fit(X + origin, y, counts(300)).decision_function(X + origin)
    assert_allclose(found, wanted, atol=1e-4 * abs(wanted).max())
