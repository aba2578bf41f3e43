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
from fastml._backend import MAX_SPEED, backend_for
from fastml._layouts.sparse import Compressed
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import UnsupportedOptionError, warn_unconverged
from fastml.solvers.mlp.descent import MOMENTS, DescentState, StochasticOptimiser, divergence_error
from fastml.solvers.mlp.network import Network
from fastml.solvers.mlp.objective import NetworkLoss
from fastml.solvers.mlp.settings import Training

DEFAULTS, INITIAL_STATE = Training(), DescentState()

LBFGS_COPIES = 32  # of the parameters: SciPy's ten pairs of corrections, and its work space


class MLPResult(NamedTuple):
    """The result of `fit_mlp` or `update_mlp`.

    Attributes
    ----------
    network : Network
        The trained network, in the dtype of X.
    loss : float
        The penalised loss of the last epoch, or the final one of L-BFGS.
    losses : list of float
        That loss for each epoch, or each iteration of L-BFGS.
    scores : list of float
        The validation score of each epoch. Empty without `validate`.
    state : DescentState
        The optimiser's state, from which `update_mlp` can continue.
    """

    network: Network
    loss: float
    losses: list[float]
    scores: list[float]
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
    """Train a copy of a network until it stops improving.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
        The rows.
    y : array of shape (n,) or (n, n_outputs)
        A column for each output or, for a "softmax" output, each row's class number.
    network : Network
        The starting weights, such as those of `initial_network`.
    training : Training
        The optimiser and its settings.
    sample_weight : array of shape (n,), optional
        In the loss, a weight of k counts as k copies of a row.
    rows : array of int, optional
        The indices of the rows to train on. By default, all of them.
    validate : callable, optional
        Takes a network and returns its score. It is then the score that must improve, and the best
        network is returned. L-BFGS does not support it.
    rows_seen : int
        The number of rows that the network has trained on before. If it is above zero, the starting
        network is itself a candidate for the best.
    random_state : int, RandomState or None
        Shuffles the rows.

    Returns
    -------
    MLPResult
        The network, its losses and scores, and the optimiser's state.
    """
    training = training.checked()
    if training.solver == "lbfgs":
        if validate is not None:
            raise UnsupportedOptionError("Early stopping needs solver='adam' or 'sgd'.")
        objective = NetworkLoss(X, y, network, sample_weight, rows, np.float64, _multiply_in_scipy)
        return _fit_by_lbfgs(objective, training)._replace(state=DescentState(rows_seen=rows_seen))
    objective = NetworkLoss(X, y, network, sample_weight, rows)
    random = _checks.random_state(random_state)
    optimiser = StochasticOptimiser(objective, training, DescentState(rows_seen=rows_seen), random)
    best = objective.parameters
    if validate and rows_seen:
        best = best.copy()
        optimiser.has_stalled(validate(objective.network))
    losses, scores = [], []
    with (
        backend_for(_min_seconds(objective, training)),
        progress("epochs", training.max_iter, training.verbose) as advance,
    ):
        for _ in range(training.max_iter):
            losses.append(optimiser.epoch())
            if validate:
                scores.append(validate(objective.network))
                if optimiser.state.best_merit is None or scores[-1] > optimiser.state.best_merit:
                    best = objective.parameters.copy()
            advance(1, loss=losses[-1], **({"score": scores[-1]} if validate else {}))
            if optimiser.has_stalled(scores[-1] if validate else -losses[-1]):
                break
        else:
            warn_unconverged(f"The network had not settled after max_iter={len(losses)} epochs.")
    return _result(optimiser, best, losses, scores)


def update_mlp(
    X: Matrix,
    y: Any,
    network: Network,
    training: Training = DEFAULTS,
    state: DescentState = INITIAL_STATE,
    *,
    sample_weight: Any = None,
    random_state: Seed = None,
) -> MLPResult:
    """Train a copy of a network for one more epoch of Adam or SGD.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
        The rows.
    y : array of shape (n,) or (n, n_outputs)
        A column for each output or, for a "softmax" output, each row's class number.
    network : Network
        The weights to continue from.
    training : Training
        The optimiser and its settings.
    state : DescentState
        The state of the previous result. By default a new optimiser starts.
    sample_weight : array of shape (n,), optional
        In the loss, a weight of k counts as k copies of a row.
    random_state : int, RandomState or None
        Shuffles the rows.

    Returns
    -------
    MLPResult
        The network, the epoch's loss, and the optimiser's new state.
    """
    training = training.checked()
    _checks.choice("solver", training.solver, MOMENTS)
    objective = NetworkLoss(X, y, network, sample_weight)
    optimiser = StochasticOptimiser(objective, training, state, _checks.random_state(random_state))
    loss = optimiser.epoch()
    optimiser.has_stalled(-loss)
    return _result(optimiser, objective.parameters, [loss], [])


def _min_seconds(objective: NetworkLoss, training: Training) -> float:
    """Return a low estimate of the time on one core. No fit stalls before `n_iter_no_change`."""
    X, coefs = objective.X, objective.network.coefs
    inputs = len(X.data) / X.shape[0] if isinstance(X, Compressed) else X.shape[1]
    row_work = inputs * coefs[0].shape[1] + sum(layer.size for layer in coefs[1:])
    epochs = min(training.max_iter, training.n_iter_no_change)
    return float(2 * row_work * len(objective.rows) * epochs / MAX_SPEED)


def _result(
    optimiser: StochasticOptimiser, parameters: Array, losses: list[float], scores: list[float]
) -> MLPResult:
    # A mean square that has overflowed would stop its weight without showing in the loss.
    if not (np.isfinite(parameters).all() and np.isfinite(optimiser.moments).all()):
        raise divergence_error()
    network = optimiser.objective.network.over(parameters)
    return MLPResult(network, losses[-1], losses, scores, optimiser.state)


def _multiply_in_scipy(a: Array, b: Array, out: Array) -> None:
    """Write `a @ b` to `out`, using SciPy's BLAS, which L-BFGS itself calls.

    That library's idle threads spin, and would take the cores from any other threads. Fortran reads
    a C-ordered array as its transpose.
    """
    transpose_a, transpose_b = not a.flags.c_contiguous, not b.flags.c_contiguous
    factors = b if transpose_b else b.T, a if transpose_a else a.T
    dgemm(1.0, *factors, c=out.T, trans_a=transpose_b, trans_b=transpose_a, overwrite_c=True)


def _fit_by_lbfgs(objective: NetworkLoss, training: Training) -> MLPResult:
    """Minimise by L-BFGS, in float64 whatever X is, since the line search needs the precision."""
    size = len(objective.parameters)
    _checks.check_memory(f"L-BFGS on {size:,} parameters", LBFGS_COPIES * 8 * size)
    decay = training.alpha / (len(objective.rows) * objective.mean_weight)
    coefs, losses = objective.parameters[: objective.n_coefs], []

    def value_and_gradient(parameters: Array) -> tuple[float, Array]:
        objective.parameters[:] = parameters
        with np.errstate(over="ignore", invalid="ignore"):
            loss = objective.evaluate(objective.rows) + decay / 2 * float(np.square(coefs).sum())
            objective.gradient[: len(coefs)] += decay * coefs
        return loss, objective.gradient.copy()

    with progress("L-BFGS", training.max_iter, training.verbose) as advance:

        def record(intermediate_result: Any) -> None:
            losses.append(float(intermediate_result.fun))
            advance(loss=losses[-1])

        found = optimize.minimize(
            value_and_gradient,
            objective.parameters.copy(),
            method="L-BFGS-B",
            jac=True,
            callback=record,
            options={
                "maxiter": training.max_iter,
                "maxfun": training.max_fun,
                "gtol": training.tol,
            },
        )
    parameters = found.x.astype(objective.data_dtype)
    if not (math.isfinite(found.fun) and np.isfinite(parameters).all()):
        raise divergence_error()
    if not found.success:
        warn_unconverged(
            f"L-BFGS stopped after {found.nit} iterations ({found.message}). Scale X, or raise "
            "max_iter and max_fun."
        )
    return MLPResult(
        objective.network.over(parameters), float(found.fun), losses, [], INITIAL_STATE
    )
