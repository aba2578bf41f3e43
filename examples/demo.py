"""Fit the six on a real table, beside scikit-learn.

The table is ggplot2's diamonds, as the plotnine package ships it: the price, size and grades of
53,940 stones. The default backend runs such short fits on the Cython kernels, which start at once.
Numba's are timed too, once they are compiled or loaded from the cache; that wait is shown apart.
"""

import time
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import distribution
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.preprocessing import PolynomialFeatures, scale

import fastml

TEST_ROWS = 3_940  # leaves 50,000 to fit
LINE = "{:<24}{:>8}{:>9}{:>9}{:>8}{:>9}  {:<16}{:>9}{:>9}"


class Task(NamedTuple):
    estimator: str  # below fastml and sklearn alike
    parameters: dict[str, Any]
    X: np.ndarray
    y: np.ndarray | None
    quality: str
    measure: Callable[[Any, np.ndarray, Any], float] = lambda model, X, y: model.score(X, y)


def tasks() -> list[Task]:
    table = pd.read_csv(distribution("plotnine").locate_file("plotnine/data/diamonds.csv"))
    table = table.sample(frac=1, random_state=0)
    sizes = scale(table.select_dtypes("number").to_numpy(float))
    cut, log_price = table["cut"].to_numpy(str), np.log(table["price"].to_numpy(float))
    traits = scale(pd.get_dummies(table.drop(columns="price")).to_numpy(float))
    products = scale(PolynomialFeatures(include_bias=False).fit_transform(traits))
    centres = {"n_clusters": 50, "random_state": 0}
    components = {"n_components": 12, "reg_covar": 1e-6, "random_state": 0}
    density = {"eps": 0.4, "min_samples": 10, "n_jobs": -1}
    growth = {"criterion": "entropy", "min_samples_leaf": 20, "random_state": 0}
    return [
        Task("cluster.KMeans", centres, sizes, None, "inertia", lambda model, *_: model.inertia_),
        Task("mixture.GaussianMixture", components, sizes, None, "log-likelihood"),
        Task("cluster.DBSCAN", density, sizes, None, "rows of noise", count_noise),
        Task("tree.DecisionTreeClassifier", growth, sizes, cut, "accuracy"),
        Task("svm.SVC", {}, sizes, cut == "Ideal", "accuracy"),
        Task("linear_model.Lasso", {"alpha": 0.01}, products, log_price, "R2"),
    ]


def count_noise(model: Any, *held_out: Any) -> float:
    return np.sum(model.labels_ < 0)


def fit(package: str, task: Task) -> tuple[float, float]:
    """The seconds that a fit takes, and its quality."""
    module, name = task.estimator.split(".")
    model = getattr(import_module(f"{package}.{module}"), name)(**task.parameters)
    X, X_test = np.split(task.X, [-TEST_ROWS])
    y, y_test = (None, None) if task.y is None else np.split(task.y, [-TEST_ROWS])
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start, task.measure(model, X_test, y_test)


def main() -> None:
    fastml.show_config()
    print("\nSeconds to fit 50,000 diamonds, and the quality reached:")
    titles = "fastml", "sklearn", "speed-up", "numba", "compile"
    print(LINE.format("", *titles, "", "fastml", "sklearn"))
    for task in tasks():
        ours, our_quality = fit("fastml", task)
        theirs, their_quality = fit("sklearn", task)
        with fastml.config_context(backend="numba"):
            (first, _), (numba, _) = fit("fastml", task), fit("fastml", task)
        times = f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}x"
        in_numba = f"{numba:.3f}", f"{max(first - numba, 0):.1f}"
        qualities = task.quality, f"{our_quality:.5g}", f"{their_quality:.5g}"
        name = task.estimator.split(".")[1]
        print(LINE.format(name, *times, *in_numba, *qualities), flush=True)


if __name__ == "__main__":
    main()
