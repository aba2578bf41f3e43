"""A fit's checked data and loss, and the conversions between a model and its parameters."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._linalg.design_matrix import Design
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.linear.glm.data import classification, counts
from fastml.solvers.linear.glm.losses import LogisticLoss, Loss, SquaredHingeLoss
from fastml.solvers.linear.glm.objective import GLMObjective, Point
from fastml.solvers.linear.lasso.fit import checked_penalty_weights

ABSENT_SCORE = -1000.0  # the intercept of a class without weight, whose probability is then zero
FAR_SCORE = 1e3  # a start whose scores spread more, or whose loss is larger, has far rows
MIN_PASSES = 5  # over the rows; hardly a fit takes fewer
PARAMETER_COPIES = 8  # copies of the parameters that even the first step holds


class GLMProblem:
    """All of a fit but the strength of its penalty. The arguments are those of `fit_glm_path`.

    The family "logistic" is "binomial" or "multinomial", as the labels require.

    Attributes
    ----------
    priors : ndarray
        The classes' shares of the weight, or empty for counts.
    mean_exposure : float
        The solver's mean is weighted by the exposure, so its objective is smaller by this factor.
    """

    def __init__(
        self,
        X: Matrix,
        y: Any,
        family: str,
        *,
        sample_weight: Any = None,
        class_weight: Any = None,
        penalty_weights: Any = None,
        exposure: Any = None,
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
    ) -> None:
        self.constant, self.priors, self.mean_exposure = None, np.empty(0), 1.0
        if _checks.boolean("fit_intercept", fit_intercept) and intercept_scaling is not None:
            self.constant = _checks.real("intercept_scaling", intercept_scaling, 0, ends="()")
        centre = fit_intercept and not self.constant
        self.loss: Loss
        if family == "poisson":
            if class_weight is not None:
                raise InvalidParameterError("class_weight does not apply to counts.")
            found = counts(X, y, sample_weight, centre, exposure, self.constant)
            self.data, self.loss, self.mean_exposure = found
        else:
            if exposure is not None:
                raise InvalidParameterError("exposure needs family='poisson'.")
            found_classes = classification(X, y, sample_weight, centre, class_weight, self.constant)
            self.data, self.priors = found_classes
            _check_classes(family, len(self.priors), self.data.shape[1])
            kind = SquaredHingeLoss if family == "squared_hinge" else LogisticLoss
            self.loss = kind(self.priors[self.priors > 0])
        self.shape = (
            len(self.priors) if len(self.priors) > 2 else 1,
            self.data.shape[1] - bool(self.constant),
        )
        self.penalty_weights = np.ones(self.data.shape[1])
        if penalty_weights is not None:
            self.penalty_weights[: self.shape[1]] = checked_penalty_weights(
                penalty_weights, self.shape[1]
            )
        self._factors = 1.0 if penalty_weights is None else self.penalty_weights
        self.seconds = MIN_PASSES * self.data.pass_seconds  # a low estimate of a fit's time

    def penalty(self, alpha: float, l1_ratio: float) -> tuple[Array | float, Array | float]:
        """Return the solver's L1 and L2 factors for each column."""
        strength, weights = alpha / self.mean_exposure, self._factors
        return strength * l1_ratio * weights, strength * (1 - l1_ratio) * weights

    def checked_start(self, start: tuple[Any, Any]) -> Array:
        """Return a model's coefficients and intercepts as the parameters of uncentred columns."""
        coef = _checks.array("The initial coefficients", start[0], self.shape)
        intercept = _checks.array("The initial intercepts", start[1], self.shape[:1])
        if self.constant:
            theta = np.column_stack([coef, intercept / self.constant, 0 * intercept])
        else:
            theta = np.column_stack([coef, intercept])
        if len(theta) == 1:
            return theta
        theta = theta[self.priors > 0]
        return np.diff(theta, axis=0) if len(theta) == 2 else theta

    def model(self, data: Design, theta: Array) -> tuple[Array, Array]:
        """Return the coefficients and intercepts of all classes, for the columns as given.

        `data` is the design in whose coordinates `theta` lies.
        """
        if len(theta) < self.shape[0] and len(theta) == 1:
            theta = np.vstack([-theta, theta]) / 2
        coef = data.cast_coefficients(theta[:, :-1])
        intercept = theta[:, -1] - data.mean_scores(
            data.coefficients_for_intercept(theta[:, :-1], coef)
        )
        if len(theta) > 1:
            present, found = self.priors > 0, (coef, intercept - intercept.mean())
            coef = np.tile(coef.mean(0), (len(present), 1))
            intercept = np.full(len(present), ABSENT_SCORE)
            coef[present], intercept[present] = found
        if self.constant:
            return coef[:, :-1], intercept + self.constant * coef[:, -1]
        return coef, intercept


def warm_point(objective: GLMObjective, theta: Array, may_move: bool) -> tuple[GLMObjective, Point]:
    """Return the objective, on columns centred to suit a checked start, and the point there."""
    data, is_fixed = objective.data, objective.data.norms == 0
    theta = np.column_stack(
        [theta[:, :-1], theta[:, -1] + data.mean_scores(theta[:, :-1] * is_fixed)]
    )
    theta *= objective.norms > 0
    theta = theta - theta.mean(0) if len(theta) > 1 and objective.is_smooth else theta
    given = objective.about(data.origin * is_fixed, data.mean_offset * is_fixed)
    if not may_move or (np.abs(theta) * objective.norms)[:, :-1].max() <= FAR_SCORE:
        moved, theta = objective, objective.converted(theta, given)
    else:
        moved, theta = given.recentred(theta)
    if (point := moved.at(theta)).value > FAR_SCORE * objective.loss.scale and may_move:
        return objective, objective.at(objective.null_model())  # a far row is on the wrong side
    return moved, point


def _check_classes(family: str, n_classes: int, n_columns: int) -> None:
    if family == "multinomial" and n_classes == 2:
        raise ValueError("y has only two classes: choose family='binomial'.")
    if family in ("binomial", "squared_hinge") and n_classes > 2:
        raise ValueError(f"family={family!r} needs the classes 0 and 1; got {n_classes} classes.")
    _checks.check_memory(
        f"A linear model with {n_classes:,} classes and {n_columns:,} columns",
        8 * PARAMETER_COPIES * (n_classes - 1) * n_columns,
    )
