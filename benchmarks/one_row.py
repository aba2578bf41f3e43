"""Time a prediction for one row beside scikit-learn: `python -m benchmarks.one_row [name ...]`.

Every class that `patch_sklearn` replaces is timed, if scikit-learn's can predict or transform.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags

from benchmarks.data import curved_response
from fastml._patch.listed import PACKAGE_OF

# Rows, columns, and the number of classes, clusters or components.
SIZES = {"small": (200, 8, 2), "large": (4000, 50, 8)}
DENSITY = 0.2  # of the sparse form
ROUNDS, ROUND_SECONDS = 5, 0.008


def forms(X: np.ndarray) -> dict[str, tuple[Any, Any]]:
    """The table and its first row, in each form of input."""
    import pandas as pd

    frame = pd.DataFrame(X).add_prefix("x")
    thin = sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < DENSITY))
    return {"array": (X, X[:1]), "frame": (frame, frame[:1]), "sparse": (thin, thin[:1])}


def estimator(library: str, name: str, k: int) -> Any:
    """Limits on the fit keep the run short, and leave the size of the model as it is."""
    model = getattr(import_module(f"{library}.{PACKAGE_OF[name]}"), name)()
    options = {"n_clusters": k, "n_components": k, "n_estimators": 5 * k, "random_state": 0}
    options |= {"bandwidth": 3.0, "max_iter": 10} if not name.startswith("SV") else {}
    return model.set_params(**{key: options[key] for key in options.keys() & model.get_params()})


def seconds(calls: list[Callable[[], Any]]) -> list[float]:
    """The median time of each call in its best round. They take turns, so both feel any drift."""
    best = [np.inf] * len(calls)
    for _ in range(ROUNDS):
        for place, call in enumerate(calls):
            marks = [time.perf_counter()]
            while len(marks) < 4 or marks[-1] - marks[0] < ROUND_SECONDS:
                call()
                marks.append(time.perf_counter())
            best[place] = min(best[place], np.median(np.diff(marks)))
    return best


def timings(name: str, size: str) -> Iterator[str]:
    """A cell of the table for each form of input."""
    n, d, k = SIZES[size]
    X, y = curved_response(n, d)
    models = [estimator(library, name, k) for library in ("sklearn", "fastml")]
    method = "predict" if hasattr(models[0], "predict") else "transform"
    if is_classifier(models[0]):
        y = y.argsort().argsort() * k // n
    for form, (table, row) in forms(X - X.min() if name in ("MultinomialNB", "NMF") else X).items():
        if form == "sparse" and not all(get_tags(each).input_tags.sparse for each in models):
            yield ""
            continue
        methods = [getattr(model.fit(table, y), method) for model in models]
        assert np.shape(methods[0](row)) == np.shape(methods[1](row))
        theirs, ours = seconds([lambda each=each, row=row: each(row) for each in methods])
        yield f"{theirs * 1e6:,.0f} / {ours * 1e6:,.0f}" + (" (slower)" if ours > theirs else "")


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("Microseconds for one row, scikit-learn / fastml.\n")
    print("| estimator | model | array | frame | sparse |\n|---|---|--:|--:|--:|")
    for name in names or PACKAGE_OF:
        if {"predict", "transform"} & set(dir(estimator("sklearn", name, 2))):
            for size in SIZES:
                print(f"| {name} | {size} | {' | '.join(timings(name, size))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
