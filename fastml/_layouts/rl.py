"""A finite decision process, and an agent at play in one, as kernels see them."""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array


class Process(NamedTuple):
    """Pair `state * n_actions + action` has the outcomes `indptr[pair]:indptr[pair + 1]`.

    An outcome that ends the episode leads to `n_states`, the end, which is worth zero. So tables of
    values have one more entry than there are states, and no loop tests for termination.
    """

    indptr: Array  # int64
    successors: Array  # int32
    probabilities: Array  # positive; those of a pair sum to 1
    outcome_rewards: Array  # empty if each outcome pays its pair's reward
    rewards: Array  # expected, (n_states, n_actions); -inf and no outcomes if not available
    start: Array  # the chance that an episode begins in each state


Q_LEARNING, FIRST_VISIT, EVERY_VISIT, FOLLOW_POLICY = range(4)

# An agent's settings and its place in its run: all that a kernel needs to resume in mid-episode.
RUN = np.dtype(
    [
        ("method", np.int64),
        ("gamma", np.float64),
        ("rate", np.float64),  # the nth update of a pair steps rate / (1 + (n - 1) * fading)
        ("fading", np.float64),
        ("max_steps", np.int64),
        ("seed", np.uint64),
        ("draws", np.int64),  # random words used so far
        ("episode", np.int64),
        ("state", np.int64),
        ("action", np.int64),
        ("filled", np.int64),  # steps on the trail
    ]
)
EPISODE = np.dtype(
    [("epsilon", np.float64), ("reward", np.float64), ("length", np.int64), ("last", np.int64)]
)
LEADER = np.dtype([("value", np.float64), ("action", np.int64)])
TIED = -1  # in place of a leading action
STEP = np.dtype([("state", np.int32), ("action", np.int32), ("reward", np.float64)])
# What one episode tells of one value: over `count` visits, the returns sum to `total` plus `tail`
# times the value of the state `last`, in which the episode stopped.
EVIDENCE = np.dtype(
    [
        ("key", np.int64),
        ("last", np.int64),
        ("count", np.float64),
        ("total", np.float64),
        ("tail", np.float64),
    ]
)


class Agent(NamedTuple):
    run: Array  # one RUN
    table: Array  # (n_states + 1, n_actions): action values, or a policy's cumulative chances
    leaders: Array  # the LEADER of each row of action values
    visits: Array  # the updates of each pair
    first_step: Array  # for each pair, where on the trail it may have been met first
    trail: Array  # the STEPs that have yet to be learned from
    episodes: Array  # one EPISODE for each to be played
