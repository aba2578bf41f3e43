"""Checking a finite Markov decision process and the policies that act in one, and reading it.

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
RESCALED_TOLERANCE = 1e-10  # what rounding can leave of that in a sum of a million terms
LARGEST_REWARD = 1e140  # returns must have squares
MAX_STATES = 2**31 - 2  # states and the end are numbered in int32
BLOCK_ENTRIES = 1 << 18  # visited in one task: about a millisecond of a sweep


def check_process(process: Process) -> Process:
    """The process as kernels take it, if it keeps every promise of its layout."""
    if not isinstance(process, Process):
        raise TypeError(f"Expected a Process; got {type(process).__name__}.")
    types = np.int64, np.int32, *[np.float64] * 4
    for name, field, dtype in zip(Process._fields, process, types, strict=True):
        ndim = 2 if name == "rewards" else 1
        if not isinstance(field, np.ndarray) or field.dtype != dtype or field.ndim != ndim:
            raise ValueError(f"The process's {name} must be a {ndim}D array of {dtype.__name__}.")
    process = frozen(process)
    indptr, size = process.indptr, len(process.successors)
    if not (
        0 < process.rewards.size == len(indptr) - 1
        and (indptr[0], indptr[-1], len(process.probabilities)) == (0, size, size)
        and (indptr[:-1] <= indptr[1:]).all()
        and len(process.outcome_rewards) in (0, size)
        and all(run_tasks(partial(_is_sound, process), state_blocks(process)))
    ):
        raise ValueError("The process's outcomes, probabilities and rewards do not agree.")
    start_chances(process.start, np.zeros(len(process.rewards), bool))
    return process


def frozen(process: Process) -> Process:
    """The process as read-only views, so that one compilation serves memory maps too."""
    views = [np.require(field, requirements=["C", "ALIGNED", "E"]).view() for field in process]
    for view in views:
        view.flags.writeable = False
    return Process(*views)


def check_policy(policy: Any, available: Array) -> Array:
    """The chance of each action in each state, from these or from one action for each state."""
    given, (n_states, n_actions) = floats("policy", policy), available.shape
    if given.shape == (n_states,):
        given = indices("The policy's actions", given, n_actions)[:, None] == np.arange(n_actions)
    elif given.shape != available.shape:
        raise ValueError(
            f"policy must have shape {(n_states,)} or {available.shape}; got {given.shape}."
        )
    refuse = partial(refuse_first, n_actions=n_actions)
    refuse(~(given >= 0), lambda k: f"The policy has the probability {given.flat[k]} for {{}}.")
    refuse((given > 0) & ~available, lambda _: "The policy chooses {}, which is not available.")
    sums = given.sum(1)
    for state in np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE)[:1]:
        raise ValueError(
            f"The policy's probabilities in state {state} sum to {sums[state]}, not 1."
        )
    return np.asarray(given / sums[:, None])


def floats(name: str, values: Any) -> Array:
    _checks.not_lazy(**{name: values})
    try:
        found = np.asarray(values)
        if found.dtype.kind in "biufO":
            return found.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    raise ValueError(f"{name} must hold real numbers; got dtype {found.dtype}.")


def indices(name: str, values: Any, count: int) -> Array:
    """Whole numbers from 0 to `count` - 1, as a new array of int64."""
    found = floats(name, values)
    valid = (found >= 0) & (found < count) & (found == np.floor(found))
    if not valid.all():
        wrong = found[~valid][0]
        raise ValueError(f"{name} must be whole numbers from 0 to {count - 1}; got {wrong:g}.")
    return found.astype(np.int64)


def outcome_matrix(process: Process) -> Matrix:
    """The probabilities by pair and successor, the end included. It shares the process's arrays."""
    indptr = process.indptr.astype(np.int32) if process.indptr[-1] < 2**31 else process.indptr
    shape = process.rewards.size, len(process.rewards) + 1
    return sparse.csr_array((process.probabilities, process.successors, indptr), shape)


def state_blocks(process: Process) -> list[tuple[int, int]]:
    n_actions = process.rewards.shape[1]
    return row_blocks(process.indptr[::n_actions], n_actions)


def row_blocks(indptr: Array, work_per_row: int = 1) -> list[tuple[int, int]]:
    """The starts and stops of runs of rows that each make a task."""
    runs = even_spans(np.diff(indptr) + work_per_row, BLOCK_ENTRIES)
    return [(rows.start, rows.stop) for rows in runs]


def refuse_first(
    wrong: Array, fault: Callable[[int], str], pairs: Array | None = None, *, n_actions: int
) -> None:
    """Raise for the first wrong entry, with its state and action in the braces of its `fault`."""
    if wrong.any():
        entry = int(wrong.argmax())
        state, action = divmod(entry if pairs is None else pairs[entry], n_actions)
        raise ValueError(fault(entry).format(f"state {state}, action {action}"))


def start_chances(start: Any, ended: Array) -> Array:
    if start is None:
        chances = (~ended | ended.all()).astype(np.float64)
    elif np.ndim(start) == 0:
        chances = np.arange(len(ended)) == indices("Start states", start, len(ended))
    else:
        chances = _checks.array("start", start, ended.shape)
        if chances.min() < 0 or abs(chances.sum() - 1) > SUM_TOLERANCE:
            raise ValueError("start must be a state, or probabilities that sum to 1.")
    return np.asarray(chances / chances.sum())


def _is_sound(process: Process, block: tuple[int, int]) -> bool:
    (n_states, n_actions), rewards = process.rewards.shape, process.rewards[slice(*block)]
    indptr = process.indptr[block[0] * n_actions : block[1] * n_actions + 1]
    outcomes, filled = slice(indptr[0], indptr[-1]), indptr[:-1] < indptr[1:]
    if (filled != (rewards.ravel() != -np.inf)).any() or (np.diff(indptr[::n_actions]) < 1).any():
        return False
    firsts, expected = indptr[:-1][filled] - indptr[0], rewards.ravel()[filled]
    successors, chances = process.successors[outcomes], process.probabilities[outcomes]
    paid = process.outcome_rewards[outcomes] if len(process.outcome_rewards) else expected
    if not (
        0 <= successors.min() <= successors.max() <= n_states
        and 0 < chances.min() <= chances.max() <= 1
        and abs(np.add.reduceat(chances, firsts) - 1).max() <= RESCALED_TOLERANCE
        and (largest := abs(paid).max()) <= LARGEST_REWARD
    ):
        return False
    means = expected if paid is expected else np.add.reduceat(chances * paid, firsts)
    return bool(abs(means - expected).max() <= RESCALED_TOLERANCE * largest)
