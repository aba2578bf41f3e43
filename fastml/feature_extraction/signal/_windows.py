"""Cut recordings into windows, none of which holds samples of two subjects."""

import sys
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastml import _checks
from fastml._base.inputs import column, has_missing, numeric_table
from fastml._base.inputs.frames import as_frame
from fastml._base.inputs.numeric import read_numbers
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix
from fastml.feature_extraction.signal._channels import sample_names

BLOCK_VALUES = 1 << 18  # copied or sorted in one task


class Windows(NamedTuple):
    """The result of `sliding_windows`: X, y and groups for a pipeline.

    Attributes
    ----------
    windows : ndarray of shape (n_windows, size) or (n_windows, n_channels, size), or a frame
        A copy of the samples of each window.
    labels : ndarray of shape (n_windows,) or None
        The label of each window, if labels were given.
    groups : ndarray of shape (n_windows,) or None
        The subject of each window, if groups were given.
    """

    windows: Any
    labels: Any
    groups: Any


def sliding_windows(
    signal: Matrix,
    size: int,
    step: int | None = None,
    *,
    labels: Any = None,
    groups: Any = None,
    sessions: Any = None,
    mixed: str = "majority",
) -> Windows:
    """Cut a signal into windows of `size` samples. No window crosses from one subject to another.

    Parameters
    ----------
    signal : array, Series or frame of shape (n_samples,) or (n_samples, n_channels)
        Each subject's samples must be in the order of time.
    size : int
        The samples in a window. Those left over at the end of a recording are dropped.
    step : int or None, default=None
        The samples from one window's start to the next. None is `size`: no overlap.
    labels : array of shape (n_samples,) or None, default=None
        The label or target of each sample.
    groups : array of shape (n_samples,) or None, default=None
        The subject of each sample. Where a subject's rows are interrupted by others', two
        stretches that are both shorter than a window are taken for interleaved parts of one
        recording, and joined. Longer ones are taken for separate recordings.
    sessions : array of shape (n_samples,) or None, default=None
        The recording that each sample belongs to, instead of that rule: the rows that share a
        subject and a session are joined, wherever they lie, and no others.
    mixed : {"majority", "drop", "last", "mean"}, default="majority"
        A window with several labels gets the commonest (of a tie, the earliest), is dropped, gets
        that of its last sample, or gets their mean, which suits a measured target.

    Returns
    -------
    windows : array of shape (n_windows, size) or (n_windows, n_channels, size), or a frame
        In the order of their first samples. A frame gives a frame of the same library, whose
        columns x[0], x[1], ..., y[0], ... carry the channels' names to `SignalFeatures`.
    labels, groups : arrays of shape (n_windows,), or None if not given
        The label and the subject of each window.
    """
    _checks.not_lazy(signal=signal, labels=labels, groups=groups, sessions=sessions)
    size = _checks.integer("size", size, 1)
    step = size if step is None else _checks.integer("step", step, 1, sys.maxsize)
    mixed = _checks.choice("mixed", mixed, ("majority", "drop", "last", "mean"))
    frame, (values, times) = as_frame(signal, "signal"), read_numbers(signal, "signal")
    if times:
        listed = [j if frame is None else frame.columns[j] for j in times]
        raise ValueError(f"Each column of signal is a channel. Leave out the times: {listed}.")
    samples = numeric_table(values, "signal", accept_sparse=False, ensure_2d=False)
    n = len(samples)
    labels, groups = _column("labels", labels, n), _column("groups", groups, n)
    order, bounds = _recordings(n, size, groups, _column("sessions", sessions, n))
    starts = _window_starts(bounds, size, step)
    starts = starts[order[starts].argsort(kind="stable")]
    if labels is not None:
        starts, labels = _window_labels(labels[order], starts, size, mixed)
    windows = _copy_windows(samples, order, starts, size)
    if frame is not None:
        table, names = windows.reshape(len(starts), -1), sample_names(frame.columns, size)
        windows = nw.from_numpy(table, names, backend=frame.implementation).to_native()
    return Windows(windows, labels, None if groups is None else groups[order[starts]])


def _column(name: str, values: Any, n: int) -> Any:
    """Return one value for each sample, and refuse missing ones. None stays None."""
    if values is None:
        return None
    found = column(name, values, n)
    if has_missing(found):
        raise ValueError(f"{name} has missing values. Give those samples a value of their own.")
    return found


def _changes(values: Array) -> Array:
    """Return whether each value differs from the one before it. The first does."""
    return np.concatenate([[True], values[1:] != values[:-1]])


def _codes(values: Array) -> Any:
    """Return a number for each distinct value. Only the first value of each run is sorted."""
    changes = _changes(values)
    return np.unique(values[changes], return_inverse=True)[1][changes.cumsum() - 1]


def _recordings(
    n: int, size: int, groups: Array | None, sessions: Array | None
) -> tuple[Array, Array]:
    """Return an order of the rows that makes each recording contiguous, and their bounds in it."""
    recording_ids = np.zeros(n, np.intp) if groups is None else _codes(groups)
    if sessions is not None:
        recording_ids = recording_ids * n + _codes(sessions)
    order = recording_ids.argsort(kind="stable")
    begins = _changes(recording_ids[order])
    if sessions is None:
        stretches = np.flatnonzero(begins | (np.diff(order, prepend=-1) != 1))
        long = np.diff(stretches, append=n) >= size
        begins[stretches[1:]] |= long[1:] | long[:-1]
    return order, np.append(np.flatnonzero(begins), n)


def _window_starts(bounds: Array, size: int, step: int) -> Array:
    """Return the first row of each window that lies wholly inside one recording."""
    lengths = np.diff(bounds)
    if lengths.max() < size:
        raise ValueError(
            f"No recording holds a window of {size} samples: the longest has {lengths.max()}. "
            "The signal must have a row for each sample."
        )
    counts = np.maximum((lengths - size) // step + 1, 0)
    positions = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return np.asarray(np.repeat(bounds[:-1], counts) + step * positions)


def _window_labels(labels: Array, starts: Array, size: int, mixed: str) -> tuple[Array, Array]:
    """Return the windows that are kept, and their labels."""
    runs = _changes(labels).cumsum()
    pure, chosen = runs[starts] == runs[starts + size - 1], labels[starts + size - 1]
    if mixed == "drop":
        if not pure.any():
            raise ValueError("Every window has several labels, so mixed='drop' leaves none.")
        return starts[pure], chosen[pure]
    if mixed == "last":
        return starts, chosen
    if mixed == "mean":
        if labels.dtype.kind not in "biuf":
            raise ValueError(f"mixed='mean' needs numbers as labels; got dtype {labels.dtype}.")
        chosen = chosen.astype(np.float64)
    impure = np.flatnonzero(~pure)
    view = sliding_window_view(labels if mixed == "mean" else _codes(labels), size)
    for part in spans(len(impure), max(BLOCK_VALUES // size, 1)):
        firsts = starts[impure[part]]
        if mixed == "mean":
            chosen[impure[part]] = view[firsts].mean(1, np.float64)
        else:
            chosen[impure[part]] = labels[firsts + _position_of_mode(view[firsts])]
    return starts, chosen


def _position_of_mode(codes: Array) -> Any:
    """Return where the most frequent code of each row first occurs."""
    keys = codes + (codes.max() + 1) * np.arange(len(codes))[:, None]
    _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[kinds].reshape(codes.shape).argmax(1)


def _copy_windows(samples: Array, order: Array, starts: Array, size: int) -> Any:
    """Return the windows as a new array, with time as its last axis."""
    values = size * samples[0].size
    _checks.check_memory("The windows", len(starts) * values * samples.itemsize)
    windows = np.empty((len(starts), *samples.shape[1:], size), samples.dtype)
    in_order = samples if (order[1:] > order[:-1]).all() else samples[order]
    view = sliding_window_view(in_order, size, axis=0)
    run_tasks(
        lambda part: np.copyto(windows[part], view[starts[part]]),
        spans(len(starts), max(BLOCK_VALUES // values, 1)),
    )
    return windows
