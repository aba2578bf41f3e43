"""The values of a Markov chain: solve (diagonal - moves) v = rewards until only rounding is left.

Elimination fills a well-mixed chain in completely, but there a Krylov method is quick. A long and
thin chain defeats that method, but hardly fills in. So a large chain gets a trial of van der
Vorst's BiCGSTAB; if that fails it is factorised where that is cheap, and else iterated to the end.

The preconditioner is an incomplete factorisation that changes only the diagonal. States are ordered
successors first, which makes it exact for chains without cycles and for walks on a line or a tree.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from fastml._backend import numba_kernels
from fastml._typing import Array, Matrix
from fastml.solvers.rl.graph import SEARCH_EDGES
from fastml.solvers.rl.process import row_blocks

Solve = Callable[[Array], Array]

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-290  # smaller values may have lost terms to underflow
SMALL_CHAIN = 1000  # states; filled in completely, they still take a tenth of a second
CHEAP_ELIMINATION = 4e9  # multiplications within a band: about half a second, deaf to Ctrl-C
TRIAL_STEPS, MAX_STEPS = 60, 20_000  # of the Krylov method, in one round of refinement
KRYLOV_GAIN = 1e-8  # asked of a round: two reach rounding, and one alone could not
MAX_ROUNDS = 50  # enough to reach values that are 1e-290 of the largest
ROUNDING = 8 * EPSILON  # of the largest value: a residual that no further round would lessen
DOUBTFUL = 1e-12  # of an equation's terms: a residual that rounding does not explain
SWAMPED = 1e-3  # of the largest reward: a residual that leaves too few digits, whatever explains it


def solve_chain(diagonal: Array, moves: Matrix, rewards: Array) -> Array:
    """`moves` is CSR and not negative, and its rows sum to no more than `diagonal`.

    All values are NaN if the chain goes on for too long for float64 to find them.
    """
    if not rewards.any():
        return np.zeros(len(rewards))
    small, unit = len(rewards) <= SMALL_CHAIN, abs(rewards).max()  # squares must stay in range
    order = np.arange(len(rewards)) if small else _successors_first(moves)
    diagonal, moves, rewards = diagonal[order], moves[order][:, order], rewards[order] / unit
    system = sparse.diags_array(diagonal, format="csr") - moves
    values = np.zeros(len(rewards))
    refine = partial(_refine, system, rewards, values)
    if small:
        solved = refine(_factorised(system))
    else:
        krylov = partial(_bicgstab, system, _incomplete_inverse(diagonal, moves))
        solved = (
            refine(partial(krylov, TRIAL_STEPS), least_gain=KRYLOV_GAIN**-0.5)
            or (_band_work(system) <= CHEAP_ELIMINATION and refine(_factorised(system)))
            or refine(partial(krylov, MAX_STEPS))
        )
    values[order] = unit * values if solved else np.nan
    return values


def dot(a: Array, b: Array) -> Any:
    """Without BLAS, which would wake its threads for each, and round by their number."""
    return np.einsum("i,i", a, b)


def _refine(
    system: Matrix, rewards: Array, values: Array, solve: Solve, least_gain: float = 2
) -> bool:
    """Correct `values` by solving for their residual while that gains. True if they are exact.

    The rounding of the largest values would hide the errors of far smaller ones. So a second stage
    solves only for the residuals that the terms of their own equations do not explain.
    """
    diagonal = system.diagonal()

    def whole(values: Array) -> Array:
        return np.asarray(rewards - system @ values)

    def unexplained(values: Array) -> Array:
        residual, sizes = whole(values), abs(values)
        terms = abs(rewards) + 2 * diagonal * sizes - system @ sizes
        return np.where(abs(residual) <= DOUBTFUL * terms + TINY, 0, residual)

    left = _correct(values, whole, solve, least_gain, ROUNDING)
    if not left <= min(DOUBTFUL * abs(values).max(), SWAMPED):
        return False
    return _correct(values, unexplained, solve, least_gain, 0) == 0


def _correct(
    values: Array, residual_of: Solve, solve: Solve, least_gain: float, goal: float
) -> float:
    """Aim at a residual of `goal` times the largest value. Returns the largest that is left."""
    residual = residual_of(values)
    for _ in range(MAX_ROUNDS):
        if (largest := abs(residual).max()) <= goal * abs(values).max():
            break
        with np.errstate(all="ignore"):  # a method that breaks down gains nothing
            corrected = values + largest * solve(residual / largest)
            left = residual_of(corrected)
            gain = largest / abs(left).max()
        if gain > 1:
            values[:], residual = corrected, left
        if not gain >= least_gain:
            break
    return float(abs(residual).max())


def _factorised(system: Matrix) -> Solve:
    """The diagonal dominates. Other pivots would mix a huge value into unrelated states."""
    try:
        solve: Solve = splu(system.tocsc(), diag_pivot_thresh=0).solve
    except RuntimeError:  # singular: the chance of ending is lost in rounding
        return np.zeros_like
    return solve


def _band_work(system: Matrix) -> float:
    """The multiplications of an elimination that keeps to a band; SuperLU's order does better."""
    pattern = (system + system.T).tocsr()  # the signs agree, so nothing cancels
    rank = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    widths = rank - np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])
    return float(np.square(widths, dtype=np.float64).sum())


def _bicgstab(system: Matrix, precondition: Solve, n_steps: int, residual: Array) -> Array:
    """The shadow is random: the usual one, the residual itself, breaks down on sparse rewards."""
    shadow = np.random.default_rng(0).random(len(residual)) - 0.5
    x, direction, residual = np.zeros(len(residual)), residual.copy(), residual.copy()
    rho, goal = dot(shadow, residual), KRYLOV_GAIN**2 * dot(residual, residual)
    for _ in range(n_steps):
        image = system @ (step := precondition(direction))
        alpha = rho / dot(shadow, image)
        x += alpha * step
        residual -= alpha * image
        if not dot(residual, residual) > goal:
            break
        smoothed = system @ (step := precondition(residual))
        omega = dot(smoothed, residual) / dot(smoothed, smoothed)
        x += omega * step
        residual -= omega * smoothed
        if not dot(residual, residual) > goal:
            break
        previous, rho = rho, dot(shadow, residual)
        direction = residual + rho / previous * alpha / omega * (direction - omega * image)
    return x


def _successors_first(moves: Matrix) -> Array:
    n = moves.shape[0]
    cursor, order, place = np.full(n, -1), np.empty(n, np.int64), np.array([0, n, 0])
    while place[0] < n:
        numba_kernels("rl.planning").finish_states(
            moves.indptr, moves.indices, cursor, order, place, SEARCH_EDGES
        )
    return order


def _incomplete_inverse(diagonal: Array, moves: Matrix) -> Solve:
    """The inverse of (D - L) D^-1 (D - U), where D gives the product the system's own diagonal."""
    kernels, pivots = numba_kernels("rl.planning"), diagonal.copy()
    lower, upper = sparse.tril(moves, -1, "csr"), sparse.triu(moves, 1, "csr")
    trips, blocks = lower.multiply(upper.T).tocsr(), row_blocks(moves.indptr)
    for block in blocks:
        kernels.invert_pivots(trips.indptr, trips.indices, trips.data, pivots, *block)

    def apply(residual: Array) -> Array:
        x = residual.flatten()
        for block in blocks:
            kernels.substitute_forwards(lower.indptr, lower.indices, lower.data, pivots, x, *block)
        for block in reversed(blocks):
            kernels.substitute_backwards(upper.indptr, upper.indices, upper.data, pivots, x, *block)
        return x

    return apply
