"""Decision values for a few rows, one at a time, since they would leave a tile nearly empty.

Nothing of the model is copied or scanned beforehand: the compiled loops check the vectors as they
read them. Any unusual input falls back on the tiles of `predict.py`, which convert it or name the
fault.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import ROW_MULTIPLE
from fastml._typing import Array, Matrix
from fastml.solvers.svm.fit import SupportVectorMachine

SLOTS_PER_ENTRY = 16  # of a sparse point's hash table, so that a search seldom takes a second step


def point_decisions(model: SupportVectorMachine, X: Matrix) -> Array | None:
    """Return the decisions without intercepts, of shape (pairs, rows), or None to fall back.

    The model must have support vectors. Its shapes and those of X must have been checked, and so
    must the dtype and layout of a dense X.
    """
    # A regression has no second class.
    starts = np.zeros(len(model.dual_coef) + 2, np.int64)
    starts[1 : 1 + len(model.n_support)] = model.n_support
    starts, decisions = starts.cumsum(), np.zeros((X.shape[0], len(model.intercept)))
    for out, values in zip(decisions, _values(model, X), strict=False):
        if values is None:
            return None
        if model.kernel.name == "linear":
            out[:] = values[: len(out)]
        else:
            kernels.svm.few_rows.add_decisions(values, model.dual_coef, starts, out)
    return decisions.T


def _values(model: SupportVectorMachine, X: Matrix) -> Iterator[Array | None]:
    """Yield each row's kernel values with the model's vectors, or None where that fails."""
    if model.kernel.name == "precomputed":
        yield from _checks.finite("X", X).take(model.support, 1).astype(np.float64)
        return
    vectors = model.compared_vectors()
    function, padded = model.kernel.function(), -(-vectors.shape[0] // ROW_MULTIPLE) * ROW_MULTIPLE
    if _is_plain_csr(vectors):
        parts = vectors.data, vectors.indices, vectors.indptr, int(vectors.shape[1])
        for columns, x in _sparse_rows(X):
            values, slots = np.zeros(padded), 1 << (SLOTS_PER_ENTRY * len(x)).bit_length()
            table = np.full(slots, -1, np.int32), np.zeros(slots)
            valid = kernels.svm.few_rows.sparse_point(columns, x, *parts, function, values, *table)
            yield values if valid else None
    elif (
        isinstance(vectors, np.ndarray)
        and _checks.is_ready(vectors, False)
        and not sparse.issparse(X)
    ):
        for x in np.asarray(X, np.float64):
            values = np.zeros(padded)
            yield values if kernels.svm.few_rows.dense_point(x, vectors, function, values) else None
    else:
        yield None


def _sparse_rows(X: Matrix) -> Iterator[tuple[Array, Array]]:
    """Yield the column indices and the values of each row."""
    if sparse.issparse(X):
        csr = _checks.compressed("X", X)
        runs = map(slice, csr.indptr[:-1], csr.indptr[1:])
        rows = ((csr.indices[run], csr.data[run]) for run in runs)
    else:
        rows = ((np.flatnonzero(x), x[x != 0]) for x in _checks.finite("X", X))
    return ((columns.astype(np.int32), x.astype(np.float64)) for columns, x in rows)


def _is_plain_csr(vectors: Matrix) -> bool:
    """Return whether the arrays have the dtypes and lengths that `sparse_point` assumes."""
    if not (sparse.issparse(vectors) and vectors.format == "csr" and vectors.shape[1] < 2**31):
        return False
    parts = (vectors.data, np.float64), (vectors.indices, np.int32), (vectors.indptr, np.int32)
    return len(vectors.indptr) == vectors.shape[0] + 1 and all(
        part.dtype == dtype and part.ndim == 1 and part.flags.c_contiguous and part.flags.aligned
        for part, dtype in parts
    )
