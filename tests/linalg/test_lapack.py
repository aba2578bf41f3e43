"""Matrices whose work space LAPACK cannot count in 32 bits. None is ever allocated."""

import re
from pathlib import Path

import numpy as np
import pytest

import fastml
from fastml._linalg import lapack
from fastml.decomposition import PCA
from fastml.exceptions import UnsupportedOptionError

CASES = [("svd", (26_800, 26_800)), ("svd", (23_200, 70_000)), ("eigh", (32_800, 32_800))]


@pytest.mark.parametrize(("name", "shape"), CASES)
def test_they_go_to_a_lapack_of_64_bits_or_are_refused(monkeypatch, name, shape):
    factorise, matrix = getattr(lapack, name), np.broadcast_to(0.0, shape)
    monkeypatch.setattr(np.linalg, name, lambda given, *_, **__: given.shape)
    monkeypatch.setattr(np.testing, "HAS_LAPACK64", True)
    assert factorise(matrix) == shape
    monkeypatch.setattr(np.testing, "HAS_LAPACK64", False)
    assert factorise(matrix[:23_000, :23_000]) == (23_000, 23_000)
    with pytest.raises(UnsupportedOptionError, match=f"{shape[0]:,} x {shape[1]:,}.*64-bit"):
        factorise(matrix)


def test_pca_refuses_before_it_sums_its_matrix(monkeypatch, rng):
    monkeypatch.setattr(np.testing, "HAS_LAPACK64", False)
    monkeypatch.setattr(lapack, "MAX_32_BIT", 100)
    monkeypatch.delattr("fastml._linalg.svd.Scatter.matrix")
    with pytest.raises(UnsupportedOptionError, match="10 x 10"):
        PCA().fit(rng.random((50, 10)))


def test_no_solver_asks_scipy_for_such_a_work_space():
    calls = r"(?<!np\.)linalg\.(svd|pinv|null_space|orth|polar)\(|\"(evd|gvd)\"|(gesdd|syevd)\("
    sources = Path(fastml.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(calls, path.read_text())] == []
