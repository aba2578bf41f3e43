"""Numbers from zero for states or actions that are made of integers, each with its own range.

The ranges are an array with a row for each part: its least value, and how many it has. The last
part varies fastest.
"""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from fastml._typing import Array
from fastml.solvers.rl import floats


def plain_ranges(count: int) -> Array:
    return np.array([[0, count]])


def count_of(ranges: Array) -> int:
    return int(prod(ranges[:, 1].tolist()))


def check_ranges(both: list[Array], shape: tuple[int, ...]) -> None:
    """Raise unless the ranges of the states and of the actions number a table of this shape."""
    for ranges, count in zip(both, shape, strict=True):
        whole = ranges.dtype.kind == "i" and ranges.shape[1:] == (2,)
        if not (whole and ranges[:, 1].min() > 0 and count_of(ranges) == count):
            raise ValueError("its states or actions do not match their ranges.")


def parts_of(value: Any) -> list[Any]:
    """The integers in one observation. Those of a dict come in the order of its sorted keys."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return [part for member in value for part in parts_of(member)]
    return value.ravel().tolist() if isinstance(value, np.ndarray) else [value]


def numbers_of(states: Any, ranges: Array) -> Any:
    """The number of each state. States of several parts have these along their last axes."""
    parts, (least, counts) = _in_parts(states, len(ranges)), ranges.T
    valid = (parts >= least) & (parts < least + counts) & (parts == np.floor(parts))
    if not valid.all():
        place = tuple(np.argwhere(~valid)[0])
        low, count = ranges[place[-1]]
        what = "States" if len(ranges) == 1 else f"Part {place[-1]} of the states"
        raise ValueError(
            f"{what} must be whole numbers from {low} to {low + count - 1}; got {parts[place]:g}."
        )
    return np.ravel_multi_index(tuple((parts.astype(np.int64) - least).T), counts).T


def values_of(numbers: Any, ranges: Array) -> Any:
    """The inverse of `numbers_of`."""
    if len(ranges) == 1:
        return numbers + ranges[0, 0]
    return np.stack(np.unravel_index(numbers, ranges[:, 1]), -1) + ranges[:, 0]


def _in_parts(states: Any, n_parts: int) -> Array:
    """One state or many, with the parts of each along one last axis."""
    compound = Mapping if n_parts == 1 else (Mapping, tuple)  # else a tuple holds several states
    if isinstance(states, compound):
        parts = floats("states", parts_of(states))
    elif isinstance(states, list) and states and isinstance(states[0], compound):
        parts = floats("states", [parts_of(state) for state in states])
    else:
        parts = floats("states", states)
        if n_parts == 1:
            return parts[..., None]
    for axis in reversed(range(parts.ndim)):  # a board, say, spreads its parts over two axes
        if prod(parts.shape[axis:]) == n_parts:
            return parts.reshape(*parts.shape[:axis], n_parts)
    raise ValueError(f"A state has {n_parts} parts; got an array of shape {parts.shape}.")
