"""Check the kernel's parameters and the training data, and choose how the data is held."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._data.blocks import LocalBlocks
from fastml._data.memo import Memo
from fastml._layouts.svm import LINEAR, POLYNOMIAL, RBF, SIGMOID, KernelFunction
from fastml._linalg.column_moments import column_moments
from fastml._runtime.pool import map_reduce, spans
from fastml._typing import Array, Matrix
from fastml.solvers.svm.kernel_matrix import (
    CallableGram,
    ComputedGram,
    Gram,
    PrecomputedGram,
    symmetric_matrix,
)
from fastml.solvers.svm.smo import NotFiniteError
from fastml.solvers.svm.steering import RoundedRows, rounded_rows
from fastml.solvers.svm.tables import (
    BLOCK_VALUES,
    SPARSE_WORK,
    SparseSampleTable,
    checked_rows,
    compress,
    origin_for,
    table_of,
    without_empty_columns,
)

BlockKernel: TypeAlias = Callable[[Array, Array], Array]

KINDS = {"linear": LINEAR, "poly": POLYNOMIAL, "rbf": RBF, "sigmoid": SIGMOID}
MIN_COMPRESSED_ROWS = 4096  # fewer rows would not repay the search for zeros
DENSITY_ROWS = 128  # sampled to estimate how many values differ from the origin
# Sparse input is made dense if that takes at most these bytes, and at most the budget over this
# divisor. Such a small table is quicker when dense.
MAX_DENSE_BYTES, DENSE_BUDGET_DIVISOR = 1 << 19, 64
# A block of a callable kernel has at most the budget in bytes over this many values, which leaves
# room for the callable's temporaries.
CALLABLE_BLOCK_DIVISOR = 64
KEPT_ROWS_PER_FIT = 2048  # a fit computes the kernel matrix of about this many rows in any case
MAX_KEPT_FRACTION = 0.75  # of the budget; SMO needs the rest
# The multiply-adds in a kernel value from which it is quicker to read than to compute, in float64
# and where float32 would steer.
MIN_KEPT_WORK, MIN_KEPT_WORK_STEERED = 128, 384


class Kernel(NamedTuple):
    """A kernel, with the names and meanings of scikit-learn's SVC.

    Parameters
    ----------
    name : {"linear", "poly", "rbf", "sigmoid", "precomputed"}, default="rbf"
        "linear" is x . y, "poly" is (gamma x . y + coef0)^degree, "rbf" is exp(-gamma |x - y|^2),
        and "sigmoid" is tanh(gamma x . y + coef0). With "precomputed", X holds the kernel's values.
    gamma : {"scale", "auto"} or float, default="scale"
        "auto" is 1 / d, and "scale" is 1 / (d var(X)), computed with the sample weights.
    degree : int, default=3
        The degree of "poly".
    coef0 : float, default=0.0
        The constant in "poly" and "sigmoid".
    """

    name: str = "rbf"
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0

    def function(self) -> KernelFunction:
        """Return the kernel in the form that the compiled loops take.

        Returns
        -------
        KernelFunction
            The same parameters, with a number for the name. `gamma` must be a number already, and
            the kernel must not be "precomputed".
        """
        return KernelFunction(KINDS[self.name], float(self.gamma), self.coef0, self.degree)


def checked_kernel(kernel: Kernel) -> Kernel:
    """Return the kernel with its parameters checked."""
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a Kernel, such as Kernel('linear'); got {kernel!r}.")
    return Kernel(
        _checks.choice("kernel", kernel.name, (*KINDS, "precomputed")),
        _checks.choice("gamma", kernel.gamma, ("scale", "auto"))
        if isinstance(kernel.gamma, str)
        else _checks.real("gamma", kernel.gamma, 0),
        _checks.integer("degree", kernel.degree, 0, 2**63 - 1),
        _checks.real("coef0", kernel.coef0),
    )


class TrainingData:
    """The checked training data, whose kernel matrix is available as `gram`.

    Only the rows in `present` count towards `gamma` and the origin. `budget` is in bytes.
    """

    gram: Gram

    def __init__(
        self,
        X: Matrix | BlockKernel,
        kernel: Kernel,
        n_rows: int,
        present: Array,
        weights: Array | None,
        budget: int,
    ) -> None:
        self.n_rows, self.calls_python = n_rows, kernel.name == "precomputed" and callable(X)
        self.kernel = kernel._replace(gamma=0.0)
        if kernel.name == "precomputed":
            self.size = n_rows**2
            self.gram = (
                CallableGram(X, budget // CALLABLE_BLOCK_DIVISOR)
                if callable(X)
                else PrecomputedGram(_checked_square(X, n_rows))
            )
            return
        given, X = X, checked_rows("X", X)
        if X.shape[0] != n_rows:
            raise ValueError(f"X has {X.shape[0]} rows, but y has {n_rows}.")
        # A copy that only changed the order of the values need not outlive the table.
        self.X = given if type(given) is np.ndarray and given.dtype == X.dtype else X
        self.size, small = X.size, min(MAX_DENSE_BYTES, budget // DENSE_BUDGET_DIVISOR)
        if sparse.issparse(X) and 8 * n_rows * X.shape[1] <= small:
            X = X.toarray()
        if kernel.name != "linear":
            self.kernel = kernel._replace(gamma=_gamma(kernel.gamma, X, present, weights))
        function = self.kernel.function()
        self.columns, (used,) = without_empty_columns(X)
        origin = origin_for(function, used, present)
        self.table = (
            SparseSampleTable(compress(used, origin), origin)
            if _is_mostly_at(origin, used)
            else table_of(used, origin)
        )
        self.gram = ComputedGram(self.table, function)
        self.is_copy = self.table.X is not given

    def share_matrix(self, memo: Memo, budget: int) -> int:
        """Read kernel values from one shared matrix if that pays, and return its bytes."""
        fits = 8 * self.n_rows**2 <= MAX_KEPT_FRACTION * budget
        if not (fits and self._repays(memo.n_fits)):
            return 0
        rows = np.arange(self.n_rows)
        K = memo.once("kernel", partial(symmetric_matrix, self.kernel.function(), self.table, rows))
        self.gram = PrecomputedGram(K)
        return K.nbytes

    def _repays(self, n_fits: int) -> bool:
        """Return whether this many fits are quicker with the whole kernel matrix."""
        # A linear kernel has cheaper products. An indefinite one could find another local optimum.
        name, is_large = self.kernel.name, self.n_rows > KEPT_ROWS_PER_FIT
        is_convex = name == "rbf" or (name == "poly" and self.kernel.coef0 >= 0)
        if not is_convex or self.n_rows > KEPT_ROWS_PER_FIT * (n_fits - 1):
            return False
        is_steered = name == "rbf" and is_large and not isinstance(self.table, SparseSampleTable)
        return int(self.table.row_work) >= (MIN_KEPT_WORK_STEERED if is_steered else MIN_KEPT_WORK)

    def rounded(self, budget: int) -> tuple[RoundedRows | None, int]:
        """Return a float32 copy for the RBF kernel, or None, and the bytes of `budget` it takes.

        A copy too large for that counts as the one copy of X that a fit may hold, if it has none.
        """
        if self.kernel.name != "rbf" or isinstance(self.gram, PrecomputedGram):
            return None, 0
        n_bytes = 4 * self.table.X.size
        fits = n_bytes <= budget // 2
        rounded = (
            rounded_rows(self.table, float(self.kernel.gamma)) if fits or not self.is_copy else None
        )
        return rounded, n_bytes if fits and rounded is not None else 0

    def weight_vectors(
        self, rows: Array, coef: Matrix, known: dict[int, Array]
    ) -> tuple[Matrix, Array]:
        """Return a linear kernel's weight vectors, and their products with the origin.

        They are `coef @ (X[rows] - origin)`, for a CSC array `coef` with a row for each pair of
        classes. The vectors of the pairs in `known` are taken from there instead.
        """
        table = self.table
        # Each block gives a whole result, so one with fewer rows than that would save nothing.
        blocks = spans(max(1, len(rows)), max(BLOCK_VALUES // table.row_values, coef.shape[0]))
        weights = map_reduce(
            lambda block: coef[:, block].tocsr() @ table.take(rows[block]), blocks, operator.add
        )
        if sparse.issparse(weights) and (known or not sparse.issparse(self.X)):
            weights = weights.toarray("C")
        for pair, vector in known.items():
            weights[pair] = vector
        if not sparse.issparse(self.X):
            return weights, np.einsum("ij,j->i", weights, table.origin)
        weights = sparse.csr_array(weights).sorted_indices()
        columns = weights.indices if self.columns is None else self.columns[weights.indices]
        parts, shape = (weights.data, columns, weights.indptr), (coef.shape[0], self.X.shape[1])
        return sparse.csr_array(parts, shape), weights @ table.origin

    def take_support_vectors(self, support: Array) -> Matrix:
        """Return the support vectors, after freeing the table so that X has one copy at most."""
        if self.kernel.name == "precomputed":
            return np.empty((0, 0))
        del self.gram, self.table
        return self.X[support]


def _checked_square(K: Matrix, n_rows: int) -> Array:
    if sparse.issparse(K):
        raise TypeError("Sparse precomputed kernels are not supported.")
    matrix = _checks.matrix("X", K, any_order=True)
    if matrix.shape != (n_rows, n_rows):
        raise ValueError(
            f"Precomputed matrix must be a square matrix with a row for each of the {n_rows} "
            f"targets; got shape {matrix.shape}."
        )
    return matrix if matrix.flags.c_contiguous else matrix.T


def _is_mostly_at(origin: Array, X: Matrix) -> bool:
    """Return whether a dense X is cheaper in sparse form, as indicator columns are."""
    if sparse.issparse(X) or len(X) < MIN_COMPRESSED_ROWS:
        return False
    sample = X[:: len(X) // DENSITY_ROWS]
    return bool(SPARSE_WORK * np.count_nonzero(sample != origin) < sample.size)


def _gamma(gamma: float | str, X: Matrix, present: Array, weights: Array | None) -> float:
    """Return gamma as a number, resolving "auto" and "scale"."""
    if not isinstance(gamma, str):
        return gamma
    if gamma == "auto":
        return 1 / int(X.shape[1])
    if len(present) < X.shape[0]:
        given, weights = weights, np.zeros(X.shape[0])
        weights[present] = 1 if given is None else given[present]
    try:
        variance = _variance(X, None if weights is None else weights / weights.max())
    except ValueError:
        raise NotFiniteError from None
    scale = 1 / (int(X.shape[1]) * variance) if variance else 1.0
    if scale == math.inf:
        raise ValueError("The variance of X underflows float64, so gamma='scale' fails. Scale X.")
    return scale


def _variance(X: Matrix, weights: Array | None) -> float:
    """Return the variance of all values of X: that within the columns plus that between them."""
    _, (used,) = without_empty_columns(X)
    _, means, variances = column_moments(LocalBlocks(used, weights, work_per_value=16))
    d, empty = X.shape[1], X.shape[1] - len(means)
    shift = 0.0 if empty else means[0]  # so that a constant table gives exactly zero
    mean = (means - shift).sum() / d
    return float(variances.sum() + ((means - shift - mean) ** 2).sum() + empty * mean**2) / int(d)
