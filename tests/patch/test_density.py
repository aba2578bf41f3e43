"""HDBSCAN and silhouettes under the patch."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN
from sklearn.metrics import silhouette_samples, silhouette_score

from tests.patch.checks import assert_close, check_same, ran, reasons
from tests.support.helpers import blobs

X, LABELS = blobs(150, 2, 4, spread=6)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (X, {}),
        (pd.DataFrame(X, columns=["a", "b"]), {"store_centers": "both", "alpha": 1.5}),
        (np.vstack([X, [[np.nan, 0], [1, np.inf]]]), {"copy": True}),
        (sparse.csr_array(X), {"metric": "manhattan", "copy": False}),
        (cdist(X, X), {"metric": "precomputed", "copy": True}),
    ],
)
def test_hdbscan_is_served(rows, options):
    model = check_same(HDBSCAN(10, min_samples=1, **options), rows)
    assert model.dbscan_clustering(1.0).max() > 0


@pytest.mark.parametrize("options", [{"alpha": 2, "algorithm": "brute"}, {"metric": "canberra"}])
def test_hdbscan_is_left_to_scikit_learn(options):
    with ran() as calls:
        HDBSCAN(copy=True, **options).fit(X)
    assert None not in reasons(calls, "HDBSCAN.fit")


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine", "n_jobs": 2}, {"metric": "l1"}, {"metric": "minkowski", "p": 3}],
)
def test_silhouettes_are_served(dtype, options):
    rows = X.astype(dtype)
    expected = silhouette_samples(rows, LABELS, **options)
    with ran() as calls:
        assert_close(silhouette_samples(rows, LABELS, **options), expected, "samples", 1e-3)
        assert silhouette_score(rows, LABELS, **options) == pytest.approx(expected.mean(), 1e-4)
    assert reasons(calls, "silhouette_samples") == {None}
