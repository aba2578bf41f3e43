"""Value iteration, policy iteration and exact evaluation, against dense algebra and enumeration."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve
from sklearn.exceptions import ConvergenceWarning

from benchmarks.rl_problems import scattered, slippery_grid
from fastml import config_context
from fastml.reference import rl as reference
from fastml.rl import MDP, PolicyIteration, ValueIteration, evaluate_policy
from fastml.solvers.rl import graph, linear, process
from tests.support.rl import random_arrays, toy

planners = pytest.mark.parametrize("planner", [ValueIteration, PolicyIteration])


@pytest.fixture
def short_calls(monkeypatch):
    """Make small problems take many tasks, resumed searches and the Krylov route."""
    monkeypatch.setattr(process, "BLOCK_ENTRIES", 37)
    monkeypatch.setattr(graph, "SEARCH_EDGES", 5)
    monkeypatch.setattr(linear, "SEARCH_EDGES", 5)
    monkeypatch.setattr(linear, "choose_route", lambda *_: "krylov")


def optimum(mdp, gamma):
    return reference.policy_iteration(mdp.transitions, mdp.rewards, gamma)


def chance_of_ending(mdp, policy):
    ends = 1 - mdp.transitions.sum(1).reshape(mdp.rewards.shape)
    return reference.evaluate_policy(mdp.transitions, ends, policy, 1 - 1e-12)


@planners
@given(st.integers(1, 9), st.integers(1, 4), st.sampled_from([0, 0.5, 0.99]), st.integers(0, 99))
def test_the_optimum_lies_within_the_stated_bound(planner, n_states, n_actions, gamma, seed):
    transitions, rewards = random_arrays(n_states, n_actions, seed)
    available = (rewards < 0.5) | (rewards == rewards.min(1, keepdims=True))
    mdp = MDP(transitions, rewards, [0] * (seed % 2), available=available)
    model, expected = planner(gamma).fit(mdp), optimum(mdp, gamma)
    largest = abs(expected).max()
    assert abs(model.value_ - expected).max() <= model.error_bound_ <= 1.01e-8 * largest
    q = reference.action_values(mdp.transitions, mdp.rewards, gamma, expected)
    np.testing.assert_allclose(model.q_, q, rtol=0, atol=2e-8 * largest)
    np.testing.assert_array_equal(model.policy_, q.argmax(1))


@pytest.mark.parametrize("tol", [0.1, 1e-4, 0])
@pytest.mark.parametrize("make", [scattered, slippery_grid, lambda n: scattered(n, 0.05)])
def test_a_loose_or_zero_tolerance_is_kept(make, tol):
    mdp = make(100)
    model, expected = ValueIteration(0.999, tol=tol).fit(mdp), optimum(mdp, 0.999)
    error = abs(model.value_ - expected).max()
    assert error <= model.error_bound_ <= max(1.2 * tol, 1e-11) * abs(expected).max()


def test_a_slow_and_steady_approach_is_leapt_over():
    assert ValueIteration(0.999).fit(scattered(1000, 0.002)).n_iter_ < 200  # 18,000 plain sweeps


@planners
@pytest.mark.parametrize("gamma", [0.95, 1])
@pytest.mark.parametrize("unit", [2.0**-300, 2.0**300], ids=["tiny", "huge"])
def test_the_unit_of_the_rewards_changes_nothing_else(planner, gamma, unit):
    transitions, rewards = random_arrays(8, 3)
    plain, scaled = (
        planner(gamma).fit(MDP(transitions, -abs(rewards) * u, [0])) for u in (1, unit)
    )
    np.testing.assert_array_equal(scaled.q_, plain.q_ * unit)
    assert (scaled.n_iter_, scaled.error_bound_) == (plain.n_iter_, plain.error_bound_ * unit)


@planners
@pytest.mark.parametrize("gamma", [0.99, 1])
def test_stopping_short_warns_and_keeps_the_bound(planner, gamma):
    mdp = toy("FrozenLake8x8-v1")
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = planner(gamma, max_iter=2).fit(mdp)
    assert not model.converged_
    assert 0.01 < abs(model.value_ - planner(gamma).fit(mdp).value_).max() <= model.error_bound_


@pytest.mark.bounds
@planners
@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.usefixtures("short_calls")
def test_threads_do_not_change_the_bits(planner, gamma):
    mdp, fits = slippery_grid(36), []
    for n_threads in 1, 2, 5:
        with config_context(n_threads=n_threads):
            fits.append(planner(gamma).fit(mdp))
    np.testing.assert_array_equal([fit.q_ for fit in fits], [fits[0].q_] * 3)
    np.testing.assert_allclose(fits[0].value_, optimum(mdp, gamma - 1e-11), rtol=1e-7, atol=1e-7)


@planners
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FrozenLake-v1", 14 / 17),
        ("FrozenLake8x8-v1", 1),
        ("Taxi-v4", 7.93),
        ("CliffWalking-v1", -13),
    ],
)
def test_without_a_discount_the_policy_ends_and_earns_its_value(planner, name, value):
    mdp = toy(name)
    model = planner(1).fit(mdp)
    assert mdp.start @ model.value_ == pytest.approx(value, abs=1e-11)
    assert model.error_bound_ < 1e-10
    np.testing.assert_allclose(evaluate_policy(mdp, model.policy_, 1), model.value_, atol=1e-11)
    np.testing.assert_allclose(chance_of_ending(mdp, model.policy_), 1, rtol=1e-6)


@planners
@pytest.mark.parametrize(
    ("toll", "value", "action"), [(-2, 0, 0), (-1, 0, 1), (-0.5, 0.5, 1)], ids=["wait", "tie", "go"]
)
def test_waiting_for_free_is_weighed_against_a_prize_with_a_toll(planner, toll, value, action):
    """Sweeps from zero would see the prize before the toll, and keep it by waiting."""
    rows = [(0, 0, 1, 0, 0, False), (0, 1, 1, 1, 1, False), (1, 0, 1, 1, toll, True)]
    model = planner(1).fit(MDP.from_outcomes(rows))
    assert (model.value_[0], model.policy_[0]) == (value, action)


@planners
@pytest.mark.parametrize("cost", [1, 1e-3, 1e-10])
def test_a_start_that_drifts_away_from_the_exit_is_avoided(planner, cost):
    n = 200  # the first action reaches the exit too, after some 9 ** 200 cheap steps
    rows = [
        (state, action, chance, min(state + step, n), -1 if action else -cost)
        for state in range(1, n + 1)
        for action, down in enumerate([0.1, 0.9])
        for step, chance in [(-1, down), (1, 1 - down)]
    ]
    assert planner(1).fit(MDP.from_outcomes(rows, [0])).policy_[1 : n // 2].all()


@planners
@pytest.mark.parametrize(
    "rows",
    [
        [(0, 0, 1, 0, 1, False), (0, 1, 1, 0, 5, True)],
        [(0, 0, 1, 0, -1, False)],
        [(0, 0, 1, 1, 1, False), (1, 0, 1, 0, -1, False)],
    ],
    ids=["gains", "loses", "swings"],
)
def test_rewards_that_go_on_for_ever_warn(planner, rows):
    with pytest.warns(ConvergenceWarning, match="go on for ever"):
        model = planner(1).fit(MDP.from_outcomes(rows))
    assert (model.converged_, model.error_bound_) == (False, np.inf)


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_without_a_discount_no_policy_does_better(seed):
    """A move pays the height that it gains, so no cycle gains; many are free, and ties abound."""
    rng, n = np.random.default_rng(seed), 4
    heights = np.append(rng.integers(-1, 2, n), 0)
    rows = [
        (state, action, 0.5, to % n, heights[to] - heights[state] - (rng.random() < 0.2), to == n)
        for state, action in product(range(n), range(2))
        for to in rng.integers(n + 1, size=2)[[0, rng.integers(2)]]
    ]
    mdp = MDP.from_outcomes(rows)
    nearly = 1 - 1e-9
    policies = np.array(list(product(range(2), repeat=n)))
    values = np.array(
        [reference.evaluate_policy(mdp.transitions, mdp.rewards, p, nearly) for p in policies]
    )
    recurring = [
        reference.evaluate_policy(mdp.transitions, abs(mdp.rewards), p, nearly) > 1e5
        for p in policies
    ]
    best = np.where(recurring, -np.inf, values).max(0)
    for planner in ValueIteration, PolicyIteration:
        if np.isinf(best).any():
            with pytest.warns(ConvergenceWarning, match="for ever"):
                planner(1).fit(mdp)
            continue
        model = planner(1).fit(mdp)
        np.testing.assert_allclose(model.value_, best, atol=1e-5)
        np.testing.assert_allclose(evaluate_policy(mdp, model.policy_, 1), best, atol=1e-5)


def test_a_policy_that_mixes_its_actions(rng):
    transitions, rewards = random_arrays(7, 3)
    policy = rng.dirichlet(np.ones(3), 7)
    chain = np.einsum("sa,sat->st", policy, transitions)
    expected = np.linalg.solve(np.eye(7) - 0.9 * chain, (policy * rewards).sum(1))
    np.testing.assert_allclose(evaluate_policy(MDP(transitions, rewards), policy, 0.9), expected)


def test_a_policy_that_never_ends_has_the_value_of_its_cycles():
    rows = [
        *[(0, 0, 1, 0, 0), (1, 0, 1, 0, 5)],  # earns nothing, at once or after a reward
        *[(2, 0, 1, 2, -1), (3, 0, 0.5, 2, 9), (3, 0, 0.5, 0, 9)],  # may lose for ever
        *[(4, 0, 1, 4, 1), (5, 0, 1, 4, -9)],  # gains for ever
        *[(6, 0, 0.5, 2, 0), (6, 0, 0.5, 4, 0), (7, 0, 1, 8, 1), (8, 0, 1, 7, -1)],  # does both
    ]
    with pytest.warns(ConvergenceWarning, match="From state 2"):
        values = evaluate_policy(MDP.from_outcomes(rows), np.zeros(9), 1)
    np.testing.assert_array_equal(values, [0, 5, -np.inf, -np.inf, np.inf, np.inf] + [np.nan] * 3)


def test_a_rare_ending_is_not_lost_in_rounding():
    rows = [(0, 0, 1.0, 0, 1, False), (0, 0, 1e-20, 0, 1, True)]
    assert evaluate_policy(MDP.from_outcomes(rows), [0], 1) == pytest.approx([1e20])


def test_values_that_float64_cannot_find_are_not_passed_off():
    rows = [(0, 0, 1.0, 1, 1, False), (0, 0, 1e-20, 0, 1, True), (1, 0, 1, 0, 1, False)]
    with pytest.warns(ConvergenceWarning, match="too long for float64"):
        assert np.isnan(evaluate_policy(MDP.from_outcomes(rows), [0, 0], 1)).all()


def ring(n):
    """A shuffled walk with long steps back, on which the Krylov method gets nowhere."""
    place, names = np.arange(n), np.random.default_rng(0).permutation(n)
    rows = [
        np.column_stack(
            [names, 0 * place, np.full(n, chance), np.roll(names, -step), np.sin(place)]
        )
        for step, chance in [(1, 0.62), (-1, 0.34), (-7, 0.04)]
    ]
    return MDP.from_outcomes(np.vstack(rows))


@pytest.mark.parametrize(
    ("make", "gamma", "may_eliminate"),
    [
        (lambda: scattered(1200), 0.9999, False),
        (lambda: scattered(3000, 0.01, branching=1), 1, False),
        (lambda: slippery_grid(2500), 1, False),
        (lambda: ring(5000), 0.99999, True),
    ],
    ids=["mixing", "deterministic", "grid", "ring"],
)
def test_large_chains_are_solved_to_rounding(make, gamma, may_eliminate, monkeypatch):
    if not may_eliminate:
        monkeypatch.setattr(linear, "choose_fallback", lambda *_: "krylov")
    mdp = make()
    policy, identity = np.full(mdp.rewards.shape, 1 / mdp.n_actions), sparse.eye_array(mdp.n_states)
    chain = sparse.kron(identity, policy[:1]) @ mdp.transitions
    expected = spsolve(sparse.csc_array(identity - gamma * chain), mdp.rewards.mean(1))
    found = evaluate_policy(mdp, policy, gamma)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10 * abs(expected).max())


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0], "must have shape"),
        ([0, 2], "from 0 to 1; got 2"),
        ([0, 0.5], "whole numbers"),
        ([0, 1], "state 1, action 1, which is not available"),
        ([[0.5, 0.4], [1, 0]], "in state 0 sum to 0.9"),
        ([[1.5, -0.5], [1, 0]], "-0.5 for state 0, action 1"),
        ([[1, 0], [np.nan, 0]], "nan for state 1, action 0"),
    ],
)
def test_a_bad_policy_names_its_fault(policy, message):
    mdp = MDP.from_outcomes([(0, 0, 1, 1, 0), (0, 1, 1, 1, 0), (1, 0, 1, 0, 1)])
    with pytest.raises(ValueError, match=message):
        evaluate_policy(mdp, policy, 0.9)
