"""The exact value of a policy: the solution of v = r + gamma P v.

With gamma = 1 a policy may go on for ever. Doing so without rewards is worth zero. With rewards of
one sign it is worth an infinity, and with both signs the sum is not defined (Puterman, chapter 7).
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.rl import Process
from fastml._typing import Array, Matrix
from fastml.exceptions import warn_unconverged
from fastml.solvers.rl.graph import Graph
from fastml.solvers.rl.linear import solve_chain
from fastml.solvers.rl.process import check_policy, check_process, outcome_matrix


def policy_values(process: Process, policy: Any, gamma: float) -> Array:
    """Each state's expected return under `policy`: an action, or probabilities, for each state.

    It warns if a return is infinite or not defined, which takes gamma = 1.
    """
    gamma, process = check_gamma(gamma), check_process(process)
    chances = check_policy(policy, process.rewards > -np.inf)
    values = chain_values(*policy_chain(process, chances), gamma)
    warn_if_endless(values)
    return values


def check_gamma(gamma: object) -> float:
    return _checks.real("gamma", gamma, 0, 1, ends="[]")


def warn_if_endless(values: Array) -> None:
    for state in np.flatnonzero(~np.isfinite(values))[:1]:
        warn_unconverged(
            f"From state {state} the policy's rewards do not converge to a sum: they may go on for "
            "ever, or for too long for float64. Use a lower gamma."
        )


def policy_chain(process: Process, chances: Array) -> tuple[Matrix, Array]:
    """The moves between states, with a last column for the end, and each state's reward."""
    pairs = np.flatnonzero(chances)
    indptr = np.append(0, np.count_nonzero(chances, axis=1).cumsum())
    index = sparse.get_index_dtype(maxval=chances.size)
    choice = sparse.csr_array(
        (chances.ravel()[pairs].astype(np.float64), pairs.astype(index), indptr.astype(index)),
        (len(chances), chances.size),
    )
    return choice @ outcome_matrix(process), choice @ process.rewards.ravel()


def chain_values(chain: Matrix, rewards: Array, gamma: float) -> Array:
    """The expected discounted sum of rewards from each state of a chain."""
    values, unknown = (np.zeros(len(rewards)), None) if gamma < 1 else _evident(chain, rewards)
    moves = chain - sparse.diags_array(chain.diagonal(), shape=chain.shape, format="csr")
    # Summed from the moves away, as 1 - gamma * staying would cancel.
    diagonal = (1 - gamma) + gamma * moves.sum(1)
    if unknown is None:
        return solve_chain(diagonal, gamma * moves[:, :-1], rewards)
    values[unknown] = solve_chain(diagonal[unknown], moves[unknown][:, unknown], rewards[unknown])
    return values


def _evident(chain: Matrix, rewards: Array) -> tuple[Array, Array]:
    """The undiscounted values that the graph decides, and the states that are left to solve for."""
    reach, rewards = Graph(chain).leading_to, np.append(rewards, 0)
    values, paying = np.zeros(len(rewards)), reach(rewards != 0)
    stuck = ~reach(~paying)
    if stuck.any():
        gaining, losing = reach(stuck & ~reach(rewards < 0)), reach(stuck & ~reach(rewards > 0))
        values[gaining], values[losing] = np.inf, -np.inf
        values[gaining & losing | reach(stuck & ~gaining & ~losing)] = np.nan
    return values[:-1], np.flatnonzero(paying & (values == 0))
