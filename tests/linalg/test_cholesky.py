import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml._linalg import cholesky

pytestmark = [pytest.mark.bounds, pytest.mark.usefixtures("backend")]


def covariance(rng, d):
    rows = rng.normal(size=(2 * d + 3, d))
    return rows.T @ rows


@pytest.mark.parametrize("d", [1, 2, 5, 32, 33, 67, 166])
def test_both_routes_give_the_factor_and_its_inverse_with_the_same_bits(d, monkeypatch, rng):
    matrices, found = np.array([covariance(rng, d) for _ in range(2)]), []
    for route in "serial", "parallel":
        monkeypatch.setattr(cholesky, "choose_route", lambda _, route=route: route)
        uppers, inverses = matrices.copy(), np.full(matrices.shape, np.nan)
        cholesky.factorise_and_invert(uppers, inverses)
        found.append((np.triu(uppers), inverses))
    assert_array_equal(*found)
    lower = np.linalg.cholesky(matrices)
    assert_allclose(found[0][0], lower.mT, atol=1e-12)
    assert_allclose(found[0][1], np.linalg.inv(lower), atol=1e-12)


@pytest.mark.parametrize("dependent", [1, 6, 39])
def test_a_dependent_variable_is_left_out(dependent, rng):
    rows = rng.normal(size=(90, 40))
    rows[:, dependent] = 3 * rows[:, 0]
    matrix = rows.T @ rows
    upper = matrix.copy()
    assert not cholesky.factorise(upper, 1e-12 * matrix.diagonal())
    assert not np.triu(upper)[dependent].any()
    others = np.ix_(*[np.arange(40) != dependent] * 2)
    assert_allclose(np.triu(upper)[others], np.linalg.cholesky(matrix[others]).T, atol=1e-12)


@pytest.mark.parametrize("corner", [-1.0, 0.0, np.nan])
def test_a_matrix_that_is_not_positive_definite_is_reported(corner):
    matrix, inverse = np.diag([1.0, corner, 4.0]), np.empty((1, 3, 3))
    assert not cholesky.factorise(matrix.copy())
    cholesky.factorise_and_invert(matrix[None], inverse)
    assert not np.isfinite(inverse).all()


def test_the_upper_triangle_of_chosen_rows_and_columns(rng):
    matrix, rows, columns = rng.random((9, 12)), rng.permutation(9)[:7], rng.permutation(12)[:7]
    expected = np.triu(matrix[rows][:, columns])
    assert_array_equal(cholesky.upper_triangle(matrix, rows, columns), expected)
