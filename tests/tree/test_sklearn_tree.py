"""Trees in scikit-learn's private layout, which any release may change."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.tree import _tree, export_text

from fastml._layouts.tree import NODE
from fastml._sklearn import private
from fastml.ensemble import RandomForestClassifier, RandomForestRegressor
from fastml.solvers.tree.predict import checked_nodes
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.support.helpers import blobs

X, y = blobs(200, 3, 3, spread=1)
X[::7, 0] = np.nan
KINDS = DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, RandomForestRegressor])
def test_friedmans_criterion_is_the_squared_error(kind):
    other_name = kind(criterion="friedman_mse", random_state=0).fit(X, y)
    assert_array_equal(other_name.predict(X + 0.1), kind(random_state=0).fit(X, y).predict(X + 0.1))


def test_scikit_learn_reads_the_nodes_as_fastml_does(backend):
    rows = X.astype(np.float32)
    model = DecisionTreeClassifier().fit(rows, y)
    leaves, paths = model.apply(rows), model.decision_path(rows).toarray()
    assert_array_equal(model.tree_.apply(rows), leaves)
    assert_array_equal(model.apply(rows), leaves)
    assert_array_equal(model.decision_path(rows).toarray(), paths)


def test_edits_take_effect_without_a_copy_and_are_stored_in_fastmls_layout(backend):
    model = DecisionTreeRegressor().fit([[0], [1]], [3, 4])
    model.tree_.threshold[0] = 5
    model.tree_.missing_go_to_left[0] = 1 - model.tree_.missing_go_to_left[0]
    assert np.shares_memory(checked_nodes(model._fitted_tree()), model.tree_.threshold)
    expected = [3, 4, 4 - model.tree_.missing_go_to_left[0]]
    loaded = pickle.loads(pickle.dumps(model))
    for each in model, loaded:
        assert each.predict([[4], [6], [np.nan]]).tolist() == expected
    assert loaded._tree["nodes"].dtype == NODE


@pytest.fixture
def later_release(monkeypatch):
    private._check_tree_layout.cache_clear()
    yield monkeypatch
    private._check_tree_layout.cache_clear()


class Misread(_tree.Tree):
    def predict(self, X):
        return super().predict(X)[[1, 0, 2]]


class Copied(_tree.Tree):
    def __getstate__(self):
        return {"nodes": super().__getstate__()["nodes"].copy()}


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("NODE_DTYPE", np.dtype([*NODE.descr[:-1], ("oblique", "u1")])),
        ("Tree", lambda n_features: None),
        ("Tree", Misread),
        ("Tree", Copied),
    ],
    ids=["fields", "arguments", "meaning", "memory"],
)
def test_an_unknown_layout_is_named_and_breaks_nothing_else(later_release, name, changed):
    later_release.setattr(_tree, name, changed)
    model = DecisionTreeClassifier().fit(X, y)
    with pytest.raises(AttributeError, match="has changed the layout of its trees"):
        export_text(model)
    assert pickle.loads(pickle.dumps(model)).score(X, y) == 1
    assert "DecisionTreeClassifier" in model._repr_html_()


@pytest.mark.parametrize("kind", KINDS)
def test_every_parameter_of_the_base_class_is_known(kind):
    theirs = next(base for base in kind.__mro__ if base.__name__ == kind.__name__ and base != kind)
    assert inspect.signature(theirs).parameters.keys() <= clone(kind()).get_params().keys()
