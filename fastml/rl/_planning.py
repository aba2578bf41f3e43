"""Estimators that plan with a known model, and exact policy evaluation."""

from collections.abc import Callable
from typing import Any, Self

from fastml._base.estimator import atomic
from fastml._typing import Array
from fastml.rl._base import TabularEstimator
from fastml.rl._mdp import MDP, as_mdp
from fastml.solvers.rl import Plan, fit_policy_iteration, fit_value_iteration, policy_values


def evaluate_policy(mdp: MDP, policy: Any, gamma: float) -> Array:
    """Return each state's expected return under a policy, exact but for rounding.

    Parameters
    ----------
    mdp : MDP or gymnasium.Env
        The process, or an environment that `MDP.from_gymnasium` can read.
    policy : array of shape (n_states,) or (n_states, n_actions)
        Each state's action, or the probability of each action.
    gamma : float from 0 to 1
        The discount factor. With 1, a policy that may never end is worth what it collects if its
        rewards stop. A state that can reach a cycle with rewards is worth inf or -inf, or NaN if
        both signs recur, and a ConvergenceWarning names such a state.

    Returns
    -------
    values : ndarray of shape (n_states,)
        The expected returns. They are NaN, with a warning, if the episodes are too long for
        float64, from about 1e13 steps.
    """
    return policy_values(as_mdp(mdp).process, policy, gamma)


class _Planner(TabularEstimator):
    def _plan(self, solver: Callable[..., Plan], problem: Any) -> Self:
        mdp = as_mdp(problem)
        plan = solver(mdp.process, **self.get_params())
        self.value_, self.q_, self.policy_ = plan.values, plan.q, plan.policy
        self.error_bound_: float = plan.error_bound
        self.n_iter_: int = plan.n_iter
        self.converged_: bool = plan.converged
        self._ranges = mdp._ranges
        return self

    def _check_state(self) -> None:
        super()._check_state()
        if not (self.error_bound_ >= 0 and self.n_iter_ > 0 and isinstance(self.converged_, bool)):
            raise ValueError("its report of convergence is not valid.")


class ValueIteration(_Planner):
    """The optimal policy of a known process, by repeated Bellman backups of every state.

    Parameters
    ----------
    gamma : float from 0 to 1, default=0.99
        The discount factor. With 1, sweeps bound no error, so policy iteration finishes the fit,
        and of equally good policies one that ends is preferred. If a return is then unbounded, the
        fit warns, `converged_` is False, and the values are those of the next 1,001 steps at most.
    tol : float, default=1e-8
        The fit ends when no value can be further from the optimum than `tol` times the largest
        absolute value, or when only rounding is left. States of much smaller value are held to
        `tol` times their own size, so a reward of -1e20 changes no state that can avoid it.
    max_iter : int, default=100_000
        A fit that reaches this many sweeps before converging issues a ConvergenceWarning.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    value_ : ndarray of shape (n_states,)
        The optimal value of each state.
    q_ : ndarray of shape (n_states, n_actions)
        The value of each action; -inf where it is not available.
    policy_ : ndarray of shape (n_states,)
        The best column of `q_` in each state.
    error_bound_ : float
        No entry of `value_` is further than this from the optimum, rounding included. With gamma=1
        it assumes that the optimal policy's episodes are no longer than those of the policy found.
    n_iter_ : int
        The number of sweeps and policy evaluations.
    converged_ : bool
        False if `max_iter` was reached first, or if a return is unbounded.

    Notes
    -----
    The result does not depend on the number of threads. Where the best policy follows a fixed cycle
    for ever, the fit needs about 18 / (1 - gamma) sweeps; `PolicyIteration` has no such limit.

    References
    ----------
    M. L. Puterman, "Markov Decision Processes", Wiley, 1994, chapters 6 and 7.

    Examples
    --------
    >>> from fastml.rl import MDP, ValueIteration
    >>> mdp = MDP.from_outcomes([(0, 0, 1, 0, 5, True), (0, 1, 1, 0, 1, False)])
    >>> model = ValueIteration(gamma=0.9).fit(mdp)
    >>> model.policy_, model.value_.round(3)
    (array([1]), array([10.]))
    """

    def __init__(
        self, gamma: float = 0.99, *, tol: float = 1e-8, max_iter: int = 100_000, verbose: int = 0
    ) -> None:
        self.gamma = gamma
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose

    @atomic
    def fit(self, problem: Any) -> Self:
        """Find the optimal values and policy.

        Parameters
        ----------
        problem : MDP or gymnasium.Env
            The process, or an environment that `MDP.from_gymnasium` can read.

        Returns
        -------
        self
        """
        return self._plan(fit_value_iteration, problem)


class PolicyIteration(_Planner):
    """The optimal policy of a known process, by evaluating a policy exactly and improving it.

    Parameters
    ----------
    gamma : float from 0 to 1, default=0.99
        The discount factor. With 1, of equally good policies one that ends is preferred.
    max_iter : int, default=10_000
        A fit that evaluates this many policies before converging issues a ConvergenceWarning.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    value_, q_, policy_, error_bound_, n_iter_, converged_
        As in `ValueIteration`.

    Notes
    -----
    Each policy takes one sparse linear solve. Prefer `ValueIteration` on large grids, where there
    are many policies to evaluate and their chains mix slowly.

    References
    ----------
    R. A. Howard, "Dynamic Programming and Markov Processes", MIT Press, 1960.

    Examples
    --------
    >>> from fastml.rl import MDP, PolicyIteration
    >>> mdp = MDP.from_outcomes([(0, 0, 1, 0, 5, True), (0, 1, 1, 0, 1, False)])
    >>> model = PolicyIteration(gamma=0.9).fit(mdp)
    >>> model.policy_, model.value_.round(3)
    (array([1]), array([10.]))
    """

    def __init__(self, gamma: float = 0.99, *, max_iter: int = 10_000, verbose: int = 0) -> None:
        self.gamma = gamma
        self.max_iter = max_iter
        self.verbose = verbose

    @atomic
    def fit(self, problem: Any) -> Self:
        """Find the optimal values and policy.

        Parameters
        ----------
        problem : MDP or gymnasium.Env
            The process, or an environment that `MDP.from_gymnasium` can read.

        Returns
        -------
        self
        """
        return self._plan(fit_policy_iteration, problem)
