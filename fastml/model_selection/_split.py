"""A split into training, validation and test sets, of rows or of whole subjects."""

from numbers import Integral
from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.inputs import encode_classes, encode_groups
from fastml._base.inputs.frames import as_frame
from fastml._base.inputs.tables import indexable, take_rows
from fastml._crossval.splits import n_rows_of
from fastml._data.hold_out import rarest_classes
from fastml._typing import Array, Seed

TRAIN, VALIDATION, TEST = range(3)


def train_validation_test_split(
    *arrays: Any,
    validation_size: float = 0.2,
    test_size: float = 0.2,
    stratify: Any = None,
    groups: Any = None,
    shuffle: bool = True,
    random_state: Seed = None,
) -> list[Any]:
    """Split arrays into a part to fit on, one to choose a model on, and one to judge it on.

    Parameters
    ----------
    *arrays : arrays, sparse matrices, frames or lists of the same length
        The data to split.
    validation_size, test_size : float or int, default=0.2
        A fraction or a number of the rows, or with `groups` of the subjects.
    stratify : array of shape (n_samples,), optional
        Classes, which each part then has in the same proportions, as near as may be. Each
        count is rounded up or down at random, so that it is exact on average. A class whose share
        of a part is below one row can therefore be absent from it. With `groups`, a subject counts
        for the rarest class that it has, which spreads the subjects with a rare event.
    groups : array of shape (n_samples,), optional
        Each row's subject. All rows of a subject go to the same part, in their order.
    shuffle : bool, default=True
        If False, the first rows or subjects (of each class) train, and the last ones test.
    random_state : int, RandomState or None
        The seed of the shuffling and the rounding.

    Returns
    -------
    list
        The training, validation and test parts of the first array, then those of the next.
    """
    if not arrays or any(array is None for array in arrays):
        raise ValueError("Give at least one array to split, and none that is None.")
    for i, array in enumerate(arrays):
        as_frame(array, f"arrays[{i}]")  # refuses a lazy table
    arrays, rng = tuple(indexable(*arrays)), _checks.random_state(random_state)
    n = n_rows_of(arrays[0])
    units = np.arange(n) if groups is None else _number_by_appearance(encode_groups(groups, n))
    n_units = int(units.max(initial=-1)) + 1
    sizes = (
        _size("validation_size", validation_size, n_units),
        _size("test_size", test_size, n_units),
    )
    if sum(sizes) >= n_units:
        raise ValueError(
            f"Of {n_units} {'rows' if groups is None else 'subjects'}, {sizes[0]} for validation "
            f"and {sizes[1]} for the test leave none to train on."
        )
    strata = np.zeros(n_units, np.intp)
    if stratify is not None:
        classes = encode_classes("stratify", stratify, n)[1]
        strata = classes if groups is None else rarest_classes(classes, units)

    shuffle = _checks.boolean("shuffle", shuffle)
    order = rng.permutation(n_units) if shuffle else np.arange(n_units)
    parts = np.empty(n_units, np.intp)
    parts[order] = _assign_parts(
        strata[order], (n_units - sum(sizes), *sizes), rng if shuffle else None
    )
    rows = order if groups is None else np.arange(n)
    chosen = [rows[parts[units[rows]] == part] for part in (TRAIN, VALIDATION, TEST)]
    return [take_rows(array, part) for array in arrays for part in chosen]


def _size(name: str, size: object, n_units: int) -> int:
    if isinstance(size, Integral):
        return _checks.integer(name, size, 1)
    return max(round(_checks.real(name, size, 0, 1, ends="()") * n_units), 1)


def _number_by_appearance(numbers: Array) -> Array:
    """Return new numbers for the same values, in the order in which they first appear."""
    _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]


def _assign_parts(
    strata: Array, sizes: tuple[int, ...], rng: np.random.RandomState | None
) -> Array:
    """Return each unit's part. Within a stratum, the order is training, validation, test."""
    counts = np.bincount(strata)
    in_turn = np.tile([TRAIN, VALIDATION, TEST], len(counts))
    parts = np.empty_like(strata)
    parts[strata.argsort(kind="stable")] = in_turn.repeat(_apportion(counts, sizes, rng).ravel())
    return parts


def _apportion(counts: Array, sizes: tuple[int, ...], rng: np.random.RandomState | None) -> Array:
    """Return the number of units of each stratum in each part, by unbiased controlled rounding.

    Each exact share is rounded up or down, and the totals of strata and parts are kept (Cox, "A
    constructive procedure for unbiased controlled rounding", 1987). Without `rng` the likelier
    direction is taken, starting with the rarest stratum's test part.
    """
    n = sum(sizes)
    shares = np.outer(counts, sizes)  # in n-ths of a unit, so all arithmetic is exact
    commonest_first = (-counts).argsort(kind="stable").tolist()
    fractional = [
        dict.fromkeys(stratum for stratum in commonest_first if shares[stratum, part] % n)
        for part in range(len(sizes))
    ]
    while any(fractional):
        cells = _alternating_cycle(fractional)
        signs, cell_indices = np.resize([1, -1], len(cells)), tuple(np.transpose(cells))
        up = (-signs * shares[cell_indices] % n).min()
        down = (signs * shares[cell_indices] % n).min()
        draw = 0.5 if rng is None else rng.random_sample()
        shares[cell_indices] += signs * (up if draw * (up + down) <= down else -down)
        for stratum, part in cells:
            if shares[stratum, part] % n == 0:
                del fractional[part][stratum]
    return np.asarray(shares // n)


def _alternating_cycle(fractional: list[dict[int, None]]) -> list[tuple[int, int]]:
    """Return a cycle of cells (stratum, part), which share a stratum and a part by turns.

    `fractional` lists each part's strata whose share is not whole. The totals are whole, so such a
    cell always has another in its stratum, and another in its part.
    """
    part = max(part for part, strata in enumerate(fractional) if strata)
    stratum, cells = -1, list[tuple[int, int]]()
    while True:
        stratum = next(other for other in reversed(fractional[part]) if other != stratum)
        cells.append((stratum, part))
        if (start := [cell[0] for cell in cells].index(stratum)) < len(cells) - 1:
            return cells[start + 1 :]
        part = max(p for p, strata in enumerate(fractional) if p != part and stratum in strata)
        cells.append((stratum, part))
        if (start := [cell[1] for cell in cells].index(part)) < len(cells) - 1:
            return cells[start + (start > 0) :]
