"""The inverses of matrix + ridge diag(penalty) for many ridges, from one factorisation.

Two symmetric matrices can be diagonalised together (Golub and Van Loan, Matrix Computations,
section 8.7). Let R' R be the sum at a middle ridge m, and Q S Q' the eigendecomposition of
R^-T m diag(penalty) R^-1, whose eigenvalues lie between 0 and 1. With V = R^-1 Q, the inverse at
the ridge r is V (1 + (r / m - 1) S)^-1 V'. Unlike the matrix's own eigenvalues, those in S do not
lose the columns that have small units, and a penalty may be zero.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml._linalg import cholesky, lapack
from fastml._linalg.factorisation import Cholesky
from fastml._runtime.pool import checkpoint
from fastml._typing import Array

MAX_SPREAD = 1e12  # of the ridges that share a factorisation, which leaves them ten digits
MAX_PLAIN_CONDITION = 1e7  # up to it, the matrix's own eigenvalues are accurate enough
RANK_FLOOR = 1e-11  # of a column's norm: a penalty this small only settles exact dependences


class Inverses(NamedTuple):
    """The inverse at the ridge numbered `which[k]` is basis @ diag(gains[k]) @ basis.T."""

    which: Array
    basis: Array
    gains: Array

    def solve(self, right: Array) -> Array:
        """Apply each inverse to each row of `right`. The result's rows go by ridge, then by row."""
        coordinates = self.gains[:, None] * (right @ self.basis)
        return np.asarray(coordinates.reshape(-1, len(self.basis)) @ self.basis.T)


def single_inverse(which: int, matrix: Array, ridge: Array) -> tuple[Inverses, float]:
    """Return the inverse of matrix + diag(ridge), and an estimate of its condition number.

    That number is of the sum scaled to a unit diagonal. It is NaN if the factorisation fails.
    """
    shifted, lower = matrix.copy(), np.empty(matrix.shape)
    np.fill_diagonal(shifted, diagonal := matrix.diagonal() + ridge)
    cholesky.factorise_and_invert(shifted[None], lower[None])
    with np.errstate(over="ignore", invalid="ignore"):
        condition = float(np.einsum("ij,ij->j", lower, lower) @ diagonal)
    return Inverses(np.array([which]), lower.T, np.ones((1, len(lower)))), condition


def shared_inverses(
    matrix: Array, penalty: Array, ridges: Array, weakest: Cholesky
) -> Iterator[Inverses]:
    """Yield the inverses at ascending positive ridges. `weakest` is the factor at the first."""
    if penalty.all():
        units = np.sqrt(penalty)
        sizes = weakest.scale / units
        if weakest.condition * (sizes.max() / sizes.min()) ** 2 <= MAX_PLAIN_CONDITION:
            values, vectors = lapack.eigh(matrix / units / units[:, None])
            vectors /= units[:, None]
            yield Inverses(np.arange(len(ridges)), vectors, 1 / (values + ridges[:, None]))
            return
    for which, middle in _bands(ridges):
        inverse = single_inverse(0, matrix, middle * penalty)[0].basis
        yield _diagonalised(which, inverse, middle * penalty, ridges[which] / middle)


def inverses_from_root(root: Array, penalty: Array, ridges: Array) -> Iterator[Inverses]:
    """Yield the inverses at ascending positive ridges, for an ill-conditioned root' root."""
    floor = RANK_FLOOR * np.linalg.norm(root, axis=0)
    for which, middle in _bands(ridges):
        stacked = np.vstack([root, np.diag(np.hypot(np.sqrt(middle * penalty), floor))])
        inverse, _ = linalg.lapack.dtrtri(linalg.qr(stacked, mode="r")[0][: len(penalty)])
        yield _diagonalised(which, inverse, middle * penalty, ridges[which] / middle)


def _bands(ridges: Array) -> Iterator[tuple[Array, float]]:
    """Yield the numbers of the ridges that can share a factorisation, and their middle."""
    start = 0
    while start < len(ridges):
        checkpoint()
        stop = int(ridges.searchsorted(float(ridges[start]) * MAX_SPREAD * 1.01, "right"))
        yield np.arange(start, stop), ridges[start] ** 0.5 * ridges[stop - 1] ** 0.5
        start = stop


def _diagonalised(which: Array, inverse: Array, penalty: Array, ratios: Array) -> Inverses:
    scaled = inverse * np.sqrt(penalty)[:, None]
    shares, vectors = lapack.eigh(scaled.T @ scaled)
    return Inverses(which, inverse @ vectors, 1 / (1 + (ratios[:, None] - 1) * shares.clip(0, 1)))
