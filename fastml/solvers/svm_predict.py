"""Decision values and votes of a fitted support vector machine, a block of rows at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels_for
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.solvers.blocks import WHOLE_TILES
from fastml.solvers.svm import SupportVectorMachine
from fastml.solvers.svm_data import checked_kernel
from fastml.solvers.svm_gram import GATHERED_VALUES
from fastml.solvers.svm_table import (
    STORE,
    checked_rows,
    evaluate,
    origin_for,
    table_of,
    without_empty_columns,
)

BLOCK_VALUES = 1 << 18  # decision values at a time, so that many classes need little memory
BLOCKS_PER_THREAD = 3
DAMAGED = "The model's support, vectors and coefficients do not agree."

Result = TypeVar("Result")
Fill = Callable[[slice], Array]


class Votes(NamedTuple):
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
    parts = _map_decisions(model, X, lambda decisions: _vote(decisions, len(model.n_support)))
    return Votes._make(map(np.concatenate, zip(*parts, strict=True)))


def _vote(decisions: Array, k: int) -> Votes:
    """As in scikit-learn, a decision of zero is the second class's vote but the first's score."""
    if k == 2:
        decisions = -decisions
    votes, scores, sums = np.zeros((3, k, decisions.shape[1]))
    for first, pairs in _pairs_by_first(k):
        contests = decisions[pairs]
        for tally, won in (votes, contests > 0), (scores, contests >= 0):
            tally[first] += won.sum(0)
            tally[first + 1 :] += ~won
        sums[first] += contests.sum(0)
        sums[first + 1 :] -= contests
    return Votes(votes.argmax(0), (scores + sums / (3 * (np.abs(sums) + 1))).T)


def _pairs_by_first(k: int) -> Iterator[tuple[int, slice]]:
    """Each class but the last, with the numbers of its pairs against the later classes."""
    start = 0
    for first in range(k - 1):
        yield first, slice(start, start := start + k - 1 - first)


def _map_decisions(
    model: SupportVectorMachine, X: Matrix, finish: Callable[[Array], Result]
) -> list[Result]:
    """What `finish` makes of each block of decisions, which has the shape (pairs, rows)."""
    model, X = _checked_model(model), checked_rows("X", X)
    fill = _from_stored(model, X) if model.kernel.name == "precomputed" else _computed(model, X)

    def task(block: slice) -> Result:
        decisions = fill(block) + model.intercept[:, None]
        if not np.isfinite(decisions).all():
            raise ValueError("X is too large for this model: the kernel overflows float64.")
        return finish(decisions)

    blocks = spans(
        X.shape[0], WHOLE_TILES * (1 + BLOCK_VALUES // WHOLE_TILES // len(model.intercept))
    )
    # Too few blocks for the threads are taken in turn, and the threads share each.
    few = len(blocks) == 1 or len(blocks) < BLOCKS_PER_THREAD * thread_count()
    with np.errstate(over="ignore", invalid="ignore"):
        return run_tasks(task, blocks, at_once=1 if few else None)


def _computed(model: SupportVectorMachine, X: Matrix) -> Fill:
    """A linear kernel has its weight vectors in the place of the support vectors."""
    function, linear = model.kernel.function(), model.kernel.name == "linear"
    vectors = model.coef if linear else model.vectors
    if vectors is None or vectors.shape[1:] != X.shape[1:]:
        raise ValueError(f"X has {X.shape[1]} columns, and the model has another number.")
    if vectors.shape[0] != (len(model.intercept) if linear else len(model.support)):
        raise ValueError(DAMAGED)
    if not len(model.support):
        return lambda block: np.zeros((len(model.intercept), block.stop - block.start))
    if sparse.issparse(X) != sparse.issparse(vectors):
        X, vectors = (checked_rows("X", sparse.csr_array(each)) for each in (X, vectors))
    _, (X, vectors) = without_empty_columns(X, checked_rows("the model's vectors", vectors))
    sources = np.arange(vectors.shape[0])
    origin = np.zeros(X.shape[1]) if linear else origin_for(function, vectors, sources)
    loops = kernels_for("svm_gram", max(X.size, vectors.size))
    table, other = table_of(loops, X, origin), table_of(loops, vectors, origin)

    def expand(block: slice, chosen: slice, coef: Array) -> Array:
        rows = np.arange(block.start, block.stop)
        out = np.zeros((len(sources) if linear else coef.shape[1], len(rows)))
        evaluate(function, table, rows, other, sources[chosen], coef, out)
        return out

    if linear:
        return lambda block: expand(block, slice(None), STORE)
    return lambda block: _by_pair(model, lambda chosen, coef: expand(block, chosen, coef))


def _from_stored(model: SupportVectorMachine, K: Matrix) -> Fill:
    if sparse.issparse(K):
        raise TypeError("Sparse precomputed kernels are not supported.")
    support = np.asarray(model.support)
    if support.dtype.kind not in "iu" or not ((support >= 0) & (support < K.shape[1])).all():
        raise ValueError(f"X has {K.shape[1]} columns, and needs one for each training row.")

    def expand(block: slice, chosen: slice, coef: Array) -> Array:
        rows, columns = K[block], support[chosen]
        runs = spans(len(rows), 1 + GATHERED_VALUES // (1 + len(columns)))
        sums = run_tasks(lambda run: np.einsum("ts,so->ot", rows[run].take(columns, 1), coef), runs)
        return np.concatenate(sums, axis=1)

    return lambda block: _by_pair(model, lambda chosen, coef: expand(block, chosen, coef))


def _by_pair(model: SupportVectorMachine, expand: Callable[[slice, Array], Array]) -> Array:
    """Each kernel value serves all the pairs of its vector's class.

    `expand` gives `coef.T @ K` for a run of support vectors.
    """
    coef, k = np.ascontiguousarray(model.dual_coef.T), len(model.n_support)
    if k <= 2:
        return expand(slice(None), coef)
    ends = np.cumsum(model.n_support).tolist()
    runs = map(slice, [0, *ends], ends)
    sums = np.array([expand(run, coef[run]) for run in runs])
    first, second = np.triu_indices(k, 1)
    return np.asarray(sums[first, second - 1] + sums[second, first])


def _checked_model(model: SupportVectorMachine) -> SupportVectorMachine:
    counts, kernel = np.asarray(model.n_support), checked_kernel(model.kernel)
    whole = counts.ndim == 1 and counts.size and counts.dtype.kind in "iu" and counts.min() >= 0
    if not whole or (counts.sum(),) != np.shape(model.support):
        raise ValueError(DAMAGED)
    _checks.real("gamma", kernel.gamma, 0)
    k = max(2, len(counts))
    return model._replace(
        kernel=kernel,
        dual_coef=_checks.array("dual_coef", model.dual_coef, (k - 1, len(model.support))),
        intercept=_checks.array("intercept", model.intercept, (k * (k - 1) // 2,)),
    )
