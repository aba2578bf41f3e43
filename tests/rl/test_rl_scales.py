"""Values of very different sizes in one process: each state's is right at its own size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.rl import MDP, PolicyIteration, QLearning, ValueIteration, evaluate_policy

planners = pytest.mark.parametrize("planner", [ValueIteration, PolicyIteration])


def outcomes(n, rng):
    """Two actions that move at random, and end now and then."""
    return [
        (state, action, chance, rng.integers(n), rng.normal(), chance == 0.1)
        for state in range(n)
        for action in range(2)
        for chance in (0.5, 0.4, 0.1)
    ]


@planners
@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize("huge", [1e9, 1e20])
@pytest.mark.parametrize("n", [30, 1200])
def test_a_pit_and_a_jackpot_change_no_other_state(planner, gamma, huge, n, rng):
    """Every state may enter the pit, and none the jackpot."""
    rows = outcomes(n, rng)
    alone = PolicyIteration(gamma).fit(MDP.from_outcomes(rows))
    rows += [(state, 2, 1, n, 0, False) for state in range(n)]
    rows += [(n, 0, 1, n, -huge, True), (n + 1, 0, 1, 0, huge, False)]
    mdp = MDP.from_outcomes(rows)
    model = planner(gamma).fit(mdp)
    assert_array_equal(model.policy_[:n], alone.policy_)
    assert_allclose(model.value_[:n], alone.value_, atol=1e-6)
    assert_allclose(evaluate_policy(mdp, model.policy_, gamma)[:n], alone.value_, atol=1e-10)


@planners
def test_the_far_end_of_a_long_corridor_heads_for_the_goal(planner):
    n = 400
    rows = [(s, 0, 1, max(s - 1, 0), 0, False) for s in range(n)]
    rows += [(s, 1, 1, min(s + 1, n - 1), s == n - 1, s == n - 1) for s in range(n)]
    model = planner(0.8).fit(MDP.from_outcomes(rows))
    assert model.policy_.all()
    assert_allclose(model.value_, 0.8 ** np.arange(n)[::-1], rtol=1e-8)


def test_a_value_that_shrinks_towards_zero_ends_the_fit():
    rows = [(0, 0, 1, 0, 0, False), (0, 1, 1, 1, 1, False), (1, 0, 1, 1, -10, True)]
    model = ValueIteration(0.99).fit(MDP.from_outcomes(rows))
    assert (model.value_.tolist(), model.converged_) == ([0, -10], True)
    assert model.n_iter_ < 10_000


@pytest.mark.parametrize("model", [ValueIteration(1), QLearning(1, n_episodes=300, random_state=0)])
def test_a_huge_cost_elsewhere_does_not_make_a_toll_a_tie(model):
    rows = [(0, 0, 1, 0, 0, False), (0, 1, 1, 0, -1, True), (1, 0, 1, 1, -1e20, True)]
    assert model.fit(MDP.from_outcomes(rows)).policy_[0] == 0


def test_outcomes_with_one_successor_are_summed():
    rows = [(0, 0, 0.25, 1, 0), (0, 0, 0.5, 0, 0), (0, 0, 0.25, 1, 1), (1, 0, 1, 1, 0)]
    matrix = MDP.from_outcomes(rows).transitions
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([0, 1, 1], [0.5, 0.5, 1])
