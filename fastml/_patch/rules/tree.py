"""The rules for decision trees and random forests."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.class_weight import compute_sample_weight

from fastml import _checks
from fastml._patch.call import Call, refuse_if
from fastml._patch.listed import NothingToGain
from fastml._patch.rules.common import reject_if, reject_wide_indices
from fastml._sklearn.steps import knows_its_draws
from fastml.exceptions import warn
from fastml.solvers.forest import SEED_LIMIT, out_of_bag_values

MIN_ROWS = 5000  # with one tree, scikit-learn predicts fewer about as fast
MIN_UNCHECKED_VALUES = 2000  # it grows a tree on fewer just as fast, if it may skip its checks


def tree(call: Call) -> Any:
    if not call.fits:
        if getattr(call.arguments.get("X"), "shape", (0,))[:1] < (MIN_ROWS,):
            raise NothingToGain("scikit-learn predicts so few rows just as fast.")
        return call.run(X=float32_rows(call))
    if not call.arguments.get("check_input", True) and call.X.size < MIN_UNCHECKED_VALUES:
        raise NothingToGain("A small tree of an ensemble needs no checks.")
    ours, X, weights = call.ours, float32_rows(call), call.sample_weight
    ours.random_state = _checks.random_state(ours.random_state)  # None draws a new seed
    if weights is not None and isinstance(getattr(ours, "class_weight", None), str):
        weights = weights * compute_sample_weight(ours.class_weight, call.y)
        ours.class_weight = None
    return call.run(X=X, sample_weight=weights)


def forest(call: Call) -> Any:
    model, X = call.model, float32_rows(call)
    if not call.fits:
        refuse_if(model.verbose, "verbose asks for scikit-learn's messages.")
        return call.run(X=X)
    ours = call.ours = call.unfitted()
    is_preset = isinstance(getattr(model, "class_weight", None), str)
    reject_if(model.warm_start and is_preset, "A warm start does not suit this class_weight.")
    if model.bootstrap and model.max_samples is None:
        ours.max_samples = X.shape[0]  # rows of weight zero count too
    if model.oob_score:
        refuse_if(call.y.ndim > 1, "It scores several targets out of bag.")
        ours.oob_score = True
    if call.resumes:
        _grow_further(call, X)
    else:
        call.run(X=X)
    refuse_if(not knows_its_draws(call.fitted), "estimators_samples_ could not repeat its draws.")
    if model.oob_score:
        _score_out_of_bag(call)
    return None


def float32_rows(call: Call) -> Any:
    """Return X with the values that scikit-learn's trees see, which are float32."""
    X = call.X
    reject_wide_indices(X)
    if X.dtype.itemsize <= 2 or X.dtype == np.float32:
        return X
    with np.errstate(over="ignore"):  # fastml refuses the infinity
        return X.astype(np.float32)


def _grow_further(call: Call, X: Any) -> None:
    """Add trees to those of the model, which stay the very same objects."""
    model, fitted, old = call.model, call.fitted, call.model.estimators_
    reject_if(model.n_estimators <= len(old), "The warm start adds no tree.")
    refuse_if(X.shape[1] != model.n_features_in_, "The warm start has other columns.")
    generator = _checks.random_state(model.random_state)
    generator.randint(SEED_LIMIT, size=len(old))  # so growing in steps gives the same forest
    n_new = model.n_estimators - len(old)
    call.ours.set_params(n_estimators=n_new, random_state=generator, oob_score=False)
    call.run(X=X)
    fitted.estimators_ = old + fitted.estimators_
    if model.oob_score:
        call.pair.import_state(fitted, whole := call.unfitted())
        counts = (np.bincount(rows, minlength=X.shape[0]) for rows in fitted.estimators_samples_)
        values = out_of_bag_values(whole._trees(), counts, X)
        if is_classifier(model):
            fitted.oob_decision_function_ = values
        else:
            fitted.oob_prediction_ = values[:, 0]


def _score_out_of_bag(call: Call) -> None:
    """scikit-learn weighs no row here, and predicts zero for one that every tree drew."""
    fitted, y = call.fitted, call.y
    name = "oob_decision_function_" if is_classifier(fitted) else "oob_prediction_"
    call.drop_warnings("OOB")
    if np.isnan(values := getattr(fitted, name)).any():
        warn("Some inputs do not have OOB scores, since every tree drew them. Use more trees.")
        setattr(fitted, name, values := np.nan_to_num(values))
    if is_classifier(fitted):
        y, values = fitted.classes_.searchsorted(y), values.argmax(axis=1)
    score = accuracy_score if is_classifier(fitted) else r2_score
    score = fitted.oob_score if callable(fitted.oob_score) else score
    fitted.oob_score_ = score(y.astype(np.float64)[:, None], values)
