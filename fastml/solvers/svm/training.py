"""Solve a fit's dual problems, one for each pair of classes, within its step and memory limits.

All sizes follow from the data and the memory budget, never from the number of threads. The result
therefore has the same bits on any number of threads.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._data.memo import Memo
from fastml._layouts.svm import ClassPairs, PairResults
from fastml._runtime.pool import run_tasks
from fastml._runtime.progress import Advance, progress
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.exceptions import warn_unconverged
from fastml.solvers.svm.class_pairs import MAX_ROWS, MIN_PAIRS, solve_small_pairs
from fastml.solvers.svm.data import TrainingData
from fastml.solvers.svm.kernel_matrix import has_lazy_rows
from fastml.solvers.svm.primal import (
    better_hyperplane,
    hessian_fits,
    primal_start,
    rounding_exceeds_tol,
    suits_primal,
)
from fastml.solvers.svm.smo import (
    DualProblem,
    DualSolution,
    DualSolver,
    SMOLimits,
    UnboundedError,
)
from fastml.solvers.svm.steering import SteeredSolver, suits_float32
from fastml.solvers.svm.tables import SampleTable

MAX_CAPACITY = 2048  # rows of a local kernel matrix; beyond that, working sets are quicker
MIN_CAPACITY = 8  # a working set needs a few variables of either side
BYTES_PER_ENTRY = 20  # of a local matrix: itself, its Cholesky factor, and scratch space
WORKING_SET = 1024  # a larger one would save less on the other rows than its own matrix costs
LINEAR_WORKING_SET = 4  # times sqrt(n): its matrix then costs about one pass over the rows
# Rows squared times columns. Smaller problems would mostly wait for the GIL on several threads.
SERIAL_WORK = 1 << 20
PARALLEL_ROWS = 4096  # a problem with more can keep the threads busy by itself
PAIRS_PER_THREAD = 4  # with fewer, the threads that finish first would idle for long
# The limit if max_iter is -1. It is far beyond what a well-posed problem needs, but finite.
MIN_STEP_LIMIT, STEP_LIMIT_PER_ROW = 10_000_000, 1000
ROUNDING_LIMITED_STEPS = 10  # for each row, where rounding will almost surely keep SMO from `tol`
# The steps in the two rounds of SMO's trial. Together they cost about as much as a primal start.
TRIAL_STEPS = 1000, 7000
# With more support vectors after the first round, many more are likely, so the trial ends.
MAX_TRIAL_SUPPORT = 250
LONG_TRIAL_STEPS = 200  # for each column; on long rows they too cost about as much as that start


class Solutions(NamedTuple):
    """The solutions of all the pairs of classes together."""

    support: Array  # the positions in `ClassPairs.rows` of the support vectors
    dual_coef: Array
    intercept: Array
    weights: Matrix | None
    steps: Array
    converged: bool


class _PairSolution(NamedTuple):
    """The solution of one problem. Only its support is kept, since there may be very many pairs."""

    positions: Array
    coef: Array
    weights: Array | None  # only where they are better than those that `coef` gives


class SVMTrainer:
    """Checks the limits of a fit, and solves its problems within them. `budget` is in bytes."""

    def __init__(
        self, tol: float, max_iter: int, cache_size: float, verbose: int, memo: Memo
    ) -> None:
        self.tol = _checks.real("tol", tol, 0, ends="()")
        self.max_iter = _checks.integer("max_iter", max_iter, -1)
        self.budget = int(min(_checks.real("cache_size", cache_size, 0, ends="()"), 1e9) * 2**20)
        self.verbose = _checks.verbosity(verbose)
        self.memo = memo

    def classify(self, data: TrainingData, pairs: ClassPairs) -> Solutions:
        """Solve the problem of each pair of classes, whose first class has the target 1."""
        starts = pairs.starts.tolist()

        def make_problem(pair: int) -> tuple[Array, DualProblem]:
            first, second = pairs.first[pair], pairs.second[pair]
            runs = [np.arange(starts[each], starts[each + 1]) for each in (first, second)]
            positions = np.concatenate(runs)
            target = np.ones(len(positions))
            target[len(runs[0]) :] = -1
            bound = pairs.bound[positions] * target
            lower, upper = np.minimum(bound, 0), np.maximum(bound, 0)
            return positions, DualProblem(pairs.rows[positions], target, lower, upper)

        return self._run(data, pairs, make_problem, 0.0)

    def regress(self, data: TrainingData, problem: DualProblem, epsilon: float) -> Solutions:
        """Solve a regression's one problem, as a single pair whose second class is empty."""
        n = len(problem.rows)
        single = ClassPairs(problem.rows, problem.upper, *map(np.array, ([0, n, n], [0], [1])))
        return self._run(data, single, lambda _: (np.arange(n), problem), epsilon)

    def _run(
        self,
        data: TrainingData,
        pairs: ClassPairs,
        make_problem: Callable[[int], tuple[Array, DualProblem]],
        epsilon: float,
    ) -> Solutions:
        """Solve the small pairs in a batch, and the rest one by one; collect the solutions.

        `make_problem` returns a pair's positions in `pairs.rows`, and its problem.
        """
        counts = pairs.starts[1:] - pairs.starts[:-1]
        sizes = counts[pairs.first] + counts[pairs.second]
        largest = int(sizes.max())
        budget = self.budget - data.share_matrix(self.memo, self.budget)
        limits = self._limits(data, largest, budget)
        can_steer = largest > (limits.capacity if len(sizes) < MIN_PAIRS else MAX_ROWS)
        rounded, copy_bytes = data.rounded(budget) if can_steer else (None, 0)
        budget -= copy_bytes
        limits = self._limits(data, largest, budget)
        at_once = max(1, budget // (BYTES_PER_ENTRY * min(limits.capacity, largest) ** 2))
        pair_budget = budget // min(at_once, len(sizes))
        results = solve_small_pairs(data.gram, rounded, pairs, sizes, limits, budget)
        unsolved = np.flatnonzero(results.gap == math.inf).tolist()

        def solve(pair: int, advance: Advance) -> _PairSolution:
            positions, problem = make_problem(pair)
            hard = problem.is_hard_margin()
            solver = partial(DualSolver, data.gram, epsilon, advance=advance)
            route = choose_route(data, problem, limits)
            if route == "steered" and rounded is not None:
                steered = SteeredSolver(data.gram, epsilon, limits, advance, rounded, pair_budget)
                dual = steered.solve(problem)
            elif route in ("primal", "late_primal"):
                trial = _try_smo if route == "primal" else _try_smo_at_length
                dual = trial(solver, data.table, problem, limits) or _from_primal(
                    solver, data.table, problem, epsilon, limits
                )
            else:
                dual = solver(limits).solve(problem)
            (coef, intercept, steps, gap), weights = dual, None
            if hard and self.max_iter < 0 and steps == limits.max_steps:
                raise UnboundedError
            if gap > self.tol and steps != self.max_iter and _has_primal(data, problem, limits):
                hyperplane = better_hyperplane(data.table, problem, epsilon, limits, dual)
                weights, intercept = hyperplane or (None, intercept)
            support = np.flatnonzero(coef)
            results.intercept[pair], results.steps[pair], results.gap[pair] = intercept, steps, gap
            return _PairSolution(positions[support], coef[support], weights)

        if not _worth_threads(data, len(unsolved), largest, at_once):
            at_once = 1
        # Overflow is found in the results, and reported as an error.
        with progress("SMO", None, self.verbose) as advance, np.errstate(all="ignore"):
            advance(int(results.steps.sum()))
            solutions = run_tasks(lambda pair: solve(pair, advance), unsolved, at_once=at_once)
        solved = dict(zip(unsolved, solutions, strict=True))
        support, dual_coef = _dual_coef(pairs, results, solved)
        intercept, weights = results.intercept, None
        if data.kernel.name == "linear":
            coef = _coef_by_pair(pairs, support, dual_coef)
            known = {pair: one.weights for pair, one in solved.items() if one.weights is not None}
            weights, offsets = data.weight_vectors(pairs.rows[support], coef, known)
            intercept = intercept - offsets
        converged = self._report(results)
        return Solutions(support, dual_coef, intercept, weights, results.steps, converged)

    def _limits(self, data: TrainingData, largest: int, budget: int) -> SMOLimits:
        fitting = math.isqrt(budget // BYTES_PER_ENTRY)
        capacity = min(max(fitting, MIN_CAPACITY), MAX_CAPACITY)
        working_set = min(WORKING_SET, capacity)
        if data.kernel.name == "linear":
            working_set = min(working_set, LINEAR_WORKING_SET * math.isqrt(largest))
        default_limit = max(MIN_STEP_LIMIT, STEP_LIMIT_PER_ROW * largest)
        max_steps = default_limit if self.max_iter < 0 else self.max_iter
        return SMOLimits(self.tol, max_steps, capacity, working_set)

    def _report(self, results: PairResults) -> bool:
        """Return whether all problems have converged, and warn if not."""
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


def choose_route(data: TrainingData, problem: DualProblem, limits: SMOLimits) -> str:
    """Return "dual", "steered", "primal" or "late_primal". The package's docstring has each."""
    is_large = len(problem.rows) > limits.capacity
    if data.kernel.name == "rbf" and is_large and suits_float32(problem):
        return "steered"
    if not _has_primal(data, problem, limits):
        return "dual"
    if suits_primal(data.table, problem, limits):
        return "primal"
    return "late_primal" if is_large and hessian_fits(data.table, limits) else "dual"


def _has_primal(data: TrainingData, problem: DualProblem, limits: SMOLimits) -> bool:
    """Return whether Newton's method on the weight vector applies to this problem at all."""
    return data.kernel.name == "linear" and not problem.is_hard_margin() and limits.max_steps > 0


def _try_smo(
    solver: Callable[[SMOLimits], DualSolver],
    table: SampleTable,
    problem: DualProblem,
    limits: SMOLimits,
) -> DualSolution | None:
    """Return the solution of SMO alone, or None if it does not converge soon.

    SMO alone is quickest where there are few support vectors.
    """
    if not has_lazy_rows(table, len(problem.rows)):  # little of their matrix would be read
        limits = limits._replace(capacity=limits.working_set)
    coef, steps = None, 0
    for allowed in TRIAL_STEPS:
        round_limits = limits._replace(max_steps=min(allowed, limits.max_steps - steps))
        found = solver(round_limits).solve(problem, coef)
        coef, steps = found.coef, steps + found.steps
        if found.gap <= limits.tol:
            return found._replace(steps=steps)
        if found.steps < allowed or np.count_nonzero(coef) > MAX_TRIAL_SUPPORT:
            break
    return None


def _try_smo_at_length(
    solver: Callable[[SMOLimits], DualSolver],
    table: SampleTable,
    problem: DualProblem,
    limits: SMOLimits,
) -> DualSolution | None:
    """Return the solution of SMO alone, or None once it has cost as much as a primal start."""
    allowed = min(limits.max_steps, LONG_TRIAL_STEPS * len(table.origin))
    found = solver(limits._replace(max_steps=allowed)).solve(problem)
    return None if found.gap > limits.tol and found.steps == allowed < limits.max_steps else found


def _from_primal(
    solver: Callable[[SMOLimits], DualSolver],
    table: SampleTable,
    problem: DualProblem,
    epsilon: float,
    limits: SMOLimits,
) -> DualSolution:
    """Return the solution of SMO from a primal start."""
    start = primal_start(table, problem, epsilon, limits)
    if start is not None and rounding_exceeds_tol(table, problem, start, limits.tol):
        max_steps = min(limits.max_steps, ROUNDING_LIMITED_STEPS * len(start))
        limits = limits._replace(max_steps=max_steps)
    return solver(limits).solve(problem, start)


def _worth_threads(data: TrainingData, n_pairs: int, largest: int, at_once: int) -> bool:
    """Return whether to solve the pairs in parallel, rather than in turn on all the threads."""
    if data.calls_python or largest**2 * data.size < SERIAL_WORK * data.n_rows:
        return False
    return largest <= PARALLEL_ROWS or min(at_once, n_pairs / PAIRS_PER_THREAD) >= thread_count()


def _dual_coef(
    pairs: ClassPairs, results: PairResults, solved: dict[int, _PairSolution]
) -> tuple[Array, Array]:
    """Return the positions of the support vectors, and their coefficients.

    A vector's coefficient against class c is in row c, or in row c - 1 if its own class is below c.
    """
    batched = results.dual_coef.size > 0
    used: Any = results.dual_coef.any(0) if batched else np.zeros(len(pairs.rows), bool)
    for solution in solved.values():
        used[solution.positions] = True
    support = np.flatnonzero(used)
    shape = len(pairs.starts) - 2, len(support)
    dual_coef = results.dual_coef.take(support, 1) if batched else np.zeros(shape)
    for pair, solution in solved.items():
        coef_rows = np.where(solution.coef > 0, pairs.second[pair] - 1, pairs.first[pair])
        dual_coef[coef_rows, support.searchsorted(solution.positions)] = solution.coef
    return support, dual_coef


def _coef_by_pair(pairs: ClassPairs, support: Array, dual_coef: Array) -> Matrix:
    """Return the coefficients as a sparse array of shape (pairs, support vectors)."""
    k, (columns, coef_rows) = len(dual_coef) + 1, dual_coef.T.nonzero()
    number = np.empty((k, k - 1), np.intp)  # of the pair, by a vector's class and coefficient row
    for place in (pairs.first, pairs.second - 1), (pairs.second, pairs.first):
        number[place] = np.arange(len(pairs.first))
    own = pairs.starts.searchsorted(support[columns], "right") - 1
    starts = columns.searchsorted(np.arange(len(support) + 1))
    parts = dual_coef[coef_rows, columns], number[own, coef_rows], starts
    return sparse.csc_array(parts, (len(pairs.first), len(support)))
