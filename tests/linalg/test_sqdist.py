"""The rounding bound against exact arithmetic, and the origin."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml._linalg.sqdist import float64_bound, median_origin, rounding_bound


def by_products(a, b):
    """Return the squared distance by sums from left to right, in the rows' type."""
    return (a * a).cumsum()[-1] + (b * b).cumsum()[-1] - 2 * (a * b).cumsum()[-1]


@pytest.mark.parametrize("d", [1, 7, 3000])
def test_the_bound_holds_where_roundings_add_up(d, dtype, rng):
    """Equal columns round the same way at many steps of a sum."""
    bound, worst = rounding_bound(np.dtype(dtype).type, d + 1, d + 2), 0
    for x, y in rng.uniform(-2, 2, (200, 2)):
        found = by_products(np.full(d, x, dtype), np.full(d, y, dtype))
        error = abs(Fraction(float(found)) - d * (Fraction(x) - Fraction(y)) ** 2)
        worst = max(worst, error / (d * (x * x + y * y)))
    assert bound / 50 < worst <= bound


@pytest.mark.parametrize("d", [1, 7, 3000])
def test_products_and_differences_agree_within_the_float64_bound(d, rng):
    for a, b in rng.uniform(-2, 2, (200, 2, 1)).repeat(d, axis=2):
        gap = abs(by_products(a, b) - ((a - b) ** 2).cumsum()[-1])
        assert gap <= float64_bound(d) * (a @ a + b @ b)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 7])
def test_the_origin_is_the_upper_median(n, dtype, rng):
    sample = rng.standard_cauchy((n, 40)).astype(dtype)
    sample.flags.writeable = False
    assert_array_equal(median_origin(sample), np.quantile(sample, 0.5, axis=0, method="higher"))
