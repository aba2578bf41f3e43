"""The records in which kernels receive a finite decision process and a learning agent."""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array


class Process(NamedTuple):
    """A finite Markov decision process, with its outcomes in compressed sparse rows.

    A state-action pair has the number `state * n_actions + action`, and its outcomes are
    `indptr[pair]:indptr[pair + 1]`. An outcome that ends the episode leads to an extra state, the
    end state, whose number is `n_states` and whose value is zero. Tables of values therefore have
    one more entry than there are states, and no Bellman backup tests for termination.

    Attributes
    ----------
    indptr : ndarray of int64, of shape (n_states * n_actions + 1,)
        The index of each pair's first outcome. An action that is not available has no outcomes.
    successors : ndarray of int32, of shape (n_outcomes,)
        The next state of each outcome.
    probabilities : ndarray of shape (n_outcomes,)
        The probability of each outcome. All are positive, and those of a pair sum to 1.
    outcome_rewards : ndarray of shape (n_outcomes,) or (0,)
        The reward of each outcome. It is empty if each outcome pays the reward of its pair.
    rewards : ndarray of shape (n_states, n_actions)
        The expected reward of each pair; -inf where the action is not available.
    start : ndarray of shape (n_states,)
        The probability that an episode begins in each state.
    """

    indptr: Array
    successors: Array
    probabilities: Array
    outcome_rewards: Array
    rewards: Array
    start: Array


Q_LEARNING, FIRST_VISIT, EVERY_VISIT, FOLLOW_POLICY = range(4)

# An agent's settings and progress, from which a kernel can resume in the middle of an episode.
RUN = np.dtype(
    [
        ("method", np.int64),
        ("gamma", np.float64),
        ("rate", np.float64),  # a pair's nth step size is rate / (1 + (n - 1) * decay)
        ("decay", np.float64),
        ("max_steps", np.int64),
        ("seed", np.uint64),
        ("n_draws", np.int64),  # the random numbers used so far
        ("episode", np.int64),
        ("state", np.int64),
        ("action", np.int64),
        ("n_recorded", np.int64),  # the steps stored in the trajectory
    ]
)
EPISODE = np.dtype(
    [
        ("epsilon", np.float64),
        ("reward", np.float64),
        ("length", np.int64),
        ("last_state", np.int64),
    ]
)
# A state's greatest action value, and the action that has it.
GREEDY = np.dtype([("value", np.float64), ("action", np.int64)])
TIED = -1  # stands for the greedy action where several actions have the greatest value
STEP = np.dtype([("state", np.int32), ("action", np.int32), ("reward", np.float64)])
# The returns that one episode gives for one key (see `sum_returns`). Over `count` visits they sum
# to `total` plus `discount` times the value of `last_state`, in which the episode stopped.
RETURN_SUMS = np.dtype(
    [
        ("key", np.int64),
        ("last_state", np.int64),
        ("count", np.float64),
        ("total", np.float64),
        ("discount", np.float64),
    ]
)


class Agent(NamedTuple):
    """The arrays that an agent reads and updates while it runs its episodes."""

    run: Array  # one RUN
    table: Array  # (n_states + 1, n_actions): action values, or a policy's cumulative probabilities
    greedy: Array  # one GREEDY for each row of action values
    visits: Array  # the number of updates of each pair
    first_step: Array  # the step of each pair's first visit; valid for the episode's own pairs
    trajectory: Array  # the STEPs that have yet to be learned from
    episodes: Array  # one EPISODE for each episode to be run
