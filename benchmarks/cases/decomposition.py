"""PCA on tables of each shape, and NMF, both with the defaults of either library."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import sklearn.decomposition
from sklearn.exceptions import ConvergenceWarning

import fastml.decomposition
from benchmarks.case import Case
from benchmarks.words import word_counts

SAME_LOSS = 1e-3  # NMF's local minima differ by about so much


def falling(d: int, dtype: type, n: int) -> Any:
    """Rows whose variances fall as a power law does, down to a floor of noise."""
    rng, rank = np.random.default_rng(0), min(n, d, 200)
    factors = rng.standard_normal((n, rank), dtype) / np.arange(1, rank + 1, dtype=dtype) ** 0.7
    return factors @ rng.standard_normal((rank, d), dtype) + rng.random((n, d), dtype)


def parts(d: int, dtype: type, n: int) -> Any:
    """Sums of 40 overlapping parts and of noise, scaled to at most one."""
    rng = np.random.default_rng(0)
    weights = rng.gamma(0.4, size=(n, 40)) / np.arange(1, 41) ** 0.5
    X = weights @ rng.gamma(0.4, size=(40, d)) + rng.random((n, d))
    return (X / X.max()).astype(dtype)


def words(n: int) -> Any:
    X = word_counts(n)[0]
    return X / X.max()


def variances(k: int | None, library: Any, X: Any) -> Any:
    return library.PCA(k, random_state=0).fit(X).explained_variance_


def no_less_variance(X: Any, found: Any, expected: Any) -> None:
    """scikit-learn's randomised route falls short of the true variances by some per cent."""
    rounding = 1e3 * np.finfo(X.dtype).eps * expected[0]
    np.testing.assert_allclose(found, expected, rtol=0.1, atol=rounding)
    np.testing.assert_array_less(expected, found + rounding)


def loss(k: int, library: Any, X: Any) -> float:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return library.NMF(k, random_state=0).fit(X).reconstruction_err_


def no_more_loss(X: Any, found: float, expected: float) -> None:
    np.testing.assert_array_less(found, expected * (1 + SAME_LOSS))


def case(name: str, make: Any, rows: int, large_rows: int, k: int | None) -> Case:
    run, check = (loss, no_more_loss) if name.startswith("nmf") else (variances, no_less_variance)
    theirs = partial(run, k, sklearn.decomposition)
    ours = partial(run, k, fastml.decomposition)
    name = f"{name}-{'all' if k is None else f'k{k}'}"
    return Case(name, make, rows, large_rows, ours, theirs, theirs, check)


CASES = [
    case("pca-tall-d50", partial(falling, 50, np.float64), 20_000, 1_000_000, None),
    case("pca-tall-d784-float32", partial(falling, 784, np.float32), 8_000, 70_000, 50),
    case("pca-square-d2000", partial(falling, 2000, np.float64), 200, 2_000, None),
    case("pca-square-d5000", partial(falling, 5000, np.float64), 600, 5_000, 10),
    case("pca-wide-d20000", partial(falling, 20_000, np.float64), 50, 500, None),
    case("pca-wide-d20000", partial(falling, 20_000, np.float64), 100, 1_000, 10),
    case("pca-sparse", words, 2_000, 50_000, 20),
    case("nmf-d500-float64", partial(parts, 500, np.float64), 1_000, 10_000, 20),
    case("nmf-d500-float32", partial(parts, 500, np.float32), 1_000, 10_000, 20),
    case("nmf-sparse", words, 1_000, 15_000, 10),
]
