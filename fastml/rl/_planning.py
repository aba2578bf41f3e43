"""Planning, where the model is known."""

from collections.abc import Callable
from typing import Any, Self

from fastml._base.estimator import atomic
from fastml._typing import Array
from fastml.rl._base import Tabular
from fastml.rl._mdp import MDP, known_model
from fastml.solvers.rl import Plan, fit_policy_iteration, fit_value_iteration, policy_values


def evaluate_policy(mdp: MDP, policy: Any, gamma: float) -> Array:
    """Each state's expected return under a policy, exact but for rounding.

    Parameters
    ----------
    mdp : MDP, or a Gymnasium environment that `MDP.from_gymnasium` can read
    policy : array of shape (n_states,) or (n_states, n_actions)
        Each state's action, or the probability of each action.
    gamma : float from 0 to 1
        The discount. With 1, a policy that may never end is worth what it collects if its rewards
        stop; otherwise its value is infinite or NaN, and a ConvergenceWarning names a state.

    Returns
    -------
    values : ndarray of shape (n_states,)
    """
    return policy_values(known_model(mdp).process, policy, gamma)


class _Planner(Tabular):
    def _plan(self, solver: Callable[..., Plan], problem: Any) -> Self:
        mdp = known_model(problem)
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
        The discount. With 1 the sweeps are finished by policy iteration, since they can prove
        nothing, and of equally good policies one that ends is preferred.
    tol : float, default=1e-8
        The fit ends when no value can be further from the optimum than `tol` times the largest
        absolute value, or when only rounding is left. States of much smaller value are held to
        `tol` times their own size.
    max_iter : int, default=100_000
        A fit that reaches so many sweeps before converging issues a ConvergenceWarning.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    value_ : ndarray of shape (n_states,)
    q_ : ndarray of shape (n_states, n_actions)
        The value of each action; -inf where it is not available.
    policy_ : ndarray of shape (n_states,)
        The best column of `q_` in each state.
    error_bound_ : float
        No entry of `value_` is further than this from the optimum. With gamma=1 it takes the
        optimal policy's episodes to be no longer than those of the policy found.
    n_iter_ : int
    converged_ : bool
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
        """Solve an MDP, or a Gymnasium environment that `MDP.from_gymnasium` can read."""
        return self._plan(fit_value_iteration, problem)


class PolicyIteration(_Planner):
    """The optimal policy of a known process, by evaluating a policy exactly and improving it.

    Parameters
    ----------
    gamma : float from 0 to 1, default=0.99
        The discount. With 1, of equally good policies one that ends is preferred.
    max_iter : int, default=10_000
        A fit that evaluates so many policies before converging issues a ConvergenceWarning.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    value_, q_, policy_, error_bound_, n_iter_, converged_
        As in `ValueIteration`.
    """

    def __init__(self, gamma: float = 0.99, *, max_iter: int = 10_000, verbose: int = 0) -> None:
        self.gamma = gamma
        self.max_iter = max_iter
        self.verbose = verbose

    @atomic
    def fit(self, problem: Any) -> Self:
        """Solve an MDP, or a Gymnasium environment that `MDP.from_gymnasium` can read."""
        return self._plan(fit_policy_iteration, problem)
