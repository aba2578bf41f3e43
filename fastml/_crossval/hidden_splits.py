"""Detecting the splits that an estimator makes without a splitter, which ignore subjects.

The switches of scikit-learn 1.9 and 1.10 are known by name. Two wider checks catch what another
library or a later release may add: a parameter whose name suggests a split, and a fitted part that
has a `cv` which was never replaced.
"""

import re
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import has_fit_parameter

from fastml._crossval.splits import SubjectSplitter

CHAINS = {"ClassifierChain", "RegressorChain"}  # for which cv=None means no folds at all
SPLIT_SWITCHES = {"early_stopping", "n_iter_no_change", "probability", "pruning"}
AUTO_STOPPING_ROWS = 10_000  # above it, early_stopping="auto" holds rows out in scikit-learn
SUGGESTS_SPLIT = re.compile(
    r"(^|_)(cv|[nk]?folds?|n_splits|hold_?out|held_?out"
    r"|(validation|valid|val|eval|test|train)_(fraction|ratio|size|split))($|_)"
)
FITTED_IN_PLACE = {"steps", "transformer_list"}  # of Pipeline and FeatureUnion
HARMLESS = {"cv", "store_cv_results"}  # `cv` itself is replaced


def affects_splits(parameter: str) -> bool:
    """Return whether a parameter's value can decide if an estimator holds out rows."""
    return parameter in SPLIT_SWITCHES or SUGGESTS_SPLIT.search(parameter) is not None


def holds_out(params: dict[str, Any]) -> bool:
    """Return whether a fastml model with these parameters holds out rows while it is fitted."""
    return bool(params.get("early_stopping")) or params.get("pruning") == "reduced_error"


def uses_cv(part: Any) -> bool:
    """Return whether an estimator that has a `cv` parameter makes folds with it."""
    return not (_is_from_sklearn(part) and type(part).__name__ in CHAINS and part.cv is None)


def refuse_hidden_split(part: Any, params: dict[str, Any], n_rows: int) -> None:
    """Raise if `part`, whose `fit` takes no groups, may hold out some of at most `n_rows` rows."""
    suspects = {name for name in params.keys() - HARMLESS if SUGGESTS_SPLIT.search(name)}
    stopping = "early_stopping" if "early_stopping" in params else "n_iter_no_change"
    if stopping in params and "validation_fraction" in params:
        suspects.remove("validation_fraction")
        stops = params[stopping] if params["validation_fraction"] else False
        if stops == "auto" and n_rows <= AUTO_STOPPING_ROWS and _is_from_sklearn(part):
            part.set_params(**{stopping: False})  # equivalent, unless a release lowers its limit
        elif stops:
            _refuse(part, f"Set {stopping}={False if stopping == 'early_stopping' else None}")
    if isinstance(params.get("probability"), bool | np.bool_) and params["probability"]:
        _refuse(part, "Use CalibratedClassifierCV instead of probability=True")
    for name in sorted(suspects):
        # In scikit-learn None often stands for a default split, so there any value is suspect.
        is_set = _is_from_sklearn(part) or np.any(params[name])
        if is_set and not hasattr(params[name], "get_n_splits"):
            _refuse(part, f"Its parameter {name} suggests this. Use a model that takes groups")


def refuse_unadapted_parts(fitted: Any) -> None:
    """Raise if an estimator created a sub-estimator during its fit, and that one split the rows."""
    if isinstance(fitted, dict | list | tuple):
        for item in filter(
            _may_hold_estimators, fitted.values() if isinstance(fitted, dict) else fitted
        ):
            refuse_unadapted_parts(item)
    elif _may_hold_estimators(fitted):
        state = vars(fitted)
        learnt = (state[key] for key in state if key.endswith("_") or key in FITTED_IN_PLACE)
        parts = list(filter(_may_hold_estimators, learnt))
        is_adapted = isinstance(state.get("cv", ""), SubjectSplitter | str) or not uses_cv(fitted)
        if is_adapted and not parts:
            return
        # One of fastml's whose `cv` was never replaced was not given the groups that it takes.
        is_unreached = not is_adapted and fitted.fit.__module__.startswith("fastml.")
        if has_fit_parameter(fitted, "groups") and not is_unreached:
            return
        if not is_adapted:
            _refuse(fitted, "Another estimator made it while fitting. Pass it in as a parameter")
        refuse_unadapted_parts(parts)


def _may_hold_estimators(value: Any) -> bool:
    is_estimator = hasattr(value, "fit") and not isinstance(value, type | FrozenEstimator)
    return isinstance(value, dict | list | tuple) or (is_estimator and hasattr(value, "get_params"))


def _is_from_sklearn(part: Any) -> bool:
    return type(part).__module__.startswith("sklearn.")


def _refuse(part: Any, remedy: str) -> None:
    raise ValueError(
        f"{type(part).__name__} holds out rows of its own without regard to groups, so it would "
        f"put a subject on both sides. {remedy}."
    )
