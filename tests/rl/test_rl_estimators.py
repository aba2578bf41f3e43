"""What all estimators of fastml.rl share: parameters, predictions, storage and Ctrl-C."""

import pickle
import runpy

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from benchmarks.rl_problems import scattered, slippery_grid
from fastml.exceptions import InvalidParameterError
from fastml.rl import (
    MDP,
    MonteCarloControl,
    MonteCarloEvaluation,
    PolicyIteration,
    QLearning,
    ValueIteration,
)
from tests.support.helpers import ROOT
from tests.support.interrupts import ended_by_ctrl_c
from tests.support.rl import random_arrays

PROBLEM = MDP(*random_arrays(5, 3), [4])
MODELS = [
    ValueIteration(),
    PolicyIteration(),
    QLearning(n_episodes=50, random_state=0),
    MonteCarloControl(n_episodes=50, random_state=0),
    MonteCarloEvaluation([0, 1, 2, 0, 0], n_episodes=50, random_state=0),
]
BAD = {
    "gamma": [-0.1, 1.1, np.nan, "high"],
    "tol": [-1],
    "max_iter": [0, 1.5],
    "n_episodes": [0],
    "max_steps": [0, None],
    "learning_rate": [0, 2, "fast"],
    "epsilon": [2],
    "final_epsilon": [-1],
    "first_visit": ["yes"],
    "random_state": ["seed"],
    "verbose": [-1],
}


@pytest.fixture(params=MODELS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param).fit(PROBLEM)


def test_predict_keeps_the_shape_of_its_states(model):
    assert model.predict(2) == model.policy_[2]
    for form in list, np.float32, pd.Series, pl.Series:
        np.testing.assert_array_equal(model.predict(form([3, 0, 1])), model.policy_[[3, 0, 1]])
    grid = np.array([[0, 1, 2], [3, 2, 1]])
    np.testing.assert_array_equal(model.predict(grid), model.policy_[grid])
    assert model.predict([]).shape == (0,)


def test_predict_refuses_what_is_no_state(model):
    for state in -1, 5, 0.5, np.nan:
        with pytest.raises(ValueError, match="whole numbers from 0 to 4"):
            model.predict([0, state])
    with pytest.raises(NotFittedError):
        clone(model).predict(0)


def test_a_failed_fit_names_its_cause_and_changes_nothing(model):
    q, good = model.q_, model.get_params()
    for name in BAD.keys() & good.keys():
        for value in BAD[name]:
            with pytest.raises(InvalidParameterError, match=name):
                model.set_params(**good | {name: value}).fit(PROBLEM)
    with pytest.raises(TypeError, match="Expected an MDP"):
        model.set_params(**good).fit(np.eye(3))
    assert model.q_ is q


def test_verbose_shows_a_bar(model, capsys):
    assert not capsys.readouterr().err
    model.set_params(verbose=1).fit(PROBLEM)
    assert "it/s" in capsys.readouterr().err


def copies(stored):
    safe = skops.io.dumps(stored)
    trusted = [f"fastml.rl.{type(stored).__name__}"]
    return pickle.loads(pickle.dumps(stored)), skops.io.loads(safe, trusted=trusted)


def test_a_model_is_stored(model):
    for copy in copies(model):
        np.testing.assert_array_equal(copy.q_, model.q_)
        np.testing.assert_array_equal(copy.predict(range(5)), model.policy_)


def test_an_mdp_is_stored_and_checked_on_loading():
    for copy in copies(PROBLEM):
        np.testing.assert_equal(copy.process, PROBLEM.process)
    copy.arrays_["successors"] = copy.arrays_["successors"] + np.int32(1)
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(copy))


def test_damaged_state_raises_on_loading(model):
    whole = dict(vars(model))
    fitted = [name for name in whole if name.endswith("_")]
    damages = [{name: None} for name in fitted] + [{"policy_": model.policy_ + 3}]
    damages += [{name: whole[name][1:]} for name in fitted if np.ndim(whole[name])]
    damages += [{name: whole[name] * np.nan} for name in ("value_", "q_")]
    for damage in damages:
        vars(model).update(whole | damage)
        with pytest.raises(ValueError, match="damaged"):
            pickle.loads(pickle.dumps(model))


ENDLESS = {"n_episodes": 10**5, "max_steps": 10**7}


@pytest.mark.parametrize(
    ("model", "make"),
    [
        (ValueIteration(1 - 1e-9, tol=0), slippery_grid),
        (PolicyIteration(1), slippery_grid),
        (QLearning(**ENDLESS), scattered),
        (MonteCarloControl(**ENDLESS), scattered),
    ],
    ids=["sweeps", "policies", "q", "monte carlo"],
)
def test_a_signal_ends_a_long_fit(model, make):
    PolicyIteration(1).fit(slippery_grid(1100))  # compiles, as does the next line
    QLearning(n_episodes=1).fit(PROBLEM), ValueIteration().fit(PROBLEM)
    mdp = make(90_000)
    with ended_by_ctrl_c(0.15):
        model.fit(mdp)
    assert not hasattr(model, "q_")


def test_the_treatment_planning_example(capsys):
    values = runpy.run_path(str(ROOT / "examples" / "treatment_planning.py"))["main"]()
    best = values.pop("value iteration")
    assert values.pop("Q-learning") > 0.98 * best
    assert max(values.values()) < 0.95 * best
    assert "invented" in capsys.readouterr().out
