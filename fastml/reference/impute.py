"""Distances between rows with gaps, and imputation from the nearest rows, gap by gap."""

import numpy as np

from fastml._typing import Array


def nan_euclidean(A: Array, B: Array) -> Array:
    """Return the distances over the columns that each pair shares, or NaN if there are none."""
    sums, shared = np.zeros((2, len(A), len(B)))
    for a, b in zip(A.T.astype(np.float64), B.T.astype(np.float64), strict=True):
        squares = np.square(a[:, None] - b)
        sums += np.nan_to_num(squares)
        shared += ~np.isnan(squares)
    return np.asarray(np.sqrt(sums * A.shape[1] / np.where(shared > 0, shared, np.nan)))


def knn_impute(table: Array, X: Array, k: int, by_distance: bool = False) -> Array:
    """Fill each NaN of X from the k nearest rows of the table that have its column."""
    table, filled = table.astype(np.float64), X.astype(np.float64)
    for i in np.flatnonzero(np.isnan(X).any(axis=1)):
        distances = nan_euclidean(X[[i]], table)[0]
        ranked = np.argsort(distances, kind="stable")[: np.count_nonzero(distances >= 0)]
        for j in np.flatnonzero(np.isnan(X[i])):
            has_value = ~np.isnan(table[:, j])
            donors = ranked[has_value[ranked]][:k]
            if not len(donors):
                filled[i, j] = table[has_value, j].mean() if has_value.any() else 0
                continue
            near = distances[donors]
            weights = None if not by_distance else near == 0 if near[0] == 0 else 1 / near
            filled[i, j] = np.average(table[donors, j], weights=weights)
    return filled
