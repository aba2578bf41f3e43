"""The features of a signal, one window at a time, by NumPy's and SciPy's own functions."""

import numpy as np
from scipy import signal, stats

from fastml._typing import Array


def window_features(x: Array, rate: float, bands: Array) -> list[float]:
    """Return the default features of one window, in their default order."""
    x, rounding = x.astype(np.float64), 2 * float(np.finfo(x.dtype).eps)
    centred = x - x.mean()
    amplitude = np.abs(centred).max()
    tolerance = np.clip(rounding * (abs(x.mean()) / (amplitude or 1) + 1), 2.0**-36, 2.0**-10)
    signs = np.sign(centred[np.abs(centred) > tolerance * amplitude])
    frequencies, power = signal.periodogram(x, rate, scaling="spectrum")
    frequencies, power = frequencies[1:], power[1:]
    inside = [
        (frequencies >= low) & ((frequencies < high) | (high >= rate / 2)) for low, high in bands
    ]
    return [
        len(signal.find_peaks(x)[0]),
        float(np.count_nonzero(np.diff(signs))),
        amplitude,
        np.ptp(x),
        x.mean(),
        np.median(x),
        x.var(),
        x.std(),
        frequencies[np.argmax(power >= power.max() * (1 - 8 * tolerance))],
        stats.entropy(power) / np.log(max(len(power), 2)),
        *(power[band].sum() for band in inside),
    ]
