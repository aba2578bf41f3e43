"""The starting factors of NMF: random, or from the singular vectors.

The latter is the NNDSVD of Boutsidis and Gallopoulos (2008). Both factors scale with the square
root of X's unit, and so does the fill of their zeros, which is mean(X) / sqrt(max(X)). If a few
huge values dominate X, the mean counts as at most the median; if a long tail does, as at most 1e5
medians.
"""

import numpy as np

from fastml._linalg.design_sizes import MAX_SKEW_RATIO
from fastml._linalg.svd import Scatter, left_vectors, right_vectors
from fastml._typing import Array, Matrix
from fastml.solvers.decomposition.nmf_data import NonNegativeData

INITS = ("random", "nndsvd", "nndsvda", "nndsvdar")
SVD_TOL = 1e-2  # loose, because half of each singular vector is then discarded
NEGLIGIBLE = 1e-6  # an entry below it counts as zero, where X's largest value is one
RANDOM_FILL = 0.01  # "nndsvdar" fills zeros on this fraction of the scale of "nndsvda"


def starting_factors(
    data: NonNegativeData, k: int, init: str, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """Return W and H', each with k columns."""
    n, d = data.table.shape
    if init == "random":
        size = (data.mean / k) ** 0.5
        H = size * np.abs(rng.standard_normal((k, d)))
        return size * np.abs(rng.standard_normal((n, k))), H.T
    factors, unit = _nndsvd(data, k), data.largest**0.5
    level = data.mean
    if data.is_dominated:
        level = min(level, data.typical * (MAX_SKEW_RATIO if data.has_long_tail else 1))
    fill = 0 if init == "nndsvd" else level / (unit or 1)
    for factor in factors[0], factors[1].T:
        zeros = factor < NEGLIGIBLE * unit
        if init == "nndsvdar":
            factor[zeros] = RANDOM_FILL * fill * np.abs(rng.standard_normal(zeros.sum()))
        else:
            np.putmask(factor, zeros, fill)
    return factors


def nndsvd_factors(X: Matrix, k: int) -> tuple[Array, Array, float]:
    """Return W and H with their zeros, and the mean of X, for a caller that fills them itself."""
    data = NonNegativeData(X)
    W, H = _nndsvd(data, k)
    return W, H.T, data.mean


def _nndsvd(data: NonNegativeData, k: int) -> tuple[Array, Array]:
    """Return W and H' from the larger of the positive and negative parts of each singular pair."""
    wide = data.table.shape[0] < data.table.shape[1]
    scatter = Scatter(data.transposed() if wide else data.table)
    pairs = right_vectors(scatter, k, SVD_TOL).first(k)
    vectors = left_vectors(scatter, pairs), pairs.vectors
    positive, negative = ([_column_norms(np.maximum(s * V, 0)) for V in vectors] for s in (1, -1))
    signs = np.where(np.prod(positive, 0) > np.prod(negative, 0), 1, -1)
    norms = np.where(signs > 0, positive, negative)
    sizes = np.sqrt(np.sqrt(pairs.values) * norms.prod(0)) / np.where(norms, norms, 1)
    long, short = (
        np.maximum(V * (signs * size), 0) for V, size in zip(vectors, sizes, strict=True)
    )
    return (short, long) if wide else (long, short)


def _column_norms(columns: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ik,ik->k", columns, columns)))
