"""A fit that fastml refuses goes to scikit-learn, whose estimator then answers for the model.

Invariant: an estimator holds its parameters, and either fastml's fitted state or `fallback_`.
"""

import inspect
import logging
from functools import cache
from typing import Any, ClassVar

from sklearn.base import BaseEstimator

from fastml._base.sklearn_private import output_setting
from fastml._base.stored import FORMAT_KEY, Storable
from fastml._patch.listed import OTHER_DEFAULTS
from fastml._patch.pickles import has_one_name
from fastml.exceptions import UnsupportedOptionError

log = logging.getLogger("fastml")

FITTING = {"fit", "fit_predict", "fit_transform", "partial_fit"}
LEARNING = FITTING | {"cost_complexity_pruning_path"}  # which fits a copy
# Tools ask for these before a fit, and scikit-learn's SVC has them only with `probability=True`.
OPTIONAL = {"predict_proba", "predict_log_proba"}
LEARNED = "_learned"  # the names of the attributes that fastml's fits have set
NEVER_FORWARDED = LEARNING | {*dir(BaseEstimator), *dir(Storable), "_ours", "_theirs", "set_output"}


class Fallback:
    """Forwards the model's attributes and methods to `fallback_`, once there is one."""

    _ours: ClassVar[Any]
    _theirs: ClassVar[Any]

    def __getattribute__(self, name: str) -> Any:
        state = object.__getattribute__(self, "__dict__")
        if "fallback_" not in state or name in state or _is_protocol(name):
            return object.__getattribute__(self, name)
        return getattr(state["fallback_"], name)

    def __getattr__(self, name: str) -> Any:
        if name in OPTIONAL and "fallback_" not in vars(self):
            return getattr(_counterpart(self), name)
        return self.__getattribute__(name)  # fails again, with its own message

    def __setattr__(self, name: str, value: Any) -> None:
        fallback = vars(self).get("fallback_")
        if fallback is not None and (name in vars(fallback) or name == output_setting()):
            setattr(fallback, name, _their_value(self, name, value))
            if name not in vars(self) and name != output_setting():
                return
        super().__setattr__(name, value)

    def __dir__(self) -> set[str]:
        return {*super().__dir__(), *dir(vars(self).get("fallback_", object))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A model of scikit-learn's own arrives here if the patch has taken the name of its class.
        if FORMAT_KEY not in state and has_one_name(self._theirs):
            vars(self).clear()
            self.__class__ = self._theirs
            self.__setstate__(state)
        else:
            self._ours.__setstate__(self, state)

    def _check_state(self) -> None:
        if "fallback_" not in vars(self):
            self._ours._check_state(self)
        elif not isinstance(vars(self)["fallback_"], self._theirs):
            raise ValueError(f"fallback_ is not scikit-learn's {self._theirs.__name__}.")

    def _migrate(self, version: int) -> None:
        _owner(self)._migrate(self, version)

    def _stored_state(self) -> Any:
        return _owner(self)._stored_state(self)


def _owner(estimator: Any) -> Any:
    """The class that knows the estimator's stored state."""
    return Storable if "fallback_" in vars(estimator) else estimator._ours


def learn(estimator: Any, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Call the method `name` on fastml or, if fastml refuses, on scikit-learn."""
    before, unfitted = vars(estimator), _unfitted_state(estimator)
    resumes = name == "partial_fit" or (name in FITTING and before.get("warm_start"))
    if resumes and "fallback_" in before:
        result = getattr(before["fallback_"], name)(*arguments, **options)
        return estimator if result is before["fallback_"] else result

    # On fastml's plain class, so that a `fit_predict` that calls `fit` falls back as a whole.
    model: Any = object.__new__(estimator._ours)
    vars(model).update(unfitted if "fallback_" in before else before)
    try:
        result = getattr(model, name)(*arguments, **options)
        state = vars(model) | {LEARNED: sorted(vars(model).keys() - unfitted.keys())}
    except UnsupportedOptionError as refusal:
        if resumes and LEARNED in before:
            refusal.add_note("scikit-learn cannot take over a fit that fastml began.")
            raise
        if added := _added_options(estimator):
            refusal.add_note(f"scikit-learn cannot take over, as it lacks {', '.join(added)}.")
            raise
        log.warning("%s.%s falls back to scikit-learn: %s", type(model).__name__, name, refusal)
        model = None
    if model is None:  # outside the handler, so that scikit-learn's errors stand alone
        model = _counterpart(estimator)
        result = getattr(model, name)(*arguments, **options)
        state = unfitted | {"fallback_": model}
    if name in FITTING:
        estimator.__dict__ = state
    return estimator if result is model else result


def _counterpart(estimator: Any) -> Any:
    """scikit-learn's estimator with the same parameters and form of output, unfitted."""
    model = estimator._theirs()
    for name in vars(estimator).keys() & {*_defaults(estimator._theirs), output_setting()}:
        setattr(model, name, _their_value(estimator, name, vars(estimator)[name]))
    return model


def _unfitted_state(estimator: Any) -> dict[str, Any]:
    """The parameters, and whatever else a user or a pipeline has noted on the estimator."""
    fitted = {*vars(estimator).get(LEARNED, ()), LEARNED}
    return {
        name: value
        for name, value in vars(estimator).items()
        if name not in fitted and not name.endswith("_")
    }


def _their_value(estimator: Any, name: str, value: Any) -> Any:
    """A parameter at fastml's default takes scikit-learn's, which may be in other words."""
    if name in _defaults(estimator._ours) and _same(value, _defaults(estimator._ours)[name]):
        return _defaults(estimator._theirs).get(name, value)
    return value


def unknown_parameters(stand_in: Any) -> list[str]:
    """The parameters that the installed scikit-learn has added, or given another default."""
    ours = _defaults(stand_in._ours)
    return [
        name
        for name, default in _defaults(stand_in._theirs).items()
        if name not in ours
        or not any(
            _same(default, known)
            for known in (
                ours[name],
                "deprecated",
                *OTHER_DEFAULTS.get((stand_in.__name__, name), ()),
            )
        )
    ]


def _same(a: object, b: object) -> bool:
    return repr(a) == repr(b)  # `==` would compare an array's entries


def _added_options(estimator: Any) -> list[str]:
    """The parameters in use that only fastml has, and that a fallback would ignore."""
    return [
        name
        for name, default in _defaults(estimator._ours).items()
        if name not in _defaults(estimator._theirs) and not _same(getattr(estimator, name), default)
    ]


@cache
def _defaults(estimator_type: type) -> dict[str, Any]:
    parameters = inspect.signature(estimator_type).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


def _is_protocol(name: str) -> bool:
    """Whether `name` serves any estimator, as `get_params` and `set_fit_request` do."""
    return name in NEVER_FORWARDED or name.startswith("__") or name.endswith("_request")
