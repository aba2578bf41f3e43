"""Solves a fit's problems, one for each pair of classes, within its limits of steps and memory.

All sizes follow from the data and the budget, never from the threads, and so do the bits.
"""

import math
from collections.abc import Callable
from functools import partial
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
from fastml.solvers.svm.class_pairs import solve_small_pairs
from fastml.solvers.svm.data import TrainingData
from fastml.solvers.svm.kernel_matrix import has_lazy_rows
from fastml.solvers.svm.primal import better_plane, is_beyond_dual, primal_start, suits_primal
from fastml.solvers.svm.smo import DualSolution, DualSolver, Limits, Loops, Problem, UnboundedError
from fastml.solvers.svm.tables import Table

MAX_CAPACITY = 2048  # rows of a local kernel matrix; beyond that, parts are quicker
MIN_CAPACITY = 8  # a working set needs a few variables of either side
BYTES_PER_ENTRY = 20  # of a local matrix: itself, its Cholesky factor, and scratch space
WORKING_SET = 1024  # a larger one would save less on the other rows than its own matrix costs
LINEAR_WORKING_SET = 4  # times sqrt(n): its matrix then costs about one pass over the rows
SERIAL_WORK = 1 << 20  # rows squared times columns; a problem with less would queue for Python
PARALLEL_ROWS = 4096  # a problem with more can keep the threads busy by itself
PAIRS_PER_THREAD = 4  # with fewer, the threads that finish first would idle for long
# With no max_iter. Far beyond a sound problem's need, but finite.
MIN_STEP_LIMIT, STEP_LIMIT_PER_ROW = 10_000_000, 1000
LAST_TRY = 10  # steps a row, for a problem that rounding is all but sure to keep from `tol`
TRIAL_STEPS = 1000, 7000  # of SMO alone, in two turns; together they cost about a primal start
FEW_SUPPORT = 250  # with more, the first turn was spent on gathering them, and many may follow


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
    weights: Array | None  # only where they are better than those that `coef` gives


class Training:
    """Checks the limits of a fit. `budget` is in bytes."""

    def __init__(self, tol: float, max_iter: int, cache_size: float, verbose: int) -> None:
        self.tol = _checks.real("tol", tol, 0, ends="()")
        self.max_iter = _checks.integer("max_iter", max_iter, -1)
        self.budget = int(min(_checks.real("cache_size", cache_size, 0, ends="()"), 1e9) * 2**20)
        self.verbose = _checks.verbosity(verbose)

    def classify(self, data: TrainingData, pairs: ClassPairs) -> Solutions:
        starts = pairs.starts.tolist()

        def pose(pair: int) -> tuple[Array, Problem]:
            first, second = pairs.first[pair], pairs.second[pair]
            runs = [np.arange(starts[each], starts[each + 1]) for each in (first, second)]
            places = np.concatenate(runs)
            target = np.ones(len(places))
            target[len(runs[0]) :] = -1
            bound = pairs.bound[places] * target
            lower, upper = np.minimum(bound, 0), np.maximum(bound, 0)
            return places, Problem(pairs.rows[places], target, lower, upper)

        return self._run(data, pairs, pose, 0.0)

    def regress(self, data: TrainingData, problem: Problem, epsilon: float) -> Solutions:
        n = len(problem.rows)
        single = ClassPairs(problem.rows, problem.upper, *map(np.array, ([0, n, n], [0], [1])))
        return self._run(data, single, lambda _: (np.arange(n), problem), epsilon)

    def _run(
        self,
        data: TrainingData,
        pairs: ClassPairs,
        pose: Callable[[int], tuple[Array, Problem]],
        epsilon: float,
    ) -> Solutions:
        loops = Loops(kernels_for("svm.smo", data.size), kernels_for("svm.newton", data.size))
        counts = pairs.starts[1:] - pairs.starts[:-1]
        sizes = counts[pairs.first] + counts[pairs.second]
        largest = int(sizes.max())
        limits = self._limits(data, largest)
        at_once = max(1, self.budget // (BYTES_PER_ENTRY * min(limits.capacity, largest) ** 2))
        results = solve_small_pairs(loops.smo, data.gram, pairs, sizes, limits)
        left = np.flatnonzero(results.gap == math.inf).tolist()

        def from_primal(solver: Callable[[Limits], DualSolver], problem: Problem) -> DualSolution:
            start, own = primal_start(loops, data.table, problem, epsilon, limits), limits
            if start is not None and is_beyond_dual(data.table, problem, start, self.tol):
                own = limits._replace(most_steps=min(limits.most_steps, LAST_TRY * len(start)))
            return solver(own).solve(problem, start)

        def solve(pair: int, advance: Advance) -> _Machine:
            places, problem = pose(pair)
            hard = problem.is_hard()
            primal = data.kernel.name == "linear" and not hard and limits.most_steps > 0
            solver = partial(DualSolver, loops, data.gram, epsilon, advance=advance)
            if primal and suits_primal(data.table, problem, limits):
                trial = _trial(solver, data.table, problem, limits)
                dual = trial or from_primal(solver, problem)
            else:
                dual = solver(limits).solve(problem)
            (coef, intercept, steps, gap), weights = dual, None
            if hard and self.max_iter < 0 and steps == limits.most_steps:
                raise UnboundedError
            if primal and gap > self.tol and steps != self.max_iter:
                plane = better_plane(loops, data.table, problem, epsilon, limits, dual)
                weights, intercept = plane or (None, intercept)
            support = np.flatnonzero(coef)
            results.intercept[pair], results.steps[pair], results.gap[pair] = intercept, steps, gap
            return _Machine(places[support], coef[support], weights)

        if not _worth_threads(data, len(left), largest, at_once):
            at_once = 1
        # Overflow is found in the results, and reported as an error.
        with progress("SMO", None, self.verbose) as advance, np.errstate(all="ignore"):
            advance(int(results.steps.sum()))
            machines = run_tasks(lambda pair: solve(pair, advance), left, at_once=at_once)
        solved = dict(zip(left, machines, strict=True))
        support, dual_coef = _dual_coef(pairs, results, solved)
        intercept, weights = results.intercept, None
        if data.kernel.name == "linear":
            coef = _coef_by_pair(pairs, support, dual_coef)
            known = {pair: one.weights for pair, one in solved.items() if one.weights is not None}
            weights, offsets = data.weight_vectors(pairs.rows[support], coef, known)
            intercept = intercept - offsets
        converged = self._report(results)
        return Solutions(support, dual_coef, intercept, weights, results.steps, converged)

    def _limits(self, data: TrainingData, largest: int) -> Limits:
        fitting = math.isqrt(self.budget // BYTES_PER_ENTRY)
        capacity = min(max(fitting, MIN_CAPACITY), MAX_CAPACITY)
        working_set = min(WORKING_SET, capacity)
        if data.kernel.name == "linear":
            working_set = min(working_set, LINEAR_WORKING_SET * math.isqrt(largest))
        own_limit = max(MIN_STEP_LIMIT, STEP_LIMIT_PER_ROW * largest)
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
            f"Solver terminated early ({cause}): the optimality conditions are off by {gap:.3g}. "
            "Columns of like scale converge sooner."
        )
        return False


def _trial(
    solver: Callable[[Limits], DualSolver], table: Table, problem: Problem, limits: Limits
) -> DualSolution | None:
    """SMO alone, which is quickest where few rows are support. None if it does not soon finish."""
    if not has_lazy_rows(table, len(problem.rows)):  # little of their matrix would be read
        limits = limits._replace(capacity=limits.working_set)
    coef, steps = None, 0
    for allowed in TRIAL_STEPS:
        turn = limits._replace(most_steps=min(allowed, limits.most_steps - steps))
        found = solver(turn).solve(problem, coef)
        coef, steps = found.coef, steps + found.steps
        if found.gap <= limits.tol:
            return found._replace(steps=steps)
        if found.steps < allowed or np.count_nonzero(coef) > FEW_SUPPORT:
            break
    return None


def _worth_threads(data: TrainingData, n_pairs: int, largest: int, at_once: int) -> bool:
    """Whether to solve the pairs side by side, and not each in turn on all the threads."""
    if data.calls_python or largest**2 * data.size < SERIAL_WORK * data.n_rows:
        return False
    return largest <= PARALLEL_ROWS or min(at_once, n_pairs / PAIRS_PER_THREAD) >= thread_count()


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


def _coef_by_pair(pairs: ClassPairs, support: Array, dual_coef: Array) -> Matrix:
    """The coefficients as a sparse array of shape (pairs, support)."""
    k, (columns, lines) = len(dual_coef) + 1, dual_coef.T.nonzero()
    number = np.empty((k, k - 1), np.intp)  # of the pair, by a row's class and line
    for place in (pairs.first, pairs.second - 1), (pairs.second, pairs.first):
        number[place] = np.arange(len(pairs.first))
    own = pairs.starts.searchsorted(support[columns], "right") - 1
    starts = columns.searchsorted(np.arange(len(support) + 1))
    parts = dual_coef[lines, columns], number[own, lines], starts
    return sparse.csc_array(parts, (len(pairs.first), len(support)))
