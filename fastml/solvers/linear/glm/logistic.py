"""Logistic regression, for two classes or by softmax for more. It minimises

    C sum(weight * -log p(class | x)) + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2,

and reports that objective over C times the total weight, as a mean loss plus a penalty. A fit ends
when the objective's estimated distance from its minimum is at most tol^2 of its value, and a
duality gap proves that the distance is at most tol of it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.memo import Memo
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import warn_unconverged
from fastml.solvers.linear.glm.path import GLMSettings, follow_path
from fastml.solvers.linear.glm.problem import GLMProblem
from fastml.solvers.linear.lasso.fit import checked_l1_ratio


class LogisticResult(NamedTuple):
    """A logistic regression's coefficients, and the course of its fit.

    Attributes
    ----------
    coef : ndarray of shape (n_classes, n_columns), or (1, n_columns) for two classes
        The coefficients, in X's float type.
    intercept : ndarray of shape (n_classes,) or (1,)
    n_iter : int
        The number of Newton rounds or gradient steps.
    loss_curve : ndarray
        The mean loss plus the penalty, at the start and after each step.
    converged : bool
        False if the fit gave a `ConvergenceWarning`.
    """

    coef: Array
    intercept: Array
    n_iter: int
    loss_curve: Array
    converged: bool


def fit_logistic(
    X: Matrix,
    labels: Any,
    C: float = 1.0,
    *,
    l1_ratio: float = 0.0,
    sample_weight: Any = None,
    class_weight: Any = None,
    penalty_weights: Any = None,
    fit_intercept: bool = True,
    intercept_scaling: float | None = None,
    method: str = "newton",
    learning_rate: float | None = None,
    start: tuple[Any, Any] | None = None,
    tol: float = 1e-4,
    max_iter: int = 100,
    verbose: int = 0,
    column_names: Sequence[object] | None = None,
    memo: Memo | None = None,
) -> LogisticResult:
    """Fit a binary or multinomial logistic regression.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_rows, n_columns)
    labels : array of shape (n_rows,)
        Each row's class, numbered from zero.
    C : float
        The inverse strength of the penalty. Infinity means none, and warns on separable data.
    l1_ratio : float
        The share of the L1 norm in the penalty.
    sample_weight : array of shape (n_rows,), optional
    class_weight : "balanced" or array of shape (n_classes,), optional
        Multiplies the weights of each class's rows. "balanced" gives all classes the same total.
    penalty_weights : array of shape (n_columns,), optional
        Multiplies each column's penalty; zero leaves a column unpenalised.
    fit_intercept : bool
    intercept_scaling : float, optional
        If given, the intercept is penalised as a column of this constant would be.
    method : {"newton", "gd"}
        "gd" is plain gradient descent on standardised columns.
    learning_rate : float, optional
        The fixed step of "gd". By default it adapts, so that the objective always falls.
    start : (coef, intercept), optional
        The initial parameters, shaped like those of the result.
    tol : float
        The largest duality gap, relative to the objective.
    max_iter : int
        The most rounds of "newton", or steps of "gd". A fit that needs more warns.
    verbose : int
        If positive, show a progress bar.
    column_names : sequence of str, optional
        What a warning calls the columns. By default it gives their numbers.
    memo : Memo, optional
        For fastml's searches: what fits that differ only in a finite C share.

    Returns
    -------
    LogisticResult
    """
    C, l1_ratio = _checks.real("C", C, 0, ends="(]"), checked_l1_ratio(l1_ratio)
    tol, max_iter = _checks.real("tol", tol, 0), _checks.integer("max_iter", max_iter, 0)
    method, verbose = _checks.choice("method", method, ["newton", "gd"]), _checks.verbosity(verbose)
    if learning_rate is not None:
        learning_rate = _checks.real("learning_rate", learning_rate, 0, ends="()")
    make_problem = partial(
        GLMProblem,
        X,
        labels,
        "logistic",
        sample_weight=sample_weight,
        class_weight=class_weight,
        penalty_weights=penalty_weights,
        fit_intercept=fit_intercept,
        intercept_scaling=intercept_scaling,
    )
    memo = memo if memo and np.inf > C else Memo()
    problem = memo.once("problem", make_problem)
    settings = GLMSettings(l1_ratio, tol, max_iter, column_names, method, learning_rate)
    alphas = np.array([1 / C / problem.data.weight])
    with backend_for(problem.seconds), progress("Logistic regression", None, verbose) as advance:
        ((coef, intercept, solution),) = follow_path(
            problem, alphas, settings, start, advance, memo
        )
    if solution.warning:
        warn_unconverged(solution.warning)
    curve = np.array(solution.curve)
    return LogisticResult(coef, intercept, solution.n_iter, curve, not solution.warning)
