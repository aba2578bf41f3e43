"""Put fastml's classes under scikit-learn's names, with no fallback, and see whose code runs."""

import fnmatch
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from importlib import import_module
from typing import Any

from sklearn.utils import all_estimators

from fastml._patch.listed import PACKAGE_OF

FUNCTIONS = {
    "k_means": "cluster",
    "kmeans_plusplus": "cluster",
    "dbscan": "cluster",
    "enet_path": "linear_model",
    "lasso_path": "linear_model",
}
LEARNING_PACKAGES = ("cluster", "ensemble", "linear_model", "mixture", "svm", "tree")

# Where scikit-learn's estimators find their solvers. A pattern that fits no name stops the run.
SOLVERS = {
    "cluster._dbscan": ["dbscan_inner"],
    "cluster._kmeans": ["_kmeans_plusplus", "_kmeans_single_elkan", "_kmeans_single_lloyd"],
    "linear_model._cd_fast": ["*enet_coordinate_descent*"],
    "mixture._gaussian_mixture": ["_estimate_gaussian_parameters", "_estimate_log_gaussian_prob"],
    "svm._libsvm": ["decision_function", "fit", "predict"],
    "svm._libsvm_sparse": ["libsvm_sparse_predict", "libsvm_sparse_train"],
    "tree._classes": ["BestFirstTreeBuilder", "DepthFirstTreeBuilder", "_build_pruned_tree_ccp"],
}


@dataclass
class Seen:
    """What ran during one test."""

    fastml_ran: bool = False
    others: set[str] = field(default_factory=set)  # scikit-learn's estimators that were fitted
    breaches: list[str] = field(default_factory=list)  # scikit-learn did what was fastml's to do


class Witness:
    """Watches the calls of the whole process."""

    def __init__(self) -> None:
        self.seen = Seen()
        self._open: list[str] = []  # whose calls are in progress, in any thread

    @contextmanager
    def noting(self, seen: Seen) -> Iterator[None]:
        """Note in `seen` what runs during one test."""
        self.seen = seen
        yield

    def install(self) -> None:
        # This imports all of scikit-learn first, so that its own modules keep their own classes.
        learners = [
            estimator
            for _, estimator in all_estimators()
            if estimator.__module__.split(".")[1] in LEARNING_PACKAGES
        ]
        ours = {
            name: getattr(import_module(f"fastml.{package}"), name)
            for name, package in (PACKAGE_OF | FUNCTIONS).items()
        }
        for learner in learners:
            for name in {"fit", "partial_fit"}.intersection(dir(learner)):
                if inspect.isfunction(inspect.getattr_static(learner, name)):
                    setattr(learner, name, self._their_fit(getattr(learner, name)))
        for path, patterns in SOLVERS.items():
            module = import_module(f"sklearn.{path}")
            for pattern in patterns:
                for name in fnmatch.filter(dir(module), pattern) or [pattern]:
                    setattr(module, name, self._their_solver(name, getattr(module, name)))
        for name, package in (PACKAGE_OF | FUNCTIONS).items():
            setattr(import_module(f"sklearn.{package}"), name, self._watched(ours[name]))

    def _watched(self, ours: Any) -> Any:
        """A function, or a class with its public methods. To construct one proves nothing."""
        if inspect.isfunction(ours):
            return self._our_call(ours)
        for name in dir(ours):
            method = inspect.getattr_static(ours, name)
            written_here = inspect.isfunction(method) and method.__module__.startswith("fastml.")
            if written_here and not name.startswith("_"):
                setattr(ours, name, self._our_call(method))
        return ours

    def _our_call(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            # A test of BayesianGaussianMixture is no test of the KMeans that starts it.
            self.seen.fastml_ran |= "scikit-learn" not in self._open
            return self._inside("fastml", function, arguments, options)

        return call

    def _their_fit(self, fit: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(fit)
        def call(estimator: Any, *arguments: Any, **options: Any) -> Any:
            name = type(estimator).__name__
            if "fastml" in self._open or type(estimator).__module__.startswith("fastml"):
                self.seen.breaches.append(f"fastml called the fit of scikit-learn's {name}")
            elif "scikit-learn" not in self._open:
                self.seen.others.add(name)
            return self._inside("scikit-learn", fit, (estimator, *arguments), options)

        return call

    def _their_solver(self, name: str, solver: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if "fastml" in self._open:
                self.seen.breaches.append(f"fastml called scikit-learn's {name}")
            return solver(*arguments, **options)

        return call

    def _inside(self, owner: str, function: Any, arguments: Any, options: Any) -> Any:
        self._open.append(owner)
        try:
            return function(*arguments, **options)
        finally:
            self._open.remove(owner)
