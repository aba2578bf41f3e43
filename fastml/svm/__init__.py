"""Support vector machines."""

from typing import TYPE_CHECKING

from fastml._runtime.exports import lazy_exports

if TYPE_CHECKING:
    from fastml.svm._linear import LinearSVC
    from fastml.svm._svc import SVC
    from fastml.svm._svr import SVR
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        _linear="LinearSVC",
        _svc="SVC",
        _svr="SVR",
    )

__all__ = ["SVC", "SVR", "LinearSVC"]
