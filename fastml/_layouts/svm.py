"""The records that the loops of the support vector machines read."""

from typing import NamedTuple

from fastml._typing import Array

LINEAR, POLYNOMIAL, RBF, SIGMOID, STORED = range(5)


class KernelFunction(NamedTuple):
    """k(x, y), as a function of x . y or, for RBF, of |x - y|^2."""

    kind: int
    gamma: float
    coef0: float
    degree: int


class Variables(NamedTuple):
    """Dual variables: `lower <= coef <= upper`, and `residual` is the target less K @ coef."""

    coef: Array
    residual: Array
    lower: Array
    upper: Array


class LocalGram(NamedTuple):
    """The kernel matrix of a few rows, which may be filled a row at a time, as SMO asks.

    Rows are padded to whole tiles.
    """

    matrix: Array
    diagonal: Array
    slots: Array  # int64: where in `matrix` each variable's row is; -1 if it is yet to be computed
    panels: Array  # (tiles, columns, TILE): the data, transposed; empty if `matrix` is complete
    function: KernelFunction


class FreeSystem(NamedTuple):
    """Newton's equations for the variables that lie strictly between two bounds."""

    members: Array  # int64: the variables
    factor: Array  # U, with U' U their kernel matrix made definite; a zero row for one that left
    shift: float  # added to every entry of that matrix; no step that keeps the sum feels it


class ClassPairs(NamedTuple):
    """Rows ordered by class, and the two classes of each pair. All but `bound` are int64."""

    rows: Array
    bound: Array  # on the size of each row's coefficient
    starts: Array  # class c has `rows[starts[c]:starts[c + 1]]`
    first: Array
    second: Array


class PairResults(NamedTuple):
    """What has been found for each pair."""

    dual_coef: Array  # (classes - 1, rows), as in the model
    intercept: Array  # for rows taken about the origin
    steps: Array  # int64
    gap: Array  # infinite while the pair is unsolved
