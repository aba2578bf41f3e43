"""Sequential minimal optimisation (SMO) with second-order selection of pairs.

Raising variable i lowers the objective at the rate `up[i]`, and lowering variable j raises it at
the rate `down[j]`. Each is the variable's residual, less the slope of epsilon |coef| on that side
(`rise` or `fall`). At a bound that slope is infinite, so the variable is never selected. A pair
with up[i] > down[j] violates the KKT conditions, and the gap is max(up) - min(down).

Each step does three things:

1. It selects the i with the greatest `up` (`_update_and_select_first`).
2. It selects the j that would lower the objective most if there were no bounds, which is the one
   with the greatest (up[i] - down[j])^2 / (K_ii + K_jj - 2 K_ij) (`_select_second`).
3. It raises coef[i] and lowers coef[j] by the same amount, which keeps their sum (`_take_step`).

Ties go to the last variable.

Source: Fan, Chen and Lin, "Working set selection using second order information for training
support vector machines", 2005.
"""

import math
import sys

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import (
    LANES64,
    Vector,
    absolute,
    greatest,
    iota,
    least,
    load,
    load_first,
    maximum,
    minimum,
    select,
    splat,
    store,
    store_first,
)
from fastml._kernels.svm.kernel_matrix import TILE, compute_row, fill_panels, gather
from fastml._layouts.svm import (
    PRECOMPUTED,
    ClassPairs,
    KernelFunction,
    LocalGram,
    PairResults,
    Variables,
)
from fastml._typing import Array, Read, Write

ROUNDING = 2 * sys.float_info.epsilon  # a relative difference below this is rounding error
MIN_CURVATURE = 1e-300  # keeps a step finite where the kernel is zero
LOWEST = -sys.float_info.max  # above the `up` of a variable that cannot rise, or of padding


@kernel
def slopes(variables: Variables, epsilon: float, up: Write, down: Write) -> None:
    """Write each variable's `up` and `down`."""
    n = len(variables.coef)
    for t in range(0, n, LANES64):
        rise, fall = _penalty_slopes(variables, epsilon, t)
        residual = load_first(variables.residual, t, n - t)
        store_first(up, t, residual - rise, n - t)
        store_first(down, t, residual - fall, n - t)


@kernel
def smo(
    gram: LocalGram,
    variables: Variables,
    epsilon: float,
    tol: float,
    max_steps: int,
    scratch: Write,
) -> tuple[int, float]:
    """Take steps until the gap is within `tol`, `max_steps` is reached, or rounding stops them.

    Returns the number of steps and the gap. Updates the variables, and computes missing rows of
    `gram`. `scratch` is three aligned rows as long as those of the matrix.
    """
    steps, max_up, min_down = _smo(gram, variables, epsilon, tol, max_steps, scratch)
    return steps, max_up - min_down


@kernel
def smo_pairs(
    X: Read,
    origin: Read,
    function: KernelFunction,
    pairs: ClassPairs,
    max_rows: int,
    tol: float,
    max_steps: int,
    start: int,
    stop: int,
    results: PairResults,
    workspace: Write,
) -> None:
    """Solve the class pairs from `start` to `stop`, each from coefficients of zero.

    Only the results that reach `tol` with a margin for rounding are written. Pairs of more than
    `max_rows` rows are skipped. If the function is PRECOMPUTED, X is the kernel matrix and `origin`
    is empty. `workspace` is aligned, and has room for the local matrix, the panels and four more
    rows of any pair.
    """
    d, starts = len(origin), pairs.starts
    for pair in range(start, stop):
        first, second = pairs.first[pair], pairs.second[pair]
        split = starts[first + 1] - starts[first]
        n = split + starts[second + 1] - starts[second]
        if n > max_rows:
            continue
        positions, rows, slots = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
        variables = Variables(np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n))
        for t in range(n):
            positions[t] = starts[first] + t if t < split else starts[second] + t - split
            rows[t], slots[t], bound = pairs.rows[positions[t]], -1, pairs.bound[positions[t]]
            if t < split:
                variables.residual[t], variables.upper[t] = 1.0, bound
            else:
                variables.residual[t], variables.lower[t] = -1.0, -bound

        tiles = -(-n // TILE)
        lines = workspace[: (n + 4 + d) * tiles * TILE].reshape(n + 4 + d, tiles * TILE)
        panels = lines[n + 4 :].reshape(tiles, d, TILE)
        gram = LocalGram(lines[:n], lines[n], slots, panels, function)
        if function.kind == PRECOMPUTED:
            gather(X, rows, gram)
        else:
            fill_panels(X, rows, origin, gram)
        steps, max_up, min_down = _smo(gram, variables, 0.0, tol, max_steps, lines[n + 1 : n + 4])

        l1_norm = largest = 0.0
        for t in range(n):
            l1_norm, largest = l1_norm + abs(variables.coef[t]), max(largest, abs(gram.diagonal[t]))
        rounding = ROUNDING * (l1_norm * largest + 1) * math.sqrt(steps)
        if not (steps and max_up - min_down + rounding <= tol):
            continue
        results.intercept[pair] = (max_up + min_down) / 2
        results.steps[pair], results.gap[pair] = steps, max_up - min_down
        for t, coef in enumerate(variables.coef):
            results.dual_coef[second - 1 if t < split else first, positions[t]] = coef


@helper
def _smo(
    gram: LocalGram,
    variables: Variables,
    epsilon: float,
    tol: float,
    max_steps: int,
    scratch: Array,
) -> tuple[int, float, float]:
    """Run the SMO loop, and return the number of steps, max(up) and min(down)."""
    n, diagonal = len(variables.coef), gram.diagonal
    residual, rise, fall = scratch[0], scratch[1], scratch[2]
    for t in range(0, len(residual), LANES64):
        store(residual, t, load_first(variables.residual, t, n - t))
        rises, falls = _penalty_slopes(variables, epsilon, t)
        store(rise, t, rises)
        store(fall, t, falls)
    filled = steps = 0
    for slot in gram.slots:
        filled += slot >= 0

    i, max_up = _update_and_select_first(residual, rise, 0.0, residual, residual)
    while True:
        filled = _ensure_row(gram, i, filled)
        row_i = gram.matrix[gram.slots[i]]
        j, min_down = _select_second(residual, fall, max_up, diagonal[i], diagonal, row_i)
        if not max_up - min_down > tol or steps == max_steps:
            break
        violation = max_up - (residual[j] - fall[j])
        curvature = _curvature(diagonal[i], splat(diagonal[j]), splat(row_i[j]))[0]
        if not violation > ROUNDING * abs(max_up):
            break
        step = _take_step(variables, i, j, violation / curvature)
        if step == 0:
            break
        for moved in i, j:
            rises, falls = _penalty_slopes(variables, epsilon, moved)
            rise[moved], fall[moved] = rises[0], falls[0]
        filled = _ensure_row(gram, j, filled)
        row_j = gram.matrix[gram.slots[j]]
        i, max_up = _update_and_select_first(residual, rise, step, row_i, row_j)
        steps += 1

    for t in range(0, n, LANES64):
        store_first(variables.residual, t, load(residual, t), n - t)
    return steps, max_up, min_down


@inline
def _penalty_slopes(variables: Variables, epsilon: float, t: int) -> tuple[Vector, Vector]:
    """Return the slopes of epsilon |coef| above and below the variables from `t` on."""
    left = len(variables.coef) - t  # lanes past the end read as zeros, which cannot move
    coef, slope = load_first(variables.coef, t, left), splat(epsilon)
    rise, fall = select(coef < 0.0, -slope, slope), select(coef > 0.0, slope, -slope)
    return (
        select(coef < load_first(variables.upper, t, left), rise, math.inf),
        select(coef > load_first(variables.lower, t, left), fall, -math.inf),
    )


@helper
def _ensure_row(gram: LocalGram, i: int, filled: int) -> int:
    """Compute row `i` of the kernel matrix if it is missing, and return the new count of rows."""
    if gram.slots[i] >= 0:
        return filled
    gram.slots[i] = filled
    compute_row(gram, i, gram.matrix[filled])
    return filled + 1


@inline
def _curvature(k_ii: float, k_jj: Vector, k_ij: Vector) -> Vector:
    """Return K_ii + K_jj - 2 K_ij, the objective's second derivative along each pair.

    It is floored at its rounding error, since duplicate rows and indefinite kernels would make it
    zero or negative.
    """
    both = k_jj + k_ii
    return maximum(both - k_ij * 2.0, absolute(both) * ROUNDING + MIN_CURVATURE)


@inline
def _select_second(
    residual: Array, fall: Array, max_up: float, k_ii: float, diagonal: Array, row: Array
) -> tuple[int, float]:
    """Return the j that gives the greatest decrease with the i of `row`, and min(down)."""
    best, chosen, min_down, index = splat(-1.0), splat(0.0), splat(math.inf), iota(splat(0.0))
    for t in range(0, len(residual), LANES64):
        down = load(residual, t) - load(fall, t)
        violation = max_up - down
        decrease = violation * violation / _curvature(k_ii, load(diagonal, t), load(row, t))
        decrease = select(violation > 0.0, decrease, -2.0)
        chosen = select(decrease >= best, index, chosen)
        best, min_down, index = maximum(decrease, best), minimum(down, min_down), index + LANES64
    return int(greatest(select(best == greatest(best), chosen, 0.0))), least(min_down)


@inline
def _take_step(variables: Variables, i: int, j: int, newton_step: float) -> float:
    """Move up to `newton_step` from coef[j] to coef[i], and return the amount moved.

    The step stops at a bound, and also at zero, where the slope of epsilon |coef| changes.
    """
    coef = variables.coef
    high = 0.0 if coef[i] < 0 else variables.upper[i]
    low = 0.0 if coef[j] > 0 else variables.lower[j]
    step = min(newton_step, high - coef[i], coef[j] - low)
    rounding = ROUNDING * max(abs(coef[i]), abs(coef[j]), step)
    if not rounding < newton_step:
        return 0.0
    # A variable left within rounding of its bound would pass for a free one.
    coef[i] = high if high - coef[i] - step <= rounding else coef[i] + step
    coef[j] = low if coef[j] - low - step <= rounding else coef[j] - step
    return float(step)


@inline
def _update_and_select_first(
    residual: Array, rise: Array, step: float, row_i: Array, row_j: Array
) -> tuple[int, float]:
    """Update the residuals for a step, and return argmax(up) and max(up)."""
    best, chosen, index = splat(LOWEST), splat(0.0), iota(splat(0.0))
    for t in range(0, len(residual), LANES64):
        updated = load(residual, t) - (load(row_i, t) - load(row_j, t)) * step
        store(residual, t, updated)
        up = updated - load(rise, t)
        chosen = select(up >= best, index, chosen)
        best, index = maximum(up, best), index + LANES64
    max_up = greatest(best)
    return int(greatest(select(best == max_up, chosen, 0.0))), max_up
