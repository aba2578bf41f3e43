"""Reachability between states. Without a discount, it decides whether a value is finite.

A set of states is a boolean mask, whose last entry is the end state.
"""

from collections.abc import Iterable

import numpy as np

from fastml._backend import kernels
from fastml._typing import Array, Matrix

SEARCH_EDGES = 1 << 20  # the edges followed in one kernel call; each may miss the cache


class TransitionGraph:
    """The possible transitions of a process or a Markov chain.

    `outcomes` is a CSR matrix with a row for each state-action pair, and a column for each state
    and for the end state.
    """

    def __init__(self, outcomes: Matrix) -> None:
        self.outcomes = outcomes
        self.n_states = outcomes.shape[1] - 1
        self.shape = self.n_states, outcomes.shape[0] // self.n_states
        self.end = np.arange(self.n_states + 1) == self.n_states
        incoming = outcomes.tocsc()
        self._indptr, self._sources = incoming.indptr, incoming.indices

    def can_reach(self, targets: Array, allowed: Array | None = None) -> Array:
        """Return the targets, and the states from which `allowed` actions may reach one."""
        return self._depths(targets, allowed, np.ones(self.n_states, np.int64)) >= 0

    def closed_actions(self, allowed: Array) -> Array:
        """Return the `allowed` actions after which an agent can always keep to allowed actions."""
        counts = allowed.sum(1)
        must_leave = self._depths(np.append(counts == 0, False), allowed, counts) >= 0
        return np.asarray(allowed & (self._expected(must_leave) == 0))

    def direct_to(self, policy: Array, targets: Array, allowed: Array) -> Array:
        """Point `policy` at the targets, in each other state where `allowed` actions reach one.

        Return those states and the targets. Of the actions that may get nearer, it takes the one
        with the least expected distance: another could drift away, and take very long to arrive.
        """
        depths = self._depths(targets, allowed, np.ones(self.n_states, np.int64))
        distances = np.where(depths < 0, depths.max() + 1, depths)
        indptr, nonempty = self.outcomes.indptr, np.diff(self.outcomes.indptr) > 0
        nearest = np.full(len(nonempty), np.inf)
        nearest[nonempty] = np.minimum.reduceat(
            distances[self.outcomes.indices], indptr[:-1][nonempty]
        )
        nearer = allowed & (nearest.reshape(self.shape) < depths[:-1, None])
        actions = np.where(nearer, self._expected(distances), np.inf).argmin(1)
        np.copyto(policy, actions, where=depths[:-1] > 0)
        return depths >= 0

    def prefer_terminating(self, policy: Array, q: Array, tolerances: Iterable[Array]) -> None:
        """Where `policy` never terminates, switch it to nearly optimal actions that do.

        Each of the `tolerances` is tried in turn, in the states that still do not terminate.
        """
        terminates = self.can_reach(self.end, policy[:, None] == np.arange(self.shape[1]))
        for tolerance in tolerances:
            if not terminates.all():
                terminates = self.direct_to(policy, terminates, near_best(q, tolerance))

    def _expected(self, of_successor: Array) -> Array:
        """Return, for each state and action, the expectation of a function of the next state."""
        return np.reshape(self.outcomes @ of_successor.astype(np.float64), self.shape)

    def _depths(self, targets: Array, allowed: Array | None, needed: Array) -> Array:
        """Return the breadth-first round in which each state joins the targets, or -1.

        A state joins once `needed` of its `allowed` actions may lead to those that have joined.
        """
        unused = np.ones(self.outcomes.shape[0], bool) if allowed is None else allowed.flatten()
        missing, depths = np.where(targets[:-1], 0, needed), np.where(targets, 0, -1)
        queue, head, tail = np.empty(len(targets), np.int64), 0, int(targets.sum())
        queue[:tail] = np.flatnonzero(targets)
        while head < tail:
            head, tail = kernels.rl.planning.backward_bfs(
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


def near_best(q: Array, tolerance: Array) -> Array:
    """Return a mask of the actions whose value is within `tolerance` of their state's best."""
    return np.asarray(q >= (q.max(1) - tolerance)[:, None])
