"""Estimators that learn from episodes, in an MDP or in a live environment."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from fastml._base.estimator import atomic
from fastml._typing import Array, Seed
from fastml.rl._base import TabularEstimator
from fastml.rl._gymnasium import GymnasiumAdapter
from fastml.rl._mdp import MDP
from fastml.solvers.rl import (
    Estimates,
    Learned,
    fit_monte_carlo_control,
    fit_monte_carlo_evaluation,
    fit_q_learning,
)

Result = TypeVar("Result", Learned, Estimates)


class _Learner(TabularEstimator):
    def _run_solver(self, solver: Callable[..., Result], problem: Any) -> Result:
        if isinstance(problem, MDP):
            problem, self._ranges = problem.process, problem._ranges
        else:
            problem = GymnasiumAdapter(problem)
            self._ranges = problem.ranges
        result = solver(problem, **self.get_params(deep=False))
        self.value_, self.q_, self.policy_ = result.values, result.q, result.policy
        self.visits_: Array = result.visits
        self.learning_curve_: Array = result.episode_rewards
        self.episode_lengths_: Array = result.episode_lengths
        self.n_steps_ = int(result.episode_lengths.sum())
        self.n_truncated_: int = result.n_truncated
        return result

    def _check_state(self) -> None:
        super()._check_state()
        if not (
            self.visits_.shape == self.q_.shape
            and self.visits_.min() >= 0
            and self.learning_curve_.shape == self.episode_lengths_.shape
            and np.isfinite(self.learning_curve_).all()
            and self.n_steps_ == self.episode_lengths_.sum()
            and 0 <= self.n_truncated_ <= len(self.episode_lengths_)
        ):
            raise ValueError("its record of the episodes is not consistent.")


class QLearning(_Learner):
    """Watkins' Q-learning: after each step, move the action's value towards its backup.

    The agent explores with probability epsilon, and breaks ties at random. It learns the values of
    the optimal policy, whichever it follows.

    Parameters
    ----------
    gamma : float from 0 to 1, default=0.99
        The discount factor.
    n_episodes : int, default=30_000
        The number of episodes to run.
    max_steps : int, default=1000
        An episode is truncated after this many steps. Neither this nor an environment's own
        truncation is a termination: the last state keeps its value.
    learning_rate : "auto", "mean" or float in (0, 1], default="auto"
        The size of the nth update of an action's value: 1 / (1 + 0.03 (n - 1)) for "auto", 1 / n
        for "mean", or a constant.
    epsilon : float from 0 to 1, default=1.0
        The probability of a random action in the first episode.
    final_epsilon : float from 0 to 1, default=0.1
        Epsilon falls quadratically to this value by the last episode. An `epsilon` that is lower
        already stays constant.
    random_state : int, RandomState or None, default=None
        The seed of the agent's random choices, and of a live environment.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    q_ : ndarray of shape (n_states, n_actions)
        The value of each action; 0 where it was never tried, and -inf where it is not available.
    value_ : ndarray of shape (n_states,)
        The greatest of each row of `q_`.
    policy_ : ndarray of shape (n_states,)
        The best column of `q_` in each state. With gamma=1, where that would never end, a nearly
        as good one that does.
    visits_ : ndarray of shape (n_states, n_actions)
        The number of updates of each entry of `q_`.
    learning_curve_ : ndarray of shape (n_episodes,)
        The undiscounted sum of each episode's rewards, exploration included.
    episode_lengths_ : ndarray of shape (n_episodes,)
        The number of steps in each episode.
    n_steps_ : int
        The total number of steps.
    n_truncated_ : int
        The number of episodes that were truncated.

    Notes
    -----
    The defaults take about 0.6 million steps on FrozenLake and 1.2 million on Taxi.

    References
    ----------
    C. J. C. H. Watkins and P. Dayan, "Q-learning", Machine Learning 8, 1992.

    Examples
    --------
    >>> from fastml.rl import MDP, QLearning
    >>> mdp = MDP.from_outcomes([(0, 0, 1, 0, 1, True), (0, 1, 1, 0, 3, True)])
    >>> model = QLearning(n_episodes=100, random_state=0).fit(mdp)
    >>> model.policy_, model.q_.round(3)
    (array([1]), array([[1., 3.]]))
    """

    def __init__(
        self,
        gamma: float = 0.99,
        *,
        n_episodes: int = 30_000,
        max_steps: int = 1000,
        learning_rate: float | str = "auto",
        epsilon: float = 1.0,
        final_epsilon: float = 0.1,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.gamma = gamma
        self.n_episodes = n_episodes
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.epsilon = epsilon
        self.final_epsilon = final_epsilon
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    def fit(self, problem: Any) -> Self:
        """Learn the action values from episodes.

        Parameters
        ----------
        problem : MDP or gymnasium.Env
            An environment's spaces must be `Discrete`, `MultiDiscrete`, `MultiBinary`, a bounded
            integer `Box`, or a `Tuple` or `Dict` of these. An `action_mask` in `info` is not read.

        Returns
        -------
        self
        """
        self._run_solver(fit_q_learning, problem)
        return self


class MonteCarloControl(_Learner):
    """On-policy Monte Carlo control: after each episode, move its actions towards their returns.

    The values are those of the exploring agent, so they lie below the optimum, and the policy
    keeps a margin from dangers that a random step could meet.

    Parameters
    ----------
    gamma : float from 0 to 1, default=0.99
        The discount factor.
    first_visit : bool, default=True
        Learn only from the first time that an episode takes an action in a state, or every time.
    n_episodes : int, default=100_000
        The number of episodes to run.
    max_steps : int, default=1000
        An episode is truncated after this many steps. Its returns, like those of an episode that
        the environment truncates, are bootstrapped from the value of its last state.
    learning_rate : "auto", "mean" or float in (0, 1], default="auto"
        The size of the nth update of an action's value: 1 / (1 + 0.01 (n - 1)) for "auto", 1 / n
        for "mean", or a constant. With "auto", `q_` is the mean of 16 tables from the last 40% of
        the episodes, because the noise in one table can give a policy that never ends. Otherwise
        it is the last table.
    epsilon, final_epsilon : float from 0 to 1, default=1.0 and 0.03
        The probability of a random action in the first episode and the last, as in `QLearning`.
    random_state : int, RandomState or None, default=None
        The seed of the agent's random choices, and of a live environment.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    q_, value_, policy_, visits_, learning_curve_, episode_lengths_, n_steps_, n_truncated_
        As in `QLearning`.

    Notes
    -----
    The defaults take about 1.9 million steps on FrozenLake and 4.5 million on Taxi. On CliffWalking
    the policy keeps away from the edge, and takes 17 steps where 13 are optimal. On the 8 x 8 lake
    it reaches about 90% of the optimum with first visits, and 80% with every visit.

    References
    ----------
    R. S. Sutton and A. G. Barto, "Reinforcement Learning: An Introduction", second edition, MIT
    Press, 2018, chapter 5.

    Examples
    --------
    >>> from fastml.rl import MDP, MonteCarloControl
    >>> mdp = MDP.from_outcomes([(0, 0, 1, 0, 1, True), (0, 1, 1, 0, 3, True)])
    >>> model = MonteCarloControl(n_episodes=100, random_state=0).fit(mdp)
    >>> model.policy_, model.q_.round(3)
    (array([1]), array([[1., 3.]]))
    """

    def __init__(
        self,
        gamma: float = 0.99,
        *,
        first_visit: bool = True,
        n_episodes: int = 100_000,
        max_steps: int = 1000,
        learning_rate: float | str = "auto",
        epsilon: float = 1.0,
        final_epsilon: float = 0.03,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.gamma = gamma
        self.first_visit = first_visit
        self.n_episodes = n_episodes
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.epsilon = epsilon
        self.final_epsilon = final_epsilon
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    def fit(self, problem: Any) -> Self:
        """Learn the action values from episodes.

        Parameters
        ----------
        problem : MDP or gymnasium.Env
            An environment must have discrete spaces, as in `QLearning.fit`.

        Returns
        -------
        self
        """
        self._run_solver(fit_monte_carlo_control, problem)
        return self


class MonteCarloEvaluation(_Learner):
    """The values of a given policy, as the means of its sampled returns, with standard errors.

    Parameters
    ----------
    policy : array of shape (n_states,) or (n_states, n_actions)
        Each state's action as a column of `q_`, or the probability of each action.
    gamma : float from 0 to 1, default=0.99
        The discount factor.
    first_visit : bool, default=True
        Count only the first visit of an episode to a state, or every one.
    n_episodes : int, default=10_000
        The number of episodes to run.
    max_steps : int, default=1000
        An episode is truncated after this many steps. Its returns, like those of an episode that
        the environment truncates, are bootstrapped from the value of its last state.
    random_state : int, RandomState or None, default=None
        The seed of the agent's random choices, and of a live environment.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    value_ : ndarray of shape (n_states,)
        The mean return. It is NaN for a state in which no episode acted, such as a terminal one,
        and, with a warning, where truncated returns give such states a weight above 0.001.
    standard_error_ : ndarray of shape (n_states,)
        The standard error of `value_`; infinite for a state that only one episode visited. It
        treats episodes as independent, and the visits within one as dependent. Where episodes were
        truncated it includes the errors of their last states, and tends to be too large.
    start_value_, start_standard_error_ : float
        The mean return of a whole episode, wherever it begins, and its standard error.
    q_ : ndarray of shape (n_states, n_actions)
        The mean return after each action; NaN where it was never taken.
    policy_ : ndarray of shape (n_states,)
        The given policy's likeliest action in each state.
    visits_, learning_curve_, episode_lengths_, n_steps_, n_truncated_
        As in `QLearning`.

    References
    ----------
    R. S. Sutton and A. G. Barto, "Reinforcement Learning: An Introduction", second edition, MIT
    Press, 2018, chapter 5.

    Examples
    --------
    >>> from fastml.rl import MDP, MonteCarloEvaluation
    >>> coin = MDP.from_outcomes([(0, 0, 0.5, 0, 0, True), (0, 0, 0.5, 0, 1, True)])
    >>> model = MonteCarloEvaluation(policy=[0], random_state=0).fit(coin)
    >>> round(model.start_value_, 1), round(model.start_standard_error_, 3)
    (0.5, 0.005)
    """

    def __init__(
        self,
        policy: Any,
        gamma: float = 0.99,
        *,
        first_visit: bool = True,
        n_episodes: int = 10_000,
        max_steps: int = 1000,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.policy = policy
        self.gamma = gamma
        self.first_visit = first_visit
        self.n_episodes = n_episodes
        self.max_steps = max_steps
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    def fit(self, problem: Any) -> Self:
        """Follow the policy, and average its returns.

        Parameters
        ----------
        problem : MDP or gymnasium.Env
            An environment must have discrete spaces, as in `QLearning.fit`.

        Returns
        -------
        self
        """
        estimates = self._run_solver(fit_monte_carlo_evaluation, problem)
        self.standard_error_: Array = estimates.standard_errors
        self.start_value_: float = estimates.start_value
        self.start_standard_error_: float = estimates.start_standard_error
        return self

    def _check_values(self) -> None:
        values = np.append(self.value_, self.start_value_)
        errors = np.append(self.standard_error_, self.start_standard_error_)
        means = np.append(values[np.append(self.visits_.any(1), True)], self.q_[self.visits_ > 0])
        # Only returns that were cut short can fail to have a finite mean.
        if not (
            (errors[np.isfinite(values)] >= 0).all()
            and (self.n_truncated_ or np.isfinite(means).all())
        ):
            raise ValueError("its estimates do not agree with their visits and standard errors.")
