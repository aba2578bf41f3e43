"""How a frame of windows names its columns: x[0], x[1], ..., y[0], y[1], ..."""

from collections.abc import Sequence


def sample_names(channels: Sequence[object], size: int) -> list[str]:
    return [f"{channel}[{sample}]" for channel in channels for sample in range(size)]


def channels_in(names: Sequence[str]) -> list[str] | None:
    """The channels for which `sample_names` gives these names; None if there are none such."""
    channels = [name.removesuffix("[0]") for name in names if name.endswith("[0]")]
    if channels and list(names) == sample_names(channels, len(names) // len(channels)):
        return channels
    return None
