"""Check the codes of categorical columns, and read a tree's subsets of categories from its rows."""

import numpy as np

from fastml._backend import kernels
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import LEAF, FeatureValues
from fastml._typing import Array
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.tree.rank import FeatureTable


def with_missing_category(table: FeatureTable, n_categories: Array | None) -> FeatureTable:
    """Check the codes, and return the table with one more category in place of missing ones."""
    if n_categories is None:
        return table
    X = table.X
    if isinstance(X, Compressed):
        raise UnsupportedOptionError("Categorical features are not supported with sparse inputs.")
    has_gaps = table.has_missing & (n_categories > 0)
    X = X.copy("K") if has_gaps.any() else X
    for column in np.flatnonzero(n_categories).tolist():
        codes, count = X[:, column], int(n_categories[column])
        if ((codes < 0) | (codes >= count) | (np.floor(codes) < codes)).any():
            raise ValueError(
                f"Column {column} must hold whole numbers from 0 to {count - 1}, or NaN."
            )
        if has_gaps[column]:
            codes[np.isnan(codes)] = count
    return table._replace(X=X, has_missing=table.has_missing & ~has_gaps)


def left_categories(nodes: Array, rows: Array, values: FeatureValues, n_categories: Array) -> Array:
    """Return `Tree.left_categories`, and mark those splits. `rows` are in the leaves' order."""
    is_leaf = nodes["left_child"] == LEAF
    splits = np.flatnonzero(~is_leaf & (n_categories[nodes["feature"].clip(0)] > 0))
    starts = (nodes["n_node_samples"] * is_leaf).cumsum()[splits]
    bits = np.zeros((len(nodes), n_categories.max() // 32 + 1), np.uint32)
    kernels.tree.assemble.write_categories(nodes, splits, starts, rows, values, n_categories, bits)
    return bits
