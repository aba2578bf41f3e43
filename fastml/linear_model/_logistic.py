"""Logistic regression."""

import math
from typing import Any, Self

import numpy as np
from scipy import special

from fastml import _checks
from fastml._base.blockwise import encoded_labels, rowwise
from fastml._base.estimator import atomic, threads_for
from fastml._base.inputs.classes import checked_class_weight
from fastml._base.shared_work import ASCENDING, DESCENDING, is_at_least, shared_work
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import InvalidParameterError, warn
from fastml.linear_model._base import LinearClassifier
from fastml.solvers.linear import fit_logistic

SOLVERS = (
    "auto",
    "lbfgs",
    "liblinear",
    "newton-cd",
    "newton-cd-gram",
    "newton-cg",
    "newton-cholesky",
    "sag",
    "saga",
    "gd",
)
PENALTIES = "deprecated", "l1", "l2", "elasticnet", None


class LogisticModel(LinearClassifier):
    """A linear classifier whose scores are log odds."""

    @rowwise
    def predict_proba(self, X: Matrix) -> Array:
        """Compute the probability of each class, in the order of `classes_`.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        scores = self._scores(X)
        if scores.shape[1] == 1:
            return np.asarray(special.expit(np.hstack([-scores, scores])))
        return np.asarray(special.softmax(scores, axis=1))

    @rowwise
    def predict_log_proba(self, X: Matrix) -> Array:
        """Compute the log probabilities, which stay finite where the probabilities underflow.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        scores = self._scores(X)
        if scores.shape[1] == 1:
            return np.asarray(special.log_expit(np.hstack([-scores, scores])))
        return np.asarray(special.log_softmax(scores, axis=1))


class LogisticRegression(LogisticModel):
    """Binary or multinomial logistic regression, which converges in any units.

    It minimises C sum(loss) + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    Parameters
    ----------
    penalty : {"l1", "l2", "elasticnet"} or None, optional
        scikit-learn's older way to set `l1_ratio` to one or zero, or `C` to infinity.
    alpha : float, default=1.0
        The strength of the penalty, which is 1 / C. Zero means none, and warns on separable data.
    C : float, default=1.0
        The inverse of `alpha`. Set either one: the one that is left at 1 yields to the other, and
        two other values that contradict each other are refused.
    l1_ratio : float, default=0.0
        The share of the L1 norm in the penalty.
    tol : float, default=1e-4
        The fit ends when the objective's relative distance from its minimum is estimated to be at
        most tol^2, and a duality gap proves it to be at most tol.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        With "liblinear", the intercept is penalised as a column of this constant would be.
    class_weight : dict or "balanced", optional
    solver : str, default="lbfgs"
        "gd" is plain gradient descent on standardised columns. scikit-learn's names all give
        fastml's Newton method, which takes every penalty.
    max_iter : int, default=100
        The most Newton rounds, or gradient steps. A fit that needs more warns.
    verbose : int, default=0
        If positive, show a progress bar.
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    n_jobs : int, optional
        The number of threads. None follows `fastml.get_config()`.
    learning_rate : float, optional
        A fixed step for "gd". By default the step adapts, so that the loss always falls.
    penalty_weights : array of shape (n_features,), optional
        Multiplies each column's penalty; zero leaves a column unpenalised.
    dual, random_state
        Accepted, and without effect on the result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : ndarray of shape (1,)
    loss_curve_ : ndarray
        The mean loss plus the penalty, at the start and after each step.
    solver_ : {"newton", "gd"}
        The method that made the fit.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    Notes
    -----
    A row with a huge value has no loss on its own class's side of the boundary. On the other side
    it holds its column's coefficient near zero, because that is the optimum. A row over 1e10
    spreads from the rest is fitted from that distance, and the result is checked against the
    original to `tol` or 1e-6. Huge values in rows of different classes may have to cancel, between
    columns or between those classes' scores. From about 1e9 spreads float64 may lack the digits for
    that, and the fit then warns and names the columns.

    Complete separation is recognised by its loss. Partial separation, such as a category with one
    outcome, is recognised by a direction that widens some rows' margins and narrows none.

    Without a penalty, dependent columns leave the coefficients undetermined, but not the
    probabilities. A float32 column that others explain to within rounding gets a coefficient of
    zero. Float64 columns that are dependent to between seven and ten digits, as a rounded total is,
    can cause a warning.

    Other differences from scikit-learn:

    - Every `solver` takes any number of classes. "liblinear" penalises the intercept on a copy of
      X.
    - `C`, `penalty`, `l1_ratio=None`, `n_jobs`, `dual` and `intercept_scaling` give no
      FutureWarning. A `penalty` that contradicts `l1_ratio` raises, and `penalty=None` warns that
      it overrides a `C`.
    - A class without weight gets the mean of the other classes' coefficients, and an intercept of
      -1000.

    References
    ----------
    J. Nocedal and S. J. Wright, "Numerical Optimization", second edition, Springer, 2006.

    J. D. Lee, Y. Sun and M. A. Saunders, "Proximal Newton-type methods for minimizing composite
    functions", SIAM Journal on Optimization 24, 2014.

    Examples
    --------
    >>> from fastml.linear_model import LogisticRegression
    >>> model = LogisticRegression().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict([[0.5], [2.5]])
    array([0, 1])
    >>> model.predict_proba([[1.5]]).round(3)
    array([[0.5, 0.5]])
    """

    _by_blocks = True
    _report = "n_iter_", "loss_curve_", "solver_"

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Seed = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        learning_rate: float | None = None,
        penalty_weights: Any = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.learning_rate = learning_rate
        self.penalty_weights = penalty_weights

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        solver = _checks.choice("solver", self.solver, SOLVERS)
        scaling = _checks.real(
            "intercept_scaling", _or_default(self.intercept_scaling, 1), 0, ends="()"
        )
        fit_intercept = _checks.boolean("fit_intercept", self.fit_intercept)
        _checks.boolean("dual", _or_default(self.dual, False))
        _checks.random_state(self.random_state)
        if self.learning_rate is not None and solver != "gd":
            raise InvalidParameterError("learning_rate needs solver='gd'.")
        (C, l1_ratio), start = self._strength(), self._start()
        if self.penalty is None and self._inverse_strength() not in (1, np.inf):
            unused = f"C={self.C}" if self.alpha == 1 else f"alpha={self.alpha}"
            warn(f"penalty=None means no penalty, so {unused} has no effect.")
        self.solver_ = "gd" if solver == "gd" else "newton"
        X, y = self._training_data(X, y, accept_sparse=["csc", "csr"])
        self.classes_, labels = encoded_labels(y)
        with threads_for(self.n_jobs):
            fit = fit_logistic(
                X,
                labels,
                C,
                l1_ratio=l1_ratio,
                sample_weight=sample_weight,
                class_weight=checked_class_weight(self.class_weight, self.classes_),
                penalty_weights=self._penalty_weights(),
                fit_intercept=fit_intercept,
                intercept_scaling=scaling if solver == "liblinear" and np.inf != C else None,
                method=self.solver_,
                learning_rate=self.learning_rate,
                start=start,
                tol=self.tol,
                max_iter=self.max_iter,
                verbose=self.verbose,
                column_names=getattr(self, "feature_names_in_", None),
                memo=shared_work(self),
            )
        self.coef_, self.intercept_ = fit.coef, fit.intercept
        self.n_iter_, self.loss_curve_ = np.array([fit.n_iter], np.int32), fit.loss_curve
        return self

    def _shared_parameters(self) -> dict[str, int]:
        converges = is_at_least(self.max_iter, 100) and not np.array_equal(self.solver, "gd")
        return {"C": ASCENDING, "alpha": DESCENDING} if converges else {}

    def _strength(self) -> tuple[float, float]:
        """Return C and l1_ratio, after `penalty` has overridden them."""
        penalty = _checks.choice("penalty", self.penalty, PENALTIES)
        if penalty == "elasticnet" and self.l1_ratio is None:
            raise InvalidParameterError("l1_ratio must be given when penalty is 'elasticnet'.")
        given = 0.0 if self.l1_ratio is None else self.l1_ratio
        l1_ratio = {"l1": 1.0, "l2": 0.0}.get(str(penalty), given)
        if given not in (0, l1_ratio):
            raise InvalidParameterError(f"penalty={penalty!r} contradicts l1_ratio={given!r}.")
        C = self._inverse_strength()
        return np.inf if penalty is None else C, l1_ratio

    def _inverse_strength(self) -> float:
        """Return C, from whichever of `C` and `alpha` is not at its default."""
        C = _checks.real("C", _or_default(self.C, 1), 0, ends="(]")
        alpha = _checks.real("alpha", self.alpha, 0, ends="[)")
        inverse = 1 / alpha if alpha else np.inf
        if 1 not in (C, alpha) and not math.isclose(C, inverse):
            raise InvalidParameterError(
                f"alpha={self.alpha} contradicts C={self.C}: alpha is 1 / C, so set only one."
            )
        return inverse if C == 1 else C

    def _start(self) -> tuple[Array, Array] | None:
        if _checks.boolean("warm_start", self.warm_start) and hasattr(self, "coef_"):
            return self._dense_coef(), self.intercept_
        return None

    def _migrate(self, version: int) -> None:
        super()._migrate(version)
        if version < 2 and "n_iter_" in vars(self):
            self.solver_ = "gd" if self.solver == "gd" else "newton"


def _or_default(value: Any, default: Any) -> Any:
    """Return `value`, or `default` if it is scikit-learn's placeholder for an unset parameter."""
    return default if isinstance(value, str) and value == "deprecated" else value
