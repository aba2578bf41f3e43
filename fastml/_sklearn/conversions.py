"""The two walks that find the models in an estimator, and replace each by its counterpart."""

from typing import Any

import numpy as np
from sklearn import feature_selection, metrics, model_selection
from sklearn.base import BaseEstimator
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from fastml._base.stored import Storable
from fastml._sklearn.copying import DeepCopy
from fastml._sklearn.counterparts import PLACES, Counterpart, counterpart
from fastml._sklearn.parameters import refuse
from fastml._sklearn.settings import carry_settings
from fastml._typing import Array
from fastml.exceptions import UnsupportedOptionError

# What stands for fastml's splitter and scores of the same names. None of them has fitted state.
NAMESAKES = {
    "StratifiedGroupKFold": model_selection.StratifiedGroupKFold,
    "f_classif": feature_selection.f_classif,
    "f_regression": feature_selection.f_regression,
    "silhouette_score": metrics.silhouette_score,
}


class Conversion(DeepCopy):
    """Copies an estimator, with the other library's model for each that has a counterpart.

    `losses` collects what only a later fit would have used, and the other library lacks.
    """

    def __init__(self, root: Any) -> None:
        if not isinstance(root, BaseEstimator):
            raise TypeError(f"model must be an estimator; got {root!r:.60}.")
        super().__init__()
        self._root_is_fitted = _is_fitted(root)
        self.losses: list[str] = []

    def source_class(self, pair: Counterpart) -> type:
        """Return the one of two counterparts that is converted."""
        raise NotImplementedError

    def converted(self, model: Any, pair: Counterpart) -> Any:
        """Return the model's counterpart, which may share its arrays."""
        raise NotImplementedError

    def replacement(self, part: Any) -> Any:
        """Return the counterpart of a model of exactly a listed class. A subclass may differ."""
        name = type(part).__name__
        if name not in PLACES or type(part) is not self.source_class(counterpart(name)):
            return None
        try:
            other = self.converted(part, counterpart(name))
            carry_settings(part, other, self.lose)
        except UnsupportedOptionError as refusal:
            raise UnsupportedOptionError(f"This {name} cannot be converted. {refusal}") from None
        return other

    def lose(self, reason: str) -> None:
        """Note what only a fit uses. Without a fit to keep, the model would just be another one."""
        if not self._root_is_fitted:
            refuse(reason)
        if reason not in self.losses:
            self.losses.append(reason)


class Export(Conversion):
    """Converts to scikit-learn, and refuses whatever of fastml's would remain."""

    def __init__(self, root: Any, round_splits: bool) -> None:
        super().__init__(root)
        self._round_splits = round_splits

    def source_class(self, pair: Counterpart) -> Any:
        """Return fastml's class."""
        return pair.ours

    def converted(self, model: Any, pair: Counterpart) -> Any:
        """Return scikit-learn's model."""
        theirs = pair.theirs(**pair.their_parameters(model, self.lose))
        if not _is_fitted(model):
            return theirs
        pair.export_state(model, theirs, whole=True)
        if not (columns := pair.transfer.rounded_splits(model)):
            return theirs
        if not self._round_splits:
            names = vars(model).get("feature_names_in_", range(model.n_features_in_))
            refuse(
                f"It has a split on column {names[min(columns)]!r} that float32 cannot express, "
                "and scikit-learn's trees cast X to float32. Pass round_splits=True, if rows that "
                "match a threshold to seven digits may change sides. Or fit it again on float32 "
                "values, after subtracting any large origin."
            )
        theirs = DeepCopy().of(theirs)  # its nodes may be those of `model`
        for tree in np.ravel(getattr(theirs, "estimators_", [theirs])):
            _keep_decimals_on_their_side(tree.tree_.threshold)
        return theirs

    def reference(self, definition: Any) -> Any:
        """Refuse fastml's functions and classes without a namesake, and classes that extend one."""
        for each in getattr(definition, "__mro__", [definition]):
            if str(getattr(each, "__module__", "")).partition(".")[0] != "fastml":
                continue
            if each is not definition:
                refuse(
                    f"{definition.__name__} extends fastml's {each.__name__}, and may answer "
                    "otherwise than scikit-learn's class would."
                )
            if each.__name__ not in NAMESAKES:
                refuse(
                    f"scikit-learn has no counterpart of fastml's {each.__name__}. If only a "
                    "search uses it, convert the search's best_estimator_."
                )
            return NAMESAKES[each.__name__]
        return definition


class Import(Conversion):
    """Converts to fastml, and leaves what has no counterpart as it is."""

    found = False  # whether the copy holds any model of fastml's

    def source_class(self, pair: Counterpart) -> Any:
        """Return scikit-learn's class."""
        return pair.theirs

    def converted(self, model: Any, pair: Counterpart) -> Any:
        """Return fastml's model."""
        ours = pair.ours(**pair.our_parameters(model))
        if _is_fitted(model):
            pair.import_state(model, ours, whole=True)
            _check_as_if_loaded(ours)
        return ours

    def reference(self, definition: Any) -> Any:
        """Note a class of fastml's."""
        self.found |= isinstance(definition, type) and issubclass(definition, Storable)
        return definition

    def is_closed(self, part: Any) -> bool:
        """Leave alone the models that an estimator has made for itself, whose insides it knows."""
        if not isinstance(part, BaseEstimator) or isinstance(part, Storable):
            return False
        name = type(part).__name__
        if name in PLACES and type(part) is counterpart(name).theirs:
            return False
        given = any(hasattr(value, "fit") for value in part.get_params().values())
        return not given or isinstance(part, BaseGradientBoosting)


def _keep_decimals_on_their_side(thresholds: Array) -> None:
    """Move each threshold that is a short decimal, so that a cast leaves that value on its side.

    In rounded data many rows lie on such a threshold, as 0.2 does on that between 0.1 and 0.3.
    """
    with np.errstate(over="ignore"):
        cast = thresholds.astype(np.float32)
        below = np.nextafter(cast, np.float32(-np.inf))
    decimals = cast.astype(str).astype(np.float64)  # the shortest that have this cast
    is_decimal = np.isclose(decimals, thresholds, rtol=1e-12, atol=0)
    moved = is_decimal & ((decimals <= thresholds) != (cast <= thresholds))
    thresholds[moved] = np.where(decimals <= thresholds, cast, below)[moved]


def _check_as_if_loaded(ours: Any) -> None:
    """Refuse a model that could be stored but never loaded. A check may add to the state."""
    loaded = object.__new__(type(ours))
    vars(loaded).update(ours._stored_state())
    try:
        loaded._check_state()
    except ValueError as fault:
        refuse(f"Its fitted state is not valid: {fault}")


def _is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True
