"""Features of signals and of text, and the scaling of rows. scikit-learn has no signal features."""

from typing import Any

import numpy as np
import sklearn.feature_extraction.text
import sklearn.preprocessing
from scipy import stats

from benchmarks.case import Case
from fastml.feature_extraction.signal import SignalFeatures
from fastml.feature_extraction.text import CountVectorizer
from fastml.preprocessing import RowStandardizer
from fastml.reference.signal import window_features

RATE, SIZE = 50, 200
BANDS = np.array([(0.3, 3.1), (3.1, 8.1), (8.1, 25)])
WORDS, DOCUMENT_WORDS = 30_000, 150


def strides(n: int) -> np.ndarray:
    """Windows of a noisy tone on top of gravity."""
    rng = np.random.default_rng(0)
    phases = 2 * np.pi * rng.uniform(1, 4, (n, 1)) * np.arange(SIZE) / RATE
    return 9.81 + np.sin(phases) + rng.normal(0, 0.5, (n, SIZE))


def window_by_window(windows: np.ndarray) -> np.ndarray:
    return np.array([window_features(window, RATE, BANDS) for window in windows])


def documents(n: int) -> list[str]:
    """Made-up words with frequencies by Zipf's law."""
    rng = np.random.default_rng(0)
    words = np.array([f"w{number:x}" for number in range(WORDS)], object)
    return [" ".join(text) for text in words[rng.zipf(1.2, (n, DOCUMENT_WORDS)) % WORDS]]


def sklearn_counts(texts: list[str]) -> Any:
    return sklearn.feature_extraction.text.CountVectorizer().fit_transform(texts)


def same_values(X: np.ndarray, found: np.ndarray, expected: np.ndarray) -> None:
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def same_counts(texts: list[str], found: Any, expected: Any) -> None:
    assert (found != expected).nnz == 0


CASES = [
    Case(
        name="features-signal",
        make=strides,
        rows=1_000,
        large_rows=10_000,
        fastml=SignalFeatures(sampling_rate=RATE, bands=BANDS).fit_transform,
        reference=window_by_window,
        sklearn=None,
        check=same_values,
        backends=("numba",),
    ),
    Case(
        name="features-rows",
        make=strides,
        rows=5_000,
        large_rows=100_000,
        fastml=RowStandardizer().fit_transform,
        reference=lambda X: stats.zscore(X, axis=1),
        sklearn=lambda X: sklearn.preprocessing.scale(X, axis=1),
        check=same_values,
        backends=("numba",),
    ),
    Case(
        name="features-text",
        make=documents,
        rows=1_000,
        large_rows=10_000,
        fastml=CountVectorizer().fit_transform,
        reference=sklearn_counts,
        sklearn=sklearn_counts,
        check=same_counts,
        backends=("numba",),
    ),
]
