"""What an estimator notes about the columns of its fit, and compares new columns with.

scikit-learn notes names that are strings. `_column_labels` holds any other names, as text.
`_time_columns` holds the kind of each column of times, by its place. It is None in a model of
storage format 1, which noted no such thing and took times as counts of their own unit.
"""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import validate_data

from fastml._base.inputs.frames import as_frame
from fastml._base.inputs.numeric import Clock
from fastml._base.inputs.times import DATES, DURATIONS, ZONED_DATES, seconds, ticks
from fastml._typing import Array, Matrix
from fastml.exceptions import warn

NO_TARGET = "no_validation"  # scikit-learn's word for it
COLUMN_NOTES = "feature_names_in_", "_column_labels", "_time_columns"


def check_names(model: Any, X: Matrix, y: Any, reset: bool, *, count: bool = False) -> None:
    """Note the names of X's columns, or compare them with those noted.

    With `count`, do the same for their number. A y of None is refused if the model needs one.
    """
    frame, state = as_frame(X), vars(model)
    fitted = state.get("_column_labels", state.get("feature_names_in_"))
    if frame is not None and not reset and fitted is not None:
        _compare_labels(list(fitted), frame.columns, "_column_labels" in state)
    validate_data(model, X, y, reset=reset, skip_check_array=True, ensure_2d=count)
    if reset:
        state.pop("_column_labels", None)
        if frame is not None and "feature_names_in_" not in state:
            model._column_labels = list(map(as_text, frame.columns))


def check_width(model: Any, n_columns: int, reset: bool) -> None:
    """Note the number of columns, or compare it with the one noted, in scikit-learn's words."""
    if reset:
        model.n_features_in_ = n_columns
    elif n_columns != vars(model).get("n_features_in_", n_columns):
        raise ValueError(
            f"X has {n_columns} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input."
        )


def check_times(model: Any, times: dict[int, str], reset: bool, rows: Any = None) -> None:
    """Note which columns hold times, or refuse a column that holds another kind than in the fit.

    A column of `rows` whose values are all missing suits any kind.
    """
    state = vars(model)
    if reset:
        state.pop("_time_columns", None)
        if times:
            model._time_columns = times
        return
    fitted = state.get("_time_columns", {})
    if fitted is None or fitted == times or "n_features_in_" not in state:
        return
    changed = {place for place, _ in fitted.items() ^ times.items()}
    if isinstance(rows, np.ndarray) and rows.dtype.kind == "f":
        changed = {place for place in changed if not np.isnan(rows[:, place]).all()}
    if not changed:
        return
    j = min(changed)
    name = state["feature_names_in_"][j] if "feature_names_in_" in state else j
    then, now = fitted.get(j, "numbers"), times.get(j, "numbers")
    raise ValueError(
        f"Column {name!r} of X holds {now}, and in the fit it held {then}. Convert it to {then}, "
        "as it was there."
    )


def time_converter(model: Any, reset: bool) -> Clock:
    """Return the function that turns times into numbers for this model."""
    return seconds if reset or vars(model).get("_time_columns", {}) is not None else _as_stored


def in_stored_units(model: Any, X: Matrix) -> Matrix:
    """Return X, but for a model of storage format 1 give a frame of times alone one common unit."""
    if vars(model).get("_time_columns", {}) is not None or (frame := as_frame(X)) is None:
        return X
    dtypes = set(frame.schema.values())
    only_times = set(map(type, dtypes)) in ({nw.Datetime}, {nw.Duration})
    return frame.to_numpy() if only_times and len(dtypes) > 1 else X


def without_column_metadata(model: Any) -> Any:
    """Return a shallow copy of a model that takes bare arrays of numbers."""
    bare = object.__new__(type(model))
    vars(bare).update({key: value for key, value in vars(model).items() if key not in COLUMN_NOTES})
    return bare


def check_stored_notes(name: str, state: Mapping[str, Any]) -> None:
    """Raise unless the notes in the state of a stored model describe its columns."""
    n_columns, times = state.get("n_features_in_", 0), state.get("_time_columns") or {}
    if "_column_labels" in state and len(state["_column_labels"]) != n_columns:
        raise ValueError(f"This stored {name} is damaged: it lacks a label for each column.")
    kinds = DATES, ZONED_DATES, DURATIONS
    if not all(0 <= place < n_columns and kind in kinds for place, kind in times.items()):
        raise ValueError(f"This stored {name} is damaged: its columns of times are not valid.")


def as_text(label: object) -> str:
    """Return a name or a code as text, in which 450, 450.0 and "450" are the same."""
    text = str(label)
    return text if isinstance(label, str) else text.removesuffix(".0")


def _compare_labels(fitted: list[str], given: list[Any], were_not_strings: bool) -> None:
    if not were_not_strings and all(type(label) is str for label in given):
        return  # scikit-learn compares these
    labels = list(map(as_text, given))
    if labels == fitted or len(labels) != len(fitted):
        return
    j = next(j for j, label in enumerate(labels) if label != fitted[j])
    fault = f"Column {j} of X is {labels[j]}, and in the fit it was {fitted[j]}."
    if sorted(labels) == sorted(fitted):
        raise ValueError(f"{fault} Put the columns in the same order as they were in the fit.")
    # 0, 1, 2, ... is what pandas calls columns that have no names.
    if list(map(str, range(len(labels)))) not in (labels, fitted):
        raise ValueError(f"{fault} Pass the columns of the fit, under the same names.")


def _as_stored(what: str, times: Array) -> Array:
    warn(
        f"{what} holds times as {times.dtype}. This model was stored by fastml 0.1.0, which did "
        "not note their unit, so its answers are right only in the unit of its fit. Fit it again."
    )
    return ticks(what, times)
