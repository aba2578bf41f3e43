"""Features from raw text and raw signals."""

from fastml.feature_extraction import signal, text

__all__ = ["signal", "text"]
