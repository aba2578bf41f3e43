"""How a frame of windows names its columns: x[0], x[1], ..., y[0], y[1], ..."""

import re
from collections.abc import Sequence

SAMPLE = re.compile(r"(.*)\[\d+\]", re.DOTALL)


def sample_names(channels: Sequence[object], size: int) -> list[str]:
    """Return the column names of windows of `size` samples, one channel after another."""
    return [f"{channel}[{sample}]" for channel in channels for sample in range(size)]


def channels_in(names: Sequence[str]) -> list[str] | None:
    """Return the channels for which `sample_names` gives these names, or None if no name fits."""
    channels = list(dict.fromkeys(found[1] for found in map(SAMPLE.fullmatch, names) if found))
    if not channels:
        return None
    if list(names) != sample_names(channels, len(names) // len(channels)):
        raise ValueError(
            f"X holds windows of the channels {channels[:10]}, so it must have all their samples "
            "in order, as sliding_windows gives them, and no other column."
        )
    return channels
