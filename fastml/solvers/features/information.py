"""The information that each column gives about the class, as C4.5 measures it at its root.

A discrete column has a branch for each value, and a numeric one two, at its best threshold. Rows
whose value is missing gain nothing, and are one more branch in the split information. The columns
are sorted by the tree's own ranking.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._linalg.class_moments import checked_labels
from fastml._runtime.pool import even_spans, run_tasks
from fastml._typing import Array, Matrix
from fastml.solvers.tree import checked_table, rank_columns

TASK_ENTRIES = 1 << 19  # a few milliseconds' worth
TABLE_BITS = 50  # the width of the largest n log2 n, so that float64 gets each to within one unit


class SplitGains(NamedTuple):
    """The information gain and the split information of each column, in bits.

    Attributes
    ----------
    gain : ndarray of shape (n_features,)
        How much the column's best split lowers the entropy of the classes.
    information : ndarray of shape (n_features,)
        The entropy of the branch that a row takes in that split.
    """

    gain: Array
    information: Array


def split_gains(X: Matrix, labels: Any, discrete: Any = False) -> SplitGains:
    """Measure the information that each column gives about the class.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        A dense X may hold NaN.
    labels : array of shape (n_samples,)
        The classes, numbered from 0 without gaps.
    discrete : bool or array of bool of shape (n_features,), default=False
        Which columns hold categories. The others are split at their best threshold.

    Returns
    -------
    SplitGains
    """
    table = checked_table(X, "column")
    n, d = table.shape
    labels, counts = checked_labels(labels, n)
    discrete = np.ascontiguousarray(np.broadcast_to(discrete, d), bool)
    entries, runs, _ = rank_columns(table)

    sizes = np.arange(n + 1)
    bits = sizes * np.log2(sizes.clip(1))
    scale = 2.0 ** (TABLE_BITS - int(bits[-1]).bit_length())
    fixed = np.rint(bits * scale).astype(np.int64)
    found = np.empty((d, 2))

    def measure(span: slice) -> None:
        own = runs[2 * span.start : 2 * span.stop]
        kernels.features.information.measure_columns(
            entries, own, discrete[span], labels, counts, fixed, found[span]
        )

    work = runs["length"].reshape(d, 2).sum(axis=1) + len(counts)
    run_tasks(measure, even_spans(work, TASK_ENTRIES))
    return SplitGains(*(found / (scale * n)).T.copy())
