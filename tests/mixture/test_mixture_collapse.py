"""The warning of a component on one value, and a floor that one huge value cannot inflate."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from fastml.mixture import GaussianMixture
from fastml.solvers.mixture.model import COVARIANCE_TYPES

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("error::UserWarning")]
each_type = pytest.mark.parametrize("kind", COVARIANCE_TYPES)


def three_clusters(rng):
    y = np.arange(600) % 3
    return rng.normal(size=(600, 2)) + np.array([[0, 0], [9, 0], [0, 9]])[y], y


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_column_of_few_values_is_named(rng, kind, unit):
    X = pd.DataFrame({"age": rng.normal(size=400), "dose": 10.0 * rng.integers(2, size=400)})
    with pytest.warns(UserWarning, match=r"one value of column 'dose' \([^)]*\)\. "):
        GaussianMixture(2, covariance_type=kind, random_state=0).fit((X * unit).assign(site=3))


@each_type
def test_counted_rows_of_an_array_are_named_by_number(kind):
    with pytest.warns(UserWarning, match="column 0"):
        GaussianMixture(2, covariance_type=kind, random_state=0).fit([[0], [1]], None, [90, 10])


@each_type
def test_no_warning_without_a_collapse_that_misleads(rng, kind):
    X, y = three_clusters(rng)
    model = GaussianMixture(3, covariance_type=kind, random_state=0)
    assert model.fit(X.round()).converged_  # rounded, and yet spread over several values
    assert model.fit(np.c_[X, np.ones(600)]).converged_
    assert model.set_params(reg_covar=1 / 12).fit(np.c_[X, y == 0]).converged_


@each_type
@pytest.mark.parametrize("start", ["kmeans", "k-means++"])
@pytest.mark.parametrize(("unit", "huge"), [(1e-4, 50), (1e-4, 999_999_999), (1, 1e20)])
def test_one_huge_value_leaves_the_other_clusters_alone(rng, kind, start, unit, huge):
    X, y = three_clusters(rng)
    X *= unit
    X[0, 0] = huge
    model = GaussianMixture(4, covariance_type=kind, init_params=start, n_init=3, random_state=0)
    assert adjusted_rand_score(y[1:], model.fit(X).predict(X[1:])) == 1
    assert model.score(X[1:]) + 2 * np.log(unit) == pytest.approx(-np.log(6 * np.pi) - 1, abs=0.1)


def test_the_floor_leaves_out_far_values_of_any_size_by_blocks_and_weights(rng):
    X, copies = rng.normal(0, 1e-3, (300, 1)), rng.integers(3, size=300)
    X[:2, 0], copies[:2] = (1e5, 1e12), 1
    model = GaussianMixture(3, covariance_type="diag", means_init=[[0], [1e5], [1e12]])
    floor = 1e-6 * X[2:].repeat(copies[2:]).var()
    for table in X, da.from_array(X, (70, 1)):
        assert_allclose(
            model.set_params(random_state=0).fit(table, None, copies).covariances_[1], floor
        )
