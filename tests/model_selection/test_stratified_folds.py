import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection as ms
from sklearn.base import clone

from fastml.model_selection import StratifiedGroupKFold
from fastml.solvers.evaluation import folds
from tests.support.subjects import Witness, subject_data


@pytest.mark.bounds
@pytest.mark.parametrize("n_classes", [2, 3, 11, 19])
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "random_state": 1}])
def test_the_folds_are_those_of_scikit_learn(backend, n_classes, options, rng, monkeypatch):
    monkeypatch.setattr(folds, "CALL_WORK", 2000)
    for n_folds in 2, 5, 9:
        groups, y = rng.geometric(0.02, 500), rng.permutation(500) % n_classes
        found = StratifiedGroupKFold(n_folds, **options).split(y, y, groups)
        expected = ms.StratifiedGroupKFold(n_folds, **options).split(y, y, groups)
        for ours, theirs in zip(found, expected, strict=True):
            assert_array_equal(ours[0], theirs[0])
            assert_array_equal(ours[1], theirs[1])


def test_it_serves_a_search_of_scikit_learn():
    X, y, groups = subject_data()
    search = clone(ms.GridSearchCV(Witness(), {}, cv=StratifiedGroupKFold(3)))
    assert search.fit(X, y, groups=groups).n_splits_ == 3


def test_refusals():
    y = np.arange(8) % 2
    for message, n_folds, groups in [
        ("groups is required", 2, None),
        ("number of groups, 2", 3, y),
        ("members in each class", 5, np.arange(8)),
    ]:
        with pytest.raises(ValueError, match=message):
            list(StratifiedGroupKFold(n_folds).split(y, y, groups))
    with pytest.raises(ValueError, match="shuffle=True"):
        StratifiedGroupKFold(random_state=0)
