"""Silhouettes: how much nearer each row is to its own cluster than to the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._base.estimator import threads_for
from fastml._base.inputs import column, naming_columns, numeric_table
from fastml._base.inputs.columns import encode_values
from fastml._typing import Array, Matrix
from fastml.solvers.neighbors import MetricName
from fastml.solvers.silhouette import silhouettes


@naming_columns
def silhouette_samples(
    X: Matrix,
    labels: Any,
    *,
    metric: MetricName = "euclidean",
    n_jobs: int | None = None,
    verbose: int = 0,
    **kwds: Any,
) -> Any:
    """Compute each row's silhouette, exactly, in memory linear in the rows.

    Let a be a row's mean distance to the other members of its cluster, and b its lowest mean
    distance to the members of another cluster. Its silhouette is (b - a) / max(a, b), from -1 to 1.
    A row that is alone in its cluster gets 0.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows; or, if `metric` is "precomputed", the square matrix of their distances. In a
        sparse matrix of distances, an entry that is not stored is a distance of zero.
    labels : array of shape (n_samples,), or dict of such arrays
        Each row's cluster. There must be from 2 to `n_samples - 1` clusters. Every label counts as
        a cluster, even the -1 of noise. The labellings of a dict share one pass over the distances.
    metric : str or callable, default="euclidean"
        As for `fastml.neighbors.NearestNeighbors`.
    n_jobs : int, default=None
        The number of threads. None follows fastml's `n_threads`; -1 means all cores.
    verbose : int, default=0
        1 shows a progress bar.
    **kwds
        The metric's parameters: "p" and "w" for "minkowski", "V" for "seuclidean", "VI" for
        "mahalanobis", or keyword arguments for a function.

    Returns
    -------
    ndarray of shape (n_samples,), or dict of such arrays
        The silhouettes in float64. A dict has the keys of `labels`.

    Examples
    --------
    >>> from fastml.metrics import silhouette_samples
    >>> silhouette_samples([[0], [2], [10], [12]], ["a", "a", "b", "b"]).round(2)
    array([0.82, 0.78, 0.78, 0.82])

    References
    ----------
    P. J. Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis", Journal of Computational and Applied Mathematics 20, 1987.
    """
    with threads_for(n_jobs):
        table, codes = _read(X, labels)
        found = silhouettes(table, codes, metric=metric, metric_params=kwds, verbose=verbose)
    return _like(labels, list(found))


@naming_columns
def silhouette_score(
    X: Matrix,
    labels: Any,
    *,
    metric: MetricName = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    **kwds: Any,
) -> Any:
    """Compute the mean silhouette of the rows. The nearer it is to 1, the better the clusters.

    Parameters
    ----------
    X, labels, metric
        As for `silhouette_samples`. To compare several clusterings, give a dict of their labels.
    sample_size : int, default=None
        Use only so many rows, drawn at random. All labellings get the same rows.
    random_state : int, RandomState or None, default=None
        The seed of that draw.
    n_jobs, verbose, **kwds
        As for `silhouette_samples`.

    Returns
    -------
    float, or dict of floats
        A dict has the keys of `labels`.

    Examples
    --------
    >>> from fastml.metrics import silhouette_score
    >>> X = [[0], [2], [10], [12], [13]]
    >>> scores = silhouette_score(X, {2: [0, 0, 1, 1, 1], 3: [0, 0, 1, 2, 2]})
    >>> max(scores, key=scores.get), round(scores[2], 2)
    (2, 0.81)
    """
    generator = _checks.random_state(random_state)
    with threads_for(n_jobs):
        table, codes = _read(X, labels)
        if sample_size is not None:
            size = _checks.integer("sample_size", sample_size, 1)
            rows = generator.permutation(table.shape[0])[:size]
            table, codes = _sample(table, rows, metric), codes[:, rows]
        found = silhouettes(table, codes, metric=metric, metric_params=kwds, verbose=verbose)
    return _like(labels, found.mean(axis=1).tolist())


def _read(X: Matrix, labels: Any) -> tuple[Matrix, Array]:
    """Return the table, and a line of cluster numbers for each labelling."""
    _checks.not_lazy(X=X, labels=labels)
    table, named = numeric_table(X, accept_sparse="csr"), {"labels": labels}
    if isinstance(labels, Mapping):
        named = {f"labels[{key!r}]": values for key, values in labels.items()}
    n = table.shape[0]
    codes = [encode_values(name, column(name, values, n))[1] for name, values in named.items()]
    return table, np.reshape(codes, (len(codes), n))


def _sample(table: Matrix, rows: Array, metric: MetricName) -> Matrix:
    if sparse.issparse(table):
        _checks.sparse_indices("X", table)
    if metric != "precomputed":
        return table[rows]
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"Precomputed matrix must be square; got shape {table.shape}.")
    return table[np.ix_(rows, rows)]


def _like(labels: Any, results: list[Any]) -> Any:
    return dict(zip(labels, results, strict=True)) if isinstance(labels, Mapping) else results[0]
