"""For the report, see also the fits of scikit-learn's estimators that the patch does not serve."""

from types import ModuleType

from fastml._patch.imports import when_imported
from fastml._patch.switch import dispatcher_of


def watch() -> None:
    """Redirect the `fit` of each estimator that the program imports."""
    when_imported("sklearn", _watch_packages)


def _watch_packages(sklearn: ModuleType) -> None:
    for package in *sklearn.__all__, "feature_extraction.text":
        when_imported(f"sklearn.{package}", _watch_estimators)


def _watch_estimators(package: ModuleType) -> None:
    for name in getattr(package, "__all__", ()):
        found = vars(package).get(name)  # an experimental name raises if it is asked for
        if isinstance(found, type) and found.__module__.startswith("sklearn."):
            dispatcher_of(found, "fit")
