"""The exact value of a policy: the solution of v = r + gamma P v.

With gamma = 1 an episode may never end. If its rewards stop, the rest of it is worth zero. If
rewards of one sign recur, its value is infinite, and if both signs recur it is not defined
(Puterman, chapter 7).
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.rl import Process
from fastml._typing import Array, Matrix
from fastml.exceptions import warn_unconverged
from fastml.solvers.rl.graph import TransitionGraph
from fastml.solvers.rl.linear import solve_chain
from fastml.solvers.rl.process import check_policy, check_process, outcome_matrix


def policy_values(process: Process, policy: Any, gamma: float) -> Array:
    """Return each state's expected return under a policy, exact but for rounding.

    Parameters
    ----------
    process : Process
        The decision process.
    policy : array of shape (n_states,) or (n_states, n_actions)
        Each state's action, or the probability of each action.
    gamma : float from 0 to 1
        The discount factor.

    Returns
    -------
    values : ndarray of shape (n_states,)
        The expected returns. With gamma=1 a return can be infinite, or NaN if it is not defined. A
        ConvergenceWarning then names a state.
    """
    gamma, process = check_gamma(gamma), check_process(process)
    probabilities = check_policy(policy, process.rewards > -np.inf)
    values = chain_values(*policy_chain(process, probabilities), gamma)
    warn_if_divergent(values)
    return values


def check_gamma(gamma: object) -> float:
    return _checks.real("gamma", gamma, 0, 1, ends="[]")


def warn_if_divergent(values: Array) -> None:
    for state in np.flatnonzero(~np.isfinite(values))[:1]:
        warn_unconverged(
            f"From state {state} the policy's rewards do not converge to a sum: they may go on for "
            "ever, or for too long for float64. Use a lower gamma."
        )


def policy_chain(process: Process, probabilities: Array) -> tuple[Matrix, Array]:
    """Return the transition matrix and rewards of the Markov chain that a policy induces.

    The last column of the matrix is the end state.
    """
    pairs = np.flatnonzero(probabilities)
    indptr = np.append(0, np.count_nonzero(probabilities, axis=1).cumsum())
    index = sparse.get_index_dtype(maxval=probabilities.size)
    choice = sparse.csr_array(
        (
            probabilities.ravel()[pairs].astype(np.float64),
            pairs.astype(index),
            indptr.astype(index),
        ),
        (len(probabilities), probabilities.size),
    )
    return choice @ outcome_matrix(process), choice @ process.rewards.ravel()


def chain_values(chain: Matrix, rewards: Array, gamma: float) -> Array:
    """Return the expected discounted sum of rewards from each state of a chain."""
    values, unknown = (
        (np.zeros(len(rewards)), None) if gamma < 1 else _values_from_graph(chain, rewards)
    )
    transitions = chain - sparse.diags_array(chain.diagonal(), shape=chain.shape, format="csr")
    # The diagonal is summed from the other entries, because 1 - gamma * P[s, s] would cancel.
    diagonal = (1 - gamma) + gamma * transitions.sum(1)
    if unknown is None:
        return solve_chain(diagonal, gamma * transitions[:, :-1], rewards)
    values[unknown] = solve_chain(
        diagonal[unknown], transitions[unknown][:, unknown], rewards[unknown]
    )
    return values


def _values_from_graph(chain: Matrix, rewards: Array) -> tuple[Array, Array]:
    """Return the undiscounted values that reachability decides, and the states left to solve for.

    A state that can reach no reward is worth zero. One that can reach a set of states in which
    rewards recur for ever is worth an infinity, or NaN if both signs recur.
    """
    can_reach, rewards = TransitionGraph(chain).can_reach, np.append(rewards, 0)
    values, reaches_reward = np.zeros(len(rewards)), can_reach(rewards != 0)
    never_settles = ~can_reach(~reaches_reward)
    if never_settles.any():
        positive = can_reach(never_settles & ~can_reach(rewards < 0))
        negative = can_reach(never_settles & ~can_reach(rewards > 0))
        values[positive], values[negative] = np.inf, -np.inf
        values[positive & negative | can_reach(never_settles & ~positive & ~negative)] = np.nan
    return values[:-1], np.flatnonzero(reaches_reward & (values == 0))
