"""The record of how one class is converted, and the helpers that `families/` builds it with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

State = dict[str, Any]


def nothing(*models: Any) -> State:
    """Stand for a step that a class does not need."""
    return {}


class Transfer(NamedTuple):
    """How the fitted state and the parameters of one class pass between the libraries.

    `exported(ours, theirs)` returns the attributes that scikit-learn's fit would have left, and
    `imported(theirs, ours)` those of fastml's. They read the first model's state and either
    model's parameters, change neither, and leave out the notes on the columns. The patch calls them
    around every fit and prediction, so they must be cheap. What takes longer, and is needed only by
    a model that is kept, comes from `exported_slowly` and `imported_slowly`.

    `their_overrides(ours)` and `our_overrides(theirs)` return the parameters that need another
    value in the other library to mean the same.

    `rounded_splits(ours)` returns the columns with a split that a cast to float32 would move.
    """

    exported: Callable[[Any, Any], State]
    imported: Callable[[Any, Any], State]
    their_overrides: Callable[[Any], State] = nothing
    our_overrides: Callable[[Any], State] = nothing
    exported_slowly: Callable[[Any, Any], State] = nothing
    imported_slowly: Callable[[Any, Any], State] = nothing
    rounded_splits: Callable[[Any], set[int]] = lambda ours: set()


def shared(model: Any, *names: str) -> State:
    """Return those of the named attributes that the model has, without copying them."""
    state = vars(model)
    return {name: state[name] for name in names if name in state}


def sharing(*names: str) -> Callable[[Any, Any], State]:
    """Return the step for a state that both libraries keep alike."""
    return lambda source, target: shared(source, *names)


def as_numpy(model: Any, *names: str, dtype: Any = np.float64) -> State:
    """Return the named attributes as arrays of this type, and single numbers as NumPy's scalars."""
    return {name: np.asarray(value, dtype)[()] for name, value in shared(model, *names).items()}
