"""`KNNImputer` between the two libraries."""

import numpy as np
import pytest
import sklearn.impute
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from fastml._sklearn.counterparts import counterpart
from fastml.exceptions import UnsupportedOptionError
from fastml.impute import KNNImputer


def table():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((40, 5)) < 0.2, np.nan, rng.normal(size=(40, 5)))
    X[:, 1], X[:, 3] = np.nan, rng.normal(size=40)
    return X


@pytest.mark.parametrize("options", [{}, {"add_indicator": True, "missing_values": -1}])
def test_both_ways(options):
    pair, X = counterpart("KNNImputer"), np.nan_to_num(table(), nan=-1) if options else table()
    ours, theirs = (kind(**options).fit(X) for kind in (KNNImputer, sklearn.impute.KNNImputer))
    exported = pair.theirs(**pair.their_parameters(ours))
    imported = pair.ours(**pair.our_parameters(theirs))
    pair.export_state(ours, exported, whole=True)
    pair.import_state(theirs, imported, whole=True)
    assert_equal(vars(exported) | {"indicator_": 0}, vars(theirs) | {"indicator_": 0})
    if options:
        assert_equal(vars(exported.indicator_), vars(theirs.indicator_))
    for model in exported, imported:
        assert_allclose(model.transform(X), theirs.transform(X))
        assert_array_equal(model.get_feature_names_out(), theirs.get_feature_names_out())


def test_a_table_that_was_filled_in_place_is_refused():
    theirs = sklearn.impute.KNNImputer(copy=False)
    theirs.fit_transform(table())
    with pytest.raises(UnsupportedOptionError, match="copy=False"):
        counterpart("KNNImputer").import_state(theirs, KNNImputer(), whole=True)
