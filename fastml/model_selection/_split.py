"""One split into three parts, of rows or of whole subjects."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import indexable

from fastml import _checks
from fastml._typing import Array, Seed
from fastml._validation import class_numbers, subject_numbers
from fastml._validation.splits import n_rows_of
from fastml._validation.tables import take_rows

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
    validation_size, test_size : float or int, default=0.2
        A share or a number of the rows, or with `groups` of the subjects.
    stratify : array of shape (n_samples,), optional
        Classes, which each part then has in the same proportions, as near as may be. With
        `groups`, a subject counts for that one of its classes which the fewest subjects have.
    groups : array of shape (n_samples,), optional
        Each row's subject. All rows of a subject go to the same part, in their order.
    shuffle : bool, default=True
        If False, the first rows or subjects (of each class) train, and the last ones test.
    random_state : int, RandomState or None

    Returns
    -------
    list
        The training, validation and test parts of the first array, then those of the next.
    """
    if not arrays or any(array is None for array in arrays):
        raise ValueError("Give at least one array to split, and none that is None.")
    _checks.not_lazy(**{f"arrays[{i}]": array for i, array in enumerate(arrays)})
    arrays, rng = indexable(*arrays), _checks.random_state(random_state)
    n = n_rows_of(arrays[0])
    units = np.arange(n) if groups is None else _by_appearance(subject_numbers(groups, n))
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
        classes = class_numbers("stratify", stratify, n)[1]
        strata = classes if groups is None else _rarest_classes(classes, units)

    order = rng.permutation(n_units) if _checks.boolean("shuffle", shuffle) else np.arange(n_units)
    parts = np.empty(n_units, np.intp)
    parts[order] = _deal(_by_appearance(strata[order]), *sizes)
    rows = order if groups is None else np.arange(n)
    chosen = [rows[parts[units[rows]] == part] for part in (TRAIN, VALIDATION, TEST)]
    return [take_rows(array, part) for array in arrays for part in chosen]


def _size(name: str, size: object, n_units: int) -> int:
    if isinstance(size, Integral):
        return _checks.integer(name, size, 1)
    return max(round(_checks.real(name, size, 0, 1, ends="()") * n_units), 1)


def _by_appearance(numbers: Array) -> Array:
    """Number the same things again, in the order in which they first appear."""
    _, first, places = np.unique(numbers, return_index=True, return_inverse=True)
    return first.argsort().argsort()[places]


def _rarest_classes(classes: Array, subjects: Array) -> Array:
    """For each subject, the rank of its rarest class, by the number of subjects that have it."""
    k = classes.max() + 1
    owners, owned = np.divmod(np.unique(subjects * k + classes), k)
    ranks = np.bincount(owned).argsort(kind="stable").argsort()
    rarest = np.full(subjects.max() + 1, k)
    np.minimum.at(rarest, owners, ranks[owned])
    return rarest


def _deal(strata: Array, n_validation: int, n_test: int) -> Array:
    """Each unit's part. Within a stratum the parts follow one another."""
    counts = np.bincount(strata)
    held_out = _apportion(counts, n_validation + n_test)
    test = _apportion(held_out, n_test)
    lengths = np.column_stack([counts - held_out, held_out - test, test]).ravel()
    parts = np.empty_like(strata)
    in_turn = np.tile([TRAIN, VALIDATION, TEST], len(counts))
    parts[strata.argsort(kind="stable")] = in_turn.repeat(lengths)
    return parts


def _apportion(counts: Array, total: int) -> Array:
    """Whole shares of `total` in proportion to `counts`, by the largest remainders."""
    shares, remainders = np.divmod(counts * total, counts.sum())
    shares[(-remainders).argsort(kind="stable")[: total - shares.sum()]] += 1
    return np.asarray(shares)
