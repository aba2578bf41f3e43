"""The state of the nearest-neighbour imputer."""

import math
from numbers import Real
from typing import Any

import numpy as np
from sklearn.impute import MissingIndicator

from fastml._sklearn.transfer import State, Transfer
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.impute import find_gaps


def _exported(ours: Any, theirs: Any) -> State:
    gaps, indicator = find_gaps(ours._fit_X, theirs.missing_values), None
    if theirs.add_indicator:
        indicator = MissingIndicator(missing_values=theirs.missing_values, error_on_new=False)
        vars(indicator).update(
            _precomputed=True,
            _n_features=ours.n_features_in_,
            n_features_in_=ours.n_features_in_,
            features_=ours.indicator_features_,
        )
    return {
        "_fit_X": ours._fit_X,
        "_mask_fit_X": gaps,
        "_valid_mask": ~gaps.all(axis=0),
        "indicator_": indicator,
    }


def _their_overrides(ours: Any) -> State:
    """fastml reads None and pandas's NA as NaN. A progress bar changes no answer."""
    is_number = isinstance(ours.missing_values, Real)
    return {"missing_values": ours.missing_values if is_number else math.nan, "verbose": 0}


def _imported(theirs: Any, ours: Any) -> State:
    features = theirs.indicator_.features_ if theirs.add_indicator else np.empty(0, np.intp)
    return {"_fit_X": theirs._fit_X, "indicator_features_": features, "_kept": [None]}


def _checked_table(theirs: Any, ours: Any) -> State:
    if not np.array_equal(find_gaps(theirs._fit_X, ours._marker()), theirs._mask_fit_X):
        raise UnsupportedOptionError(
            "The gaps of its table have changed since the fit, as they do with copy=False."
        )
    return {}


TRANSFERS = {
    "KNNImputer": Transfer(_exported, _imported, _their_overrides, imported_slowly=_checked_table)
}
