import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model as theirs
from sklearn.model_selection import GroupKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import linear_model as ours
from fastml.exceptions import UnsupportedOptionError
from tests.support.linear import counts, linear_problem

TIGHT = {"tol": 1e-11, "max_iter": 100_000}


@parametrize_with_checks(
    [
        ours.Lasso(),
        ours.ElasticNet(),
        ours.ConstrainedLasso(radius=100.0),
        ours.LassoCV(alphas=5, cv=3, tol=1e-10),
        ours.ElasticNetCV(alphas=5, cv=3, tol=1e-10),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("targets", [None, 1, 2])
@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
def test_attributes_equal_scikit_learns(backend, name, targets):
    X, y = linear_problem(50, 12)
    y = y if targets is None else np.c_[y, y**2][:, :targets]
    a, b = (getattr(m, name)(0.1, **TIGHT).fit(X, y, counts(50)) for m in (ours, theirs))
    for attribute in "coef_", "intercept_", "dual_gap_":
        assert_allclose(getattr(a, attribute), getattr(b, attribute), atol=1e-7, strict=True)
    assert type(a.n_iter_) is type(b.n_iter_)
    assert type(a.sparse_coef_) is type(b.sparse_coef_)
    assert_allclose(a.predict(X), b.predict(X), atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {"alphas": 12, "positive": True}),
        ("ElasticNetCV", {"alphas": 8, "l1_ratio": [0.3, 1], "n_jobs": 2}),
        ("ElasticNetCV", {"alphas": [0.01, 1, 0.1], "l1_ratio": [0.3, 1], "fit_intercept": False}),
    ],
)
def test_cross_validation_equals_scikit_learns(backend, name, options):
    X, y = linear_problem(70, 10)
    a, b = (getattr(m, name)(**options, **TIGHT).fit(X, y, counts(70)) for m in (ours, theirs))
    for attribute in "alphas_", "mse_path_", "alpha_", "coef_", "intercept_":
        assert_allclose(getattr(a, attribute), getattr(b, attribute), atol=1e-6, strict=True)
    assert getattr(a, "l1_ratio_", None) == getattr(b, "l1_ratio_", None)


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("name", ["lasso_path", "enet_path"])
def test_paths_equal_scikit_learns(name, several):
    X, y = linear_problem(40, 10)
    y = np.c_[y, X[:, 4]] if several else y
    a, b = (getattr(m, name)(X, y, alphas=7, **TIGHT) for m in (ours, theirs))
    for found, expected in zip(a, b, strict=True):
        assert_allclose(found, expected, atol=1e-6, strict=True)


@pytest.mark.parametrize(("options", "count"), [({"n_alphas": 3}, 3), ({"alphas": None}, 100)])
def test_older_ways_to_count_alphas_warn(options, count):
    with pytest.warns(FutureWarning):
        assert len(ours.lasso_path(*linear_problem(20, 3), **options)[0]) == count


def test_groups_reach_the_splitter_by_routing():
    X, y = linear_problem(30, 4)
    groups, model = np.arange(30) % 3, ours.LassoCV(alphas=4, cv=GroupKFold(3))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.fit(X, y, subjects=groups)
    with sklearn.config_context(enable_metadata_routing=True):
        model.fit(X, y, groups=groups)
    listed = ours.LassoCV(alphas=4, cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    assert_array_equal(model.mse_path_, listed.mse_path_)


def test_a_warm_start_continues_and_a_failed_fit_changes_nothing():
    X, y = linear_problem(30, 50)
    model = ours.Lasso(0.1, warm_start=True).fit(X, y)
    assert model.fit(X, y).n_iter_ == 0
    with pytest.raises(ValueError, match="shape"):
        model.fit(X[:, :5], y)
    assert model.n_features_in_ == len(model.coef_) == 50


def test_float32_predictions_survive_an_offset(rng):
    Z = rng.integers(-20, 21, (300, 2))
    X, y = (Z + 10**7).astype(np.float32), Z @ [3.1, -2.3]
    predicted = ours.Lasso(1e-6).fit(X, y).predict(X)
    assert predicted.dtype == np.float32
    assert_allclose(predicted, y, atol=1e-4)


def test_the_constrained_lasso_reports_its_alpha():
    X, y = linear_problem(60, 9)
    model = ours.ConstrainedLasso(1.5).fit(X, y)
    assert abs(model.coef_).sum() == pytest.approx(1.5)
    assert_allclose(ours.Lasso(model.alpha_).fit(X, y).coef_, model.coef_, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        ours.Lasso(selection="best"),
        ours.Lasso(precompute=np.eye(2)),
        ours.Lasso(random_state="seed"),
        ours.Lasso(warm_start=1.5),
        ours.LassoCV(alphas=[1, -1]),
        ours.LassoCV(alphas=[]),
        ours.LassoCV(n_jobs=0),
        ours.ElasticNetCV(l1_ratio=0),
        ours.ConstrainedLasso(-1),
    ],
    ids=str,
)
def test_a_wrong_parameter_is_named(model):
    with pytest.raises(ValueError, match=str(model).split("(")[1].split("=")[0]):
        model.fit(*linear_problem(20, 3))


@pytest.mark.parametrize("container", [np.array, sparse.csc_array])
@pytest.mark.parametrize("centre", [False, True])
def test_a_given_gram_matrix_must_be_that_of_the_data(container, centre, dtype, rng):
    X, y = linear_problem(300, 7)
    X, weights = ((X + 1) * [1, 1e-4, 1e4, 1, 0, 1, 1]).astype(dtype), rng.random(300)
    shares = (weights / weights.mean()).astype(dtype)

    def fit(gram):
        model = ours.Lasso(0.1, precompute=gram, fit_intercept=centre)
        return model.fit(container(X), y, weights).coef_

    for rows in X, X - centre * np.average(X, 0, shares):
        gram = rows.T * shares @ rows
        assert_array_equal(fit(gram), fit(False))
        gram[1, 1] *= 1.1
        with pytest.raises(UnsupportedOptionError, match="Gram matrix"):
            fit(gram)


@pytest.mark.parametrize("several", [False, True])
def test_a_path_checks_the_products_that_it_is_given(several):
    X, y = linear_problem(60, 5)
    y = np.column_stack([y, y**2]) if several else y
    found = ours.lasso_path(X, y, alphas=3, precompute=X.T @ X, Xy=X.T @ y)
    assert_array_equal(found[1], ours.lasso_path(X, y, alphas=3)[1])
    with pytest.raises(UnsupportedOptionError, match="Xy"):
        ours.lasso_path(X, y, Xy=X.T @ y / 60)
    with pytest.raises(UnsupportedOptionError, match="Gram matrix"):
        ours.lasso_path(X, y, precompute=X.T @ X / 60)


@pytest.mark.parametrize("several", [False, True])
def test_one_sparse_row_is_predicted_and_checked_like_many(several, dtype):
    X, y = linear_problem(60, 5)
    model = ours.Lasso(0.01).fit(X.astype(dtype), np.column_stack([y, -y]) if several else y)
    rows = sparse.csr_array(X * [1, 0, 1, 1, 0])
    assert_allclose(model.predict(rows[:1]), model.predict(rows)[:1], strict=True)
    for part, value in ("data", np.nan), ("indices", -1), ("indices", 5), ("indptr", 9):
        row = rows[:1]
        getattr(row, part)[1] = value
        with pytest.raises(ValueError, match=r"NaN|damaged"):
            model.predict(row)
    with pytest.raises(ValueError, match="4 features"):
        model.predict(rows[:1, :4])
