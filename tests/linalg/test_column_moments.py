import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastml._data.blocks import LocalBlocks
from fastml._linalg.column_moments import column_moments
from tests.support.helpers import EPOCH

pytestmark = [pytest.mark.bounds, pytest.mark.usefixtures("backend")]


def moments(X, weights=None):
    return column_moments(LocalBlocks(X, weights, work_per_value=10_000))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("d", [1, 8, 19])
def test_weights_equal_repeats(container, d, dtype, rng):
    X = (rng.standard_normal((1000, d)) * (rng.random((1000, d)) < 0.5)).astype(dtype)
    weights = rng.integers(3, size=1000) * (np.arange(1000) > 500)
    found, repeated = moments(container(X), weights), X.repeat(weights, 0).astype(float)
    assert found.weight == len(repeated)
    assert_allclose([found.mean, found.variance], [repeated.mean(0), repeated.var(0)], rtol=1e-10)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_offset_does_not_cancel(container, rng):
    noise = rng.integers(100, size=(5000, 1)) / 64
    found = moments(container(np.c_[EPOCH + noise, np.full(5000, 0.1)]))
    assert_allclose(found.variance, [noise.var(), 0], rtol=1e-7)


def test_overflow_is_refused():
    with pytest.raises(ValueError, match="overflow"):
        moments(np.array([[1e200], [-1e200]]))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_row_without_weight_may_hold_anything(container):
    found = moments(container([[1e300], [1.0], [3.0]]), [0, 1, 1])
    assert (found.mean, found.variance) == ([2], [1])
