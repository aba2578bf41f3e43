"""Solves with an upper Cholesky factor R, and the deletion of one of its variables.

A zero on R's diagonal marks a variable that is left out. The solves give it the value zero.
"""

import math

from fastml._kernels.jit import helper
from fastml._kernels.linalg.vectors import dot, subtract_multiple
from fastml._kernels.simd import LANES64, load_first, store_first
from fastml._typing import Array


@helper
def forward_substitute(R: Array, b: Array) -> None:
    """Overwrite b with the solution x of R.T @ x = b."""
    for i in range(len(R)):
        b[i] = b[i] / R[i, i] if R[i, i] > 0 else 0.0
        subtract_multiple(b[i + 1 :], b[i], R[i, i + 1 :])


@helper
def back_substitute(R: Array, b: Array) -> None:
    """Overwrite b with the solution x of R @ x = b."""
    for i in range(len(R) - 1, -1, -1):
        b[i] = (b[i] - dot(b[i + 1 :], R[i, i + 1 :])) / R[i, i] if R[i, i] > 0 else 0.0


@helper
def delete_row(R: Array, removed: int) -> None:
    """Leave one variable out of the factor, by Givens rotations of its row into the rows below."""
    size, spare = len(R), R[removed]
    for i in range(removed + 1, size):
        if R[i, i] > 0 and spare[i] != 0:
            radius = math.sqrt(R[i, i] * R[i, i] + spare[i] * spare[i])
            cos, sin = R[i, i] / radius, spare[i] / radius
            for j in range(i, size, LANES64):
                a, b = load_first(R, (i, j), size - j), load_first(spare, j, size - j)
                store_first(R, (i, j), a * cos + b * sin, size - j)
                store_first(spare, j, b * cos - a * sin, size - j)
    for j in range(removed, size):
        spare[j] = 0.0
