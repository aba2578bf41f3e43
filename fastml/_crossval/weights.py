"""Ask every part of an estimator that can use sample weights for them, by metadata routing."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter


def request_weights(model: Any) -> bool:
    """Request the weights throughout `model`, and return whether they must be routed to its parts.

    Routing must be on. A predictor that would be fitted without the weights is refused.
    """
    if has_fit_parameter(model, "sample_weight") and not _is_router(model):
        return False
    _request(model)
    return True


def _request(part: Any) -> None:
    """Request the weights in an estimator, a container of estimators, or another parameter."""
    if isinstance(part, dict):
        part = list(part.values())
    if isinstance(part, list | tuple) or (isinstance(part, np.ndarray) and part.dtype == object):
        for item in part:
            _request(item)
    if not hasattr(part, "get_params") or isinstance(part, type | FrozenEstimator):
        return
    takes_weights = has_fit_parameter(part, "sample_weight")
    if takes_weights:
        part.set_fit_request(sample_weight=True)
    if _is_router(part):
        params = part.get_params(deep=False)
        if params.get("scoring") is not None:
            part.set_params(scoring=_weighted_scoring(params["scoring"]))
        _request(params)
    elif not takes_weights and (is_classifier(part) or is_regressor(part)):
        raise ValueError(f"{type(part).__name__} cannot be fitted with sample_weight.")
    if hasattr(part, "set_score_request"):
        part.set_score_request(sample_weight=True)


def _weighted_scoring(scoring: Any) -> Any:
    """Return a search's `scoring` as scorers that ask for the weights."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _weighted_scoring(each) for name, each in scoring.items()}
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "set_score_request"):
        raise ValueError(
            f"sample_weight cannot be routed to the scoring {scoring!r}. Make it with make_scorer."
        )
    return scorer.set_score_request(sample_weight=True)


def _is_router(part: Any) -> bool:
    try:
        return isinstance(get_routing_for_object(part), MetadataRouter)
    except NotImplementedError:  # it refuses all routing, or a part of it does
        return not has_fit_parameter(part, "sample_weight")
