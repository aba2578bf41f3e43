"""Monte Carlo evaluation: a state's value is the mean of the returns that followed its visits.

Episodes are independent and the visits within one are not, so the standard error is that of a ratio
of sums over episodes. A truncated return is bootstrapped from the value of the state in which it
stopped. The means then depend on each other like the values of a Markov chain, and are solved for
in the same way. Errors are propagated along that chain as if they all had one sign, which can only
overstate them.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.rl import FOLLOW_POLICY, RETURN_SUMS, Process
from fastml._typing import Array, Seed
from fastml.exceptions import warn_unconverged
from fastml.solvers.rl.play import Environment, runner_for
from fastml.solvers.rl.process import check_policy
from fastml.solvers.rl.values import chain_values, check_gamma, warn_if_divergent

MAX_UNSEEN_WEIGHT = 1e-3  # the largest weight that an estimate may give to unvisited states


class Estimates(NamedTuple):
    """The result of `fit_monte_carlo_evaluation`.

    Attributes
    ----------
    values : ndarray of shape (n_states,)
        The mean return from each state; NaN where there is no estimate.
    standard_errors : ndarray of shape (n_states,)
        The standard errors of `values`; infinite for a state that only one episode visited.
    q : ndarray of shape (n_states, n_actions)
        The mean return after each action; NaN where there is no estimate.
    policy : ndarray of shape (n_states,)
        The given policy's most probable action in each state.
    start_value, start_standard_error : float
        The mean return of a whole episode, and its standard error.
    visits : ndarray of shape (n_states, n_actions)
        The number of returns behind each entry of `q`.
    episode_rewards : ndarray of shape (n_episodes,)
        The undiscounted sum of each episode's rewards.
    episode_lengths : ndarray of shape (n_episodes,)
        The number of steps in each episode.
    n_truncated : int
        The number of episodes that were cut short.
    """

    values: Array
    standard_errors: Array
    q: Array
    policy: Array
    start_value: float
    start_standard_error: float
    visits: Array
    episode_rewards: Array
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
    """Estimate a policy's values, with standard errors, from sampled returns.

    Parameters
    ----------
    problem : Process or Environment
        The problem in which the episodes are run.
    policy : array of shape (n_states,) or (n_states, n_actions)
        Each state's action, or the probability of each action.
    gamma : float from 0 to 1
        The discount factor.
    first_visit, n_episodes, max_steps, random_state, verbose
        As in `fastml.rl.MonteCarloEvaluation`.

    Returns
    -------
    Estimates
        The estimates and a record of the episodes.
    """
    gamma, every_visit = check_gamma(gamma), not _checks.boolean("first_visit", first_visit)
    runner = runner_for(problem)
    probabilities = check_policy(policy, runner.available)
    n_states, n_actions = runner.available.shape
    agent = runner.agent(FOLLOW_POLICY, gamma, n_episodes, max_steps, random_state)
    cumulative = probabilities.cumsum(1)
    # Each row must end in exactly 1, or rounding could select an action of probability 0.
    agent.table[:-1] = cumulative / cumulative[:, -1:]

    statistics = _ReturnStatistics(n_states, n_keys=n_states + probabilities.size + 1)
    slots = np.zeros(statistics.n_keys, np.int64)
    sum_returns = kernels.rl.episodes.sum_returns
    return_sums = np.empty(3 * len(agent.trajectory), RETURN_SUMS)
    for ended in runner.run(agent, "evaluation", verbose):
        count = sum_returns(agent, ended.start, ended.stop, every_visit, slots, return_sums)
        statistics.add(return_sums[:count])

    means, errors = statistics.estimates()
    episodes, pairs = agent.episodes, slice(n_states, -1)
    return Estimates(
        values=means[:n_states],
        standard_errors=errors[:n_states],
        q=means[pairs].reshape(n_states, n_actions),
        policy=probabilities.argmax(1),
        start_value=float(means[-1]),
        start_standard_error=float(errors[-1]),
        visits=statistics.visits[pairs].astype(np.int64).reshape(n_states, n_actions),
        episode_rewards=episodes["reward"].copy(),
        episode_lengths=episodes["length"].copy(),
        n_truncated=int(np.count_nonzero(episodes["last_state"] < n_states)),
    )


class _ReturnStatistics:
    """The sums over episodes from which each key's mean return and standard error follow.

    A key is a state, a state-action pair or the start of an episode. For one key in one episode, n
    is the number of visits, g the sum of their returns, and d the sum of the discounts on the value
    of the last state. Names such as `gn` are sums of products. Returns are measured from `origin`,
    an early mean return of the key, so that their squares do not cancel.
    """

    def __init__(self, n_states: int, n_keys: int) -> None:
        self.n_states, self.n_keys = n_states, n_keys
        self.origin, self.episodes, self.visits, self.g, self.nn, self.gn, self.gg = np.zeros(
            (7, n_keys)
        )
        # Flat indices `key * n_states + last_state`, with their terms d, d * n, d * g and d * d.
        self.bootstrap_sums: list[tuple[Array, Array]] = []

    def add(self, return_sums: Array) -> None:
        """Add the RETURN_SUMS records of some episodes."""
        keys, n = return_sums["key"].copy(), return_sums["count"]
        new = return_sums[self.episodes[keys] == 0]
        self.origin[new["key"]] = new["total"] / new["count"]
        g = return_sums["total"] - n * self.origin[keys]
        sums = self.episodes, self.visits, self.g, self.nn, self.gn, self.gg
        for total, terms in zip(sums, (np.ones(len(n)), n, g, n * n, g * n, g * g), strict=True):
            np.add.at(total, keys, terms)
        if len(truncated := np.flatnonzero(return_sums["discount"])):
            d = return_sums["discount"][truncated]
            flat_indices = keys[truncated] * self.n_states + return_sums["last_state"][truncated]
            self.bootstrap_sums.append(
                (flat_indices, d * [np.ones(len(d)), n[truncated], g[truncated], d])
            )
            # Merging only once the list has doubled keeps the work near to linear.
            if sum(len(flat_indices) for flat_indices, _ in self.bootstrap_sums) > 2 * len(
                self.bootstrap_sums[0][0]
            ):
                self._merge_bootstrap_sums()

    def estimates(self) -> tuple[Array, Array]:
        """Return the mean return of each key, and its standard error."""
        visits, seen = np.maximum(self.visits, 1), self.visits > 0
        means = self.origin + self.g / visits
        if not self.bootstrap_sums:
            errors = self._errors(means, 0.0)
            return np.where(seen, means, np.nan), np.where(seen, errors, np.nan)

        flat_indices, sums = self._merge_bootstrap_sums()
        shape = self.n_keys, self.n_states
        cells = np.array(
            np.divmod(flat_indices, self.n_states), sparse.get_index_dtype(maxval=shape[0])
        )
        d, dn, dg, dd = (sparse.csr_array((terms, tuple(cells)), shape) for terms in sums)
        weights = sparse.diags_array(1 / visits) @ d
        to_end = np.maximum(visits - d.sum(1), 0) / visits
        chain = sparse.hstack([weights, sparse.csr_array(to_end[:, None])], "csr")[: self.n_states]

        def bootstrapped(direct: Array) -> Array:
            return np.asarray(direct + weights @ chain_values(chain, direct[: self.n_states], 1))

        means = bootstrapped(means)
        warn_if_divergent(means[: self.n_states])
        finite = np.where(np.isfinite(means), means, 0)
        last_values, gap = finite[: self.n_states], finite - self.origin
        errors = self._errors(
            finite, 2 * (dg @ last_values - gap * (dn @ last_values)) + dd @ last_values**2
        )
        known = np.isfinite(errors) & np.isfinite(means)
        errors = np.where(known, bootstrapped(np.where(known, errors, 0)), np.inf)

        supported = bootstrapped(1.0 * ~seen) <= MAX_UNSEEN_WEIGHT
        if (seen & ~supported).any():
            warn_unconverged(
                "Episodes were cut short in states that none had played from, so some values are "
                "NaN. Raise n_episodes or max_steps."
            )
        return np.where(supported, means, np.nan), np.where(supported, errors, np.nan)

    def _merge_bootstrap_sums(self) -> tuple[Array, Array]:
        """Add up the terms that have the same flat index, and return the indices and the sums."""
        flat_indices, terms = (np.hstack(parts) for parts in zip(*self.bootstrap_sums, strict=True))
        flat_indices, slots = np.unique(flat_indices, return_inverse=True)
        self.bootstrap_sums = [(flat_indices, np.array([np.bincount(slots, row) for row in terms]))]
        return self.bootstrap_sums[0]

    def _errors(self, means: Array, bootstrap_terms: Array | float) -> Array:
        """Return the standard errors, from each episode's residual g + d * last value - n * mean.

        `bootstrap_terms` is the part of the residuals' sum of squares that involves d.
        """
        gap, k = means - self.origin, np.maximum(self.episodes, 2)
        squares = np.maximum(self.gg - 2 * gap * self.gn + gap**2 * self.nn + bootstrap_terms, 0)
        errors = np.sqrt(squares * k / (k - 1)) / np.maximum(self.visits, 1)
        return np.where(self.episodes > 1, errors, np.inf)
