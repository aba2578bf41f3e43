"""Building a `Process`. Every form of input is first turned into a list of outcomes."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.rl import Process
from fastml._typing import Array, Matrix
from fastml.solvers.rl.process import (
    MAX_REWARD,
    MAX_STATES,
    SUM_TOLERANCE,
    as_floats,
    as_indices,
    raise_at_first,
    start_distribution,
)


def process_from_arrays(
    transitions: Matrix,
    rewards: Matrix,
    terminal: Any = None,
    *,
    start: Any = None,
    available: Any = None,
) -> Process:
    """Build a checked process from arrays of transition probabilities and rewards.

    Parameters
    ----------
    transitions : array, sparse matrix or list of sparse matrices
        The probability of each next state, in any form that `fastml.rl.MDP` takes.
    rewards : array, sparse matrix or list of sparse matrices
        The reward of each state, of each state and action, or of each transition.
    terminal : state numbers or a boolean mask, optional
        The states whose entry ends the episode.
    start : int or array of shape (n_states,), optional
        The start state, or the probability of each. The default is uniform over non-terminal
        states.
    available : boolean array of shape (n_states, n_actions), optional
        The actions that can be taken; by default, all.

    Returns
    -------
    Process
        A copy of the input, as the solvers take it.
    """
    table = _by_pair("transitions", transitions)
    shape = table.shape[1], table.shape[0] // table.shape[1]
    pairs = np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))
    if sparse.issparse(rewards) and rewards.shape == shape:
        rewards = rewards.toarray()
    if _is_sparse(rewards) or np.ndim(rewards) == 3 or np.shape(rewards) == table.shape != shape:
        by_outcome = _by_pair("rewards", rewards)
        if by_outcome.shape != table.shape:
            raise ValueError("Rewards by transition must have the shape of the transitions.")
        given = by_outcome[pairs, table.indices] if len(pairs) else np.empty(0)
    else:
        given = as_floats("rewards", rewards)
        if given.shape not in (shape, shape[:1]):
            raise ValueError(
                f"rewards must have shape {shape[:1]}, {shape} or {(*shape, shape[0])}; "
                f"got {given.shape}."
            )
        given = np.broadcast_to(given.reshape(shape[0], -1), shape)
    available = np.ones(shape, bool) if available is None else np.asarray(available)
    if available.shape != shape or available.dtype != bool:
        raise ValueError(f"available must be a boolean array of shape {shape}.")
    return _assemble(pairs, table.indices, table.data, given, available, terminal, start)


def process_from_outcomes(
    outcomes: Any,
    terminal: Any = None,
    *,
    start: Any = None,
    n_states: int | None = None,
    n_actions: int | None = None,
) -> Process:
    """Build a checked process from a table with one row for each outcome.

    Parameters
    ----------
    outcomes : array of shape (n_outcomes, 5) or (n_outcomes, 6)
        Rows of (state, action, probability, next state, reward, terminated). The last column is
        optional. An action without rows is not available.
    terminal : state numbers or a boolean mask, optional
        The states whose entry ends the episode.
    start : int or array of shape (n_states,), optional
        The start state, or the probability of each. The default is uniform over non-terminal
        states.
    n_states, n_actions : int, optional
        By default, one more than the highest number in the rows.

    Returns
    -------
    Process
        A copy of the input, as the solvers take it.
    """
    rows = as_floats("outcomes", outcomes)
    if rows.ndim != 2 or rows.shape[1] not in (5, 6) or not len(rows):
        raise ValueError(
            "outcomes must be rows of (state, action, probability, next state, reward), with "
            f"terminated as an optional sixth column; got shape {rows.shape}."
        )
    limits = [
        MAX_STATES if count is None else _checks.integer(name, count, 1, MAX_STATES)
        for name, count in (("n_states", n_states), ("n_actions", n_actions))
    ]
    states, successors = as_indices("States", rows[:, [0, 3]].T, limits[0])
    actions = as_indices("Actions", rows[:, 1], limits[1])
    n_states = int(n_states or max(states.max(), successors.max()) + 1)
    n_actions = int(n_actions or actions.max() + 1)
    if rows.shape[1] == 6:
        successors[as_indices("The flags for terminated", rows[:, 5], 2) == 1] = n_states
    _checks.check_memory(
        f"{n_states:,} states x {n_actions:,} actions", 32.0 * n_states * n_actions
    )
    available = np.zeros((n_states, n_actions), bool)
    available[states, actions] = True
    pairs = states * n_actions + actions
    return _assemble(pairs, successors, rows[:, 2], rows[:, 4], available, terminal, start)


def _assemble(
    pairs: Array,
    successors: Array,
    probabilities: Array,
    rewards: Array,
    available: Array,
    terminal: Any,
    start: Any,
) -> Process:
    """Check a list of outcomes, rescale their probabilities, and sort them into a `Process`.

    `rewards` is a table by state and action, or has an entry for each outcome.
    """
    n_states, n_actions = available.shape
    raise_at, by_outcome = partial(raise_at_first, n_actions=n_actions), rewards.ndim == 1
    is_terminal = _terminal_mask(terminal, n_states)
    for state in np.flatnonzero(~available.any(1) & ~is_terminal)[:1]:
        raise ValueError(f"State {state} has no available action, and is not listed as terminal.")
    active = (available & ~is_terminal[:, None]).ravel()

    kept = active[pairs] & (probabilities != 0)
    if not kept.all():
        pairs, successors, probabilities = pairs[kept], successors[kept], probabilities[kept]
        rewards = rewards[kept] if by_outcome else rewards
    raise_at(~(probabilities > 0), lambda k: f"A probability of {{}} is {probabilities[k]}.", pairs)
    sums = np.bincount(pairs, probabilities, active.size)
    wrong = active & (abs(sums - 1) > SUM_TOLERANCE)
    raise_at(wrong, lambda k: f"The probabilities of {{}} sum to {sums[k]:.9g}, not 1.")
    given = rewards if by_outcome else np.where(active, rewards.ravel(), 0.0)
    raise_at(
        ~(abs(given) <= MAX_REWARD),
        lambda k: f"A reward of {{}} is {given[k]}; it must lie within ±{MAX_REWARD:g}.",
        pairs if by_outcome else None,
    )
    probabilities = probabilities / sums[pairs]
    expected = np.bincount(pairs, probabilities * given, active.size) if by_outcome else given
    expected = np.where(
        available | is_terminal[:, None], expected.reshape(available.shape), -np.inf
    )

    # In a terminal state every action ends the episode with a reward of zero.
    exits = np.flatnonzero(np.repeat(is_terminal, n_actions))
    pairs = np.append(pairs, exits)
    order = slice(None) if (pairs[:-1] <= pairs[1:]).all() else np.argsort(pairs, kind="stable")
    renumbered = np.append(np.where(is_terminal, n_states, np.arange(n_states)), n_states)

    def with_exits(column: Array, value: Any) -> Array:
        return np.append(column, np.full(len(exits), value, column.dtype))[order]

    return Process(
        indptr=np.append(0, np.bincount(pairs, minlength=active.size).cumsum()),
        successors=with_exits(renumbered.astype(np.int32)[successors], n_states),
        probabilities=with_exits(probabilities, 1),
        outcome_rewards=with_exits(given, 0) if by_outcome else np.empty(0),
        rewards=expected,
        start=start_distribution(start, is_terminal),
    )


def _is_sparse(table: Matrix) -> bool:
    listed = isinstance(table, list | tuple) and len(table) > 0
    return all(map(sparse.issparse, table if listed else [table]))


def _by_pair(name: str, table: Matrix) -> Matrix:
    """Return a table as a float64 CSR matrix, with a row for each pair and a column per state."""
    if _is_sparse(table) and not sparse.issparse(table):
        n = table[0].shape[0]
        if any(matrix.shape != (n, n) for matrix in table):
            raise ValueError(f"A list of {name} must hold one square matrix for each action.")
        stacked = sparse.vstack([_checked_rows(name, matrix) for matrix in table], "csr")
        return stacked[np.arange(stacked.shape[0]).reshape(-1, n).T.ravel()]
    table = table if sparse.issparse(table) else as_floats(name, table)
    shape = table.shape
    is_3d = len(shape) == 3 and shape[0] == shape[2]
    if 0 in shape or not (is_3d or (len(shape) == 2 and shape[0] % shape[1] == 0)):
        raise ValueError(
            f"{name} must have shape (states, actions, states) or (states * actions, states); "
            f"got {shape}."
        )
    table = table.reshape((-1, shape[-1]))
    return _checked_rows(name, table) if sparse.issparse(table) else sparse.csr_array(table)


def _checked_rows(name: str, table: Matrix) -> Matrix:
    rows = _checks.compressed(name, table)
    return sparse.csr_array((as_floats(name, rows.data), rows.indices, rows.indptr), rows.shape)


def _terminal_mask(terminal: Any, n_states: int) -> Array:
    given = np.asarray(sorted(terminal) if isinstance(terminal, set | frozenset) else terminal)
    if given.dtype == bool:
        if given.shape != (n_states,):
            raise ValueError(f"A mask of terminal states must have shape {(n_states,)}.")
        return given
    mask = np.zeros(n_states, bool)
    if terminal is not None:
        listed = as_indices("Terminal states", given, n_states).ravel()
        if len(listed) == n_states > 2 and listed.max() <= 1:
            raise ValueError("terminal looks like a mask of zeros and ones: give it as booleans.")
        mask[listed] = True
    return mask
