"""Mixed-radix numbering of states and actions that consist of several integers, their parts.

`ranges` is an array with a row for each part: its least value, and its number of values. The
numbers start at zero, and the last part varies fastest.
"""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from fastml._typing import Array
from fastml.solvers.rl import as_floats


def plain_ranges(count: int) -> Array:
    return np.array([[0, count]])


def space_size(ranges: Array) -> int:
    return int(prod(ranges[:, 1].tolist()))


def check_ranges(both: list[Array], shape: tuple[int, ...]) -> None:
    """Raise unless the ranges of the states and of the actions number a table of this shape."""
    for ranges, count in zip(both, shape, strict=True):
        whole = ranges.dtype.kind == "i" and ranges.shape[1:] == (2,)
        if not (whole and ranges[:, 1].min() > 0 and space_size(ranges) == count):
            raise ValueError("its states or actions do not match their ranges.")


def flatten(value: Any) -> list[Any]:
    """Return the integers in one observation. Those of a dict follow its sorted keys."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return [part for member in value for part in flatten(member)]
    return value.ravel().tolist() if isinstance(value, np.ndarray) else [value]


def encode(states: Any, ranges: Array) -> Any:
    """Return the number of each state. The parts of a compound state lie along the last axes."""
    parts, (lows, counts) = _in_parts(states, len(ranges)), ranges.T
    valid = (parts >= lows) & (parts < lows + counts) & (parts == np.floor(parts))
    if not valid.all():
        place = tuple(np.argwhere(~valid)[0])
        low, count = ranges[place[-1]]
        what = "States" if len(ranges) == 1 else f"Part {place[-1]} of the states"
        raise ValueError(
            f"{what} must be whole numbers from {low} to {low + count - 1}; got {parts[place]:g}."
        )
    return np.ravel_multi_index(tuple((parts.astype(np.int64) - lows).T), counts).T


def decode(numbers: Any, ranges: Array) -> Any:
    """Return the state or action that has each number. This is the inverse of `encode`."""
    if len(ranges) == 1:
        return numbers + ranges[0, 0]
    return np.stack(np.unravel_index(numbers, ranges[:, 1]), -1) + ranges[:, 0]


def _in_parts(states: Any, n_parts: int) -> Array:
    """Return one state or many as an array, with the parts of each along the last axis."""
    compound = Mapping if n_parts == 1 else (Mapping, tuple)  # else a tuple holds several states
    if isinstance(states, compound):
        parts = as_floats("states", flatten(states))
    elif isinstance(states, list) and states and isinstance(states[0], compound):
        parts = as_floats("states", [flatten(state) for state in states])
    else:
        parts = as_floats("states", states)
        if n_parts == 1:
            return parts[..., None]
    for axis in reversed(range(parts.ndim)):  # a board, say, spreads its parts over two axes
        if prod(parts.shape[axis:]) == n_parts:
            return parts.reshape(*parts.shape[:axis], n_parts)
    raise ValueError(f"A state has {n_parts} parts; got an array of shape {parts.shape}.")
