"""Playing episodes: compiled in a known process, and step by step in a live environment."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from functools import partial
from operator import index
from typing import Protocol

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import numba_kernels
from fastml._layouts.rl import (
    EPISODE,
    FOLLOW_POLICY,
    LEADER,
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
    LARGEST_REWARD,
    MAX_STATES,
    check_process,
    outcome_matrix,
    state_blocks,
)

CALL_STEPS = 1 << 16  # in one kernel call: 25 ms if every step waits for memory several times
CALL_VALUES = 1 << 23  # action values read in one call, which shortens it where actions are many
LIVE_STEPS = 1 << 12  # between two reports of progress
BYTES_PER_PAIR = 100  # the most that any method keeps


class Environment(Protocol):
    """A problem that can only be played. States and actions are numbered from zero."""

    n_states: int
    n_actions: int

    def reset(self, seed: int | None) -> int:
        """Begin an episode and return its state. The first call of a fit brings a seed."""

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        """The next state, the reward, whether the episode ended, and whether it was cut short."""


class World(ABC):
    """Where an agent plays."""

    available: Array  # (n_states, n_actions)

    def agent(
        self, method: int, gamma: float, n_episodes: int, max_steps: int, random_state: Seed
    ) -> Agent:
        """An agent that has yet to play, with a table of zeros."""
        n_episodes = _checks.integer("n_episodes", n_episodes, 1)
        max_steps = _checks.integer("max_steps", max_steps, 1, 2**62)
        n_steps = 0 if method == Q_LEARNING else max_steps + CALL_STEPS
        _checks.affordable(f"A record of {n_episodes:,} episodes", n_episodes * EPISODE.itemsize)
        _checks.affordable(f"An episode of max_steps={max_steps:,}", n_steps * STEP.itemsize)
        run, (n_states, n_actions) = np.zeros(1, RUN), self.available.shape
        run["method"], run["gamma"], run["max_steps"] = method, gamma, max_steps
        run["seed"] = _checks.random_state(random_state).randint(2**64, dtype=np.uint64)
        run["action"] = numba_kernels("rl.episodes").OVER
        return Agent(
            run=run,
            table=np.zeros((n_states + 1, n_actions)),
            leaders=np.full(n_states + 1, np.array((0.0, TIED), LEADER)),
            visits=np.zeros((n_states, n_actions), np.int64),
            first_step=np.empty((n_states, n_actions), np.int64),
            trail=np.empty(n_steps, STEP),
            episodes=np.zeros(n_episodes, EPISODE),
        )

    def play(
        self, agent: Agent, title: str, verbose: int, pauses: Collection[int] = ()
    ) -> Iterator[range]:
        """Play all of the agent's episodes, and yield those that have ended now and then.

        It always yields when the count of those is in `pauses`. An agent that follows a policy has
        just the episodes yielded on its trail, until the next yield.
        """
        run, done = agent.run[0], 0
        with progress(title, len(agent.episodes), _checks.verbosity(verbose)) as advance:
            for _ in self._stretches(agent, {*pauses, len(agent.episodes)}):
                ended = range(done, int(run["episode"]))
                between = run["filled"] == agent.episodes["length"][done : ended.stop].sum()
                if ended and (run["method"] != FOLLOW_POLICY or between):
                    yield ended
                    advance(len(ended), reward=agent.episodes["reward"][done : ended.stop].mean())
                    done = ended.stop
                    if run["method"] == FOLLOW_POLICY:
                        run["filled"] = 0

    @abstractmethod
    def outcomes(self) -> Matrix:
        """The known moves, as `Graph` takes them."""

    @abstractmethod
    def _stretches(self, agent: Agent, pauses: set[int]) -> Iterator[None]:
        """Play, with these pauses and more. No episode begins on a trail of CALL_STEPS steps."""


def world_of(problem: Process | Environment, *, remember_moves: bool = False) -> World:
    return _Simulated(problem) if isinstance(problem, Process) else _Live(problem, remember_moves)


class _Simulated(World):
    def __init__(self, process: Process) -> None:
        self.process = check_process(process)
        self.available = process.rewards > -np.inf

    def outcomes(self) -> Matrix:
        return outcome_matrix(self.process)

    def _stretches(self, agent: Agent, pauses: set[int]) -> Iterator[None]:
        kernels, process = numba_kernels("rl.episodes"), self.process
        cumulative, openings = np.empty(len(process.successors)), np.flatnonzero(process.start)
        for block in state_blocks(process):
            kernels.accumulate(process, cumulative, *block)
        chances = process.start[openings].cumsum()
        steps = min(CALL_STEPS, CALL_VALUES // self.available.shape[1] + 1)
        for pause in sorted(pauses):
            so_far = agent._replace(episodes=agent.episodes[:pause])
            while agent.run["episode"][0] < pause:
                kernels.simulate(so_far, process, cumulative, openings, chances, steps)
                yield


class _Live(World):
    def __init__(self, environment: Environment, remember_moves: bool) -> None:
        self.environment = environment
        n_states = _checks.integer("The number of states", environment.n_states, 1, MAX_STATES)
        n_actions = _checks.integer("The number of actions", environment.n_actions, 1, MAX_STATES)
        tables = f"Tables of {n_states:,} states x {n_actions:,} actions"
        _checks.affordable(tables, BYTES_PER_PAIR * n_states * n_actions)
        self.available = np.ones((n_states, n_actions), bool)
        self.moves: set[tuple[int, int]] | None = set() if remember_moves else None

    def outcomes(self) -> Matrix:
        pairs, successors = np.array(sorted(self.moves or ()), np.int32).T
        chances = 1 / np.bincount(pairs)[pairs]
        shape = self.available.size, len(self.available) + 1
        return sparse.csr_array((chances, (pairs, successors)), shape)

    def _stretches(self, agent: Agent, pauses: set[int]) -> Iterator[None]:
        kernels, (end, n_actions) = numba_kernels("rl.episodes"), self.available.shape
        respond, steps = partial(kernels.respond, *agent), 0
        for episode in range(len(agent.episodes)):
            seed = None if episode else int(agent.run["seed"][0]) >> 33
            state = self._state(self.environment.reset(seed))
            action = respond(state, 0.0, False)
            while action != kernels.OVER:
                arrival, reward, terminated, truncated = self.environment.step(action)
                if not abs(reward := float(reward)) <= LARGEST_REWARD:
                    raise ValueError(f"The reward for state {state}, action {action} is {reward}.")
                successor = end if terminated else self._state(arrival)
                if self.moves is not None:
                    self.moves.add((state * n_actions + action, successor))
                state, action = successor, respond(successor, reward, bool(truncated))
                steps += 1
            if steps >= LIVE_STEPS or episode + 1 in pauses:
                steps = 0
                yield

    def _state(self, state: int) -> int:
        if not 0 <= (state := index(state)) < len(self.available):
            raise ValueError(f"The environment is in state {state}, of {len(self.available)}.")
        return state
