"""SplitMix64 (Steele, Lea and Flood): random streams that can be read at any place."""

from typing import Any

import numpy as np

from fastml._kernels.jit import inline


@inline
def mix(seed: Any, place: int) -> Any:
    """The word at `place` in the stream of `seed`."""
    word = seed + np.uint64(place) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)


@inline
def uniform(seed: Any, place: int) -> Any:
    """That word as a number in [0, 1)."""
    return np.int64(mix(seed, place) >> np.uint64(11)) * 2.0**-53
