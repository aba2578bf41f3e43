import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.naive_bayes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import config_context
from fastml.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from tests.support.helpers import EPOCH, blobs

KINDS = [GaussianNB, MultinomialNB, BernoulliNB]
ANSWERS = "predict_proba", "predict_log_proba", "predict_joint_log_proba"
each_kind = pytest.mark.parametrize("kind", KINDS)


def counts(n=300, d=11, k=3, dtype=np.float64):
    rng = np.random.default_rng(0)
    y = rng.integers(k, size=n)
    return rng.poisson(2 * rng.random((k, d))[y] + 0.2).astype(dtype), y


def assert_same_model(found, expected, rtol=1e-10):
    assert_array_equal(found.classes_, expected.classes_)
    for name, value in vars(expected).items():
        if name.endswith("_") and name not in ("classes_", "epsilon_"):
            assert_allclose(getattr(found, name), value, rtol=rtol, err_msg=name)


@parametrize_with_checks([kind() for kind in KINDS])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.bounds)])
@pytest.mark.parametrize("d", [1, 8, 19])
@pytest.mark.parametrize(
    ("model", "form"),
    [
        (GaussianNB(var_smoothing=0), np.asarray),
        (GaussianNB(var_smoothing=0, priors=[0.2, 0.7, 0.1]), np.asfortranarray),
        (MultinomialNB(), np.asfortranarray),
        (MultinomialNB(alpha=0.1, fit_prior=False), sparse.csr_array),
        (BernoulliNB(binarize=1, class_prior=[0.2, 0.7, 0.1]), np.asarray),
        (BernoulliNB(alpha=3), sparse.csc_matrix),
    ],
    ids=lambda part: getattr(part, "__name__", type(part).__name__),
)
def test_agrees_with_scikit_learn(backend, model, form, d, dtype, rng):
    (X, y), weights = counts(d=d), rng.random(300)
    theirs = getattr(sklearn.naive_bayes, type(model).__name__)(**model.get_params())
    ours = clone(model).fit(form(X.astype(dtype)), y, weights)
    assert_same_model(ours, theirs.fit(X, y, weights))
    for answer in ANSWERS:
        found = getattr(ours, answer)(form(X.astype(dtype)))
        assert_allclose(found, getattr(theirs, answer)(X), rtol=1e-9, atol=1e-12)
    assert_array_equal(ours.predict(form(X.astype(dtype))), theirs.predict(X))


@each_kind
@given(cuts=st.sets(st.integers(1, 299), max_size=6), by_class=st.booleans())
def test_batches_give_the_model_of_one_fit(kind, cuts, by_class):
    X, y = counts()
    y, weights = np.array(["b", "ab", "c"])[y], np.linspace(0.5, 2, len(y))
    order = y.argsort() if by_class else np.arange(len(y))
    stream, whole = kind(), kind().fit(X, y, weights)
    for rows in np.split(order, sorted(cuts)):
        stream.partial_fit(X[rows], y[rows], ["c", "b", "ab"], weights[rows])
        assert stream.predict_proba(X[:5]).sum(1) == pytest.approx(1)
    assert_same_model(stream, whole)


@each_kind
def test_a_weight_counts_as_copies(kind, rng):
    (X, y), copies = counts(), rng.integers(4, size=300)[::-1]
    X[copies == 0] = 1e100
    repeated = kind().fit(X.repeat(copies, 0), y.repeat(copies))
    assert_same_model(kind().fit(X, y, copies), repeated)


@each_kind
def test_blocks_with_classes_of_their_own_give_the_same_bits_on_any_threads(backend, kind):
    X, y = counts(3000, 300, 7)
    X, y = X[y.argsort()], np.sort(y)
    X.flags.writeable = False
    answers = []
    for n_threads in 1, 2, 5:
        with config_context(n_threads=n_threads):
            answers.append(kind().fit(X, y).predict_log_proba(X))
    assert_array_equal(answers[1:], answers[:2])
    expected = getattr(sklearn.naive_bayes, kind.__name__)().fit(X, y).predict_log_proba(X)
    assert_allclose(answers[0], expected, rtol=1e-6, atol=1e-9)


def test_no_unit_origin_or_constant_column_changes_a_gaussian_prediction():
    X, y = blobs(500, 3, 3, spread=1)
    X[y == 0, 2] = 0.5  # only smoothing gives this class a density
    moved = np.c_[X * [1e-100, 1, 1e100] + [0, EPOCH, 0], np.full(len(X), 0.1)]
    model = GaussianNB(var_smoothing=1e-3).fit(moved, y)
    moved[:, 3] = 7
    expected = GaussianNB(var_smoothing=1e-3).fit(X, y).predict_proba(X)
    assert_allclose(model.predict_proba(moved), expected, atol=1e-5)
    assert_allclose(model.epsilon_, [*1e-3 * moved[:, :3].var(0), 0], rtol=1e-6)


def test_a_gaussian_class_without_rows_is_never_predicted():
    X, y = blobs(60, 2, 2)
    model = GaussianNB(priors=[0.1, 0.1, 0.8], var_smoothing=1).partial_fit(X, y, [0, 1, 2])
    assert not model.predict_proba(np.zeros((1, 2)))[:, 2].any()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_without_smoothing_a_class_is_ruled_out_only_by_what_it_never_had(backend, form):
    X, y = form([[1.0, 1, 0], [1, 0, 0], [0, 1, 1], [1, 1, 0]]), [0, 0, 1, 1]
    new = form([[1.0, 1, 0], [1, 0, 0], [0, 1, 0]])
    bernoulli = BernoulliNB(alpha=0).fit(X, y)
    assert_allclose(bernoulli.predict_proba(new), [[2 / 3, 1 / 3], [1, 0], [0, 1]])
    with pytest.raises(ValueError, match="impossible in every class"):
        bernoulli.predict(form([[0.0, 0, 0]]))
    found = MultinomialNB(alpha=0).fit(X, y).predict_proba(form([[2.0, 0, 0], [1, 0, 1]]))
    assert_allclose(found, [[64 / 73, 9 / 73], [0, 1]])


def test_a_tiny_alpha_is_not_lost_beside_large_counts():
    model = BernoulliNB(alpha=1e-12).fit([[1.0], [1]], [0, 1], [1e9, 3e9])
    assert_allclose(model.predict_proba([[0.0]]), [[0.5, 0.5]])


def test_alpha_may_be_an_array_and_is_raised_unless_forced():
    (X, y), alpha = counts(), np.arange(11.0)
    with pytest.warns(UserWarning, match="alpha is raised"):
        ours = MultinomialNB(alpha=alpha, force_alpha=False).fit(X, y)
    assert_same_model(ours, sklearn.naive_bayes.MultinomialNB(alpha=alpha.clip(1e-10)).fit(X, y))


def test_a_float32_value_is_not_above_the_threshold_that_it_was_rounded_from(backend):
    model = BernoulliNB(binarize=0.1).fit(np.float32([[0.1], [0.2]]), [0, 1])
    assert_array_equal(model.feature_count_, [[0], [1]])


@each_kind
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names(kind, frame):
    X, y = counts(d=2)
    table = frame({"a": X[:, 0], "b": X[:, 1], "y": np.array(["no", "yes", "maybe"])[y]})
    model = kind().fit(table[["a", "b"]], table["y"])
    assert list(model.feature_names_in_) == ["a", "b"]
    expected = kind().fit(X, np.array(table["y"])).predict(X)
    assert_array_equal(model.predict(table[["a", "b"]]), expected)


@pytest.mark.parametrize(
    ("model", "factor", "message"),
    [
        (GaussianNB(priors=[0.5, 0.5]), 1, "Number of priors"),
        (GaussianNB(priors=[0.5, 0.5, 0.5]), 1, "sum of the priors"),
        (GaussianNB(priors=[-1, 1, 1]), 1, "non-negative"),
        (GaussianNB(var_smoothing=-1), 1, "var_smoothing"),
        (GaussianNB(), 1e200, "too large"),
        (GaussianNB(), 1e-200, "too small"),
        (MultinomialNB(), -1, "Negative values"),
        (MultinomialNB(), 1e307, "too large"),
        (MultinomialNB(alpha=[1, 2]), 1, "alpha must have shape"),
        (MultinomialNB(alpha=-np.ones(11)), 1, "at least 0"),
        (BernoulliNB(binarize=None), 1, "between 0 and 1"),
        (BernoulliNB(binarize=-1), 1, "binarize"),
    ],
)
def test_a_bad_fit_is_refused_and_changes_nothing(model, factor, message):
    X, y = counts()
    with pytest.raises(ValueError, match=message):
        model.fit(X * factor, y)
    assert vars(model).keys() == model.get_params().keys()


@each_kind
def test_a_bad_batch_is_refused_and_changes_nothing(kind):
    X, y = counts()
    with pytest.raises(ValueError, match="needs all the classes"):
        kind().partial_fit(X, y)
    model = kind().fit(X, y)
    for labels, classes, message in [
        (y + 1, None, r"\[3\] in y"),
        (y.astype(str), None, "not among"),
        (y, [0, 1, 2, 3], "not the same"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(X, labels, classes)
    assert_same_model(model, kind().fit(X, y), rtol=0)


def test_a_gaussian_without_a_density_says_so():
    X, y = [[0.0], [0], [1], [2]], [0, 0, 1, 1]
    with pytest.raises(ValueError, match="Column 0 has no variance"):
        GaussianNB(var_smoothing=0).fit(X, y).predict(X)
    with pytest.raises(ValueError, match="impossible in every class"):
        GaussianNB().fit(X, y).predict([[1e200]])


@each_kind
@pytest.mark.parametrize("damage", [lambda a: a[..., 1:], lambda a: a * np.nan, lambda a: None])
def test_damaged_state_is_refused_on_loading(kind, damage):
    X, y = counts()
    for name, value in vars(kind().fit(X, y)).items():
        if isinstance(value, np.ndarray):
            model = kind().fit(X, y)
            setattr(model, name, damage(value))
            with pytest.raises(ValueError, match="damaged"):
                pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(
    ("kind", "name"),
    [(GaussianNB, "theta_"), (GaussianNB, "var_"), (MultinomialNB, "feature_log_prob_")],
)
def test_edited_state_reaches_no_kernel(kind, name):
    X, y = counts()
    model = kind().fit(X, y)
    setattr(model, name, getattr(model, name)[:, 1:])
    with pytest.raises(ValueError, match=r"shape|columns"):
        model.predict(X)
