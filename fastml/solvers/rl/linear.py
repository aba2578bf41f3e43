"""The values of a Markov chain: solving (diagonal - transitions) v = rewards to rounding.

LU factorisation fills in completely on a rapidly mixing chain, where a Krylov method is fast. A
long, thin chain defeats a Krylov method, but hardly fills in. So a large chain first gets a short
trial of van der Vorst's BiCGSTAB. If that fails, the chain is factorised where that is cheap, and
otherwise iterated to the end. Each solver is wrapped in iterative refinement.

The preconditioner is an incomplete LU factorisation that changes only the diagonal. States are
ordered successors first, which makes it exact for acyclic chains and for walks on a line or a tree.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from fastml._backend import kernels
from fastml._typing import Array, Matrix
from fastml.solvers.rl.graph import SEARCH_EDGES
from fastml.solvers.rl.process import row_blocks

Solve = Callable[[Array], Array]
Route = Literal["direct", "krylov"]

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-290  # smaller values may have lost terms to underflow
MAX_DIRECT_STATES = 1000  # even with complete fill-in, their LU takes a tenth of a second
MAX_BAND_WORK = 4e9  # multiplications: about half a second, in which Ctrl-C is not seen
TRIAL_STEPS, MAX_STEPS = 60, 20_000  # of the Krylov method, in one round of refinement
KRYLOV_RTOL = 1e-8  # the tolerance of one round: two rounds reach rounding, which one could not
MAX_ROUNDS = 50  # enough to reach values that are 1e-290 of the largest
RESIDUAL_FLOOR = 8 * EPSILON  # times the largest value: no round would reduce such a residual
MAX_BACKWARD_ERROR = 1e-12  # times an equation's terms: rounding explains no larger residual
MAX_RESIDUAL = 1e-3  # times the largest reward: a larger residual leaves too few correct digits


def choose_route(n_states: int) -> Route:
    """Return the name of the solver that is tried first."""
    return "direct" if n_states <= MAX_DIRECT_STATES else "krylov"


def choose_fallback(system: Matrix) -> Route:
    """Return the name of the solver that follows a failed trial of the Krylov method.

    It is chosen only then, because estimating the work takes a reordering of the whole system.
    """
    return "direct" if _band_work(system) <= MAX_BAND_WORK else "krylov"


def solve_chain(diagonal: Array, transitions: Matrix, rewards: Array) -> Array:
    """Return the solution v of (diagonal - transitions) v = rewards.

    `transitions` is a non-negative CSR matrix whose rows sum to no more than `diagonal`. All values
    are NaN if the chain runs for too long for float64 to find them.
    """
    if not rewards.any():
        return np.zeros(len(rewards))
    direct = choose_route(len(rewards)) == "direct"
    scale = abs(rewards).max()  # squared residuals must not overflow or underflow
    order = np.arange(len(rewards)) if direct else _postorder(transitions)
    diagonal = diagonal[order]
    transitions = transitions[order][:, order]
    rewards = rewards[order] / scale
    system = sparse.diags_array(diagonal, format="csr") - transitions
    values = np.zeros(len(rewards))
    refine = partial(_refine, system, rewards, values)
    if direct:
        solved = refine(_lu_solver(system))
    else:
        krylov = partial(_bicgstab, system, _ilu_preconditioner(diagonal, transitions))
        solved = (
            refine(partial(krylov, TRIAL_STEPS), min_reduction=KRYLOV_RTOL**-0.5)
            or (choose_fallback(system) == "direct" and refine(_lu_solver(system)))
            or refine(partial(krylov, MAX_STEPS))
        )
    values[order] = scale * values if solved else np.nan
    return values


def dot(a: Array, b: Array) -> Any:
    """Return a dot product without BLAS, whose rounding would depend on its number of threads.

    BLAS would also wake those threads for each call.
    """
    return np.einsum("i,i", a, b)


def _refine(
    system: Matrix, rewards: Array, values: Array, solve: Solve, min_reduction: float = 2
) -> bool:
    """Improve `values` in place by iterative refinement. Return whether only rounding is left.

    The rounding of the largest values would hide the errors of far smaller ones. So a second stage
    solves only for the residuals that are large relative to the terms of their own equations.
    """
    diagonal = system.diagonal()

    def full_residual(values: Array) -> Array:
        return np.asarray(rewards - system @ values)

    def significant_residual(values: Array) -> Array:
        residual, sizes = full_residual(values), abs(values)
        terms = abs(rewards) + 2 * diagonal * sizes - system @ sizes
        return np.where(abs(residual) <= MAX_BACKWARD_ERROR * terms + TINY, 0, residual)

    remaining = _correct(values, full_residual, solve, min_reduction, RESIDUAL_FLOOR)
    if not remaining <= min(MAX_BACKWARD_ERROR * abs(values).max(), MAX_RESIDUAL):
        return False
    return _correct(values, significant_residual, solve, min_reduction, 0) == 0


def _correct(
    values: Array, residual_of: Solve, solve: Solve, min_reduction: float, target: float
) -> float:
    """Refine `values` until the residual is `target` times the largest value, or stops falling.

    Return the largest residual that remains.
    """
    residual = residual_of(values)
    for _ in range(MAX_ROUNDS):
        if (largest := abs(residual).max()) <= target * abs(values).max():
            break
        with np.errstate(all="ignore"):  # a method that breaks down gains nothing
            corrected = values + largest * solve(residual / largest)
            remaining = residual_of(corrected)
            reduction = largest / abs(remaining).max()
        if reduction > 1:
            values[:], residual = corrected, remaining
        if not reduction >= min_reduction:
            break
    return float(abs(residual).max())


def _lu_solver(system: Matrix) -> Solve:
    """Return a solver that uses a sparse LU factorisation with pivots on the diagonal.

    The system is diagonally dominant, and other pivots would mix a huge value into unrelated
    states.
    """
    try:
        solve: Solve = splu(system.tocsc(), diag_pivot_thresh=0).solve
    except RuntimeError:  # singular: the probability of ending is lost in rounding
        return np.zeros_like
    return solve


def _band_work(system: Matrix) -> float:
    """Estimate the multiplications of an LU factorisation, as those of a banded elimination.

    The band is that of the reverse Cuthill-McKee order. SuperLU's own order does better.
    """
    pattern = (system + system.T).tocsr()  # the signs agree, so nothing cancels
    rank = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    widths = rank - np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])
    return float(np.square(widths, dtype=np.float64).sum())


def _bicgstab(system: Matrix, precondition: Solve, n_steps: int, residual: Array) -> Array:
    """Return an approximate solution of `system @ x = residual`, by preconditioned BiCGSTAB.

    The shadow residual is random, because the usual choice, the residual itself, breaks down on
    sparse rewards.
    """
    shadow = np.random.default_rng(0).random(len(residual)) - 0.5
    x, direction, residual = np.zeros(len(residual)), residual.copy(), residual.copy()
    rho, target = dot(shadow, residual), KRYLOV_RTOL**2 * dot(residual, residual)
    for _ in range(n_steps):
        v = system @ (step := precondition(direction))
        alpha = rho / dot(shadow, v)
        x += alpha * step
        residual -= alpha * v
        if not dot(residual, residual) > target:
            break
        t = system @ (step := precondition(residual))
        omega = dot(t, residual) / dot(t, t)
        x += omega * step
        residual -= omega * t
        if not dot(residual, residual) > target:
            break
        previous, rho = rho, dot(shadow, residual)
        direction = residual + rho / previous * alpha / omega * (direction - omega * v)
    return x


def _postorder(transitions: Matrix) -> Array:
    """Return the states in depth-first postorder, which puts successors first."""
    n = transitions.shape[0]
    cursor, order, search_state = np.full(n, -1), np.empty(n, np.int64), np.array([0, n, 0])
    while search_state[0] < n:
        kernels.rl.planning.dfs_postorder(
            transitions.indptr, transitions.indices, cursor, order, search_state, SEARCH_EDGES
        )
    return order


def _ilu_preconditioner(diagonal: Array, transitions: Matrix) -> Solve:
    """Return a function that applies the inverse of (D - L) D^-1 (D - U).

    L and U are the triangles of `transitions`. D is chosen so that the product has the diagonal of
    the system.
    """
    pivots = diagonal.copy()
    lower, upper = sparse.tril(transitions, -1, "csr"), sparse.triu(transitions, 1, "csr")
    products, blocks = lower.multiply(upper.T).tocsr(), row_blocks(transitions.indptr)
    for block in blocks:
        kernels.rl.planning.invert_pivots(
            products.indptr, products.indices, products.data, pivots, *block
        )

    def apply(residual: Array) -> Array:
        x = residual.flatten()
        for block in blocks:
            kernels.rl.planning.substitute_forwards(
                lower.indptr, lower.indices, lower.data, pivots, x, *block
            )
        for block in reversed(blocks):
            kernels.rl.planning.substitute_backwards(
                upper.indptr, upper.indices, upper.data, pivots, x, *block
            )
        return x

    return apply
