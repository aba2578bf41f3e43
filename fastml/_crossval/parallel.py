"""Run the many fits of a cross-validation side by side, on the pool's threads or through joblib.

fastml's estimators release the GIL, so threads serve them, with no process to start and no table to
send. Other estimators go to joblib, and so do thousands of short fits, which threads cannot hasten.
A backend that the user has chosen there gets everything.
"""

import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import joblib.parallel
import sklearn
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import Parallel, delayed

from fastml._base.estimator import Estimator
from fastml._runtime.config import patched
from fastml._runtime.pool import run_long_tasks
from fastml._runtime.seeds import with_own_generators
from fastml._runtime.threads import threads_of
from fastml._sklearn.counterparts import PLACES, counterpart
from fastml._sklearn.scorers import metric_functions
from fastml._typing import Matrix
from fastml.exceptions import UnsupportedOptionError

Result = TypeVar("Result")

LIBRARIES = {"builtins", "fastml", "numpy", "scipy", "sklearn"}
MIN_THREADED_VALUES = 1 << 13  # fits of smaller tables would mostly wait for the GIL
MAX_WORKER_VALUES = 1 << 16  # up to here, the Python around a quick fit takes longer than the fit
MIN_WORKER_FITS = 2000  # so many such fits take as long as worker processes need to start


class FitRunner(NamedTuple):
    """Runs calls that each fit models, and returns their results in order."""

    on_pool: bool
    n_jobs: int | None  # on the pool, the most calls at once; None is one for each thread
    pre_dispatch: int | str = "2*n_jobs"

    def __call__(
        self, calls: Iterable["partial[Result]"], report: Callable[[Result], None] | None = None
    ) -> list[Result]:
        """Return the results. Each is first given to `report`, in this process."""

        def reported(result: Result) -> Result:
            if report is not None:
                report(result)
            return result

        if self.on_pool:
            return _on_pool(list(calls), reported, self.n_jobs)
        streams = report and joblib.parallel.get_active_backend()[0].supports_return_generator
        form = "generator" if streams else "list"
        parallel = Parallel(self.n_jobs, pre_dispatch=self.pre_dispatch, return_as=form)
        return list(map(reported, parallel(delayed(call.func)(*call.args) for call in calls)))

    def inside_task(self) -> "FitRunner":
        """Return the runner for the calls that one of this runner's calls makes in turn."""
        return self if self.on_pool else FitRunner(True, 1)


def fit_runner(
    estimators: list[Any],
    scorer: Any,
    X: Matrix,
    n_jobs: Any,
    pre_dispatch: Any = "2*n_jobs",
    n_fits: int = 0,
) -> FitRunner:
    """Return the runner for about `n_fits` fits of these estimators on parts of X.

    With `n_jobs=None` the user has not asked for parallel calls. So their own code, and any that
    draws from NumPy's global generator, is then called from one thread.
    """
    parts = [part for estimator in estimators for part in parts_of(estimator)]
    backend = joblib.parallel.get_active_backend(prefer="threads")[0]
    if not (isinstance(backend, joblib.parallel.ThreadingBackend) and _runs_on_fastml(parts)):
        return FitRunner(False, n_jobs, pre_dispatch)
    n_values = math.prod(X.shape) if hasattr(X, "shape") else math.inf
    if n_jobs is None:
        is_safe = all(map(_is_thread_safe, [*parts, *metric_functions(scorer)]))
        return FitRunner(True, None if is_safe and n_values >= MIN_THREADED_VALUES else 1)
    are_many_and_short = n_fits >= MIN_WORKER_FITS and n_values <= MAX_WORKER_VALUES
    if (at_once := threads_of(n_jobs)) > 1 and (are_many_and_short or any(map(_reads_text, parts))):
        return FitRunner(False, n_jobs, pre_dispatch)
    return FitRunner(True, at_once)


def own_estimator(model: Any) -> Estimator | None:
    """Return fastml's estimator that does the work of `model`: itself, or one for the patch."""
    if isinstance(model, Estimator):
        return model
    name = type(model).__name__
    if name in patched and name in PLACES and type(model) is (pair := counterpart(name)).theirs:
        with suppress(UnsupportedOptionError):
            return cast(Estimator, pair.ours(**pair.our_parameters(model)))
    return None


def parts_of(estimator: Any) -> list[Any]:
    """Return the estimator, and the estimators, splitters and functions in it at any depth."""
    has_parameters = hasattr(estimator, "get_params") and not isinstance(estimator, type)
    parts = [
        estimator,
        *filter(_is_part, estimator.get_params().values() if has_parameters else ()),
    ]
    frozen = (part.estimator for part in parts if isinstance(part, FrozenEstimator))
    return parts + [inner for model in frozen for inner in parts_of(model)[1:]]


def _is_part(value: Any) -> bool:
    return callable(value) or hasattr(value, "fit") or hasattr(value, "get_n_splits")


def is_library_code(part: Any) -> bool:
    """Return whether an estimator or a function comes from fastml or a library under it."""
    module = getattr(part, "__module__", None) or type(part).__module__
    return module.partition(".")[0] in LIBRARIES


def _runs_on_fastml(parts: list[Any]) -> bool:
    """Return whether fastml runs some innermost estimators, and all of them that predict."""
    innermost = [
        part
        for part in parts
        if hasattr(part, "fit") and not any(hasattr(inner, "fit") for inner in parts_of(part)[1:])
    ]
    others = [part for part in innermost if own_estimator(part) is None]
    return len(others) < len(innermost) and not any(hasattr(part, "predict") for part in others)


def _reads_text(part: Any) -> bool:
    """Return whether this is a vectoriser, which holds the GIL for most of a fit's time."""
    return hasattr(part, "build_analyzer")


def _is_thread_safe(part: Any) -> bool:
    if getattr(part, "random_state", 0) is not None:
        return is_library_code(part)
    if hasattr(part, "get_n_splits"):
        return is_library_code(part) and not getattr(part, "shuffle", True)
    # Under the patch, scikit-learn still draws a search's candidates.
    has_own_generator = own_estimator(part) is not None and not hasattr(part, "param_distributions")
    return is_library_code(part) and has_own_generator


def _on_pool(
    calls: list["partial[Result]"], finish: Callable[[Result], Result], at_once: int | None
) -> list[Result]:
    """Run the calls on threads. The error is that of the first to fail, as if they took turns."""
    config = sklearn.get_config()  # of which each thread has its own
    seeded, errors = with_own_generators(calls), dict[int, Exception]()

    def run(number: int) -> Any:
        if any(failed < number for failed in list(errors)):
            return None
        try:
            with sklearn.config_context(**config):
                return finish(seeded[number]())
        except Exception as error:
            errors[number] = error

    # scikit-learn changes the filters for a moment, and two threads can restore each other's.
    with warnings.catch_warnings():
        results = run_long_tasks(run, range(len(calls)), at_once=at_once)
    if errors:
        raise errors.pop(min(errors))
    return results
