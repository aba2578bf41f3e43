"""Solves a fit's problems, one for each pair of classes, within its limits of steps and memory.

All sizes follow from the data and the budget, never from the threads, and so do the bits.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels_for
from fastml._layouts.svm import ClassPairs, PairResults
from fastml._runtime.pool import run_tasks
from fastml._runtime.progress import Advance, progress
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.exceptions import warn_unconverged
from fastml.solvers import svm_pairs
from fastml.solvers.svm_data import TrainingData
from fastml.solvers.svm_dual import DualSolver, Limits, Loops, Problem, UnboundedError
from fastml.solvers.svm_primal import primal_start
from fastml.solvers.svm_table import DenseTable

MOST_CAPACITY = 2048  # rows of a local kernel matrix; beyond that, parts are quicker
LEAST_CAPACITY = 8  # a working set needs a few variables of either side
BYTES_PER_ENTRY = 20  # of a local matrix: itself, its Cholesky factor, and scratch space
WORKING_SET = 1024  # a larger one would save less on the other rows than its own matrix costs
LINEAR_WORKING_SET = 4  # times sqrt(n): its matrix then costs about one pass over the rows
SERIAL_WORK = (
    1 << 20
)  # problems with less, in rows squared times columns, would only queue for Python
PARALLEL_ROWS = 4096  # a problem with more can keep the threads busy by itself
PAIRS_PER_THREAD = 4  # with fewer, the threads that finish first would idle for long
# With no max_iter. Far beyond a sound problem's need, but finite.
LEAST_STEP_LIMIT, STEP_LIMIT_PER_ROW = 10_000_000, 1000


class Solutions(NamedTuple):
    """Of all the problems together."""

    support: Array  # the places in `ClassPairs.rows` of the rows that have a coefficient
    dual_coef: Array
    intercept: Array
    weights: Matrix | None
    steps: Array
    converged: bool


class _Machine(NamedTuple):
    """One solved problem. Only its support is kept: there may be very many."""

    places: Array
    coef: Array
    weights: Matrix | None


class Training:
    """Checks the limits of a fit. `budget` is in bytes."""

    def __init__(self, tol: float, max_iter: int, cache_size: float, verbose: int) -> None:
        self.tol = _checks.real("tol", tol, 0, ends="()")
        self.max_iter = _checks.integer("max_iter", max_iter, -1)
        self.budget = int(min(_checks.real("cache_size", cache_size, 0, ends="()"), 1e9) * 2**20)
        self.verbose = _checks.verbosity(verbose)

    def classify(self, data: TrainingData, pairs: ClassPairs) -> Solutions:
        starts, counts = pairs.starts.tolist(), pairs.starts[1:] - pairs.starts[:-1]

        def pose(pair: int) -> tuple[Array, Problem]:
            first, second = pairs.first[pair], pairs.second[pair]
            runs = [np.arange(starts[each], starts[each + 1]) for each in (first, second)]
            places = np.concatenate(runs)
            target = np.ones(len(places))
            target[len(runs[0]) :] = -1
            bound = pairs.bound[places] * target
            lower, upper = np.minimum(bound, 0), np.maximum(bound, 0)
            return places, Problem(pairs.rows[places], target, lower, upper)

        largest = int((counts[pairs.first] + counts[pairs.second]).max())
        return self._run(data, pairs, pose, largest, 0.0)

    def regress(self, data: TrainingData, problem: Problem, epsilon: float) -> Solutions:
        n = len(problem.rows)
        single = ClassPairs(problem.rows, problem.upper, *map(np.array, ([0, n, n], [0], [1])))
        return self._run(data, single, lambda _: (np.arange(n), problem), n, epsilon)

    def _run(
        self,
        data: TrainingData,
        pairs: ClassPairs,
        pose: Callable[[int], tuple[Array, Problem]],
        largest: int,
        epsilon: float,
    ) -> Solutions:
        loops = Loops(kernels_for("svm", data.size), kernels_for("svm_newton", data.size))
        limits = self._limits(data, largest)
        at_once = max(1, self.budget // (BYTES_PER_ENTRY * min(limits.capacity, largest) ** 2))
        results = _small_pairs(loops, data, pairs, largest, limits, at_once)
        left = np.flatnonzero(results.gap == math.inf).tolist()

        def solve(pair: int, advance: Advance) -> _Machine:
            places, problem = pose(pair)
            hard, start = problem.is_hard(), None
            if data.kernel.name == "linear" and not hard and limits.most_steps:
                start = primal_start(loops, data.table, problem, epsilon, limits)
            solver = DualSolver(loops, data.gram, epsilon, limits, advance)
            coef, intercept, steps, gap = solver.solve(problem, start)
            if hard and self.max_iter < 0 and steps == limits.most_steps:
                raise UnboundedError
            support = np.flatnonzero(coef)
            weights, offset = data.weight_vector(problem.rows[support], coef[support])
            results.intercept[pair] = intercept - offset
            results.steps[pair], results.gap[pair] = steps, gap
            return _Machine(places[support], coef[support], weights)

        if not _worth_threads(data, len(left), largest, at_once):
            at_once = 1
        # Overflow is found in the results, and reported as an error.
        with progress("SMO", None, self.verbose) as advance, np.errstate(all="ignore"):
            advance(int(results.steps.sum()))
            machines = run_tasks(lambda pair: solve(pair, advance), left, at_once=at_once)
        solved = dict(zip(left, machines, strict=True))
        return Solutions(
            *_dual_coef(pairs, results, solved),
            results.intercept,
            _weights(results, solved) if data.kernel.name == "linear" else None,
            results.steps,
            self._report(results),
        )

    def _limits(self, data: TrainingData, largest: int) -> Limits:
        fitting = math.isqrt(self.budget // BYTES_PER_ENTRY)
        capacity = min(max(fitting, LEAST_CAPACITY), MOST_CAPACITY)
        working_set = min(WORKING_SET, capacity)
        if data.kernel.name == "linear":
            working_set = min(working_set, LINEAR_WORKING_SET * math.isqrt(largest))
        own_limit = max(LEAST_STEP_LIMIT, STEP_LIMIT_PER_ROW * largest)
        most_steps = own_limit if self.max_iter < 0 else self.max_iter
        return Limits(self.tol, most_steps, capacity, working_set)

    def _report(self, results: PairResults) -> bool:
        """Whether all have converged, with a warning if not."""
        worst = results.gap.argmax()
        gap, steps = results.gap[worst], results.steps[worst]
        if gap <= self.tol:
            return True
        cause = (
            f"max_iter={self.max_iter}"
            if steps == self.max_iter
            else f"after {steps} steps, with tol={self.tol:g} out of reach"
        )
        warn_unconverged(
            f"Solver terminated early ({cause}).  Consider pre-processing your data with "
            f"StandardScaler or MinMaxScaler. The optimality conditions are off by {gap:.3g}."
        )
        return False


def _worth_threads(data: TrainingData, n_pairs: int, largest: int, at_once: int) -> bool:
    """Whether to solve the pairs side by side, and not each in turn on all the threads."""
    if data.calls_python or largest**2 * data.size < SERIAL_WORK * data.n_rows:
        return False
    return largest <= PARALLEL_ROWS or min(at_once, n_pairs / PAIRS_PER_THREAD) >= thread_count()


def _small_pairs(
    loops: Loops, data: TrainingData, pairs: ClassPairs, largest: int, limits: Limits, at_once: int
) -> PairResults:
    """The results of the pairs that can be solved in bulk. If none can, `dual_coef` is empty."""
    table = None if data.kernel.name == "precomputed" else data.table
    n_pairs = len(pairs.first)
    if not (isinstance(table, DenseTable) and svm_pairs.suits(table, n_pairs, largest, limits)):
        return _unsolved(n_pairs, (0, 0), 0)
    columns = table.row_values if data.kernel.name == "linear" else 0
    results = _unsolved(n_pairs, (len(pairs.starts) - 2, len(pairs.rows)), columns)
    function = data.kernel.function()
    svm_pairs.solve_small_pairs(
        loops.smo, table, function, pairs, largest, limits, results, at_once
    )
    if columns:
        results.intercept[:] -= (results.weights * table.origin).sum(1)
    return results


def _unsolved(n_pairs: int, shape: tuple[int, int], columns: int) -> PairResults:
    steps, gap = np.zeros(n_pairs, np.int64), np.full(n_pairs, math.inf)
    return PairResults(np.zeros(shape), np.zeros((n_pairs, columns)), np.zeros(n_pairs), steps, gap)


def _dual_coef(
    pairs: ClassPairs, results: PairResults, solved: dict[int, _Machine]
) -> tuple[Array, Array]:
    """The support, and its coefficients.

    A row's coefficient against class c is in line c, or c - 1 if its own class is below c.
    """
    in_bulk = results.dual_coef.size > 0
    used: Any = results.dual_coef.any(0) if in_bulk else np.zeros(len(pairs.rows), bool)
    for machine in solved.values():
        used[machine.places] = True
    support = np.flatnonzero(used)
    shape = len(pairs.starts) - 2, len(support)
    dual_coef = results.dual_coef.take(support, 1) if in_bulk else np.zeros(shape)
    for pair, machine in solved.items():
        lines = np.where(machine.coef > 0, pairs.second[pair] - 1, pairs.first[pair])
        dual_coef[lines, support.searchsorted(machine.places)] = machine.coef
    return support, dual_coef


def _weights(results: PairResults, solved: dict[int, _Machine]) -> Matrix:
    if results.weights.size == 0:
        rows = [machine.weights for machine in solved.values()]
        return sparse.vstack(rows, "csr") if sparse.issparse(rows[0]) else np.array(rows)
    for pair, machine in solved.items():
        results.weights[pair] = machine.weights
    return results.weights
