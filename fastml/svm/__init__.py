"""Support vector machines."""

from fastml.svm._linear import LinearSVC
from fastml.svm._svc import SVC
from fastml.svm._svr import SVR

__all__ = ["SVC", "SVR", "LinearSVC"]
