"""PCA where some columns are far larger than the others, as one with a fill value of 1e20 is.

Rounding would leak such a column into every component. But once it is far larger than the rest,
making it larger still changes the components only by known factors, to second order in the ratio.
So it is shrunk to where float64 can hold both, and those factors are applied to the result.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastml._data.blocks import Block
from fastml._layouts.sparse import Compressed
from fastml._linalg import lapack
from fastml._linalg.design_matrix import Design
from fastml._typing import Array

# A gap is the ratio of a column's norm to that of all smaller ones together. These count in bits.
MAX_RANGE = 32  # the range of norms that the solver resolves; the shrunk gaps share it
MIN_GAP, MAX_GAP = 14, 26  # for a shrunk gap, whose inverse square is the error that is left
MAX_ERROR = 1e-8


def shrinking_factors(data: Design) -> Array | None:
    """Return a power of two for each column that closes the widest gaps, or None if none is due."""
    varying = np.flatnonzero(data.norms)
    if not len(varying) or np.ldexp(data.norms.max(), -MAX_RANGE) < data.norms[varying].min():
        return None
    varying = varying[np.argsort(-data.norms[varying])]
    norms = data.norms[varying]
    gaps = np.log2(norms[:-1]) - np.log2(np.hypot.accumulate(norms[:0:-1])[::-1])
    ends = np.flatnonzero(gaps[: data.shape[0] - 1] > MIN_GAP) + 1
    if not len(ends):
        return None
    large, norms = varying[: ends[-1]], norms[: ends[-1]]
    gram = data.gram(large) / norms / norms[:, None]
    for count, end in reversed(list(enumerate(ends, 1))):
        kept = np.clip(MAX_RANGE // count, MIN_GAP, MAX_GAP)
        exponents = (gaps[:end] - kept).clip(0).astype(int)
        # Large columns that cancel each other leave less of a gap than their norms show.
        if exponents.any() and 4.0**-kept < MAX_ERROR * lapack.eigh(gram[:end, :end])[0][0]:
            factors = np.ones(data.shape[1])
            factors[large[:end]] = np.ldexp(1.0, -exponents[::-1].cumsum()[::-1])
            return factors
    return None


def shrunk(data: Design, factors: Array) -> Design:
    """Return the design whose columns are multiplied by the factors."""
    return Design(data.blocks.derived(partial(_scaled, factors)), centre=True)


def restored_values(factors: Array, values: Array) -> Array:
    """Return a table's eigenvalues from those of the shrunk one. The largest were shrunk most."""
    scales = np.sort(factors)[: len(values)]
    return np.asarray(values / scales / scales)


def restored_components(factors: Array, components: Array) -> Array:
    """Return a table's leading components from those of the shrunk one."""
    ratios = np.sort(factors)[: len(components), None] / factors
    return np.asarray(components * np.minimum(ratios, 1 / ratios))


def _scaled(factors: Array, block: Block) -> Block:
    X = block.X
    if not isinstance(X, Compressed):
        return replace(block, X=np.multiply(X, factors, out=np.empty_like(X), casting="same_kind"))
    data = (X.data * factors.repeat(np.diff(X.indptr))).astype(X.data.dtype)
    data.flags.writeable = False  # the kernels are compiled for read-only data
    return replace(block, X=X._replace(data=data))
