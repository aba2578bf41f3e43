"""Building a process: every form of input becomes a list of outcomes, and that a `Process`."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.rl import Process
from fastml._typing import Array, Matrix
from fastml.solvers.rl.process import (
    LARGEST_REWARD,
    MAX_STATES,
    SUM_TOLERANCE,
    floats,
    indices,
    refuse_first,
    start_chances,
)


def process_from_arrays(
    transitions: Matrix,
    rewards: Matrix,
    terminal: Any = None,
    *,
    start: Any = None,
    available: Any = None,
) -> Process:
    """The process with these transition probabilities. `fastml.rl.MDP` describes the arguments."""
    table = _by_pair("transitions", transitions)
    shape = table.shape[1], table.shape[0] // table.shape[1]
    pairs = np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))
    if sparse.issparse(rewards) and rewards.shape == shape:
        rewards = rewards.toarray()
    if _is_sparse(rewards) or np.ndim(rewards) == 3 or np.shape(rewards) == table.shape != shape:
        by_outcome = _by_pair("rewards", rewards)
        if by_outcome.shape != table.shape:
            raise ValueError("Rewards by transition must have the shape of the transitions.")
        paid = by_outcome[pairs, table.indices] if len(pairs) else np.empty(0)
    else:
        paid = floats("rewards", rewards)
        if paid.shape not in (shape, shape[:1]):
            raise ValueError(
                f"rewards must have shape {shape[:1]}, {shape} or {(*shape, shape[0])}; "
                f"got {paid.shape}."
            )
        paid = np.broadcast_to(paid.reshape(shape[0], -1), shape)
    available = np.ones(shape, bool) if available is None else np.asarray(available)
    if available.shape != shape or available.dtype != bool:
        raise ValueError(f"available must be a boolean array of shape {shape}.")
    return _assemble(pairs, table.indices, table.data, paid, available, terminal, start)


def process_from_outcomes(
    outcomes: Any,
    terminal: Any = None,
    *,
    start: Any = None,
    n_states: int | None = None,
    n_actions: int | None = None,
) -> Process:
    """The process with these rows. `fastml.rl.MDP.from_outcomes` describes the arguments."""
    rows = floats("outcomes", outcomes)
    if rows.ndim != 2 or rows.shape[1] not in (5, 6) or not len(rows):
        raise ValueError(
            "outcomes must be rows of (state, action, probability, next state, reward), with "
            f"terminated as an optional sixth column; got shape {rows.shape}."
        )
    limits = [
        MAX_STATES if count is None else _checks.integer(name, count, 1, MAX_STATES)
        for name, count in (("n_states", n_states), ("n_actions", n_actions))
    ]
    states, successors = indices("States", rows[:, [0, 3]].T, limits[0])
    actions = indices("Actions", rows[:, 1], limits[1])
    n_states = int(n_states or max(states.max(), successors.max()) + 1)
    n_actions = int(n_actions or actions.max() + 1)
    if rows.shape[1] == 6:
        successors[indices("The flags for terminated", rows[:, 5], 2) == 1] = n_states
    _checks.affordable(f"{n_states:,} states x {n_actions:,} actions", 32.0 * n_states * n_actions)
    available = np.zeros((n_states, n_actions), bool)
    available[states, actions] = True
    pairs = states * n_actions + actions
    return _assemble(pairs, successors, rows[:, 2], rows[:, 4], available, terminal, start)


def _assemble(
    pairs: Array,
    successors: Array,
    chances: Array,
    rewards: Array,
    available: Array,
    terminal: Any,
    start: Any,
) -> Process:
    """`rewards` is a table by state and action, or has an entry for each outcome."""
    n_states, n_actions = available.shape
    refuse, by_outcome = partial(refuse_first, n_actions=n_actions), rewards.ndim == 1
    ended = _terminal_mask(terminal, n_states)
    for state in np.flatnonzero(~available.any(1) & ~ended)[:1]:
        raise ValueError(f"State {state} has no available action, and is not listed as terminal.")
    acting = (available & ~ended[:, None]).ravel()

    kept = acting[pairs] & (chances != 0)
    if not kept.all():
        pairs, successors, chances = pairs[kept], successors[kept], chances[kept]
        rewards = rewards[kept] if by_outcome else rewards
    refuse(~(chances > 0), lambda k: f"A probability of {{}} is {chances[k]}.", pairs)
    sums = np.bincount(pairs, chances, acting.size)
    wrong = acting & (abs(sums - 1) > SUM_TOLERANCE)
    refuse(wrong, lambda k: f"The probabilities of {{}} sum to {sums[k]:.9g}, not 1.")
    paid = rewards if by_outcome else np.where(acting, rewards.ravel(), 0.0)
    refuse(
        ~(abs(paid) <= LARGEST_REWARD),
        lambda k: f"A reward of {{}} is {paid[k]}; it must lie within ±{LARGEST_REWARD:g}.",
        pairs if by_outcome else None,
    )
    chances = chances / sums[pairs]
    expected = np.bincount(pairs, chances * paid, acting.size) if by_outcome else paid
    expected = np.where(available | ended[:, None], expected.reshape(available.shape), -np.inf)

    # In a terminal state every action ends the episode for nothing.
    exits = np.flatnonzero(np.repeat(ended, n_actions))
    pairs = np.append(pairs, exits)
    order = slice(None) if (pairs[:-1] <= pairs[1:]).all() else np.argsort(pairs, kind="stable")
    renumbered = np.append(np.where(ended, n_states, np.arange(n_states)), n_states)

    def with_exits(column: Array, value: Any) -> Array:
        return np.append(column, np.full(len(exits), value, column.dtype))[order]

    return Process(
        indptr=np.append(0, np.bincount(pairs, minlength=acting.size).cumsum()),
        successors=with_exits(renumbered.astype(np.int32)[successors], n_states),
        probabilities=with_exits(chances, 1),
        outcome_rewards=with_exits(paid, 0) if by_outcome else np.empty(0),
        rewards=expected,
        start=start_chances(start, ended),
    )


def _is_sparse(table: Matrix) -> bool:
    listed = isinstance(table, list | tuple) and len(table) > 0
    return all(map(sparse.issparse, table if listed else [table]))


def _by_pair(name: str, table: Matrix) -> Matrix:
    """A CSR matrix of float64 with a row for each pair and a column for each state."""
    if _is_sparse(table) and not sparse.issparse(table):
        n = table[0].shape[0]
        if any(matrix.shape != (n, n) for matrix in table):
            raise ValueError(f"A list of {name} must hold one square matrix for each action.")
        stacked = sparse.vstack([_checked_rows(name, matrix) for matrix in table], "csr")
        return stacked[np.arange(stacked.shape[0]).reshape(-1, n).T.ravel()]
    table = table if sparse.issparse(table) else floats(name, table)
    shape = table.shape
    cube = len(shape) == 3 and shape[0] == shape[2]
    if 0 in shape or not (cube or (len(shape) == 2 and shape[0] % shape[1] == 0)):
        raise ValueError(
            f"{name} must have shape (states, actions, states) or (states * actions, states); "
            f"got {shape}."
        )
    table = table.reshape((-1, shape[-1]))
    return _checked_rows(name, table) if sparse.issparse(table) else sparse.csr_array(table)


def _checked_rows(name: str, table: Matrix) -> Matrix:
    rows = _checks.compressed(name, table)
    return sparse.csr_array((floats(name, rows.data), rows.indices, rows.indptr), rows.shape)


def _terminal_mask(terminal: Any, n_states: int) -> Array:
    given = np.asarray(sorted(terminal) if isinstance(terminal, set | frozenset) else terminal)
    if given.dtype == bool:
        if given.shape != (n_states,):
            raise ValueError(f"A mask of terminal states must have shape {(n_states,)}.")
        return given
    mask = np.zeros(n_states, bool)
    if terminal is not None:
        listed = indices("Terminal states", given, n_states).ravel()
        if len(listed) == n_states > 2 and listed.max() <= 1:
            raise ValueError("terminal looks like a mask of zeros and ones: give it as booleans.")
        mask[listed] = True
    return mask
