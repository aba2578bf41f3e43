"""A dense table as the kernels of linear models see it, in either memory order."""

from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from fastml._typing import Array

LEVEL_PADDING = 64  # four of the widest float32 vectors


class Strided(NamedTuple):
    """Entry (i, j) is `values[i * row_step + j * column_step]`, and one of the steps is 1.

    Consecutive rows of a Fortran-ordered table are not contiguous, but they have this form.
    """

    values: Array
    n_rows: int
    n_columns: int
    row_step: int
    column_step: int


def strided(X: Array) -> Strided:
    """Return a read-only view of consecutive rows of a contiguous table."""
    n, d = X.shape
    row_step, column_step = (stride // X.itemsize for stride in X.strides)
    if d == 1:  # NumPy leaves the stride of an axis of length one undefined
        row_step, column_step = 1, n
    elif n == 1:
        row_step = d if column_step == 1 else 1
    length = (n - 1) * row_step + (d - 1) * column_step + 1
    values = as_strided(X, (length,), (X.itemsize,), writeable=False)
    return Strided(values, n, d, row_step, column_step)


class Quantised(NamedTuple):
    """Entry (i, j) is within half a step of `lows[j] + steps[j] * levels[j, i]`."""

    levels: Array  # uint8; each row is padded with zeros to a multiple of LEVEL_PADDING
    lows: Array
    steps: Array

    def columns(self, span: slice) -> "Quantised":
        """Return consecutive columns, without a copy."""
        return Quantised(self.levels[span], self.lows[span], self.steps[span])
