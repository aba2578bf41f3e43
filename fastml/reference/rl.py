"""Textbook planning and learning in a finite Markov decision process.

`transitions` is the CSR transition matrix, with the row `state * n_actions + action`. What a row
lacks to sum to 1 is its probability of ending the episode. `rewards` has a row for each state and a
column for each action. The nth update of a pair has the step size 1 / (1 + (n - 1) * `step_decay`).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._typing import Array, Matrix


def action_values(transitions: Matrix, rewards: Array, gamma: float, values: Array) -> Array:
    """Return the Bellman backup of `values` for every state and action."""
    return np.asarray(rewards + gamma * (transitions @ values).reshape(rewards.shape))


def value_iteration(transitions: Matrix, rewards: Array, gamma: float, tol: float = 1e-8) -> Array:
    """Return the optimal values, within `tol` times the largest. `gamma` must be below 1."""
    values = np.zeros(len(rewards))
    while True:
        previous, values = values, action_values(transitions, rewards, gamma, values).max(1)
        if gamma * abs(values - previous).max() <= (1 - gamma) * tol * abs(values).max():
            return np.asarray(values)


def evaluate_policy(transitions: Matrix, rewards: Array, policy: Array, gamma: float) -> Array:
    """Return the values of a deterministic policy, by a dense linear solve."""
    states = np.arange(len(rewards))
    chain = transitions[states * rewards.shape[1] + policy].toarray()
    return np.linalg.solve(np.eye(len(states)) - gamma * chain, rewards[states, policy])


def policy_iteration(transitions: Matrix, rewards: Array, gamma: float) -> Array:
    """Return the optimal values, by Howard's policy iteration."""
    policy = rewards.argmax(1)
    while True:
        values = evaluate_policy(transitions, rewards, policy, gamma)
        q = action_values(transitions, rewards, gamma, values)
        improves = q.max(1) > values + 1e-12 * abs(values).max()
        if not improves.any():
            return values
        policy = np.where(improves, q.argmax(1), policy)


class SimulatedEnvironment:
    """A simulator of episodes in a process in which every action is available."""

    def __init__(self, transitions: Matrix, rewards: Array, start: Array, seed: int = 0) -> None:
        self.rewards, self.start, self.end = rewards, start.cumsum(), len(rewards)
        self.cumulative = [
            row.cumsum() for row in np.split(transitions.data, transitions.indptr[1:-1])
        ]
        self.successors = [
            [*row, self.end] for row in np.split(transitions.indices, transitions.indptr[1:-1])
        ]
        self.rng = np.random.default_rng(seed)

    def episode(self, q: Array, epsilon: float, max_steps: int) -> Iterator[tuple[Any, ...]]:
        """Yield (state, action, reward, next state) for each step of an epsilon-greedy agent."""
        rng, n_actions = self.rng, q.shape[1]
        state = self.start.searchsorted(rng.random() * self.start[-1], "right")
        for _ in range(max_steps):
            if rng.random() < epsilon:
                action = rng.integers(n_actions)
            else:
                best = np.flatnonzero(q[state] == q[state].max())
                action = best[int(rng.random() * len(best))]
            pair = state * n_actions + action
            successor = self.successors[pair][self.cumulative[pair].searchsorted(rng.random())]
            yield state, action, self.rewards[state, action], successor
            if (state := successor) == self.end:
                return


def q_learning(
    environment: SimulatedEnvironment,
    gamma: float,
    epsilons: Array,
    max_steps: int,
    step_decay: float,
) -> Any:
    """Run one episode for each epsilon, and return the action values and their update counts."""
    q, visits = np.zeros((2, environment.end + 1, environment.rewards.shape[1]))
    for epsilon in epsilons:
        for state, action, reward, successor in environment.episode(q, epsilon, max_steps):
            error = reward + gamma * q[successor].max() - q[state, action]
            q[state, action] += error / (1 + step_decay * visits[state, action])
            visits[state, action] += 1
    return q[:-1], visits[:-1]


def monte_carlo_control(
    environment: SimulatedEnvironment,
    gamma: float,
    epsilons: Array,
    max_steps: int,
    step_decay: float,
    first_visit: bool,
) -> Any:
    """Run one episode for each epsilon, and return the action values and their update counts."""
    q, visits = np.zeros((2, environment.end + 1, environment.rewards.shape[1]))
    for epsilon in epsilons:
        steps = list(environment.episode(q, epsilon, max_steps))
        first = {step[:2]: t for t, step in reversed(list(enumerate(steps)))}
        episode_return = q[steps[-1][3]].max()
        for t, (state, action, reward, _) in reversed(list(enumerate(steps))):
            episode_return = reward + gamma * episode_return
            if not first_visit or first[state, action] == t:
                error = episode_return - q[state, action]
                q[state, action] += error / (1 + step_decay * visits[state, action])
                visits[state, action] += 1
    return q[:-1], visits[:-1]


def monte_carlo_evaluation(
    environment: SimulatedEnvironment, policy: Array, gamma: float, n_episodes: int, max_steps: int
) -> tuple[float, float]:
    """Return the mean return of whole episodes, and its standard error."""
    one_hot = np.eye(environment.rewards.shape[1])[policy]
    returns = [
        sum(gamma**t * step[2] for t, step in enumerate(environment.episode(one_hot, 0, max_steps)))
        for _ in range(n_episodes)
    ]
    return float(np.mean(returns)), float(np.std(returns, ddof=1) / np.sqrt(n_episodes))
