"""An active-set method for the elastic net, on a QR factor of X instead of its Gram matrix.

A row with huge values in several columns makes those columns parallel, except for a part that is
rounded away when they are squared. Coordinate descent then cannot see the other rows, and the
duality gap takes the error for rounding. A QR factor keeps twice as many digits, and the active-set
method needs no squares (Osborne, Presnell and Turlach, 2000).
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml._linalg.design_matrix import Regression
from fastml._linalg.factorisation import triangular_factor
from fastml._runtime.pool import checkpoint
from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import ElasticNetPenalty

EPS = float(np.finfo(float).eps)
MAX_COLUMNS = 2000  # the cost of a step grows with the square of the number of columns
MIN_EIGENVALUE = 1e-9  # a smaller eigenvalue of the correlation matrix keeps too few digits
STEPS_PER_COLUMN = 10  # a column seldom enters more than twice
MAX_ROUNDING = 0.01  # relative to a penalty or the residual: more rounding could decide the fit


class ActiveSetFit(NamedTuple):
    coef: Array
    correlations: Array
    rss: float
    is_certain: bool  # whether it reached the optimum, and rounding was too small to move that


def is_gram_singular(data: Regression, columns: Array) -> bool:
    """Return whether the columns' Gram matrix has a lower numerical rank than its shape allows.

    Only the `MAX_COLUMNS` columns of largest norm are tested.
    """
    columns = columns[np.argsort(-data.norms[columns], kind="stable")[:MAX_COLUMNS]]
    norms = data.norms[columns]
    squares = linalg.eigvalsh(data.gram(columns) / norms / norms[:, None])
    return bool(np.count_nonzero(squares > MIN_EIGENVALUE) < min(len(columns), data.shape[0] - 1))


def fit_active_set(data: Regression, target: int, penalty: ElasticNetPenalty) -> ActiveSetFit:
    """Add the worst KKT violator and solve on the active set, until no column is a violator."""
    d, (l1, l2, positive) = data.shape[1], penalty
    upper = triangular_factor(data, np.arange(d))
    # A ridge at the level of rounding keeps equal columns apart.
    ridge = np.hypot(np.sqrt(l2), EPS * data.norms)
    rows = upper[:, [*range(d), d + target]]
    (stacked,) = linalg.qr(np.vstack([rows, np.eye(d, d + 1) * ridge[:, None]]), mode="r")
    A, y = stacked[: d + 1, :d], stacked[: d + 1, d]
    support, residual, is_optimal = _ActiveSet(A, y, l1), y, False
    for _ in range(STEPS_PER_COLUMN * d):
        checkpoint()
        neg_gradient, noise = residual @ A, EPS * data.norms * np.linalg.norm(residual)
        excess = (neg_gradient if positive else np.abs(neg_gradient)) - l1 - noise
        excess[support.columns] = excess[data.norms == 0] = 0
        if is_optimal := excess.max() <= 0:
            break
        entering = int(excess.argmax())
        support.add(entering, np.sign(neg_gradient[entering]) * (positive or l1[entering] > 0))
        residual = support.minimise()
    coef, length = support.coef, np.linalg.norm(residual)
    is_resolved = (noise <= MAX_ROUNDING * l1)[l1 > 0].all()
    is_resolved &= EPS * (data.norms @ np.abs(coef)) <= MAX_ROUNDING * length
    rss = max(length**2 - l2 @ coef**2, 0.0)
    return ActiveSetFit(coef, residual @ A + l2 * coef, rss, bool(is_optimal and is_resolved))


class _ActiveSet:
    """The columns of A that have a coefficient, their signs and their QR factorisation."""

    def __init__(self, A: Array, y: Array, l1: Array) -> None:
        self.A, self.y, self.l1 = A, y, l1
        self.columns, self.signs, self.coef = np.empty(0, np.intp), np.empty(0), np.zeros(len(l1))
        self.Q, self.R = np.eye(len(y), order="F"), np.empty((len(y), 0))

    def add(self, column: int, sign: float) -> None:
        """Add a column with the sign that it must keep. A sign of zero leaves it unconstrained."""
        self.Q, self.R = linalg.qr_insert(self.Q, self.R, self.A[:, column], len(self.signs), "col")
        self.columns, self.signs = np.append(self.columns, column), np.append(self.signs, sign)

    def minimise(self) -> Array:
        """Minimise over the set and return the residual. Coefficients that reach zero leave."""
        while True:
            count, values, rotated = len(self.columns), self.coef[self.columns], self.y @ self.Q
            upper, slopes = self.R[:count], self.l1[self.columns] * self.signs
            correction = linalg.solve_triangular(upper, slopes, trans="T")
            best = linalg.solve_triangular(upper, rotated[:count] - correction)
            crossing = np.flatnonzero(best * self.signs < 0)
            if not len(crossing):
                self.coef[self.columns] = best
                # Unlike y - A @ coef, this form of the residual does not cancel.
                return np.asarray(self.Q @ np.append(correction, rotated[count:]))
            lengths = values[crossing] / (values - best)[crossing]
            first = int(crossing[lengths.argmin()])
            self.coef[self.columns] = values + lengths.min() * (best - values)
            self.coef[self.columns[first]] = 0
            self.Q, self.R = linalg.qr_delete(self.Q, self.R, first, which="col")
            self.columns, self.signs = np.delete(self.columns, first), np.delete(self.signs, first)
