"""Newton's method for the squared hinge on a small dense table, for all classes in the same calls.

Each step is the ridge regression of the signs on the rows inside the margin (Chapelle, 2007). Such
steps have no line search, so the result counts only if its duality gap, |gradient|^2 / 2, is small.
"""

import numpy as np

from fastml._linalg.matmul import SMALL_PRODUCT
from fastml._runtime.pool import spans
from fastml._typing import Array

MAX_COLUMNS = 64  # LAPACK solves so small a system on one thread
MAX_WORK = 16 * SMALL_PRODUCT  # multiply-adds of all classes' Hessians
MAX_ROUNDS = 25


def is_small(shape: tuple[int, int], n_problems: int) -> bool:
    return shape[1] <= MAX_COLUMNS and n_problems * shape[0] * (shape[1] + 2) ** 2 <= MAX_WORK


def solve_small(
    X: Array, signs: Array, costs: Array, constant: float, tol: float, max_iter: int
) -> tuple[Array, int] | None:
    """Return the weights and the number of rounds, or None if a relative gap stays above `tol`.

    `signs`, `costs` and the weights have a row for each class. The constant's weight is the last.
    """
    A = np.full((len(X), X.shape[1] + 1), constant)
    A[:, :-1] = X
    bands, identity = spans(len(A), SMALL_PRODUCT // A.shape[1] ** 2), np.eye(A.shape[1])
    weights, slack = np.zeros((len(signs), A.shape[1], 1)), np.ones(signs.shape)
    with np.errstate(over="ignore", invalid="ignore"):
        for number in range(min(max_iter, MAX_ROUNDS) + 1):
            inside = 2 * costs * (slack > 0)
            pull = inside * slack
            gradient = weights - A.T @ (pull * signs)[..., None]
            gaps = (gradient * gradient).sum((1, 2))  # twice, like the values
            values = (weights * weights).sum((1, 2)) + (pull * slack).sum(1)
            if not np.isfinite(gaps + values).all():
                return None
            if number and (gaps <= tol * values).all():  # zero weights would predict nothing
                return weights[..., 0], number
            hessians = sum(
                (A[rows].T * inside[:, None, rows] @ A[rows] for rows in bands), identity
            )
            try:
                weights -= np.linalg.solve(hessians, gradient)
            except np.linalg.LinAlgError:  # huge values have hidden the penalty
                return None
            slack = 1 - signs * (A @ weights)[..., 0]
    return None
