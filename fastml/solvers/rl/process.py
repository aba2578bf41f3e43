"""Checks and views of a finite Markov decision process, and checks of policies.

An error names the state and the action at fault.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.rl import Process
from fastml._runtime.pool import even_spans, run_tasks
from fastml._typing import Array, Matrix

SUM_TOLERANCE = 1e-6  # admits probabilities that were rounded to float32; they are then rescaled
RESCALED_TOLERANCE = 1e-10  # the rounding error left after rescaling, in a sum of a million terms
MAX_REWARD = 1e140  # the squares of returns must not overflow
MAX_STATES = 2**31 - 2  # the states and the end state are numbered in int32
BLOCK_ENTRIES = 1 << 18  # the entries of one task: about a millisecond of a sweep


def check_process(process: Process) -> Process:
    """Check everything that kernels assume of a process, and return it as read-only views."""
    if not isinstance(process, Process):
        raise TypeError(f"Expected a Process; got {type(process).__name__}.")
    types = np.int64, np.int32, *[np.float64] * 4
    for name, field, dtype in zip(Process._fields, process, types, strict=True):
        ndim = 2 if name == "rewards" else 1
        if not isinstance(field, np.ndarray) or field.dtype != dtype or field.ndim != ndim:
            raise ValueError(f"The process's {name} must be a {ndim}D array of {dtype.__name__}.")
    process = read_only(process)
    indptr, size = process.indptr, len(process.successors)
    if not (
        0 < process.rewards.size == len(indptr) - 1
        and (indptr[0], indptr[-1], len(process.probabilities)) == (0, size, size)
        and (indptr[:-1] <= indptr[1:]).all()
        and len(process.outcome_rewards) in (0, size)
        and all(run_tasks(partial(_is_valid_block, process), state_blocks(process)))
    ):
        raise ValueError("The process's outcomes, probabilities and rewards do not agree.")
    start_distribution(process.start, np.zeros(len(process.rewards), bool))
    return process


def read_only(process: Process) -> Process:
    """Return the process as read-only views, so that one compilation serves memory maps too."""
    views = [np.require(field, requirements=["C", "ALIGNED", "E"]).view() for field in process]
    for view in views:
        view.flags.writeable = False
    return Process(*views)


def check_policy(policy: Any, available: Array) -> Array:
    """Check a deterministic or stochastic policy, and return its table of action probabilities."""
    given, (n_states, n_actions) = as_floats("policy", policy), available.shape
    if given.shape == (n_states,):
        given = as_indices("The policy's actions", given, n_actions)[:, None] == np.arange(
            n_actions
        )
    elif given.shape != available.shape:
        raise ValueError(
            f"policy must have shape {(n_states,)} or {available.shape}; got {given.shape}."
        )
    raise_at = partial(raise_at_first, n_actions=n_actions)
    raise_at(~(given >= 0), lambda k: f"The policy has the probability {given.flat[k]} for {{}}.")
    raise_at((given > 0) & ~available, lambda _: "The policy chooses {}, which is not available.")
    sums = given.sum(1)
    for state in np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE)[:1]:
        raise ValueError(
            f"The policy's probabilities in state {state} sum to {sums[state]}, not 1."
        )
    return np.asarray(given / sums[:, None])


def as_floats(name: str, values: Any) -> Array:
    """Return `values` as an array of float64, or raise an error that names the argument."""
    _checks.not_lazy(**{name: values})
    try:
        found = np.asarray(values)
        if found.dtype.kind in "biufO":
            return found.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    raise ValueError(f"{name} must hold real numbers; got dtype {found.dtype}.")


def as_indices(name: str, values: Any, count: int) -> Array:
    """Check for whole numbers from 0 to `count` - 1, and return them as a new array of int64."""
    found = as_floats(name, values)
    valid = (found >= 0) & (found < count) & (found == np.floor(found))
    if not valid.all():
        wrong = found[~valid][0]
        raise ValueError(f"{name} must be whole numbers from 0 to {count - 1}; got {wrong:g}.")
    return found.astype(np.int64)


def outcome_matrix(process: Process) -> Matrix:
    """Return the transition probabilities as a CSR matrix that shares the process's arrays.

    It has a row for each pair, and a column for each state and for the end state.
    """
    indptr = process.indptr.astype(np.int32) if process.indptr[-1] < 2**31 else process.indptr
    shape = process.rewards.size, len(process.rewards) + 1
    return sparse.csr_array((process.probabilities, process.successors, indptr), shape)


def state_blocks(process: Process) -> list[tuple[int, int]]:
    """Return the (start, stop) of consecutive blocks of states, one for each task."""
    n_actions = process.rewards.shape[1]
    return row_blocks(process.indptr[::n_actions], n_actions)


def row_blocks(indptr: Array, work_per_row: int = 1) -> list[tuple[int, int]]:
    """Return the (start, stop) of consecutive blocks of a CSR matrix's rows, one for each task."""
    runs = even_spans(np.diff(indptr) + work_per_row, BLOCK_ENTRIES)
    return [(rows.start, rows.stop) for rows in runs]


def raise_at_first(
    wrong: Array, message: Callable[[int], str], pairs: Array | None = None, *, n_actions: int
) -> None:
    """Raise a ValueError for the first true entry of `wrong`, if there is one.

    `message(entry)` gives the text, with braces for the state and action. The entries are pairs,
    unless `pairs` gives the pair of each.
    """
    if wrong.any():
        entry = int(wrong.argmax())
        state, action = divmod(entry if pairs is None else pairs[entry], n_actions)
        raise ValueError(message(entry).format(f"state {state}, action {action}"))


def start_distribution(start: Any, is_terminal: Array) -> Array:
    """Return the start probabilities. The default is uniform over the non-terminal states."""
    if start is None:
        probabilities = (~is_terminal | is_terminal.all()).astype(np.float64)
    elif np.ndim(start) == 0:
        probabilities = np.arange(len(is_terminal)) == as_indices(
            "Start states", start, len(is_terminal)
        )
    else:
        probabilities = _checks.array("start", start, is_terminal.shape)
        if probabilities.min() < 0 or abs(probabilities.sum() - 1) > SUM_TOLERANCE:
            raise ValueError("start must be a state, or probabilities that sum to 1.")
    return np.asarray(probabilities / probabilities.sum())


def _is_valid_block(process: Process, block: tuple[int, int]) -> bool:
    """Return whether the outcomes, probabilities and rewards of a block of states agree."""
    (n_states, n_actions), rewards = process.rewards.shape, process.rewards[slice(*block)]
    indptr = process.indptr[block[0] * n_actions : block[1] * n_actions + 1]
    outcomes, nonempty = slice(indptr[0], indptr[-1]), indptr[:-1] < indptr[1:]
    if (nonempty != (rewards.ravel() != -np.inf)).any() or (np.diff(indptr[::n_actions]) < 1).any():
        return False
    firsts, expected = indptr[:-1][nonempty] - indptr[0], rewards.ravel()[nonempty]
    successors, probabilities = process.successors[outcomes], process.probabilities[outcomes]
    earned = process.outcome_rewards[outcomes] if len(process.outcome_rewards) else expected
    if not (
        0 <= successors.min() <= successors.max() <= n_states
        and 0 < probabilities.min() <= probabilities.max() <= 1
        and abs(np.add.reduceat(probabilities, firsts) - 1).max() <= RESCALED_TOLERANCE
        and (largest := abs(earned).max()) <= MAX_REWARD
    ):
        return False
    means = expected if earned is expected else np.add.reduceat(probabilities * earned, firsts)
    return bool(abs(means - expected).max() <= RESCALED_TOLERANCE * largest)
