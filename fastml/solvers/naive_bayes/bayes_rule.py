"""What the naive Bayes models share: sums by class, and Bayes' rule on the classes' scores.

A model is a function of sums over the rows of each class. Each block finds its own classes, so one
pass suffices and nothing is kept for a row. Blocks and the batches of a stream merge alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fastml import _checks
from fastml._data.blocks import Block, Blocks
from fastml._data.sources import as_blocks
from fastml._typing import Array, Matrix

# A named tuple of the sorted classes, and of arrays with an item for each. A field that is no array
# describes all classes together.
Sums = TypeVar("Sums", bound=tuple[Any, ...])
Scorer: TypeAlias = Callable[[Block], Array]  # log P(class, row), with a row for each class

OUTPUTS = ("labels", "proba", "log_proba", "joint_log_proba")
VALUE_WORK = 64  # the cost of reading a value, and of copying it if X is in Fortran order
# The costs, for each class, of adding one value to a score, and of Bayes' rule on one row.
SCORE_WORK, ROW_WORK = 8, 256
MIN_VALUES = 1 << 18  # in a block; in a smaller one, its few dozen NumPy calls would dominate
MIN_ROWS = 256  # a shorter one would spend its time on merging the sums of its classes
PRIOR_SUM_TOLERANCE = 1e-5  # scikit-learn's


def training_blocks(X: Matrix, y: Any, sample_weight: Any, *, scan: bool) -> Blocks:
    """Return blocks of labelled rows. Without `scan`, tasks must check dense ones for NaN."""
    if np.ndim(y) != 1:
        raise ValueError(f"y must have one label for each row; got shape {np.shape(y)}.")
    min_rows = max(MIN_VALUES // max((1, *np.shape(X)[1:])), MIN_ROWS)
    return as_blocks(
        X,
        sample_weight,
        y,
        work_per_value=VALUE_WORK,
        min_rows=min_rows,
        any_order=True,
        scan=scan,
    )


def scoring_blocks(X: Matrix, n_classes: int, n_columns: int, *, scan: bool) -> Blocks:
    """Return blocks of new rows, sized for a model with this many classes and columns."""
    blocks = as_blocks(
        X,
        work_per_value=VALUE_WORK + SCORE_WORK * n_classes,
        work_per_row=ROW_WORK * n_classes,
        any_order=True,
        scan=scan,
    )
    if blocks.shape[1] != n_columns:
        raise ValueError(f"X has {blocks.shape[1]} columns, and the model has {n_columns}.")
    return blocks


def block_classes(block: Block) -> tuple[Array, Array, Array]:
    """Return the block's sorted classes, each row's index among them, and each class's weight."""
    y: Any = block.y
    classes, labels = _encode_labels(y)
    if y.dtype.kind == "f" and (classes % 1).any():
        raise ValueError("Unknown label type: continuous. A classifier needs discrete classes.")
    _checks.check_memory(f"Sums for {len(classes):,} classes", 24 * len(classes) * block.X.shape[1])
    weights = np.bincount(labels, block.weights if len(block.weights) else None, len(classes))
    return classes, labels, weights.astype(np.float64)


def _encode_labels(y: Array) -> tuple[Array, Array]:
    """Return the sorted distinct labels, and each row's index among them."""
    if y.dtype.kind in "biu" and len(y) and 0 <= y.min() <= y.max() < len(y):
        codes = y.astype(np.intp, copy=False)  # counting small integers is faster than sorting
        present = np.bincount(codes) > 0
        return np.flatnonzero(present).astype(y.dtype), (present.cumsum() - 1).take(codes)
    # Sorting all of the objects would compare them in Python many times over.
    classes = np.unique(np.array(list(set(y)), object) if y.dtype == object else y)
    return classes, classes.searchsorted(y)


def align_classes(a: Sums, b: Sums) -> tuple[Sums, Sums]:
    """Return both sums over the union of their classes, with zeros for a class that one lacks."""
    if np.array_equal(a[0], b[0]):
        return a, b
    classes = np.union1d(a[0], b[0])
    return over_classes(a, classes), over_classes(b, classes)


def over_classes(sums: Sums, classes: Array) -> Sums:
    """Return the sums with an item for each of the sorted `classes`, which include their own."""
    known = set(classes.tolist())
    if unknown := [label for label in sums[0].tolist() if label not in known]:
        raise ValueError(f"The labels {unknown} in y are not among the classes {classes}.")
    indices, fields = classes.searchsorted(sums[0]), [classes]
    for field in sums[1:]:
        if isinstance(field, np.ndarray):
            fields.append(np.zeros((len(classes), *field.shape[1:])))
            fields[-1][indices] = field
        else:
            fields.append(field)
    return type(sums)(*fields)


def checked_priors(name: str, priors: Any, n_classes: int, *, normalised: bool) -> Array:
    """Return one prior for each class, checked to be non-negative and not all zero.

    If `normalised`, they must also sum to one.
    """
    if np.shape(priors) != (n_classes,):
        raise ValueError(f"Number of priors must match number of classes, which is {n_classes}.")
    checked = _checks.array(name, priors, (n_classes,))
    if normalised and abs(checked.sum() - 1) > PRIOR_SUM_TOLERANCE:
        raise ValueError("The sum of the priors should be 1.")
    if checked.min() < 0 or not checked.any():
        raise ValueError("Priors must be non-negative, and not all zero.")
    return checked.copy()


def logarithm(values: Array) -> Array:
    """Return the natural logarithm, which is minus infinity at zero, without a warning."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(values))


def posterior(blocks: Blocks, score: Scorer, n_classes: int, output: str) -> Array:
    """Return one of OUTPUTS for each row. A label is the index of the first most probable class."""
    task = partial(_block_posterior, score, _checks.choice("output", output, OUTPUTS))
    if output == "labels":
        return blocks.collect(task, np.intp)
    return blocks.collect(task, np.float64, n_classes)


def _block_posterior(score: Scorer, output: str, block: Block) -> Array:
    scores = score(block)
    best = scores.max(0)
    if not (best < np.inf if output == "joint_log_proba" else np.isfinite(best)).all():
        if isinstance(block.X, np.ndarray):
            _checks.finite("X", block.X)
        raise ValueError(
            "A row of X is impossible in every class: its values are too large for float64, or "
            "the model has no smoothing and has never seen its like."
        )
    if output == "labels":
        return np.asarray(scores.argmax(0))
    if output == "proba":
        np.exp(scores - best, out=scores)
        scores /= scores.sum(0)
    elif output == "log_proba":
        scores -= best
        scores -= np.log(np.exp(scores).sum(0))
    return scores.T
