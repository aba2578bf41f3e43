"""Bellman backups, and the searches and substitutions behind exact policy evaluation."""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import item
from fastml._layouts.rl import Process
from fastml._typing import Array, Read, Write


@inline
def _dot(indptr: Array, indices: Array, data: Array, row: int, vector: Array) -> float:
    total = 0.0
    for k in range(np.uint64(item(indptr, row)), np.uint64(item(indptr, row + 1))):
        total += data[k] * item(vector, indices[k])
    return total


@inline
def _backup(process: Process, gamma: float, values: Array, state: int, action: int) -> float:
    pair = state * process.rewards.shape[1] + action
    ahead = _dot(process.indptr, process.successors, process.probabilities, pair, values)
    return float(item(process.rewards, (state, action)) + gamma * ahead)


@kernel
def sweep(
    process: Process, gamma: float, old: Read, new: Write, start: int, stop: int
) -> tuple[float, float, float, float]:
    """Back up a run of states. Returns the least and greatest change, and the same of `new`."""
    fall, rise, low, high = np.inf, -np.inf, np.inf, -np.inf
    for state in range(start, stop):
        best = -np.inf
        for action in range(process.rewards.shape[1]):
            best = max(best, _backup(process, gamma, old, state, action))
        new[state] = best
        fall, rise = min(fall, best - old[state]), max(rise, best - old[state])
        low, high = min(low, best), max(high, best)
    return fall, rise, low, high


@kernel
def action_values(
    process: Process, gamma: float, values: Read, q: Write, start: int, stop: int
) -> None:
    for state in range(start, stop):
        for action in range(q.shape[1]):
            q[state, action] = _backup(process, gamma, values, state, action)


@kernel
def spread(
    indptr: Read,
    sources: Read,
    unused: Write,
    missing: Write,
    depth: Write,
    queue: Write,
    head: int,
    tail: int,
    budget: int,
) -> tuple[int, int]:
    """Go on with a breadth-first search backwards, and return the queue's new head and tail.

    `sources` lists the pairs that lead to each state. A state joins the queue when `missing` of its
    `unused` pairs have been found to lead to states that joined before.
    """
    n_actions = len(unused) // (len(depth) - 1)
    while head < tail and budget > 0:
        reached = queue[head]
        head += 1
        budget -= 1 + indptr[reached + 1] - indptr[reached]
        for k in range(indptr[reached], indptr[reached + 1]):
            pair = sources[k]
            if unused[pair]:
                unused[pair] = False
                state = pair // n_actions
                missing[state] -= 1
                if missing[state] == 0:
                    depth[state], queue[tail] = depth[reached] + 1, state
                    tail += 1
    return head, tail


@kernel
def finish_states(
    indptr: Read, indices: Read, cursor: Write, order: Write, place: Write, budget: int
) -> None:
    """Go on listing states in `order` as a depth-first search finishes them: successors first.

    `cursor` is each state's next edge, or -1 before it is met. The search's stack grows down from
    the end of `order`. `place` holds the states finished, the stack's top and the next root.
    """
    n = len(order)
    finished, top, root = place[0], place[1], place[2]
    while finished < n and budget > 0:
        budget -= 1
        if top == n:
            met, root = root, root + 1
        elif cursor[order[top]] < indptr[order[top] + 1]:
            met = indices[cursor[order[top]]]
            cursor[order[top]] += 1
        else:
            order[finished] = order[top]
            finished, top = finished + 1, top + 1
            continue
        if cursor[met] < 0:
            top -= 1
            order[top], cursor[met] = met, indptr[met]
    place[0], place[1], place[2] = finished, top, root


@kernel
def invert_pivots(
    indptr: Read, indices: Read, round_trips: Read, pivots: Write, start: int, stop: int
) -> None:
    """Take from each diagonal entry its round trips through earlier states, and invert it."""
    for row in range(start, stop):
        pivots[row] = 1 / (pivots[row] - _dot(indptr, indices, round_trips, row, pivots))


@kernel
def substitute_forwards(
    indptr: Read, indices: Read, lower: Read, pivots: Read, x: Write, start: int, stop: int
) -> None:
    for row in range(start, stop):
        x[row] = pivots[row] * (x[row] + _dot(indptr, indices, lower, row, x))


@kernel
def substitute_backwards(
    indptr: Read, indices: Read, upper: Read, pivots: Read, x: Write, start: int, stop: int
) -> None:
    for row in range(stop - 1, start - 1, -1):
        x[row] += pivots[row] * _dot(indptr, indices, upper, row, x)
