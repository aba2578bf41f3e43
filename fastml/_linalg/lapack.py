"""The dense factorisations whose workspace grows with the square of the matrix's side.

LAPACK counts that space in its own integers. SciPy's have 32 bits, so its count overflows from
about 23,000 to 33,000 columns on, depending on the routine. NumPy's wheels count in 64 bits.
"""

import numpy as np

from fastml._typing import Array
from fastml.exceptions import UnsupportedOptionError

MAX_32_BIT = 2**31 - 1


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Return a symmetric matrix's ascending eigenvalues and vectors, from its upper triangle."""
    check_eigh(len(matrix))
    return np.linalg.eigh(matrix, "U")


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the thin singular value decomposition of a matrix."""
    side = min(matrix.shape)
    _check_workspace(
        matrix.shape, max(4 * side**2 + 7 * side, matrix.size)
    )  # as gesdd documents it
    return np.linalg.svd(matrix, full_matrices=False)


def check_eigh(side: int) -> None:
    """Refuse a side for which `eigh` cannot work, before the matrix is computed."""
    _check_workspace((side, side), 2 * side**2 + 6 * side + 1)  # as syevd documents it


def _check_workspace(shape: tuple[int, ...], count: int) -> None:
    if count <= MAX_32_BIT:
        return
    from numpy.testing import HAS_LAPACK64  # slow to import

    if not HAS_LAPACK64:
        raise UnsupportedOptionError(
            f"To factorise a matrix of {shape[0]:,} x {shape[1]:,} takes a LAPACK with 64-bit "
            "integers, which this build of NumPy lacks. NumPy's wheels from PyPI have one."
        )
