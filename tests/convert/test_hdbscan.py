import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist

import fastml
from fastml.cluster import HDBSCAN
from fastml.exceptions import UnsupportedOptionError
from tests.support.helpers import blobs

X = blobs(150, 2, 4, spread=6)[0]


@pytest.mark.parametrize(
    ("rows", "new", "options"),
    [
        (X, 1.5 * X, {"store_centers": "both"}),
        (
            np.vstack([[[np.nan, 0]], X, [[1, np.inf]]]),
            1.5 * X,
            {"cluster_selection_method": "leaf"},
        ),
        (cdist(X, X), cdist(1.5 * X, X), {"metric": "precomputed"}),
    ],
)
def test_both_ways(rows, new, options):
    ours = HDBSCAN(10, 1, **options).fit(rows)
    theirs = sklearn.cluster.HDBSCAN(10, 1, copy=True, **options).fit(rows)
    exported, imported = fastml.to_sklearn(ours), fastml.from_sklearn(theirs)
    assert vars(exported).keys() == vars(theirs).keys()
    np.testing.assert_array_equal(exported.dbscan_clustering(1.0), theirs.dbscan_clustering(1.0))
    np.testing.assert_array_equal(imported.dbscan_clustering(1.0), ours.dbscan_clustering(1.0))
    np.testing.assert_array_equal(imported.predict(new), ours.predict(new))


def test_parameters_that_changed_after_the_fit_are_refused():
    theirs = sklearn.cluster.HDBSCAN(copy=True).fit(X).set_params(min_cluster_size=100)
    with pytest.raises(UnsupportedOptionError, match="Fit it again"):
        fastml.from_sklearn(theirs)
