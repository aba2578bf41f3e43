"""Exact classical machine learning for large data, with scikit-learn's API."""

from fastml._patch import patch_sklearn, unpatch_sklearn
from fastml._report import show_config
from fastml._runtime.config import config_context, get_config, set_config
from fastml._sklearn.convert import from_sklearn, to_sklearn
from fastml._version import __version__

__all__ = [
    "__version__",
    "config_context",
    "from_sklearn",
    "get_config",
    "patch_sklearn",
    "set_config",
    "show_config",
    "to_sklearn",
    "unpatch_sklearn",
]
