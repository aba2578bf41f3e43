"""Neither the indices of a sparse matrix nor SciPy's memory of their order is trusted."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import _checks
from fastml.cluster import SpectralClustering
from fastml.linear_model import LinearRegression
from fastml.svm import SVC
from tests.base.inputs.test_labels import MODELS
from tests.base.inputs.test_tables import answer, problem

TAKE_SPARSE = [name for name in MODELS if MODELS[name].__sklearn_tags__().input_tags.sparse]


def stale(X, form):
    """Return X with each entry split in two and each line reversed, and marked as canonical."""
    lines = sparse.csr_array(X).asformat(form)
    order = np.concatenate([run[::-1] for run in np.split(np.arange(lines.nnz), lines.indptr[1:])])
    order = order.repeat(2)
    lines.data, lines.indices = lines.data[order] / 2, lines.indices[order]
    lines.indptr, lines.has_canonical_format = 2 * lines.indptr, True
    return lines


def damaged(X):
    """Yield copies of a sparse matrix that would make SciPy read or write out of bounds."""
    for form in "csr", "csc", "bsr":
        for field, place, value in ("indices", 0, 10**9), ("indices", 0, -7), ("indptr", 1, 10**9):
            copy = X.asformat(form).copy()
            getattr(copy, field)[place] = value
            yield copy
    copy = X.tocsr(copy=True)
    copy.indptr[1:-1], copy.indptr[-1] = 10**9, 0
    if len(copy.indptr) > 2:
        yield copy
    copy = X.tocoo(copy=True)
    copy.coords[0][0] = 10**9
    yield copy


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("name", TAKE_SPARSE)
def test_a_stale_flag_changes_no_result(name, form):
    model, X, y = problem(name)
    X, rows = X * (X > 3), stale(X * (X > 3), form)
    clean, before = sparse.csr_array(X).asformat(form), pickle.dumps(rows)
    wanted = answer(model.fit(clean, y), clean)
    found = answer(model.fit(rows, y), rows)
    assert_allclose(_checks.dense("X", found), _checks.dense("X", wanted), atol=1e-6)
    assert pickle.dumps(rows) == before


@pytest.mark.parametrize("name", TAKE_SPARSE)
def test_damaged_rows_are_refused(name):
    model, X, y = problem(name)
    model.fit(sparse.csr_array(X), y)
    for kind in float, int:
        for rows in damaged(sparse.csr_array(X.astype(kind))):
            with pytest.raises(ValueError, match="damaged"):
                model.fit(rows, y)
            if name != "SpectralClustering":
                with pytest.raises(ValueError, match="damaged"):
                    answer(model, rows)


@pytest.mark.parametrize("name", TAKE_SPARSE)
def test_a_damaged_matrix_in_a_model_is_refused(name):
    model, X, y = problem(name)
    rows = sparse.csr_array(X)
    model.fit(rows, y)
    for key, matrix in list(vars(model).items()):
        for copy in damaged(matrix) if sparse.issparse(matrix) else ():
            setattr(model, key, copy)
            with pytest.raises(ValueError, match="damaged"):
                pickle.loads(pickle.dumps(model))
            with pytest.raises(ValueError, match="damaged"):
                answer(model, rows)
        setattr(model, key, matrix)


def test_coefficients_that_were_set_by_hand_are_checked():
    model = LinearRegression().fit(np.eye(3), np.eye(3))
    for coef in damaged(sparse.csr_array(model.coef_)):
        model.coef_ = coef
        with pytest.raises(ValueError, match="coef_ is damaged"):
            model.predict(np.eye(3))


def test_the_result_of_a_callable_kernel_is_checked():
    for K in damaged(sparse.csr_array(np.eye(4))):
        with pytest.raises(ValueError, match="kernel matrix is damaged"):
            SVC(kernel=lambda A, B, K=K: K).fit(np.eye(4), [0, 0, 1, 1])


def test_a_kernel_of_scikit_learn_gets_summed_entries(rng):
    X, model = rng.random((20, 3)), SpectralClustering(2, affinity="cosine", random_state=0)
    assert_allclose(model.fit(stale(X, "csr")).affinity_matrix_, model.fit(X).affinity_matrix_)


def test_canonical_rows_are_not_copied():
    X = sparse.csr_array([[0, 0, 0], [0, 1, 2], [0, 0, 0], [3, 0, 4], [0, 0, 0.0]])
    assert _checks.canonical("X", X) is X
    assert_array_equal(_checks.canonical("X", stale(X.toarray(), "csr")).indices, X.indices)
