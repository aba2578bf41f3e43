"""Running episodes: in a compiled loop for a known process, or stepwise in a live environment."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from functools import partial
from operator import index
from typing import Protocol

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.rl import (
    EPISODE,
    FOLLOW_POLICY,
    GREEDY,
    Q_LEARNING,
    RUN,
    STEP,
    TIED,
    Agent,
    Process,
)
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.rl.process import (
    MAX_REWARD,
    MAX_STATES,
    check_process,
    outcome_matrix,
    state_blocks,
)

CALL_STEPS = 1 << 16  # the steps of one kernel call: 25 ms if each misses the cache several times
CALL_VALUES = 1 << 23  # action values read in one call, which shortens it where actions are many
LIVE_STEPS = 1 << 12  # the steps of a live environment between two reports of progress
BYTES_PER_PAIR = 100  # the most memory that any method needs for a state-action pair


class Environment(Protocol):
    """The protocol of a problem that can be sampled but has no known model.

    Attributes
    ----------
    n_states, n_actions : int
        The numbers of states and of actions. Both are numbered from zero.
    """

    n_states: int
    n_actions: int

    def reset(self, seed: int | None) -> int:
        """Begin an episode.

        Parameters
        ----------
        seed : int or None
            A seed for the environment in the first call of a fit, and None afterwards.

        Returns
        -------
        state : int
            The start state.
        """

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        """Take an action in the current state.

        Parameters
        ----------
        action : int
            The action to take.

        Returns
        -------
        state : int
            The next state. It is ignored if the episode terminated.
        reward : float
            The reward of the step.
        terminated, truncated : bool
            Whether the episode ended, and whether it was cut short.
        """


class EpisodeRunner(ABC):
    """Creates an agent for a problem, and runs the agent's episodes in it."""

    available: Array  # (n_states, n_actions)

    def agent(
        self, method: int, gamma: float, n_episodes: int, max_steps: int, random_state: Seed
    ) -> Agent:
        """Return a new agent, with a table of zeros."""
        n_episodes = _checks.integer("n_episodes", n_episodes, 1)
        max_steps = _checks.integer("max_steps", max_steps, 1, 2**62)
        n_steps = 0 if method == Q_LEARNING else max_steps + CALL_STEPS
        _checks.check_memory(f"A record of {n_episodes:,} episodes", n_episodes * EPISODE.itemsize)
        _checks.check_memory(f"An episode of max_steps={max_steps:,}", n_steps * STEP.itemsize)
        run, (n_states, n_actions) = np.zeros(1, RUN), self.available.shape
        run["method"], run["gamma"], run["max_steps"] = method, gamma, max_steps
        run["seed"] = _checks.random_state(random_state).randint(2**64, dtype=np.uint64)
        run["action"] = kernels.rl.episodes.EPISODE_OVER
        return Agent(
            run=run,
            table=np.zeros((n_states + 1, n_actions)),
            greedy=np.full(n_states + 1, np.array((0.0, TIED), GREEDY)),
            visits=np.zeros((n_states, n_actions), np.int64),
            first_step=np.empty((n_states, n_actions), np.int64),
            trajectory=np.empty(n_steps, STEP),
            episodes=np.zeros(n_episodes, EPISODE),
        )

    def run(
        self, agent: Agent, title: str, verbose: int, pauses: Collection[int] = ()
    ) -> Iterator[range]:
        """Run all of the agent's episodes, and now and then yield the range of those just ended.

        It always yields when the number of ended episodes is in `pauses`. If the agent follows a
        given policy, its trajectory holds exactly the yielded episodes until the loop resumes.
        """
        run, done = agent.run[0], 0
        with progress(title, len(agent.episodes), _checks.verbosity(verbose)) as advance:
            for _ in self._run_batches(agent, {*pauses, len(agent.episodes)}):
                ended = range(done, int(run["episode"]))
                n_steps = agent.episodes["length"][done : ended.stop].sum()
                between_episodes = run["n_recorded"] == n_steps
                if ended and (run["method"] != FOLLOW_POLICY or between_episodes):
                    yield ended
                    advance(len(ended), reward=agent.episodes["reward"][done : ended.stop].mean())
                    done = ended.stop
                    if run["method"] == FOLLOW_POLICY:
                        run["n_recorded"] = 0

    @abstractmethod
    def outcomes(self) -> Matrix:
        """Return the known transitions, in the form that `TransitionGraph` takes."""

    @abstractmethod
    def _run_batches(self, agent: Agent, pauses: set[int]) -> Iterator[None]:
        """Run the episodes, and yield at each of `pauses` and after each batch of steps.

        No episode begins once the trajectory holds CALL_STEPS steps, so that it cannot overflow.
        """


def runner_for(
    problem: Process | Environment, *, record_transitions: bool = False
) -> EpisodeRunner:
    """Return the runner of a problem. `outcomes` of an environment needs `record_transitions`."""
    if isinstance(problem, Process):
        return _ProcessRunner(problem)
    return _EnvironmentRunner(problem, record_transitions)


class _ProcessRunner(EpisodeRunner):
    """Samples episodes from a known process, in a compiled loop."""

    def __init__(self, process: Process) -> None:
        self.process = check_process(process)
        self.available = process.rewards > -np.inf

    def outcomes(self) -> Matrix:
        return outcome_matrix(self.process)

    def _run_batches(self, agent: Agent, pauses: set[int]) -> Iterator[None]:
        process = self.process
        cumulative, start_states = np.empty(len(process.successors)), np.flatnonzero(process.start)
        for block in state_blocks(process):
            kernels.rl.episodes.cumulative_probabilities(process, cumulative, *block)
        start_cdf = process.start[start_states].cumsum()
        steps = min(CALL_STEPS, CALL_VALUES // self.available.shape[1] + 1)
        for pause in sorted(pauses):
            so_far = agent._replace(episodes=agent.episodes[:pause])
            while agent.run["episode"][0] < pause:
                kernels.rl.episodes.simulate(
                    so_far, process, cumulative, start_states, start_cdf, steps
                )
                yield


class _EnvironmentRunner(EpisodeRunner):
    """Steps a live environment from Python, and can record which transitions occur."""

    def __init__(self, environment: Environment, record_transitions: bool) -> None:
        self.environment = environment
        n_states = _checks.integer("The number of states", environment.n_states, 1, MAX_STATES)
        n_actions = _checks.integer("The number of actions", environment.n_actions, 1, MAX_STATES)
        tables = f"Tables of {n_states:,} states x {n_actions:,} actions"
        _checks.check_memory(tables, BYTES_PER_PAIR * n_states * n_actions)
        self.available = np.ones((n_states, n_actions), bool)
        self.transitions: set[tuple[int, int]] | None = set() if record_transitions else None

    def outcomes(self) -> Matrix:
        pairs, successors = np.array(sorted(self.transitions or ()), np.int32).T
        probabilities = 1 / np.bincount(pairs)[pairs]
        shape = self.available.size, len(self.available) + 1
        return sparse.csr_array((probabilities, (pairs, successors)), shape)

    def _run_batches(self, agent: Agent, pauses: set[int]) -> Iterator[None]:
        end, n_actions = self.available.shape
        agent_step, steps = partial(kernels.rl.episodes.agent_step, *agent), 0
        episode_over = kernels.rl.episodes.EPISODE_OVER
        for episode in range(len(agent.episodes)):
            seed = None if episode else int(agent.run["seed"][0]) >> 33
            state = self._state(self.environment.reset(seed))
            action = agent_step(state, 0.0, False)
            while action != episode_over:
                next_state, reward, terminated, truncated = self.environment.step(action)
                if not abs(reward := float(reward)) <= MAX_REWARD:
                    raise ValueError(f"The reward for state {state}, action {action} is {reward}.")
                successor = end if terminated else self._state(next_state)
                if self.transitions is not None:
                    self.transitions.add((state * n_actions + action, successor))
                state, action = successor, agent_step(successor, reward, bool(truncated))
                steps += 1
            if steps >= LIVE_STEPS or episode + 1 in pauses:
                steps = 0
                yield

    def _state(self, state: int) -> int:
        if not 0 <= (state := index(state)) < len(self.available):
            raise ValueError(f"The environment is in state {state}, of {len(self.available)}.")
        return state
