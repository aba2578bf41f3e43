"""Seeded decision processes of any size, as sparse transitions and a table of rewards."""

import numpy as np
from scipy import sparse

from fastml.rl import MDP

N_ACTIONS = 4


def as_mdp(successors: np.ndarray, chances: np.ndarray, rewards: np.ndarray, terminal=None) -> MDP:
    """From a row of successors and of chances for each pair."""
    indptr = np.arange(0, successors.size + 1, successors.shape[1])
    shape = len(successors), len(rewards)
    return MDP(
        sparse.csr_array((chances.ravel(), successors.ravel(), indptr), shape), rewards, terminal
    )


def scattered(n: int, terminal_share: float = 0.0, branching: int = 3) -> MDP:
    """Each action leads to a few states drawn from all, so the chain mixes fast."""
    rng = np.random.default_rng(0)
    successors = rng.integers(n, size=(n * N_ACTIONS, branching))
    chances = rng.dirichlet(np.ones(branching), n * N_ACTIONS)
    return as_mdp(successors, chances, rng.random((n, N_ACTIONS)), rng.random(n) < terminal_share)


def slippery_grid(n: int) -> MDP:
    """A square field with a random cost in each cell, and an exit. One step in five slips aside."""
    side = round(n**0.5)
    row, column = np.divmod(np.arange(side * side), side)
    neighbours = np.column_stack(
        [
            np.clip(row + down, 0, side - 1) * side + np.clip(column + right, 0, side - 1)
            for down, right in [(0, -1), (1, 0), (0, 1), (-1, 0)]
        ]
    )
    successors = neighbours[:, (np.arange(N_ACTIONS)[:, None] + [-1, 0, 1]) % 4].reshape(-1, 3)
    chances = np.broadcast_to([0.1, 0.8, 0.1], successors.shape)
    return as_mdp(
        successors, chances, -np.random.default_rng(0).random(side * side), [side * side - 1]
    )
