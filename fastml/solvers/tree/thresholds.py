"""Thresholds that send a row and its float32 cast the same way.

SHAP, ONNX and scikit-learn's `Tree` cast rows to float32, and ONNX casts thresholds too. The last
float64 that rounds to some float32 survives both: a value is at most that threshold exactly if its
cast is, and exactly if its cast is at most the threshold's cast.
"""

import numpy as np

from fastml._typing import Array

# A threshold moves by at most this share of the gap between the two values. So it can always move
# if the gap spans two steps of float32, and stays central in a column that is too fine for float32.
MAX_MOVEMENT = 0.25


def on_float32_boundaries(thresholds: Array, a: Array, b: Array) -> Array:
    """Move each threshold to a near rounding boundary of float32 that still separates a and b."""
    low, high = np.minimum(a, b), np.maximum(a, b)

    def is_near(boundaries: Array) -> Array:
        near = np.abs(boundaries - thresholds) <= MAX_MOVEMENT * (high - low)
        return np.asarray(near & (low <= boundaries) & (boundaries < high))

    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        rounded = thresholds.astype(np.float32)
        above, below = _last_rounding_to(np.array([rounded, np.nextafter(rounded, -np.inf)]))
        # `above` keeps a value on the threshold to the left. But between two float32 values, it
        # matters more that no float32 changes sides.
        both_float32 = (a.astype(np.float32) == a) & (b.astype(np.float32) == b)
        up = is_near(above) & ~(both_float32 & (rounded > thresholds))
        down = is_near(below) & np.isfinite(rounded)
    return np.where(up, above, np.where(down, below, thresholds))


def _last_rounding_to(values: Array) -> Array:
    """Return the greatest float64 whose cast to float32 is each of these values."""
    halfway = (values.astype(np.float64) + np.nextafter(values, np.inf)) / 2
    return np.where(halfway.astype(np.float32) == values, halfway, np.nextafter(halfway, -np.inf))
