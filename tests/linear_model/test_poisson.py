import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as theirs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mean_poisson_deviance

from fastml.linear_model import LogisticRegression, PoissonRegressor
from tests.support.linear import FORMS, classes_problem, counts


@pytest.fixture
def visits(rng):
    X, years = rng.standard_normal((300, 4)), rng.uniform(0.2, 5, 300)
    return X, rng.poisson(years * np.exp(X @ [0.5, 0, -0.3, 0])), years


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("alpha", [0, 0.3])
@pytest.mark.parametrize("intercept", [True, False])
def test_it_agrees_with_scikit_learn(backend, visits, form, alpha, intercept):
    (X, y, _), options = visits, {"alpha": alpha, "fit_intercept": intercept, "tol": 1e-8}
    model = PoissonRegressor(**options).fit(FORMS[form](X), y, counts(300))
    wanted = theirs.PoissonRegressor(solver="newton-cholesky", **options).fit(X, y, counts(300))
    assert_allclose(model.predict(FORMS[form](X)), wanted.predict(X), rtol=1e-6)
    assert model.score(X, y, counts(300)) == pytest.approx(wanted.score(X, y, counts(300)))


def test_an_exposure_scales_the_fit_the_predictions_and_the_score(visits):
    X, y, years = visits
    model = PoissonRegressor(alpha=0.2, l1_ratio=0.5, tol=1e-7).fit(X, y, exposure=pd.Series(years))
    rates = PoissonRegressor(alpha=0.2 / years.mean(), l1_ratio=0.5, tol=1e-7)
    assert_allclose(model.predict(X), rates.fit(X, y / years, years).predict(X), rtol=1e-6)
    expected, constant = model.predict(X, years), years * y.sum() / years.sum()
    assert expected.sum() == pytest.approx(y.sum())
    wanted = 1 - mean_poisson_deviance(y, expected) / mean_poisson_deviance(y, constant)
    assert model.score(X, y, exposure=years) == pytest.approx(wanted)


def test_a_warm_start_resumes(visits):
    X, y, _ = visits
    model = PoissonRegressor(warm_start=True).fit(X, y)
    assert model.n_iter_ > 1
    assert model.fit(X, y).n_iter_ == 1


def test_it_fits_and_scores_a_dask_array(visits):
    (X, y, _), array = visits, pytest.importorskip("dask.array")
    rows, targets = array.from_array(X, (150, 4)), array.from_array(y, 150)
    model, wanted = PoissonRegressor().fit(rows, targets), PoissonRegressor().fit(X, y)
    assert_allclose(model.predict(rows).compute(), wanted.predict(X), rtol=1e-6)
    assert model.score(rows, targets) == pytest.approx(wanted.score(X, y))


def test_a_category_without_events_is_named(visits):
    X, y, _ = visits
    table = pd.DataFrame(X, columns=list("abcd")).assign(ward=(y == 0) & (X[:, 1] > 0))
    with pytest.warns(ConvergenceWarning, match="without events.* column 'ward'"):
        PoissonRegressor(alpha=0).fit(table, y)


def test_a_refused_fit_changes_nothing(visits):
    X, y, years = visits
    model = PoissonRegressor().fit(X, y)
    with pytest.raises(ValueError, match="negative count"):
        model.fit(X[:, :2], y - 1)
    with pytest.raises(ValueError, match="exposure must have shape"):
        model.predict(X, years[:5])
    assert model.n_features_in_ == len(model.coef_) == 4


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("solver", ["lbfgs", "liblinear"])
def test_a_logistic_penalty_weight_is_a_change_of_unit(form, solver):
    (X, y), factors = classes_problem(200, 4, 3), np.array([1, 4, 0.25, 9])
    options = {"C": 0.05, "solver": solver, "tol": 1e-7}
    model = LogisticRegression(penalty_weights=factors, **options).fit(form(X), y)
    wanted = LogisticRegression(**options).fit(X / factors**0.5, y)
    assert_allclose(model.coef_ * factors**0.5, wanted.coef_, atol=1e-6)
