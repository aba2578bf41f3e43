"""An adapter from Gymnasium's environments to the solvers' `Environment` and `Process`.

Gymnasium is optional. It is not imported here until a caller has passed one of its environments.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastml._layouts.rl import Process
from fastml.rl._numbering import decode, flatten, space_size
from fastml.solvers.rl import process_from_outcomes

# These Gymnasium wrappers observe the steps or limit their number, but do not change them.
PASSIVE_WRAPPERS = {
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}


class GymnasiumAdapter:
    """A Gymnasium environment with discrete spaces, with states and actions numbered from zero."""

    def __init__(self, env: Any) -> None:
        gymnasium = sys.modules.get("gymnasium")
        if gymnasium is None or not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"Expected an MDP or a single Gymnasium environment; got {type(env).__name__}."
            )
        self.env = env
        self._state_parts = _ranges(env.observation_space)
        self.ranges = [np.array(self._state_parts), np.array(_ranges(env.action_space))]
        self.n_states, self.n_actions = map(space_size, self.ranges)
        plain = isinstance(env.action_space, gymnasium.spaces.Discrete)
        self._first_action = int(env.action_space.start) if plain else None

    def reset(self, seed: int | None) -> int:
        return self._state(self.env.reset(seed=seed)[0])

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        observation, reward, terminated, truncated, _ = self.env.step(self._action(action))
        # A terminal observation is never used, and in some environments it is outside the space.
        return 0 if terminated else self._state(observation), reward, terminated, truncated

    def model(self) -> Process:
        """Return the process that a toy-text environment publishes as `P`."""
        core = _unwrap(self.env)
        if not hasattr(core, "P"):
            raise ValueError(
                f"{type(core).__name__} has no table of transitions `P`. QLearning and "
                "MonteCarloControl can learn from it all the same."
            )
        if getattr(core, "fickle_passenger", False):
            raise ValueError("Taxi's table of transitions leaves out its fickle passenger.")
        actions = {tuple(flatten(self._action(k))): k for k in range(self.n_actions)}
        rows = [
            (
                self._state(state),
                actions[tuple(flatten(action))],
                probability,
                0 if terminated else self._state(next_state),
                reward,
                terminated,
            )
            for state, choices in _entries(core.P)
            for action, outcomes in _entries(choices)
            for probability, next_state, reward, terminated in outcomes
        ]
        return process_from_outcomes(
            rows,
            ~np.isin(np.arange(self.n_states), [row[0] for row in rows]),
            start=getattr(core, "initial_state_distrib", None),
            n_states=self.n_states,
            n_actions=self.n_actions,
        )

    def _state(self, observation: Any) -> int:
        """Return the number of one observation. `encode` would take longer than the step itself."""
        parts = [observation] if isinstance(observation, int) else flatten(observation)
        number, valid = 0, len(parts) == len(self._state_parts)
        for part, (low, count) in zip(parts, self._state_parts, strict=False):
            valid = valid and low <= part < low + count and part == int(part)
            number = number * count + int(part) - low if valid else 0
        if not valid:
            raise ValueError(f"The observation {observation!r} is not in the environment's space.")
        return number

    def _action(self, number: int) -> Any:
        if self._first_action is not None:
            return number + self._first_action
        parts = np.ravel(decode(number, self.ranges[1]))
        return _unflatten(self.env.action_space, iter(parts.tolist()))


def _entries(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _unwrap(env: Any) -> Any:
    """Return the environment inside the wrappers. Raise if one of them may change the problem."""
    from gymnasium import Wrapper

    while isinstance(env, Wrapper):
        kind = type(env)
        is_passive = kind.__name__ in PASSIVE_WRAPPERS and kind.__module__.startswith("gymnasium.")
        if not is_passive and (kind.step is not Wrapper.step or kind.reset is not Wrapper.reset):
            raise ValueError(
                f"The wrapper {kind.__name__} may change the problem, and the table of transitions "
                "does not show that. Pass env.unwrapped to do without it."
            )
        env = env.env
    return env


def _ranges(space: Any) -> list[tuple[int, int]]:
    """Return (least value, count) for each integer in a member of `space`, in `flatten`'s order."""
    from gymnasium import spaces

    match space:
        case spaces.Tuple():
            return [part for member in space for part in _ranges(member)]
        case spaces.Dict():
            return [part for key in sorted(space.keys()) for part in _ranges(space[key])]
        case spaces.Discrete():
            return [(int(space.start), int(space.n))]
        case spaces.MultiDiscrete():
            low, counts = space.start, space.nvec
        case spaces.MultiBinary():
            low, counts = np.zeros(space.shape, int), np.full(space.shape, 2)
        case spaces.Box() if space.dtype.kind in "biu" and space.is_bounded():
            low, counts = space.low.astype(int), space.high.astype(int) - space.low + 1
        case _:
            raise ValueError(f"States and actions must be discrete; got the space {space}.")
    return list(zip(low.ravel().tolist(), counts.ravel().tolist(), strict=True))


def _unflatten(space: Any, parts: Iterator[int]) -> Any:
    """Build a member of `space` from its integers. This is the inverse of `flatten`."""
    from gymnasium import spaces

    match space:
        case spaces.Tuple():
            return tuple(_unflatten(member, parts) for member in space)
        case spaces.Dict():
            return {key: _unflatten(space[key], parts) for key in sorted(space.keys())}
        case spaces.Discrete():
            return next(parts)
    return np.fromiter(parts, space.dtype, int(np.prod(space.shape))).reshape(space.shape)
