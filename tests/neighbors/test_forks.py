"""A child that is forked while another thread holds a lock must not wait for that thread."""

import os
import signal
import threading

import numpy as np
import pytest

from fastml._runtime.locks import cached_property
from fastml.cluster import DBSCAN
from fastml.neighbors import NearestNeighbors
from fastml.solvers.neighbors import index as neighbors

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


class Gate:
    """Holds the first thread that passes, until a forked child has made the same call."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def before(self, function):
        def gated(*arguments):
            if not self.reached.is_set():
                self.reached.set()
                self.opened.wait(60)
            return function(*arguments)

        return gated

    def child_can(self, call):
        thread = threading.Thread(target=call)
        thread.start()
        try:
            assert self.reached.wait(60)
            if not (child := os.fork()):
                status = 1
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(60)
                    call()
                    status = 0
                finally:
                    os._exit(status)
            return os.waitpid(child, 0)[1] == 0
        finally:
            self.opened.set()
            thread.join()


def test_while_the_tree_is_built(monkeypatch, rng):
    X, gate = rng.random((5000, 16)), Gate()
    model = NearestNeighbors().fit(X)
    monkeypatch.setattr(neighbors, "index_tree", gate.before(neighbors.index_tree))
    assert gate.child_can(lambda: model.kneighbors(X))


def test_while_dbscan_builds_its_index(monkeypatch, rng):
    X, gate = rng.random((500, 2)), Gate()
    model = DBSCAN().fit(X)
    monkeypatch.setattr(DBSCAN, "_build_index", gate.before(DBSCAN._build_index))
    assert gate.child_can(lambda: model.predict(X))


def test_while_the_users_metric_is_called(rng):
    X, gate = rng.random((5, 2)), Gate()
    model = NearestNeighbors(n_neighbors=2, metric=gate.before(lambda a, b: abs(a - b).sum())).fit(
        X
    )
    assert gate.child_can(lambda: model.kneighbors(X[:1]))


def test_while_a_lazy_attribute_is_computed():
    gate = Gate()

    class Holder:
        @cached_property
        def value(self):
            return gate.before(np.ones)(1)

    assert gate.child_can(lambda: Holder().value)
    holder = Holder()
    assert holder.value is holder.value
