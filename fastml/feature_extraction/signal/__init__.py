"""Features from sampled signals, such as a wearable's."""

from fastml.feature_extraction.signal._features import SignalFeatures
from fastml.feature_extraction.signal._windows import Windows, sliding_windows

__all__ = ["SignalFeatures", "Windows", "sliding_windows"]
