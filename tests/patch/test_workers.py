"""The patch follows work into other processes, and so does an unpatch."""

import pytest
from joblib import Parallel, delayed, parallel_config

from tests.patch.checks import ran


def fit_and_tell():
    """A function that any process can unpickle, and that tells whether fastml fitted."""

    def is_served(_=None):
        from sklearn.neighbors import NearestNeighbors

        rows = [[0.0], [1.0]]
        return not NearestNeighbors().fit(rows)._fit_X.flags.writeable

    return is_served


def test_joblibs_workers_follow_the_patch_and_the_unpatch():
    tasks = [delayed(fit_and_tell())()] * 4
    with Parallel(2) as workers:
        with ran() as calls:
            assert workers(tasks) == [True] * 4
        assert workers(tasks) == [False] * 4
    assert calls["NearestNeighbors.fit", None].calls == 4


def test_dasks_workers_follow_the_patch_and_the_unpatch():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **options) as client:
        with ran() as calls:
            with parallel_config("dask"):
                assert Parallel(2)([delayed(fit_and_tell())()]) == [True]
            assert client.submit(fit_and_tell(), 1).result()
        assert not client.submit(fit_and_tell(), 2).result()
    assert calls["NearestNeighbors.fit", None].calls == 2
