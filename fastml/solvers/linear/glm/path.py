"""Generalised linear models along a path of penalties. At each alpha they minimise

    mean(loss) + alpha sum_j p_j (l1_ratio |w_j| + (1 - l1_ratio) w_j^2 / 2),

where the mean is weighted and p holds the penalty weights (Friedman, Hastie and Tibshirani, 2010).
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.memo import Memo
from fastml._runtime.memory import is_lazy
from fastml._runtime.progress import Advance, no_progress, progress
from fastml._typing import Array, Matrix
from fastml.exceptions import warn_unconverged
from fastml.solvers.linear.glm.data import float32_redundant_columns
from fastml.solvers.linear.glm.losses import SquaredHingeLoss
from fastml.solvers.linear.glm.objective import GLMObjective, Point
from fastml.solvers.linear.glm.problem import GLMProblem, warm_point
from fastml.solvers.linear.glm.separation import separation_message
from fastml.solvers.linear.glm.solve import GLMSolution, GLMSolver
from fastml.solvers.linear.glm.stopping import StoppingRule
from fastml.solvers.linear.lasso.fit import alpha_grid, checked_l1_ratio

FAMILIES = "binomial", "multinomial", "poisson", "squared_hinge"
MAX_ROWS_PER_COLUMN = 10  # a taller table is seldom separable
STAGE_FACTOR, MAX_STAGES = 4, 25
STAGE_TOL, STAGE_ROUNDS = 0.03, 10
NULL_TOL, NULL_ROUNDS = 1e-6, 100  # for the fit on the columns without a penalty


class GLMPath(NamedTuple):
    """The fits of a generalised linear model along a regularisation path.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The alphas, in decreasing order.
    coefs : ndarray of shape (n_alphas, n_columns), or (n_alphas, n_classes, n_columns)
        The coefficients, in X's float type. Only "multinomial" has an axis for the classes.
    intercepts : ndarray of shape (n_alphas,) or (n_alphas, n_classes)
    dual_gaps : ndarray of shape (n_alphas,)
        A bound on how far each objective lies above its minimum.
    n_iters : ndarray of shape (n_alphas,)
        The number of Newton rounds.
    converged : ndarray of shape (n_alphas,)
        False where the fit gave cause for a `ConvergenceWarning`.
    """

    alphas: Array
    coefs: Array
    intercepts: Array
    dual_gaps: Array
    n_iters: Array
    converged: Array


class GLMSettings(NamedTuple):
    """The checked options of the fits along a path."""

    l1_ratio: float
    tol: float
    max_iter: int
    column_names: Sequence[object] | None
    method: str = "newton"
    learning_rate: float | None = None


def fit_glm_path(
    X: Matrix,
    y: Any,
    alphas: Any = 100,
    *,
    family: str = "binomial",
    eps: float = 1e-3,
    l1_ratio: float = 1.0,
    sample_weight: Any = None,
    class_weight: Any = None,
    penalty_weights: Any = None,
    exposure: Any = None,
    fit_intercept: bool = True,
    intercept_scaling: float | None = None,
    start: tuple[Any, Any] | None = None,
    tol: float = 1e-4,
    max_iter: int = 100,
    verbose: int = 0,
    column_names: Sequence[object] | None = None,
    memo: Memo | None = None,
) -> GLMPath:
    """Fit a model of classes or counts at falling alphas, each fit starting from the last.

    It minimises the mean loss plus alpha (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2).

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_rows, n_columns)
    y : array of shape (n_rows,)
        Each row's class, numbered from zero, or its count.
    alphas : int or array
        The alphas, or how many to space geometrically from the smallest that zeroes all penalised
        coefficients down to `eps` times that.
    family : {"binomial", "multinomial", "poisson", "squared_hinge"}
        The loss: the logistic one for two classes or for more, half of Poisson's deviance, or that
        of a linear support vector machine for two classes.
    eps : float
        The ratio of the last alpha to the first, if their number is given.
    l1_ratio : float
        The share of the L1 norm in the penalty.
    sample_weight : array of shape (n_rows,), optional
    class_weight : "balanced" or array of shape (n_classes,), optional
        Multiplies the weights of each class's rows. "balanced" gives all classes the same total.
    penalty_weights : array of shape (n_columns,), optional
        Multiplies each column's penalty; zero leaves a column unpenalised.
    exposure : array of shape (n_rows,), optional
        For "poisson", what multiplies each row's rate to give its expected count.
    fit_intercept : bool
    intercept_scaling : float, optional
        If given, the intercept is penalised as a column of this constant would be.
    start : (coef, intercept), optional
        Where the first fit starts, shaped like the result at one alpha.
    tol : float
        A fit ends when its relative distance from the minimum is estimated to be at most tol^2, and
        a duality gap proves it to be at most tol.
    max_iter : int
        The most Newton rounds for each alpha. A path that needs more warns.
    verbose : int
        If positive, show a progress bar.
    column_names : sequence of str, optional
        What a warning calls the columns. By default it gives their numbers.
    memo : Memo, optional
        For fastml's searches: what fits that differ only in their one positive alpha share.

    Returns
    -------
    GLMPath

    Examples
    --------
    >>> from fastml.solvers import fit_glm_path
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1]], [0, 1, 1, 4, 9]
    >>> fit_glm_path(X, y, [5, 1], family="poisson").coefs.round(2)
    array([[0.  , 0.  ],
           [0.62, 0.  ]])
    """
    family, verbose = _checks.choice("family", family, FAMILIES), _checks.verbosity(verbose)
    tol, max_iter = _checks.real("tol", tol, 0), _checks.integer("max_iter", max_iter, 0)
    settings = GLMSettings(checked_l1_ratio(l1_ratio), tol, max_iter, column_names)
    memo = memo or Memo()
    make_problem = partial(
        GLMProblem,
        X,
        y if family == "poisson" else _class_numbers(y),
        family,
        sample_weight=sample_weight,
        class_weight=class_weight,
        penalty_weights=penalty_weights,
        exposure=exposure,
        fit_intercept=fit_intercept,
        intercept_scaling=intercept_scaling,
    )
    problem = memo.once("problem", make_problem)
    grid, dtype = _grid(problem, alphas, eps, settings.l1_ratio), problem.data.dtype
    shape, solutions = (len(grid), *problem.shape), []
    _checks.check_memory(
        f"The coefficients at {len(grid):,} alphas", math.prod(shape) * dtype.itemsize
    )
    coefs, intercepts = np.empty(shape, dtype), np.empty(shape[:2])
    start = start and (np.atleast_2d(start[0]), np.atleast_1d(start[1]))
    with backend_for(problem.seconds), progress("GLM path", len(grid), verbose) as advance:
        for i, (coef, intercept, solution) in enumerate(
            follow_path(problem, grid, settings, start, memo=memo)
        ):
            coefs[i], intercepts[i] = coef, intercept
            solutions.append(solution)
            advance(gap=solution.gap)
    gaps, n_iters, _, warnings = zip(*solutions, strict=True)
    converged = np.array([warning is None for warning in warnings])
    if not converged.all():
        first = converged.argmin()
        where = f" This holds at {np.sum(~converged)} of the alphas, first at {grid[first]:.3g}."
        warn_unconverged(warnings[first] + where * (len(grid) > 1))
    if family != "multinomial":
        coefs, intercepts = coefs[:, 0], intercepts[:, 0]
    gaps_in_rows = np.array(gaps) * problem.mean_exposure
    return GLMPath(grid, coefs, intercepts, gaps_in_rows, np.array(n_iters), converged)


def follow_path(
    problem: GLMProblem,
    alphas: Array,
    settings: GLMSettings,
    start: tuple[Any, Any] | None,
    advance: Advance = no_progress,
    memo: Memo | None = None,
) -> Iterator[tuple[Array, Array, GLMSolution]]:
    """Yield the coefficients, the intercepts and the solution at each of the decreasing alphas.

    Fits at one positive alpha each continue one path through their `memo`. One that does not
    converge there is fitted anew, so that it ends as it would alone.
    """
    if memo and memo.is_shared and start is None:
        path = memo.take("path") or _PathSolver(problem, settings, None, memo.n_fits)
        coef, intercept, solution = path.solve(alphas.item(), advance)
        if not solution.warning:
            memo.keep("path", path)
            yield coef, intercept, solution
            return
    path = _PathSolver(problem, settings, start, len(alphas))
    for alpha in alphas.tolist():
        yield path.solve(alpha, advance)


class _PathSolver:
    """Solves a problem at about `n_solves` decreasing alphas, each from the last solution."""

    def __init__(
        self,
        problem: GLMProblem,
        settings: GLMSettings,
        start: tuple[Any, Any] | None,
        n_solves: int,
    ) -> None:
        self.problem, self.settings, self.n_solves = problem, settings, n_solves
        self.theta = None if start is None else problem.checked_start(start)
        self.solver: GLMSolver | None = None
        self.previous = np.inf  # the last alpha
        self.separation: str | None = None  # the warning, if the unpenalised columns separate

    def solve(self, alpha: float, advance: Advance) -> tuple[Array, Array, GLMSolution]:
        problem, settings = self.problem, self.settings
        penalty = problem.penalty(alpha, settings.l1_ratio)
        if not (is_penalised := alpha > 0 and bool(problem.penalty_weights.any())):
            self.solver = self.separation = None  # a column may be dropped now
            problem.data.norms[float32_redundant_columns(problem.data)] = 0
        if (solver := self.solver) is not None:
            solver.set_penalty(*penalty)
        else:
            solver = self.solver = GLMSolver(*self._start(penalty, is_penalised), self.n_solves)
        stage_rounds = min(STAGE_ROUNDS, settings.max_iter)
        stages = _stages(problem, alpha, self.previous, settings.l1_ratio) if is_penalised else ()
        for stage in stages:
            solver.set_penalty(*problem.penalty(stage, settings.l1_ratio))
            solver.newton(StoppingRule(solver.objective, STAGE_TOL), stage_rounds, no_progress)
            solver.set_penalty(*penalty)
        self.previous, is_separable = alpha, bool(self.separation)
        rule = StoppingRule(solver.objective, settings.tol, settings.column_names, is_separable)
        if settings.method == "newton":
            solution = solver.newton(rule, settings.max_iter, advance)
        else:
            solution = solver.gradient_descent(
                settings.learning_rate, rule, settings.max_iter, advance
            )
        coef, intercept = problem.model(solver.objective.data, solver.point.theta)
        return coef, intercept, solution._replace(warning=self.separation or solution.warning)

    def _start(self, penalty: Any, is_penalised: bool) -> tuple[GLMObjective, Point]:
        problem, null = self.problem, None
        if is_penalised and not problem.penalty_weights.all():
            null, self.separation = _null_fit(problem, self.settings.column_names)
        objective = GLMObjective(problem.data, problem.loss, *penalty)
        if self.theta is not None:
            return warm_point(objective, self.theta, self.settings.method == "newton")
        point = objective.at(objective.null_model())
        if null is not None and not self.separation:  # far rows can spoil it as a start
            point = min(point, objective.at(null), key=lambda each: each.value)
        return objective, point


def _stages(problem: GLMProblem, alpha: float, previous: float, l1_ratio: float) -> list[float]:
    """Return the larger alphas through which to reach this one. Usually there are none.

    If the rows can be separated and the penalty is weak, the squared hinge's steps bring them into
    the margin one at a time. Few have to change sides after the fit at a larger alpha.
    """
    (n_rows, n_columns), squares = problem.data.shape, problem.data.norms**2
    if not isinstance(problem.loss, SquaredHingeLoss) or n_rows > MAX_ROWS_PER_COLUMN * n_columns:
        return []
    first = min(squares.max() ** 0.5 / l1_ratio if l1_ratio else squares.sum() / n_rows, previous)
    stages = [alpha * STAGE_FACTOR**power for power in range(MAX_STAGES, 0, -1)]
    return [stage for stage in stages if stage * STAGE_FACTOR**0.5 < first]


def _null_fit(
    problem: GLMProblem, names: Sequence[object] | None = None
) -> tuple[Array, str | None]:
    """Fit the columns without a penalty alone. Return theta, and any warning of separation.

    The whole problem has a minimum just if this one has.
    """
    data, columns = problem.data, np.flatnonzero(problem.penalty_weights == 0)
    part = data.take(columns)
    redundant = float32_redundant_columns(part)
    part.norms[redundant] = data.norms[columns[redundant]] = 0
    objective = GLMObjective(part, problem.loss)
    solver = GLMSolver(objective, objective.at(objective.null_model()))
    rule = StoppingRule(objective, NULL_TOL)
    solver.newton(rule, NULL_ROUNDS, no_progress)
    theta = np.zeros((objective.n_scores, data.shape[1] + 1))
    theta[:, np.append(columns, -1)] = objective.converted(solver.point.theta, solver.objective)
    if rule.separating is None:
        return theta, None
    message = separation_message(columns[rule.separating], names, not len(problem.priors))
    return theta, f"{message} Give those columns a positive penalty weight."


def _grid(problem: GLMProblem, alphas: Any, eps: float, l1_ratio: float) -> Array:
    """Return the given alphas in decreasing order, or that many from the largest useful one."""
    if not isinstance(alphas, Integral):
        return alpha_grid(alphas, eps, 0.0, l1_ratio)
    weights, whole = problem.penalty_weights, GLMObjective(problem.data, problem.loss)
    theta = whole.null_model()
    with backend_for(problem.seconds):
        if not weights.all():
            theta = _null_fit(problem)[0]
        slopes = np.abs(whole.at(theta).gradient[:, :-1]).max(0)
    largest = (slopes[weights > 0] / weights[weights > 0]).max(initial=0) * problem.mean_exposure
    return alpha_grid(alphas, eps, float(largest), l1_ratio)


def _class_numbers(y: Any) -> Any:
    """Return y as integers, if it holds whole numbers as floats."""
    if is_lazy(y) or (y := _checks.as_array("y", y)).dtype.kind != "f":
        return y
    if (_checks.finite("y", y) % 1).any():
        raise ValueError("y must number the classes from zero; it holds fractions.")
    return y.clip(-1, np.iinfo(np.int32).max).astype(np.int32)
