"""The two walks that find the models in an estimator, and replace each by its counterpart."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from fastml._base.stored import Storable
from fastml._sklearn.copying import DeepCopy
from fastml._sklearn.counterparts import PLACES, Counterpart, counterpart
from fastml._sklearn.parameters import refuse
from fastml._sklearn.settings import carry_settings
from fastml.exceptions import UnsupportedOptionError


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
        if _is_fitted(model):
            pair.export_state(model, theirs, whole=True)
            if not self._round_splits and (columns := pair.transfer.rounded_splits(model)):
                names = vars(model).get("feature_names_in_", range(model.n_features_in_))
                refuse(
                    f"It has a split on column {names[min(columns)]!r} that float32 cannot "
                    "express, and scikit-learn's trees cast X to float32. Fit it on float32 "
                    "values, after subtracting any large origin. Or pass round_splits=True, if "
                    "rows within float32's rounding of a threshold may change sides."
                )
        return theirs

    def check(self, definition: Any) -> None:
        """Refuse a function or a class of fastml's, and a class that extends one."""
        for each in getattr(definition, "__mro__", [definition]):
            if str(getattr(each, "__module__", "")).partition(".")[0] != "fastml":
                continue
            if each is definition:
                refuse(f"scikit-learn has no counterpart of fastml's {each.__name__}.")
            refuse(
                f"{definition.__name__} extends fastml's {each.__name__}, and may answer "
                "otherwise than scikit-learn's class would."
            )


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
        return ours

    def check(self, definition: Any) -> None:
        """Note a class of fastml's."""
        self.found |= isinstance(definition, type) and issubclass(definition, Storable)

    def is_closed(self, part: Any) -> bool:
        """Leave alone the models that an estimator has made for itself, whose insides it knows."""
        if not isinstance(part, BaseEstimator) or isinstance(part, Storable):
            return False
        name = type(part).__name__
        if name in PLACES and type(part) is counterpart(name).theirs:
            return False
        given = any(hasattr(value, "fit") for value in part.get_params().values())
        return not given or isinstance(part, BaseGradientBoosting)


def _is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True
