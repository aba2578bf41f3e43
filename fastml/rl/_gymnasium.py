"""Gymnasium's environments as solvers take them. Whoever holds one has imported Gymnasium."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastml._layouts.rl import Process
from fastml.rl._numbering import count_of, parts_of, values_of
from fastml.solvers.rl import process_from_outcomes

# These wrappers of Gymnasium's watch the steps, or limit their number, and change none.
WATCHERS = {
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}


class Numbered:
    """An environment with discrete spaces, whose states and actions are numbered from zero."""

    def __init__(self, env: Any) -> None:
        gymnasium = sys.modules.get("gymnasium")
        if gymnasium is None or not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"Expected an MDP or a single Gymnasium environment; got {type(env).__name__}."
            )
        self.env = env
        self._state_parts = _ranges(env.observation_space)
        self.ranges = [np.array(self._state_parts), np.array(_ranges(env.action_space))]
        self.n_states, self.n_actions = map(count_of, self.ranges)
        plain = isinstance(env.action_space, gymnasium.spaces.Discrete)
        self._first_action = int(env.action_space.start) if plain else None

    def reset(self, seed: int | None) -> int:
        return self._state(self.env.reset(seed=seed)[0])

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        observation, reward, terminated, truncated, _ = self.env.step(self._action(action))
        # What is seen after the end is never used, and some environments leave their space there.
        return 0 if terminated else self._state(observation), reward, terminated, truncated

    def model(self) -> Process:
        """The process that a toy-text environment publishes as `P`."""
        core = _unchanged_core(self.env)
        if not hasattr(core, "P"):
            raise ValueError(
                f"{type(core).__name__} has no table of transitions `P`. QLearning and "
                "MonteCarloControl can learn from it all the same."
            )
        if getattr(core, "fickle_passenger", False):
            raise ValueError("Taxi's table of transitions leaves out its fickle passenger.")
        actions = {tuple(parts_of(self._action(k))): k for k in range(self.n_actions)}
        rows = [
            (
                self._state(state),
                actions[tuple(parts_of(action))],
                chance,
                0 if ends else self._state(arrival),
                reward,
                ends,
            )
            for state, choices in _entries(core.P)
            for action, outcomes in _entries(choices)
            for chance, arrival, reward, ends in outcomes
        ]
        return process_from_outcomes(
            rows,
            ~np.isin(np.arange(self.n_states), [row[0] for row in rows]),
            start=getattr(core, "initial_state_distrib", None),
            n_states=self.n_states,
            n_actions=self.n_actions,
        )

    def _state(self, observation: Any) -> int:
        """As `numbers_of`, which would take longer for one state than the environment's step."""
        parts = [observation] if isinstance(observation, int) else parts_of(observation)
        number, valid = 0, len(parts) == len(self._state_parts)
        for part, (least, count) in zip(parts, self._state_parts, strict=False):
            valid = valid and least <= part < least + count and part == int(part)
            number = number * count + int(part) - least if valid else 0
        if not valid:
            raise ValueError(f"The observation {observation!r} is not in the environment's space.")
        return number

    def _action(self, number: int) -> Any:
        if self._first_action is not None:
            return number + self._first_action
        parts = np.ravel(values_of(number, self.ranges[1]))
        return _member(self.env.action_space, iter(parts.tolist()))


def _entries(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _unchanged_core(env: Any) -> Any:
    from gymnasium import Wrapper

    while isinstance(env, Wrapper):
        kind = type(env)
        watches = kind.__name__ in WATCHERS and kind.__module__.startswith("gymnasium.")
        if not watches and (kind.step is not Wrapper.step or kind.reset is not Wrapper.reset):
            raise ValueError(
                f"The wrapper {kind.__name__} may change the problem, and the table of transitions "
                "does not show that. Pass env.unwrapped to do without it."
            )
        env = env.env
    return env


def _ranges(space: Any) -> list[tuple[int, int]]:
    """The least value and the count of each integer in a member of `space`, as in `parts_of`."""
    from gymnasium import spaces

    match space:
        case spaces.Tuple():
            return [part for member in space for part in _ranges(member)]
        case spaces.Dict():
            return [part for key in sorted(space.keys()) for part in _ranges(space[key])]
        case spaces.Discrete():
            return [(int(space.start), int(space.n))]
        case spaces.MultiDiscrete():
            least, counts = space.start, space.nvec
        case spaces.MultiBinary():
            least, counts = np.zeros(space.shape, int), np.full(space.shape, 2)
        case spaces.Box() if space.dtype.kind in "biu" and space.is_bounded():
            least, counts = space.low.astype(int), space.high.astype(int) - space.low + 1
        case _:
            raise ValueError(f"States and actions must be discrete; got the space {space}.")
    return list(zip(least.ravel().tolist(), counts.ravel().tolist(), strict=True))


def _member(space: Any, parts: Iterator[int]) -> Any:
    """The inverse of `parts_of`."""
    from gymnasium import spaces

    match space:
        case spaces.Tuple():
            return tuple(_member(member, parts) for member in space)
        case spaces.Dict():
            return {key: _member(space[key], parts) for key in sorted(space.keys())}
        case spaces.Discrete():
            return next(parts)
    return np.fromiter(parts, space.dtype, int(np.prod(space.shape))).reshape(space.shape)
