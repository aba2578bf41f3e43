"""Support vector machines: classification, one class against one, and epsilon-regression.

Both are the dual problem of `svm_dual`. For two classes the targets are 1 and -1, and a row's
coefficient has its target's sign and at most the size C times its weight. For regression the
targets are y, and the coefficient may have either sign.
"""

import math
from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels_for
from fastml._runtime.pool import run_tasks
from fastml._runtime.progress import Advance, progress
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.exceptions import warn_unconverged
from fastml.solvers.svm_data import BlockKernel, Kernel, TrainingData, checked_kernel
from fastml.solvers.svm_dual import DualSolver, Limits, Loops, Problem, UnboundedError
from fastml.solvers.svm_primal import primal_start

MOST_CAPACITY = 2048  # rows of a local kernel matrix; beyond that, parts are quicker
WORKING_SET = 1024  # a larger one would save less on the other rows than its own matrix costs
LINEAR_WORKING_SET = 4  # times sqrt(n): its matrix then costs about one pass over the rows
LEAST_CAPACITY = 8  # a working set needs a few variables of either side
BYTES_PER_ENTRY = 20  # of a local matrix: itself, its Cholesky factor, and scratch space
PARALLEL_ROWS = 4096  # a problem with more can keep the threads busy by itself
PAIRS_PER_THREAD = 4  # with fewer, the threads that finish first would idle for long
# With no max_iter. Far beyond a sound problem's need, but finite.
LEAST_STEP_LIMIT, STEP_LIMIT_PER_ROW = 10_000_000, 1000


class SupportVectorMachine(NamedTuple):
    """A fitted model, in the layout of scikit-learn's attributes."""

    kernel: Kernel  # with gamma as a number
    classes: Array | None  # those that have weight; None for regression
    support: Array  # the rows of X that have a coefficient, ordered by class
    n_support: Array  # how many of them each class has
    vectors: Matrix  # those rows; empty for a precomputed kernel
    dual_coef: Array  # (classes - 1, len(support)): each row's coefficients against the others
    intercept: Array  # for each pair of classes
    coef: Matrix | None  # (pairs, columns): the weight vectors of a linear kernel
    n_iter: Array  # SMO steps for each pair
    converged: bool


class _Machine(NamedTuple):
    """One solved problem."""

    rows: Array  # those that have a coefficient
    coef: Array
    intercept: float
    weights: Matrix | None
    steps: int
    gap: float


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
        The price of violating the margin; infinity gives the hard margin.
    kernel : Kernel
        The kernel's name and parameters.
    sample_weight : array of shape (n,), optional
        Multiplies C. A row whose weight is not positive is absent.
    class_weight : array with an entry for each sorted distinct label, optional
        Multiplies C. A class without weight is absent.
    tol : float
        The greatest violation of the optimality conditions, in units of the margin.
    max_iter : int
        The most SMO steps for a pair of classes, or -1 for no limit of the caller's.
    cache_size : float
        Megabytes for kernel values.
    verbose : int
        Above zero, show a progress bar.

    Returns
    -------
    SupportVectorMachine
        With two classes a positive decision means the second; with more, the first of each pair.

    Raises
    ------
    ValueError
        If C is infinite and two classes cannot be separated.
    """
    C = _checks.real("C", C, 0, ends="(]")
    classes, labels = _encode(y)
    weights = row_weights(sample_weight, len(labels))
    shares = np.ones(len(labels)) if weights is None else weights
    if class_weight is not None:
        shares = shares * _checks.array("class_weight", class_weight, classes.shape)[labels]
    present = np.flatnonzero(shares > 0)
    counts = np.bincount(labels[present], minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            "The number of classes has to be greater than one; got 1 class."
            if len(classes) == 1
            else "Invalid input - all samples with positive weights belong to the same class."
        )
    classes, ends = classes[counts > 0], counts[counts > 0].cumsum().tolist()
    ordered = present[labels[present].argsort(kind="stable")]
    members = [ordered[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    pairs = list(combinations(members, 2))

    def problem(pair: int) -> Problem:
        first, second = pairs[pair]
        rows = np.concatenate((first, second))
        target = np.ones(len(rows))
        target[len(first) :] = -1
        bound = C * shares[rows] * target
        return Problem(rows, target, np.minimum(bound, 0), np.maximum(bound, 0))

    training = _Training(tol, max_iter, cache_size, verbose)
    data = TrainingData(X, checked_kernel(kernel), len(labels), present, weights, training.budget)
    sizes = [len(first) + len(second) for first, second in pairs]
    try:
        machines = training.run(data, problem, sizes, 0.0)
    except UnboundedError:
        raise ValueError(
            "C=inf asks for a hard margin, but the classes cannot be separated with this kernel, "
            "or only by a margin too thin to find in float64. Choose a finite C."
        ) from None
    model = _assemble(data, members, machines, training.report(machines))._replace(classes=classes)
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
) -> SupportVectorMachine:
    """Fit a support vector regression, in which errors up to `epsilon` cost nothing.

    The other parameters are those of `fit_svm`; `epsilon` and `tol` are in the units of y.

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
    training = _Training(tol, max_iter, cache_size, verbose)
    data = TrainingData(X, checked_kernel(kernel), len(y), rows, weights, training.budget)
    bound = np.full(len(y), C) if weights is None else C * weights[rows]
    level = float(np.partition(y[rows], len(rows) // 2)[len(rows) // 2])  # an offset would cancel
    problem = Problem(rows, y[rows] - level, -bound, bound)
    try:
        machines = training.run(data, lambda _: problem, [len(rows)], epsilon)
    except UnboundedError:
        raise ValueError(
            "C=inf asks for a fit within epsilon of every target, but this kernel has none that "
            "can be found in float64. Choose a finite C or a larger epsilon."
        ) from None
    model = _assemble(data, [rows], machines, training.report(machines))
    return model._replace(intercept=model.intercept + level)


class _Training:
    """The checked limits of a fit, and the solving of its problems within them."""

    def __init__(self, tol: float, max_iter: int, cache_size: float, verbose: int) -> None:
        self.tol = _checks.real("tol", tol, 0, ends="()")
        self.max_iter = _checks.integer("max_iter", max_iter, -1)
        self.budget = int(_checks.real("cache_size", cache_size, 0, ends="()") * 2**20)
        self.verbose = _checks.verbosity(verbose)

    def run(
        self,
        data: TrainingData,
        problem: Callable[[int], Problem],
        sizes: list[int],
        epsilon: float,
    ) -> list[_Machine]:
        """Sizes follow from the data and the budget, never from the threads, and so do the bits."""
        loops = Loops(kernels_for("svm", data.size), kernels_for("svm_newton", data.size))
        fitting = math.isqrt(self.budget // BYTES_PER_ENTRY)
        capacity = min(max(fitting, LEAST_CAPACITY), MOST_CAPACITY)
        at_once = max(1, self.budget // (BYTES_PER_ENTRY * min(capacity, max(sizes)) ** 2))
        working_set = min(WORKING_SET, capacity)
        if data.kernel.name == "linear":
            working_set = min(working_set, LINEAR_WORKING_SET * math.isqrt(max(sizes)))
        if data.calls_python or (
            max(sizes) > PARALLEL_ROWS
            and min(at_once, len(sizes) / PAIRS_PER_THREAD) < thread_count()
        ):
            at_once = 1

        def solve(number: int, advance: Advance) -> _Machine:
            posed = problem(number)
            rows, hard = posed.rows, posed.upper.max() == math.inf
            own_limit = max(LEAST_STEP_LIMIT, STEP_LIMIT_PER_ROW * len(rows))
            most_steps = own_limit if self.max_iter < 0 else self.max_iter
            limits = Limits(self.tol, most_steps, capacity, working_set)
            start = None
            if data.kernel.name == "linear" and not hard and self.max_iter != 0:
                start = primal_start(loops, data.table, posed, epsilon, limits)
            solver = DualSolver(loops, data.gram, epsilon, limits, advance)
            coef, intercept, steps, gap = solver.solve(posed, start)
            if hard and self.max_iter < 0 and steps == own_limit:
                raise UnboundedError
            support = np.flatnonzero(coef)
            rows, coef = rows[support], coef[support]
            weights, offset = data.weight_vector(rows, coef)
            return _Machine(rows, coef, intercept - offset, weights, steps, gap)

        # Overflow is found in the results, and reported as an error.
        with progress("SMO", None, self.verbose) as advance, np.errstate(all="ignore"):
            return run_tasks(lambda n: solve(n, advance), range(len(sizes)), at_once=at_once)

    def report(self, machines: list[_Machine]) -> bool:
        """Whether all have converged, with a warning if not."""
        worst = max(machines, key=lambda machine: machine.gap)
        if worst.gap <= self.tol:
            return True
        cause = (
            f"max_iter={self.max_iter}"
            if worst.steps == self.max_iter
            else f"after {worst.steps} steps, with tol={self.tol:g} out of reach"
        )
        warn_unconverged(
            f"Solver terminated early ({cause}).  Consider pre-processing your data with "
            f"StandardScaler or MinMaxScaler. The optimality conditions are off by {worst.gap:.3g}."
        )
        return False


def _encode(y: Any) -> tuple[Array, Array]:
    labels = np.asarray(y)
    if labels.ndim != 1 or not len(labels):
        raise ValueError(f"y must hold one label for each row; got shape {labels.shape}.")
    if labels.dtype.kind == "f":
        _checks.finite("y", labels)
    classes = np.unique(labels)
    return classes, classes.searchsorted(labels)


def row_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """As in scikit-learn, a negative weight counts as zero."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _checks.array("sample_weight", sample_weight, (n_rows,)).clip(0)
    if not weights.any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return weights


def _assemble(
    data: TrainingData, members: list[Array], machines: list[_Machine], converged: bool
) -> SupportVectorMachine:
    """A row's coefficient against class c is in line c, or c - 1 if its own class is below c."""
    used = np.zeros(data.n_rows, bool)
    for machine in machines:
        used[machine.rows] = True
    supports = [rows[used[rows]] for rows in members]
    support = np.concatenate(supports)
    place = np.empty(data.n_rows, np.intp)
    place[support] = np.arange(len(support))
    dual_coef = np.zeros((max(1, len(members) - 1), len(support)))
    pairs = combinations(range(max(2, len(members))), 2)
    for (first, second), machine in zip(pairs, machines, strict=True):
        lines = np.where(machine.coef > 0, second - 1, first)
        dual_coef[lines, place[machine.rows]] = machine.coef
    weights = [machine.weights for machine in machines]
    stack = sparse.vstack if sparse.issparse(weights[0]) else np.array
    return SupportVectorMachine(
        data.kernel,
        None,
        support.astype(np.int32 if data.n_rows < 2**31 else np.int64),
        np.array([len(rows) for rows in supports], np.int32),
        data.release(support),
        dual_coef,
        np.array([machine.intercept for machine in machines]),
        None if weights[0] is None else stack(weights),
        np.array([machine.steps for machine in machines]),
        converged,
    )
