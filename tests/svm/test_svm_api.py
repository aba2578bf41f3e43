"""SVC and SVR as scikit-learn's users know them."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml.reference.svm import kernel_matrix
from fastml.solvers.svm.data import Kernel
from fastml.solvers.svm.fit import fit_svm, fit_svr
from fastml.solvers.svm.predict import svm_decision, svm_votes
from fastml.svm import SVC, SVR
from tests.support.helpers import blobs, run_python
from tests.support.svm import curved, dense


@parametrize_with_checks([SVC(), SVC(kernel="linear"), SVC(kernel="precomputed"), SVR()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.bounds
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_classifier_matches_scikit_learn(kernel, classes, container, backend):
    X, y = blobs(130, 5, classes, spread=0.7)
    X, y = container(X / 3), np.array(list("dcba"))[y]
    options = {"kernel": kernel, "gamma": 0.1, "coef0": 0.1, "C": 20, "tol": 1e-8}
    options["class_weight"] = {"c": 1.7}
    ours, theirs = (svc(**options).fit(X, y) for svc in (SVC, sklearn.svm.SVC))
    for name in "classes_", "class_weight_", "support_", "n_support_", "support_vectors_":
        assert type(getattr(ours, name)) is type(getattr(theirs, name))
        assert_array_equal(dense(getattr(ours, name)), dense(getattr(theirs, name)))
    for name in ["dual_coef_", "intercept_"] + ["coef_"] * (kernel == "linear"):
        assert_allclose(dense(getattr(ours, name)), dense(getattr(theirs, name)), atol=0.1)
    for shape, break_ties in ("ovr", False), ("ovr", True), ("ovo", False):
        for model in ours, theirs:
            model.set_params(decision_function_shape=shape, break_ties=break_ties)
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
        assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_regressor_matches_scikit_learn(kernel, backend):
    X, y = curved(150, 4)
    ours, theirs = (svr(kernel=kernel, tol=1e-8).fit(X, y) for svr in (SVR, sklearn.svm.SVR))
    for name in "support_", "n_support_", "dual_coef_", "intercept_", "shape_fit_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)


@pytest.mark.bounds
@pytest.mark.parametrize("cache_size", [200, 0.05])
def test_precomputed_and_callable_kernels(cache_size, backend):
    X, y = blobs(170, 3, 3, spread=1)
    options = {"tol": 1e-8, "cache_size": cache_size, "decision_function_shape": "ovo"}
    expected = SVC(gamma=1, **options).fit(X, y).decision_function(X[:99])
    K = kernel_matrix(X, X, "rbf")
    for stored in K, np.asfortranarray(K):
        model = SVC(kernel="precomputed", **options).fit(stored, y)
        assert_allclose(model.decision_function(K[:99]), expected, atol=1e-6)
    for container in np.asarray, np.ndarray.tolist, pd.DataFrame:
        model = SVC(kernel=lambda A, B: kernel_matrix(A, B, "rbf"), **options).fit(container(X), y)
        assert_allclose(model.decision_function(container(X[:99])), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_small_sparse_input_gives_the_dense_model(kernel, backend):
    X, y = blobs(100, 3, 8)
    X[abs(X) < 2] = 0
    found, expected = (SVC(kernel=kernel).fit(rows, y) for rows in (sparse.csr_array(X), X))
    assert_array_equal(found.dual_coef_.toarray(), expected.dual_coef_)
    assert_allclose(found.decision_function(X), expected.decision_function(X), atol=1e-12)
    if kernel == "linear":
        assert_array_equal(found.coef_.toarray(), expected.coef_)


def test_callable_kernel_on_strings():
    def shared_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    model = SVC(kernel=shared_letters).fit(["ab", "abc", "xy", "xyz"], [0, 0, 1, 1])
    assert_array_equal(model.predict(["zyx", "cab"]), [1, 0])


def test_precomputed_kernel_is_cross_validated():
    X, y = blobs(90, 3, 2, spread=1)
    scores = cross_val_score(SVC(kernel="precomputed"), X @ X.T, y)
    assert_array_equal(scores, cross_val_score(SVC(kernel="linear"), X, y))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_weights_equal_repeats(container, class_weight, backend, rng):
    X, y = blobs(120, 3, 4, spread=1, seed=1)
    X[abs(X) < 0.7] = 0
    weights = rng.integers(4, size=120) * (y != 1)
    weighted = SVC(tol=1e-9, class_weight=class_weight).fit(container(X), y, weights)
    repeated = SVC(tol=1e-9, class_weight=class_weight).fit(X.repeat(weights, 0), y.repeat(weights))
    assert_array_equal(weighted.classes_, [0, 2, 3])
    assert_allclose(weighted.class_weight_, repeated.class_weight_)
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-6)
    assert weights[weighted.support_].all()
    assert_array_equal(dense(weighted.support_vectors_), X[weighted.support_])


def test_class_without_weight_is_absent():
    X, y = blobs(90, 2, 3)
    found, expected = SVC(class_weight={0: 0}).fit(X, y), SVC().fit(X[y > 0], y[y > 0])
    assert_allclose(found.decision_function(X), expected.decision_function(X), atol=1e-9)


def test_regression_without_support_vectors(backend):
    X = np.arange(8.0).reshape(4, 2)
    for kernel in "linear", "rbf":
        for rows in X, sparse.csr_array(X):
            model = SVR(kernel=kernel).fit(rows, [5, 5.1, 5.02, 5])
            assert model.support_vectors_.shape == (0, 2)
            assert_allclose(model.predict(rows), 5.05)


def test_probability_points_to_calibration():
    X, y = blobs(200, 2, 3)
    with pytest.raises(ValueError, match="CalibratedClassifierCV"):
        SVC(probability=True).fit(X, y)
    with pytest.warns(FutureWarning, match="deprecated"):
        SVC(probability=False).fit(X, y)
    calibrated = CalibratedClassifierCV(SVC(), ensemble=False).fit(X, y)
    assert_allclose(calibrated.predict_proba(X).sum(1), 1)
    assert calibrated.score(X, y) > 0.85


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("C", 0),
        ("C", np.nan),
        ("kernel", "cubic"),
        ("degree", -1),
        ("gamma", -1),
        ("gamma", "wide"),
        ("coef0", np.inf),
        ("tol", 0),
        ("cache_size", 0),
        ("max_iter", -2),
        ("shrinking", "yes"),
        ("class_weight", "even"),
        ("class_weight", {0: -1}),
        ("decision_function_shape", None),
        ("break_ties", 2),
        ("random_state", "seed"),
    ],
)
def test_bad_parameter_leaves_the_model_as_it_was(name, value):
    X, y = blobs(30, 2, 2)
    model = SVC().fit(X, y)
    before = model.dual_coef_
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(X[:, :1], y)
    assert (model.dual_coef_ is before, model.n_features_in_) == (True, 2)


@pytest.mark.parametrize(
    ("options", "X", "y", "weights", "message"),
    [
        ({}, [[0], [np.nan]], [0, 1], None, "NaN"),
        ({}, np.eye(3), np.arange(2), None, r"numbers of samples: \[3, 2\]"),
        ({}, [[0], [1]], [1, 1], None, "1 class"),
        ({}, [[0], [1]], [0.5, 1.5], None, "continuous"),
        ({}, [[0], [1]], [0, 1], [0, -1], "zero or negative weights"),
        ({}, [[0], [1]], [0, 1], [0, 1], "weights leave only 1 class"),
        ({}, [[1e200], [-1e200]], [0, 1], None, "overflows"),
        ({"kernel": "linear"}, [[1e200], [-1e200]], [0, 1], None, "overflows"),
        ({}, [[1e-158], [-1e-158]], [0, 1], None, "underflows"),
        ({"kernel": "precomputed"}, [[0], [1]], [0, 1], None, "square"),
        ({"kernel": lambda A, B: A}, [[0], [1]], [0, 1], None, "kernel matrix"),
    ],
)
def test_bad_input(options, X, y, weights, message, backend):
    with pytest.raises(ValueError, match=message):
        SVC(**options).fit(X, y, weights)


def test_overflow_outside_the_working_set(backend):
    X, y = curved(400, 2)
    X[123] = 1e120
    with pytest.raises(ValueError, match="overflows"):
        SVC(kernel="poly", gamma=1, cache_size=0.02).fit(X, y > 0)
    with pytest.raises(ValueError, match="overflows"):
        SVC(kernel="poly").fit(X[:99], y[:99] > 0).predict(X)


def test_input_is_unchanged_and_not_kept(backend, dtype):
    X, y = curved(100, 3)
    X = np.asfortranarray(X, dtype)
    for values in X, y:
        values.flags.writeable = False
    model = SVR().fit(X, y)
    assert model.support_vectors_.dtype == dtype
    assert not np.shares_memory(model.support_vectors_, X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_coef_is_read_only_and_linear_only():
    X, y = blobs(30, 2, 2)
    with pytest.raises(ValueError, match="read-only"):
        SVC(kernel="linear").fit(X, y).coef_[0, 0] = 0
    assert not hasattr(SVC().fit(X, y), "coef_")


@pytest.mark.parametrize("classes", [2, 5])
def test_cache_size_bounds_the_kernel_values(classes, backend):
    X, y = blobs(4000, 4, classes, spread=1)
    model = SVC(cache_size=1).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20 + X.nbytes + 32 * 8 * len(X)


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])
def test_one_copy_of_X_at_most(container, backend, rng):
    """Every row becomes a support vector."""
    X, y = rng.standard_normal((400, 5000)), rng.integers(2, size=400)
    X, size = container(X), X.nbytes * (1 if container is np.asfortranarray else 1.5)
    with fastml.config_context(n_threads=1):
        model = SVC(gamma="auto").fit(X[:20], y[:20])
        tracemalloc.start()
        model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.8 * size
    assert sparse.issparse(X) or model.support_vectors_.flags.c_contiguous


def test_weights_of_any_magnitude():
    X, y = blobs(300, 2, 2, spread=1)
    found = SVC(C=2.0**-1020).fit(X, y, np.full(300, 2.0**1020))
    assert_allclose(found.decision_function(X), SVC().fit(X, y).decision_function(X), atol=1e-2)


@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_"])
def test_damaged_sparse_state_is_refused(name):
    X, y = blobs(30, 2, 2)
    model = SVC().fit(sparse.csr_array(X), y)
    getattr(model, name).indices[-1] = 10**9
    with pytest.raises(ValueError, match="damaged"):
        model.predict(X)


def test_prediction_in_many_blocks(backend):
    X, y = blobs(300, 2, 60)
    model, rows = SVC().fit(X, y), np.tile(X, (5, 1))
    assert_array_equal(model.predict(rows), np.tile(model.predict(X), 5))
    assert_allclose(model.decision_function(rows)[-7:], model.decision_function(X[-7:]))


def test_decisions_of_zero_count_as_in_scikit_learn(backend):
    X, y = np.zeros((8, 1)), np.arange(8) % 4
    ours, theirs = (svc(kernel="linear").fit(X, y) for svc in (SVC, sklearn.svm.SVC))
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.decision_function(X), theirs.decision_function(X))


def test_cython_backend_does_without_numba():
    code = """
        import sys
        from fastml.svm import SVC
        print(SVC().fit([[0], [1]], [3, 4]).predict([[2]]), "numba" in sys.modules)
    """
    assert run_python(code, FASTML_BACKEND="cython") == "[4] False"


def test_verbose_shows_progress(capsys):
    SVC(verbose=1).fit(*blobs(50, 2, 3))
    assert "gap" in capsys.readouterr().err


def test_solvers_check_their_models():
    X, y = blobs(60, 2, 3)
    model = fit_svm(X, y)
    assert_array_equal(model.classes[svm_votes(model, X).winner], SVC().fit(X, y).predict(X))
    stored = fit_svm(X @ X.T, y, kernel=Kernel("precomputed"))
    for damaged, rows in [
        (model._replace(vectors=model.vectors[1:]), X),
        (model._replace(n_support=model.n_support + 1), X),
        (model._replace(dual_coef=model.dual_coef[:, 1:]), X),
        (model._replace(intercept=model.intercept[1:]), X),
        (model, X[:, :1]),
        (stored._replace(support=stored.support + 60), X @ X.T),
    ]:
        with pytest.raises(ValueError, match=r"agree|shape|columns"):
            svm_decision(damaged, rows)
    with pytest.raises(ValueError, match="regression"):
        svm_votes(fit_svr(X, y), X)


def test_ctrl_c(backend):
    """Working sets on all threads, Newton's method, and pairs in parallel."""
    delays = run_python(
        """
        import os, signal, threading, time
        import numpy as np
        from fastml._linalg.cholesky import factorise
        from fastml.svm import SVC

        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng = np.random.default_rng(0)
        # Compile every kernel first: for working sets, Newton's method and batches of pairs.
        for n, classes, size in (300, 2, 0.5), (100, 2, 200), (900, 4, 200):
            SVC(C=100, cache_size=size).fit(rng.normal(size=(n, 2)), np.arange(n) % classes)
        factorise(np.eye(1001))

        def interrupt():
            global sent
            sent = time.process_time()
            os.kill(os.getpid(), signal.SIGINT)

        for n, d, classes, C in (100_000, 50, 2, 1), (2000, 4, 2, 1e7), (30_000, 4, 30, 1e5):
            X, y = rng.normal(size=(n, d)), rng.integers(classes, size=n)
            threading.Timer(0.3, interrupt).start()
            try:
                SVC(C=C).fit(X, y)
            except KeyboardInterrupt:
                print(time.process_time() - sent)
        """,
        FASTML_BACKEND=backend,
        OMP_NUM_THREADS="2",
    )
    assert [float(delay) < 0.5 for delay in delays.split()] == [True] * 3
