"""The candidates of a search, and their groups: those that can share a step, and families.

Candidates are compared by their settings, since they are clones of one estimator otherwise.
"""

from collections.abc import Hashable, Mapping
from numbers import Number, Real
from typing import Any, NamedTuple

import sklearn
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fastml._crossval.parallel import is_library_code, own_estimator, parts_of
from fastml._sklearn.scorers import has_callbacks

COPY_SWITCHES = "copy", "copy_X", "copy_x"  # by which scikit-learn's estimators may work in place


class Step(NamedTuple):
    """An unfitted step of a candidate, and what the candidate's setting says about it."""

    name: str | None  # None for a candidate that is fitted whole
    estimator: Any
    setting: dict[str, Any]  # by the step's own names; "" is the step itself


class Candidate(NamedTuple):
    """One setting of the parameters, as an unfitted model and as steps to be fitted in turn."""

    number: int
    model: Any
    steps: list[Step]


def candidates_of(estimator: Any, settings: list[dict[str, Any]], params: Any) -> list[Candidate]:
    """Return a candidate for each setting. `params` has the names of the metadata in use."""
    models = [clone(estimator) for _ in settings]
    for model, setting in zip(models, settings, strict=True):
        if setting:
            model.set_params(**clone(setting, safe=False))
    pairs = list(zip(models, settings, strict=True))
    # Metadata reaches a step that is fitted alone even while `groups` are being routed within it.
    gains = len(pairs) > 1 or bool(params)
    by_steps = gains and all(_can_fit_by_steps(*pair, params) for pair in pairs)
    return [
        Candidate(number, model, _steps(model, own) if by_steps else [Step(None, model, own)])
        for number, (model, own) in enumerate(pairs)
    ]


def groups_of(candidates: list[Candidate], depth: int) -> list[list[Candidate]]:
    """Group candidates that have the same step at `depth`, or at their last step into families.

    A family is sorted into the order in which its members are to be fitted.
    """
    groups: dict[Hashable, list[tuple[list[float], Candidate]]] = {}
    for candidate in candidates:
        step = candidate.steps[depth]
        is_last = depth == len(candidate.steps) - 1
        shared = shared_parameters(step.estimator) if is_last else {}
        others = {name: value for name, value in step.setting.items() if name not in shared}
        key = candidate.number if is_last and not shared else (*shared, _fingerprint(others))
        order = [sign * _number(getattr(step.estimator, name, 0)) for name, sign in shared.items()]
        groups.setdefault(key, []).append((order, candidate))
    return [
        [each for _, each in sorted(group, key=lambda pair: pair[0])] for group in groups.values()
    ]


def shared_parameters(estimator: Any) -> Mapping[str, int]:
    """Return the parameters in which a family of this estimator may differ, with their order."""
    own = own_estimator(estimator)
    # A user's subclass may hand other rows to the fit that it inherits.
    return own._shared_parameters() if own is not None and is_library_code(own) else {}


def may_change_input(estimator: Any) -> bool:
    """Return whether fitting or applying an estimator might write to its table."""
    return any(
        not is_library_code(part) or not all(getattr(part, name, True) for name in COPY_SWITCHES)
        for part in parts_of(estimator)
    )


def _can_fit_by_steps(model: Any, setting: dict[str, Any], params: Any) -> bool:
    """Return whether `model` is a pipeline that does no more than fit its steps in turn."""
    if type(model) is not Pipeline or not model.steps or has_callbacks(model):
        return False
    if model.memory is not None or model.verbose:
        return False
    if model.transform_input not in (None, ("X_val",)) or any("X_val" in key for key in params):
        return False  # from scikit-learn 1.10 on, a pipeline transforms X_val by default
    if params and sklearn.get_config()["enable_metadata_routing"]:
        return False
    names, (*earlier, last) = zip(*model.steps, strict=True)
    return (
        len(set(names)) == len(names)
        and all(key.partition("__")[0] in names for key in [*setting, *params])
        and all(is_skipped(step) or hasattr(step, "transform") for step in earlier)
        and hasattr(last, "fit")
    )


def is_skipped(step: Any) -> bool:
    """Return whether a pipeline's step passes its table on as it is."""
    return step is None or (isinstance(step, str) and step == "passthrough")


def _steps(pipeline: Pipeline, setting: dict[str, Any]) -> list[Step]:
    return [Step(name, step, addressed_to(name, setting)) for name, step in pipeline.steps]


def addressed_to(step: str | None, named: dict[str, Any]) -> dict[str, Any]:
    """Return the values whose names start with that of a step, under the rest of their names."""
    if step is None:
        return named
    split = ((key.partition("__"), value) for key, value in named.items())
    return {rest: value for (first, _, rest), value in split if first == step}


def _fingerprint(value: Any) -> Any:
    """Return a key that is equal for equal settings. An object equals only itself."""
    if isinstance(value, dict):
        return frozenset((name, _fingerprint(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return type(value), *map(_fingerprint, value)
    return type(value), value if isinstance(value, str | Number) else id(value)


def _number(value: Any) -> float:
    return float(value) if isinstance(value, Real) else 0.0
