"""The named curves, and how each finds its starts.

Each is linear in its first parameter, whose best value has a closed form. That leaves one or two
parameters to scan, from the finest spacing of x to its whole range, so that the starts depend
neither on the units nor on how small a part of the record the curve takes up.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.curves import Bounds, WeightedPoints, merge_runs

Number: TypeAlias = float | Array  # a scan passes a column of them

MEANS_PER_E_FOLD = 16  # local means that stand for the rows, as the distance from an end grows
GRID, REFINEMENTS = 201, 4  # the values in a scan, and how often it is narrowed around the best
MAX_E_FOLDS = 40  # e-folds between two rows: a steeper exponential looks the same
WINDOW = 10  # local means on either side of a Gaussian's peak, each half a sigma wide
PEAKS_PER_BATCH = 1 << 13
MAX_PEAKS = 8  # the most starts for a Gaussian: the best, and nearly as good ones on other peaks
MIN_RELATIVE_GAIN = 0.9  # of another peak beside the best: the grid may have cost it the rest


class Start(NamedTuple):
    params: Array  # of the curve as a function of x - origin
    origin: float = 0.0


class NamedCurve(NamedTuple):
    function: Callable[..., Array]
    starts: Callable[[WeightedPoints, Bounds], list[Start]]  # only a Gaussian has several starts


def michaelis_menten(x: Array, vmax: float, km: Number) -> Array:
    return vmax * x / (km + x)


def exponential(x: Array, a: float, b: Number) -> Array:
    return np.asarray(a * np.exp(b * x))


def logarithmic(x: Array, a: float, b: float) -> Array:
    if x.min() <= 0:
        raise ValueError("A logarithmic curve needs positive values of x.")
    return np.asarray(a + b * np.log(x))


def gaussian(x: Array, amplitude: float, mean: Number, sigma: float) -> Array:
    return np.asarray(amplitude * np.exp(-(((x - mean) / sigma) ** 2) / 2))


def moved_exponential(params: Array, by: float) -> Array:
    """Return the parameters of the same exponential about an origin that is greater by `by`."""
    with np.errstate(over="ignore", divide="ignore"):
        height = np.sign(params[0]) * np.exp(np.log(abs(params[0])) + params[1] * by)
    return np.array([height if by else params[0], params[1]])


def _michaelis_menten_starts(points: WeightedPoints, bounds: Bounds) -> list[Start]:
    """Return a start, by scanning the distance of the pole at -km below the smallest x."""
    first = points.x[0]
    if first < 0:
        raise ValueError("A Michaelis-Menten curve needs values of x that are not negative.")
    scan_range = 1e-3 * min(points.x[1] - first, first or np.inf), 1e3 * points.x[-1]
    low, high = np.log(
        np.clip(np.clip(scan_range, bounds[0][1] + first, bounds[1][1] + first), *scan_range)
    )
    near = _means_by_distance(points, first)
    _, vmax, t = _scan(near, lambda t: (near.x + first) / (near.x + np.exp(t)), low, high)
    return [Start(np.array([vmax, np.exp(t) - first]))]


def _exponential_starts(points: WeightedPoints, bounds: Bounds) -> list[Start]:
    """Return a start about the end of x where the curve is largest, so that it cannot overflow."""

    def best_from(end: float, sign: int) -> tuple[float, Start]:
        near = _means_by_distance(points, end)
        width, allowed = near.x[-1], np.sort([sign * side[1] for side in bounds])
        # The grid is even near no growth, and geometric far from it.
        low, high = np.arcsinh(width * allowed.clip(0, MAX_E_FOLDS / near.x[1]))
        gain, height, t = _scan(near, lambda t: np.exp(-np.sinh(t) * (near.x / width)), low, high)
        return gain, Start(np.array([height, sign * np.sinh(t) / width]), float(end))

    return [max(best_from(points.x[0], -1), best_from(points.x[-1], 1), key=lambda f: f[0])[1]]


def _logarithmic_starts(points: WeightedPoints, bounds: Bounds) -> list[Start]:
    t = logarithmic(points.x, 0, 1)
    t_mean, y_mean = (np.average(each, weights=points.weights) for each in (t, points.y))
    slope = _amplitudes(points._replace(y=points.y - y_mean), t - t_mean)[0]
    return [Start(np.array([y_mean - slope * t_mean, slope]))]


def _gaussian_starts(points: WeightedPoints, bounds: Bounds) -> list[Start]:
    """Return starts from a matched filter at each doubling of sigma, on means sigma / 2 wide."""
    heights, places, widths = zip(*bounds, strict=True)
    sign = 1 if widths[1] > 0 else -1
    min_sigma, max_sigma = np.sort(sign * np.array(widths))
    middle, widest = points.x[len(points.x) // 2], 4 * np.ptp(points.x)
    sigma, found = float(np.clip(np.diff(points.x).min() / 2, min_sigma, max_sigma)), []
    while True:
        points = merge_runs(points, np.floor((points.x - middle) / (sigma / 2)))
        x, gaps = points.x, np.diff(points.x)
        # A peak on a point that is far from both its neighbours fits as well with a larger sigma.
        close, is_last = gaps <= 4 * sigma, sigma >= min(max_sigma, widest)
        on_points = x[np.append(close, False) | np.append(False, close) | is_last]
        between = (x[:-1] + gaps / 2)[close & (gaps > sigma / 1.5)]
        outside = x[[0, -1], None] + sigma * np.outer([-1, 1], [0, 0.5, 1, 2, 3])
        means = np.unique(np.concatenate([on_points, between, outside.ravel()]).clip(*places))
        found += _best_peaks(points, means, sign * sigma, heights)
        if is_last:
            break
        sigma = min(max(2 * sigma, gaps.min(initial=widest) / 4), max_sigma)
    found.sort(reverse=True)
    chosen, candidates = (
        found[:1],
        [peak for peak in found if peak[0] > MIN_RELATIVE_GAIN * found[0][0]],
    )
    for peak in candidates:
        if len(chosen) < MAX_PEAKS and not any(_is_same_peak(peak, other) for other in chosen):
            chosen.append(peak)
    return [Start(np.array(params)) for _, *params in chosen]


def _best_peaks(
    points: WeightedPoints, means: Array, sigma: float, heights: tuple[float, float]
) -> list[tuple[float, ...]]:
    """Return the gain and parameters of the Gaussians that fit better than their neighbours."""
    size, (allowed, gains) = min(2 * WINDOW + 1, len(points.x)), np.empty((2, len(means)))
    for some in spans(len(means), PEAKS_PER_BATCH):
        checkpoint()
        firsts = (points.x.searchsorted(means[some]) - WINDOW).clip(0, len(points.x) - size)
        near = WeightedPoints(*(each[firsts[:, None] + np.arange(size)] for each in points))
        amplitudes, gain = _amplitudes(near, gaussian(near.x, 1, means[some, None], sigma))
        allowed[some] = amplitudes.clip(*heights)
        fraction = (allowed[some] / np.where(amplitudes == 0, np.inf, amplitudes)).clip(0, 2)
        gains[some] = gain * np.sqrt(fraction * (2 - fraction))  # the gain at the allowed height
    peaks = np.flatnonzero((gains > np.append(-1, gains[:-1])) & (gains >= np.append(gains[1:], 0)))
    best = peaks[np.argsort(-gains[peaks], kind="stable")[:MAX_PEAKS]]
    return [(gains[k], allowed[k], means[k], sigma) for k in best]


def _is_same_peak(peak: tuple[float, ...], other: tuple[float, ...]) -> bool:
    smaller, larger = sorted([abs(peak[3]), abs(other[3])])
    return abs(peak[2] - other[2]) <= larger <= 2 * smaller


def _means_by_distance(points: WeightedPoints, end: float) -> WeightedPoints:
    """Return local means by increasing distance from one end of x, finer near that end."""
    x, y, weights = (each if end == points.x[0] else each[::-1] for each in points)
    distances = np.abs(x - end)
    with np.errstate(divide="ignore"):
        keys = np.floor(MEANS_PER_E_FOLD * np.log(distances / distances[-1]))
    return merge_runs(WeightedPoints(distances, y, weights), keys)


def _scan(
    points: WeightedPoints, shapes: Callable[[Array], Array], low: float, high: float
) -> tuple[float, float, float]:
    """Return the gain, amplitude and parameter of the best shape between `low` and `high`."""
    for _ in range(REFINEMENTS):
        grid = np.linspace(low, high, GRID)
        amplitudes, gains = _amplitudes(points, curves := shapes(grid[:, None]))
        # The gains of close fits differ by less than their rounding.
        residuals = (points.y - amplitudes[:, None] * curves) / (abs(points.y).max() or 1)
        best = int((residuals**2 @ points.weights).argmin()) if gains.any() else GRID // 2
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, GRID - 1)]
    return float(gains[best]), float(amplitudes[best]), float(grid[best])


def _amplitudes(points: WeightedPoints, shapes: Array) -> tuple[Array, Array]:
    """Return each shape's best multiple, and its gain: the root of the squared error it removes."""
    lengths = np.sqrt(np.einsum("...i,...i", shapes**2, points.weights))
    lengths = np.where(lengths > np.finfo(float).tiny ** 0.5, lengths, np.inf)
    along = np.einsum("...i,...i", shapes, points.weights * points.y) / lengths
    return along / lengths, np.abs(along)


MODELS = {
    "michaelis_menten": NamedCurve(michaelis_menten, _michaelis_menten_starts),
    "exponential": NamedCurve(exponential, _exponential_starts),
    "logarithmic": NamedCurve(logarithmic, _logarithmic_starts),
    "gaussian": NamedCurve(gaussian, _gaussian_starts),
}
