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

Ties go to the last variable. The residuals are searched and updated in the type of the kernel
matrix, and the coefficients are always float64.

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
    load64,
    load_first,
    maximum,
    minimum,
    select,
    splat,
    store,
    store_first,
)
from fastml._kernels.svm.functions import tile_width, zeros_like
from fastml._kernels.svm.kernel_matrix import compute_tile, fill_panels, gather
from fastml._layouts.svm import (
    FLOAT32_TOL,
    PRECOMPUTED,
    RBF,
    STEERING_FACTOR,
    ClassPairs,
    KernelFunction,
    LocalGram,
    PairResults,
    SteeringRows,
    Variables,
)
from fastml._typing import Array, Read, Write

ROUNDING = 2 * sys.float_info.epsilon  # a relative difference below this is rounding error
MIN_CURVATURE = 1e-300  # keeps a step finite where the kernel is zero
# The rows of a pair that float64 keeps lie within this of violating. Its steps need that room.
MARGIN = 0.1
# Steps in float32 go this many times as far as the pair's minimum, as in successive
# over-relaxation. Any factor below two descends, and this one saves about a third of the steps.
OVER_RELAXATION = 1.4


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
    rounded: SteeringRows | None,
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
    rows of any pair. Given the `rounded` rows, a pair is solved on them first. The float64 steps
    then leave out the rows that are far from violating.
    """
    starts = pairs.starts
    for pair in range(start, stop):
        first, second = pairs.first[pair], pairs.second[pair]
        split = starts[first + 1] - starts[first]
        n = split + starts[second + 1] - starts[second]
        if n > max_rows:
            continue
        positions, rows, slots = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
        coef, residual, lower, upper = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
        for t in range(n):
            positions[t] = starts[first] + t if t < split else starts[second] + t - split
            rows[t], bound = pairs.rows[positions[t]], pairs.bound[positions[t]]
            lower[t], upper[t] = (0.0, bound) if t < split else (-bound, 0.0)

        steered, far_up, far_down = 0, -math.inf, math.inf
        if rounded is not None:
            x, unit = Variables(coef, residual, lower, upper), KernelFunction(RBF, 1.0, 0.0, 0)
            goal, floats = max(STEERING_FACTOR * tol, FLOAT32_TOL), workspace.view(np.float32)
            steered, max_up, min_down, _ = _solve_pair(
                rounded.X, rounded.origin, unit, rows, slots, x, goal, max_steps, floats
            )
            if steered == max_steps:
                continue
            low, high = min(max_up, min_down) - MARGIN, max(max_up, min_down) + MARGIN
            n, far_up, far_down = _drop_far(rounded.error_factors, low, high, positions, rows, x)
        x, before = Variables(coef[:n], residual[:n], lower[:n], upper[:n]), coef.copy()
        steps, max_up, min_down, largest = _solve_pair(
            X, origin, function, rows[:n], slots[:n], x, tol, max_steps - steered, workspace
        )

        steps, l1_norm, drift = steps + steered, 0.0, 0.0
        for t in range(n):
            l1_norm, drift = l1_norm + abs(coef[t]), drift + abs(coef[t] - before[t])
        # No RBF value exceeds one, so no residual has moved by more than `drift`.
        max_up, min_down = max(max_up, far_up + drift), min(min_down, far_down - drift)
        rounding = ROUNDING * (l1_norm * largest + 1) * math.sqrt(steps)
        if not (steps and max_up - min_down + rounding <= tol):
            continue
        results.intercept[pair] = (max_up + min_down) / 2
        results.steps[pair], results.gap[pair] = steps, max_up - min_down
        for t in range(n):
            results.dual_coef[first if lower[t] < 0 else second - 1, positions[t]] = coef[t]


@helper
def _solve_pair(
    X: Array,
    origin: Array,
    function: KernelFunction,
    rows: Array,
    slots: Array,
    variables: Variables,
    tol: float,
    max_steps: int,
    workspace: Array,
) -> tuple[int, float, float, float]:
    """Run SMO on these rows. Return what `_smo` does, and the largest value on the diagonal."""
    n, d, width = len(rows), len(origin), tile_width(workspace)
    tiles = -(-n // width)
    lines = workspace[: (n + 4 + d) * tiles * width].reshape(n + 4 + d, tiles * width)
    gram = LocalGram(lines[:n], lines[n], slots, lines[n + 4 :].reshape(tiles, d, width), function)
    if function.kind == PRECOMPUTED:
        gather(X, rows, gram)
    else:
        slots[:] = -1
        fill_panels(X, rows, origin, gram)
    _compute_residual(gram, variables, lines[n + 1])
    steps, max_up, min_down = _smo(gram, variables, 0.0, tol, max_steps, lines[n + 1 : n + 4])
    if workspace.itemsize == 4:  # the errors of its running sums have no useful bound
        _compute_residual(gram, variables, lines[n + 1])
    largest = 0.0
    for t in range(n):
        largest = max(largest, abs(gram.diagonal[t]))
    return steps, max_up, min_down, largest


@helper
def _compute_residual(gram: LocalGram, variables: Variables, scratch: Array) -> None:
    """Compute a pair's residuals from its coefficients, by sums in float64.

    Missing rows are computed a tile at a time and not kept, so that the panel stays in the cache.
    """
    n, residual, width = len(variables.coef), variables.residual, tile_width(scratch)
    for t in range(n):
        residual[t] = -1.0 if variables.lower[t] < 0 else 1.0
    for first in range(0, n, width):
        for s, coef in enumerate(variables.coef):
            if coef == 0:
                continue
            if gram.slots[s] < 0:
                compute_tile(gram, s, first // width, scratch[first:])
            row = scratch if gram.slots[s] < 0 else gram.matrix[gram.slots[s]]
            for t in range(first, min(first + width, n), LANES64):
                updated = load_first(residual, t, n - t) - load64(row, t) * coef
                store_first(residual, t, updated, n - t)


@helper
def _drop_far(
    error_factors: Array, low: float, high: float, positions: Array, rows: Array, x: Variables
) -> tuple[int, float, float]:
    """Remove the variables at zero whose `up` is surely below `low`, or `down` above `high`.

    Returns how many are kept, at the start of each array, and bounds on max(up) and min(down) of
    the others.
    """
    kept, size, far_up, far_down = 0, 0.0, -math.inf, math.inf
    for t, coef in enumerate(x.coef):
        size += abs(coef) * error_factors[rows[t]]
    for t, coef in enumerate(x.coef):
        error = size * error_factors[rows[t]]
        if coef == 0 and x.lower[t] == 0 and x.residual[t] + error < low:
            far_up = max(far_up, x.residual[t] + error)
        elif coef == 0 and x.upper[t] == 0 and x.residual[t] - error > high:
            far_down = min(far_down, x.residual[t] - error)
        else:
            positions[kept], rows[kept], x.coef[kept] = positions[t], rows[t], coef
            x.lower[kept], x.upper[kept] = x.lower[t], x.upper[t]
            kept += 1
    return kept, far_up, far_down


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
    n, diagonal, rounding = len(variables.coef), gram.diagonal, 2 * np.finfo(scratch.dtype).eps
    residual, rise, fall = scratch[0], scratch[1], scratch[2]
    for t in range(0, len(residual), LANES64):
        store(residual, t, load_first(variables.residual, t, n - t))
        rises, falls = _penalty_slopes(variables, epsilon, t)
        store(rise, t, rises)
        store(fall, t, falls)
    relaxation = OVER_RELAXATION if scratch.itemsize == 4 else 1.0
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
        curvature = _curvature(diagonal[i], splat(diagonal[j]), splat(row_i[j]), rounding)[0]
        if not violation > rounding * abs(max_up):
            break
        step = _take_step(variables, i, j, relaxation * violation / curvature)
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
        store_first(variables.residual, t, load64(residual, t), n - t)
    return steps, np.float64(max_up), np.float64(min_down)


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
    for tile in range(len(gram.panels)):
        compute_tile(gram, i, tile, gram.matrix[filled, tile * tile_width(gram.matrix) :])
    return filled + 1


@inline
def _curvature(k_ii: float, k_jj: Vector, k_ij: Vector, rounding: float) -> Vector:
    """Return K_ii + K_jj - 2 K_ij, the objective's second derivative along each pair.

    It is floored at its rounding error, since duplicate rows and indefinite kernels would make it
    zero or negative.
    """
    both = k_jj + k_ii
    return maximum(both - k_ij * 2.0, absolute(both) * rounding + MIN_CURVATURE)


@inline
def _select_second(
    residual: Array, fall: Array, max_up: float, k_ii: float, diagonal: Array, row: Array
) -> tuple[int, float]:
    """Return the j that gives the greatest decrease with the i of `row`, and min(down)."""
    zeros, rounding = zeros_like(row), 2 * np.finfo(row.dtype).eps
    best, chosen, min_down, index = zeros - 1.0, zeros, zeros + math.inf, iota(zeros)
    for t in range(0, len(residual), len(zeros)):
        down = load(residual, t) - load(fall, t)
        violation = max_up - down
        curvature = _curvature(k_ii, load(diagonal, t), load(row, t), rounding)
        decrease = select(violation > 0.0, violation * violation / curvature, -2.0)
        chosen = select(decrease >= best, index, chosen)
        best, min_down = maximum(decrease, best), minimum(down, min_down)
        index += len(zeros)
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
    zeros = zeros_like(residual)
    # The start is above the `up` of a variable that cannot rise, or of padding.
    best, chosen, index = zeros + np.finfo(residual.dtype).min, zeros, iota(zeros)
    for t in range(0, len(residual), len(zeros)):
        updated = load(residual, t) - (load(row_i, t) - load(row_j, t)) * step
        store(residual, t, updated)
        up = updated - load(rise, t)
        chosen = select(up >= best, index, chosen)
        best, index = maximum(up, best), index + len(zeros)
    max_up = greatest(best)
    return int(greatest(select(best == max_up, chosen, 0.0))), max_up
