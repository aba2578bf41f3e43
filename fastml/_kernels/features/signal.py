"""The features of a window that need no spectrum, in one visit to it."""

import math

import numpy as np

from fastml._kernels.features.rows import centre
from fastml._kernels.jit import helper, kernel
from fastml._typing import Read, Write

# Both are relative to a window's amplitude. The first allows for sums, and for an offset that has
# already been taken away. The second protects exact counts that use all of their type's digits.
MIN_TOLERANCE, MAX_TOLERANCE = 2.0**-36, 2.0**-10


@kernel
def summarise(
    windows: Read, prominence: float, rounding: float, normalised: Write, summary: Write
) -> None:
    """Write each window to `normalised` (see `centre`), and a column of `summary` for it.

    The rows of `summary` are the mean, amplitude, peak-to-peak, standard deviation, zero crossings,
    peaks, and the tolerance: the part of the amplitude within which two levels are equal. It
    follows from `rounding`, the relative error of a sample, and is zero if that is.
    """
    for i in range(len(windows)):
        mean, amplitude, peak_to_peak, variance = centre(windows[i], normalised[i])
        summary[0, i], summary[1, i], summary[2, i] = mean, amplitude, peak_to_peak
        summary[3, i] = amplitude * math.sqrt(variance)
        tolerance = 0.0
        if rounding and amplitude > 0:
            tolerance = min(rounding * (abs(mean) / amplitude + 1), MAX_TOLERANCE)
            tolerance = max(tolerance, MIN_TOLERANCE)
        summary[4, i], summary[6, i] = _sign_changes(normalised[i], tolerance), tolerance
        min_prominence = prominence - min(tolerance * amplitude, MAX_TOLERANCE * prominence)
        summary[5, i] = (
            _prominent_peaks(windows[i], min_prominence) if min_prominence else _peaks(windows[i])
        )


@helper
def _sign_changes(x: Read, tolerance: float) -> int:
    """Count the changes of sign. Values within `tolerance` of zero are skipped."""
    count, above, below = 0, False, False
    for j in range(len(x)):
        positive, negative = x[j] > tolerance, x[j] < -tolerance
        count += (above & negative) | (below & positive)
        above, below = positive | (above & (not negative)), negative | (below & (not positive))
    return count


@helper
def _peaks(x: Read) -> int:
    """Count the rises that are followed by a fall. A flat top counts once."""
    count, rising, following = 0, False, x[1:]
    for j in range(len(following)):
        rises, falls = following[j] > x[j], following[j] < x[j]
        count += rising & falls
        rising = rises | (rising & (not falls))
    return count


@helper
def _prominent_peaks(x: Read, prominence: float) -> int:
    """Count the peaks that have a drop of `prominence` on both sides, before anything higher.

    They are the tops of the swings of that size, so one pass finds them. Equal tops all count.
    """
    count, tops = 0, 0  # no tops: on the way down
    extreme = np.float64(x[0])
    for j in range(1, len(x)):
        if not tops:
            if x[j] - extreme >= prominence:
                extreme, tops = x[j], 1
            extreme = min(extreme, x[j])
        elif x[j] > extreme:
            extreme, tops = x[j], 1
        elif x[j] == extreme and x[j - 1] < extreme:
            tops += 1
        elif extreme - x[j] >= prominence:
            count, extreme, tops = count + tops, x[j], 0
    return count
