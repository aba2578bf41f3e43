"""No fit or prediction keeps the user's arrays alive in a reference cycle."""

import gc
import weakref

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from fastml import config_context
from tests.stored import zoo

OF_TABLES = [
    name
    for name, kind in zoo.ESTIMATORS.items()
    if kind.__module__ not in ("fastml.rl", "fastml.feature_extraction.text")
]
OTHER_ROUTES = [
    ("SVC", {"kernel": "linear"}),
    ("SVR", {"kernel": "linear"}),
    ("MLPClassifier", {"solver": "lbfgs", "max_iter": 5}),
    ("Lasso", {"alpha": 1e-3}),
    ("KNeighborsRegressor", {"metric": "cosine"}),
    ("CurveRegressor", {"model": "gaussian"}),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(("name", "options"), [(name, {}) for name in OF_TABLES] + OTHER_ROUTES)
def test_the_rows_die_with_the_model(name, options, is_sparse, rng):
    model = zoo.ESTIMATORS[name](**zoo.PARAMETERS.get(name, {}) | options)
    model.set_params(**{key: zoo.SMALL[key] for key in zoo.SMALL.keys() & model.get_params()})
    tags = model.__sklearn_tags__()
    n, d = 3000 if "SV" in name else 600, 1 if type(model).__module__ == "fastml.curves" else 12
    X = rng.random((n, d))
    y = X[:, 0] + rng.normal(size=n)
    y = np.abs(y) if tags.target_tags.positive_only else y
    y = (y > 0.5).astype(np.int64) if "Select" in name or tags.estimator_type == "classifier" else y
    if is_sparse and tags.input_tags.sparse:
        X = sparse.csr_array(X)
    zoo.answers(clone(model).fit(X.copy(), y.copy()), X.copy())  # Numba's loading leaves cycles
    held = [weakref.ref(each) for each in (X, y, X.data if sparse.issparse(X) else X)]
    gc.collect(0)
    gc.disable()
    try:
        with config_context(n_threads=1):  # a pool thread may hold its last task for a moment
            zoo.answers(model.fit(X, y), X)
        del model, X, y
        assert [ref() is None for ref in held] == [True] * 3
    finally:
        gc.enable()
