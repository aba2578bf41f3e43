"""Q-learning and Monte Carlo, against the textbook's loops, hand sums and exact values."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from sklearn.exceptions import ConvergenceWarning

from fastml.reference import rl as reference
from fastml.rl import (
    MDP,
    MonteCarloControl,
    MonteCarloEvaluation,
    QLearning,
    ValueIteration,
    evaluate_policy,
)
from fastml.solvers.rl import play
from fastml.solvers.rl.learning import fit_q_learning
from tests.support.rl import Scripted, random_arrays, share_of_optimum, toy

learners = pytest.mark.parametrize("learner", [QLearning, MonteCarloControl])
visits = pytest.mark.parametrize("first_visit", [True, False], ids=["first", "every"])
ONE = spaces.Discrete(1)


@pytest.mark.parametrize(
    ("learner", "options", "name", "share", "n_seeds"),
    [
        (QLearning, {}, "FrozenLake-v1", 0.95, 5),
        (QLearning, {}, "Taxi-v4", 0.95, 5),
        (QLearning, {}, "FrozenLake8x8-v1", 0.95, 5),
        (QLearning, {}, "CliffWalking-v1", 0.95, 5),
        (QLearning, {"gamma": 1}, "FrozenLake-v1", 0.9, 5),
        (MonteCarloControl, {}, "FrozenLake-v1", 0.9, 5),
        (MonteCarloControl, {"first_visit": False}, "FrozenLake-v1", 0.9, 5),
        (MonteCarloControl, {}, "Taxi-v4", 0.9, 2),
        (MonteCarloControl, {}, "FrozenLake8x8-v1", 0.75, 2),
        (MonteCarloControl, {}, "CliffWalking-v1", 0.7, 2),  # the way that is far from the edge
    ],
)
def test_the_defaults_learn(learner, options, name, share, n_seeds):
    for seed in range(n_seeds):
        model = learner(random_state=seed, **options).fit(toy(name))
        assert share_of_optimum(toy(name), model.policy_, model.gamma) >= share
        early, *_, late = model.learning_curve_.reshape(10, -1).mean(1)
        assert early < late


def test_monte_carlo_control_does_not_end_on_a_lucky_wait():
    """Waiting is worse by less than the noise, so it is greedy in many single tables."""
    gamble = [(0, 1, 0.5, 0, prize, True) for prize in (0, 2)]
    mdp = MDP.from_outcomes([(0, 0, 1, 0, 0, False), *gamble])
    for seed in range(40):
        model = MonteCarloControl(0.998, n_episodes=10_000, random_state=seed).fit(mdp)
        assert model.predict(0) == 1


def test_learning_from_a_live_environment():
    model = QLearning(n_episodes=4000, random_state=0).fit(gymnasium.make("FrozenLake-v1"))
    assert share_of_optimum(toy("FrozenLake-v1"), model.policy_) >= 0.95
    assert model.n_steps_ == model.episode_lengths_.sum() == model.visits_.sum()
    assert model.episode_lengths_.max() == 100


@pytest.mark.bounds
@pytest.mark.parametrize("live", [False, True], ids=["mdp", "live"])
@pytest.mark.parametrize("method", ["q", "first", "every"])
@pytest.mark.parametrize("rate", ["auto", "mean", 1.0])
def test_the_updates_are_the_textbooks(live, method, rate, monkeypatch):
    """A ring with one action is deterministic. Its episodes are truncated inside kernel calls."""
    monkeypatch.setattr(play, "CALL_STEPS", 5)
    mdp = MDP.from_outcomes([(s, 0, 1, (s + 1) % 3, s * s - 1) for s in range(3)], start=0)
    env = Scripted(spaces.Discrete(3), ONE, 0, lambda s, _: ((s + 1) % 3, s * s - 1, False, False))
    game = reference.SimulatedEnvironment(mdp.transitions, mdp.rewards, mdp.start)
    settings = {"gamma": 0.9, "max_steps": 8}
    if method == "q":
        model, textbook = QLearning(), reference.q_learning
    else:
        model, textbook = MonteCarloControl(), reference.monte_carlo_control
        settings["first_visit"] = method == "first"
    model.set_params(n_episodes=7, learning_rate=rate, **settings).fit(env if live else mdp)
    step_decay = {"auto": 0.03 if method == "q" else 0.01, "mean": 1, 1.0: 0}[rate]
    late = [
        textbook(game, epsilons=np.zeros(n), step_decay=step_decay, **settings) for n in (5, 6, 7)
    ]
    q, counts = late[-1]
    if rate == "auto" and method != "q":
        q = np.average([table for table, _ in late], 0, [updates for _, updates in late])
    np.testing.assert_allclose(model.q_, q, rtol=1e-13)
    np.testing.assert_array_equal(model.visits_, counts)
    assert (model.learning_curve_.tolist(), model.n_truncated_) == ([3] * 7, 7)


@pytest.mark.bounds
def test_q_learning_converges_and_keeps_to_available_actions():
    transitions, rewards = random_arrays(6, 5)
    available = (rewards < 0.6) | (rewards == rewards.min(1, keepdims=True))
    mdp = MDP(transitions, rewards, [5], available=available)
    model = QLearning(0.8, n_episodes=100_000, random_state=0).fit(mdp)
    np.testing.assert_allclose(model.q_, ValueIteration(0.8).fit(mdp).q_, atol=0.1)
    assert not model.visits_[~mdp.available].any()


@learners
def test_ties_break_evenly_and_exploration_decays(learner):
    bandit = MDP.from_outcomes([(0, a, 1, 0, -(a == 1), True) for a in (0, 1, 2, 4)])
    greedy = learner(epsilon=0, n_episodes=9000, random_state=0).fit(bandit)
    np.testing.assert_allclose(greedy.visits_[0], [3000, 1, 3000, 0, 3000], rtol=0.06)
    curve = (
        learner(n_episodes=200_000, final_epsilon=0.1, random_state=0).fit(bandit).learning_curve_
    )
    epsilon = 0.1 + 0.9 * np.linspace(1, 0, len(curve)) ** 2
    expected = -epsilon.reshape(5, -1).mean(1) / 4
    np.testing.assert_allclose(curve.reshape(5, -1).mean(1), expected, atol=0.008)


@pytest.mark.parametrize("ends", [True, False], ids=["terminated", "truncated"])
@pytest.mark.parametrize("model", [QLearning(), MonteCarloControl(), MonteCarloEvaluation([0])])
def test_truncation_is_not_termination(model, ends):
    env = Scripted(ONE, ONE, 0, lambda s, _: (s, 1, ends, True))
    model.set_params(gamma=0.5, n_episodes=300).fit(env)
    assert model.value_[0] == pytest.approx(1 if ends else 2)
    assert model.n_truncated_ == (0 if ends else 300)


@learners
@pytest.mark.parametrize("live", [False, True], ids=["mdp", "live"])
def test_without_a_discount_the_policy_does_not_wait_for_ever(learner, live):
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    mdp = MDP.from_gymnasium(env)
    model = learner(1, n_episodes=1500, random_state=0).fit(env if live else mdp)
    assert evaluate_policy(mdp, model.policy_, 1)[0] == 1


def test_episodes_that_never_end_warn_without_a_discount():
    endless = MDP([[[1]]], [1])
    for model in QLearning(), MonteCarloControl(), MonteCarloEvaluation([0]):
        with pytest.warns(ConvergenceWarning, match="not converge"):
            model.set_params(gamma=1, n_episodes=5).fit(endless)
        assert model.n_steps_ == 5000


@pytest.mark.parametrize(
    "model", [QLearning(), MonteCarloControl(), MonteCarloEvaluation([1] * 16)]
)
@pytest.mark.parametrize("live", [False, True], ids=["mdp", "live"])
def test_a_seed_repeats_a_fit(model, live):
    problem = gymnasium.make("FrozenLake-v1") if live else toy("FrozenLake-v1")
    first, again, other = (
        model.set_params(n_episodes=50, random_state=seed).fit(problem).visits_
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("space", "member", "parts"),
    [
        (spaces.Discrete(3, start=-5), np.int64(-4), -4),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), np.array([2, 0]), [2, 0]),
        (spaces.MultiBinary(2), np.array([0, 1]), [0, 1]),
        (spaces.Box(1, 2, (2,), np.uint8), np.array([2, 1]), [2, 1]),
        (spaces.MultiBinary([2, 2]), np.array([[0, 1], [0, 0]]), [0, 1, 0, 0]),
        (spaces.Dict(only=spaces.Discrete(3)), {"only": 2}, 2),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2, start=7)]), (0, 8), [0, 8]),
        (spaces.Dict(b=spaces.Discrete(2), a=spaces.Discrete(3)), {"b": 1, "a": 2}, [2, 1]),
    ],
    ids=["start", "multi-discrete", "binary", "box", "board", "one-key", "tuple", "dict"],
)
def test_any_discrete_space_serves_for_states_and_actions(space, member, parts):
    def pay_for_an_echo(state, action):
        same = spaces.flatten(space, action) == spaces.flatten(space, state)
        return None, same.all(), True, False

    model = QLearning(n_episodes=200, random_state=0).fit(
        Scripted(space, space, member, pay_for_an_echo)
    )
    assert model.value_[model.state_index(member)] == model.value_.sum() == 1
    assert model.predict(member).tolist() == parts
    assert model.predict([member, member]).tolist() == [parts, parts]


def test_what_reset_returns_is_not_taken_for_two_states():
    env = gymnasium.make("FrozenLake-v1")
    with pytest.raises(ValueError, match="states must be an array of real numbers"):
        ValueIteration().fit(env).predict(env.reset())


def test_blackjack():
    model = MonteCarloControl(1, n_episodes=5000, random_state=0).fit(
        gymnasium.make("Blackjack-v1")
    )
    stick, hit = 0, 1
    assert model.predict([(20, 10, 0), (11, 10, 0)]).tolist() == [stick, hit]


@pytest.mark.parametrize(
    ("outcome", "message"),
    [((2, 0), "observation 2"), ((0.5, 0), "observation 0.5"), ((0, np.nan), "action 0 is nan")],
)
def test_an_environment_that_breaks_its_word_is_refused(outcome, message):
    env = Scripted(spaces.Discrete(2), ONE, 0, lambda *_: (*outcome, False, False))
    with pytest.raises(ValueError, match=message):
        QLearning().fit(env)


def test_the_solver_trusts_no_environment():
    class Astray:
        n_states = n_actions = 2

        def reset(self, seed):
            return 2

    with pytest.raises(ValueError, match="state 2, of 2"):
        fit_q_learning(Astray(), 0.9)
    vast = spaces.MultiDiscrete([1000] * 3)
    with pytest.raises(MemoryError, match="1,000,000,000 states"):
        QLearning().fit(Scripted(vast, vast, None, None))


def test_the_standard_error_is_that_of_the_mean_return():
    mdp, policy = MDP(*random_arrays(6, 2), [5], start=0), np.zeros(6, int)
    model = MonteCarloEvaluation(policy, 1, random_state=0).fit(mdp)
    returns = model.learning_curve_
    expected = pytest.approx((returns.mean(), returns.std(ddof=1) / 100))
    assert (model.start_value_, model.start_standard_error_) == expected
    assert (model.value_[0], model.standard_error_[0]) == expected
    np.testing.assert_allclose(model.q_, np.column_stack([model.value_, np.full(6, np.nan)]))
    assert np.isnan(model.value_[5])


def test_each_outcome_pays_its_own_reward_however_far_from_zero():
    coin = MDP.from_outcomes([(0, 0, 0.5, 0, 1e12 + side, True) for side in (-1, 1)])
    model = MonteCarloEvaluation([0], random_state=0).fit(coin)
    assert model.start_standard_error_ == pytest.approx(0.01, rel=1e-3)


@pytest.mark.bounds
@visits
def test_first_and_every_visit_average_what_they_should(first_visit, monkeypatch):
    monkeypatch.setattr(play, "CALL_STEPS", 5)
    loop = MDP.from_outcomes([(0, 0, 0.8, 0, 1, False), (0, 0, 0.2, 0, 1, True)])
    model = MonteCarloEvaluation([0], 1, first_visit=first_visit, n_episodes=50, random_state=0)
    lengths = model.fit(loop).episode_lengths_
    returns = lengths if first_visit else np.concatenate([np.arange(k) + 1 for k in lengths])
    assert (model.value_[0], model.visits_[0, 0]) == (pytest.approx(returns.mean()), len(returns))


@visits
@pytest.mark.parametrize(
    ("max_steps", "least_spread"), [(1000, 0.85), (4, 0.5)], ids=["whole", "cut"]
)
def test_errors_measure_the_distance_to_the_exact_values(first_visit, max_steps, least_spread, rng):
    transitions, rewards = random_arrays(6, 2)
    mdp, policy = MDP(transitions, rewards + 1, [5], start=0), rng.dirichlet([1, 1], 6)
    exact = evaluate_policy(mdp, policy, 0.95)[:5]
    model = MonteCarloEvaluation(
        policy, 0.95, first_visit=first_visit, n_episodes=1000, max_steps=max_steps
    )
    fits = (model.set_params(random_state=seed).fit(mdp) for seed in range(100))
    scores = np.array([(fit.value_[:5] - exact) / fit.standard_error_[:5] for fit in fits])
    assert abs(scores.mean()) < 0.25
    assert least_spread < scores.std() < 1.15


def test_a_time_limit_does_not_bias_a_live_evaluation():
    solved = ValueIteration().fit(toy("FrozenLake-v1"))
    env = TimeLimit(gymnasium.make("FrozenLake-v1"), 20)
    model = MonteCarloEvaluation(solved.policy_, n_episodes=1500, random_state=0).fit(env)
    assert model.n_truncated_ > 750
    assert abs(model.start_value_ - solved.value_[0]) < 3 * model.start_standard_error_ < 0.1


def test_a_return_that_rests_on_an_unknown_state_gives_no_estimate():
    road = MDP.from_outcomes([(s, 0, 1, s + 1, 1) for s in range(5)], [5], start=0)
    with pytest.warns(ConvergenceWarning, match="cut short"):
        model = MonteCarloEvaluation(np.zeros(6), max_steps=3).fit(road)
    assert np.isnan(model.start_value_)
