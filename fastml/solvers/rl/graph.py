"""Which states can lead to which. Without a discount, that decides whether a value exists.

Sets of states are masks with a last entry for the end.
"""

from collections.abc import Iterable

import numpy as np

from fastml._backend import numba_kernels
from fastml._typing import Array, Matrix

SEARCH_EDGES = 1 << 20  # followed in one kernel call, each perhaps a miss in the cache


class Graph:
    """The moves of a CSR matrix with a row for each pair, and columns for the states and end."""

    def __init__(self, outcomes: Matrix) -> None:
        self.outcomes = outcomes
        self.n_states = outcomes.shape[1] - 1
        self.shape = self.n_states, outcomes.shape[0] // self.n_states
        self.end = np.arange(self.n_states + 1) == self.n_states
        incoming = outcomes.tocsc()
        self._indptr, self._sources = incoming.indptr, incoming.indices

    def leading_to(self, targets: Array, allowed: Array | None = None) -> Array:
        """The targets, and the states from which `allowed` actions have a chance to reach one."""
        return self._depths(targets, allowed, np.ones(self.n_states, np.int64)) >= 0

    def lasting(self, allowed: Array) -> Array:
        """Those of the `allowed` actions with which an agent need never take another kind."""
        counts = allowed.sum(1)
        cornered = self._depths(np.append(counts == 0, False), allowed, counts) >= 0
        return np.asarray(allowed & (self._expected(cornered) == 0))

    def steer(self, policy: Array, targets: Array, allowed: Array) -> Array:
        """Set `policy` to head for the targets, in the other states where `allowed` actions can.

        Returns those states and the targets. Of the actions that may get nearer, the one that gets
        nearest on average is taken: another could drift away, and arrive only after ages.
        """
        depths = self._depths(targets, allowed, np.ones(self.n_states, np.int64))
        distances = np.where(depths < 0, depths.max() + 1, depths)
        indptr, filled = self.outcomes.indptr, np.diff(self.outcomes.indptr) > 0
        nearest = np.full(len(filled), np.inf)
        nearest[filled] = np.minimum.reduceat(distances[self.outcomes.indices], indptr[:-1][filled])
        nearer = allowed & (nearest.reshape(self.shape) < depths[:-1, None])
        actions = np.where(nearer, self._expected(distances), np.inf).argmin(1)
        np.copyto(policy, actions, where=depths[:-1] > 0)
        return depths >= 0

    def prefer_ending(self, policy: Array, q: Array, slacks: Iterable[Array]) -> None:
        """Where `policy` never ends, change it to end by actions within a slack of the best."""
        ending = self.leading_to(self.end, policy[:, None] == np.arange(self.shape[1]))
        for slack in slacks:
            if not ending.all():
                ending = self.steer(policy, ending, near_best(q, slack))

    def _expected(self, of_successor: Array) -> Array:
        return np.reshape(self.outcomes @ of_successor.astype(np.float64), self.shape)

    def _depths(self, targets: Array, allowed: Array | None, needed: Array) -> Array:
        """The round in which each state joins the targets, or -1.

        A state joins once `needed` of its `allowed` actions may lead to those that have joined.
        """
        unused = np.ones(self.outcomes.shape[0], bool) if allowed is None else allowed.flatten()
        missing, depths = np.where(targets[:-1], 0, needed), np.where(targets, 0, -1)
        queue, head, tail = np.empty(len(targets), np.int64), 0, int(targets.sum())
        queue[:tail] = np.flatnonzero(targets)
        while head < tail:
            head, tail = numba_kernels("rl.planning").spread(
                self._indptr,
                self._sources,
                unused,
                missing,
                depths,
                queue,
                head,
                tail,
                SEARCH_EDGES,
            )
        return depths


def near_best(q: Array, slack: Array) -> Array:
    """The actions whose value is within their state's `slack` of its best."""
    return np.asarray(q >= (q.max(1) - slack)[:, None])
