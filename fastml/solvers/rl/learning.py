"""Learning a policy from play: Q-learning and on-policy Monte Carlo control.

Both act epsilon-greedily and move an action's value towards a target: the reward plus the best
value of the next state, or the whole return that followed (Sutton and Barto, chapters 6 and 5).
Only termination makes the future worth zero; an episode cut short goes on at its estimate.
"""

from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts.rl import EVERY_VISIT, FIRST_VISIT, Q_LEARNING, Agent, Process
from fastml._typing import Array, Seed
from fastml.exceptions import warn_unconverged
from fastml.solvers.rl.graph import Graph
from fastml.solvers.rl.play import Environment, World, world_of
from fastml.solvers.rl.values import check_gamma

# The nth update of a pair steps 1 / (1 + (n - 1) * fading). The mean, with a fading of 1, never
# forgets the targets of the ignorant start. These rest on about such a share of the latest targets,
# and still converge. A return goes stale sooner than a backup, with any change further on.
FADING = {Q_LEARNING: 0.03, FIRST_VISIT: 0.01, EVERY_VISIT: 0.01}
# Monte Carlo's table is averaged at so many points, spread over this last share of the episodes.
AVERAGED_TABLES, AVERAGED_SHARE = 16, 0.4
# Shares of the largest value, in turn, by which an action that ends may trail one that never does.
ENDING_SLACKS = 0.05 * 0.25 ** np.arange(20, -1, -1)
MAX_SIZE = 10  # times a state's own value: a larger one elsewhere widens its slack no further


class Learned(NamedTuple):
    """What `fit_q_learning` or `fit_monte_carlo_control` found."""

    values: Array  # the greatest of each row of q
    q: Array  # 0 where an action was never tried, and -inf where it is not available
    policy: Array
    visits: Array  # the updates of each entry of q
    episode_rewards: Array  # not discounted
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
    """Learn the optimal action values. `fastml.rl.QLearning` describes the arguments."""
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
    """Learn from whole returns. `fastml.rl.MonteCarloControl` describes the arguments."""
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
    gamma, steps = check_gamma(gamma), _step_sizes(method, schedule.learning_rate)
    first = _checks.real("epsilon", schedule.epsilon, 0, 1, ends="[]")
    last = min(first, _checks.real("final_epsilon", schedule.final_epsilon, 0, 1, ends="[]"))
    world = world_of(problem, remember_moves=gamma == 1)
    agent = world.agent(method, gamma, schedule.n_episodes, schedule.max_steps, random_state)
    q, episodes = agent.table[:-1], agent.episodes
    q[~world.available] = -np.inf
    agent.run["rate"], agent.run["fading"] = steps
    episodes["epsilon"] = last + (first - last) * np.linspace(1, 0, len(episodes)) ** 2

    if method != Q_LEARNING and schedule.learning_rate == "auto":
        _play_and_average(world, agent, verbose)
    else:
        for _ in world.play(agent, "learning", verbose):
            pass

    values, policy, cut = q.max(1), q.argmax(1), episodes["last"] < len(q)
    if gamma == 1:  # waiting costs nothing, so it looks as good as the way to the goal
        sizes = np.minimum(abs(values).max(), MAX_SIZE * abs(values))
        Graph(world.outcomes()).prefer_ending(policy, q, (each * sizes for each in ENDING_SLACKS))
        if cut.all():
            warn_unconverged("No episode ended, and with gamma=1 the values may not converge.")
    rewards, lengths = episodes["reward"].copy(), episodes["length"].copy()
    return Learned(values, q, policy, agent.visits, rewards, lengths, int(cut.sum()))


def _play_and_average(world: World, agent: Agent, verbose: int) -> None:
    """End with the mean of the late tables (Polyak), each entry weighted by the updates behind it.

    Noise keeps lifting an action that is good only now and then, such as waiting, into the lead.
    The next returns put it back, but the last table may catch it there, and never reach the goal.
    """
    q, n_episodes = agent.table[:-1], len(agent.episodes)
    before_end = np.linspace(0, AVERAGED_SHARE * n_episodes, AVERAGED_TABLES).astype(int)
    pauses = set((n_episodes - before_end).tolist())
    total, weight = np.zeros((2, *q.shape))
    for ended in world.play(agent, "learning", verbose, pauses):
        if ended.stop in pauses:
            total += agent.visits * np.where(world.available, q, 0)
            weight += agent.visits
    np.divide(total, weight, out=q, where=weight > 0)


def _step_sizes(method: int, learning_rate: float | str) -> tuple[float, float]:
    """The first step, and how fast the later ones fade."""
    if not isinstance(learning_rate, str):
        return _checks.real("learning_rate", learning_rate, 0, 1, ends="(]"), 0.0
    rule = _checks.choice("learning_rate, if not a number,", learning_rate, ("auto", "mean"))
    return 1.0, FADING[method] if rule == "auto" else 1.0
