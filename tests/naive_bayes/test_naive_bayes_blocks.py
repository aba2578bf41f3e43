"""Naive Bayes on memory maps and Dask arrays."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from tests.data.test_memory_maps import peak_memory
from tests.support.helpers import blobs
from tests.support.out_of_core import mapped, pickling_scheduler

each_kind = pytest.mark.parametrize("kind", [GaussianNB, MultinomialNB, BernoulliNB])


def table(n, d=6):
    """Sorted by class, so that no chunk has them all."""
    X, y = blobs(n, d, 3, spread=1)
    return X[y.argsort()].round().clip(0), np.array(["ash", "birch", "oak"])[np.sort(y)]


@each_kind
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F"), ("i2", "C")])
def test_a_map_gives_the_fit_of_memory(kind, dtype, order, tmp_path):
    X, y = table(500)
    stored = mapped(X.astype(dtype, order), tmp_path)
    found = kind().fit(stored, mapped(y, tmp_path)).predict_proba(stored)
    assert_allclose(found, kind().fit(X, y).predict_proba(X))


def test_a_fit_in_place_needs_no_more_memory_for_more_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("fastml._data.blocks.MAX_VALUES", 1 << 16)  # both files reach it
    X, y = table(400_000, 20)
    fit, peaks = GaussianNB().fit, []
    for step in 100, 4, 1:  # the first compiles
        stored = (mapped(part[::step], tmp_path) for part in (X.astype(np.int16), y))
        peaks.append(peak_memory(fit, *stored))
    assert peaks[1] < X.nbytes / 8
    assert peaks[2] - peaks[1] < 300_000 / 2  # half a byte an added row, for the list of blocks


@each_kind
def test_a_dask_array_gives_the_fit_of_memory(kind):
    (X, y), weights = table(900), np.arange(900) % 4
    lazy, labels = da.from_array(X, ((1, 0, 500, 399), -1)), da.from_array(y, 250)
    expected = kind().fit(X, y, weights)
    with dask.config.set(scheduler=pickling_scheduler):
        found = kind().partial_fit(lazy[:400], y[:400], np.unique(y), weights[:400])
        found.partial_fit(lazy[400:], labels[400:], sample_weight=da.from_array(weights[400:]))
        predicted = kind().fit(lazy, labels, weights).predict(lazy)
        assert isinstance(predicted, da.Array)
        assert_array_equal(predicted.compute(), expected.predict(X))
        assert_allclose(found.predict_proba(lazy).compute(), expected.predict_proba(X))
        assert found.score(lazy, labels) == pytest.approx(expected.score(X, y))
