"""What the searches need to know of the private parts of scorers and callbacks."""

from inspect import signature
from typing import Any


def named_scorers(scorer: Any) -> dict[str, Any] | None:
    """Return the parts of scikit-learn's scorer of several metrics, or None for any other."""
    return getattr(scorer, "_scorers", None) if _is_built_in(scorer) else None


def scores_several(scorer: Any) -> bool:
    """Return whether this is scikit-learn's scorer of several metrics."""
    return named_scorers(scorer) is not None


def only_predicts(scorer: Any) -> bool:
    """Return whether the scorer does nothing with a model but apply it to the rows given."""
    return all(map(_is_built_in, single_scorers(scorer)))


def metric_functions(scorer: Any) -> list[Any]:
    """Return the metrics that a scorer calls. A scorer that the user wrote stands for itself."""
    return [getattr(one, "_score_func", one) for one in single_scorers(scorer)]


def takes_weights(scorer: Any) -> bool:
    """Return whether a scorer of one metric takes `sample_weight`."""
    if _is_built_in(scorer):
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in signature(scorer).parameters


def has_callbacks(estimator: Any) -> bool:
    """Return whether `set_callbacks` has given the estimator any."""
    return "_skl_callbacks" in vars(estimator)


def single_scorers(scorer: Any) -> list[Any]:
    """Return a scorer for each metric."""
    return list((named_scorers(scorer) or {"": scorer}).values())


def _is_built_in(scorer: Any) -> bool:
    return type(scorer).__module__ == "sklearn.metrics._scorer"
