"""Compares a converted model with the one it came from, and with a real fit of its own class."""

import pickle
import warnings

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml import from_sklearn, to_sklearn

METHODS = "predict", "predict_proba", "decision_function", "transform", "kneighbors", "apply"
METHODS += "score_samples", "get_feature_names_out"
ATTRIBUTES = "labels_", "coef_", "feature_importances_", "classes_", "n_support_"


def form(value):
    """Return the type of a value, with that of its entries and its number of axes."""
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        return type(value), value.dtype, value.ndim
    if isinstance(value, list):
        return [form(entry) for entry in value[:1]]
    if type(value).__module__.startswith("sklearn.") and hasattr(value, "__dict__"):
        return type(value), {name: form(part) for name, part in vars(value).items()}
    return type(value)


def assert_close(a, b, tolerance):
    if isinstance(a, list | tuple):
        for own, other in zip(a, b, strict=True):
            assert_close(own, other, tolerance)
        return
    a, b = (each.toarray() if sparse.issparse(each) else np.asarray(each) for each in (a, b))
    assert a.shape == b.shape
    if a.dtype.kind == "f":
        assert_allclose(a, b, rtol=tolerance, atol=tolerance)
    else:
        assert_array_equal(a, b)


def assert_same_answers(a, b, X, tolerance=1e-9):
    """Compare every answer and telling attribute that both models have."""
    names = [name for name in METHODS + ATTRIBUTES if hasattr(a, name) and hasattr(b, name)]
    if not hasattr(a, "transform"):  # a pipeline has the method even then
        names = [name for name in names if name != "get_feature_names_out"]
    if sparse.issparse(X):  # scikit-learn's PCA takes no sparse rows there
        names = [name for name in names if name != "score_samples"]
    assert names
    for name in names:
        own, other = getattr(a, name), getattr(b, name)
        if name in METHODS:
            arguments = () if name == "get_feature_names_out" else (X,)
            own, other = own(*arguments), other(*arguments)
        assert_close(own, other, tolerance)


def fitted(model, X, y=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return clone(model).fit(X, y, **options)


def check_both_ways(model, X, y=None, *, queries=None, tolerance=1e-9, unlike=(), **options):
    """Fit fastml's model and its counterpart, convert each, and return the two conversions.

    `unlike` names the attributes whose form may differ from that of scikit-learn's own fit.
    """
    queries = X if queries is None else queries
    ours, theirs = fitted(model, X, y, **options), fitted(to_sklearn(model), X, y, **options)
    before = pickle.dumps(ours), pickle.dumps(theirs)
    exported, imported = to_sklearn(ours), from_sklearn(theirs)
    assert (pickle.dumps(ours), pickle.dumps(theirs)) == before
    assert (type(exported), type(imported)) == (type(theirs), type(ours))

    made, real = (
        {name: form(value) for name, value in vars(each).items() if name not in unlike}
        for each in (exported, theirs)
    )
    differing = {name for name in {*made, *real} if made.get(name) != real.get(name)}
    if made.get("rank_") is int and real.get("rank_") is np.int64:  # as SciPy 1.18 returns it
        differing.remove("rank_")
    assert not differing, {name: (made.get(name), real.get(name)) for name in differing}
    assert b"fastml" not in pickle.dumps(exported)

    assert_same_answers(ours, exported, queries, tolerance)
    assert_same_answers(ours, from_sklearn(exported), queries, tolerance)
    assert_same_answers(theirs, imported, queries, tolerance)
    assert_same_answers(theirs, pickle.loads(pickle.dumps(imported)), queries, tolerance)
    assert_same_answers(theirs, to_sklearn(imported), queries, tolerance)
    return exported, imported
