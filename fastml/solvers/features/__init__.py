"""Features of signal windows, standardised rows, and the information gain of columns.

- `signal.py` describes each window in time and in frequency. The spectrum is the one-sided
  periodogram, and the spectrogram uses the overlapping tapered segments of Welch (1967).
- `rows.py` gives each row's z-scores, from that row's own mean and standard deviation.
- `information.py` measures each column's information about the class, as C4.5 does at its root
  (Quinlan, 1993).

Signals and rows have one route each, on Numba kernels.
"""

from fastml.solvers.features.information import SplitGains, split_gains
from fastml.solvers.features.rows import standardise_rows
from fastml.solvers.features.signal import (
    SCALAR_FEATURES,
    SignalPlan,
    plan_features,
    window_features,
)

__all__ = [
    "SCALAR_FEATURES",
    "SignalPlan",
    "SplitGains",
    "plan_features",
    "split_gains",
    "standardise_rows",
    "window_features",
]
