"""The records that the compiled loops of the support vector machines read and write."""

from typing import NamedTuple

from fastml._typing import Array

LINEAR, POLYNOMIAL, RBF, SIGMOID, PRECOMPUTED = range(5)

FLOAT32_TOL = 1e-4  # times the largest target: the least gap that float32 is asked for
STEERING_FACTOR = 0.95  # of `tol`: float32 aims lower, so that float64 seldom needs to take a step


class KernelFunction(NamedTuple):
    """The parameters of k(x, y), which is a function of x . y or, for RBF, of |x - y|^2."""

    kind: int
    gamma: float
    coef0: float
    degree: int


class Variables(NamedTuple):
    """The dual variables, with `lower <= coef <= upper`.

    `residual` is `target - K @ coef`, the negative gradient of the objective's smooth part.
    """

    coef: Array
    residual: Array
    lower: Array
    upper: Array


class LocalGram(NamedTuple):
    """The kernel matrix of a subproblem, whose rows may be computed only when SMO needs them.

    Its rows are padded to whole tiles. Its values are all float64 or all float32.
    """

    matrix: Array
    diagonal: Array
    slots: Array  # int64: where in `matrix` each variable's row is; -1 if it is yet to be computed
    panels: Array  # (tiles, columns, rows): the data, transposed; empty if `matrix` is complete
    function: KernelFunction


class SteeringRows(NamedTuple):
    """Dense rows, centred and scaled so that their RBF kernel has a gamma of one."""

    X: Array
    origin: Array  # zeros
    # The error of k(s, t) is at most `error_factors[s] * error_factors[t]` times its value.
    error_factors: Array


class FreeSetSystem(NamedTuple):
    """Newton's equations for the variables that lie strictly between two bounds."""

    members: Array  # int64: the variables
    # The Cholesky factor U of their kernel matrix, made positive definite. A variable that has
    # reached a bound has a row of zeros.
    factor: Array


class ClassPairs(NamedTuple):
    """The rows ordered by class, and the two classes of each pair. All but `bound` are int64."""

    rows: Array
    bound: Array  # the upper bound on each row's |coef|: C times its weight
    starts: Array  # class c has `rows[starts[c]:starts[c + 1]]`
    first: Array
    second: Array


class PairResults(NamedTuple):
    """The solution of each pair of classes."""

    dual_coef: Array  # (classes - 1, rows), as in the model
    intercept: Array  # for rows that are centred on the table's origin
    steps: Array  # int64
    gap: Array  # infinite while the pair is unsolved
