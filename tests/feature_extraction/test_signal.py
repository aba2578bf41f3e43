import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml._base.stored import FORMAT_KEY
from fastml.feature_extraction.signal import SignalFeatures, sliding_windows
from fastml.reference.signal import window_features
from fastml.solvers.features.signal import FEATURES
from tests.support.helpers import EPOCH


def described(X, *features, **options):
    return SignalFeatures(features or None, **options).fit_transform(X)


@parametrize_with_checks([SignalFeatures()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.bounds
@pytest.mark.parametrize("size", [5, 16, 67, 200])
def test_against_scipy(rng, dtype, size):
    X = rng.normal(9.8, 2, (9, size)).astype(dtype, order="F")
    before, bands = X.copy(), [(0, 5.01), (5.01, 10)]
    found = described(X, sampling_rate=20, bands=bands)
    assert found.dtype == dtype
    expected = [window_features(x, 20, bands) for x in X]
    assert_allclose(found, expected, rtol=1e-6 if dtype == np.float32 else 1e-11)
    assert_array_equal(X, before)


@pytest.mark.bounds
@pytest.mark.parametrize("prominence", [0, 1, 2, 3.5])
def test_peaks_with_flat_tops_and_ties(rng, prominence):
    X = rng.integers(6, size=(500, 31))
    expected = [len(signal.find_peaks(x, prominence=prominence)[0]) for x in X]
    assert described(X, "peaks", peak_prominence=prominence).ravel().tolist() == expected


def test_to_touch_the_mean_is_not_to_cross_it():
    X = [[1, 0, 1, 0, -1, 0, -1], [0, 0, 1, -1, 1, -1, 0]]
    assert described(np.add(X, 10), "zero_crossings").ravel().tolist() == [1, 3]


@pytest.mark.parametrize("segment", [2, 9, 16, 50])
def test_spectrogram_against_scipy(rng, segment):
    X = rng.normal(9.8, 2, (4, 50))
    found = described(X, "spectrogram", sampling_rate=20, segment_size=segment)
    expected = signal.spectrogram(X, 20, "hann", segment, segment // 2)[2]
    assert_allclose(found, expected.transpose(0, 2, 1).reshape(4, -1), atol=1e-12)


def test_a_tone_on_top_of_gravity():
    tone = 9.81 + 3 * np.cos(2 * np.pi * 2 * np.arange(200) / 50)
    names = "amplitude", "zero_crossings", "dominant_frequency", "spectral_entropy", "band_powers"
    found = described([tone], *names, sampling_rate=50, bands=[(0, 2), (2, 3)])
    assert_allclose(found, [[3, 16, 2, 0, 0, 4.5]], atol=1e-12)


@pytest.mark.parametrize("size", [2, 3, 30, 31])
def test_the_default_bands_share_out_the_variance(rng, size):
    X = rng.normal(size=(3, size))
    assert_allclose(described(X, "band_powers", sampling_rate=0.3).sum(1), X.var(1))


def test_an_offset_moves_only_the_mean_and_the_median(rng):
    X, others = rng.integers(99, size=(20, 37)), set(FEATURES) - {"mean", "median"}
    assert_array_equal(described(X + EPOCH, *others), described(X, *others))


@pytest.mark.parametrize("unit", [2.0**-700, 2.0**700])
def test_counts_and_frequencies_have_no_unit(rng, unit):
    X = rng.normal(size=(20, 37))
    names = "peaks", "zero_crossings", "dominant_frequency", "spectral_entropy"
    assert_array_equal(described(X * unit, *names), described(X, *names))


@pytest.mark.parametrize("size", [1, 30])
def test_a_constant_window_has_only_a_level(size):
    found = described(np.full((1, size), 0.1), *FEATURES)
    assert found[found != 0].tolist() == [0.1, 0.1]


def test_channels_in_every_layout(rng):
    X = rng.normal(size=(6, 3, 20))
    expected = np.hstack([described(X[:, channel]) for channel in range(3)])
    assert_array_equal(described(X), expected)
    assert_array_equal(described(X.reshape(6, 60), channels=list("xyz")), expected)
    model = SignalFeatures(["mean"]).fit(X)
    assert list(model.get_feature_names_out()) == [f"channel{c}_mean" for c in range(3)]
    with pytest.raises(ValueError, match="20 channels"):
        model.transform(X.transpose(0, 2, 1))


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_names_travel_from_the_signal_to_the_features(rng, library):
    samples = rng.normal(size=(40, 2))
    windows = sliding_windows(library.DataFrame({"x": samples[:, 0], "y[0]": samples[:, 1]}), 10)[0]
    model = SignalFeatures(["mean", "band_powers"], sampling_rate=10, bands=[(1, 2.5)])
    table = model.set_output(transform=library.__name__).fit_transform(windows)
    names = "mean", "band_power_1-2.5Hz"
    assert list(table.columns) == [f"{axis}_{name}" for axis in ("x", "y[0]") for name in names]
    assert_allclose(table["y[0]_mean"], samples[:, 1].reshape(4, 10).mean(1))


def test_a_stray_column_is_not_taken_for_a_sample():
    windows = sliding_windows(pd.DataFrame({"x": range(8), "y": range(8)}), 4).windows
    for frame in windows.assign(age=50), windows.drop(columns="y[3]"), windows.iloc[:, ::-1]:
        with pytest.raises(ValueError, match="no other column"):
            SignalFeatures().fit(frame)


def test_the_users_functions(rng):
    def ends(window):
        window.sort()
        return window[[0, -1]]

    X = rng.normal(size=(5, 8))
    before, model = X.copy(), SignalFeatures([ends, "mean", ("first", lambda x: x[0]), lambda x: 1])
    found = model.fit_transform(X)
    assert list(model.get_feature_names_out()) == ["mean", "ends_0", "ends_1", "first", "function2"]
    assert_allclose(found, np.c_[X.mean(1), X.min(1), X.max(1), X[:, 0], np.ones(5)])
    assert_array_equal(described(X, np.max), X.max(1, keepdims=True))
    assert_array_equal(X, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "mean"}, "list"),
        ({"features": ["mode"]}, "one of"),
        ({"features": ["mean", np.mean]}, "named 'mean'"),
        ({"features": [lambda x: None]}, "real numbers"),
        ({"features": [lambda x: x[x < 12]]}, "10 real numbers"),
        ({"sampling_rate": 0}, "sampling_rate"),
        ({"bands": [(3, 1)]}, "low < high"),
        ({"bands": [(1, 3)]}, "none of the frequencies"),
        ({"bands": [(0.11, 0.12)]}, "none of the frequencies"),
        ({"segment_size": 11}, "segment_size"),
        ({"peak_prominence": -1}, "peak_prominence"),
        ({"channels": "xy"}, "list of names"),
        ({"channels": list("xyz")}, "3 channels"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        SignalFeatures(**options).fit_transform(np.arange(20).reshape(2, 10))


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e200, "overflows")])
def test_bad_values_are_named(value, message):
    with pytest.raises(ValueError, match=message):
        SignalFeatures().fit(np.eye(4)).transform([[0, 1, value, 2]])


def test_neither_threads_nor_neighbours_change_a_bit(rng):
    X = rng.normal(size=(3000, 100))
    whole = described(X, *FEATURES)
    for threads in 1, 2, 5:
        with fastml.config_context(n_threads=threads):
            assert_array_equal(described(X, *FEATURES), whole)
    assert_allclose(described(X[7:8], *FEATURES), whole[7:8], rtol=1e-12)


def test_storage(rng):
    X = rng.normal(size=(4, 2, 10))
    model = SignalFeatures().fit(X)
    stored, public = skops.io.dumps(model), ["fastml.feature_extraction.signal.SignalFeatures"]
    assert skops.io.get_untrusted_types(data=stored) == public
    assert_array_equal(skops.io.loads(stored, trusted=public).transform(X), model.transform(X))
    model.window_size_ = 5
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


def test_channels_cannot_swap_the_names_of_a_frame(rng):
    frame = sliding_windows(pd.DataFrame(rng.normal(size=(20, 2)), columns=["x", "z"]), 10).windows
    with pytest.raises(ValueError, match="in the order"):
        SignalFeatures(channels=["z", "x"]).fit(frame)
    assert SignalFeatures(channels=["x", "up"]).fit(frame).channels_ == ["x", "up"]


@pytest.mark.parametrize(("unit", "offset"), [(0.1, 0), (9.81, 0), (0.1, 9.81), (1e-7, -3e-5)])
def test_ties_fall_alike_in_any_unit_and_offset(rng, dtype, unit, offset):
    counts = np.r_[rng.integers(-3, 4, (2000, 8)), 3 * np.eye(8, dtype=int)]
    names = "zero_crossings", "peaks", "dominant_frequency"
    expected = described(counts, *names, peak_prominence=2)
    signs = np.sign(8 * counts - counts.sum(1, keepdims=True))
    assert expected[:, 0].tolist() == [np.count_nonzero(np.diff(s[s != 0])) for s in signs]
    assert (expected[-8:, 2] == 1 / 8).all()  # a spike's spectrum is flat
    moved = counts * unit + offset
    for X in moved, moved - offset:
        assert_array_equal(described(X.astype(dtype), *names, peak_prominence=2 * unit), expected)


def test_counts_that_fill_float32_still_cross_their_mean():
    assert described(np.float32([[0, 2, 0, 2]]) + 2**23, "zero_crossings") == 3


def test_a_model_of_format_1_compares_levels_exactly_until_it_is_fitted_again():
    X = [[0.1, 0.3, 0.1]]  # the difference rounds to less than 0.2
    model = SignalFeatures(["peaks"], peak_prominence=0.2).fit(X)
    model.__setstate__(model.__getstate__() | {FORMAT_KEY: 1})
    assert pickle.loads(pickle.dumps(model)).transform(X) == 0
    assert model.fit_transform(X) == 1
