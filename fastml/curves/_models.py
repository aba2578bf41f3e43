"""The named curves, and how each finds its starts.

Each is linear in its first parameter, whose best value has a closed form. That leaves one or two
parameters to scan, on a grid that the range of x sets, so the starts do not depend on the units.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml._typing import Array
from fastml.solvers.breakpoints import Points, local_means
from fastml.solvers.nonlinear import Bounds

Number: TypeAlias = float | Array  # a scan passes a column of them

SCANNED_POINTS = 256  # local means that stand for the rows in a scan
GRID, ZOOMS = 201, 4  # the values in a scan, and how often it closes in on the best
WIDTHS, PEAKS = 32, 3  # scanned for a bell, and how many of the best become starts
MOST_E_FOLDS = 600  # beyond them an exponential leaves the range of float64


class Model(NamedTuple):
    function: Callable[..., Array]
    starts: Callable[[Points, Bounds], list[Array]]  # only a bell has several optima to choose from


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


def _michaelis_menten_starts(points: Points, bounds: Bounds) -> list[Array]:
    if points.x[0] < 0:
        raise ValueError("A Michaelis-Menten curve needs values of x that are not negative.")
    points = local_means(points, SCANNED_POINTS)
    low, high = np.log(points.x[points.x > 0][[0, -1]] * [1e-3, 1e3])
    vmax, log_km = _scan(points, lambda t: michaelis_menten(points.x, 1, np.exp(t)), low, high)
    return [np.array([vmax, np.exp(log_km)])]


def _exponential_starts(points: Points, bounds: Bounds) -> list[Array]:
    points = local_means(points, SCANNED_POINTS)
    middle, width = points.x[[0, -1]].mean(), np.ptp(points.x)
    reach = np.arcsinh(MOST_E_FOLDS)  # the grid is even near no growth, and geometric far from it
    height, t = _scan(
        points, lambda t: exponential((points.x - middle) / width, 1, np.sinh(t)), -reach, reach
    )
    rate = np.sinh(t) / width
    if abs(rate * middle) > MOST_E_FOLDS:
        raise ValueError("a exp(b x) needs an `a` beyond float64: subtract an origin from x.")
    return [np.array([height * np.exp(-rate * middle), rate])]


def _logarithmic_starts(points: Points, bounds: Bounds) -> list[Array]:
    t = logarithmic(points.x, 0, 1)
    t_mean, y_mean = (np.average(each, weights=points.weights) for each in (t, points.y))
    slope = _amplitudes(points._replace(y=points.y - y_mean), t - t_mean)[0]
    return [np.array([y_mean - slope * t_mean, slope])]


def _gaussian_starts(points: Points, bounds: Bounds) -> list[Array]:
    points = local_means(points, SCANNED_POINTS)
    x, found = points.x, []
    heights, places, widths = zip(*bounds, strict=True)
    means = np.append(x, np.linspace(2 * x[0] - x[-1], 2 * x[-1] - x[0], WIDTHS)).clip(*places)
    sigmas = np.geomspace(np.quantile(np.diff(x), 0.1) / 2, 4 * np.ptp(x), WIDTHS)
    for sigma in np.unique((sigmas if widths[1] > 0 else -sigmas).clip(*widths)):
        amplitudes, gains = _amplitudes(points, gaussian(x, 1, means[:, None], sigma))
        allowed = amplitudes.clip(*heights)
        share = (allowed / np.where(amplitudes == 0, np.inf, amplitudes)).clip(0, 2)
        gains *= np.sqrt(share * (2 - share))  # what is left of the gain at the allowed height
        best = gains.argmax()
        found.append((gains[best], allowed[best], means[best], sigma))
    return [np.array(start) for _, *start in sorted(found, reverse=True)[:PEAKS]]


def _scan(
    points: Points, shapes: Callable[[Array], Array], low: float, high: float
) -> tuple[float, float]:
    """The amplitude and the parameter, between `low` and `high`, of the shape that fits best."""
    for _ in range(ZOOMS):
        grid = np.linspace(low, high, GRID)
        amplitudes, gains = _amplitudes(points, shapes(grid[:, None]))
        best = int(gains.argmax()) if gains.any() else GRID // 2
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, GRID - 1)]
    return float(amplitudes[best]), float(grid[best])


def _amplitudes(points: Points, shapes: Array) -> tuple[Array, Array]:
    """Each shape's best multiple, and the root of the squared error that this removes."""
    lengths = np.sqrt(shapes**2 @ points.weights)
    lengths = np.where(lengths > np.finfo(float).tiny ** 0.5, lengths, np.inf)
    along = shapes @ (points.weights * points.y) / lengths
    return along / lengths, np.abs(along)


MODELS = {
    "michaelis_menten": Model(michaelis_menten, _michaelis_menten_starts),
    "exponential": Model(exponential, _exponential_starts),
    "logarithmic": Model(logarithmic, _logarithmic_starts),
    "gaussian": Model(gaussian, _gaussian_starts),
}
