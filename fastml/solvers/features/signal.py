"""Features of windows of a signal, for a cache-sized block of windows at a time.

All but the mean and the median describe a window about its own mean, so a constant offset such as
gravity changes none of them. The spectrum is the one-sided periodogram, scaled so that its bins sum
to the window's variance (Parseval). Crossings, prominences and the highest bin treat levels as
equal if they differ only by the rounding of the samples, since a change of unit or offset rounds
them anew.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from fastml import _checks
from fastml._backend import kernels
from fastml._runtime.locks import cached_property
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.features.rows import refuse_values

# These give one column each. The other two give a column for each band or spectrogram cell.
SCALAR_FEATURES = (
    "peaks",
    "zero_crossings",
    "amplitude",
    "peak_to_peak",
    "mean",
    "median",
    "variance",
    "standard_deviation",
    "dominant_frequency",
    "spectral_entropy",
)
FEATURES = (*SCALAR_FEATURES, "band_powers", "spectrogram")

BLOCK_VALUES = 1 << 16  # a block and its spectrum stay in the cache, yet repay their NumPy calls
DEFAULT_BANDS = 4
ROUNDINGS = 2  # a sample's error in epsilons: that of a scaling and a shift, and of the mean
TIED_POWER = 8  # times the samples' tolerance: the relative error of a bin that may be the highest
EDGE_SLACK = 1e-9  # in bins: a frequency that rounding puts just below a band's edge lies on it


class SignalPlan(NamedTuple):
    """The checked settings of `window_features`, as `plan_features` makes them.

    Attributes
    ----------
    features : tuple of str
        The names of the features, in the order of their columns.
    size : int
        The number of samples in a window.
    sampling_rate : float
        Samples per second.
    bands : ndarray of shape (n_bands, 2)
        The lower and upper edge of each band, in hertz.
    segment : int
        The number of samples in a segment of the spectrogram.
    prominence : float
        The least prominence of a peak that is counted.
    roundings : float
        The error allowed for a sample, in epsilons of its type. With 0, levels are compared
        exactly.
    """

    features: tuple[str, ...]
    size: int
    sampling_rate: float
    bands: Array
    segment: int
    prominence: float
    roundings: float = ROUNDINGS

    def band_bins(self) -> list[slice]:
        """Return the periodogram bins of each band.

        Returns
        -------
        list of slice
            The bins from each lower edge to below the upper one. The bin at zero is left out, and a
            band that reaches half the sampling rate includes the last bin.
        """
        edges = self.bands * (self.size / self.sampling_rate)
        bins = np.ceil(np.minimum(edges, self.size) - EDGE_SLACK).astype(int)
        bins[edges[:, 1] >= self.size / 2 - EDGE_SLACK, 1] = self.size // 2 + 1
        return [slice(max(low, 1), high) for low, high in bins.tolist()]

    def hop(self) -> int:
        """Return the step between the segments of the spectrogram.

        Returns
        -------
        int
            The number of samples from the start of one segment to the next.
        """
        return self.segment - self.segment // 2

    def columns(self, feature: str) -> list[str]:
        """Return the names of a feature's columns.

        Parameters
        ----------
        feature : str
            The name of a feature.

        Returns
        -------
        list of str
            A name for each band or spectrogram cell, or else the feature's own name.
        """
        if feature == "band_powers":
            return [f"band_power_{low:g}-{high:g}Hz" for low, high in self.bands]
        if feature == "spectrogram":
            times = range((self.size - self.segment) // self.hop() + 1)
            frequencies = fft.rfftfreq(self.segment, 1 / self.sampling_rate)
            return [f"spectrogram_{time}_{hertz:g}Hz" for time in times for hertz in frequencies]
        return [feature]


def plan_features(
    size: int,
    features: Sequence[str],
    *,
    sampling_rate: float = 1.0,
    bands: Any = None,
    segment_size: int | None = None,
    peak_prominence: float = 0.0,
) -> SignalPlan:
    """Check the settings for the features of windows of one length.

    Parameters
    ----------
    size : int
        The number of samples in a window.
    features : sequence of str
        Names from the table in `SignalFeatures`.
    sampling_rate : float, default=1.0
        Samples per second.
    bands : array of shape (n_bands, 2) or None, default=None
        The (low, high) edges of the bands, in hertz. None cuts the spectrum into four equal bands.
    segment_size : int or None, default=None
        The number of samples in a segment of the spectrogram. None is a quarter of the window.
    peak_prominence : float, default=0.0
        The least prominence of a peak that is counted, in the signal's units.

    Returns
    -------
    SignalPlan
        The settings, for `window_features`.
    """
    size = _checks.integer("size", size, 1)
    rate = _checks.real("sampling_rate", sampling_rate, 0, ends="()")
    quarters = np.linspace(0, rate / 2, DEFAULT_BANDS + 1)
    if segment_size is None:
        segment_size = min(max(size // 4, 2), size)
    plan = SignalPlan(
        tuple(_checks.choice("A feature's name", name, FEATURES) for name in features),
        size,
        rate,
        np.c_[quarters[:-1], quarters[1:]] if bands is None else _checked_bands(bands),
        _checks.integer("segment_size", segment_size, min(2, size), size),
        _checks.real("peak_prominence", peak_prominence, 0),
    )
    if bands is not None:
        for (low, high), bins in zip(plan.bands, plan.band_bins(), strict=True):
            if bins.start >= bins.stop:
                raise InvalidParameterError(
                    f"The band from {low:g} to {high:g} Hz holds none of the frequencies of these "
                    f"windows, which at sampling_rate={rate:g} run to {rate / 2:g} Hz in steps of "
                    f"{rate / size:g}."
                )
    return plan


def _checked_bands(bands: Any) -> Array:
    edges = _checks.array("bands", bands, (None, 2))
    if not len(edges) or (edges[:, 0] < 0).any() or (edges[:, 0] >= edges[:, 1]).any():
        raise InvalidParameterError(f"bands must be pairs with 0 <= low < high; got {bands!r}.")
    return edges


def window_features(windows: Matrix, plan: SignalPlan) -> Array:
    """Compute the features of each window.

    Parameters
    ----------
    windows : array of shape (n_windows, size)
        One channel of one window in each row. The values must be finite.
    plan : SignalPlan
        The result of `plan_features`.

    Returns
    -------
    ndarray of shape (n_windows, n_columns)
        The columns of the plan's features, in the windows' float type.
    """
    windows = _checks.matrix("X", windows, scan=False)
    if windows.shape[1] != plan.size:
        raise ValueError(f"The plan is for windows of {plan.size} samples; got {windows.shape[1]}.")
    ends = np.cumsum([0, *(len(plan.columns(name)) for name in plan.features)]).tolist()
    _checks.check_memory("The features", len(windows) * ends[-1] * windows.itemsize)
    table = np.empty((len(windows), ends[-1]), windows.dtype)

    def describe(rows: slice) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            block = _WindowBatch(windows[rows], plan)
            for name, start, end in zip(plan.features, ends, ends[1:], strict=False):
                table[rows, start:end] = getattr(block, name).reshape(-1, end - start)
        if not (np.isfinite(block.mean).all() and np.isfinite(table[rows]).all()):
            refuse_values(windows[rows])

    run_tasks(describe, spans(len(windows), max(BLOCK_VALUES // plan.size, 1)))
    return table


class _WindowBatch:
    """A batch of windows whose features are attributes. Costly ones are computed on request."""

    def __init__(self, windows: Array, plan: SignalPlan) -> None:
        self.windows, self.plan = windows, plan
        self.normalised, summary = np.empty(windows.shape), np.empty((7, len(windows)))
        rounding = plan.roundings * float(np.finfo(windows.dtype).eps)
        kernels.features.signal.summarise(
            windows, plan.prominence, rounding, self.normalised, summary
        )
        self.mean, self.amplitude, self.peak_to_peak = summary[:3]
        self.standard_deviation, self.zero_crossings, self.peaks, self.tolerance = summary[3:]

    @property
    def variance(self) -> Any:
        return self.standard_deviation**2

    @property
    def median(self) -> Any:
        ordered, size = np.sort(self.windows), self.plan.size  # vectorised, unlike np.median
        return ordered[:, (size - 1) // 2] / 2 + ordered[:, size // 2] / 2

    @cached_property
    def spectrum(self) -> Array:
        """The power of the normalised windows in each bin, times size^2 / 2."""
        power = _power(self.normalised)
        power[:, 0] = 0  # it holds only the rounding of the mean
        return power

    @property
    def dominant_frequency(self) -> Any:
        """The frequency of the highest bin, or the lowest such frequency if several are tied."""
        power = self.spectrum
        highest = power[np.arange(len(power)), power.argmax(1)]
        threshold = highest * (1 - TIED_POWER * self.tolerance)
        return (power >= threshold[:, None]).argmax(1) * self.plan.sampling_rate / self.plan.size

    @property
    def spectral_entropy(self) -> Any:
        tiny = np.finfo(np.float64).tiny  # makes 0 log 0 zero
        power, totals = self.spectrum, np.maximum(self.spectrum.sum(1), tiny)
        logs = np.log(np.maximum(power, tiny))
        nats = (np.log(totals) - np.einsum("ij,ij->i", power, logs) / totals) * (totals > tiny)
        return np.clip(nats / np.log(max(self.plan.size // 2, 2)), 0, 1)

    @property
    def band_powers(self) -> Any:
        sums = np.stack([self.spectrum[:, bins].sum(1) for bins in self.plan.band_bins()], 1)
        return sums * (2 * (self.amplitude[:, None] / self.plan.size) ** 2)

    @property
    def spectrogram(self) -> Any:
        plan = self.plan
        segments = np.lib.stride_tricks.sliding_window_view(self.normalised, plan.segment, axis=1)
        segments = segments[:, :: plan.hop()]
        hann = np.sin(np.pi * np.arange(plan.segment) / plan.segment) ** 2
        tapered = segments - segments.mean(2, keepdims=True)
        tapered *= hann
        scale = 2 / (plan.sampling_rate * (hann @ hann or 1))
        return _power(tapered) * (scale * self.amplitude[:, None, None] ** 2)


def _power(samples: Array) -> Array:
    """Return the squared Fourier coefficients, halved in the bins that have no mirror image."""
    coefficients = fft.rfft(samples, workers=1)
    parts = coefficients.view(np.float64)
    parts *= parts
    power: Array = coefficients.real + coefficients.imag
    power[..., 0] /= 2
    if samples.shape[-1] % 2 == 0:
        power[..., -1] /= 2
    return power
