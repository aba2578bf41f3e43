"""The continuous broken line of least squared error.

The error has a local minimum between almost any two rows, so the search makes global moves. With
the others held, the best place for one breakpoint has a closed form in each gap (Hudson, 1966), and
the best pair on a grid is found by trying all. Gauss-Newton steps (Muggeo, 2003) then move all
together. One breakpoint is thus found exactly; for more, the search repeats from several starts.
"""

from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from fastml._typing import Array

SEARCH_POINTS = 400  # starts are compared on this many local means
# Starts that continue on all rows: three, or more within this total of points.
MIN_FINALISTS, FINAL_POINTS = 3, 100_000
PAIR_GRID = 128  # the places at which pairs of breakpoints are tried
ALL_PAIRS_UP_TO = 5  # with more breakpoints than this, only neighbours move in pairs
RANDOM_STARTS = 6
MIN_IMPROVEMENT = 1e-10  # a move must lower the error by this much of itself
DEPENDENT = 1e-12  # a hinge with less of its square outside the present basis adds nothing
MAX_ROUNDS = 100  # of each search loop; near a minimum Gauss-Newton needs one
STEP_LENGTHS = 1.0, 0.5, 0.2, 0.05


class WeightedPoints(NamedTuple):
    """Increasing, distinct values of x, each with the mean of its y and the sum of its weights."""

    x: Array
    y: Array
    weights: Array


class BrokenLine(NamedTuple):
    """Breakpoints, and the weighted squared error of the best line that has them."""

    breakpoints: Array
    error: float


def distinct_points(x: Array, y: Array, weights: Array) -> WeightedPoints:
    """Merge the rows that have the same x into one weighted point each."""
    places, which = np.unique(x, return_inverse=True)
    totals = np.bincount(which, weights)
    return WeightedPoints(places, np.bincount(which, weights * y) / totals, totals)


def local_means(points: WeightedPoints, count: int) -> WeightedPoints:
    """Return at most `count` means of neighbours, in bins that are narrow in both rank and x."""
    x = points.x
    if len(x) <= count:
        return points
    position = (np.arange(len(x)) / len(x) + (x - x[0]) / (x[-1] - x[0])) / 2
    return merge_runs(points, (position * count).astype(int))


def merge_runs(points: WeightedPoints, keys: Array) -> WeightedPoints:
    """Return the weighted mean of each run of points that have the same key."""
    x, y, weights = points
    begins = np.append(True, keys[1:] != keys[:-1])
    which, firsts = begins.cumsum() - 1, x[begins]
    totals = np.bincount(which, weights)
    middles = firsts + np.bincount(which, weights * (x - firsts[which])) / totals
    return WeightedPoints(middles, np.bincount(which, weights * y) / totals, totals)


def knots_of(points: WeightedPoints, breakpoints: Array) -> Array:
    """Return the smallest x, the breakpoints and the largest x."""
    return np.concatenate([points.x[:1], breakpoints, points.x[-1:]])


def knot_values(points: WeightedPoints, knots: Array) -> tuple[Array, int]:
    """Return the best line's values at the knots, and how many of them the points determine."""
    x, y, weights = points
    segment = np.searchsorted(knots[1:-1], x)
    right = (x - knots[segment]) / np.diff(knots)[segment]
    left, size = 1 - right, len(knots)

    def onto_knots(at_left: Array, at_right: Array) -> Array:
        sums = np.bincount(segment, weights * at_left, size)
        return np.asarray(sums + np.bincount(segment + 1, weights * at_right, size))

    beside = np.diag(np.bincount(segment, weights * left * right, size - 1), 1)
    diagonal = onto_knots(left**2, right**2)
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    gram = (np.diag(diagonal) + beside + beside.T) / scale / scale[:, None]
    values, _, rank, _ = np.linalg.lstsq(gram, onto_knots(left * y, right * y) / scale, DEPENDENT)
    return values / scale, int(rank)


def find_breakpoints(points: WeightedPoints, count: int) -> Array:
    """Return the best `count` breakpoints found. There must be at least `count` + 2 points."""
    if count == 1:
        return _with_best_added(points, np.empty(0)).breakpoints
    coarse = local_means(points, max(SEARCH_POINTS, 20 * count))
    found = sorted((_search_pairs(coarse, start) for start in _starts(coarse, count)), key=_error)
    different = [found[0]] + [b for a, b in pairwise(found) if b.error > a.error * (1 + 1e-6)]
    finalists = different[: max(MIN_FINALISTS, FINAL_POINTS // len(points.x))]
    lines = (_search_singles(points, _line(points, each.breakpoints)) for each in finalists)
    return min(lines, key=_error).breakpoints


def _starts(points: WeightedPoints, count: int) -> list[BrokenLine]:
    """Return a greedy start, an even one, and random ones that are the same in every fit."""
    inner, greedy = points.x[1:-1], _line(points, np.empty(0))
    for _ in range(count):
        greedy = _with_best_added(points, greedy.breakpoints)
    even = inner[((np.arange(count) + 0.5) * len(inner) / count).astype(int)]
    rng = np.random.default_rng(0)
    drawn = [rng.choice(inner, count, replace=False) for _ in range(RANDOM_STARTS)]
    return [greedy, *(_line(points, each) for each in [even, *drawn])]


def _search_pairs(points: WeightedPoints, line: BrokenLine) -> BrokenLine:
    """Optimise single breakpoints, then move pairs of them for as long as the error falls."""
    line, count = _search_singles(points, line), len(line.breakpoints)
    pairs = list(
        combinations(range(count), 2) if count <= ALL_PAIRS_UP_TO else pairwise(range(count))
    )
    for _ in range(MAX_ROUNDS):
        moves = (_with_best_pair(points, np.delete(line.breakpoints, pair)) for pair in pairs)
        moved = min((_gauss_newton(points, move) for move in moves), key=_error)
        if not _improves(moved, line):
            break
        line = _search_singles(points, moved)
    return line


def _search_singles(points: WeightedPoints, line: BrokenLine) -> BrokenLine:
    """Move breakpoints until none has a better place anywhere while the others are fixed."""
    for _ in range(MAX_ROUNDS):
        before = line = _gauss_newton(points, line)
        for j in range(len(line.breakpoints)):
            line = min(line, _with_best_added(points, np.delete(line.breakpoints, j)), key=_error)
        if not _improves(line, before):
            break
    return line


def _gauss_newton(points: WeightedPoints, line: BrokenLine) -> BrokenLine:
    """Move the breakpoints towards where the segments' separate least-squares lines meet."""
    x, y, weights = points
    for _ in range(MAX_ROUNDS):
        at, size = line.breakpoints, len(line.breakpoints) + 1
        segment = np.searchsorted(at, x)
        with np.errstate(divide="ignore", invalid="ignore"):
            relative_weights = weights / np.bincount(segment, weights, size)[segment]
            x_mean, y_mean = (
                np.bincount(segment, relative_weights * each, size) for each in (x, y)
            )
            offset = x - x_mean[segment]
            covariances = np.bincount(
                segment, relative_weights * offset * (y - y_mean[segment]), size
            )
            slopes = covariances / np.bincount(segment, relative_weights * offset**2, size)
            before = y_mean[:-1] + slopes[:-1] * (at - x_mean[:-1])
            after = y_mean[1:] + slopes[1:] * (at - x_mean[1:])
            step = np.nan_to_num((before - after) / np.diff(slopes), posinf=0, neginf=0)
        trials = (_line(points, at + length * step) for length in STEP_LENGTHS)
        if (better := next((t for t in trials if _improves(t, line)), None)) is None:
            break
        line = better
    return line


def _with_best_added(points: WeightedPoints, others: Array) -> BrokenLine:
    """Return the best line that has the breakpoints `others` and one more."""
    basis, residual = _projection(points, others)
    x, roots = points.x, np.sqrt(points.weights)
    # Sums over a long tail cancel, so each half of the range is searched from its own end.
    below = int(np.searchsorted(x, x[0] / 2 + x[-1] / 2))
    parts = x, roots, basis, residual
    rising = _best_hinge(*(each[: below + 1] for each in parts))
    falling = _best_hinge(*(each[::-1][: len(x) - below + 1] for each in parts))
    fallback = np.setdiff1d(x[1 : len(others) + 2], others)[0]  # serves if no place gains anything
    gain, place = max(rising, falling)
    return _line(points, np.append(others, place if gain > 0 else fallback))


def _best_hinge(x: Array, roots: Array, basis: Array, residual: Array) -> tuple[float, float]:
    """Return the largest fall in error from adding a hinge max(b - x, 0), and its b."""
    t = np.abs(x - x[0])
    one, ramp = roots[:-1], (roots * t)[:-1]
    one_in, ramp_in = ((basis[:-1] * each[:, None]).cumsum(0) for each in (one, ramp))
    # In each gap the column is b * one - ramp. These are products of its parts outside the basis.
    ones = (one**2).cumsum()
    aa = ones - np.einsum("ij,ij->i", one_in, one_in)
    ab = (one * ramp).cumsum() - np.einsum("ij,ij->i", one_in, ramp_in)
    bb = (ramp**2).cumsum() - np.einsum("ij,ij->i", ramp_in, ramp_in)
    ra, rb = (one * residual[:-1]).cumsum(), (ramp * residual[:-1]).cumsum()
    with np.errstate(divide="ignore", invalid="ignore"):
        stationary = np.nan_to_num((ra * bb - rb * ab) / (ra * ab - rb * aa))
        b = np.stack([stationary.clip(t[:-1], t[1:]), t[1:]])
        b[0, 0] = t[1]  # anywhere in the first gap, a breakpoint does the same
        square = b * (b * aa - 2 * ab) + bb
        gains = np.where(square > DEPENDENT * ones * b**2, (b * ra - rb) ** 2 / square, 0)
    best = gains.argmax()
    return float(gains.flat[best]), float(x[0] + np.sign(x[1] - x[0]) * b.flat[best])


def _with_best_pair(points: WeightedPoints, others: Array) -> BrokenLine:
    """Return the best line that has the breakpoints `others` and two more from a grid."""
    basis, residual = _projection(points, others)
    inner = points.x[1:-1]
    grid = inner[np.linspace(0, len(inner) - 1, min(PAIR_GRID, len(inner))).round().astype(int)]
    hinges = (points.x[:, None] - grid).clip(0) * np.sqrt(points.weights)[:, None]
    whole = np.linalg.norm(hinges, axis=0)
    hinges -= basis @ (basis.T @ hinges)
    outside = np.linalg.norm(hinges, axis=0)
    hinges /= np.where(outside**2 > DEPENDENT * whole**2, outside, np.inf)
    cosines, correlations = hinges.T @ hinges, residual @ hinges
    sines = np.where(cosines**2 < 1 - DEPENDENT, 1 - cosines**2, np.inf)
    gains = (
        correlations[:, None] ** 2 + (correlations - cosines * correlations[:, None]) ** 2 / sines
    )
    np.fill_diagonal(gains, -1)
    return _line(points, np.append(others, grid[list(divmod(gains.argmax(), len(grid)))]))


def _projection(points: WeightedPoints, breakpoints: Array) -> tuple[Array, Array]:
    """Return an orthonormal basis of the weighted broken lines, and y's residual from it."""
    knots, roots = knots_of(points, breakpoints), np.sqrt(points.weights)
    hat_functions = np.array(
        [np.interp(points.x, knots, peak) * roots for peak in np.eye(len(knots))]
    )
    squares, directions = np.linalg.eigh(hat_functions @ hat_functions.T)
    kept = squares > DEPENDENT * squares[-1]
    basis = hat_functions.T @ (directions[:, kept] / np.sqrt(squares[kept]))
    return basis, roots * points.y - basis @ ((roots * points.y) @ basis)


def _line(points: WeightedPoints, breakpoints: Array) -> BrokenLine:
    """Return the best line with these breakpoints. Its error is infinite if it is not unique."""
    breakpoints = np.sort(breakpoints.clip(points.x[1], points.x[-2]))
    if not np.diff(breakpoints).all():
        return BrokenLine(breakpoints, np.inf)
    knots = knots_of(points, breakpoints)
    values, rank = knot_values(points, knots)
    residual = points.y - np.interp(points.x, knots, values)
    return BrokenLine(
        breakpoints, float(points.weights @ residual**2) if rank == len(knots) else np.inf
    )


def _error(line: BrokenLine) -> float:
    return line.error


def _improves(new: BrokenLine, old: BrokenLine) -> bool:
    return new.error < old.error * (1 - MIN_IMPROVEMENT)
