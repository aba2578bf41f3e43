"""Epochs of stochastic gradient descent: Adam (Kingma and Ba, 2015), or SGD with momentum.

Each step follows the gradient of one batch's mean loss + alpha |coefs|^2 / (2 x the batch's
weight).
"""

import math
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.aligned import aligned_zeros
from fastml._typing import Array
from fastml.solvers.mlp.objective import NetworkLoss
from fastml.solvers.mlp.settings import Training

MOMENTS = {"sgd": 1, "adam": 2}  # for each parameter: a velocity, or a mean and a mean square
# learning_rate="adaptive" divides a stalled rate by the first until it reaches the second.
RATE_DIVISOR, MIN_RATE = 5.0, 1e-6


class DescentState(NamedTuple):
    """The optimiser's state between epochs. The defaults start a new optimiser.

    Attributes
    ----------
    moments : ndarray of shape (2, n_parameters) or (1, n_parameters), or None
        Adam's first and second moments, or SGD's velocity.
    steps : int
        The number of steps taken, which Adam's bias correction needs.
    rows_seen : int
        The number of rows trained on, over all epochs.
    rate_factor : float
        The factor by which SGD's schedule has multiplied the initial learning rate.
    best_merit : float or None
        The best validation score so far or, without validation, minus the lowest loss.
    stale_epochs : int
        The number of consecutive epochs that have not improved on it by `tol`.
    """

    moments: Array | None = None
    steps: int = 0
    rows_seen: int = 0
    rate_factor: float = 1.0
    best_merit: float | None = None
    stale_epochs: int = 0

    def checked(self, n_parameters: int) -> "DescentState":
        """Check the state's fields.

        Parameters
        ----------
        n_parameters : int
            The number of the network's coefficients and intercepts.

        Returns
        -------
        DescentState
            The same state, with plain numbers for its scalars.
        """
        if self.moments is not None:
            _checks.array("moments", self.moments, (None, n_parameters))
        return DescentState(
            self.moments,
            _checks.integer("steps", self.steps, 0),
            _checks.integer("rows_seen", self.rows_seen, 0),
            _checks.real("rate_factor", self.rate_factor, 0, 1, ends="[]"),
            None if self.best_merit is None else _checks.real("best_merit", self.best_merit),
            _checks.integer("stale_epochs", self.stale_epochs, 0),
        )


class StochasticOptimiser:
    """Updates the objective's parameters by Adam or SGD. The state that it is given is copied."""

    def __init__(
        self,
        objective: NetworkLoss,
        training: Training,
        state: DescentState,
        random: np.random.RandomState,
    ) -> None:
        self.objective, self.training, self.random = objective, training, random
        parameters = objective.parameters
        state = state.checked(len(parameters))
        moments = aligned_zeros((MOMENTS[training.solver], len(parameters)), parameters.dtype)
        if state.moments is not None and len(state.moments) == len(moments):
            moments[:] = state.moments
        else:  # there are none, or they are the other solver's
            state = DescentState(rows_seen=state.rows_seen)
        self.moments, self.state = moments, state._replace(moments=moments)

    def epoch(self) -> float:
        """Take a step for each batch, and return the mean of the batches' objectives."""
        objective, training, state = self.objective, self.training, self.state
        rows, steps, total = objective.rows, state.steps, 0.0
        if training.shuffle:
            self.random.shuffle(rows)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(rows), training.batch_size):
                batch, steps = rows[start : start + training.batch_size], steps + 1
                loss = objective.evaluate(batch)
                decay = training.alpha / (len(batch) * objective.mean_weight)
                total += len(batch) * (loss + decay / 2 * self._step(steps, decay))
                if not math.isfinite(total):
                    raise divergence_error()
        self.state = state._replace(steps=steps, rows_seen=state.rows_seen + len(rows))
        if self._schedule == "invscaling":
            factor = (self.state.rows_seen + 1) ** -training.power_t
            self.state = self.state._replace(rate_factor=factor)
        return total / len(rows)

    def has_stalled(self, merit: float) -> bool:
        """Record an epoch's merit, and return whether training should stop.

        The merit is the validation score, or minus the loss. An adaptive learning rate is reduced
        instead of stopping, until it reaches MIN_RATE.
        """
        training, state = self.training, self.state
        best = -math.inf if state.best_merit is None else state.best_merit
        stale = state.stale_epochs + 1 if merit < best + training.tol else 0
        self.state = state._replace(best_merit=max(best, merit), stale_epochs=stale)
        if stale <= training.n_iter_no_change:
            return False
        if self._schedule != "adaptive" or self._rate <= MIN_RATE:
            return True
        self.state = self.state._replace(
            rate_factor=state.rate_factor / RATE_DIVISOR, stale_epochs=0
        )
        return False

    @property
    def _schedule(self) -> str:
        return self.training.learning_rate if self.training.solver == "sgd" else "constant"

    @property
    def _rate(self) -> float:
        return self.training.learning_rate_init * self.state.rate_factor

    def _step(self, number: int, decay: float) -> float:
        """Update the parameters from the gradient, and return |coefs|^2 before the update."""
        objective, training = self.objective, self.training
        arrays = objective.parameters, objective.gradient, self.moments, objective.n_coefs
        if training.solver == "sgd":
            momentum = training.momentum, training.nesterovs_momentum
            return float(kernels.mlp.updates.momentum_step(*arrays, decay, self._rate, *momentum))
        betas = training.beta_1, training.beta_2
        rate = self._rate * math.sqrt(1 - betas[1] ** number) / (1 - betas[0] ** number)
        return float(kernels.mlp.updates.adam_step(*arrays, decay, rate, *betas, training.epsilon))


def divergence_error() -> ValueError:
    return ValueError(
        "Training diverged to non-finite numbers. Scale X and y, or lower learning_rate_init."
    )
