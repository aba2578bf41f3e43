"""The checked data: a design whose targets are counts, or number the classes that have weight."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from fastml import _checks
from fastml._data.blocks import Block, Blocks
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_matrix import PASS_WORK, Design, design_blocks, regression_blocks
from fastml._linalg.design_rows import Rows
from fastml._linalg.factorisation import redundant_columns
from fastml._runtime.memory import is_lazy
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.linear.glm.losses import PoissonLoss

MAX_RATE = 1e100  # well below the largest rate that the kernels take
MAX_GRAM_VALUES = 1 << 24  # 128 MB


def classification(
    X: Matrix,
    labels: Any,
    sample_weight: Any,
    fit_intercept: bool,
    class_weight: Any = None,
    constant: float | None = None,
) -> tuple[Design, Array]:
    """Return the checked design and the classes' priors, which are their shares of the weight.

    If `constant` is given, the design gets a last column of that value.
    """
    centre = _checks.boolean("fit_intercept", fit_intercept)
    labels = labels if is_lazy(labels) else _checks.as_array("labels", labels)
    if labels.ndim != 1 or labels.dtype.kind not in "biu":
        raise ValueError(f"labels must be a row of integers; got {labels.dtype} {labels.shape}.")
    blocks = design_blocks(X, sample_weight, labels)
    totals = blocks.reduce(partial(_class_totals, max(blocks.shape[0], 2)), _add_padded)
    blocks = blocks.reblock(PASS_WORK * max(len(totals) - 1, 1))  # a score for each class but one
    if class_weight is not None:
        totals = np.pad(totals, (0, max(np.size(class_weight) - len(totals), 0)))
        blocks, totals = _with_class_weights(blocks, totals, class_weight)
    if np.count_nonzero(totals) < 2:
        raise ValueError("A classifier needs two classes with weight; got only one class.")
    numbers = np.maximum(np.cumsum(totals > 0) - 1.0, 0)
    blocks = blocks.derived(lambda block: replace(block, y=numbers[_labels(block)]))
    if constant is not None:
        blocks = blocks.derived(partial(_with_constant, constant), n_columns=blocks.shape[1] + 1)
    return Design(blocks, centre), totals / totals.sum()


def counts(
    X: Matrix,
    y: Any,
    sample_weight: Any,
    fit_intercept: bool,
    exposure: Any,
    constant: float | None,
) -> tuple[Design, PoissonLoss, float]:
    """Return the checked design, its loss, and the mean exposure.

    A count with an exposure has the loss of its rate, weighted by that exposure.
    """
    centre, mean_exposure = _checks.boolean("fit_intercept", fit_intercept), 1.0
    if np.ndim(y) != 1:
        raise ValueError(f"y must be one target, a 1D array; got shape {np.shape(y)}.")
    if exposure is not None:
        _checks.not_lazy(y=y, sample_weight=sample_weight, exposure=exposure)
        y = checked_counts(_checks.array("y", y, (None,)))
        exposure = checked_exposure(exposure, len(y))
        weights = _checks.sample_weight(sample_weight, len(y))
        y, sample_weight = y / exposure, exposure if weights is None else exposure * weights
        mean_exposure = float(np.average(exposure, weights=weights))
    blocks = regression_blocks(X, y, sample_weight)
    blocks = blocks.derived(lambda block: replace(block, y=np.ascontiguousarray(block.y, float)))
    if constant is not None:
        blocks = blocks.derived(partial(_with_constant, constant), n_columns=blocks.shape[1] + 1)
    data = Design(blocks, centre)
    mean, term = data.means(_count_sums)
    if mean == 0:
        raise ValueError("y holds no event: every count that has weight is zero.")
    return data, PoissonLoss(mean, term), mean_exposure


def checked_exposure(exposure: Any, n_rows: int) -> Array:
    """Return a positive float64 exposure for each row."""
    exposure = _checks.array("exposure", exposure, (n_rows,))
    if not (least := exposure.min(initial=1)) > 0:
        raise ValueError(f"exposure must be positive; row {exposure.argmin()} has {least:g}.")
    return np.asarray(exposure)


def float32_redundant_columns(data: Design) -> Array:
    """Return the float32 columns that the others explain to within their rounding.

    Without a penalty, huge coefficients would fit that rounding. The rounding of float64 columns is
    too small for a step to resolve.
    """
    n_rows, n_columns = data.shape
    if data.dtype == np.float32 and n_columns < n_rows and n_columns**2 <= MAX_GRAM_VALUES:
        return redundant_columns(data)
    return np.empty(0, np.intp)


def checked_counts(y: Array) -> Array:
    """Return y after checking that it holds no negative or huge count."""
    if (least := y.min(initial=0)) < 0:
        raise ValueError(
            f"y holds a negative count, {least:g}, which is out of the valid range of the loss."
        )
    if y.max(initial=0) > MAX_RATE:
        raise ValueError(f"y holds a count or a rate above {MAX_RATE:g}: rescale it.")
    return y


def _count_sums(rows: Rows) -> tuple[float, float]:
    y = checked_counts(rows.y)
    return rows.weighted(y).sum(), rows.weighted(special.xlogy(y, y) - y).sum()


def _class_totals(max_classes: int, block: Block) -> Array:
    if not 0 <= block.y.min() <= block.y.max() < max_classes:
        raise ValueError("labels must number the classes from zero.")
    weights = block.weights if len(block.weights) else None
    return np.bincount(_labels(block), weights)


def _labels(block: Block) -> Array:
    return np.asarray(block.y, np.intp)


def _add_padded(a: Array, b: Array) -> Array:
    short, long = sorted((a, b), key=len)
    long[: len(short)] += short
    return long


def _with_class_weights(blocks: Blocks, totals: Array, class_weight: Any) -> tuple[Blocks, Array]:
    if np.ndim(class_weight) == 0:
        _checks.choice("class_weight", class_weight, ["balanced", None])
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
    elif (factors := _checks.array("class_weight", class_weight, totals.shape)).min() < 0:
        raise InvalidParameterError("class_weight must hold numbers that are at least 0.")

    def change(block: Block) -> Block:
        weights = factors[_labels(block)]
        return replace(block, weights=weights * block.weights if len(block.weights) else weights)

    return blocks.derived(change, weighted=True), totals * factors


def _with_constant(value: float, block: Block) -> Block:
    X = block.X
    if not isinstance(X, Compressed):
        return replace(block, X=np.hstack([X, np.full((len(block), 1), value, X.dtype)]))
    constant = np.full((len(block), 1), value, X.data.dtype)
    joined = sparse.hstack([X.as_csr().T, constant], "csc")
    return replace(block, X=_checks.compressed("X", joined, by="column"))
