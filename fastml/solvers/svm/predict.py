"""Decision values and votes of a fitted support vector machine, a block of rows at a time."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels_for
from fastml._data.blocks import WHOLE_TILES
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.solvers.svm.data import checked_kernel
from fastml.solvers.svm.few_rows import point_decisions
from fastml.solvers.svm.fit import SupportVectorMachine
from fastml.solvers.svm.tables import (
    STORE,
    checked_rows,
    evaluate,
    origin_for,
    table_of,
    without_empty_columns,
)

BLOCK_VALUES = 1 << 18  # decision values at a time, so that many classes need little memory
# A block costs a call for each class, so it has this many rows if its values stay this few.
WANTED_ROWS, MAX_VALUES = 256, 1 << 21
GATHERED_VALUES = 1 << 16  # of a stored matrix, copied at a time
BLOCKS_PER_THREAD = 3
DAMAGED = "The model's support, vectors and coefficients do not agree."

Result = TypeVar("Result")
Fill = Callable[[slice], Array]


class Votes(NamedTuple):
    """The outcome of the contests between all pairs of classes."""

    winner: Array  # for each row, the index of the first class with the most votes
    scores: Array  # (n, classes): the votes, plus less than a third for the sum of the decisions


def svm_decision(model: SupportVectorMachine, X: Matrix) -> Array:
    """The decision values of the rows of X, with a column for each pair of classes.

    A regression has one column, its prediction. For a precomputed kernel, X holds the values
    between its rows and all the training rows.
    """
    return np.concatenate(_map_decisions(model, X, np.transpose))


def svm_votes(model: SupportVectorMachine, X: Matrix) -> Votes:
    """The outcome of the contests between all pairs of classes, for each row of X."""
    if model.classes is None:
        raise ValueError("A regression has no classes to vote for.")
    loops = kernels_for("svm.votes", np.size(X))
    parts = _map_decisions(model, X, lambda part: _vote(loops, part, max(2, len(model.n_support))))
    return Votes._make(map(np.concatenate, zip(*parts, strict=True)))


def _vote(loops: ModuleType, decisions: Array, k: int) -> Votes:
    votes, scores, sums = np.zeros((3, k, decisions.shape[1]))
    loops.tally(np.ascontiguousarray(-decisions if k == 2 else decisions), votes, scores, sums)
    return Votes(votes.argmax(0), (scores + sums / (3 * (np.abs(sums) + 1))).T)


def _map_decisions(
    model: SupportVectorMachine, X: Matrix, finish: Callable[[Array], Result]
) -> list[Result]:
    """What `finish` makes of each block of decisions, which has the shape (pairs, rows)."""
    model, X = checked_model(model), X if sparse.issparse(X) else _checks.matrix("X", X, scan=False)
    _check_columns(model, X)

    def finished(decisions: Array) -> Result:
        decisions += model.intercept[:, None]
        if not np.isfinite(decisions).all():
            raise ValueError("X is too large for this model: the kernel overflows float64.")
        return finish(decisions)

    if (decisions := point_decisions(model, X)) is not None:
        with np.errstate(over="ignore"):
            return [finished(decisions)]
    X, n_pairs = checked_rows("X", X), len(model.intercept)
    fill = _from_stored(model, X) if model.kernel.name == "precomputed" else _computed(model, X)
    rows = max(BLOCK_VALUES // n_pairs, min(WANTED_ROWS, MAX_VALUES // n_pairs), 1)
    blocks = spans(X.shape[0], -(-rows // WHOLE_TILES) * WHOLE_TILES)
    # Too few blocks for the threads are taken in turn, and the threads share each.
    few = len(blocks) == 1 or len(blocks) < BLOCKS_PER_THREAD * thread_count()
    with np.errstate(over="ignore", invalid="ignore"):
        return run_tasks(lambda block: finished(fill(block)), blocks, at_once=1 if few else None)


def _computed(model: SupportVectorMachine, X: Matrix) -> Fill:
    function, linear = model.kernel.function(), model.kernel.name == "linear"
    if not len(model.support):
        return lambda block: np.zeros((len(model.intercept), block.stop - block.start))
    vectors = checked_rows("the model's vectors", model.compared_vectors())
    if sparse.issparse(X) != sparse.issparse(vectors):
        X, vectors = (checked_rows("X", sparse.csr_array(each)) for each in (X, vectors))
    _, (X, vectors) = without_empty_columns(X, vectors)
    sources = np.arange(vectors.shape[0])
    origin = np.zeros(X.shape[1]) if linear else origin_for(function, vectors, sources)
    loops = kernels_for("svm.kernel_matrix", max(X.size, vectors.size))
    table, other = table_of(loops, X, origin), table_of(loops, vectors, origin)

    def expand(block: slice, chosen: slice, coef: Array) -> Array:
        rows = np.arange(block.start, block.stop)
        out = np.zeros((len(sources) if linear else coef.shape[1], len(rows)))
        evaluate(function, table, rows, other, sources[chosen], coef, out)
        return out

    if linear:
        return lambda block: expand(block, slice(None), STORE)
    return partial(_by_pair, model, expand)


def _from_stored(model: SupportVectorMachine, K: Matrix) -> Fill:
    def expand(block: slice, chosen: slice, coef: Array) -> Array:
        rows, columns = K[block], model.support[chosen]
        runs = spans(len(rows), 1 + GATHERED_VALUES // (1 + len(columns)))
        sums = run_tasks(lambda run: np.einsum("ts,so->ot", rows[run].take(columns, 1), coef), runs)
        return np.concatenate(sums, axis=1)

    return partial(_by_pair, model, expand)


def _by_pair(
    model: SupportVectorMachine, expand: Callable[[slice, slice, Array], Array], block: slice
) -> Array:
    """Each kernel value serves all the pairs of its vector's class.

    `expand` gives `coef.T @ K` for a block of rows and a run of support vectors.
    """
    k = len(model.n_support)
    if k <= 2:
        return expand(block, slice(None), model.dual_coef.T)
    decisions = np.zeros((len(model.intercept), block.stop - block.start))
    ends = np.cumsum(model.n_support).tolist()
    earlier = np.arange(k)
    before = earlier * (2 * k - earlier - 3) // 2 - 1  # pair (a, b) has the number before[a] + b
    for own, run in enumerate(map(slice, [0, *ends], ends)):
        sums = expand(block, run, np.ascontiguousarray(model.dual_coef[:, run].T))
        decisions[before[:own] + own] += sums[:own]
        decisions[before[own] + own + 1 : before[own] + k] = sums[own:]
    return decisions


def checked_model(model: SupportVectorMachine) -> SupportVectorMachine:
    """A model whose parts agree in shape. Its vectors' values are checked as they are used."""
    counts, kernel = np.asarray(model.n_support), checked_kernel(model.kernel)
    support, sizes = np.asarray(model.support), counts.tolist()
    whole = counts.ndim == 1 and counts.size and counts.dtype.kind in "iu" and min(sizes) >= 0
    if not whole or (sum(sizes),) != support.shape or support.dtype.kind not in "iu":
        raise ValueError(DAMAGED)
    _checks.real("gamma", kernel.gamma, 0)
    k = max(2, len(counts))
    dual_coef = _checks.array("dual_coef", model.dual_coef, (k - 1, len(support)))
    intercept = _checks.array("intercept", model.intercept, (k * (k - 1) // 2,))
    shape, count = np.shape(model.compared_vectors()), len(support)
    if kernel.name == "linear":
        count = len(intercept)
    if kernel.name != "precomputed" and (len(shape) != 2 or shape[0] != count):
        raise ValueError(DAMAGED)
    return model._replace(kernel=kernel, support=support, dual_coef=dual_coef, intercept=intercept)


def _check_columns(model: SupportVectorMachine, X: Matrix) -> None:
    _checks.table_shape("X", X.shape)
    if model.kernel.name != "precomputed":
        if np.shape(model.compared_vectors())[1] != X.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, and the model has another number.")
    elif sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    elif not ((model.support >= 0) & (model.support < X.shape[1])).all():
        raise ValueError(f"X has {X.shape[1]} columns, and needs one for each training row.")
