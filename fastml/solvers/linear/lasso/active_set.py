"""The elastic net on a triangular factor of X, for columns whose Gram matrix has lost its digits.

A row with huge values in several columns makes them parallel but for a part that their squares
round away. Sweeps then cannot see the other rows, and the duality gap forgives what they miss.
A QR factor keeps twice the digits, and an active-set method on it needs no squares (Osborne,
Presnell and Turlach, 2000).
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml._linalg.design_matrix import Regression
from fastml._linalg.factorisation import triangular_factor
from fastml._runtime.pool import checkpoint
from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import Penalty

EPS = float(np.finfo(float).eps)
MAX_COLUMNS = 2000  # each step costs their square
LOST = 1e-9  # an eigenvalue of the correlation matrix that keeps too few digits
STEPS_PER_COLUMN = 10  # a column seldom enters more than twice
DOUBTFUL = 0.01  # of a penalty, or of the residual: rounding that is larger decides the fit


class ActiveSetFit(NamedTuple):
    coef: Array
    correlations: Array
    rss: float
    is_certain: bool  # it ended at the optimum, and rounding had no say in where that is


def has_lost_digits(data: Regression, columns: Array) -> bool:
    """Whether the columns' Gram matrix shows fewer directions than their shape allows.

    Of very many columns, only the longest are judged.
    """
    columns = columns[np.argsort(-data.norms[columns], kind="stable")[:MAX_COLUMNS]]
    norms = data.norms[columns]
    squares = linalg.eigvalsh(data.gram(columns) / norms / norms[:, None])
    return bool(np.count_nonzero(squares > LOST) < min(len(columns), data.shape[0] - 1))


def fit_active_set(data: Regression, target: int, penalty: Penalty) -> ActiveSetFit:
    """Admit the column that most violates optimality and solve on the support, until none does."""
    d, (l1, l2, positive) = data.shape[1], penalty
    upper = triangular_factor(data, np.arange(d))
    # A ridge at the level of rounding keeps equal columns apart.
    ridge = np.hypot(np.sqrt(l2), EPS * data.norms)
    rows = upper[:, [*range(d), d + target]]
    (stacked,) = linalg.qr(np.vstack([rows, np.eye(d, d + 1) * ridge[:, None]]), mode="r")
    A, y = stacked[: d + 1, :d], stacked[: d + 1, d]
    support, residual, is_optimal = _Support(A, y, l1), y, False
    for _ in range(STEPS_PER_COLUMN * d):
        checkpoint()
        pull, noise = residual @ A, EPS * data.norms * np.linalg.norm(residual)
        excess = (pull if positive else np.abs(pull)) - l1 - noise
        excess[support.columns] = excess[data.norms == 0] = 0
        if is_optimal := excess.max() <= 0:
            break
        entering = int(excess.argmax())
        support.admit(entering, np.sign(pull[entering]) * (positive or l1[entering] > 0))
        residual = support.settle()
    coef, length = support.coef, np.linalg.norm(residual)
    is_clear = (noise <= DOUBTFUL * l1)[l1 > 0].all()
    is_clear &= EPS * (data.norms @ np.abs(coef)) <= DOUBTFUL * length
    rss = max(length**2 - l2 @ coef**2, 0.0)
    return ActiveSetFit(coef, residual @ A + l2 * coef, rss, bool(is_optimal and is_clear))


class _Support:
    """The columns of A that have a coefficient, their signs and their QR factorisation."""

    def __init__(self, A: Array, y: Array, l1: Array) -> None:
        self.A, self.y, self.l1 = A, y, l1
        self.columns, self.signs, self.coef = np.empty(0, np.intp), np.empty(0), np.zeros(len(l1))
        self.Q, self.R = np.eye(len(y), order="F"), np.empty((len(y), 0))

    def admit(self, column: int, sign: float) -> None:
        """A sign of zero leaves the coefficient free to change its own."""
        self.Q, self.R = linalg.qr_insert(self.Q, self.R, self.A[:, column], len(self.signs), "col")
        self.columns, self.signs = np.append(self.columns, column), np.append(self.signs, sign)

    def settle(self) -> Array:
        """Go to the minimum, and return its residual. A coefficient that reaches zero leaves."""
        while True:
            count, values, turned = len(self.columns), self.coef[self.columns], self.y @ self.Q
            upper, slopes = self.R[:count], self.l1[self.columns] * self.signs
            held_back = linalg.solve_triangular(upper, slopes, trans="T")
            best = linalg.solve_triangular(upper, turned[:count] - held_back)
            crossing = np.flatnonzero(best * self.signs < 0)
            if not len(crossing):
                self.coef[self.columns] = best
                return np.asarray(self.Q @ np.append(held_back, turned[count:]))  # cancels nothing
            lengths = values[crossing] / (values - best)[crossing]
            first = int(crossing[lengths.argmin()])
            self.coef[self.columns] = values + lengths.min() * (best - values)
            self.coef[self.columns[first]] = 0
            self.Q, self.R = linalg.qr_delete(self.Q, self.R, first, which="col")
            self.columns, self.signs = np.delete(self.columns, first), np.delete(self.signs, first)
