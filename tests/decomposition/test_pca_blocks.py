"""PCA on memory maps and Dask arrays."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml.decomposition import NMF, PCA
from fastml.exceptions import UnsupportedOptionError
from tests.data.test_memory_maps import peak_memory
from tests.support.helpers import EPOCH
from tests.support.out_of_core import mapped, pickling_scheduler


def table(n, d):
    rng = np.random.default_rng(0)
    return (300 * rng.standard_normal((n, d)) / np.arange(1, d + 1)).round()


def assert_same_fit(found, expected):
    assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-6)
    assert_allclose(found.components_, expected.components_, atol=1e-6)
    assert found.noise_variance_ == pytest.approx(expected.noise_variance_)


@pytest.mark.parametrize(("kind", "order"), [("f8", "C"), ("f4", "F"), ("i2", "C")])
@pytest.mark.parametrize("shape", [(3000, 12), (20, 300)])
def test_a_map_gives_the_fit_of_memory(shape, kind, order, tmp_path):
    X = table(*shape).astype(kind, order)
    found, expected = PCA(5).fit(mapped(X, tmp_path)), PCA(5).fit(X)
    assert_same_fit(found, expected)
    assert_allclose(found.transform(mapped(X, tmp_path)), expected.transform(X), atol=1e-3)


def test_a_fit_in_place_needs_no_more_memory_for_more_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("fastml._data.blocks.MAX_VALUES", 1 << 16)
    X = table(200_000, 20).astype(np.int16)
    X[:, 0] = X[:, 1] + X[:, 2]  # so that the rows are measured again
    PCA().fit(mapped(X[:50_000], tmp_path))  # compiles
    small, large = (peak_memory(PCA().fit, mapped(part, tmp_path)) for part in (X[:50_000], X))
    assert large < 1.2 * small < X.nbytes


@pytest.mark.parametrize(("shape", "wanted"), [((900, 12), None), ((900, 12), 0.9), ((20, 60), 4)])
def test_a_dask_array_gives_the_fit_of_memory(shape, wanted):
    X = table(*shape)
    X[:, 0] = X[:, 1] + X[:, 2] + 2.0**-20 * X[:, 0]
    lazy = da.from_array(X + EPOCH, ((1, 0, 7, len(X) - 8), -1))
    with dask.config.set(scheduler=pickling_scheduler):
        found, expected = PCA(wanted).fit(lazy), PCA(wanted).fit(X)
        assert_same_fit(found, expected)
        scores = found.transform(lazy)
        rows = found.inverse_transform(scores)
        assert isinstance(scores, da.Array)
        assert isinstance(rows, da.Array)
        assert_allclose(scores.compute(), expected.transform(X), atol=1e-5)
        assert_allclose(rows.compute(), found.inverse_transform(scores.compute()))
        assert found.score(lazy) == pytest.approx(found.score(X + EPOCH))


def test_few_components_of_many_columns_are_iterated_on_dask(monkeypatch):
    monkeypatch.setattr("fastml._linalg.svd.choose_route", lambda *_: "lanczos")
    # At this cost, the iteration never changes from the rows to their Gram matrix.
    monkeypatch.setattr("fastml._linalg.operators.DenseOperator.gram_cost", lambda _: 1e12)
    monkeypatch.setattr("fastml._linalg.operators.DenseOperator.gram", None)
    X = table(400, 200)
    with dask.config.set(scheduler=pickling_scheduler):
        assert_same_fit(PCA(3).fit(da.from_array(X, (200, -1))), PCA(3).fit(X))


def test_nmf_refuses_a_dask_array():
    with pytest.raises((TypeError, UnsupportedOptionError), match="Dask"):
        NMF(2).fit(da.ones((9, 3)))
