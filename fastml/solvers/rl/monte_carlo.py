"""Monte Carlo evaluation: a value is the mean of the returns that followed its visits.

Episodes are independent and the visits within one are not, so the standard error is that of a ratio
of sums over episodes. A return that was cut short is completed by the value of the state in which
it stopped. That ties the means together in a chain, which is solved like any other; the errors
travel along it as if they all had one sign, which can only overstate them.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import numba_kernels
from fastml._layouts.rl import EVIDENCE, FOLLOW_POLICY, Process
from fastml._typing import Array, Seed
from fastml.exceptions import warn_unconverged
from fastml.solvers.rl.play import Environment, world_of
from fastml.solvers.rl.process import check_policy
from fastml.solvers.rl.values import chain_values, check_gamma, warn_if_endless

UNSEEN_SHARE = 1e-3  # of a return, the most that may rest on states about which nothing is known


class Estimates(NamedTuple):
    """What `fit_monte_carlo_evaluation` found."""

    values: Array  # NaN where there is no estimate
    standard_errors: Array  # infinite after a single episode
    q: Array
    policy: Array  # the likeliest action of each state
    start_value: float
    start_standard_error: float
    visits: Array  # the returns behind each entry of q
    episode_rewards: Array  # not discounted
    episode_lengths: Array
    n_truncated: int


def fit_monte_carlo_evaluation(
    problem: Process | Environment,
    policy: Any,
    gamma: float,
    *,
    first_visit: bool = True,
    n_episodes: int = 10_000,
    max_steps: int = 1000,
    random_state: Seed = None,
    verbose: int = 0,
) -> Estimates:
    """Estimate a policy's values. `fastml.rl.MonteCarloEvaluation` describes the arguments."""
    gamma, every_visit = check_gamma(gamma), not _checks.boolean("first_visit", first_visit)
    world = world_of(problem)
    chances, (n_states, n_actions) = check_policy(policy, world.available), world.available.shape
    agent = world.agent(FOLLOW_POLICY, gamma, n_episodes, max_steps, random_state)
    cumulative = chances.cumsum(1)
    agent.table[:-1] = (
        cumulative / cumulative[:, -1:]
    )  # no rounding may reach an action of chance 0

    tally = _Tally(n_states, n_keys=n_states + chances.size + 1)
    slots, gather = np.zeros(tally.n_keys, np.int64), numba_kernels("rl.episodes").gather_evidence
    evidence = np.empty(3 * len(agent.trail), EVIDENCE)
    for ended in world.play(agent, "evaluation", verbose):
        tally.add(evidence[: gather(agent, ended.start, ended.stop, every_visit, slots, evidence)])

    means, errors = tally.estimates()
    episodes, pairs = agent.episodes, slice(n_states, -1)
    return Estimates(
        values=means[:n_states],
        standard_errors=errors[:n_states],
        q=means[pairs].reshape(n_states, n_actions),
        policy=chances.argmax(1),
        start_value=float(means[-1]),
        start_standard_error=float(errors[-1]),
        visits=tally.visits[pairs].astype(np.int64).reshape(n_states, n_actions),
        episode_rewards=episodes["reward"].copy(),
        episode_lengths=episodes["length"].copy(),
        n_truncated=int(np.count_nonzero(episodes["last"] < n_states)),
    )


class _Tally:
    """Sums over episodes for each key, of their count n, total g and tail d, and of the products.

    Totals are taken about one of the key's own returns, so that their squares do not cancel.
    """

    def __init__(self, n_states: int, n_keys: int) -> None:
        self.n_states, self.n_keys = n_states, n_keys
        self.origin, self.episodes, self.visits, self.g, self.nn, self.gn, self.gg = np.zeros(
            (7, n_keys)
        )
        # Places `key * n_states + last state`, with their terms of d, d * n, d * g and d * d.
        self.tails: list[tuple[Array, Array]] = []

    def add(self, evidence: Array) -> None:
        keys, n = evidence["key"].copy(), evidence["count"]
        new = evidence[self.episodes[keys] == 0]
        self.origin[new["key"]] = new["total"] / new["count"]
        g = evidence["total"] - n * self.origin[keys]
        sums = self.episodes, self.visits, self.g, self.nn, self.gn, self.gg
        for total, terms in zip(sums, (np.ones(len(n)), n, g, n * n, g * n, g * g), strict=True):
            np.add.at(total, keys, terms)
        if len(cut := np.flatnonzero(evidence["tail"])):
            d, places = evidence["tail"][cut], keys[cut] * self.n_states + evidence["last"][cut]
            self.tails.append((places, d * [np.ones(len(d)), n[cut], g[cut], d]))
            # Merging only once the list has doubled keeps the work near to linear.
            if sum(len(places) for places, _ in self.tails) > 2 * len(self.tails[0][0]):
                self._merge_tails()

    def estimates(self) -> tuple[Array, Array]:
        """The mean return of each key, and its standard error."""
        visits, seen = np.maximum(self.visits, 1), self.visits > 0
        means = self.origin + self.g / visits
        if not self.tails:
            errors = self._errors(means, 0.0)
            return np.where(seen, means, np.nan), np.where(seen, errors, np.nan)

        places, sums = self._merge_tails()
        shape = self.n_keys, self.n_states
        cells = np.array(np.divmod(places, self.n_states), sparse.get_index_dtype(maxval=shape[0]))
        d, dn, dg, dd = (sparse.csr_array((terms, tuple(cells)), shape) for terms in sums)
        shares = sparse.diags_array(1 / visits) @ d
        leak = np.maximum(visits - d.sum(1), 0) / visits
        chain = sparse.hstack([shares, sparse.csr_array(leak[:, None])], "csr")[: self.n_states]

        def completed(direct: Array) -> Array:
            return np.asarray(direct + shares @ chain_values(chain, direct[: self.n_states], 1))

        means = completed(means)
        warn_if_endless(means[: self.n_states])
        finite = np.where(np.isfinite(means), means, 0)
        last, gap = finite[: self.n_states], finite - self.origin
        errors = self._errors(finite, 2 * (dg @ last - gap * (dn @ last)) + dd @ last**2)
        known = np.isfinite(errors) & np.isfinite(means)
        errors = np.where(known, completed(np.where(known, errors, 0)), np.inf)

        founded = completed(1.0 * ~seen) <= UNSEEN_SHARE
        if (seen & ~founded).any():
            warn_unconverged(
                "Episodes were cut short in states that none had played from, so some values are "
                "NaN. Raise n_episodes or max_steps."
            )
        return np.where(founded, means, np.nan), np.where(founded, errors, np.nan)

    def _merge_tails(self) -> tuple[Array, Array]:
        places, terms = (np.hstack(parts) for parts in zip(*self.tails, strict=True))
        places, slots = np.unique(places, return_inverse=True)
        self.tails = [(places, np.array([np.bincount(slots, row) for row in terms]))]
        return self.tails[0]

    def _errors(self, means: Array, of_tails: Array | float) -> Array:
        """From the squares of g + d * (the last state's value) - n * mean, summed over episodes."""
        gap, k = means - self.origin, np.maximum(self.episodes, 2)
        squares = np.maximum(self.gg - 2 * gap * self.gn + gap**2 * self.nn + of_tails, 0)
        errors = np.sqrt(squares * k / (k - 1)) / np.maximum(self.visits, 1)
        return np.where(self.episodes > 1, errors, np.inf)
