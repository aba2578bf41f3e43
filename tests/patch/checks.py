"""Compare a call under the patch with scikit-learn's own."""

import pickle
import warnings
from contextlib import contextmanager

import numpy as np
from scipy import sparse
from sklearn.base import clone

import fastml
from fastml._patch import report

ANSWERS = "predict predict_proba predict_log_proba decision_function transform score_samples"
# These count a solver's steps, or measure where it stopped.
OF_THE_SOLVER = {"n_iter_", "dual_gap_", "lower_bounds_", "loss_curve_"}


@contextmanager
def ran(names=None):
    """Patch, and give the calls by their name and their reason to run on scikit-learn, or None."""
    fastml.patch_sklearn(names)
    try:
        with report.counting() as totals:
            yield totals
    finally:
        fastml.unpatch_sklearn()


def reasons(calls, label):
    return {reason for name, reason in calls if name == label}


def assert_close(ours, theirs, name, tol):
    assert type(ours) is type(theirs) or np.isscalar(theirs), name
    if isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), name
        for a, b in zip(ours, theirs, strict=True):
            assert_close(a, b, name, tol)
    elif sparse.issparse(theirs):
        assert_close(ours.toarray(), theirs.toarray(), name, tol)
    elif isinstance(theirs, np.ndarray | np.generic | int | float):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (name, ours, theirs)
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, tol, tol * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=name)


def answers(model, X):
    return {name: getattr(model, name)(X) for name in ANSWERS.split() if hasattr(model, name)}


def check_same(model, X, y=None, *, tol=1e-5, skip=(), **options):
    """Assert that fastml fits the model, with scikit-learn's state, answers and warnings."""
    with warnings.catch_warnings(record=True, action="always") as expected:
        theirs = clone(model).fit(X, y, **options)
        wanted = answers(theirs, X)
    with ran() as calls, warnings.catch_warnings(record=True, action="always") as given:
        patched = clone(model).fit(X, y, **options)
        found = answers(patched, X)
    assert reasons(calls, f"{type(model).__name__}.fit") == {None}
    assert {each.category for each in given} == {each.category for each in expected}
    assert vars(patched).keys() == vars(theirs).keys()
    assert b"fastml" not in pickle.dumps(patched)
    for name in vars(theirs).keys() - OF_THE_SOLVER - set(skip):
        if name.endswith("_") and not name.startswith("_"):
            assert_close(getattr(patched, name), getattr(theirs, name), name, tol)
    with warnings.catch_warnings(action="ignore"):
        unpatched = answers(patched, X)
    for name in wanted.keys() - set(skip):
        assert_close(found[name], wanted[name], name, tol)
        assert_close(unpatched[name], found[name], f"{name} without the patch", tol)
    return patched
