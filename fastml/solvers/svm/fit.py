"""Support vector machines: classification, one class against one, and epsilon-regression.

Both are the dual problem of `smo.py`. For two classes the targets are 1 and -1, and a row's
coefficient has its target's sign and an absolute value of at most C times its weight. For
regression the targets are y, and the coefficient may have either sign.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.memo import Memo
from fastml._layouts.svm import ClassPairs
from fastml._typing import Array, Matrix
from fastml.solvers.svm.class_pairs import MAX_ROWS
from fastml.solvers.svm.data import BlockKernel, Kernel, TrainingData, checked_kernel
from fastml.solvers.svm.smo import DualProblem, UnboundedError
from fastml.solvers.svm.training import Solutions, SVMTrainer

PAIR_BYTES = 512  # for each pair of classes: its results in a fit, and its decisions in predictions
MULTIPLY_ADDS_PER_SECOND = 1e11  # the peak of a fast core
ROWS_PER_SUPPORT_VECTOR = 20  # a guess for the time of a fit; most fits have fewer


class SupportVectorMachine(NamedTuple):
    """A fitted support vector machine, in the layout of scikit-learn's attributes.

    Attributes
    ----------
    kernel : Kernel
        The kernel, with `gamma` as a number.
    classes : ndarray of shape (n_classes,) or None
        The labels that have weight, or None for a regression.
    support : ndarray of shape (n_SV,)
        The indices in X of the support vectors, ordered by class.
    n_support : ndarray of shape (n_classes,), or (1,) for a regression
        The number of support vectors in each class.
    vectors : ndarray or sparse matrix of shape (n_SV, d)
        The support vectors. Empty for a precomputed kernel.
    dual_coef : ndarray of shape (n_classes - 1, n_SV), or (1, n_SV) for a regression
        Each support vector's signed coefficients against the other classes.
    intercept : ndarray of shape (n_pairs,)
        The constant of each pair's decision function.
    coef : ndarray or sparse matrix of shape (n_pairs, d), or None
        The weight vectors, if the kernel is linear.
    n_iter : ndarray of shape (n_pairs,)
        The SMO steps taken for each pair.
    converged : bool
        Whether every pair reached `tol`.
    """

    kernel: Kernel
    classes: Array | None
    support: Array
    n_support: Array
    vectors: Matrix
    dual_coef: Array
    intercept: Array
    coef: Matrix | None
    n_iter: Array
    converged: bool

    def compared_vectors(self) -> Matrix:
        """Return the vectors with which a new row's kernel values are computed.

        Returns
        -------
        ndarray or sparse matrix
            `coef` for a linear kernel, and else `vectors`.
        """
        return self.coef if self.kernel.name == "linear" else self.vectors


def fit_svm(
    X: Matrix | BlockKernel,
    y: Any,
    *,
    C: float = 1.0,
    kernel: Kernel = Kernel(),  # noqa: B008 (immutable)
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: float = 1e-3,
    max_iter: int = -1,
    cache_size: float = 200,
    verbose: int = 0,
    memo: Memo | None = None,
) -> SupportVectorMachine:
    """Fit a support vector classifier for each pair of classes.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
        For the precomputed kernel, its (n, n) matrix, or a function that gives the block of that
        matrix for two arrays of row numbers.
    y : array of shape (n,)
        The labels.
    C : float
        The penalty for violating the margin. Infinity gives the hard margin.
    kernel : Kernel
        The kernel's name and parameters.
    sample_weight : array of shape (n,), optional
        Multiplies C. A row whose weight is not positive is absent.
    class_weight : array with an entry for each sorted distinct label, optional
        Multiplies C. A class without weight is absent.
    tol : float
        The greatest violation of the optimality conditions, in units of the margin.
    max_iter : int
        The most SMO steps for a pair of classes. -1 means 10 million or 1,000 a row, if more.
    cache_size : float
        Megabytes for kernel values.
    verbose : int
        Above zero, show a progress bar.
    memo : Memo, optional
        For fastml's searches: what fits that differ only in C or epsilon share.

    Returns
    -------
    SupportVectorMachine
        With two classes a positive decision means the second; with more, the first of each pair.

    Raises
    ------
    ValueError
        If C is infinite and two classes cannot be separated.
    MemoryError
        At once, if there are too many pairs of classes for this process.
    """
    C = _checks.real("C", C, 0, ends="(]")
    classes, labels = _encode(y)
    weights = row_weights(sample_weight, len(labels))
    factors = np.ones(len(labels)) if weights is None else weights
    if class_weight is not None:
        factors = factors * _checks.array("class_weight", class_weight, classes.shape)[labels]
    present = np.flatnonzero(factors > 0)
    counts = np.bincount(labels[present], minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            "y holds 1 class, and a classifier needs two."
            if len(classes) == 1
            else "The weights leave only 1 class, and a classifier needs two."
        )
    classes, starts = classes[counts > 0], np.append(0, counts[counts > 0].cumsum())
    rows = present[labels[present].argsort(kind="stable")]
    _check_memory(X, checked_kernel(kernel), counts[counts > 0])
    first, second = np.triu_indices(len(classes), 1)

    trainer = SVMTrainer(tol, max_iter, cache_size, verbose, memo or Memo())
    data = TrainingData(X, checked_kernel(kernel), len(labels), present, weights, trainer.budget)
    try:
        with backend_for(_fit_seconds(data)):
            pairs = ClassPairs(rows, C * factors[rows], starts, first, second)
            solutions = trainer.classify(data, pairs)
    except UnboundedError:
        raise ValueError(
            "C=inf asks for a hard margin, but the classes cannot be separated with this kernel, "
            "or only by a margin too thin to find in float64. Choose a finite C or, if the columns "
            "have very different units, scale them."
        ) from None
    model = _model(data, classes, rows, starts, solutions)
    if len(classes) > 2:
        return model
    return model._replace(
        dual_coef=-model.dual_coef,
        intercept=0 - model.intercept,
        coef=None if model.coef is None else -model.coef,
    )


def fit_svr(
    X: Matrix | BlockKernel,
    y: Any,
    *,
    C: float = 1.0,
    epsilon: float = 0.1,
    kernel: Kernel = Kernel(),  # noqa: B008 (immutable)
    sample_weight: Any = None,
    tol: float = 1e-3,
    max_iter: int = -1,
    cache_size: float = 200,
    verbose: int = 0,
    memo: Memo | None = None,
) -> SupportVectorMachine:
    """Fit a support vector regression, in which errors up to `epsilon` cost nothing.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
        The rows, or a precomputed kernel as in `fit_svm`.
    y : array of shape (n,)
        The targets.
    C : float
        The penalty for each unit of error beyond `epsilon`. Infinity allows no such error.
    epsilon : float
        The largest error that costs nothing, in the units of y.
    kernel : Kernel
        The kernel's name and parameters.
    sample_weight : array of shape (n,), optional
        Multiplies C. A row whose weight is not positive is absent.
    tol : float
        The greatest violation of the optimality conditions, in the units of y.
    max_iter : int
        The most SMO steps. -1 means 10 million or 1,000 a row, if more.
    cache_size : float
        Megabytes for kernel values.
    verbose : int
        Above zero, show a progress bar.
    memo : Memo, optional
        For fastml's searches: what fits that differ only in C or epsilon share.

    Returns
    -------
    SupportVectorMachine
        A model whose `classes` is None. `svm_decision` gives its predictions.

    Raises
    ------
    ValueError
        If C is infinite and no function of the kernel comes within `epsilon` of every target.
    """
    C = _checks.real("C", C, 0, ends="(]")
    epsilon = _checks.real("epsilon", epsilon, 0)
    y = _checks.array("y", y, (None,))
    weights = row_weights(sample_weight, len(y))
    rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    trainer = SVMTrainer(tol, max_iter, cache_size, verbose, memo or Memo())
    data = TrainingData(X, checked_kernel(kernel), len(y), rows, weights, trainer.budget)
    bound = np.full(len(y), C) if weights is None else C * weights[rows]
    # The targets are centred, since a large offset would cancel in the residuals.
    median = float(np.partition(y[rows], len(rows) // 2)[len(rows) // 2])
    problem = DualProblem(rows, y[rows] - median, -bound, bound)
    try:
        with backend_for(_fit_seconds(data)):
            solutions = trainer.regress(data, problem, epsilon)
    except UnboundedError:
        raise ValueError(
            "C=inf asks for a fit within epsilon of every target, but this kernel has none that "
            "can be found in float64. Choose a finite C or a larger epsilon."
        ) from None
    model = _model(data, None, rows, np.array([0, len(rows)]), solutions)
    return model._replace(intercept=model.intercept + median)


def least_seconds(X: Matrix, n_vectors: int) -> float:
    """Return a lower estimate of the time for the kernel values of X with `n_vectors` rows."""
    return float(X.size) * n_vectors / MULTIPLY_ADDS_PER_SECOND


def _fit_seconds(data: TrainingData) -> float:
    """Return a lower estimate of a fit's time. Only a nonlinear kernel's is sure to be long."""
    if data.kernel.name in ("linear", "precomputed"):
        return 0.0
    return least_seconds(data.X, data.n_rows // ROWS_PER_SUPPORT_VECTOR)


def _check_memory(X: Matrix | BlockKernel, kernel: Kernel, counts: Array) -> None:
    """Raise MemoryError if the results for all pairs of classes would not fit.

    The rows of small classes are likely to be support vectors, each with a coefficient against
    every other class.
    """
    k, support = len(counts), int(np.minimum(counts, MAX_ROWS // 2).sum())
    n_pairs, has_weights = k * (k - 1) // 2, kernel.name == "linear" and not sparse.issparse(X)
    width = max(np.shape(X)[1:], default=0) if has_weights else 0  # type: ignore[arg-type]
    _checks.check_memory(
        f"A classifier for each of the {n_pairs:,} pairs of {k:,} classes",
        n_pairs * (PAIR_BYTES + 8 * width) + 8 * k * support,
    )


def _encode(y: Any) -> tuple[Array, Array]:
    """Return the sorted distinct labels, and each row's index among them."""
    _checks.not_lazy(y=y)
    labels = _checks.as_array("y", y)
    if labels.ndim != 1 or not len(labels):
        raise ValueError(f"y must hold one label for each row; got shape {labels.shape}.")
    if labels.dtype.kind == "f":
        _checks.finite("y", labels)
    classes = np.unique(labels)
    return classes, classes.searchsorted(labels)


def row_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Return the checked sample weights. As in scikit-learn, a negative weight counts as zero."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _checks.array("sample_weight", sample_weight, (n_rows,)).clip(0)
    if not weights.any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return weights


def _model(
    data: TrainingData, classes: Array | None, rows: Array, starts: Array, solutions: Solutions
) -> SupportVectorMachine:
    """Assemble the fitted model. `rows` are ordered by class, and the classes begin at `starts`."""
    support, ends = rows[solutions.support], solutions.support.searchsorted(starts)
    return SupportVectorMachine(
        data.kernel,
        classes,
        support.astype(np.int32 if data.n_rows < 2**31 else np.int64),
        (ends[1:] - ends[:-1]).astype(np.int32),
        data.take_support_vectors(support),
        solutions.dual_coef,
        solutions.intercept,
        solutions.weights,
        solutions.steps,
        solutions.converged,
    )
