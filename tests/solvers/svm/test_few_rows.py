"""The prediction routes "few_rows" and "tiles" agree, and stored state is checked."""

import pickle

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml.solvers import Kernel, fit_svm, svm_decision
from fastml.solvers.svm import predict
from fastml.solvers.svm.few_rows import point_decisions
from fastml.svm import SVC, SVR
from tests.support.helpers import EPOCH, blobs

KERNELS = ["linear", "poly", "rbf", "sigmoid"]


def assert_routes_agree(model, X, monkeypatch):
    assert point_decisions(model, X) is not None  # or "few_rows" would fall back on the tiles
    decisions = {}
    for route in "few_rows", "tiles":
        monkeypatch.setattr(predict, "choose_route", lambda *_, route=route: route)
        decisions[route] = svm_decision(model, X)
    assert_allclose(decisions["few_rows"], decisions["tiles"], atol=1e-11)


def table(form, d=11, classes=4):
    X, y = blobs(90, d, classes, spread=0.7)
    X[abs(X) < 0.6] = X[3] = 0
    return sparse.csr_array(X) if form == "sparse" else X.astype(form), y


@pytest.mark.bounds
@pytest.mark.parametrize("form", ["float32", "float64", "sparse"])
@pytest.mark.parametrize(("d", "classes"), [(1, 2), (11, 4), (70, 3)])
def test_few_rows_get_the_decisions_of_many(d, classes, form, backend, monkeypatch):
    X, y = table(form, d, classes)
    for name in KERNELS:
        model = fit_svm(X, y, kernel=Kernel(name, coef0=0.3))
        assert_routes_agree(model, X, monkeypatch)


@pytest.mark.parametrize("kernel", [*KERNELS, "precomputed"])
def test_estimators_predict_one_row_as_many(kernel, backend):
    X, y = table("float64")
    X = X @ X.T if kernel == "precomputed" else X
    for model in SVC(kernel=kernel), SVC(kernel=kernel, break_ties=True), SVR(kernel=kernel):
        expected = model.fit(X, y).predict(X)
        assert_allclose([model.predict(row[None])[0] for row in X], expected, atol=1e-11)
        for bad in np.nan, np.inf:
            with pytest.raises(ValueError, match="Input X contains"):
                model.predict(np.where(np.arange(X.shape[1]) == 0, bad, X[:1]))


@pytest.mark.bounds
def test_wide_sparse_rows_whose_columns_collide(backend, rng, monkeypatch):
    X = sparse.random_array((40, 900), density=0.3, format="csr", rng=rng)
    X = sparse.csr_array((X.data, X.indices * 2**21, X.indptr), (40, 2**31 - 1))
    assert_routes_agree(fit_svm(X, np.arange(40) % 2), X, monkeypatch)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_one_row_far_from_the_origin(container, backend):
    X, y = blobs(60, 2, 2, spread=1)
    X = container(X + EPOCH)
    model = SVC(gamma=1).fit(X, y)
    assert_allclose(model.decision_function(X[:1]), model.decision_function(X)[:1], atol=1e-11)


def test_a_sparse_model_takes_a_dense_row_and_any_format(backend):
    X, y = table("sparse")
    model = SVR().fit(X, y)
    for row in X[:1].toarray(), X[:1].tocoo(), X[:1].tocsc(), X[:1].toarray().tolist():
        assert_allclose(model.predict(row), model.predict(X)[:1])


@pytest.mark.bounds
@pytest.mark.parametrize(
    ("part", "value"), [("indices", 10**9), ("indices", -1), ("indptr", 10**9), ("data", np.nan)]
)
def test_edited_sparse_vectors_are_refused(part, value, backend):
    X, y = table("sparse")
    model = SVC().fit(X, y)
    getattr(model.support_vectors_, part)[5] = value
    with pytest.raises(ValueError, match=r"damaged|NaN"):
        model.predict(X[:1])


def test_edited_dense_vectors_are_converted_or_refused(backend):
    X, y = table("float64")
    model = SVR().fit(X, y)
    expected, model.support_vectors_ = (
        model.predict(X[:1]),
        np.asfortranarray(model.support_vectors_),
    )
    assert_allclose(model.predict(X[:1]), expected)
    model.support_vectors_ = np.full(model.support_vectors_.shape, np.inf)
    with pytest.raises(ValueError, match="infinity"):
        model.predict(X[:1])


def fitted():
    (X, y), (thin, _) = table("float64"), table("sparse")
    for estimator in SVC, SVR:
        yield estimator().fit(X, y), X
        yield estimator(kernel="linear").fit(thin, y), thin
        yield estimator(kernel="precomputed").fit(X @ X.T, y), X @ X.T
    yield SVC(kernel=np.inner).fit(X, np.array([*"abcd"], object)[y]), X
    yield SVR(epsilon=9).fit(X, y), X


def test_skops_needs_to_trust_only_the_public_class():
    for model, X in fitted():
        if not callable(model.kernel):
            stored = skops.io.dumps(model)
            trusted = [f"fastml.svm.{type(model).__name__}", "scipy.sparse._csr.csr_matrix"]
            assert_array_equal(skops.io.loads(stored, trusted).predict(X), model.predict(X))
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("support_", lambda rows: rows + 90),
        ("support_", lambda rows: rows[1:]),
        ("support_vectors_", lambda vectors: vectors[:, 1:]),
        ("support_vectors_", lambda vectors: vectors * np.nan),
        ("dual_coef_", lambda coef: coef * np.nan),
        ("dual_coef_", lambda coef: coef.T),
        ("intercept_", lambda values: values + np.inf),
        ("_coef", lambda coef: None),
        ("_coef", lambda coef: coef * np.nan),
        ("_n_support", lambda counts: np.append(counts, 0)),
        ("_gamma", lambda gamma: np.nan),
        ("_kernel", lambda name: "cubic"),
        ("n_features_in_", lambda count: count + 1),
    ],
)
@pytest.mark.parametrize("estimator", [SVC, SVR])
@pytest.mark.parametrize("form", ["float64", "sparse"])
def test_damaged_state_does_not_load(form, estimator, name, damage):
    model = estimator(kernel="linear").fit(*table(form))
    setattr(model, name, damage(getattr(model, name)))
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


def test_missing_state_does_not_load():
    for model, _ in fitted():
        optional = {"n_features_in_"} if callable(model.kernel) else set()
        for name in vars(model).keys() - model.get_params().keys() - optional:
            value = vars(model).pop(name)
            with pytest.raises(ValueError, match="damaged"):
                pickle.loads(pickle.dumps(model))
            setattr(model, name, value)
