"""Perceptrons: epochs of Adam from one seed, so that all take the same steps."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import sklearn.neural_network
from sklearn.exceptions import ConvergenceWarning

from benchmarks.case import Case
from benchmarks.data import curved_response
from fastml.neural_network import MLPClassifier
from fastml.reference.mlp import train

EPOCHS, CLASSES = 3, 10


def deciles(d: int, dtype: type, n: int) -> tuple[np.ndarray, np.ndarray]:
    X, response = curved_response(n, d, dtype)
    return X, response.argsort().argsort() * CLASSES // n


def losses(estimator: Any, hidden: tuple[int, ...], problem: Any) -> list[float]:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator(hidden, max_iter=EPOCHS, random_state=0).fit(*problem).loss_curve_


def same_losses(problem: Any, found: list[float], expected: list[float]) -> None:
    """Training magnifies rounding, so float32 runs drift apart."""
    np.testing.assert_allclose(found, expected, rtol=2e-2 if problem[0].itemsize == 4 else 1e-6)


def case(d: int, hidden: tuple[int, ...], dtype: type, large_rows: int) -> Case:
    return Case(
        name=f"mlp-{'-'.join(map(str, (d, *hidden)))}-{dtype.__name__}",
        make=partial(deciles, d, dtype),
        rows=large_rows // 10,
        large_rows=large_rows,
        fastml=partial(losses, MLPClassifier, hidden),
        reference=lambda problem: train(*problem, hidden, EPOCHS, seed=0),
        sklearn=partial(losses, sklearn.neural_network.MLPClassifier, hidden),
        check=same_losses,
    )


CASES = [
    case(20, (100,), np.float64, 100_000),
    case(784, (100,), np.float32, 30_000),
    case(784, (100,), np.float64, 30_000),
    case(100, (512, 512), np.float32, 10_000),
    case(100, (512, 512), np.float64, 10_000),
]
