"""Train a multi-layer perceptron on mean loss + alpha |coefs|^2 / (2 x weight).

The mean and the weight are a batch's for Adam and SGD, and all the rows' for L-BFGS.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg.blas import dgemm

from fastml import _checks
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import UnsupportedOptionError, warn_unconverged
from fastml.solvers.mlp.descent import MOMENTS, Descent, DescentState, diverged
from fastml.solvers.mlp.network import Network
from fastml.solvers.mlp.objective import Objective
from fastml.solvers.mlp.settings import Training

DEFAULTS, FRESH = Training(), DescentState()

LBFGS_COPIES = 32  # of the parameters: SciPy's ten pairs of corrections, and its work space


class MLPResult(NamedTuple):
    """What `fit_mlp` or `update_mlp` found."""

    network: Network  # in the dtype of X
    loss: float  # of the last epoch
    losses: list[float]  # of each epoch, or each iteration of L-BFGS
    scores: list[float]  # of each epoch, if there was a `validate`
    state: DescentState


def fit_mlp(
    X: Matrix,
    y: Any,
    network: Network,
    training: Training = DEFAULTS,
    *,
    sample_weight: Any = None,
    rows: Any = None,
    validate: Callable[[Network], float] | None = None,
    rows_seen: int = 0,
    random_state: Seed = None,
) -> MLPResult:
    """Train a copy of `network` until it stops improving.

    `y` has a column for each output, or for a "softmax" output each row's class number. Only `rows`
    train, if they are given. With `validate`, which scores a network, it is the score that must
    improve, and the best network is returned. `rows_seen` is how many the network has trained on
    before; such a network is itself a candidate for the best.
    """
    training = training.checked()
    if training.solver == "lbfgs":
        if validate is not None:
            raise UnsupportedOptionError("Early stopping needs solver='adam' or 'sgd'.")
        objective = Objective(X, y, network, sample_weight, rows, np.float64, _multiply_in_scipy)
        return _fit_by_lbfgs(objective, training)._replace(state=DescentState(rows_seen=rows_seen))
    objective = Objective(X, y, network, sample_weight, rows)
    random = _checks.random_state(random_state)
    descent = Descent(objective, training, DescentState(rows_seen=rows_seen), random)
    best = objective.parameters
    if validate and rows_seen:
        best = best.copy()
        descent.has_stalled(validate(objective.network))
    losses, scores = [], []
    with progress("epochs", training.max_iter, training.verbose) as advance:
        for _ in range(training.max_iter):
            losses.append(descent.epoch())
            if validate:
                scores.append(validate(objective.network))
                if descent.state.best_merit is None or scores[-1] > descent.state.best_merit:
                    best = objective.parameters.copy()
            advance(1, loss=losses[-1], **({"score": scores[-1]} if validate else {}))
            if descent.has_stalled(scores[-1] if validate else -losses[-1]):
                break
        else:
            warn_unconverged(f"The network had not settled after max_iter={len(losses)} epochs.")
    return _result(descent, best, losses, scores)


def update_mlp(
    X: Matrix,
    y: Any,
    network: Network,
    training: Training = DEFAULTS,
    state: DescentState = FRESH,
    *,
    sample_weight: Any = None,
    random_state: Seed = None,
) -> MLPResult:
    """One more epoch of Adam or SGD on these rows, from the network and state of a result."""
    training = training.checked()
    _checks.choice("solver", training.solver, MOMENTS)
    objective = Objective(X, y, network, sample_weight)
    descent = Descent(objective, training, state, _checks.random_state(random_state))
    loss = descent.epoch()
    descent.has_stalled(-loss)
    return _result(descent, objective.parameters, [loss], [])


def _result(
    descent: Descent, parameters: Array, losses: list[float], scores: list[float]
) -> MLPResult:
    # A mean square that has overflowed would stop its weight without showing in the loss.
    if not (np.isfinite(parameters).all() and np.isfinite(descent.moments).all()):
        raise diverged()
    network = descent.objective.network.over(parameters)
    return MLPResult(network, losses[-1], losses, scores, descent.state)


def _multiply_in_scipy(a: Array, b: Array, out: Array) -> None:
    """out = a @ b, by the BLAS that L-BFGS itself calls.

    Its idle threads spin on the cores that any other threads would need. Fortran reads a C-ordered
    array as its transpose.
    """
    flip_a, flip_b = not a.flags.c_contiguous, not b.flags.c_contiguous
    factors = b if flip_b else b.T, a if flip_a else a.T
    dgemm(1.0, *factors, c=out.T, trans_a=flip_b, trans_b=flip_a, overwrite_c=True)


def _fit_by_lbfgs(objective: Objective, training: Training) -> MLPResult:
    """In float64 whatever X is: a line search needs the digits."""
    size = len(objective.parameters)
    _checks.affordable(f"L-BFGS on {size:,} parameters", LBFGS_COPIES * 8 * size)
    decay = training.alpha / (len(objective.rows) * objective.mean_weight)
    coefs, losses = objective.parameters[: objective.n_coefs], []

    def value_and_gradient(parameters: Array) -> tuple[float, Array]:
        objective.parameters[:] = parameters
        with np.errstate(over="ignore", invalid="ignore"):
            loss = objective.evaluate(objective.rows) + decay / 2 * float(np.square(coefs).sum())
            objective.gradient[: len(coefs)] += decay * coefs
        return loss, objective.gradient.copy()

    with progress("L-BFGS", training.max_iter, training.verbose) as advance:

        def note(intermediate_result: Any) -> None:
            losses.append(float(intermediate_result.fun))
            advance(loss=losses[-1])

        found = optimize.minimize(
            value_and_gradient,
            objective.parameters.copy(),
            method="L-BFGS-B",
            jac=True,
            callback=note,
            options={
                "maxiter": training.max_iter,
                "maxfun": training.max_fun,
                "gtol": training.tol,
            },
        )
    parameters = found.x.astype(objective.data_dtype)
    if not (math.isfinite(found.fun) and np.isfinite(parameters).all()):
        raise diverged()
    if not found.success:
        warn_unconverged(
            f"L-BFGS stopped after {found.nit} iterations ({found.message}). Scale X, or raise "
            "max_iter and max_fun."
        )
    return MLPResult(objective.network.over(parameters), float(found.fun), losses, [], FRESH)
