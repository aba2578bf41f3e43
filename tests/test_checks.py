import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml import _checks


@pytest.mark.parametrize(
    ("ends", "allowed"), [("[]", {0, 1}), ("[)", {0}), ("(]", {1}), ("()", set())]
)
def test_the_ends_of_an_interval(ends, allowed):
    for value in -0.1, 0, 1, 1.1, np.nan, True, "0.5":
        if value in allowed and value is not True:
            assert _checks.real("x", value, 0, 1, ends=ends) == value
        else:
            with pytest.raises(ValueError, match="x must be a number"):
                _checks.real("x", value, 0, 1, ends=ends)


def test_a_table_that_is_in_order_is_not_copied(dtype):
    X = np.ones((4, 3), dtype)
    assert np.shares_memory(_checks.matrix("X", X), X)
    assert np.shares_memory(_checks.matrix("X", X.T, any_order=True), X)


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_last_value_of_a_long_array_is_scanned(value, name):
    with pytest.raises(ValueError, match=name):
        _checks.finite("X", np.r_[np.zeros(2 * _checks.SCAN_VALUES), value])


def test_duplicate_entries_are_summed_in_a_copy():
    X = sparse.csr_array(([1.0, 2, 4], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert_array_equal(_checks.compressed("X", X).data, [2, 5])
    assert_array_equal(X.indices, [1, 0, 1])


@pytest.mark.parametrize(("field", "value"), [("indices", 3), ("indices", -1), ("indptr", 9)])
def test_a_damaged_sparse_matrix_is_refused(field, value):
    X = sparse.csr_array(np.eye(3))
    getattr(X, field)[1] = value
    with pytest.raises(ValueError, match="damaged"):
        _checks.compressed("X", X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "Negative"), ([0, 0], "non-zero"), ([1], "shape"), ([1, np.nan], "NaN")],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        _checks.sample_weight(weights, 2)


@pytest.mark.parametrize("by", ["row", "column"])
def test_a_damaged_block_matrix_is_refused(by):
    X = sparse.bsr_array((np.ones((1, 2, 2)), [7], [0, 1]), shape=(2, 4))
    with pytest.raises(ValueError, match="damaged"):
        _checks.compressed("X", X, by)


@pytest.mark.parametrize("kind", ["f4", "f8", ">f8", "i2", "?", "O"])
@pytest.mark.parametrize("any_order", [False, True])
def test_a_table_is_converted_piece_by_piece(kind, any_order, monkeypatch):
    monkeypatch.setattr(_checks, "SCAN_VALUES", 100)
    whole = np.arange(70 * 50).reshape(70, 50).astype(kind)
    for X in whole, whole.T, whole[::-2, ::3]:
        found = _checks.matrix("X", X, any_order=any_order)
        assert_array_equal(found, X)
        assert found.dtype == (np.float32 if kind == "f4" else np.float64)
        assert found.flags["F" if any_order and X.flags.f_contiguous else "C"]
