"""Robust and clustered covariances: the sandwich of the information and the rows' scores."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from fastml import _checks
from fastml._base.inputs import encode_groups
from fastml._linalg.design_matrix import Design
from fastml._linalg.matmul import product
from fastml._runtime.pool import even_spans
from fastml._typing import Array, Matrix

BLOCK_VALUES = 1 << 19  # the scores that are held at once


class Sampling(NamedTuple):
    """The weights of the rows, and the independent units of a sandwich estimate."""

    given_weights: Array
    weights: Array  # for a sandwich estimate, scaled to add up to the number of rows
    rows: Array  # those that have weight
    units: Array | None  # one for each of `rows`; None for the model's own errors
    n_groups: int | None

    @classmethod
    def of(cls, n_rows: int, sample_weight: object, groups: object, robust: bool) -> "Sampling":
        given = _checks.sample_weight(sample_weight, n_rows)
        given = np.ones(n_rows) if given is None else given
        rows = np.flatnonzero(given)
        if groups is None and not robust:
            return cls(given, given, rows, None, None)
        weights = given / given[rows].mean()
        if groups is None:
            return cls(given, weights, rows, np.arange(len(rows)), None)
        units = encode_groups(encode_groups(groups, n_rows)[rows], len(rows))
        if units.max() == 0:
            raise ValueError("Clustered errors need at least two groups.")
        return cls(given, weights, rows, units, int(units.max()) + 1)

    def correction(self, n_parameters: int, *, least_squares: bool) -> float:
        """Return the factor for small samples by which the sandwich is multiplied."""
        n = len(self.rows)
        if n <= n_parameters:
            raise ValueError("Robust errors need more rows than parameters.")
        if self.n_groups is None:
            return n / (n - n_parameters) if least_squares else 1.0
        return self.n_groups / (self.n_groups - 1) * (n - 1) / (n - n_parameters)


def sandwich_root(
    root: Array, X: Matrix, data: Design, residuals: Array, sampling: Sampling
) -> Array:
    """Return a root of the sandwich estimate, given a root of the inverse of the information.

    `residuals` has a column for each linear predictor. For each in turn, the parameters are those
    of the centred columns, and then any intercept.
    """
    assert sampling.units is not None
    sizes, rows = np.bincount(sampling.units), sampling.rows[sampling.units.argsort(kind="stable")]
    starts = np.r_[0, sizes.cumsum()]
    X = X.tocsr() if sparse.issparse(X) else X
    means, meat = (data.origin + data.mean_offset)[: X.shape[1]], np.zeros((root.shape[1],) * 2)
    for span in even_spans(sizes, max(BLOCK_VALUES // len(root), 1)):
        own = rows[starts[span.start] : starts[span.stop]]
        block = X[own].toarray() if sparse.issparse(X) else X[own]
        centred = np.column_stack([block - means, np.ones((len(own), int(data.centre)))])
        scores = (residuals[own] * sampling.weights[own, None])[:, :, None] * centred[:, None]
        totals = np.add.reduceat(scores.reshape(len(own), -1), starts[span] - starts[span.start])
        whitened = product(totals, root)
        meat += product(whitened.T, whitened)
    values, vectors = linalg.eigh(meat)
    return np.asarray(root @ (vectors * np.sqrt(values.clip(0))))
