"""Bellman backups, graph searches, and the preconditioner of exact policy evaluation."""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import item
from fastml._layouts.rl import Process
from fastml._typing import Array, Read, Write


@inline
def _dot(indptr: Array, indices: Array, data: Array, row: int, vector: Array) -> float:
    """Return the product of one row of a CSR matrix with `vector`."""
    total = 0.0
    for k in range(np.uint64(item(indptr, row)), np.uint64(item(indptr, row + 1))):
        total += data[k] * item(vector, indices[k])
    return total


@inline
def _backup(process: Process, gamma: float, values: Array, state: int, action: int) -> float:
    """Return an action's expected reward plus the discounted expected value of the next state."""
    pair = state * process.rewards.shape[1] + action
    expected_next = _dot(process.indptr, process.successors, process.probabilities, pair, values)
    return float(item(process.rewards, (state, action)) + gamma * expected_next)


@kernel
def sweep(
    process: Process, gamma: float, old: Read, new: Write, start: int, stop: int
) -> tuple[float, float, float, float]:
    """Write the Bellman optimality backup of `old` to `new`, for states `start` to `stop`.

    Return the least and greatest change, then the least and greatest new value.
    """
    min_change, max_change, min_value, max_value = np.inf, -np.inf, np.inf, -np.inf
    for state in range(start, stop):
        best = -np.inf
        for action in range(process.rewards.shape[1]):
            best = max(best, _backup(process, gamma, old, state, action))
        new[state] = best
        min_change = min(min_change, best - old[state])
        max_change = max(max_change, best - old[state])
        min_value, max_value = min(min_value, best), max(max_value, best)
    return min_change, max_change, min_value, max_value


@kernel
def action_values(
    process: Process, gamma: float, values: Read, q: Write, start: int, stop: int
) -> None:
    """Write the backup of every action to `q`, for states `start` to `stop`."""
    for state in range(start, stop):
        for action in range(q.shape[1]):
            q[state, action] = _backup(process, gamma, values, state, action)


@kernel
def backward_bfs(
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
    """Continue a breadth-first search along reversed edges; return the queue's new head and tail.

    `sources` lists the pairs that lead to each state. A state joins the queue when `missing` of its
    `unused` pairs have been found to lead to states that joined before. The call returns after
    about `budget` edges, so that Ctrl-C is seen.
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
def dfs_postorder(
    indptr: Read, indices: Read, cursor: Write, order: Write, search_state: Write, budget: int
) -> None:
    """Continue a depth-first search that lists the states in `order` in postorder.

    `cursor` holds each state's next edge, or -1 before the state is visited. The stack grows down
    from the end of `order`. `search_state` holds the number of finished states, the top of the
    stack and the next root, so that the search can resume after `budget` steps.
    """
    n = len(order)
    finished, top, root = search_state[0], search_state[1], search_state[2]
    while finished < n and budget > 0:
        budget -= 1
        if top == n:
            visited, root = root, root + 1
        elif cursor[order[top]] < indptr[order[top] + 1]:
            visited = indices[cursor[order[top]]]
            cursor[order[top]] += 1
        else:
            order[finished] = order[top]
            finished, top = finished + 1, top + 1
            continue
        if cursor[visited] < 0:
            top -= 1
            order[top], cursor[visited] = visited, indptr[visited]
    search_state[0], search_state[1], search_state[2] = finished, top, root


@kernel
def invert_pivots(
    indptr: Read, indices: Read, lu_products: Read, pivots: Write, start: int, stop: int
) -> None:
    """Turn the diagonal in `pivots` into the reciprocal pivots of the diagonal incomplete LU.

    Pivot i is a[i, i] less the sum over j < i of a[i, j] a[j, i] / pivot j. `lu_products` holds the
    products a[i, j] a[j, i].
    """
    for row in range(start, stop):
        pivots[row] = 1 / (pivots[row] - _dot(indptr, indices, lu_products, row, pivots))


@kernel
def substitute_forwards(
    indptr: Read, indices: Read, lower: Read, pivots: Read, x: Write, start: int, stop: int
) -> None:
    """Solve (D - L) y = x in place for rows `start` to `stop`. `pivots` holds the inverse of D."""
    for row in range(start, stop):
        x[row] = pivots[row] * (x[row] + _dot(indptr, indices, lower, row, x))


@kernel
def substitute_backwards(
    indptr: Read, indices: Read, upper: Read, pivots: Read, x: Write, start: int, stop: int
) -> None:
    """Solve (D - U) y = D x in place for rows `start` to `stop`. `pivots` holds D's inverse."""
    for row in range(stop - 1, start - 1, -1):
        x[row] += pivots[row] * _dot(indptr, indices, upper, row, x)
