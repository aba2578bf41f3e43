import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import PoissonRegressor
from sklearn.svm import LinearSVC

from tests.patch.checks import check_same, ran, reasons
from tests.support.linear import classes_problem, counts


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("intercept", [True, False])
def test_poisson_regression(dtype, intercept):
    X, y = classes_problem(100, 3, 4)
    model = PoissonRegressor(solver="newton-cholesky", fit_intercept=intercept, tol=1e-5)
    check_same(model, X.astype(dtype), y, tol=1e-3, sample_weight=counts(100))


@pytest.mark.parametrize("form", [np.float32, sparse.csr_matrix])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"class_weight": "balanced"}])
def test_linear_svc(form, options):
    X, y = classes_problem(100, 3, 3)
    check_same(LinearSVC(tol=1e-7, **options), form(X), y, tol=1e-4, sample_weight=counts(100))


def test_what_liblinear_does_otherwise_is_left_to_it():
    X, y = classes_problem(60, 3, 3)
    with ran() as calls:
        LinearSVC(multi_class="crammer_singer", C=0.01, tol=0.1).fit(X, y)
        LinearSVC().fit(X, y, sample_weight=y != 1)
        with pytest.raises(ValueError, match="Unsupported set of arguments"):
            LinearSVC(penalty="l1", dual=True).fit(X, y)
    assert len(reasons(calls, "LinearSVC.fit") - {None}) >= 2
    assert None not in reasons(calls, "LinearSVC.fit")
