"""The E-step on a few rows against the general route."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml.solvers.mixture import few_rows, predict
from fastml.solvers.mixture.em import fit_mixture
from fastml.solvers.mixture.model import Mixture
from fastml.solvers.mixture.predict import (
    mixture_labels,
    mixture_log_densities,
    mixture_log_likelihood,
    mixture_responsibilities,
)
from tests.support.helpers import blobs
from tests.support.mixture import each_kind, may_stop_early, start_on_rows

pytestmark = may_stop_early


def wide_mixture(kind, d, k, dtype, spread=0.1):
    """Return rows, and a mixture fitted to them as an estimator stores it."""
    X, _ = blobs(400, d, k, spread, dtype)
    start = start_on_rows(X, kind, k, variance=d)
    mixture = fit_mixture(X, k, **start, max_iter=1, reg_covar=0.1).mixture
    return X, Mixture(kind, *(np.ascontiguousarray(array, dtype) for array in mixture[1:]))


@pytest.mark.bounds
@each_kind
@pytest.mark.parametrize(("n", "d", "k"), [(1, 64, 1), (6, 67, 5), (51, 101, 10)])
@pytest.mark.parametrize("work", [1, 1 << 28], ids=["in pieces", "whole"])
def test_a_few_rows_get_what_they_get_among_many(backend, dtype, kind, n, d, k, work, monkeypatch):
    monkeypatch.setattr(few_rows, "MIN_WORK", work)
    monkeypatch.setattr(few_rows, "MAX_WORK", work)
    X, mixture = wide_mixture(kind, d, k, dtype)
    assert [predict.choose_route(mixture, rows) for rows in (X[:n], X)] == ["few_rows", "tiles"]
    assert few_rows.few_row_e_step(mixture, X[:n]) is not None  # None would fall back to the tiles
    for use in mixture_labels, mixture_log_densities, mixture_responsibilities:
        assert_allclose(use(mixture, X[:n]), use(mixture, X)[:n], rtol=1e-10)
    weighted = mixture_log_likelihood(mixture, X[:n], np.ones(n))
    assert_allclose(mixture_log_likelihood(mixture, X[:n]), weighted, rtol=1e-12)


@each_kind
def test_a_few_rows_of_clusters_far_apart(backend, kind):
    X, mixture = wide_mixture(kind, 70, 2, np.float64)
    mixture.means[1] += 1e11
    X[::2] += 1e11
    expected = mixture_log_densities(mixture, X)[:4]
    assert_allclose(mixture_log_densities(mixture, X[:4]), expected, rtol=1e-12)


@each_kind
@pytest.mark.parametrize("d", [5, 70])
def test_a_few_rows_do_not_hide_a_fault(backend, kind, d):
    X, mixture = wide_mixture(kind, d, 3, np.float64)
    factors = mixture.precisions_cholesky
    faults = [("weights", -1, -0.1), ("weights", 0, np.inf), ("means", -1, np.nan)]
    faults += [("precisions_cholesky", -1, value) for value in (0, -1, np.inf)]
    if factors.ndim > 1 + (kind == "diag"):
        faults += [("precisions_cholesky", d - 1, np.nan), ("precisions_cholesky", -2, 1e-300)]
    for name, place, value in faults:
        damaged = getattr(mixture, name).copy()
        damaged.flat[place] = value
        with pytest.raises(ValueError, match=name):
            mixture_labels(mixture._replace(**{name: damaged}), X[:1])
    X[0, -1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        mixture_labels(mixture, X[:1])
