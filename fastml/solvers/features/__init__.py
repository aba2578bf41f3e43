"""Features of windows (`signal`), standardised `rows`, and each column's `information` gain."""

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
