"""Opens the models that release 0.1.0 stored under its patch, which had classes of its own.

A model that fastml fitted opens as fastml's estimator, and one that fell back as scikit-learn's.
One that was never fitted opens as scikit-learn's too, unless it has a parameter of fastml's own.
"""

from contextlib import suppress
from functools import cache
from typing import Any

from fastml._base.stored import Storable
from fastml._sklearn.counterparts import PLACES, counterpart
from fastml._sklearn.parameters import refuse
from fastml._sklearn.settings import carry_settings
from fastml.exceptions import UnsupportedOptionError

__all__: list[str] = []


class _Stored(Storable):
    """An object that turns into the model whose state it is given."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        name = type(self).__name__
        raise TypeError(
            f"fastml.patched.{name} only opens stored models. Import {name} from "
            f"sklearn.{PLACES[name].package}, and call fastml.patch_sklearn()."
        )

    def _migrate(self, version: int) -> None:
        """A model that fell back has no state of fastml's."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        pair = counterpart(type(self).__name__)
        if "fallback_" in state:
            super().__setstate__(state)
            theirs = vars(self).pop("fallback_")
            if type(theirs) is not pair.theirs:
                raise ValueError(f"This stored {pair.theirs.__name__} is damaged: it has no model.")
            self.__class__ = pair.ours
            _become(self, theirs)
            return
        self.__class__ = pair.ours
        self.__setstate__({name: value for name, value in state.items() if name != "_learned"})
        if not any(name.endswith("_") for name in state):
            with suppress(UnsupportedOptionError):  # so that it can still fit every option
                _become(self, pair.theirs(**pair.their_parameters(self)))


def _become(model: Any, theirs: Any) -> None:
    """Turn fastml's model into scikit-learn's, with its own settings."""
    carry_settings(model, theirs, refuse)
    model.__class__, model.__dict__ = type(theirs), vars(theirs)


@cache
def __getattr__(name: str) -> type:
    if name not in PLACES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return type(name, (_Stored,), {"__module__": __name__})
