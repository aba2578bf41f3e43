"""Fit an estimator so that its own splitters, at any depth, keep subjects apart too.

Every `cv` in a clone is replaced by a `SubjectSplitter`. Where the estimators above it hand their
rows on unchanged, the splitter is told the subjects beforehand. Elsewhere, as inside a grid search,
they travel by metadata routing, which is switched on for this one fit. A splitter that they do not
reach raises, every estimator on their way must pass them on, and a split that an estimator makes
without a splitter is refused unless its `fit` takes them.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import ParameterGrid, ShuffleSplit
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from fastml._crossval import hidden_splits
from fastml._crossval.splits import SubjectSplitter
from fastml._crossval.weights import request_weights
from fastml._typing import Array, Matrix

# scikit-learn's estimators that fit their parts on the very rows that they were given.
KEEP_ROWS = {
    "ColumnTransformer",
    "FeatureUnion",
    "MultiOutputClassifier",
    "MultiOutputRegressor",
    "OneVsRestClassifier",
    "Pipeline",
    "RFE",
    "SelectFromModel",
    "TransformedTargetRegressor",
    "VotingClassifier",
    "VotingRegressor",
}
STACKS = {"StackingClassifier", "StackingRegressor"}
GRIDS = {"param_distributions", "param_grid"}


def fit_clone(
    estimator: Any, X: Matrix, y: Any, groups: Array | None, weights: Array | None = None
) -> Any:
    """Fit and return a clone of `estimator`, none of whose splits divides a subject."""
    model = clone(estimator)
    params, routed = {}, False
    if weights is not None:
        with sklearn.config_context(enable_metadata_routing=True):
            params, routed = {"sample_weight": weights}, request_weights(model)
    with (
        sklearn.config_context(enable_metadata_routing=routed or None),
        keeping_subjects_apart(model, groups, params) as params,
    ):
        model.fit(X, y, **params)
    return model


@contextmanager
def keeping_subjects_apart(
    model: Any, groups: Array | None, params: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Replace the splitters in `model`, and yield the metadata for a fit within the block."""
    if groups is None:
        yield params
        return
    has_requests = sklearn.get_config()["enable_metadata_routing"]
    with sklearn.config_context(enable_metadata_routing=True):
        routed = _adapt(model, groups, len(groups))
        if routed and not has_requests and params.get("sample_weight") is not None:
            request_weights(model)  # they must now travel as the groups do
    if routed and not has_requests and (named := [key for key in params if "__" in key]):
        raise ValueError(
            f"groups can reach a step of this {type(model).__name__} only by metadata routing, "
            f"which has no {named[0]}. Enable the routing, and let the step request that value."
        )
    with sklearn.config_context(enable_metadata_routing=routed or (None if params else False)):
        yield params | {"groups": groups} if routed else params
    hidden_splits.refuse_unadapted_parts(model)


def restore_splitters(part: Any) -> None:
    """Put back each `cv` that `fit_clone` replaced, so that a model keeps no subjects' names."""
    if isinstance(part, dict | list | tuple):
        for item in part.values() if isinstance(part, dict) else part:
            restore_splitters(item)
    elif hasattr(part, "get_params") and not isinstance(part, type | FrozenEstimator):
        for name, value in vars(part).items():
            if isinstance(value, SubjectSplitter):
                setattr(part, name, value.cv)
            else:
                restore_splitters(value)


def _adapt(part: Any, groups: Array | None, n_rows: int) -> bool:
    """Replace the splitters in `part`, and return whether it needs `groups` routed to it.

    `part` is an estimator, a container of estimators, or any other value of a parameter. `groups`
    is None where the rows that `part` will see are not known.
    """
    if isinstance(part, dict):
        part = list(part.values())
    if isinstance(part, list | tuple) or (isinstance(part, np.ndarray) and part.dtype == object):
        return sum(_adapt(item, groups, n_rows) for item in part) > 0
    if not hasattr(part, "get_params") or isinstance(part, type | FrozenEstimator):
        return False

    name = type(part).__name__
    sklearn_name = name if type(part).__module__.startswith("sklearn.") else None
    if sklearn_name == "StackingRegressor" and part.final_estimator is None:
        from sklearn.linear_model import RidgeCV

        part.set_params(final_estimator=RidgeCV())  # its default, which has folds of its own
    params, takes_groups = part.get_params(deep=False), has_fit_parameter(part, "groups")
    if not takes_groups:
        hidden_splits.refuse_hidden_split(part, params, n_rows)
    elif hasattr(part, "set_fit_request"):
        part.set_fit_request(groups=True)
    # fastml's searches and selectors adapt their own estimator. Its models split only if asked to.
    is_fastml = takes_groups and part.fit.__module__.startswith("fastml.")
    splitters = [key for key, value in params.items() if hasattr(value, "get_n_splits")]
    if "cv" in params and hidden_splits.uses_cv(part):
        splitters.append("cv")
    for key in splitters:
        part.set_params(**{key: _subject_splitter(params[key], name, _classifies(part), groups)})

    if splitters:
        routed = groups is None
    else:
        routed = hidden_splits.holds_out(params) if is_fastml else takes_groups
    for key in () if is_fastml else params.keys() - splitters:
        keeps_rows = sklearn_name in KEEP_ROWS or (sklearn_name and key == "final_estimator")
        routed |= _adapt(params[key], groups if keeps_rows else None, n_rows)
    for key in () if is_fastml else GRIDS & params.keys():
        for grid in [params[key]] if isinstance(params[key], dict) else params[key]:
            routed |= _adapt_grid(part, grid, n_rows)
    if not routed:
        return False
    if not _routes_groups(part):
        raise ValueError(
            f"A part of this {name} splits its rows again, and groups cannot be routed to that "
            "part, so it would put a subject on both sides."
        )
    if sklearn_name in STACKS and not _routes_groups(part.final_estimator):
        raise ValueError(
            f"A part of this {name} needs groups to keep subjects apart, and scikit-learn then "
            "gives them to the final estimator too. Choose one with a cv, which takes them."
        )
    if "error_score" in params:
        part.set_params(error_score="raise")  # or a refusal would pass for a bad score
    return True


def _adapt_grid(search: Any, grid: dict[str, Any], n_rows: int) -> bool:
    """Adapt the candidates of a search, and return whether any needs `groups` routed to it.

    The search sets these values on its estimator later, so each combination that affects a split is
    checked as an estimator of its own.
    """
    split_params = {}  # the parameters that bear on how the estimator splits
    for key, candidates in grid.items():
        parameter, is_listed = key.rpartition("__")[2], isinstance(candidates, Iterable)
        if parameter in GRIDS:
            raise ValueError(
                f"{key} sets the candidates of another search, whose splits could then divide a "
                "subject unseen. Give those candidates to the inner search itself."
            )
        values = list(candidates) if is_listed else [True]
        if parameter == "cv" or any(hasattr(value, "get_n_splits") for value in values):
            if not is_listed:
                raise ValueError(f"With groups, the candidates for {key} must be a list.")
            grid[key] = [_subject_splitter(cv, key, _classifies(search), None) for cv in values]
            split_params[key] = grid[key]
        elif hidden_splits.affects_splits(parameter) or any(map(_holds_estimator, values)):
            split_params[key] = values
    if not split_params:
        return False
    models = [
        clone(search.estimator).set_params(**clone(setting, safe=False))
        for setting in ParameterGrid(split_params)
    ]
    routed = _adapt(models, None, n_rows)
    # A search routes to every candidate what its estimator asks for before any is set.
    if routed and not all(map(_routes_groups, [search.estimator, *models])):
        raise ValueError(
            f"Candidates of this {type(search).__name__} need groups to keep subjects apart, which "
            "they get only if its estimator and all its candidates take them. Run one search for "
            "each kind, with such a candidate as its estimator."
        )
    return routed


def _holds_estimator(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_estimator, value))
    return hasattr(value, "get_params")


def _subject_splitter(cv: Any, owner: str, stratify: bool, groups: Array | None) -> Any:
    """Return the `SubjectSplitter` that replaces `cv`. A string is returned unchanged."""
    if isinstance(cv, str):  # "prefit"
        return cv
    if isinstance(cv, float):  # the share that TunedThresholdClassifierCV holds out
        cv = ShuffleSplit(1, test_size=cv, random_state=0)
    return SubjectSplitter(cv, owner, stratify, groups)


def _classifies(part: Any) -> bool:
    """Return whether `part` is a classifier, or wraps one as a selector does."""
    models = part, getattr(part, "estimator", None)
    return any(hasattr(model, "__sklearn_tags__") and is_classifier(model) for model in models)


def _routes_groups(model: Any) -> bool:
    """Return whether metadata routing accepts `groups` in the `fit` of `model`."""
    try:
        routing = get_routing_for_object(model)
        if not isinstance(routing, MetadataRouter):
            return bool(routing.consumes("fit", ["groups"]))
        # A router's `consumes` overlooks the routers that it reaches through fit_transform.
        routing.validate_metadata(method="fit", params={"groups": True})
    except (NotImplementedError, TypeError):  # a part refuses all routing, or none takes groups
        return False
    return True
