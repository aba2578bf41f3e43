"""The one pass for moments, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import _checks
from fastml._linalg.moments import merged, moments_of, row_totals
from tests.support.helpers import EPOCH

pytestmark = [pytest.mark.bounds, pytest.mark.usefixtures("backend")]
FORMS = {"dense": np.asarray, "sparse": lambda X: _checks.compressed("X", sparse.csr_array(X))}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@every_form
@pytest.mark.parametrize("d", [1, 19, 259])
def test_totals_with_weights_classes_and_a_target(form, d, rng):
    X = rng.standard_normal((200, d)) * (rng.random((200, d)) < 0.6)
    labels, weights, target = rng.integers(3, size=200), rng.random(200), rng.standard_normal(200)
    origins = rng.standard_normal((4, d))
    offsets, members = X - origins[labels], (labels == np.arange(4)[:, None]) * weights
    expected = members @ np.array([offsets, offsets**2, offsets * target[:, None]])
    found = row_totals(form(X), labels, weights, target, origins)
    assert_allclose(found, expected, atol=1e-12)


@every_form
def test_merged_moments_are_those_of_all_rows(form, rng):
    """Fractional weights must leave a full sparse column no implicit zeros by their rounding."""
    noise = rng.integers(100, size=300) / 64
    X = np.c_[EPOCH + noise, np.full(300, 0.1), noise * (noise > 1)]
    labels = rng.integers(3, size=300)
    weights = rng.random(300) * (labels < 2)

    def part(rows):
        class_weights = np.bincount(labels[rows], weights[rows], 3)
        return moments_of(form(X[rows]), labels[rows], weights[rows], class_weights)

    found = merged(part(slice(100)), part(slice(100, None)))
    for c in range(2):
        own, shifted = weights * (labels == c), X - X[0]
        mean = np.average(shifted, 0, own)
        assert_allclose(found.means[c], X[0] + mean, rtol=1e-13)
        assert_allclose(found.variances[c], np.average((shifted - mean) ** 2, 0, own), rtol=1e-6)
    assert_array_equal([found.means[2], found.variances[2]], 0)
