import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastml import _checks
from fastml._linalg import matmul as products
from fastml._linalg.matmul import product, sparse_product, squared_residuals
from tests.support.helpers import EPOCH

pytestmark = [pytest.mark.bounds, pytest.mark.usefixtures("backend")]


@pytest.fixture(autouse=True)
def by_kernel(monkeypatch):
    monkeypatch.setattr(products, "choose_route", lambda *_: "kernel")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(1, 1, 1), (5, 1, 17), (1, 7, 30), (70, 1100, 53), (1027, 67, 9), (64, 512, 8)],
)
def test_a_dense_product_of_any_shape_and_order(n, d, k, order, dtype, rng):
    A = rng.random((n + 2, d + 3)).astype(dtype, order=order)[1:-1, 2:-1]
    B, rows, columns = rng.random((d, k)).astype(dtype), rng.random(n), rng.random(d)
    tolerance = 1e3 * np.finfo(dtype).eps
    assert_allclose(product(A, B), A @ B, rtol=tolerance)
    expected = (A - rows[:, None] - columns) @ B
    assert_allclose(product(A, B, rows, columns), expected, rtol=tolerance, atol=tolerance)


def test_an_origin_is_subtracted_before_anything_is_rounded(rng):
    A, B = rng.integers(9, size=(40, 21)).astype(float), rng.standard_normal((21, 5))
    assert_allclose(product(A + EPOCH, B, column_origin=np.full(21, EPOCH)), A @ B, atol=1e-13)


@pytest.mark.parametrize("k", [1, 9, 20, 70])
def test_a_sparse_product_and_its_residuals(k, rng):
    X = sparse.random_array((90, 31), density=0.05, format="csr", rng=rng)
    rows, B, origin = _checks.compressed("X", X), rng.random((31, k)), rng.random(31)
    left = sparse_product(rows.lines(slice(7, 90)), B)
    assert_allclose(left, X[7:] @ B)
    expected = ((X[7:].toarray() - origin - left @ B.T) ** 2).sum(1)
    assert_allclose(squared_residuals(rows.lines(slice(7, 90)), origin, left, B.T), expected)
