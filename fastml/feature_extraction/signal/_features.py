"""The SignalFeatures estimator."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import Estimator, atomic
from fastml._base.inputs.frames import array_of
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.feature_extraction.signal._channels import channels_in
from fastml.solvers.features import SCALAR_FEATURES, SignalPlan, plan_features, window_features

Function = Callable[[Array], Any]
DEFAULT_FEATURES = (*SCALAR_FEATURES, "band_powers")


class SignalFeatures(TransformerMixin, Estimator):
    """Features in time and in frequency, for each channel of each window.

    X is what `sliding_windows` gives: an array of shape (n_windows, size) or
    (n_windows, n_channels, size), or a frame. A plain 2D array is one channel, unless `channels`
    says otherwise.

    Parameters
    ----------
    features : list or None, default=None
        Names from this table, the user's own functions, or (name, function) pairs. A function
        takes one channel of one window, and returns a number or a fixed count of them. None is
        the whole table but the spectrogram.

        ====================  ==============================================================
        "peaks"               how many local maxima there are; a flat top counts once
        "zero_crossings"      how often the signal crosses the window's mean
        "amplitude"           the largest distance from the mean
        "peak_to_peak"        the maximum less the minimum
        "mean", "median"      the only features that depend on an offset
        "variance"            the mean squared distance from the mean
        "standard_deviation"  the square root of the variance
        "dominant_frequency"  where the periodogram is highest; 0 for a constant window
        "spectral_entropy"    of the periodogram, from 0 for one tone to 1 for a flat one
        "band_powers"         the part of the variance that lies in each of `bands`
        "spectrogram"         power per hertz in Hann segments that overlap by half
        ====================  ==============================================================
    sampling_rate : float, default=1.0
        Samples per second. At 1.0, frequencies are in cycles per sample.
    bands : list of (low, high) or None, default=None
        In hertz, `low` included and `high` not, unless it reaches half the sampling rate. None
        cuts the spectrum into four equal bands.
    segment_size : int or None, default=None
        The samples in a segment of the spectrogram. None is a quarter of the window.
    peak_prominence : float, default=0.0
        Count only peaks that stand out so far, in the signal's units, as `scipy.signal.find_peaks`
        measures it.
    channels : list of str or None, default=None
        The channels' names, which begin their columns' names. A 2D X is then taken to hold one
        channel after another. None takes the names from a frame, or else numbers the channels.

    Attributes
    ----------
    channels_ : list of str
        [""] for a single channel without a name.
    window_size_ : int
        The number of samples of one channel in a window.
    function_widths_ : list of int
        How many columns each of the user's functions gives. They follow a channel's other columns.
    n_features_in_ : int
        The samples in a window, over all channels.
    feature_names_in_ : ndarray of str, if X had column names

    Notes
    -----
    Peaks are counted as `scipy.signal.find_peaks` counts them. To touch the mean is not to cross
    it. The periodogram has no taper, and its bins are `sampling_rate / size` apart. Of equally high
    bins the lowest is dominant, and the entropy leaves out the bin at zero. Each segment of the
    spectrogram is centred on its own mean. For a constant window all but the mean and the median
    are 0.

    Crossings, prominences and the highest bin treat levels as equal if they differ only by the
    rounding of the samples, so they are the same in any unit. A model stored by fastml 0.1.0
    compares levels exactly until it is fitted again. The arithmetic is float64.

    A function in `features` is called once for each channel of each window, at Python's speed. A
    lambda cannot be pickled.

    References
    ----------
    P. D. Welch, "The use of fast Fourier transform for the estimation of power spectra", IEEE
    Transactions on Audio and Electroacoustics 15(2), 1967.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.feature_extraction.signal import SignalFeatures
    >>> window = 9.81 + np.sin(2 * np.pi * 2 * np.arange(100) / 50)
    >>> features = SignalFeatures(["mean", "dominant_frequency"], sampling_rate=50)
    >>> features.fit_transform([window]).round(2)
    array([[9.81, 2.  ]])
    """

    _exact_ties = False  # True in a model of format 1, which let rounding decide them

    def __init__(
        self,
        features: Sequence[str | Function | tuple[str, Function]] | None = None,
        *,
        sampling_rate: float = 1.0,
        bands: Sequence[tuple[float, float]] | None = None,
        segment_size: int | None = None,
        peak_prominence: float = 0.0,
        channels: Sequence[str] | None = None,
    ) -> None:
        self.features = features
        self.sampling_rate = sampling_rate
        self.bands = bands
        self.segment_size = segment_size
        self.peak_prominence = peak_prominence
        self.channels = channels

    @atomic
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Check the settings, and note the windows' shape. Nothing is learnt.

        Parameters
        ----------
        X : array or frame of shape (n_windows, size) or (n_windows, n_channels, size)
            Finite windows, as `sliding_windows` gives them.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.__dict__.pop("_exact_ties", None)
        X, n_channels = _flattened(X)
        table = _checks.matrix("X", self._training_data(X), any_order=True)
        self.channels_: list[str] = self._channel_names(n_channels)
        self.window_size_: int = table.shape[1] // len(self.channels_)
        first = table[0, : self.window_size_]
        self.function_widths_ = [np.size(f(first.copy())) for _, f in self._requested()[1]]
        self._check_state()
        return self

    def transform(self, X: Matrix) -> Array:
        """Return the features of each window, one channel after another, in the dtype of X.

        Parameters
        ----------
        X : array or frame of shape (n_windows, size) or (n_windows, n_channels, size)
            Finite windows, as `sliding_windows` gives them.

        Returns
        -------
        ndarray of shape (n_windows, n_features_out)
            The columns that `get_feature_names_out` names.
        """
        check_is_fitted(self)
        X, n_channels = _flattened(X)
        if n_channels not in (None, len(self.channels_)):
            raise ValueError(
                f"X has {n_channels} channels, but SignalFeatures was fitted on "
                f"{len(self.channels_)}. Its shape must be (windows, channels, samples)."
            )
        table = _checks.matrix("X", self._new_data(X), scan=False)
        windows = table.reshape(-1, self.window_size_)
        features = window_features(windows, self._plan())
        if functions := self._requested()[1]:
            widths = zip(functions, self.function_widths_, strict=True)
            features = np.hstack(
                [features, *(_apply_to_windows(*f, width, windows) for f, width in widths)]
            )
        return features.reshape(len(table), -1)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns, such as "x_mean" and "x_band_power_0-3Hz".

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            The names of X's columns. They are only checked against those of the fit.

        Returns
        -------
        ndarray of str
            A name for each column of the output.
        """
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks them
        plan = self._plan()
        names = [column for feature in plan.features for column in plan.columns(feature)]
        for (name, _), width in zip(self._requested()[1], self.function_widths_, strict=True):
            names += [name] if width == 1 else [f"{name}_{part}" for part in range(width)]
        prefixes = [f"{channel}_" if channel else "" for channel in self.channels_]
        return np.array([prefix + name for prefix in prefixes for name in names], object)

    def _requested(self) -> tuple[list[str], list[tuple[str, Function]]]:
        """Return the built-in features, and the user's functions with their names."""
        features = DEFAULT_FEATURES if self.features is None else self.features
        if not isinstance(features, list | tuple) or not features:
            raise InvalidParameterError(f"features must be a non-empty list; got {features!r}.")
        names, functions = [], []
        for feature in features:
            match feature:
                case (str(name), function) if callable(function):
                    functions.append((name, function))
                case function if callable(function):
                    name = getattr(function, "__name__", "")
                    functions.append(
                        (name if name.isidentifier() else f"function{len(functions)}", function)
                    )
                case _:
                    names.append(feature)
        return names, functions

    def _plan(self) -> SignalPlan:
        plan = plan_features(
            self.window_size_,
            self._requested()[0],
            sampling_rate=self.sampling_rate,
            bands=self.bands,
            segment_size=self.segment_size,
            peak_prominence=self.peak_prominence,
        )
        return plan._replace(roundings=0) if self._exact_ties else plan

    def _channel_names(self, n_channels: int | None) -> list[str]:
        """Return the channels' names. `n_channels` is None if the shape of X does not give it."""
        from_frame = channels_in(getattr(self, "feature_names_in_", []))
        if self.channels is None:
            numbered = [f"channel{number}" for number in range(n_channels or 0)]
            return from_frame or numbered or [""]
        if np.ndim(self.channels) != 1 or not len(self.channels):
            raise InvalidParameterError(f"channels must be a list of names; got {self.channels!r}.")
        names = list(map(str, self.channels))
        found = len(from_frame) if from_frame else n_channels
        if found not in (None, len(names)):
            raise ValueError(
                f"channels has {len(names)} names, and X has {found} channels. The shape of an "
                "array must be (windows, channels, samples)."
            )
        if from_frame and any(
            name in from_frame and name != own for name, own in zip(names, from_frame, strict=True)
        ):
            raise ValueError(f"channels is {names}, but X holds them in the order {from_frame}.")
        return names

    def _migrate(self, version: int) -> None:
        super()._migrate(version)
        if version < 2:
            self._exact_ties = True

    def _check_state(self) -> None:
        if len(self.channels_) * self.window_size_ != self._stored_columns():
            raise ValueError(
                f"{self.n_features_in_} columns do not make {len(self.channels_)} channels of "
                f"{self.window_size_} samples."
            )
        for width in self.function_widths_:
            _checks.integer("The count of numbers that a function returns", width, 1)
        counts = Counter(self.get_feature_names_out())
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InvalidParameterError(f"Several columns would be named {repeated[0]!r}.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _flattened(X: Matrix) -> tuple[Matrix, int | None]:
    """Return X with a row for each window, and the length of its channel axis if it had one."""
    if isinstance(X, list | tuple):
        X = array_of(X)
    if isinstance(X, np.ndarray) and X.ndim == 3:
        return X.reshape(len(X), X.shape[1] * X.shape[2]), X.shape[1]
    return X, None


def _apply_to_windows(name: str, function: Function, width: int, windows: Array) -> Array:
    """Return the function's values for each window. It gets a copy, which it may change."""
    results = np.empty((len(windows), width), windows.dtype)
    for result, window in zip(results, windows, strict=True):
        values = np.ravel(function(window.copy()))
        if values.size != width or values.dtype.kind not in "biuf":
            raise ValueError(f"The feature {name!r} must give {width} real numbers; got {values}.")
        result[:] = values
    return results
