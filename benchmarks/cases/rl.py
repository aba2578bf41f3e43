"""Decision processes. scikit-learn has none: `python -m benchmarks.rl_peers` has the large runs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.case import Case
from benchmarks.rl_problems import scattered, slippery_grid
from fastml.reference import rl as reference
from fastml.rl import (
    MDP,
    MonteCarloControl,
    MonteCarloEvaluation,
    PolicyIteration,
    QLearning,
    ValueIteration,
    evaluate_policy,
)

GAMMA, MAX_STEPS, FADING = 0.95, 200, 0.03
PLAY = {"gamma": GAMMA, "max_steps": MAX_STEPS, "random_state": 0}


def same_values(mdp: MDP, found: np.ndarray, expected: np.ndarray) -> None:
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-8 * abs(expected).max())


def policy_as_good(problem: tuple[MDP, int], found: np.ndarray, expected: np.ndarray) -> None:
    """Two learners draw differently, so their greedy policies are compared by exact value."""
    mdp = problem[0]
    ours, theirs = (mdp.start @ evaluate_policy(mdp, q.argmax(1), GAMMA) for q in (found, expected))
    assert ours >= theirs - 0.1 * abs(theirs)


def within_errors(problem: Any, found: tuple[float, float], expected: tuple[float, float]) -> None:
    assert abs(found[0] - expected[0]) <= 4 * np.hypot(found[1], expected[1])
    np.testing.assert_allclose(found[1], expected[1], rtol=0.2)


def first_actions(mdp: MDP) -> np.ndarray:
    return np.zeros(mdp.n_states, int)


def game(mdp: MDP) -> reference.SimulatedEnvironment:
    return reference.SimulatedEnvironment(mdp.transitions, mdp.rewards, mdp.start)


def epsilons(n_episodes: int) -> np.ndarray:
    return 0.1 + 0.9 * np.linspace(1, 0, n_episodes) ** 2


def start_value(mdp: MDP, n_episodes: int) -> tuple[float, float]:
    model = MonteCarloEvaluation(first_actions(mdp), n_episodes=n_episodes, **PLAY).fit(mdp)
    return model.start_value_, model.start_standard_error_


def planning(name: str, make: Callable[[int], MDP], rows: int, ours: Any, theirs: Any) -> Case:
    return Case(
        name=f"rl-{name}",
        make=make,
        rows=rows,
        large_rows=1_000_000,
        fastml=ours,
        reference=lambda mdp: theirs(mdp.transitions, mdp.rewards, gamma=GAMMA),
        sklearn=None,
        check=same_values,
        backends=("numba",),
    )


def learning(name: str, ours: Any, theirs: Any, check: Any) -> Case:
    """Return a case that learns from episodes. Its size, `rows`, is the number of episodes."""
    return Case(
        name=f"rl-{name}",
        make=lambda n: (scattered(30, terminal_share=0.1), n),
        rows=4000,
        large_rows=1_000_000,
        fastml=lambda problem: ours(*problem),
        reference=lambda problem: theirs(*problem),
        sklearn=None,
        check=check,
        backends=("numba",),
    )


def value_iteration(mdp: MDP) -> np.ndarray:
    return ValueIteration(GAMMA).fit(mdp).value_


CASES = [
    planning(
        "value-iteration-scattered", scattered, 10_000, value_iteration, reference.value_iteration
    ),
    planning(
        "value-iteration-grid", slippery_grid, 10_000, value_iteration, reference.value_iteration
    ),
    planning(
        "policy-iteration",
        scattered,
        1200,
        lambda mdp: PolicyIteration(GAMMA).fit(mdp).value_,
        reference.policy_iteration,
    ),
    planning(
        "policy-evaluation",
        scattered,
        2500,
        lambda mdp: evaluate_policy(mdp, first_actions(mdp), GAMMA),
        lambda moves, rewards, gamma: reference.evaluate_policy(
            moves, rewards, np.zeros(len(rewards), int), gamma
        ),
    ),
    learning(
        "q-learning",
        lambda mdp, n: QLearning(n_episodes=n, **PLAY).fit(mdp).q_,
        lambda mdp, n: reference.q_learning(game(mdp), GAMMA, epsilons(n), MAX_STEPS, FADING)[0],
        policy_as_good,
    ),
    learning(
        "monte-carlo-control",
        lambda mdp, n: MonteCarloControl(n_episodes=n, final_epsilon=0.1, **PLAY).fit(mdp).q_,
        lambda mdp, n: reference.monte_carlo_control(
            game(mdp), GAMMA, epsilons(n), MAX_STEPS, step_decay=0.01, first_visit=True
        )[0],
        policy_as_good,
    ),
    learning(
        "monte-carlo-evaluation",
        start_value,
        lambda mdp, n: reference.monte_carlo_evaluation(
            game(mdp), first_actions(mdp), GAMMA, n, MAX_STEPS
        ),
        within_errors,
    ),
]
