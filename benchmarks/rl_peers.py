"""Time fastml.rl beside its peers: `python -m benchmarks.rl_peers [planning] [learning]`.

`planning` needs QuantEcon, which no dependency group installs, and `learning` needs Gymnasium.
"""

import argparse
import random
import time
from bisect import bisect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.cases.rl import FADING, epsilons, game
from benchmarks.rl_problems import scattered, slippery_grid
from fastml.reference import rl as reference
from fastml.rl import MDP, QLearning, ValueIteration

GAMMA, TOL = 0.95, 1e-4
PROBLEMS = {
    "scattered": scattered,
    "scattered with terminal states": partial(scattered, terminal_share=0.002),
    "slippery grid": slippery_grid,
}


def timed(run: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = run(*arguments, **options)
    return time.perf_counter() - start, answer


def discrete_dp(mdp: MDP) -> Any:
    """The same problem for QuantEcon, where the end is one more state."""
    from quantecon.markov import DiscreteDP

    p, (n_states, n_actions) = mdp.process, mdp.rewards.shape
    indptr = np.append(p.indptr, p.indptr[-1] + 1).astype(np.int32)
    successors = np.append(p.successors, np.int32(n_states))
    moves = sparse.csr_matrix(
        (np.append(p.probabilities, 1), successors, indptr), (len(indptr) - 1, n_states + 1)
    )
    states, actions = np.divmod(np.arange(moves.shape[0]), n_actions)
    return DiscreteDP(np.append(p.rewards, 0), moves, GAMMA, states, actions)


def planning(name: str, n_states: int) -> str:
    """Both are asked for the same bound on the error, and their true errors are shown."""
    small, mdp = PROBLEMS[name](100), PROBLEMS[name](n_states)
    ValueIteration(GAMMA).fit(small)  # compiles, as does the next line
    discrete_dp(small).value_iteration()
    ours, model = timed(ValueIteration(GAMMA, tol=TOL).fit, mdp)
    solve = discrete_dp(mdp).value_iteration
    theirs, result = timed(solve, epsilon=2 * TOL * abs(model.value_).max(), max_iter=10**6)
    exact = ValueIteration(GAMMA).fit(mdp).value_
    return (
        f"| {name} | {theirs:.2f} | {result.num_iter} | {abs(result.v[:-1] - exact).max():.1e} "
        f"| {ours:.2f} | {model.n_iter_} | {abs(model.value_ - exact).max():.1e} "
        f"| {theirs / ours:.1f}x |"
    )


def loop_over_arrays(mdp: MDP, n_episodes: int) -> int:
    return reference.q_learning(game(mdp), 0.99, epsilons(n_episodes), 1000, FADING)[1].sum()


def loop_over_lists(mdp: MDP, n_episodes: int) -> int:
    """The same rule without NumPy, whose calls are most of the reference's time."""
    played, end, actions = game(mdp), mdp.n_states, range(mdp.n_actions)
    cumulative = [row.tolist() for row in played.cumulative]
    successors = [list(map(int, row)) for row in played.successors]
    rewards, start, draw = mdp.rewards.tolist(), played.start.tolist(), random.Random(0).random
    q, visits = np.zeros((2, end + 1, len(actions))).tolist()
    for epsilon in epsilons(n_episodes).tolist():
        state = bisect(start, draw() * start[-1])
        for _ in range(1000):
            row, best = q[state], max(q[state])
            choices = actions if draw() < epsilon else [a for a in actions if row[a] == best]
            action = choices[int(draw() * len(choices))]
            pair = state * len(actions) + action
            successor = successors[pair][bisect(cumulative[pair], draw())]
            error = rewards[state][action] + 0.99 * max(q[successor]) - row[action]
            row[action] += error / (1 + FADING * visits[state][action])
            visits[state][action] += 1
            if (state := successor) == end:
                break
    return int(np.sum(visits))


def learning(name: str) -> str:
    import gymnasium

    env = gymnasium.make(name)
    mdp = MDP.from_gymnasium(env)

    def learn(problem: Any, n_episodes: int) -> int:
        return QLearning(n_episodes=n_episodes, random_state=0).fit(problem).n_steps_

    def rate(run: Callable[[Any, int], int], problem: Any, n_episodes: int) -> float:
        run(problem, 1)
        seconds, steps = timed(run, problem, n_episodes)
        return steps / seconds

    arrays, lists = rate(loop_over_arrays, mdp, 1000), rate(loop_over_lists, mdp, 5000)
    live, ours = rate(learn, env, 500), rate(learn, mdp, 200_000)
    return (
        f"| {name} | {arrays:,.0f} | {lists:,.0f} | {live:,.0f} | {ours:,.0f} "
        f"| {ours / arrays:.0f}x | {ours / lists:.0f}x |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["planning", "learning"])
    parser.add_argument("--states", type=int, default=1_000_000)
    options = parser.parse_args()
    if "planning" in options.parts:
        print("| problem | QuantEcon, s | sweeps | error | fastml, s | sweeps | error | ratio |")
        print("|---|" + "--:|" * 7)
        for name in PROBLEMS:
            print(planning(name, options.states), flush=True)
    if "learning" in options.parts:
        print("\n| steps a second | NumPy loop | list loop | live | MDP | to NumPy | to lists |")
        print("|---|" + "--:|" * 6)
        for name in "FrozenLake-v1", "Taxi-v4":
            print(learning(name), flush=True)


if __name__ == "__main__":
    main()
