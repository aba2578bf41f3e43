"""Sequential minimal optimisation on a local kernel matrix, with second-order choice of pairs.

Raising a variable gains `up` a unit, and lowering one costs `down`: its residual, less the slope
of epsilon |coef| on that side. At a bound the slope is infinite. A step moves weight from j to i
where up[i] > down[j]. Ties go to the last variable.

Source: Fan, Chen and Lin, "Working set selection using second order information", 2005.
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
    STORED,
    ClassPairs,
    KernelFunction,
    LocalGram,
    PairResults,
    Variables,
)
from fastml._typing import Array, Read, Write

ROUNDING = 2 * sys.float_info.epsilon  # relative; what is smaller is noise
MIN_CURVATURE = 1e-300  # keeps a step finite where the kernel is zero
LOWEST = -sys.float_info.max  # above the `up` of a variable that cannot rise, or of padding


@kernel
def slopes(variables: Variables, epsilon: float, up: Write, down: Write) -> None:
    """Write each variable's `up` and `down`."""
    n = len(variables.coef)
    for t in range(0, n, LANES64):
        rise, fall = _penalties(variables, epsilon, t)
        residual = load_first(variables.residual, t, n - t)
        store_first(up, t, residual - rise, n - t)
        store_first(down, t, residual - fall, n - t)


@kernel
def smo(
    gram: LocalGram,
    variables: Variables,
    epsilon: float,
    tol: float,
    most_steps: int,
    scratch: Write,
) -> tuple[int, float]:
    """Step until the gap, max(up) - min(down), is within `tol` or rounding hides the next step.

    Returns the steps and the gap. Writes the variables, and rows of `gram`. `scratch` is three
    aligned rows as long as the matrix's.
    """
    steps, top, bottom = _smo(gram, variables, epsilon, tol, most_steps, scratch)
    return steps, top - bottom


@kernel
def smo_pairs(
    X: Read,
    origin: Read,
    function: KernelFunction,
    pairs: ClassPairs,
    most_rows: int,
    tol: float,
    most_steps: int,
    start: int,
    stop: int,
    results: PairResults,
    space: Write,
) -> None:
    """Solve these pairs from zero, and write the results of those that surely reach `tol`.

    Pairs of more than `most_rows` are passed over. If the function is STORED, X is the kernel
    matrix and `origin` is empty. `space` is aligned, and holds the local matrix, the panels and
    four more rows of any pair.
    """
    d, starts = len(origin), pairs.starts
    for pair in range(start, stop):
        first, second = pairs.first[pair], pairs.second[pair]
        split = starts[first + 1] - starts[first]
        n = split + starts[second + 1] - starts[second]
        if n > most_rows:
            continue
        places, rows, slots = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
        variables = Variables(np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n))
        for t in range(n):
            places[t] = starts[first] + t if t < split else starts[second] + t - split
            rows[t], slots[t], bound = pairs.rows[places[t]], -1, pairs.bound[places[t]]
            if t < split:
                variables.residual[t], variables.upper[t] = 1.0, bound
            else:
                variables.residual[t], variables.lower[t] = -1.0, -bound

        tiles = -(-n // TILE)
        lines = space[: (n + 4 + d) * tiles * TILE].reshape(n + 4 + d, tiles * TILE)
        panels = lines[n + 4 :].reshape(tiles, d, TILE)
        gram = LocalGram(lines[:n], lines[n], slots, panels, function)
        if function.kind == STORED:
            gather(X, rows, gram)
        else:
            fill_panels(X, rows, origin, gram)
        steps, top, bottom = _smo(gram, variables, 0.0, tol, most_steps, lines[n + 1 : n + 4])

        size = largest = 0.0
        for t in range(n):
            size, largest = size + abs(variables.coef[t]), max(largest, abs(gram.diagonal[t]))
        if not (steps and top - bottom + ROUNDING * (size * largest + 1) * math.sqrt(steps) <= tol):
            continue
        results.intercept[pair] = (top + bottom) / 2
        results.steps[pair], results.gap[pair] = steps, top - bottom
        for t, coef in enumerate(variables.coef):
            results.dual_coef[second - 1 if t < split else first, places[t]] = coef


@helper
def _smo(
    gram: LocalGram,
    variables: Variables,
    epsilon: float,
    tol: float,
    most_steps: int,
    scratch: Array,
) -> tuple[int, float, float]:
    """Returns the steps, max(up) and min(down)."""
    n, diagonal = len(variables.coef), gram.diagonal
    residual, rise, fall = scratch[0], scratch[1], scratch[2]
    for t in range(0, len(residual), LANES64):
        store(residual, t, load_first(variables.residual, t, n - t))
        rises, falls = _penalties(variables, epsilon, t)
        store(rise, t, rises)
        store(fall, t, falls)
    filled = steps = 0
    for slot in gram.slots:
        filled += slot >= 0

    i, top = _move(residual, rise, 0.0, residual, residual)
    while True:
        filled = _provide_row(gram, i, filled)
        row_i = gram.matrix[gram.slots[i]]
        j, bottom = _best_partner(residual, fall, top, diagonal[i], diagonal, row_i)
        if not top - bottom > tol or steps == most_steps:
            break
        gain = top - (residual[j] - fall[j])
        curvature = _curvature(diagonal[i], splat(diagonal[j]), splat(row_i[j]))[0]
        step = _step(variables, i, j, gain / curvature) if gain > ROUNDING * abs(top) else 0.0
        if step == 0:
            break
        for moved in i, j:
            rises, falls = _penalties(variables, epsilon, moved)
            rise[moved], fall[moved] = rises[0], falls[0]
        filled = _provide_row(gram, j, filled)
        i, top = _move(residual, rise, step, row_i, gram.matrix[gram.slots[j]])
        steps += 1

    for t in range(0, n, LANES64):
        store_first(variables.residual, t, load(residual, t), n - t)
    return steps, top, bottom


@inline
def _penalties(variables: Variables, epsilon: float, t: int) -> tuple[Vector, Vector]:
    """The slopes of epsilon |coef| above and below the variables from `t` on."""
    left = len(variables.coef) - t  # lanes past the end read as zeros, which cannot move
    coef, slope = load_first(variables.coef, t, left), splat(epsilon)
    rise, fall = select(coef < 0.0, -slope, slope), select(coef > 0.0, slope, -slope)
    return (
        select(coef < load_first(variables.upper, t, left), rise, math.inf),
        select(coef > load_first(variables.lower, t, left), fall, -math.inf),
    )


@helper
def _provide_row(gram: LocalGram, i: int, filled: int) -> int:
    """Compute row `i` if it is missing; returns how many rows there then are."""
    if gram.slots[i] >= 0:
        return filled
    gram.slots[i] = filled
    compute_row(gram, i, gram.matrix[filled])
    return filled + 1


@inline
def _curvature(own: float, others: Vector, cross: Vector) -> Vector:
    """Along pairs. Duplicates and indefinite kernels get the least that rounding could hide."""
    both = others + own
    return maximum(both - cross * 2.0, absolute(both) * ROUNDING + MIN_CURVATURE)


@inline
def _best_partner(
    residual: Array, fall: Array, top: float, own: float, diagonal: Array, row: Array
) -> tuple[int, float]:
    """The variable whose step with `row`'s promises most, and the least `down`."""
    best, chosen, bottom, place = splat(-1.0), splat(0.0), splat(math.inf), iota(splat(0.0))
    for t in range(0, len(residual), LANES64):
        down = load(residual, t) - load(fall, t)
        gain = top - down
        promise = gain * gain / _curvature(own, load(diagonal, t), load(row, t))
        promise = select(gain > 0.0, promise, -2.0)
        chosen = select(promise >= best, place, chosen)
        best, bottom, place = maximum(promise, best), minimum(down, bottom), place + LANES64
    return int(greatest(select(best == greatest(best), chosen, 0.0))), least(bottom)


@inline
def _step(variables: Variables, i: int, j: int, wanted: float) -> float:
    """Move up to `wanted` from j to i, stopping at a bound or at zero; returns how much."""
    coef = variables.coef
    ceiling = 0.0 if coef[i] < 0 else variables.upper[i]
    floor = 0.0 if coef[j] > 0 else variables.lower[j]
    step = min(wanted, ceiling - coef[i], coef[j] - floor)
    noise = ROUNDING * max(abs(coef[i]), abs(coef[j]), step)
    if not noise < wanted:
        return 0.0
    # A variable left within rounding of its bound would pass for a free one.
    coef[i] = ceiling if ceiling - coef[i] - step <= noise else coef[i] + step
    coef[j] = floor if coef[j] - floor - step <= noise else coef[j] - step
    return float(step)


@inline
def _move(
    residual: Array, rise: Array, step: float, row_i: Array, row_j: Array
) -> tuple[int, float]:
    """Update the residuals for a step; returns the variable with the greatest `up`, and that."""
    best, chosen, place = splat(LOWEST), splat(0.0), iota(splat(0.0))
    for t in range(0, len(residual), LANES64):
        updated = load(residual, t) - (load(row_i, t) - load(row_j, t)) * step
        store(residual, t, updated)
        up = updated - load(rise, t)
        chosen = select(up >= best, place, chosen)
        best, place = maximum(up, best), place + LANES64
    top = greatest(best)
    return int(greatest(select(best == top, chosen, 0.0))), top
