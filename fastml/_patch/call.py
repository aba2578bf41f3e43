"""One call of a served method or function, as fastml runs it.

A model of fastml's is made for the call and dropped after it. So it sees the parameters and the
state as they are now, and nothing of it stays in scikit-learn's model.
"""

from collections.abc import Callable
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_array, validate_data

from fastml._patch.listed import SERVED, NothingToGain
from fastml._runtime.locks import cached_property
from fastml._sklearn import steps
from fastml._sklearn.counterparts import Counterpart, counterpart
from fastml.exceptions import HeldWarning, UnsupportedOptionError, warn, warnings_held

FITTING = {"fit", "fit_predict", "fit_transform", "partial_fit"}
FORMATS = ("csr", "csc")


class Call:
    """A rule reads and changes this, and raises `UnsupportedOptionError` to leave it alone.

    Attributes
    ----------
    name, method : str
        The listed name, and the method's. A function's `method` is its name.
    original : callable
        scikit-learn's code, which takes the model first.
    model : estimator or None
        scikit-learn's estimator. It must not be changed.
    arguments : dict
        Those that the caller gave, by name.
    fits : bool
        Whether the method learns.
    warnings : list
        What fastml has warned of. Those that are left in it are issued if the call succeeds.
    """

    warnings: list[HeldWarning]

    def __init__(
        self, name: str, method: str, original: Any, model: Any, arguments: dict[str, Any]
    ) -> None:
        self.name, self.method, self.original = name, method, original
        self.model, self.arguments, self.fits = model, arguments, method in FITTING

    @cached_property
    def pair(self) -> Counterpart:
        """The two classes, and the means to pass between them."""
        return counterpart(self.name)

    @cached_property
    def fitted(self) -> Any:
        """A shallow copy of the model, whose state the model takes if a fit succeeds."""
        return shallow_copy(self.model)

    @cached_property
    def resumes(self) -> bool:
        """Whether this fit goes on from an earlier one."""
        state = vars(self.model)
        goes_on = self.method == "partial_fit" or (self.fits and state.get("warm_start"))
        return bool(goes_on) and any(name[-1] == "_" != name[0] for name in state)

    @cached_property
    def ours(self) -> Any:
        """fastml's model with the same parameters, and with the fitted state if that is needed."""
        ours = self.unfitted()
        if self.resumes or not self.fits:
            self.pair.import_state(self.model, ours)
            vars(ours).pop("feature_names_in_", None)  # `X` has checked them
        return ours

    def unfitted(self) -> Any:
        """Return a new model of fastml's with the same parameters."""
        ours = self.pair.ours(**self.pair.our_parameters(self.model))
        if self.method.endswith("transform"):  # scikit-learn's wrapper will make the frame
            ours.set_output(transform="default")
        return ours

    @cached_property
    def X(self) -> Any:
        """The rows as scikit-learn reads them: an array of numbers, or a sparse matrix."""
        X = self.arguments.get("X")
        if _is_plain(X) and (self.model is None or "feature_names_in_" not in vars(self.model)):
            return X
        options = {"accept_sparse": FORMATS, "ensure_all_finite": False}
        if self.model is None:
            X = check_array(X, **options)
        else:
            resets = self.fits and not (self.method == "partial_fit" and self.resumes)
            X = validate_data(self.fitted if resets else self.model, X, reset=resets, **options)
        if not _is_plain(X):
            raise UnsupportedOptionError(f"X holds {X.dtype}.")
        return X

    @cached_property
    def y(self) -> Any:
        """The target as scikit-learn reads it, or None for a model that has none."""
        y = self.arguments.get("y")
        if y is None or not isinstance(self.model, ClassifierMixin | RegressorMixin | None):
            return None
        if type(y) is not np.ndarray:
            y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        if y.dtype.kind not in "biuf":
            is_text = y.dtype.kind in "OU" and y.size and isinstance(y.flat[0], str)
            if not (is_text and isinstance(self.model, ClassifierMixin)):
                raise UnsupportedOptionError(f"y holds {y.dtype}.")
        return y

    @cached_property
    def sample_weight(self) -> Any:
        """The weights as an array, or None."""
        weights = self.arguments.get("sample_weight")
        if weights is None:
            return None
        if isinstance(weights, Real):
            weights = np.full(self.X.shape[0], weights)
        return check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")

    def compute(self, **changes: Any) -> Any:
        """Return what fastml's method or function gives, with these `changes` to the arguments."""
        arguments = dict(self.arguments)
        for name in "X", "y", "sample_weight":
            if arguments.get(name) is not None and name not in changes:
                arguments[name] = getattr(self, name)
        owner = self.ours if self.model is not None else _package(self.name)
        return getattr(owner, self.method)(**arguments | changes)

    def export(self) -> None:
        """Write the state of `ours` into `fitted`."""
        if "feature_names_in_" in vars(self.fitted):
            self.ours.feature_names_in_ = self.fitted.feature_names_in_
        self.pair.export_state(self.ours, self.fitted)

    def run(self, **changes: Any) -> Any:
        """Do all that a call without a rule needs: `compute`, and after a fit `export`."""
        result = self.compute(**changes)
        if self.fits:
            self.export()
        return result

    def drop_warnings(self, words: str) -> None:
        """Forget the warnings that hold these words, since scikit-learn gives no such warning."""
        self.warnings[:] = [held for held in self.warnings if words not in held.message]


def serve(
    name: str,
    method: str,
    original: Any,
    model: Any,
    arguments: dict[str, Any],
    rule: Callable[[Call], Any] | None,
) -> Any:
    """Return fastml's answer to a call. If this raises, the model is as it was."""
    call = Call(name, method, original, model, arguments)
    if sklearn.get_config()["array_api_dispatch"]:
        raise UnsupportedOptionError("array_api_dispatch is on.")
    if model is not None:
        steps.refuse_other_steps(model, name, method)
    if call.fits:
        steps.check_before_fit(model, name, method)
    if (vars(model) if call.fits else arguments).get("verbose"):
        raise UnsupportedOptionError("verbose asks for scikit-learn's own messages.")
    with warnings_held() as call.warnings:
        result = _attempt(call, rule or Call.run)
    for held in call.warnings:
        warn(*held)
    if call.fits:
        state = vars(model)
        state.update(vars(call.fitted))
        for gone in state.keys() - vars(call.fitted):
            del state[gone]
    return model if method in ("fit", "partial_fit") else result


def _attempt(call: Call, rule: Callable[[Call], Any]) -> Any:
    """Run the rule. If it fails, scikit-learn finds the caller's generator as it was."""
    seed = (vars(call.model) if call.fits else call.arguments).get("random_state")
    before = seed.get_state(legacy=False) if isinstance(seed, np.random.RandomState) else None
    try:
        return rule(call)
    except Exception as fault:
        if before is not None:
            seed.set_state(before)  # type: ignore[union-attr]
        if not isinstance(fault, AttributeError | LookupError):
            raise
        if call.model is None or (call.fits and not call.resumes):
            raise TypeError(repr(fault)) from None  # such as a scorer that does not suit the model
        # It was never fitted, or was put together by hand with what scikit-learn needs.
        raise NothingToGain(f"Its fitted state is not whole: {fault}") from None


def shallow_copy(model: Any) -> Any:
    """Return a model with the same attributes. `copy.copy` would go through its stored form."""
    copy = object.__new__(type(model))
    vars(copy).update(vars(model))
    return copy


def refuse_if(condition: object, reason: str) -> None:
    """Leave the call to scikit-learn if the condition holds."""
    if condition:
        raise UnsupportedOptionError(reason)


def _package(name: str) -> Any:
    return import_module(f"fastml.{SERVED[name].package}")


def _is_plain(X: Any) -> bool:
    is_table = type(X) in (np.ndarray, np.memmap) or (sparse.issparse(X) and X.format in FORMATS)
    return is_table and X.ndim == 2 and (X.dtype.kind in "biu" or X.dtype.char in "fd")
