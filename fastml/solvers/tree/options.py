"""Check a tree's options and its target, and put them in the units in which kernels work."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts import tree as layout
from fastml._layouts.tree import GrowthLimits, TreeTarget
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError

CLASS_CRITERIA = {"gini": layout.GINI, "entropy": layout.ENTROPY, "log_loss": layout.ENTROPY}
REGRESSION_CRITERIA = {
    "squared_error": layout.SQUARED_ERROR,
    "poisson": layout.POISSON,
    "absolute_error": layout.ABSOLUTE_ERROR,
}
# y and the weights are each scaled by a power of two to about 2**200, whatever their unit. Squares
# of their products then stay finite, and the smallest of them have the most room above underflow.
WORKING_EXPONENT = 200
MAX_CATEGORIES = 1023  # each takes a bit in every node, and so do missing values
TASK_LOGS = 1 << 15  # the logarithms that one task computes
NO_FLOATS, NO_BYTES, NO_LABELS = np.empty(0), np.empty(0, np.uint8), np.empty(0, np.int32)


class TreeOptions(NamedTuple):
    """A tree's checked options, with every share of rows or columns converted to a count."""

    criterion: int
    random_splitter: bool
    max_depth: int
    min_split: int
    min_leaf: int
    min_weight_share: float
    min_decrease: float
    max_features: int
    max_leaves: int | None
    monotonic: Array | None
    n_categories: Array | None


class ScaleExponents(NamedTuple):
    """The exponents of the powers of two that scale y, the weights and the impurity."""

    y: int
    weight: int
    impurity: int


def checked_options(
    shape: tuple[int, int],
    criterion: object,
    splitter: object,
    max_depth: object,
    min_samples_split: object,
    min_samples_leaf: object,
    min_weight_fraction_leaf: object,
    max_features: object,
    max_leaf_nodes: object,
    min_impurity_decrease: object,
    monotonic_cst: object,
    n_categories: object = None,
) -> TreeOptions:
    """Check a tree's parameters for an X of this `shape`, and return them as `TreeOptions`."""
    (n, d), criteria = shape, CLASS_CRITERIA | REGRESSION_CRITERIA
    options = TreeOptions(
        criteria[_checks.choice("criterion", criterion, criteria)],
        _checks.choice("splitter", splitter, ("best", "random")) == "random",
        *split_limits(n, max_depth, min_samples_split),
        _row_count("min_samples_leaf", min_samples_leaf, 1, n, "()"),
        _checks.real("min_weight_fraction_leaf", min_weight_fraction_leaf, 0, 0.5, ends="[]"),
        _checks.real("min_impurity_decrease", min_impurity_decrease, 0),
        min(feature_count(max_features, d), d),
        None if max_leaf_nodes is None else _checks.integer("max_leaf_nodes", max_leaf_nodes, 2),
        _monotonic_signs(monotonic_cst, d),
        _category_counts(n_categories, d),
    )
    if options.n_categories is not None:
        if options.monotonic is not None and options.monotonic[options.n_categories > 0].any():
            raise InvalidParameterError("Categorical features cannot have monotonic constraints.")
        if options.criterion == layout.ABSOLUTE_ERROR:
            raise UnsupportedOptionError(
                "Categorical features are not supported with criterion='absolute_error'."
            )
    return options


def _category_counts(n_categories: object, n_features: int) -> Array | None:
    """Return the checked numbers of categories as int32, or None if every column is numeric."""
    if n_categories is None:
        return None
    counts = np.asarray(n_categories)
    if counts.shape != (n_features,) or counts.dtype.kind not in "iu":
        raise InvalidParameterError(f"n_categories must hold {n_features} integers.")
    if not 0 <= counts.min() <= counts.max() <= MAX_CATEGORIES:
        raise InvalidParameterError(f"Entries of n_categories must be from 0 to {MAX_CATEGORIES}.")
    return counts.astype(np.int32) if counts.any() else None


def split_limits(n_rows: int, max_depth: object, min_samples_split: object) -> tuple[int, int]:
    """Check these two parameters, and return them as counts."""
    depth = n_rows if max_depth is None else _checks.integer("max_depth", max_depth, 1)
    return min(depth, n_rows), _row_count("min_samples_split", min_samples_split, 2, n_rows, "(]")


def feature_count(max_features: object, n_features: int) -> int:
    """Return the number of columns that `max_features` stands for."""
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        root = _checks.choice("max_features", max_features, ("sqrt", "log2")) == "sqrt"
        return max(int(math.sqrt(n_features) if root else math.log2(n_features)), 1)
    if isinstance(max_features, Integral):
        return _checks.integer("max_features", max_features, 1)
    return max(int(_checks.real("max_features", max_features, 0, 1, ends="(]") * n_features), 1)


def _row_count(name: str, value: object, minimum: int, n_rows: int, ends: Any) -> int:
    """Return a number of rows that was given as an integer or as a share of all rows."""
    if isinstance(value, Integral):
        return min(_checks.integer(name, value, minimum), n_rows + 1)
    return max(math.ceil(_checks.real(name, value, 0, 1, ends=ends) * n_rows), minimum)


def _monotonic_signs(monotonic_cst: object, n_features: int) -> Array | None:
    """Return the checked monotonic constraints as int8, or None if no column is constrained."""
    if monotonic_cst is None:
        return None
    signs = np.asarray(monotonic_cst)
    if signs.shape != (n_features,):
        raise InvalidParameterError(
            f"monotonic_cst has shape {signs.shape}, and needs one entry for each of the "
            f"{n_features} features."
        )
    if len(invalid := signs[~np.isin(signs, (-1, 0, 1))]):
        raise InvalidParameterError(
            f"Entries of monotonic_cst must be -1, 0 or 1; got {invalid[0]}."
        )
    return signs.astype(np.int8) if signs.any() else None


def checked_target(options: TreeOptions, y: Any, weights: Array | None, n_rows: int) -> Array:
    """Check y, and return it as int32 class numbers or as float64 targets, in its own shape."""
    _checks.not_lazy(y=y)
    y = _checks.as_array("y", y)
    if y.ndim not in (1, 2) or 0 in y.shape:
        raise ValueError(f"y must have shape ({n_rows},) or ({n_rows}, n_targets); got {y.shape}.")
    if options.monotonic is not None and y.ndim == 2:
        raise ValueError("monotonic_cst binds a single target, so y must be a 1D array.")
    if options.criterion in CLASS_CRITERIA.values():
        labels = checked_classes(y, n_rows, *y.shape[1:])
        if options.monotonic is not None and labels.max() > 1:
            raise ValueError(
                "monotonic_cst binds the probability of the second of two classes, so it is not "
                "supported with multiclass classification."
            )
        if labels[0].size * sums_per_target(options.criterion, labels) > 2**31:
            raise ValueError("y has too many classes, over all of its targets.")
        return labels
    targets = _checks.array("y", y, y.shape)
    if options.criterion == layout.POISSON:
        present = targets if weights is None else one_for_each_row(targets, n_rows)[weights > 0]
        if present.min() < 0:
            raise ValueError("Some values of y are negative, which Poisson regression forbids.")
        if not present.any(axis=0).all():
            raise ValueError(
                "The sum of y is not positive, which Poisson regression needs of every target."
            )
    return one_for_each_row(targets, n_rows)


def one_for_each_row(y: Array, n_rows: int) -> Array:
    """Return y, or raise if its length is not `n_rows`."""
    if len(y) != n_rows:
        shape = n_rows, *y.shape[1:]
        raise ValueError(f"y must have shape {shape}, to match X's rows; got {y.shape}.")
    return y


def sums_per_target(criterion: int, y: Array) -> int:
    """Return how many sums a node keeps for each column of a checked target."""
    return int(y.max()) + 1 if criterion in CLASS_CRITERIA.values() else layout.REAL_SUMS


def target_count(target: TreeTarget) -> int:
    return math.prod(target.columns)


def working_target(
    criterion: int, y: Array, width: int, weights: Array | None, overwrite_y: bool = False
) -> tuple[TreeTarget, int, ScaleExponents]:
    """Return the target in working units, the number of sums in a node, and the units."""
    if weights is None or (weights == 1).all():
        weights, weight_unit, exact_sums = NO_FLOATS, 0, True
    else:
        exact_sums = weights.max() < 2**53 / len(y) and (weights == np.rint(weights)).all()
        weights, weight_unit = _scaled(weights)
    columns = (y[0].size,) if y.ndim == 2 else ()
    n_sums = width * y[0].size
    scan = (0,) * _scan_for(criterion, width, several=bool(columns), weighted=len(weights) > 0)
    default = TreeTarget(
        criterion,
        scan,
        NO_LABELS,
        NO_FLOATS,
        weights,
        NO_FLOATS,
        NO_FLOATS,
        NO_FLOATS,
        NO_BYTES,
        columns,
        bool(exact_sums),
    )
    if criterion in CLASS_CRITERIA.values():
        return _class_target(default, y, width), n_sums, ScaleExponents(0, weight_unit, 0)
    out = y if overwrite_y else np.empty(y.shape)
    y, y_unit = _scaled(np.multiply(y.T, weights > 0, out=out.T).T if len(weights) else y, out)
    units = ScaleExponents(
        y_unit, weight_unit, y_unit * (2 if criterion == layout.SQUARED_ERROR else 1)
    )
    return default._replace(y=y.ravel()), n_sums, units


def _scan_for(criterion: int, n_classes: int, *, several: bool, weighted: bool) -> int:
    """Return the fastest scan that handles this criterion and kind of target."""
    if criterion in REGRESSION_CRITERIA.values():
        return layout.MEDIANS if criterion == layout.ABSOLUTE_ERROR else layout.MEANS
    two_classes = n_classes == 2 and not several
    if two_classes and not weighted:
        return layout.TWO_CLASSES
    if criterion == layout.GINI:
        return layout.TWO_WEIGHTS if two_classes else layout.GINI_WEIGHTS
    return layout.ENTROPY_WEIGHTS if weighted or several else layout.CLASS_COUNTS


def _class_target(default: TreeTarget, labels: Array, n_classes: int) -> TreeTarget:
    """Add the labels to a target and, if there is one column, the tables that its scan needs."""
    if labels.ndim == 2:
        firsts = n_classes * np.arange(labels.shape[1])
        return default._replace(labels=(labels + firsts.astype(np.int32)).ravel())
    target = default._replace(labels=labels)
    if len(target.scan) == layout.TWO_WEIGHTS:
        return target._replace(signed_weights=target.weights * (2 * labels - 1))
    if target.criterion != layout.ENTROPY or len(target.weights):
        return target
    xlogx = _xlogx(len(labels) + 1)
    if n_classes == 2:
        return target._replace(xlogx=xlogx)
    small_labels = labels.astype(np.uint8) if n_classes <= layout.PACKED_CLASSES else NO_BYTES
    return target._replace(xlogx=xlogx, xlogx_steps=np.diff(xlogx), small_labels=small_labels)


def _xlogx(length: int) -> Array:
    """Return n log2 n for each n below `length`."""
    table = np.empty(length)

    def fill(span: slice) -> None:
        counts = np.arange(span.start, span.stop, dtype=np.float64)
        np.multiply(counts, np.log2(np.maximum(counts, 1)), out=table[span])

    run_tasks(fill, spans(length, TASK_LOGS))
    return table


def checked_classes(y: Any, *shape: int) -> Array:
    """Check that y has this shape and holds integers from zero up, and return it as int32."""
    _checks.not_lazy(y=y)
    labels = _checks.as_array("y", y)
    if labels.shape != shape:
        raise ValueError(f"y must have shape {shape}; got {labels.shape}.")
    if labels.dtype.kind not in "biu" or not 0 <= labels.min() <= labels.max() < 2**31:
        raise ValueError("y must hold class numbers: integers from zero up.")
    return labels.astype(np.int32)


def _scaled(values: Array, out: Array | None = None) -> tuple[Array, int]:
    """Return the values scaled to about 2**WORKING_EXPONENT, and the power of two applied."""
    exponent = WORKING_EXPONENT - math.frexp(max(values.max(), -values.min()))[1]
    if exponent < 1024:  # a product is several times as fast, where a float holds the power
        return np.multiply(values, 2.0**exponent, out=out), exponent
    return np.ldexp(values, exponent, out=out), exponent


def working_limits(
    options: TreeOptions, shape: tuple[int, int], target: TreeTarget, units: ScaleExponents
) -> GrowthLimits:
    """Convert the options that limit growth into the units of the scaled target and weights."""
    (n, d), min_leaf = shape, options.min_leaf
    weight = float(target.weights.sum()) or float(n)
    if not len(target.weights):  # the scans of unweighted rows only count them
        min_leaf = max(min_leaf, math.ceil(options.min_weight_share * n))
    with np.errstate(over="ignore"):
        min_gain = float(
            np.ldexp(options.min_decrease, units.impurity) * weight * target_count(target)
        )
    min_split, min_weight = max(options.min_split, 2 * min_leaf), options.min_weight_share * weight
    return GrowthLimits(
        options.max_depth, min_split, min_leaf, min_weight, min_gain, options.max_features, d
    )


def present_rows(target: TreeTarget, n: int) -> Array:
    """Return the rows of positive weight, laid out as `GrowthState.rows` describes."""
    weights = target.weights
    rows = np.flatnonzero(weights > 0) if len(weights) else np.arange(n, dtype=np.int32)
    if target.criterion == layout.ABSOLUTE_ERROR:
        rows = rows[target.y.reshape(n, -1)[rows].T.argsort(kind="stable")].ravel()
    return rows.astype(np.int32, copy=False)
