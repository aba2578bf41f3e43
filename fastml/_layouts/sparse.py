"""A sparse matrix as kernels see it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._typing import Array


class Compressed(NamedTuple):
    """The rows of a CSR matrix, or the columns of a CSC one, with sorted and distinct indices.

    Line i holds `data[indptr[i]:indptr[i + 1]]`. `indptr` need not start at zero, so a run of
    lines shares `data` and `indices` with the whole.
    """

    data: Array
    indices: Array  # int32 or int64
    indptr: Array  # int64
    width: int  # every index is below it

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.width

    def lines(self, span: slice) -> "Compressed":
        """Return consecutive lines, without a copy."""
        return self._replace(indptr=self.indptr[span.start : span.stop + 1])

    def as_csr(self) -> sparse.csr_array:
        """Return the lines as SciPy's rows, in the same memory. `indptr` must start at zero."""
        fits = len(self.data) <= np.iinfo(self.indices.dtype).max
        indptr = self.indptr.astype(self.indices.dtype if fits else np.int64)  # or both widen
        return sparse.csr_array((self.data, self.indices, indptr), self.shape)
