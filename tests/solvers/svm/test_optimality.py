"""Every route through the solver ends at the optimum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml.reference import svm as reference
from fastml.solvers.svm import class_pairs, training
from fastml.svm import SVC, SVR
from tests.support.helpers import EPOCH, blobs
from tests.support.svm import assert_optimal, curved, dense

pytestmark = pytest.mark.usefixtures("backend")

KERNELS = ["linear", "poly", "rbf", "sigmoid"]
SMALL_CACHE = 0.1  # megabytes, in which the kernel matrix of 72 rows fits


def wide_sparse(n, d, per_row, rng):
    rows, columns = np.repeat(np.arange(n), per_row), rng.integers(d, size=n * per_row)
    X = sparse.csr_array((rng.random(n * per_row), (rows, columns)), (n, d))
    return X, X @ rng.standard_normal(d) > 0


@pytest.mark.bounds
@pytest.mark.parametrize("cache_size", [200, SMALL_CACHE])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", KERNELS)
def test_certificate(kernel, container, cache_size):
    X, y = curved(301, 9)
    X[abs(X) < 0.5] = 0
    options = {"kernel": kernel, "coef0": 0.5, "cache_size": cache_size}
    for model, target in (SVC(**options), np.digitize(y, [-0.5, 0.5])), (SVR(**options), y):
        assert_optimal(model.fit(container(X), target), X, target)


@pytest.mark.parametrize("cache_size", [200, SMALL_CACHE])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_matches_reference(kernel, cache_size, dtype):
    X, y = curved(150, 4)
    X, signs = X.astype(dtype), np.sign(y)
    K = reference.kernel_matrix(X, X, kernel, 0.2)
    options = {"kernel": kernel, "gamma": 0.2, "tol": 1e-7, "cache_size": cache_size}
    coef, intercept = reference.fit_svm(K, signs, 1.0, 1e-7)
    found = SVC(**options).fit(X, signs).decision_function(X)
    assert_allclose(found, K @ coef + intercept, atol=1e-5)
    coef, intercept = reference.fit_svr(K, y, 1.0, 0.1, 1e-7)
    assert_allclose(SVR(**options).fit(X, y).predict(X), K @ coef + intercept, atol=1e-5)


@given(
    n=st.integers(2, 140),
    d=st.integers(1, 20),
    kernel=st.sampled_from(KERNELS),
    C=st.sampled_from([0.01, 1, 100]),
    cache_size=st.sampled_from([0.02, 200]),
    seed=st.integers(0, 1000),
)
def test_any_shape_and_weights(n, d, kernel, C, cache_size, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(-2, 3, (n, d)).astype(float), rng.standard_normal(n)
    labels, weights = np.arange(n) % 3, np.r_[1, 2, rng.integers(3, size=n - 2)]
    options = {"kernel": kernel, "C": C, "cache_size": cache_size}
    assert_optimal(SVC(**options).fit(X, labels, weights), X, labels, weights)
    assert_optimal(SVR(**options).fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("n", [300, 2500])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_large_C_with_contradicting_duplicates(kernel, n):
    X, y = curved(n, 3)
    X, labels = np.r_[X, X[:50]], np.r_[y > 0, y[:50] <= 0]
    assert_optimal(SVC(kernel=kernel, C=1e4).fit(X, labels), X, labels)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_linear_kernel_on_many_rows_needs_few_steps(container, rng):
    """Newton's method on the weights comes first. SMO alone takes millions of steps."""
    X, y = curved(5000, 7)
    X, weights = X * [100, 1, 1, 0, 0.01, 1, 1], rng.integers(3, size=5000)
    for model, target in (SVC(kernel="linear"), y > 0), (SVR(kernel="linear"), y):
        assert_optimal(model.fit(container(X), target, weights), X, target, weights)
        assert model.n_iter_ < 50_000


@pytest.mark.parametrize("route", ["dual", "primal", "late_primal"])
def test_each_route_of_a_linear_kernel(route, monkeypatch):
    monkeypatch.setattr(training, "choose_route", lambda *_: route)
    X, y = curved(800, 5)
    for model, target in (SVC(kernel="linear"), y > 0), (SVR(kernel="linear"), y):
        assert_optimal(model.fit(X, target), X, target)


def test_linear_kernel_on_long_rows_of_mixed_units(rng):
    """With too few rows a column for an early primal start, SMO alone takes millions of steps."""
    X = rng.standard_normal((500, 100))
    y = X[:, :10].sum(1) + rng.standard_normal(500) > 0
    X *= 10.0 ** rng.integers(3, size=100)
    model = SVC(kernel="linear", cache_size=0.8).fit(X, y)
    assert_optimal(model, X, y)
    assert model.n_iter_ < 20_000


@pytest.mark.parametrize("route", ["batched", "one_by_one"])
def test_each_route_of_small_pairs(route, monkeypatch):
    monkeypatch.setattr(class_pairs, "choose_route", lambda *_: route)
    X, y = blobs(150, 3, 5, spread=1)
    assert_optimal(SVC().fit(X, y), X, y)


@pytest.mark.parametrize(("n", "distance"), [(1200, 8), (1200, 4), (4000, 8), (4000, 4.5)])
def test_linear_kernel_with_few_support_vectors(n, distance, rng):
    """SMO alone finishes in its first round or its second, with or without working sets."""
    X, y = rng.standard_normal((n, 20)), np.arange(n) % 2
    X[:, 0] += distance * y
    assert_optimal(SVC(kernel="linear").fit(X, y), X, y)


@pytest.mark.bounds
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_many_small_classes(kernel):
    """They are solved in a batch, but for the two that overlap: a large C makes those hard."""
    X, y = blobs(400, 3, 9, spread=6)
    y[(y == 0) & (np.arange(400) % 2 == 0)], y[0] = 9, 10
    model = SVC(kernel=kernel, C=1e5, decision_function_shape="ovo").fit(X + 50, y)
    assert_optimal(model, X, y)
    stored = SVC(kernel="precomputed", C=1e5, decision_function_shape="ovo")
    K = reference.kernel_matrix(X, X, kernel, model._gamma)
    expected = stored.fit(K, y).decision_function(K)
    assert_allclose(model.decision_function(X + 50), expected, rtol=0.02, atol=0.05)


@pytest.mark.bounds
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("form", ["sparse", "long", "many pairs", "one large class"])
def test_small_pairs_of_any_table(form, kernel, rng):
    """The batch uses the whole kernel matrix for the first three, and skips the large class."""
    X, y = wide_sparse(150, 5000, 30, rng)[0], rng.integers(5, size=150)
    if form == "long":
        X = X[:, :2000].toarray()
    elif form == "many pairs":
        X, y = rng.normal(size=(150, 200)), np.arange(150) % 15
    elif form == "one large class":
        X, y = blobs(600, 3, 6, spread=1)
        y[:420] = 2
    weights = rng.integers(3, size=len(y)) + (y == 2)
    model = SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y, weights)
    assert_optimal(model, X, y, weights)
    K = reference.kernel_matrix(dense(X), dense(X), kernel, model._gamma)
    stored = SVC(kernel="precomputed", decision_function_shape="ovo").fit(K, y, weights)
    assert_allclose(model.decision_function(X), stored.decision_function(K), atol=0.05)


def test_sparse_offsets_in_many_blocks():
    """Only the columns with an offset are shifted, and some of their values are missing."""
    X, y = curved(1500, 120)
    X[abs(X) < 0.2] = 0
    X[:, 1::2] += 30 * (X[:, 1::2] != 0)
    model = SVC(gamma=1e-4).fit(sparse.csr_array(X), y > 0)
    assert_optimal(model, X, y > 0)


def test_columns_of_very_different_units():
    X, y = curved(400, 4)
    X *= [1e3, 1e-2, 30, 1]
    assert_optimal(SVC(kernel="linear", C=100).fit(X, y > 0), X, y > 0)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n", [300, 3000])
def test_units_beyond_the_dual_still_give_the_best_plane(n, container):
    """A column's weight costs next to nothing from a unit of 100 on, so the two models agree."""
    X, y = curved(n, 3)
    near, far = X * [1, 100, 1], container(X * [1, 1e8, 1])
    for model, target, method in [
        (SVC(kernel="linear"), y > 0, "decision_function"),
        (SVR(kernel="linear"), y, "predict"),
    ]:
        expected = getattr(model.fit(near, target), method)(near)
        with pytest.warns(ConvergenceWarning, match="out of reach"):
            model.fit(far, target)
        assert_allclose(getattr(model, method)(far), expected, atol=0.03)
        assert model.n_iter_ < 2_000_000


@pytest.mark.parametrize("cache_size", [200, SMALL_CACHE])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_offsets_change_nothing(kernel, container, cache_size):
    X, y = curved(200, 3)
    X, y = np.round(X * 64) / 64, np.round(y * 64) / 64
    far = container(X + [EPOCH, 0, -EPOCH])
    options = {"kernel": kernel, "gamma": 0.5, "C": 10, "cache_size": cache_size}
    model = SVC(**options).fit(far, y > 0)
    assert_optimal(model, X, y > 0)
    near = SVC(**options).fit(X, y > 0)
    assert_allclose(model.decision_function(far), near.decision_function(X), atol=1e-2)
    model = SVR(**options).fit(far, y + EPOCH)
    assert_optimal(model, X, y)
    assert_allclose(model.predict(far) - EPOCH, SVR(**options).fit(X, y).predict(X), atol=1e-2)


@pytest.mark.bounds
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_two_distant_sites(container):
    """No origin is near both, so distances must come from differences."""
    X, y = curved(200, 2)
    X[::3] += 1e7
    X[1::3, 0] = 0
    model = SVC(gamma=1, cache_size=SMALL_CACHE).fit(container(X), y > 0)
    assert_optimal(model, X, y > 0)
    expected = reference.kernel_matrix(X, X[model.support_], "rbf") @ model.dual_coef_.T
    assert_allclose(model.decision_function(container(X)), expected[:, 0] + model.intercept_)


@pytest.mark.bounds
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("d", "per_row"), [(9000, 150), (30_000, 3)], ids=["long", "hollow"])
def test_wide_sparse_rows(kernel, d, per_row, rng):
    X, y = wide_sparse(130, d, per_row, rng)
    model = SVC(kernel=kernel, cache_size=SMALL_CACHE).fit(X[:100], y[:100])
    assert_optimal(model, X[:100], y[:100])
    K = reference.kernel_matrix(X.toarray(), X[model.support_].toarray(), kernel, model._gamma)
    assert_allclose(
        model.decision_function(X), K @ model.dual_coef_.toarray()[0] + model.intercept_
    )


def test_width_beyond_32_bits():
    X = sparse.csr_array(([1.0, 1, 1, 1], [5, 5, 2**33, 2**33], range(5)), (4, 2**34))
    for kernel in "linear", "rbf":
        assert_array_equal(SVC(kernel=kernel).fit(X, [0, 0, 1, 1]).predict(X), [0, 0, 1, 1])


def test_indicator_columns(rng, dtype):
    """A large dense table that is mostly one value a column is compressed."""
    codes = rng.integers(8, size=(4200, 3))
    X = (3 + 2 * np.eye(8)[codes].reshape(-1, 24)).astype(dtype)
    y = codes.sum(1) + rng.standard_normal(4200) > 10
    for kernel in "linear", "rbf":
        model = SVC(kernel=kernel).fit(X, y)
        assert_optimal(model, X, y)
        assert model.score(X, y) > 0.85


def test_many_columns():
    X, y = curved(120, 5000)
    assert_optimal(SVC().fit(X, y > 0), X, y > 0)


@pytest.mark.parametrize(("n", "classes"), [(5000, 2), (900, 6)])
def test_same_bits_on_any_threads(n, classes):
    X, y = blobs(n, 10, classes, spread=0.5)
    results = set()
    for n_threads in 1, 2, 5:
        with fastml.config_context(n_threads=n_threads):
            model = SVC().fit(X, y)
            results.add(model.dual_coef_.tobytes() + model.decision_function(X).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("cache_size", [200, SMALL_CACHE])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_hard_margin(unit, cache_size):
    X, _ = curved(300, 3)
    labels = X[:, 0] > 0
    X[:, 0] += np.where(labels, 1e-3, -1e-3)
    model = SVC(kernel="linear", C=np.inf, cache_size=cache_size).fit(X * unit, labels)
    assert_optimal(model, X * unit, labels)
    margins = np.where(labels, 1, -1) * model.decision_function(X * unit)
    assert margins.min() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("n", [40, 3000])
@pytest.mark.parametrize("kernel", KERNELS)
def test_hard_margin_of_inseparable_classes(kernel, n):
    X, y = curved(n, 2, noise=1)
    if kernel == "rbf":  # it separates any distinct rows
        X[0], y[0] = X[1], -y[1]
    with pytest.raises(ValueError, match="cannot be separated"):
        SVC(kernel=kernel, C=np.inf).fit(X, y > 0)


def test_hard_margin_when_every_working_set_is_separable(rng):
    X, y = rng.standard_normal((600, 80)), rng.integers(2, size=600)
    with pytest.raises(ValueError, match="cannot be separated"):
        SVC(kernel="linear", C=np.inf, cache_size=SMALL_CACHE, max_iter=50_000).fit(X, y)


def test_hard_margin_of_one_repeated_point():
    with pytest.raises(ValueError, match="cannot be separated"):
        SVC(kernel="linear", C=np.inf).fit(np.zeros((4, 2)), [0, 1, 0, 1])


def test_hard_tube():
    X, y = curved(60, 5)
    assert abs(SVR(C=np.inf).fit(X, y).predict(X) - y).max() <= 0.1 + 1e-3
    with pytest.raises(ValueError, match="within epsilon of every target"):
        SVR(kernel="linear", C=np.inf).fit(X, y)


@pytest.mark.parametrize("cache_size", [200, SMALL_CACHE])
def test_max_iter_warns(cache_size):
    X, y = curved(300, 3)
    with pytest.warns(ConvergenceWarning, match="max_iter=70"):
        model = SVC(max_iter=70, cache_size=cache_size).fit(X, y > 0)
    assert (model.n_iter_, model.fit_status_) == ([70], 1)


@pytest.mark.parametrize("cache_size", [200, SMALL_CACHE])
def test_tolerance_below_rounding_ends_with_a_warning(cache_size):
    X, y = curved(150, 3)
    with pytest.warns(ConvergenceWarning, match="out of reach"):
        model = SVC(tol=1e-300, cache_size=cache_size).fit(X, y > 0)
    assert_optimal(model.set_params(tol=1e-11), X, y > 0)


def test_gap_that_is_small_only_by_rounding_ends_with_a_warning(rng):
    """Each row has both labels, so every residual is a sum of 100 terms of about 1e12."""
    X, y = rng.standard_normal((50, 1)).repeat(2, 0), np.arange(100) % 2
    with pytest.warns(ConvergenceWarning, match="out of reach"):
        SVC(C=1e12, gamma=1e-3).fit(X, y)
    assert SVC(C=1e9, gamma=1e-3).fit(X, y).fit_status_ == 0
