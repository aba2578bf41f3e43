"""Learning a policy from episodes: Q-learning and on-policy Monte Carlo control.

Both act epsilon-greedily and move an action's value towards a target. Q-learning's target is the
reward plus the discounted best value of the next state, and Monte Carlo's is the whole return that
followed (Sutton and Barto, chapters 6 and 5). Only termination makes the future worth zero: a
truncated episode is bootstrapped from the value of its last state.
"""

from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts.rl import EVERY_VISIT, FIRST_VISIT, Q_LEARNING, Agent, Process
from fastml._typing import Array, Seed
from fastml.exceptions import warn_unconverged
from fastml.solvers.rl.graph import TransitionGraph
from fastml.solvers.rl.play import Environment, EpisodeRunner, runner_for
from fastml.solvers.rl.values import check_gamma

# A pair's nth step size is 1 / (1 + (n - 1) * decay). A decay of 1 gives the sample mean, which
# never forgets the poor early targets. With these decays a value rests on about that fraction of
# the latest targets, and still converges. Monte Carlo's decay is smaller because any change of the
# policy later in the episode makes a return stale.
STEP_DECAY = {Q_LEARNING: 0.03, FIRST_VISIT: 0.01, EVERY_VISIT: 0.01}
# Monte Carlo control averages this many tables, taken from this last fraction of the episodes.
AVERAGED_TABLES, AVERAGED_FRACTION = 16, 0.4
# With gamma = 1, an action that terminates is preferred to a better one that never does, if it is
# worse by no more than one of these fractions of the largest value. They are tried in turn.
TERMINATION_TOLERANCES = 0.05 * 0.25 ** np.arange(20, -1, -1)
MAX_SCALE = 10  # that largest value is capped, in each state, at this multiple of its own value


class Learned(NamedTuple):
    """The result of `fit_q_learning` or `fit_monte_carlo_control`.

    Attributes
    ----------
    values : ndarray of shape (n_states,)
        The greatest entry of each row of `q`.
    q : ndarray of shape (n_states, n_actions)
        The action values; 0 where an action was never tried, and -inf where it is not available.
    policy : ndarray of shape (n_states,)
        The greedy action of each state. With gamma=1, where that would never terminate, it is a
        nearly as good action that does.
    visits : ndarray of shape (n_states, n_actions)
        The number of updates of each entry of `q`.
    episode_rewards : ndarray of shape (n_episodes,)
        The undiscounted sum of each episode's rewards.
    episode_lengths : ndarray of shape (n_episodes,)
        The number of steps in each episode.
    n_truncated : int
        The number of episodes that were cut short.
    """

    values: Array
    q: Array
    policy: Array
    visits: Array
    episode_rewards: Array
    episode_lengths: Array
    n_truncated: int


def fit_q_learning(
    problem: Process | Environment,
    gamma: float,
    *,
    n_episodes: int = 30_000,
    max_steps: int = 1000,
    learning_rate: float | str = "auto",
    epsilon: float = 1.0,
    final_epsilon: float = 0.1,
    random_state: Seed = None,
    verbose: int = 0,
) -> Learned:
    """Learn the optimal action values by Q-learning.

    Parameters
    ----------
    problem : Process or Environment
        The problem in which the episodes are run.
    gamma : float from 0 to 1
        The discount factor.
    n_episodes, max_steps, learning_rate, epsilon, final_epsilon, random_state, verbose
        As in `fastml.rl.QLearning`.

    Returns
    -------
    Learned
        The action values, their greedy policy and a record of the episodes.
    """
    schedule = _Schedule(n_episodes, max_steps, learning_rate, epsilon, final_epsilon)
    return _learn(problem, Q_LEARNING, gamma, schedule, random_state, verbose)


def fit_monte_carlo_control(
    problem: Process | Environment,
    gamma: float,
    *,
    first_visit: bool = True,
    n_episodes: int = 100_000,
    max_steps: int = 1000,
    learning_rate: float | str = "auto",
    epsilon: float = 1.0,
    final_epsilon: float = 0.03,
    random_state: Seed = None,
    verbose: int = 0,
) -> Learned:
    """Learn action values from whole returns, by on-policy Monte Carlo control.

    Parameters
    ----------
    problem : Process or Environment
        The problem in which the episodes are run.
    gamma : float from 0 to 1
        The discount factor.
    first_visit, n_episodes, max_steps, learning_rate, epsilon, final_epsilon, random_state, verbose
        As in `fastml.rl.MonteCarloControl`.

    Returns
    -------
    Learned
        The action values, their greedy policy and a record of the episodes.
    """
    method = FIRST_VISIT if _checks.boolean("first_visit", first_visit) else EVERY_VISIT
    schedule = _Schedule(n_episodes, max_steps, learning_rate, epsilon, final_epsilon)
    return _learn(problem, method, gamma, schedule, random_state, verbose)


class _Schedule(NamedTuple):
    n_episodes: int
    max_steps: int
    learning_rate: float | str
    epsilon: float
    final_epsilon: float


def _learn(
    problem: Process | Environment,
    method: int,
    gamma: float,
    schedule: _Schedule,
    random_state: Seed,
    verbose: int,
) -> Learned:
    """Run the episodes of either method, with epsilon falling quadratically, and form a policy."""
    gamma, steps = check_gamma(gamma), _step_sizes(method, schedule.learning_rate)
    first = _checks.real("epsilon", schedule.epsilon, 0, 1, ends="[]")
    last = min(first, _checks.real("final_epsilon", schedule.final_epsilon, 0, 1, ends="[]"))
    runner = runner_for(problem, record_transitions=gamma == 1)
    agent = runner.agent(method, gamma, schedule.n_episodes, schedule.max_steps, random_state)
    q, episodes = agent.table[:-1], agent.episodes
    q[~runner.available] = -np.inf
    agent.run["rate"], agent.run["decay"] = steps
    episodes["epsilon"] = last + (first - last) * np.linspace(1, 0, len(episodes)) ** 2

    if method != Q_LEARNING and schedule.learning_rate == "auto":
        _run_and_average(runner, agent, verbose)
    else:
        for _ in runner.run(agent, "learning", verbose):
            pass

    values, policy, truncated = q.max(1), q.argmax(1), episodes["last_state"] < len(q)
    if gamma == 1:  # waiting costs nothing, so it looks as good as the way to the goal
        scales = np.minimum(abs(values).max(), MAX_SCALE * abs(values))
        TransitionGraph(runner.outcomes()).prefer_terminating(
            policy, q, (each * scales for each in TERMINATION_TOLERANCES)
        )
        if truncated.all():
            warn_unconverged("No episode ended, and with gamma=1 the values may not converge.")
    rewards, lengths = episodes["reward"].copy(), episodes["length"].copy()
    return Learned(values, q, policy, agent.visits, rewards, lengths, int(truncated.sum()))


def _run_and_average(runner: EpisodeRunner, agent: Agent, verbose: int) -> None:
    """Run the episodes, and replace the table by the mean of late tables (Polyak averaging).

    Each entry is weighted by its number of updates. Noise keeps making an action greedy that is
    good only now and then, such as waiting. The next returns correct that, but the last table may
    be caught in between, and its policy would then never reach the goal.
    """
    q, n_episodes = agent.table[:-1], len(agent.episodes)
    before_end = np.linspace(0, AVERAGED_FRACTION * n_episodes, AVERAGED_TABLES).astype(int)
    pauses = set((n_episodes - before_end).tolist())
    total, weight = np.zeros((2, *q.shape))
    for ended in runner.run(agent, "learning", verbose, pauses):
        if ended.stop in pauses:
            total += agent.visits * np.where(runner.available, q, 0)
            weight += agent.visits
    np.divide(total, weight, out=q, where=weight > 0)


def _step_sizes(method: int, learning_rate: float | str) -> tuple[float, float]:
    """Return the first step size, and the decay of the later ones."""
    if not isinstance(learning_rate, str):
        return _checks.real("learning_rate", learning_rate, 0, 1, ends="(]"), 0.0
    rule = _checks.choice("learning_rate, if not a number,", learning_rate, ("auto", "mean"))
    return 1.0, STEP_DECAY[method] if rule == "auto" else 1.0
