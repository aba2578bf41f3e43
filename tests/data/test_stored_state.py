import pickle

import numpy as np
import pytest
from sklearn.base import clone

from fastml.linear_model import LogisticRegression
from fastml.mixture import GaussianMixture
from tests.support.by_blocks import MODELS, PARAMETERS, assert_same_fit, assert_same_rows, problem

DAMAGE = {
    "missing": lambda model, name: delattr(model, name),
    "nan": lambda model, name: setattr(model, name, getattr(model, name) * np.nan),
    "longer": lambda model, name: setattr(model, name, np.repeat(getattr(model, name), 2, -1)),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["kmeans", "mixture", "mixture-diag", "ridge", "logistic"])
def test_damaged_state_does_not_load(name, damage):
    model = clone(MODELS[name]).fit(*problem(MODELS[name], 200))
    stored = pickle.dumps(model)
    assert_same_fit(pickle.loads(stored), model)
    for attribute in {*PARAMETERS, "weights_", "precisions_", "_offsets"} & vars(model).keys():
        if (attribute, damage) != ("inertia_", "longer"):
            DAMAGE[damage](damaged := pickle.loads(stored), attribute)
            with pytest.raises(ValueError, match="damaged"):
                pickle.loads(pickle.dumps(damaged))


def test_a_model_that_was_put_together_by_hand_loads():
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = np.ones((1, 2)), np.zeros(1), np.array([3, 7])
    assert_same_rows(pickle.loads(pickle.dumps(model)).predict([[1, 2]]), np.array([7]))


def test_a_mixture_loads_after_its_type_was_changed_for_the_next_fit():
    model = GaussianMixture(2).fit(problem(GaussianMixture())[0]).set_params(covariance_type="diag")
    assert_same_fit(pickle.loads(pickle.dumps(model)), model)
