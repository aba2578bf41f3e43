"""The public silhouettes, against scikit-learn's."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from scipy import sparse
from scipy.spatial.distance import cdist

from fastml.metrics import silhouette_samples, silhouette_score
from tests.support.helpers import blobs
from tests.support.interrupts import ended_by_ctrl_c

X, LABELS = blobs(200, 3, 4)


@pytest.mark.parametrize("size", [None, 50])
@pytest.mark.parametrize(
    ("given", "options"),
    [
        (X, {}),
        (sparse.csc_array(X), {"metric": "cosine", "n_jobs": 2}),
        (X, {"metric": "minkowski", "p": 1.5}),
        (cdist(X, X), {"metric": "precomputed"}),
        (sparse.csr_array(cdist(X, X)), {"metric": "precomputed"}),
    ],
)
def test_the_score_is_scikit_learns(backend, given, options, size):
    options = dict(options, sample_size=size, random_state=3)
    expected = sklearn.metrics.silhouette_score(given, LABELS, **options)
    assert silhouette_score(given, LABELS, **options) == pytest.approx(expected, abs=1e-12)


def test_a_dict_of_labellings_of_any_type(backend):
    labellings = {"text": pd.Series(LABELS).map("abcd".__getitem__), 2: list(X[:, 0] > X[0, 0])}
    samples = silhouette_samples(pd.DataFrame(X), labellings)
    assert silhouette_score(X, labellings) == {key: row.mean() for key, row in samples.items()}
    for key, labels in labellings.items():
        np.testing.assert_allclose(samples[key], sklearn.metrics.silhouette_samples(X, labels))


@pytest.mark.parametrize(
    ("given", "labels", "options", "message"),
    [
        (X, np.zeros(200), {}, "Number of labels is 1"),
        (X, np.arange(200), {}, "Number of labels is 200"),
        (X, {}, {}, "at least one"),
        (X, {"k": LABELS[1:]}, {}, r"labels\['k'\] must have 200"),
        (X, np.where(LABELS, LABELS, np.nan), {}, "missing"),
        (pd.DataFrame({"age": [1, np.nan, 3]}), [0, 0, 1], {}, "'age'"),
        (cdist(X, X) + 1, LABELS, {"metric": "precomputed"}, "diagonal"),
        (abs(X), LABELS, {"metric": "precomputed", "sample_size": 3}, "square"),
        (X, LABELS, {"V": 3}, "takes no"),
    ],
)
def test_bad_input_is_refused(given, labels, options, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(given, labels, **options)


def test_memory_is_linear_with_very_many_clusters(backend, rng):
    rows = rng.normal(size=(12_000, 2))
    silhouette_score(X, LABELS)
    tracemalloc.start()
    silhouette_score(rows, np.arange(12_000) // 2, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_ctrl_c(backend, rng):
    rows = rng.normal(size=(200_000, 4))
    silhouette_score(X, LABELS)
    with ended_by_ctrl_c(0.2):
        silhouette_score(rows, rows[:, 0] > 0)
