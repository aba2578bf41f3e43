"""Dates and durations as seconds, so that their unit cannot change a result."""

import datetime
from typing import Any

import numpy as np

from fastml._base.inputs.frames import is_missing, missing_in, with_missing
from fastml._typing import Array

DATES, ZONED_DATES, DURATIONS = "dates", "dates with a time zone", "durations"
TIME_TYPES = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64


def times_of(what: str, values: Array, *, zoned: bool = False) -> tuple[Array, str | None]:
    """Return a column of times as datetime64 or timedelta64, and which kind of time it holds.

    Any other column is returned as it is, with None. `zoned` says that its type had a time zone.
    """
    if values.dtype == object and has_times(values):
        present = [value for value in values if not is_missing(value)]
        kinds = set(map(_kind, present))
        if len(kinds) > 1:
            mixed = " and ".join(sorted(kind or "other values" for kind in kinds))
            raise ValueError(f"{what} mixes {mixed}. Give all of its values one type.")
        if not kinds or (kind := kinds.pop()) is None:  # its only times were NaT
            return with_missing(values, missing_in(values)), None
        dtype = "timedelta64" if kind == DURATIONS else "datetime64"
        return np.array(list(map(_for_numpy, values)), dtype), kind
    if values.dtype.kind == "M":
        return values, ZONED_DATES if zoned else DATES
    return values, DURATIONS if values.dtype.kind == "m" else None


def has_times(values: Array) -> bool:
    """Return whether an array of objects holds any date or duration."""
    return any(issubclass(kind, TIME_TYPES) for kind in set(map(type, values.ravel("K"))))


def since_midnight(times: Array) -> Array:
    """Return times of day as durations, in nanoseconds, which is how polars counts them."""
    microseconds = [
        None
        if is_missing(t)
        else ((t.hour * 60 + t.minute) * 60 + t.second) * 10**6 + t.microsecond
        for t in times
    ]
    return np.array(microseconds, "timedelta64[us]").astype("timedelta64[ns]")


def seconds(what: str, times: Array) -> Array:
    """Return durations in seconds, and dates in seconds since 1970 began. NaT becomes NaN."""
    unit = np.datetime_data(times.dtype)[0]
    if times.dtype.kind == "m" and unit in ("Y", "M"):
        raise ValueError(f"{what} holds months or years, whose length varies. Convert it to days.")
    times = times.astype(np.promote_types(times.dtype, f"{times.dtype.kind}8[s]"), copy=False)
    per_second = np.timedelta64(1, "s") // np.ones((), times.dtype.str.replace("M", "m"))
    # Whole seconds are split off as integers, so that one instant rounds alike in every unit.
    counts = times.astype(np.int64)
    rest = np.fmod(counts, per_second)
    return np.where(np.isnat(times), np.nan, (counts - rest) // per_second + rest / per_second)


def ticks(what: str, times: Array) -> Array:
    """Return times as counts of their own unit, as models in storage format 1 took them."""
    return np.where(np.isnat(times), np.nan, times.astype(np.int64))


def _kind(value: object) -> str | None:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return DURATIONS
    if isinstance(value, TIME_TYPES):
        return DATES if getattr(value, "tzinfo", None) is None else ZONED_DATES
    return None


def _for_numpy(value: Any) -> Any:
    if is_missing(value):
        return None
    if hasattr(value, "asm8"):  # pandas's scalars, whose nanoseconds NumPy would drop
        return value.asm8
    if getattr(value, "tzinfo", None) is None:
        return value
    return value.astimezone(datetime.UTC).replace(tzinfo=None)
