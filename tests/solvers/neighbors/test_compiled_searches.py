"""Each kernel that walks a tree takes seconds to compile, so a large fit needs only one."""

from unittest import mock

import pytest

import fastml
from fastml import _backend
from fastml.cluster import DBSCAN
from fastml.neighbors import NearestNeighbors
from tests.support.helpers import blobs


@pytest.mark.parametrize(
    ("run", "d", "kernel"),
    [
        (DBSCAN(0.2).fit, 2, "count_neighbours"),
        (DBSCAN(9).fit, 64, "count_pairs"),
        (lambda X: NearestNeighbors().fit(X).kneighbors(), 2, "find_nearest"),
    ],
)
def test_one_search_is_compiled(run, d, kernel, monkeypatch):
    spies = []

    def stand_in(name):
        spies.append(mock.Mock(wraps=_backend._cython_kernels(name, _backend.cython_level())))
        return spies[-1]

    monkeypatch.setattr(_backend, "numba_kernels", stand_in)
    monkeypatch.setattr(_backend, "SMALL_INPUT", 500)
    with fastml.config_context(backend="auto", n_threads=1):
        run(blobs(2000, d, 3, spread=0.1)[0])
    assert {name for spy in spies for name, *_ in spy.method_calls} == {kernel}
