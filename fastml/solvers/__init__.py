"""The algorithms at the level of arrays: arrays in, a named tuple out.

The names listed here are public. Each checks all that it is given, and none needs scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fastml.solvers._stored_names import open_stored_results

if TYPE_CHECKING:
    from fastml.solvers._public import *  # noqa: F403
else:
    # The names are loaded on first use, so that an estimator imports only its own solver.
    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            public = import_module("fastml.solvers._public")
            if name in ("__all__", *public.__all__):
                return getattr(public, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")


open_stored_results(__name__)
