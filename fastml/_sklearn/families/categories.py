"""The categories of a tree or a forest, which scikit-learn keeps in an encoder from 1.10 on."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import validate_data

from fastml._base.inputs.frames import is_missing
from fastml._sklearn.parameters import defaults
from fastml._sklearn.transfer import State, shared
from fastml._typing import Array
from fastml.exceptions import UnsupportedOptionError

NAMES = ["is_categorical_", "_categorical_encoder", "_preprocessor", "_categorical_counts"]
NO_CATEGORIES = dict.fromkeys(
    NAMES if "categorical_features" in defaults(DecisionTreeRegressor) else []
)


def counted(ours: Any) -> State:
    """Return what a tree holds that takes its categories as numbers, as those of a forest do."""
    if ours._categories is None:
        return NO_CATEGORIES
    counts = np.array([-1 if own is None else len(own) for own in ours._categories], np.intp)
    return NO_CATEGORIES | {"is_categorical_": counts >= 0, "_categorical_counts": counts}


def exported(ours: Any, theirs: Any) -> State:
    """Return the encoder that scikit-learn makes from a table of all of the model's categories."""
    if ours._categories is None:
        return NO_CATEGORIES
    if not NO_CATEGORIES:
        raise UnsupportedOptionError("scikit-learn splits on categories only from 1.10 on.")
    probe = clone(theirs)
    probe.is_categorical_ = ours.is_categorical_
    probe._preprocess_X(_table_of(ours), reset=True)
    if not all(map(np.array_equal, imported(probe)["_categories"], ours._categories)):
        raise UnsupportedOptionError("scikit-learn would number its categories differently.")
    return shared(probe, *NAMES)


def imported(theirs: Any) -> State:
    """Return the categories of scikit-learn's model. A tree of a forest has only their numbers."""
    if vars(theirs).get("is_categorical_") is None:
        return {}
    counts, encoder = theirs._categorical_counts, theirs._categorical_encoder
    found = [None if count < 0 else np.arange(count).astype(object) for count in counts]
    for k, column in enumerate(np.flatnonzero(counts >= 0) if encoder else ()):
        found[column] = own = encoder.categories_[k][: counts[column]].astype(object)
        if any(map(is_missing, own)):
            raise UnsupportedOptionError("None is one of its categories, and not a missing value.")
    return {"_categories": found}


def categorical_columns(theirs: Any, X: Any) -> Array | None:
    """Return the mask of the columns that scikit-learn's model takes as categories, if any."""
    from sklearn.utils.validation import _check_categorical_features

    mask: Array | None = _check_categorical_features(X, theirs.categorical_features)
    return mask


def encode_for_fit(theirs: Any, X: Any, mask: Array) -> tuple[Array, State]:
    """Begin the fit of scikit-learn's model. Return X with numbered categories, and the encoder."""
    validate_data(theirs, X, skip_check_array=True)
    theirs.is_categorical_ = mask
    return theirs._preprocess_X(X, reset=True), shared(theirs, *NAMES)


def _table_of(ours: Any) -> Any:
    """Return a table with the model's columns, in which every category occurs."""
    lines = [[0.0] if own is None else own.tolist() or [np.nan] for own in ours._categories]
    n_rows = max(map(len, lines))
    columns = [line + line[:1] * (n_rows - len(line)) for line in lines]
    if not all(isinstance(value, Real | str) for line in lines for value in line):
        raise UnsupportedOptionError("scikit-learn takes only numbers and text as categories.")
    if "feature_names_in_" not in vars(ours):
        return np.array(columns, object if any(isinstance(c[0], str) for c in columns) else float).T
    try:
        import pandas as pd
    except ImportError:
        raise UnsupportedOptionError("An encoder of named columns needs pandas.") from None
    return pd.DataFrame(dict(zip(ours.feature_names_in_, columns, strict=True)))
