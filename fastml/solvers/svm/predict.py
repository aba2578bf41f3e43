"""Decision values and votes of a fitted support vector machine, a block of rows at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for, kernels
from fastml._data.blocks import ROW_MULTIPLE
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.solvers.svm.data import checked_kernel
from fastml.solvers.svm.few_rows import point_decisions
from fastml.solvers.svm.fit import SupportVectorMachine, least_seconds
from fastml.solvers.svm.tables import (
    NO_COEF,
    checked_rows,
    evaluate,
    origin_for,
    table_of,
    without_empty_columns,
)

MAX_FEW_ROWS = 8  # with more, preparing the tiles is worth its cost
BLOCK_VALUES = 1 << 18  # decision values at a time, so that many classes need little memory
# A block costs one call for each class, so it gets at least this many rows, as far as this many
# decision values allow.
MIN_BLOCK_ROWS, MAX_BLOCK_VALUES = 256, 1 << 21
GATHERED_VALUES = 1 << 16  # of a precomputed matrix, copied at a time
BLOCKS_PER_THREAD = 3
DAMAGED = "The model's support, vectors and coefficients do not agree."

Result = TypeVar("Result")
BlockDecisions = Callable[[slice], Array]


class Votes(NamedTuple):
    """The result of one-vs-one voting.

    Attributes
    ----------
    winner : ndarray of shape (n,)
        For each row, the index of the first class with the most votes.
    scores : ndarray of shape (n, n_classes)
        Each class's votes, plus a term between -1/3 and 1/3 that grows with the sum of its
        decisions.
    """

    winner: Array
    scores: Array


def svm_decision(model: SupportVectorMachine, X: Matrix) -> Array:
    """Compute the decision values of a support vector machine.

    Parameters
    ----------
    model : SupportVectorMachine
        The result of `fit_svm` or `fit_svr`.
    X : array or sparse matrix of shape (n, d)
        The new rows. For a precomputed kernel, their kernel values with all the training rows.

    Returns
    -------
    ndarray of shape (n, n_pairs)
        A column for each pair of classes. A regression has one column, which is its prediction.
    """
    return np.concatenate(_map_decisions(model, X, np.transpose))


def svm_votes(model: SupportVectorMachine, X: Matrix) -> Votes:
    """Let each pair of classes vote on each row.

    Parameters
    ----------
    model : SupportVectorMachine
        The result of `fit_svm`.
    X : array or sparse matrix of shape (n, d)
        The new rows. For a precomputed kernel, their kernel values with all the training rows.

    Returns
    -------
    Votes
        The winner of each row, as an index into `model.classes`, and the scores of all classes.
    """
    if model.classes is None:
        raise ValueError("A regression has no classes to vote for.")
    parts = _map_decisions(model, X, lambda part: _vote(part, max(2, len(model.n_support))))
    return Votes._make(map(np.concatenate, zip(*parts, strict=True)))


def choose_route(model: SupportVectorMachine, n_rows: int) -> str:
    """Return "few_rows" to predict the rows one at a time, and else "tiles"."""
    # One product with a precomputed kernel has nothing to prepare.
    one_product = model.kernel.name == "precomputed" and len(model.intercept) == 1
    return "tiles" if n_rows > MAX_FEW_ROWS or one_product or not len(model.support) else "few_rows"


def _vote(decisions: Array, k: int) -> Votes:
    votes, scores, sums = np.zeros((3, k, decisions.shape[1]))
    kernels.svm.votes.count_votes(
        np.ascontiguousarray(-decisions if k == 2 else decisions), votes, scores, sums
    )
    return Votes(votes.argmax(0), (scores + sums / (3 * (np.abs(sums) + 1))).T)


def _map_decisions(
    model: SupportVectorMachine, X: Matrix, finish: Callable[[Array], Result]
) -> list[Result]:
    """Return `finish` of each block of decisions, which has the shape (pairs, rows)."""
    model, X = checked_model(model), X if sparse.issparse(X) else _checks.matrix("X", X, scan=False)
    _check_columns(model, X)

    def finished(decisions: Array) -> Result:
        decisions += model.intercept[:, None]
        if not np.isfinite(decisions).all():
            raise ValueError("X is too large for this model: the kernel overflows float64.")
        return finish(decisions)

    route = choose_route(model, X.shape[0])
    if route == "few_rows" and (decisions := point_decisions(model, X)) is not None:
        with np.errstate(over="ignore"):
            return [finished(decisions)]
    X, n_pairs = checked_rows("X", X), len(model.intercept)
    decide = (
        _precomputed_decisions(model, X)
        if model.kernel.name == "precomputed"
        else _computed_decisions(model, X)
    )
    rows = max(BLOCK_VALUES // n_pairs, min(MIN_BLOCK_ROWS, MAX_BLOCK_VALUES // n_pairs), 1)
    blocks = spans(X.shape[0], -(-rows // ROW_MULTIPLE) * ROW_MULTIPLE)
    # If there are too few blocks for the threads, they run in turn and the threads share each one.
    few = len(blocks) == 1 or len(blocks) < BLOCKS_PER_THREAD * thread_count()
    seconds = least_seconds(X, np.shape(model.compared_vectors())[0])
    with backend_for(seconds), np.errstate(over="ignore", invalid="ignore"):
        return run_tasks(lambda block: finished(decide(block)), blocks, at_once=1 if few else None)


def _computed_decisions(model: SupportVectorMachine, X: Matrix) -> BlockDecisions:
    """Return a function that gives a block's decisions, less the intercepts, from rows X."""
    function, linear = model.kernel.function(), model.kernel.name == "linear"
    if not len(model.support):
        return lambda block: np.zeros((len(model.intercept), block.stop - block.start))
    vectors = checked_rows("the model's vectors", model.compared_vectors())
    if sparse.issparse(X) != sparse.issparse(vectors):
        X, vectors = (checked_rows("X", sparse.csr_array(each)) for each in (X, vectors))
    _, (X, vectors) = without_empty_columns(X, vectors)
    sources = np.arange(vectors.shape[0])
    origin = np.zeros(X.shape[1]) if linear else origin_for(function, vectors, sources)
    table, other = table_of(X, origin), table_of(vectors, origin)

    def expand(block: slice, chosen: slice, coef: Array) -> Array:
        rows = np.arange(block.start, block.stop)
        out = np.zeros((len(sources) if linear else coef.shape[1], len(rows)))
        evaluate(function, table, rows, other, sources[chosen], coef, out)
        return out

    if linear:
        return lambda block: expand(block, slice(None), NO_COEF)
    return partial(_by_pair, model, expand)


def _precomputed_decisions(model: SupportVectorMachine, K: Matrix) -> BlockDecisions:
    """Return a function that gives a block's decisions, less the intercepts, from kernel values."""

    def expand(block: slice, chosen: slice, coef: Array) -> Array:
        rows, columns = K[block], model.support[chosen]
        runs = spans(len(rows), 1 + GATHERED_VALUES // (1 + len(columns)))
        sums = run_tasks(lambda run: np.einsum("ts,so->ot", rows[run].take(columns, 1), coef), runs)
        return np.concatenate(sums, axis=1)

    return partial(_by_pair, model, expand)


def _by_pair(
    model: SupportVectorMachine, expand: Callable[[slice, slice, Array], Array], block: slice
) -> Array:
    """Return a block's decisions for all pairs, computing each kernel value only once.

    A support vector's kernel values serve all the pairs of its class. `expand` gives `coef.T @ K`
    for a block of rows and a slice of the support vectors.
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
    """Return the model after checking its shapes. Its vectors' values are checked when used."""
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
