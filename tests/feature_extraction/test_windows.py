from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastml.feature_extraction.signal import sliding_windows


def rows_of(groups, size, step=None, **options):
    """The rows in each window, for subjects spelt as a string."""
    cut = sliding_windows(np.arange(len(groups)), size, step, groups=list(groups), **options)
    return cut.windows.astype(int).tolist()


def test_one_recording():
    windows, labels, groups = sliding_windows(np.arange(8), 4, 3)
    assert windows.tolist() == [[0, 1, 2, 3], [3, 4, 5, 6]]
    assert labels is groups is None


def test_channels_come_before_time_in_a_copy(rng, dtype):
    signal = rng.normal(size=(10, 3)).astype(dtype)
    windows = sliding_windows(signal, 5).windows
    assert windows.dtype == dtype
    assert_array_equal(windows, [signal[:5].T, signal[5:].T])
    assert not np.shares_memory(windows, signal)


def test_each_subject_starts_afresh_and_a_short_one_gives_nothing():
    assert rows_of("cccbaaaa", 2) == [[0, 1], [4, 5], [6, 7]]


def test_interleaved_subjects_are_told_apart():
    assert rows_of("abababab", 3, 1) == [[0, 2, 4], [1, 3, 5], [2, 4, 6], [3, 5, 7]]


def test_two_visits_of_a_subject_are_not_joined():
    assert rows_of("aaabbaaa", 2) == [[0, 1], [3, 4], [5, 6]]


def test_sessions_decide_what_is_joined():
    assert rows_of("aaabbaaa", 2, sessions=[0] * 8) == [[0, 1], [2, 5], [3, 4], [6, 7]]
    assert rows_of("aaaaaa", 2, sessions=list("xxxyyy")) == [[0, 1], [3, 4]]


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(1, 6)), max_size=20),
    st.integers(1, 5),
    st.integers(1, 5),
)
def test_a_window_is_consecutive_samples_of_one_subject(runs, size, step):
    runs = np.array([(0, 0, 5), *runs])
    groups, labels = np.repeat(runs[:, :2], runs[:, 2], axis=0).T
    cut = sliding_windows(np.arange(len(groups)), size, step, labels=labels, groups=groups)
    for rows, label, group in zip(cut.windows.astype(int), cut.labels, cut.groups, strict=True):
        own = np.flatnonzero(groups == group)
        assert_array_equal(rows, own[own >= rows[0]][:size])
        assert label == Counter(labels[rows]).most_common(1)[0][0]


@pytest.mark.parametrize(
    ("mixed", "expected"),
    [("majority", [7, 4, 2]), ("drop", [7]), ("last", [7, 0, 1]), ("mean", [7, 3, 1.5])],
)
def test_mixed_labels(mixed, expected):
    labels = [7, 7, 7, 7, 4, 4, 4, 0, 2, 1, 2, 1]
    cut = sliding_windows(np.arange(12), 4, labels=labels, groups=[5] * 12, mixed=mixed)
    assert cut.labels.tolist() == expected
    assert len(cut.windows) == len(cut.groups) == len(expected)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_a_frame_gives_a_frame(library):
    frame = library.DataFrame({"x": [1, 2, 3, 4], "y": [5, 6, 7, 8], "who": list("aabb")})
    cut = sliding_windows(frame[["x", "y"]], 2, labels=frame["who"], groups=frame["who"])
    assert isinstance(cut.windows, library.DataFrame)
    assert list(cut.windows.columns) == ["x[0]", "x[1]", "y[0]", "y[1]"]
    assert cut.windows.to_numpy().tolist() == [[1, 2, 5, 6], [3, 4, 7, 8]]
    assert cut.labels.tolist() == cut.groups.tolist() == ["a", "b"]
    assert sliding_windows(frame["x"], 2).windows.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size"),
        ({"step": 0.5}, "step"),
        ({"size": 5}, "longest has 4"),
        ({"mixed": "vote"}, "mixed"),
        ({"groups": [1, 2]}, "4 entries"),
        ({"groups": [1, 1, np.nan, np.nan]}, "missing"),
        ({"groups": ["a", "a", None, None]}, "missing"),
        ({"groups": ["a", "a", np.nan, np.nan]}, "missing"),
        ({"labels": pd.Series(["a", "a", "a", None], dtype="string")}, "missing"),
        ({"labels": list("abab"), "mixed": "mean"}, "numbers"),
        ({"labels": list("abab"), "mixed": "drop"}, "leaves none"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        sliding_windows(np.arange(4), **{"size": 2} | options)


def test_windows_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr("fastml._checks.memory_limit", lambda: 1e6)
    with pytest.raises(MemoryError, match="The windows"):
        sliding_windows(np.zeros(2000), 1000, 1)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_a_column_of_times_is_no_channel(library):
    frame = library.DataFrame({"at": np.arange(4).astype("datetime64[ms]"), "x": np.arange(4.0)})
    with pytest.raises(ValueError, match=r"times.*at"):
        sliding_windows(frame, 2)
